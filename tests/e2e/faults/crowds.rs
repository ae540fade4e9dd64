//! Very many threads, children and loads of a library, and death at any moment.

use std::hash::{BuildHasher, RandomState};

use instr_testkit::{Report, Sandbox};

tests![
    ten_thousand_short_threads_are_all_there,
    a_thousand_children_are_all_there,
    threads_load_and_unload_a_library,
    a_thread_that_inherits_a_stack_keeps_its_own_calls,
    a_kill_at_any_moment_keeps_every_call,
];

fn record(sandbox: &Sandbox, program: &str, arguments: &[&str], address_space_mebibytes: u64) -> Report {
    // What the runtime takes must not grow with the crowd.
    let limit = format!("--as={}", address_space_mebibytes << 20);
    let outcome =
        sandbox.launched(&["prlimit", &limit], program).args(arguments).env("MALLOC_ARENA_MAX", "1").succeeds();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("done\n", ""));
    let report = sandbox.report(".");
    assert_eq!(report.gaps, [""; 0]);
    report
}

fn ten_thousand_short_threads_are_all_there(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/crowds.c", &[]);
    let count = sandbox.affordable(10_000);
    for way in ["threads", "churn"] {
        let report = record(sandbox, "app.inst", &[way, &count.to_string()], 4096);
        assert_eq!((report.calls("step"), report.processes[0].threads.into()), (10 * count, count + 1));
    }
}

fn a_thousand_children_are_all_there(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/crowds.c", &[]);
    let count = sandbox.affordable(1000);
    let report = record(sandbox, "app.inst", &["forks", &count.to_string()], 64);
    assert_eq!((report.calls("step"), report.processes.len() as u64), (10 * count, count + 1));
}

fn threads_load_and_unload_a_library(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/crowds.c", &[]);
    sandbox.compile("faults/plugin.c", "plugin.so", &["-O2", "-shared", "-fPIC"]);
    sandbox.rewrite("plugin.so", "measured.so", &[]);
    let count = sandbox.affordable(4000);
    for program in ["app", "app.inst"] {
        let report = record(sandbox, program, &["loads", &count.to_string(), "./measured.so"], 128);
        assert_eq!((report.calls("plugin_entry"), report.calls("plugin_step")), (count, 100 * count));
        assert!(report.processes[0].finished);
    }
}

fn a_thread_that_inherits_a_stack_keeps_its_own_calls(sandbox: &Sandbox) {
    sandbox.compile("faults/crowds.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &["--include", "step"]);
    let report = record(sandbox, "app.inst", &["heirs"], 64);
    assert!(report.function("step").estimated);
    let of_thread = |thread| sandbox.instr(&["report", "--thread", thread]).json::<Report>().calls("step");
    assert_eq!(["0", "1"].map(of_thread), [3_000_001, 5]);
}

fn a_kill_at_any_moment_keeps_every_call(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/crowds.c", &[]);
    for round in 0..sandbox.affordable(200) {
        // A quarter of the kills come from outside, most of them while the runtime is setting up.
        let (out, microseconds) = (round.to_string(), 1 + RandomState::new().hash_one(round) % 15_000);
        let limit = if round % 4 == 0 { format!("{}e-7", 2 * microseconds) } else { "0".to_owned() };
        sandbox.write("steps", "");
        let run = sandbox.launched(&["timeout", "--foreground", "--signal=KILL", &limit], "app.inst");
        run.args(["killed", &microseconds.to_string()]).env("INSTR_OUT", &out).run();
        let outcome = sandbox.instr(&["report", &out, "--tree", "--format", "json"]).run();
        let Ok(taken) = sandbox.read("steps").try_into().map(u64::from_ne_bytes) else {
            assert!(matches!(outcome.status, 0 | 1), "{outcome}");
            continue;
        };
        let report: Report = outcome.expect_status(0).json();
        let counted = report.calls("step");
        assert!(counted.abs_diff(taken) <= 1, "{counted} of {taken} calls, killed after {microseconds} µs");
        assert!(!report.processes[0].finished);
    }
}
