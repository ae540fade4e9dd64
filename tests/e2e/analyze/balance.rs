//! Load imbalance over ranks and over OpenMP threads.

use instr_testkit::{Sandbox, marked_line};

use super::{build_ranks, exactly, line, run_ranks};

tests![
    an_imbalance_is_traced_to_its_cause,
    findings_head_the_page,
    phases_with_different_slow_ranks_are_each_found,
    well_behaved_ranks_get_no_finding,
    a_static_schedule_under_libgomp,
    a_static_schedule_under_libomp,
];

fn an_imbalance_is_traced_to_its_cause(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for (mode, traced, waits_in) in [("imbalanced", false, "allreduce"), ("imbalanced-halo", true, "halo")] {
        let [finding] = exactly(sandbox.findings(&[&run_ranks(sandbox, mode, 2, traced)]));
        finding.assert_is("load-imbalance", "assemble", &line("assemble"), 480);
        assert!(finding.evidence.contains("on rank 1") && finding.evidence.contains(&line(waits_in)), "{finding:#?}");
    }
}

fn findings_head_the_page(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let run = run_ranks(sandbox, "imbalanced", 2, false);
    sandbox.instr(&["export", &run, "--to", "html", "-o", "page.html"]).succeeds();
    let tour: serde_json::Value = sandbox.reader("page.py").args(["tour", "page.html"]).succeeds().json();
    let (head, _) = tour["views"]["Summary"].as_str().unwrap().split_once("Wall time").unwrap();
    assert!(head.contains(&format!("load-imbalance in assemble ({})", line("assemble"))), "{head}");
}

fn phases_with_different_slow_ranks_are_each_found(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let mut findings = exactly::<2>(sandbox.findings(&[&run_ranks(sandbox, "phases", 2, false)]));
    findings.sort_by(|one, other| one.function.cmp(&other.function));
    for (finding, function) in findings.iter().zip(["assemble", "refine"]) {
        finding.assert_is("load-imbalance", function, &line(function), 360);
    }
}

fn well_behaved_ranks_get_no_finding(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for (mode, ranks) in [("balanced", 2), ("different-jobs", 2), ("farm", 3)] {
        for traced in [false, true] {
            exactly::<0>(sandbox.findings(&[&run_ranks(sandbox, mode, ranks, traced)]));
        }
    }
}

fn a_static_schedule(sandbox: &Sandbox, compiler: &str) {
    const SOURCE: &str = "analyze/threads.c";
    sandbox.compile_with(compiler, SOURCE, "app", &["-O2", "-g", "-fopenmp"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let findings = |schedule: &str| {
        sandbox
            .program("app.inst")
            .arg(schedule)
            .env("OMP_WAIT_POLICY", "passive")
            .env("INSTR_OUT", schedule)
            .succeeds();
        sandbox.findings(&[schedule])
    };
    let [finding] = exactly(findings("static"));
    finding.assert_is("load-imbalance", "triangle", &marked_line(SOURCE, "triangle"), 240);
    assert!(finding.advice.contains("schedule(dynamic)"), "{finding:#?}");
    exactly::<0>(findings("dynamic"));
}

fn a_static_schedule_under_libgomp(sandbox: &Sandbox) {
    a_static_schedule(sandbox, "gcc");
}

fn a_static_schedule_under_libomp(sandbox: &Sandbox) {
    a_static_schedule(sandbox, "clang-19");
}
