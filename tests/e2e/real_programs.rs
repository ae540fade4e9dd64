//! Debian's own stripped programs, with no filter, on the small inputs of the benchmark's workloads.

use instr_testkit::{Arch, Installed, Sandbox, Workload};

tests![sqlite3_with_its_library, perl, lammps_with_its_library];

fn verify(sandbox: &Sandbox, workload: &str) {
    let installed = Installed::new(sandbox, Workload::named(workload));
    let coverage = installed.measured_share();
    assert!(coverage >= 0.995, "only {coverage:.4} of the functions are measured");

    // Callgrind cannot run under the emulator.
    let on_host = sandbox.arch == Arch::HOST;
    let counts = if on_host { installed.compare_counts() } else { installed.compare_counts_with_host() };
    assert!(counts.same_results, "the results changed");
    assert!(counts.compared >= 200 && counts.compared > 4 * counts.unsteady, "too little to compare: {counts:#?}");
    assert!(counts.differences.is_empty(), "{counts:#?}");
    if on_host {
        let watched = installed.compare_counts_in_one_run();
        assert!(watched.compared > 0 && watched.differences.is_empty(), "{watched:#?}");
    }
}

fn sqlite3_with_its_library(sandbox: &Sandbox) {
    verify(sandbox, "sqlite3");
}

fn perl(sandbox: &Sandbox) {
    verify(sandbox, "perl");
}

fn lammps_with_its_library(sandbox: &Sandbox) {
    verify(sandbox, "lmp-melt");
}
