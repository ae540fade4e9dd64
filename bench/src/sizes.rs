//! How much memory a command takes, and how large what it leaves is.

use instr_profile::Profile;
use instr_testkit::{Outcome, Run, Sandbox};

/// Prints a command's peak resident memory, in KiB, as the last line of standard error.
pub const PEAK_MEMORY: &[&str] = &["/usr/bin/time", "-f", "%M"];

pub fn peak_kib(run: Run) -> f64 {
    kib_printed(&run.succeeds())
}

pub fn kib_printed(outcome: &Outcome) -> f64 {
    let peak = outcome.stderr.lines().last().and_then(|line| line.parse().ok());
    peak.unwrap_or_else(|| panic!("no peak memory: {outcome}"))
}

/// What `du` says of a file or a folder, in the unit of `option`.
pub fn disk_usage(sandbox: &Sandbox, option: &str, path: &str) -> u64 {
    let usage = sandbox.tool("du").args(["-s", option, path]).succeeds().stdout;
    usage.split_whitespace().next().and_then(|size| size.parse().ok()).expect("du prints a size")
}

/// The newest run in a folder.
pub fn read_run(sandbox: &Sandbox, folder: &str) -> Profile {
    let run = instr_profile::locate(&sandbox.path(folder)).expect("the program left a run");
    Profile::read(&run.folder).expect("the run is readable")
}

pub fn millions_of_events(sandbox: &Sandbox, folder: &str) -> f64 {
    read_run(sandbox, folder).timelines.iter().map(|timeline| timeline.events().count()).sum::<usize>() as f64 / 1e6
}
