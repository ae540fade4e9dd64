//! When the world around a measured program fails, the program is unharmed, what was recorded opens, and what is
//! missing is said.

pub mod clocks;
pub mod crowds;
pub mod limits;
pub mod rights;
pub mod storage;

use instr_testkit::{Outcome, Report, Sandbox};

/// Builds `faults/trials.c`, and runs the original with no arguments.
fn build_trials(sandbox: &Sandbox) -> Outcome {
    sandbox.compile_and_rewrite("faults/trials.c", &[]);
    sandbox.program("app").succeeds()
}

/// Requires every call of a run in which the fixture's `work` was done so many times.
#[track_caller]
fn assert_counted(report: &Report, works: u64) {
    let counts = ["hot", "leaf", "farewell"].map(|function| report.calls(function));
    assert_eq!(counts, [3_000_000 * works, 4096 * works, 1]);
    assert!(report.processes.iter().all(|process| process.finished));
}

/// Also requires that the throttle worked, and that nothing is said to be missing.
#[track_caller]
fn assert_whole(report: &Report, works: u64) {
    assert_counted(report, works);
    assert!(report.function("hot").estimated, "the throttle is off");
    assert_eq!(report.gaps, [""; 0]);
}

#[track_caller]
fn assert_says(report: &Report, clue: &str) {
    assert!(report.gaps.iter().any(|gap| gap.contains(clue)), "expected {clue:?} in {:?}", report.gaps);
}
