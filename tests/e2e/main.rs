//! End-to-end tests: each builds or finds a program, and uses `instr` on it as a user would.
//!
//! ```text
//! cargo test --test e2e                        everything
//! cargo test --test e2e -- longjmp::static     tests whose name contains the text
//! KEEP_SANDBOX=1 cargo test --test e2e -- ...  leave each test's folder behind, and print its path
//! ```
//!
//! # Programs
//!
//! Each file in `fixtures/programs/` becomes a test `ARCH::programs::FILE::BUILD` for each build in
//! `programs/builds.rs`. The rewritten program runs twice, with and without the throttle. Both times it must
//! behave as the original does, and its report must be consistent (`Report::assert_consistent`).
//!
//! A program's first line says what it guards. Directives follow, in `//` or `!` comments, and may be repeated:
//!
//! | Directive | Meaning |
//! |---|---|
//! | `flags: -O2` | added after the build's own flags; `gcc-flags` and `clang-flags` are for one compiler |
//! | `arch: x86_64` | only this target |
//! | `cc: gcc` | no Clang build (implied for Fortran) |
//! | `link: dynamic` | no static builds |
//! | `link: all` | also with gold, lld and mold, as a static PIE, with packed relocations, and with 3 GiB of data |
//! | `exit: -9` | the exit status, negative for a signal (default 0) |
//! | `calls: f=3 g=10` | entries to each ELF symbol, over all threads and processes |
//! | `imports: qsort=3` | calls to each import; not checked in static builds |
//! | `paths: main>f>g=10` | calls on the paths that end so, without the throttle; `..` is any run of frames |
//! | `never: f>..>main` | frames that no path contains, without the throttle |
//!
//! A tail call is an entry and nests under its caller; a loop back to a function's first instruction and a jump to
//! its `.cold` part are not entries. Paths start at `main`, or at the start routine of a thread or fiber, after
//! any start-up frames of a static C library. Recursion folds into the outermost call on the path. A signal handler
//! nests under what it interrupted. `KEEP` marks a function weak and noinline, so that no compiler inlines or clones
//! it, or merges calls to it.
//!
//! # Other tests
//!
//! A test is a function of a [`Sandbox`] that panics to fail. A module lists its tests with `tests![..]`, and is
//! itself listed in [`MODULES`]. Its sources go in `fixtures/MODULE/`. Every test runs for every architecture, in the
//! place that `emulation.rs` gives it.

use std::process::ExitCode;
use std::sync::RwLock;

use instr_testkit::{Arch, Sandbox};
use libtest_mimic::{Arguments, Trial};

use emulation::Place;

/// Declares a module's `TESTS` from the names of its test functions.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        tests![TESTS: $($test),+];
    };
    ($list:ident: $($test:ident),+ $(,)?) => {
        pub const $list: crate::Tests = &[$((stringify!($test), $test)),+];
    };
}

mod aarch64;
mod aarch64_kernel;
mod accuracy;
mod advice;
mod analyze;
mod bad_input;
mod call_tree;
mod commands;
mod compare;
mod damage;
mod debugging;
mod elf_output;
mod emulated_pmu;
mod emulation;
mod events;
mod exports;
mod faults;
mod filters;
mod gates;
mod input_limits;
mod libraries;
mod messages;
mod mpi_launches;
mod parallel;
mod programs;
mod real_programs;
mod run_folders;
mod safety;
mod unusual_builds;

type Tests = &'static [(&'static str, fn(&Sandbox))];

/// The architectures that programs are built for.
const TARGETS: &[Arch] = &[Arch::X86_64, Arch::Aarch64];

