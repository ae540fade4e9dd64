//! Where call paths start, and what a report says about threads and processes.

use instr_testkit::{Report, Sandbox};

tests![
    paths_start_at_main,
    paths_start_at_a_threads_routine,
    a_killed_process_is_not_finished,
    a_thread_after_one_that_ended_unseen,
    a_child_that_was_forked_unseen
];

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
    assert_eq!(processes.iter().filter(|process| process.finished).count(), 1, "{processes:?}");
}

fn repeat_after_unseen_code(sandbox: &Sandbox, case: &str) -> Report {
    sandbox.compile("call_tree/unseen.c", "app", &["-O2", "-pthread"]);
    sandbox.rewrite("app", "app.inst", &["--exclude", "unseen_*"]);
    sandbox.program("app.inst").arg(case).env("INSTR_THROTTLE", "off").succeeds();
    sandbox.report(".")
}

fn a_thread_after_one_that_ended_unseen(sandbox: &Sandbox) {
    let report = repeat_after_unseen_code(sandbox, "threads");
    assert_eq!([report.calls("leaf"), report.path(&["work", "leaf"]).calls], [600, 300]);
}

fn a_child_that_was_forked_unseen(sandbox: &Sandbox) {
    let report = repeat_after_unseen_code(sandbox, "fork");
    let calls_in = |pid: u32| sandbox.instr(&["report", "--process", &pid.to_string()]).json::<Report>().calls("leaf");
    assert_eq!(Vec::from_iter(report.processes.iter().map(|process| calls_in(process.pid))), [100, 7]);
}
