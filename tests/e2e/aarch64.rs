//! What only aarch64 has: guarded branches, a branch's short reach, several page sizes and vector lengths.

use instr_testkit::{EACH_INSTRUCTION, Installed, Report, Run, Sandbox, Workload};

tests![
    branch_targets_are_enforced,
    branch_targets_are_enforced_beyond_a_branchs_reach,
    scratch_registers_survive_beyond_a_branchs_reach,
    code_is_larger_than_a_branchs_reach,
    pages_have_any_size,
    vectors_have_any_length,
    vectors_survive_by_their_own_convention_and_in_streaming_mode,
    a_tls_descriptor_keeps_the_scratch_registers,
    outlined_functions_are_counted,
    a_handler_unwinds_from_any_instruction,
    a_new_thread_has_none_of_its_parents_frames,
    python_counts_as_on_the_host_or_in_the_trace,
];

/// So the copies must go above the static data, and be reached through veneers.
const NO_ROOM_BELOW: &str = "-Wl,-Ttext-segment=0x20000";
/// The flags with which `guarded.c` has its branch targets enforced.
pub const GUARDING: &[&str] = &["-mbranch-protection=standard", "-nostartfiles", "-Wl,-z,force-bti"];

/// Runs `app` and `app.inst` in the same way, and gives the profile if they agree.
fn same_behaviour(sandbox: &Sandbox, run: impl Fn(&str) -> Run) -> Report {
    let measured = run("app.inst").run().expect_same_as(&run("app").succeeds());
    let report = sandbox.report(".");
    report.assert_consistent(measured.wall);
    report
}

/// On a processor or a kernel other than the usual one.
fn emulated(sandbox: &Sandbox, options: &[&str], program: &str) -> Run {
    sandbox.tool("qemu-aarch64").args(["-L", "/usr/aarch64-linux-gnu"]).args(options).arg(sandbox.path(program))
}

fn calls<const N: usize>(report: &Report, names: [&str; N]) -> [u64; N] {
    names.map(|name| report.function(name).calls)
}

fn guarded(sandbox: &Sandbox, flags: &[&str]) {
    sandbox.compile("aarch64/guarded.c", "app", &[&["-O2"], GUARDING, flags].concat());
    for options in [&[][..], &["--exclude", "unmarked"]] {
        sandbox.rewrite("app", "app.inst", options);
        assert!(sandbox.tool("readelf").args(["-n", "app.inst"]).succeeds().stdout.contains("BTI"));
        let report = same_behaviour(sandbox, |program| emulated(sandbox, &["-cpu", "max"], program));
        assert_eq!(calls(&report, ["leaf", "signing", "threaded", "escape"]), [250, 100, 100, 300]);
    }
}

fn branch_targets_are_enforced(sandbox: &Sandbox) {
    guarded(sandbox, &[]);
}

fn branch_targets_are_enforced_beyond_a_branchs_reach(sandbox: &Sandbox) {
    guarded(sandbox, &["-DFAR"]);
    guarded(sandbox, &["-DFAR", "-no-pie", NO_ROOM_BELOW]);
}

fn scratch_registers_survive_beyond_a_branchs_reach(sandbox: &Sandbox) {
    sandbox.compile("elf_output/ballast.c", "ballast.o", &["-c", "-DBYTES=300000000"]);
    sandbox.compile_and_rewrite("programs/live_scratch.c", &["ballast.o"]);
    assert_eq!(calls(&same_behaviour(sandbox, |program| sandbox.program(program)), ["holder", "inner"]), [10_000; 2]);

    sandbox.compile("programs/live_scratch.c", "app", &["-O2", "-no-pie", NO_ROOM_BELOW, "ballast.o"]);
    assert!(sandbox.rewrite("app", "app.inst", &[])[0].skipped.iter().any(|skipped| skipped.name == "holder"));
    let report = same_behaviour(sandbox, |program| sandbox.program(program));
    assert_eq!(calls(&report, ["by_table", "careless", "allocating", "halve"]), [10_000; 4]);
}

fn code_is_larger_than_a_branchs_reach(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("aarch64/vast.c", &[]);
    let report = same_behaviour(sandbox, |program| sandbox.program(program).env("INSTR_THROTTLE", "off"));
    assert_eq!(calls(&report, ["lowest", "highest", "twist"]), [150, 300, 300]);
    assert_eq!(report.path(&["main", "lowest", "highest", "twist"]).calls, 150);
}

