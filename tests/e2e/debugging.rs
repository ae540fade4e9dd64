//! `gdb`, `perf` and the program itself name the right functions in a rewritten program, and Valgrind accepts it.

use instr_testkit::{Arch, Run, Sandbox};

tests![
    gdb_backtrace,
    gdb_backtrace_with_debug_information,
    gdb_backtrace_of_a_static_program,
    perf_report,
    memcheck_finds_no_error_in_threads,
    a_program_names_its_own_frames,
    a_crash_handler_needs_little_more_stack,
    gfortran_names_the_lines_of_a_crash,
];

const NESTED: &str = "debugging/nested.c";

/// A symbol without any suffix, such as `.cold`.
fn source_name(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}

fn crash_in_gdb(sandbox: &Sandbox) -> Run {
    let gdb = ["-nx", "-batch", "app.inst"];
    if sandbox.arch == Arch::HOST {
        return sandbox.tool("gdb").args(gdb).args(["-ex", "run crash"]);
    }
    let emulator = sandbox.emulator().join(" ");
    let script = format!("{emulator} -g socket app.inst crash & until [ -S socket ]; do sleep 0.1; done; exec \"$@\"");
    let commands = [&format!("set sysroot {}", sandbox.arch.installed("/")), "target remote socket", "continue"];
    let gdb = sandbox.tool("sh").args(["-c", &script, "sh", "gdb-multiarch"]).args(gdb);
    gdb.args(commands.into_iter().flat_map(|command| ["-ex", command]))
}

fn verify_backtrace(sandbox: &Sandbox, flags: &[&str]) {
    sandbox.compile_and_rewrite(NESTED, flags);
    let outcome = crash_in_gdb(sandbox).args(["-ex", "backtrace"]).env("DEBUGINFOD_URLS", "").succeeds();
    // A frame reads `#1  0x1234 in between (seed=0x0) at nested.c:11`, or the same with no address.
    let frames = outcome.stdout.lines().filter(|line| line.starts_with('#'));
    let names = frames.filter_map(|frame| frame.split(" (").next()?.split_whitespace().last()).map(source_name);
    assert_eq!(names.take(4).collect::<Vec<_>>(), ["innermost", "between", "outermost", "main"], "{outcome}");
}

fn gdb_backtrace(sandbox: &Sandbox) {
    verify_backtrace(sandbox, &[]);
}

fn gdb_backtrace_with_debug_information(sandbox: &Sandbox) {
    verify_backtrace(sandbox, &["-g"]);
}

fn gdb_backtrace_of_a_static_program(sandbox: &Sandbox) {
    verify_backtrace(sandbox, &["-static"]);
}

fn perf_report(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(NESTED, &[]);
    sandbox.launched(&["perf", "record", "--no-buildid-cache", "-e", "cpu-clock:u", "--"], "app.inst").succeeds();
    let outcome = sandbox.tool("perf").args(["report", "--stdio", "--quiet", "--sort", "symbol"]).succeeds();
    // The first row reads `99.50%  [.] innermost`.
    let hottest: Vec<_> = outcome.stdout.split_whitespace().take(3).collect();
    let [share, _, symbol] = hottest[..] else { panic!("no samples: {outcome}") };
    let percent: f64 = share.trim_end_matches('%').parse().expect("a percentage");
    assert!(source_name(symbol) == "innermost" && percent > 80.0, "{outcome}");
}

fn memcheck_finds_no_error_in_threads(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("programs/small_stacks.c", &["-pthread"]);
    let checked = sandbox.launched(&["valgrind", "--quiet", "--error-exitcode=9"], "app.inst").run();
    checked.expect_same_as(&sandbox.program("app").succeeds());
}

fn a_program_names_its_own_frames(sandbox: &Sandbox) {
    for flags in [&["-rdynamic"][..], &["-rdynamic", "-fno-plt"], &["-rdynamic", "-O0"]] {
        sandbox.compile_and_rewrite("debugging/own_frames.c", flags);
        let original = sandbox.program("app").succeeds();
        assert!(original.stdout.contains("(fault_at_entry+0"), "{original}");
        sandbox.program("app.inst").succeeds().expect_same_as(&original);
    }
}

fn a_crash_handler_needs_little_more_stack(sandbox: &Sandbox) {
    sandbox.compile("debugging/crash_handler.c", "app", &["-O2", "-Wl,-z,now"]);
    sandbox.rewrite("app", "app.inst", &["--include", "main"]);
    let used = |program| sandbox.program(program).succeeds().stdout.trim().parse::<usize>().expect("a size");
    let (original, measured) = (used("app"), used("app.inst"));
    assert!(measured < original + 768, "{measured} bytes against {original}");
}

fn gfortran_names_the_lines_of_a_crash(sandbox: &Sandbox) {
    let places = |program| -> Vec<String> {
        let crash = sandbox.program(program).run();
        crash.stderr.lines().filter(|line| line.contains("crash.f90:")).map(str::to_owned).collect()
    };
    for level in ["-O0", "-O2"] {
        sandbox.compile("debugging/crash.f90", "app", &[level, "-g"]);
        sandbox.rewrite("app", "app.inst", &[]);
        let original = places("app");
        assert!(original.len() >= 3, "{original:?}");
        assert_eq!(places("app.inst"), original);
    }
}