const MODULES: &[(&str, Tests)] = &[
    ("accuracy", accuracy::TESTS),
    ("advice", advice::TESTS),
    ("analyze::balance", analyze::balance::TESTS),
    ("analyze::counters", analyze::counters::TESTS),
    ("analyze::serial", analyze::serial::TESTS),
    ("analyze::studies", analyze::studies::TESTS),
    ("analyze::waits", analyze::waits::TESTS),
    ("bad_input", bad_input::TESTS),
    ("call_tree", call_tree::TESTS),
    ("commands", commands::TESTS),
    ("compare", compare::TESTS),
    ("compare::with_scripts", compare::WITH_SCRIPTS),
    ("damage", damage::TESTS),
    ("debugging", debugging::TESTS),
    ("elf_output", elf_output::TESTS),
    ("events", events::TESTS),
    ("exports::destinations", exports::destinations::TESTS),
    ("exports::diff", exports::diff::TESTS),
    ("exports::page", exports::page::TESTS),
    ("exports::profiles", exports::profiles::TESTS),
    ("exports::traces", exports::traces::TESTS),
    ("faults::clocks", faults::clocks::TESTS),
    ("faults::crowds", faults::crowds::TESTS),
    ("faults::limits", faults::limits::TESTS),
    ("faults::rights", faults::rights::TESTS),
    ("faults::storage", faults::storage::TESTS),
    ("filters", filters::TESTS),
    ("gates", gates::TESTS),
    ("input_limits", input_limits::TESTS),
    ("libraries", libraries::TESTS),
    ("messages", messages::TESTS),
    ("mpi_launches", mpi_launches::TESTS),
    ("parallel", parallel::TESTS),
    ("real_programs", real_programs::TESTS),
    ("run_folders", run_folders::TESTS),
    ("safety", safety::TESTS),
    ("unusual_builds", unusual_builds::TESTS),
];

const FOR_AARCH64: &[(&str, Tests)] =
    &[("architecture", aarch64::TESTS), ("emulated_pmu", emulated_pmu::TESTS), ("kernel", aarch64_kernel::TESTS)];

/// Tests of who waits for whom, which another test's load would change. Nothing runs beside them.
const ALONE: &[&str] = &["advice::", "analyze::"];

fn main() -> ExitCode {
    instr_testkit::forbid_core_dumps();
    let mut trials = module_trials(Arch::Aarch64, FOR_AARCH64);
    for &arch in TARGETS {
        trials.extend(module_trials(arch, MODULES));
        trials.extend(programs::trials(arch));
    }
    emulation::assert_all_name_one_of(&Vec::from_iter(trials.iter().map(Trial::name)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn module_trials(arch: Arch, modules: &[(&str, Tests)]) -> Vec<Trial> {
    let tests = modules.iter().flat_map(|(module, tests)| tests.iter().map(move |test| (module, test)));
    tests.filter_map(|(module, &(name, test))| trial(arch, &format!("{module}::{name}"), test)).collect()
}

fn trial(arch: Arch, name: &str, test: impl FnOnce(&Sandbox) + Send + 'static) -> Option<Trial> {
    static MACHINE: RwLock<()> = RwLock::new(());
    let is_on_request = arch != Arch::HOST && emulation::is_on_request(name);
    let is_machine = match emulation::place(name) {
        // These choose the processor and the kernel's settings.
        _ if arch == Arch::HOST => ["emulated_pmu::", "kernel::"].iter().any(|start| name.starts_with(start)),
        Place::Emulator => false,
        Place::Machine => true,
        Place::Nowhere => return None,
    };
    // No load changes what happens on an emulated machine.
    let is_alone = !is_machine && ALONE.iter().any(|start| name.starts_with(start));
    let trial = Trial::test(format!("{}::{name}", arch.name()), move || {
        // A test that fails leaves the lock poisoned, and the guard in the error holds it all the same.
        let _turn = (is_alone.then(|| MACHINE.write()), (!is_alone).then(|| MACHINE.read()));
        let mut sandbox = Sandbox::new(env!("CARGO_BIN_EXE_instr"), arch);
        sandbox.is_machine = is_machine;
        test(&sandbox);
        Ok(())
    });
    Some(trial.with_ignored_flag(is_on_request))
}
