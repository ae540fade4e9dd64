//! What needs a real kernel, on a whole emulated aarch64 machine: its clocks, its sampling, and `fork`.

use instr_profile::{Placement, Profile};
use instr_testkit::{Report, Sandbox};

tests![
    short_calls_add_up_on_a_slow_counter,
    perf_events_sample_untimed_calls,
    perf_events_sample_inside_an_import,
    the_kernels_tick_samples_untimed_calls,
    a_fork_that_the_c_library_never_sees,
];

const PROCESSOR: &str = "neoverse-n1";

fn short_calls_add_up_on_a_slow_counter(sandbox: &Sandbox) {
    const CALLS: u64 = 100_000;
    const MOST_ERROR_NS: u64 = 4;
    sandbox.compile_and_rewrite("aarch64/short_calls.c", &[]);
    let printed = sandbox.boot("neoverse-n1,cntfrq=25000000", "INSTR_THROTTLE=off", &["/app.inst"]);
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

fn sampled(sandbox: &Sandbox, source: &str, command: &[&str], placement: Placement) -> Report {
    sandbox.compile_and_rewrite(source, &[]);
    sandbox.boot(PROCESSOR, "", command);
    let profile = Profile::read(&sandbox.path(&sandbox.runs(".")[0])).unwrap();
    assert_eq!(profile.processes[0].threads[0].placement, placement);
    sandbox.report(".")
}

#[track_caller]
fn assert_share(report: &Report, path: &[&str], expected: std::ops::Range<f64>) {
    let share = report.path(path).self_ns as f64 / report.total_ns() as f64;
    assert!(expected.contains(&share), "{path:?} has {share:.2} of the time\n{report:#?}");
}

/// The long calls are few among a million, and take as long as `ballast`.
fn verify_dear_caller(sandbox: &Sandbox, launcher: &[&str], placement: Placement) {
    let command = [launcher, &["/app.inst", "cheap_and_dear"]].concat();
    let report = sampled(sandbox, "accuracy/hard_cases.c", &command, placement);
    assert_eq!(report.calls("work"), 1_000_020);
    assert_share(&report, &["main", "dear_caller", "work"], 0.4..0.55);
    assert_share(&report, &["main", "ballast"], 0.4..0.55);
}

fn perf_events_sample_untimed_calls(sandbox: &Sandbox) {
    verify_dear_caller(sandbox, &[], Placement::Sampled);
}

fn perf_events_sample_inside_an_import(sandbox: &Sandbox) {
    let report = sampled(sandbox, "accuracy/hidden_callers.c", &["/app.inst", "deep_import"], Placement::Sampled);
    assert_share(&report, &["main", "format", "snprintf"], 0.5..1.0);
}

fn the_kernels_tick_samples_untimed_calls(sandbox: &Sandbox) {
    sandbox.compile("accuracy/deny_perf.c", "deny_perf", &[]);
    verify_dear_caller(sandbox, &["/deny_perf"], Placement::Ticked);
}

fn a_fork_that_the_c_library_never_sees(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/raw_fork.c", &[]);
    sandbox.boot(PROCESSOR, "", &["/app.inst"]);
    let report = sandbox.report(".");
    assert_eq!((report.calls("work"), report.calls("step"), report.processes.len()), (3, 601_000, 2));
}
