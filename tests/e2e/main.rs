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
//! | `link: all` | also with gold, lld and mold, as a static PIE, with packed relocations, and with 3 GiB of static data |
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
//! itself listed in [`ON_EVERY_TARGET`] or [`ON_THE_HOST`]. Its sources go in `fixtures/MODULE/`.

use std::process::ExitCode;
use std::sync::RwLock;

use instr_testkit::{Arch, Sandbox};
use libtest_mimic::{Arguments, Trial};

/// Declares a module's `TESTS` from the names of its test functions.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub const TESTS: crate::Tests = &[$((stringify!($test), $test)),+];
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

/// Modules that build and run programs through the sandbox, and so also work under emulation.
const ON_EVERY_TARGET: &[(&str, Tests)] = &[
    ("bad_input", bad_input::TESTS),
    ("call_tree", call_tree::TESTS),
    ("elf_output", elf_output::TESTS),
    ("filters", filters::TESTS),
    ("gates", gates::TESTS),
    ("libraries", libraries::TESTS),
    ("messages", messages::TESTS),
    ("mpi_launches", mpi_launches::TESTS),
    ("parallel", parallel::TESTS),
    ("real_programs", real_programs::TESTS),
    ("run_folders", run_folders::TESTS),
    ("safety", safety::TESTS),
    ("unusual_builds", unusual_builds::TESTS),
];

/// The tests of those modules that cannot run under emulation.
const NOT_EMULATED: &[&str] = &[
    // The start files have too few notes for the case to arise: with no room, the headers go last.
    "sound_with_little_room_for_headers",
    // The emulator makes up the time at which a process started, anew at each `exec`.
    "an_exec_of_a_measured_program_joins_the_run",
    // The program or a script starts a foreign program, which the host's kernel cannot run.
    "descendants_with_no_measured_ancestor_left",
    "spanning_tree_example",
    "a_privileged_process_ignores_its_environment",
    "a_profile_holds_no_environment_or_arguments",
    "control_characters_do_not_reach_the_terminal",
    // They need a compiler's option or a register that aarch64 lacks.
    "code_that_is_known_by_its_address_stays_there",
    "split_stacks_are_refused_by_name",
    "stripped_basic_block_sections_are_no_functions",
    // It compares times, and the emulator translates the library's code in one of the threads.
    "regions_of_libomp",
    // They choose their own target.
    "another_architecture",
    "thirty_two_bit",
    "go_program",
    "musl_program_works_or_is_refused_by_name",
    // Too slow for every change; `bench/run arm-programs` has real programs.
    "a_full_trace_ends_in_a_gap",
    "hpcc_against_a_shim",
    "lammps_against_a_shim",
    "lammps_with_its_library",
    "perl",
    // The emulator's own files exceed the limit.
    "a_file_size_limit_costs_one_line",
];

/// Modules that need perf events, true times or limits that would hit the emulator, or in which
/// `instr` or another tool starts the program.
const ON_THE_HOST: &[(&str, Tests)] = &[
    ("accuracy", accuracy::TESTS),
    ("advice", advice::TESTS),
    ("analyze::balance", analyze::balance::TESTS),
    ("analyze::serial", analyze::serial::TESTS),
    ("analyze::studies", analyze::studies::TESTS),
    ("analyze::waits", analyze::waits::TESTS),
    ("commands", commands::TESTS),
    ("compare", compare::TESTS),
    ("damage", damage::TESTS),
    ("debugging", debugging::TESTS),
    ("exports::destinations", exports::destinations::TESTS),
    ("exports::diff", exports::diff::TESTS),
    ("exports::page", exports::page::TESTS),
    ("exports::profiles", exports::profiles::TESTS),
    ("exports::traces", exports::traces::TESTS),
    ("emulated_pmu", emulated_pmu::TESTS),
    ("events", events::TESTS),
    ("faults::crowds", faults::crowds::TESTS),
    ("faults::limits", faults::limits::TESTS),
    ("faults::rights", faults::rights::TESTS),
    ("faults::storage", faults::storage::TESTS),
    ("input_limits", input_limits::TESTS),
];

/// Tests of who waits for whom, which another test's load would change. Nothing runs beside them.
const ALONE: &[&str] = &["advice::", "analyze::"];

fn main() -> ExitCode {
    instr_testkit::forbid_core_dumps();
    let mut trials = module_trials(Arch::HOST, ON_THE_HOST);
    trials.extend(module_trials(Arch::Aarch64, &[("architecture", aarch64::TESTS), ("kernel", aarch64_kernel::TESTS)]));
    for &arch in TARGETS {
        trials.extend(module_trials(arch, ON_EVERY_TARGET));
        trials.extend(programs::trials(arch));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn module_trials(arch: Arch, modules: &[(&str, Tests)]) -> Vec<Trial> {
    let tests = modules.iter().flat_map(|(module, tests)| tests.iter().map(move |test| (module, test)));
    let tests = tests.filter(|(_, (name, _))| arch == Arch::HOST || !NOT_EMULATED.contains(name));
    tests.map(|(module, &(name, test))| trial(arch, &format!("{module}::{name}"), test)).collect()
}

fn trial(arch: Arch, name: &str, test: impl FnOnce(&Sandbox) + Send + 'static) -> Trial {
    static MACHINE: RwLock<()> = RwLock::new(());
    let is_alone = ALONE.iter().any(|start| name.starts_with(start));
    Trial::test(format!("{}::{name}", arch.name()), move || {
        // A test that fails leaves the lock poisoned, and the guard in the error holds it all the same.
        let _turn = (is_alone.then(|| MACHINE.write()), (!is_alone).then(|| MACHINE.read()));
        test(&Sandbox::new(env!("CARGO_BIN_EXE_instr"), arch));
        Ok(())
    })
}
