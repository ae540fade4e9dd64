//! Where call paths start, and what a report says about threads and processes.

use instr_testkit::Sandbox;

tests![paths_start_at_main, paths_start_at_a_threads_routine, a_killed_process_is_not_finished];

fn paths_start_at_main(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/cold_parts.c", &[]);
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    assert_eq!(report.path(&["total"]).path, ["main", "total"]);
    assert!(matches!(&report.processes[..], [only] if only.finished && only.threads == 1), "{:?}", report.processes);
}

fn paths_start_at_a_threads_routine(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/many_threads.c", &[]);
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    assert_eq!(report.path(&["step"]).path, ["worker", "step"]);
    assert_eq!(report.processes[0].threads, 601);
}

fn a_killed_process_is_not_finished(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/sudden_death.c", &[]);
    sandbox.program("app.inst").run().expect_status(-9);
    let processes = sandbox.report(".").processes;
    assert_eq!(processes.len(), 5);
    // Of the five, only the one that calls `_exit` can mark its end.
    assert!(processes.iter().filter(|process| process.finished).count() <= 1, "{processes:?}");
}
