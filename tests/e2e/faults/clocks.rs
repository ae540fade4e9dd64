//! A run's processes do not share one start or one clock.

use instr_testkit::Sandbox;

use super::build_trials;

tests![a_time_namespace_changes_no_time, the_wall_time_spans_an_exec];

const HOUR_NS: u64 = 3_600_000_000_000;

fn a_time_namespace_changes_no_time(sandbox: &Sandbox) {
    build_trials(sandbox);
    // The nap makes the child measure its clock's rate again.
    sandbox.launched(&["unshare", "--map-root-user"], "app.inst").args(["tomorrow", "nap", "child"]).succeeds();
    let report = sandbox.report(".");
    assert_eq!(report.calls("hot"), 6_000_000);
    assert!(report.wall_ns < HOUR_NS && report.total_ns() < HOUR_NS, "{} ns", report.wall_ns);
}

fn the_wall_time_spans_an_exec(sandbox: &Sandbox) {
    build_trials(sandbox);
    sandbox.program("app.inst").arg("again").succeeds();
    let report = sandbox.report(".");
    assert!(report.processes.len() == 2 && report.wall_ns >= 400_000_000, "{} ns", report.wall_ns);
}