fn a_handler_unwinds_from_any_instruction(sandbox: &Sandbox) {
    sandbox.compile("aarch64/unwinding_handler.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &["--exclude", "on_tick"]);
    for (throttle, trace) in [("on", "0"), ("off", "0"), ("off", "1")] {
        let run = sandbox.program("app.inst").envs(&[("INSTR_THROTTLE", throttle), ("INSTR_TRACE", trace)]);
        // Otherwise the emulator takes signals only at branches.
        let outcome = run.envs(EACH_INSTRUCTION).succeeds();
        assert_eq!(outcome.stdout, "0 backtraces went astray\n", "throttle {throttle}, trace {trace}");
    }
}

fn pages_have_any_size(sandbox: &Sandbox) {
    // Static, since the emulator cannot map libraries on large pages.
    sandbox.compile_and_rewrite("programs/live_scratch.c", &["-static"]);
    for bytes in ["4096", "16384", "65536"] {
        let report = same_behaviour(sandbox, |program| emulated(sandbox, &["-p", bytes], program));
        assert_eq!(calls(&report, ["produce", "inner"]), [10_000; 2]);
        assert!(report.function("inner").estimated, "no countdown was mapped on pages of {bytes} bytes");
    }
}

fn vectors_have_any_length(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/sve_args.c", &["-march=armv8.2-a+sve"]);
    for processor in ["max,sve-default-vector-length=16", "a64fx", "max,sve-default-vector-length=256"] {
        let report = same_behaviour(sandbox, |program| emulated(sandbox, &["-cpu", processor], program));
        assert_eq!(calls(&report, ["blend"]), [500]);
    }
}

fn vectors_survive_by_their_own_convention_and_in_streaming_mode(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("aarch64/vectors.c", &[]);
    let without_sve = same_behaviour(sandbox, |program| emulated(sandbox, &["-cpu", "neoverse-n1"], program));
    assert_eq!(calls(&without_sve, ["step"]), [300]);
    let streaming = same_behaviour(sandbox, |program| emulated(sandbox, &["-cpu", "max"], program).arg("streaming"));
    assert_eq!(calls(&streaming, ["step_streaming"]), [1]);

    let on_armv8_0 = |program| emulated(sandbox, &["-cpu", "cortex-a72"], program).succeeds();
    let measured = on_armv8_0("app.inst");
    assert_eq!(measured.stdout, on_armv8_0("app").stdout);
    assert_eq!(measured.stderr, "instr: cannot record: this processor lacks the atomic instructions of Armv8.1\n");
}

fn a_tls_descriptor_keeps_the_scratch_registers(sandbox: &Sandbox) {
    sandbox.compile("aarch64/crowded_tls.c", "libtls.so", &["-O2", "-shared", "-fPIC", "-Wl,-soname,libtls.so"]);
    sandbox.tool(sandbox.arch.tool("gcc")).args(["libtls.so", "-Wl,-rpath,$ORIGIN", "-o", "app"]).succeeds();
    sandbox.rewrite("app", "app.inst", &["--lib", "libtls*"]);
    assert_eq!(calls(&same_behaviour(sandbox, |program| sandbox.program(program)), ["bump"]), [100]);
}

fn outlined_functions_are_counted(sandbox: &Sandbox) {
    let flags = ["-Oz", "-moutline", "-fuse-ld=lld"];
    sandbox.compile_with("clang-19", "programs/jump_tables.c", "app", &flags);
    sandbox.rewrite("app", "app.inst", &[]);
    let report = same_behaviour(sandbox, |program| sandbox.program(program));
    assert!(
        report.functions.iter().any(|function| function.name.starts_with("OUTLINED_FUNCTION") && function.calls > 0)
    );
}

fn a_new_thread_has_none_of_its_parents_frames(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/small_stacks.c", &["-static"]);
    let report = same_behaviour(sandbox, |program| sandbox.program(program));
    let starts = report.paths.iter().filter(|path| path.path.last().is_some_and(|name| name == "start_thread"));
    assert_eq!(starts.map(|path| path.path.len()).collect::<Vec<_>>(), [1], "{}", report.outline());
}

fn python_counts_as_on_the_host_or_in_the_trace(sandbox: &Sandbox) {
    let counts = Installed::new(sandbox, &Workload::BARE_PYTHON).compare_counts_with_host();
    println!("{counts:?}");
    assert!(counts.same_results && counts.compared > 20 * counts.unsteady, "{counts:#?}");
    assert!(counts.compared > 0 && counts.differences.is_empty(), "{counts:#?}");
}
