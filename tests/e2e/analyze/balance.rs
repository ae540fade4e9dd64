//! Load imbalance over ranks and over OpenMP threads.

use instr_testkit::{Sandbox, assert_undisturbed, marked_line};

use super::{THREADS, build_ranks, exactly, expect, line, persistently, run_ranks};

tests![
    an_imbalance_is_traced_to_its_cause,
    efficiencies_are_pops,
    rivals_for_a_core_neither_hide_an_imbalance_nor_make_one,
    findings_head_the_page,
    phases_with_different_slow_ranks_are_each_found,
    well_behaved_ranks_get_no_finding,
    a_static_schedule_under_libgomp,
    a_static_schedule_under_libomp,
];

fn an_imbalance_is_traced_to_its_cause(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for (mode, traced, waits_in) in
        [("imbalanced", false, "allreduce"), ("imbalanced-halo", true, "halo"), ("one-sided-halo", false, "halo")]
    {
        expect(sandbox, (mode, 2, traced), |[finding]| {
            finding.assert_is("load-imbalance", "assemble", &line("assemble"), 480);
            let evidence = &finding.evidence;
            assert!(evidence.contains("on rank 1") && evidence.contains(&line(waits_in)), "{finding:#?}");
        });
    }
}

/// One rank works for two units in each step, and the other for six.
fn efficiencies_are_pops(sandbox: &Sandbox) {
    build_ranks(sandbox, &[]);
    let check = |run: String| {
        let efficiency = &sandbox.instr(&["analyze", &run]).json::<serde_json::Value>()["efficiency"];
        let [balance, communication] = ["load_balance", "communication"].map(|name| efficiency[name].as_f64().unwrap());
        assert_undisturbed((0.6..0.75).contains(&balance) && communication > 0.75, efficiency);
    };
    persistently(|| run_ranks(sandbox, "imbalanced", 2, false), check);
}

fn rivals_for_a_core_neither_hide_an_imbalance_nor_make_one(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    expect(sandbox, ("crowded-imbalanced", 2, false), |[finding]| {
        assert_eq!((&*finding.rule, finding.location), ("load-imbalance", Some(line("compute"))));
    });
    expect(sandbox, ("crowded-even", 2, false), |[]| {});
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
    expect(sandbox, ("phases", 2, false), |mut findings: [_; 2]| {
        findings.sort_by(|one, other| one.function.cmp(&other.function));
        for (finding, function) in findings.iter().zip(["assemble", "refine"]) {
            finding.assert_is("load-imbalance", function, &line(function), 360);
        }
    });
}

fn well_behaved_ranks_get_no_finding(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for (mode, ranks) in [("balanced", 2), ("different-jobs", 2), ("farm", 3), ("farm", 2)] {
        for traced in [false, true] {
            expect(sandbox, (mode, ranks, traced), |[]| {});
        }
    }
    for ranks in [2, 3] {
        expect(sandbox, ("farm-that-stores", ranks, false), |[]| {});
    }
}

fn a_static_schedule(sandbox: &Sandbox, compiler: &str) {
    sandbox.compile_with(compiler, THREADS, "app", &["-O2", "-g", "-fopenmp"]);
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
    let check = |findings| {
        let [finding] = exactly(findings);
        finding.assert_is("load-imbalance", "triangle", &marked_line(THREADS, "triangle"), 240);
        assert!(finding.advice.contains("schedule(dynamic)"), "{finding:#?}");
    };
    persistently(|| findings("static"), check);
    exactly::<0>(findings("dynamic"));
}

fn a_static_schedule_under_libgomp(sandbox: &Sandbox) {
    a_static_schedule(sandbox, "gcc");
}

fn a_static_schedule_under_libomp(sandbox: &Sandbox) {
    a_static_schedule(sandbox, "clang-19");
}
