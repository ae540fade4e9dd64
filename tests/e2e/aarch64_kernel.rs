//! What takes a processor of the test's own choice or an exact clock, on a whole emulated aarch64 machine.

use instr_testkit::{Report, Sandbox};

use crate::aarch64::GUARDING;

tests![
    short_calls_add_up_on_a_slow_counter,
    a_signal_at_every_instruction,
    an_escape_from_every_instruction,
    a_guarded_program_runs_on_where_mprotect_is_forbidden,
];

fn short_calls_add_up_on_a_slow_counter(sandbox: &Sandbox) {
    const CALLS: u64 = 100_000;
    const MOST_ERROR_NS: u64 = 4;
    sandbox.compile_and_rewrite("aarch64/short_calls.c", &[]);
    let settings = [("ARM64_PROCESSOR", "neoverse-n1,cntfrq=25000000"), ("INSTR_THROTTLE", "off")];
    let printed = sandbox.program("app.inst").envs(&settings).succeeds().stdout;
    let numbers: Vec<u64> = printed.lines().last().unwrap().split_whitespace().map(|n| n.parse().unwrap()).collect();
    assert_eq!(numbers[0], 25_000_000);
    let report = sandbox.report(".");
    for (name, instructions) in [("brief", numbers[1]), ("longer", numbers[2])] {
        let function = report.function(name);
        println!("{name}: {} ns for {instructions} instructions", function.self_ns);
        assert_eq!(function.calls, CALLS);
        assert!(function.self_ns.abs_diff(instructions) <= MOST_ERROR_NS * CALLS, "{function:?}, not {instructions}");
    }
}

/// What one `pass` of `interrupted.c` calls. The handler also calls the first.
const IN_A_PASS: [(&str, u64); 7] =
    [("repeated", 2), ("pass", 1), ("first", 2), ("second", 1), ("recursive", 2), ("ping", 2), ("pong", 1)];

/// Checks the times, and returns the numbers of signals and of passes.
fn interrupt(sandbox: &Sandbox, arguments: &[&str]) -> (Report, u64, u64) {
    const SECOND: u64 = 1_000_000_000;
    sandbox.compile_and_rewrite("aarch64/interrupted.c", &[]);
    let settings = [("ARM64_PROCESSOR", "neoverse-n1,cntfrq=1000000000"), ("INSTR_THROTTLE", "off")];
    let printed = sandbox.program("app.inst").args(arguments).envs(&settings).succeeds().stdout;
    let (signals, passes) = printed.trim().split_once(' ').unwrap();
    let (report, signals) = (sandbox.report("."), signals.parse().unwrap());
    let (asleep, whole) = (report.function("sleep").self_ns, report.function("main").inclusive_ns);
    assert_eq!([report.calls("on_signal"), asleep / SECOND], [signals; 2]);
    assert!(whole.abs_diff(asleep) < SECOND / 2, "{whole} ns in all, {asleep} asleep");
    assert!(report.total_ns().abs_diff(asleep) < SECOND / 2, "{report:#?}");
    for (name, _) in IN_A_PASS {
        assert!(report.function(name).inclusive_ns <= whole, "{:?}", report.function(name));
    }
    (report, signals, passes.parse().unwrap())
}

fn a_signal_at_every_instruction(sandbox: &Sandbox) {
    let (report, signals, passes) = interrupt(sandbox, &[]);
    for (name, calls) in IN_A_PASS {
        assert_eq!(report.calls(name), calls * passes + if name == "repeated" { signals } else { 0 }, "{name}");
    }
    assert_eq!(report.path(&["pass", "first"]).calls, 2 * passes);
    assert_eq!(report.path(&["pass", "second"]).calls, passes);
}

fn an_escape_from_every_instruction(sandbox: &Sandbox) {
    let (report, signals, passes) = interrupt(sandbox, &["escape"]);
    for (name, calls) in IN_A_PASS {
        assert!(report.calls(name).abs_diff(calls * passes) <= calls * signals, "{:?}", report.function(name));
    }
}

fn a_guarded_program_runs_on_where_mprotect_is_forbidden(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("aarch64/guarded.c", GUARDING);
    let launcher = sandbox.launcher("aarch64/no_new_code.c");
    let run = |program| sandbox.launched(&[&launcher], program).env("ARM64_PROCESSOR", "max,pauth-impdef=on").run();
    let measured = run("app.inst").expect_one_complaint_more_than(&run("app").expect_status(0));
    assert!(measured.stderr.contains("mprotect"), "{measured}");
}
