//! Where a test runs for an architecture other than the host's. Unless it is named here, that is under `qemu-user`.
//!
//! Each entry is the start of a test's name, without the architecture.

/// These need a real kernel, or times that the emulator does not distort, so they get a whole emulated machine.
const ON_A_MACHINE: &[&str] = &[
    // Perf events, and the kernel's clock page.
    "accuracy::",
    "debugging::perf_report",
    "emulated_pmu::",
    "events::",
    "kernel::",
    // Hardware watchpoints, ranks that exchange messages at true speed, and what computing costs in processor time.
    "advice::",
    "analyze::balance::rivals_for_a_core",
    "analyze::counters::",
    // Under `qemu-user` the clock moves in steps of a microsecond, which is longer than a poll.
    "analyze::waits::a_wait_is_as_long",
    // The limit or the filter on system calls would apply to the emulator.
    "faults::crowds::a_thousand_children",
    "faults::crowds::a_thread_that_inherits",
    "faults::crowds::ten_thousand",
    "faults::crowds::threads_load",
    "faults::limits::a_complaint",
    "faults::limits::any_limit",
    "faults::limits::few_descriptors",
    "faults::rights::a_filter_that",
    "faults::rights::a_killing_seccomp",
    "faults::rights::a_sandboxed",
    "faults::rights::an_inherited",
    "faults::rights::the_strict_mode",
    "input_limits::a_filter_that_the_program",
    "run_folders::a_file_size_limit",
    // The emulator cannot map a page twice with `mremap`, which the throttle needs where the file is not mapped.
    "faults::limits::running_out_of_descriptors",
    "faults::storage::a_disk_that_has_room_again",
    "faults::storage::a_folder_renamed",
    "faults::storage::nfs_and_lustre",
    "faults::storage::without_shared_mappings",
    // The emulator ignores the advice to wipe a page in a child.
    "programs::raw_fork::",
    // The emulator makes no process that shares its parent's memory.
    "gates::killed_children",
    // The kernel must start the program itself.
    "faults::clocks::",
    "faults::storage::snapshots_follow_children",
    "mpi_launches::descendants_with_no",
    "run_folders::an_exec_of_a_measured",
    "safety::a_privileged_process",
    "safety::a_profile_holds_no_environment",
];

const ONLY_ON_THE_HOST: &[&str] = &[
    // They involve no program of the target: only scripts, other architectures' files, or a profile made up in memory.
    "bad_input::another_architecture",
    "bad_input::thirty_two_bit",
    "commands::completions",
    "commands::man_pages",
    "compare::with_scripts::",
    "exports::traces::long_names",
    // `instr events` describes the machine that it runs on.
    "events::the_list_agrees_with_perf",
    // The start files have too few notes for the case to arise: with no room, the headers go last.
    "elf_output::sound_with_little_room_for_headers",
    // The emulator would be the one to have the library, to lose its first thread, or to be started by the loader.
    "unusual_builds::a_library_may_load_after",
    "unusual_builds::a_vdso",
    "unusual_builds::the_loader_may_be_run",
    // Only the host has Valgrind and strace.
    "debugging::memcheck",
    "faults::limits::threads_leave_memory",
    // The compilers refuse the option for aarch64.
    "unusual_builds::split_stacks",
    "unusual_builds::stripped_basic_block_sections",
];

/// Emulating these takes so long that they run only with `--ignored`. What they test is shared by the architectures.
const ON_REQUEST: &[&str] = &[
    "accuracy::in_the_kernel",
    "accuracy::only_throttled",
    "accuracy::the_callers_of",
    "advice::",
    "analyze::",
    "events::a_program_may_disable",
    "events::a_time_window",
    "events::awkward_programs",
    "exports::page::",
    "exports::profiles::",
    "exports::traces::",
    "faults::rights::an_inherited",
    "gates::killed_children",
    "input_limits::the_depth",
    "input_limits::the_number",
    "messages::lammps",
    "messages::polls",
];

/// Exceptions to that.
const ALWAYS: &[&str] = &[
    "advice::a_scout_sees_every_word",
    "advice::without_watchpoints",
    "analyze::balance::an_imbalance_is_traced",
    "analyze::counters::a_rule_names",
    "analyze::serial::lld_takes",
];

/// Exceptions to the first list.
const EMULATED: &[&str] = &["advice::without_watchpoints"];

pub enum Place {
    Emulator,
    Machine,
    Nowhere,
}

fn is_listed(test: &str, list: &[&str]) -> bool {
    list.iter().any(|start| test.starts_with(start))
}

pub fn is_on_request(test: &str) -> bool {
    is_listed(test, ON_REQUEST) && !is_listed(test, ALWAYS)
}

pub fn place(test: &str) -> Place {
    let is_in = |list| is_listed(test, list);
    match (is_in(ONLY_ON_THE_HOST), is_in(ON_A_MACHINE)) {
        _ if is_in(EMULATED) => Place::Emulator,
        (true, _) => Place::Nowhere,
        (_, true) => Place::Machine,
        _ => Place::Emulator,
    }
}

/// So that an entry does not outlive its tests.
pub fn assert_all_name_one_of(tests: &[&str]) {
    for start in ON_A_MACHINE.iter().chain(ONLY_ON_THE_HOST).chain(ON_REQUEST).chain(ALWAYS).chain(EMULATED) {
        assert!(tests.iter().any(|test| test.contains(start)), "no test's name starts with {start}");
    }
}
