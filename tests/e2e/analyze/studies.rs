//! Studies over several runs.

use instr_testkit::{Mpi, Sandbox, assert_undisturbed, marked_line};
use serde_json::Value;

use super::{SERIAL, THREADS, build_ranks, exactly, line, persistently, run_ranks};

tests![
    work_that_every_rank_repeats_limits_scaling,
    work_that_grows_with_the_ranks_limits_weak_scaling,
    a_serial_part_limits_scaling_over_threads,
    a_label_shows_which_function_outgrows_the_rest,
];

/// Checks the study's kind and parameter, and the speed-up at its last point to within a third.
#[track_caller]
fn assert_study(sandbox: &Sandbox, runs: &[&str], [kind, parameter]: [&str; 2], speedup: f64) {
    let analysis: Value = sandbox.instr(&["analyze"]).args(runs).json();
    let study = &analysis["studies"][0];
    let measured = study["points"][runs.len() - 1]["speedup"].as_f64().unwrap();
    assert!(study["kind"] == kind && study["parameter"] == parameter, "{study:#}");
    assert_undisturbed((measured / speedup - 1.0).abs() < 0.34, study);
}

fn work_that_every_rank_repeats_limits_scaling(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let check = |runs: [String; 3]| {
        let runs = runs.each_ref().map(String::as_str);
        let [finding] = exactly(sandbox.findings(&[&runs[..], &["--plot", "study.svg"]].concat()));
        finding.assert_is("poor-scaling", "refine", &line("refine"), 180);
        assert_study(sandbox, &runs, ["strong", "ranks"], 2.5);
    };
    persistently(|| [4, 1, 2].map(|ranks| run_ranks(sandbox, "amdahl", ranks, false)), check);
    let parse = "import sys, xml.dom.minidom as dom; dom.parse(sys.argv[1])";
    sandbox.tool("python3").args(["-c", parse, "study.svg"]).succeeds();
    assert!(String::from_utf8(sandbox.read("study.svg")).unwrap().contains(">refine<"));

    let [one, two] = [1, 2].map(|ranks| run_ranks(sandbox, "scalable", ranks, false));
    exactly::<0>(sandbox.findings(&[&one, &two]));
}

fn work_that_grows_with_the_ranks_limits_weak_scaling(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let run = |mode: &str| {
        for ranks in [1, 3] {
            let run =
                Mpi::OPEN_MPI.launch(sandbox, ranks, "app.inst").arg(mode).env("OMPI_MCA_mpi_yield_when_idle", "1");
            run.env("INSTR_LABELS", format!("cells={}", 500 * ranks)).env("INSTR_OUT", ranks.to_string()).succeeds();
        }
        sandbox.findings(&["1", "3"])
    };
    let check = |findings| {
        let [finding] = exactly(findings);
        finding.assert_is("poor-scaling", "refine", &line("refine"), 480);
        assert!(finding.advice.contains("grows with the whole problem"), "{finding:#?}");
        assert_study(sandbox, &["1", "3"], ["weak", "ranks"], 1.5);
    };
    persistently(|| run("global"), check);
    // A time that stays is a fault under strong scaling only.
    exactly::<0>(run("local"));
}

fn a_serial_part_limits_scaling_over_threads(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(THREADS, &["-g", "-fopenmp"]);
    let runs = ["1", "2", "4"];
    let run = |mode: &str| {
        for threads in runs {
            let settings = [("OMP_WAIT_POLICY", "passive"), ("OMP_NUM_THREADS", threads), ("INSTR_OUT", threads)];
            sandbox.program("app.inst").arg(mode).envs(&settings).succeeds();
        }
        sandbox.findings(&runs)
    };
    let check = |findings| {
        let [finding] = exactly(findings);
        finding.assert_is("poor-scaling", "set_up", &marked_line(THREADS, "set up"), 90);
        assert_study(sandbox, &runs, ["strong", "threads"], 2.5);
    };
    persistently(|| run("serial-part"), check);
    exactly::<0>(run("scalable"));
}

fn a_label_shows_which_function_outgrows_the_rest(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SERIAL, &["-g"]);
    let run = |mode: &str| {
        for cells in ["10", "20", "40"] {
            let labels = format!("cells={cells},solver=cg");
            sandbox
                .program("app.inst")
                .args([mode, cells])
                .env("INSTR_LABELS", labels)
                .env("INSTR_OUT", cells)
                .succeeds();
        }
        sandbox.findings(&["10", "20", "40"])
    };
    let check = |findings| {
        let [finding] = exactly(findings);
        finding.assert_is("poor-scaling", "each_pair", &marked_line(SERIAL, "each pair"), 400);
        assert!(finding.evidence.contains("cells^"), "{finding:#?}");
    };
    persistently(|| run("pairs"), check);
    exactly::<0>(run("linear"));
    let outcome = sandbox.instr(&["analyze", "20", "20", "--plot", "study.svg"]).run().expect_status(1);
    assert!(outcome.stderr.contains("--plot needs a study") && !sandbox.path("study.svg").exists(), "{outcome}");
}
