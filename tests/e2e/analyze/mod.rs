//! `instr analyze`: each rule finds a planted problem at its line, and says nothing about a look-alike.

pub mod balance;
pub mod counters;
pub mod serial;
pub mod studies;
pub mod waits;

use instr_testkit::{Finding, Mpi, Sandbox, assert_undisturbed, marked_line, persistently};

const RANKS: &str = "analyze/ranks.c";
const THREADS: &str = "analyze/threads.c";
const SERIAL: &str = "analyze/serial.c";

fn build_ranks(sandbox: &Sandbox, flags: &[&str]) {
    sandbox.compile_with(Mpi::OPEN_MPI.c, RANKS, "app", &[&["-O2"], flags].concat());
    sandbox.rewrite("app", "app.inst", &[]);
}

/// Runs one mode of `ranks.c`, and gives the folder that holds the run.
fn run_ranks(sandbox: &Sandbox, mode: &str, ranks: u32, traced: bool) -> String {
    let folder = format!("{mode}-{ranks}-{traced}");
    // Ranks that spin while they wait would starve the other tests.
    let run = Mpi::OPEN_MPI.launch(sandbox, ranks, "app.inst").arg(mode).env("OMPI_MCA_mpi_yield_when_idle", "1");
    run.env("INSTR_OUT", &folder).env("INSTR_TRACE", if traced { "1" } else { "0" }).succeeds();
    folder
}

/// Checks the `N` findings of one mode of `ranks.c`.
fn expect<const N: usize>(sandbox: &Sandbox, (mode, ranks, traced): (&str, u32, bool), check: impl Fn([Finding; N])) {
    persistently(|| run_ranks(sandbox, mode, ranks, traced), |run| check(exactly(sandbox.findings(&[&run]))));
}

fn line(mark: &str) -> String {
    marked_line(RANKS, mark)
}

/// Where a problem is planted, the waiting that it causes may also be worth overlapping.
#[track_caller]
fn exactly<const N: usize>(mut findings: Vec<Finding>) -> [Finding; N] {
    findings.retain(|finding| N == 0 || finding.rule != "overlap");
    all_of(findings)
}

/// Too few are worth another run, and too many are not.
#[track_caller]
pub fn all_of<const N: usize>(findings: Vec<Finding>) -> [Finding; N] {
    assert_undisturbed(findings.len() >= N, &findings);
    findings.try_into().unwrap_or_else(|findings| panic!("expected {N} findings: {findings:#?}"))
}
