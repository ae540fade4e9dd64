//! `ulimit`, and a standard error that cannot be written.

use instr_testkit::{Outcome, Sandbox};

use super::{assert_says, assert_whole, build_trials};

tests![
    any_limit_on_address_space_spares_the_program,
    threads_leave_memory_to_the_program_and_seldom_ask_again,
    few_descriptors_are_enough,
    running_out_of_descriptors_loses_nothing,
    a_file_size_limit_in_mid_run_keeps_what_came_before,
    a_complaint_that_cannot_be_written_kills_nobody,
    small_and_unlimited_stacks_work,
    an_overflow_in_a_probe_leaves_no_signal_blocked,
];

fn under(sandbox: &Sandbox, limit: &str, program: &str, arguments: &[&str]) -> Outcome {
    sandbox.launched(&["prlimit", limit], program).args(arguments).env("INSTR_OUT", limit.trim_matches('-')).run()
}

fn any_limit_on_address_space_spares_the_program(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    // The first limit is little more than the program's file needs, and the last is enough to record.
    let is_recorded = |kibibytes: u64| {
        let limit = format!("--as={}", kibibytes << 10);
        let outcome = under(sandbox, &limit, "app.inst", &[]);
        let is_quiet = outcome.stderr.is_empty();
        if is_quiet {
            outcome.expect_same_as(&original);
            assert_eq!(sandbox.report(limit.trim_matches('-')).calls("hot"), 3_000_000);
        } else {
            outcome.expect_one_complaint_more_than(&original);
        }
        is_quiet
    };
    let step = if sandbox.is_machine { 4096 } else { 768 };
    let recorded: Vec<bool> = (4096..=16384).step_by(step).map(is_recorded).collect();
    assert!(recorded.is_sorted() && !recorded[0] && recorded[recorded.len() - 1], "{recorded:?}");
}

fn threads_leave_memory_to_the_program_and_seldom_ask_again(sandbox: &Sandbox) {
    sandbox.compile("faults/busy_threads.c", "app", &["-O2", "-pthread"]);
    sandbox.rewrite("app", "app.inst", &["--include", "main", "--include", "step"]);
    let launcher = ["strace", "-f", "--trace=getrlimit", "-o", "log", "prlimit", "--as=30000000"];
    assert_eq!(sandbox.launched(&launcher, "app.inst").succeeds().stdout, "done\n");
    let questions = String::from_utf8_lossy(&sandbox.read("log")).matches("RLIMIT_AS").count();
    assert!((1..2000).contains(&questions), "it asked {questions} times");
    assert_says(&sandbox.report("."), "memory");
}

fn few_descriptors_are_enough(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    under(sandbox, "--nofile=8", "app.inst", &[]).expect_same_as(&original);
    assert_whole(&sandbox.report("nofile=8"), 1);
    under(sandbox, "--nofile=4", "app.inst", &[]).expect_one_complaint_more_than(&original);
}

fn running_out_of_descriptors_loses_nothing(sandbox: &Sandbox) {
    build_trials(sandbox);
    let original = under(sandbox, "--nofile=64", "app", &["descriptors"]);
    under(sandbox, "--nofile=64", "app.inst", &["descriptors"]).expect_same_as(&original);
    assert_whole(&sandbox.report("nofile=64"), 2);
}

fn a_file_size_limit_in_mid_run_keeps_what_came_before(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    // With the throttle, some paths are never timed, and take no room.
    let run = sandbox.launched(&["prlimit", "--fsize=200000"], "app.inst").env("INSTR_THROTTLE", "off");
    run.run().expect_one_complaint_more_than(&original);
    let report = sandbox.report(".");
    assert_eq!(report.calls("early"), 1);
    assert_says(&report, "too large");
}

fn a_complaint_that_cannot_be_written_kills_nobody(sandbox: &Sandbox) {
    build_trials(sandbox);
    let past_size_limit = "ulimit -f 0; $0 > /dev/null 2> log";
    let to_closed_pipe = "mkfifo pipe; exec 3<> pipe 4> pipe 3<&-; INSTR_OUT=/dev/null/out $0 2>&4";
    for script in [past_size_limit, to_closed_pipe] {
        sandbox.launched(&["sh", "-c", script], "app.inst").succeeds();
    }
}

fn small_and_unlimited_stacks_work(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    for limit in ["--stack=49152:", "--stack=unlimited:"] {
        under(sandbox, limit, "app.inst", &["thread"]).expect_same_as(&original);
        assert_whole(&sandbox.report(limit.trim_matches('-')), 2);
    }
}

fn an_overflow_in_a_probe_leaves_no_signal_blocked(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/overflow.c", &["-pthread", "-U_FORTIFY_SOURCE", "-Wl,-z,now"]);
    for program in ["app", "app.inst"] {
        assert_eq!(sandbox.program(program).succeeds().stdout, "1 0\n");
    }
}
