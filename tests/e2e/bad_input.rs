//! Input that cannot be rewritten gets a clear error and status 1, and no file is written or lost.

use instr_testkit::{Arch, Sandbox, fixture};

tests![
    missing_file,
    folder,
    not_elf,
    truncated,
    thirty_two_bit,
    another_architecture,
    object_file,
    wrapper_script,
    already_rewritten,
    output_is_the_input,
    unwritable_output,
    broken_filter,
    go_program,
    packed_program,
    musl_program,
    a_library_in_a_musl_program_runs_unrecorded,
    a_file_named_like_musl_is_not_taken_for_it,
    report_without_a_profile,
    wrong_usage,
];

const PROGRAM: &str = "programs/cold_parts.c";

/// The name and contents of each file at the top of the sandbox.
fn snapshot(sandbox: &Sandbox) -> Vec<(String, Option<Vec<u8>>)> {
    sandbox.entries(".").into_iter().map(|name| (name.clone(), std::fs::read(sandbox.path(name)).ok())).collect()
}

/// Requires a failure whose message has the `clue`.
#[track_caller]
fn assert_fails(sandbox: &Sandbox, arguments: &[&str], clue: &str) {
    let before = snapshot(sandbox);
    let outcome = sandbox.instr(arguments).run().expect_status(1);
    assert!(outcome.stderr.contains(clue), "the error lacks `{clue}`: {outcome}");
    assert!(outcome.stdout.is_empty(), "errors belong on standard error: {outcome}");
    assert!(snapshot(sandbox) == before, "files changed, leaving {:?}: {outcome}", sandbox.entries("."));
}

/// Requires `app` to be refused, both when the output would be new and when it would replace a file.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, clue: &str) {
    sandbox.write("earlier", "an earlier output");
    for output in ["new", "earlier"] {
        assert_fails(sandbox, &["rewrite", "app", "-o", output], clue);
    }
}

fn compiled(sandbox: &Sandbox, flags: &[&str]) -> Vec<u8> {
    sandbox.compile(PROGRAM, "app", flags);
    sandbox.read("app")
}

fn missing_file(sandbox: &Sandbox) {
    assert_refused(sandbox, "No such file");
}

fn folder(sandbox: &Sandbox) {
    sandbox.make_folder("app");
    assert_refused(sandbox, "folder");
}

fn not_elf(sandbox: &Sandbox) {
    sandbox.write("app", "");
    assert_refused(sandbox, "is empty");
    sandbox.write("app", "Plain text, long enough to be taken for the 64 bytes of a header, but for its first four.\n");
    assert_refused(sandbox, "not an ELF file");
}

fn truncated(sandbox: &Sandbox) {
    let whole = compiled(sandbox, &["-O2"]);
    for length in [20, 100, 1000, whole.len() / 2] {
        sandbox.write("app", &whole[..length]);
        assert_refused(sandbox, "truncated");
    }
}

fn thirty_two_bit(sandbox: &Sandbox) {
    let flags = ["--target=i386-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-static"];
    sandbox.compile_with("clang-19", "bad_input/bare.c", "app", &flags);
    assert_refused(sandbox, "32-bit");
}

fn another_architecture(sandbox: &Sandbox) {
    let flags = ["--target=riscv64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-static"];
    sandbox.compile_with("clang-19", "bad_input/bare.c", "app", &flags);
    assert_refused(sandbox, "another architecture");
}

fn object_file(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-c"]);
    assert_refused(sandbox, "an object file");
}

fn wrapper_script(sandbox: &Sandbox) {
    sandbox.write_executable("app", "#!/bin/sh\nexec /usr/bin/true \"$@\"\n");
    assert_refused(sandbox, "a script");
}

fn already_rewritten(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "original", &["-O2"]);
    sandbox.rewrite("original", "app", &[]);
    assert_refused(sandbox, "already rewritten");
    sandbox.tool(sandbox.arch.tool("strip")).arg("app").succeeds();
    assert_refused(sandbox, "already rewritten");
}

fn output_is_the_input(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-O2"]);
    std::os::unix::fs::symlink("app", sandbox.path("link")).expect("a new link");
    for (input, output) in [("app", "app"), ("app", "./app"), ("link", "app")] {
        assert_fails(sandbox, &["rewrite", input, "-o", output], "the same file");
    }
}

fn unwritable_output(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-O2"]);
    // Permissions do not stop root, but nobody can write below a regular file.
    sandbox.write("obstacle", "");
    assert_fails(sandbox, &["rewrite", "app", "-o", "obstacle/out"], "obstacle");
}

fn broken_filter(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-O2"]);
    let arguments = ["rewrite", "app", "-o", "new", "--filter", "rules"];
    assert_fails(sandbox, &arguments, "cannot read the filter file rules");
    sandbox.write("rules", "# what to leave out\nexclude total\nexclued classify\n");
    assert_fails(sandbox, &arguments, "rules:3");
    sandbox.write("rules", "SCOREP_REGION_NAMES_BEGIN\n  total\nSCOREP_REGION_NAMES_END\n");
    assert_fails(sandbox, &arguments, "rules:2");
}

fn go_program(sandbox: &Sandbox) {
    let cache = sandbox.path("go-cache");
    for linker_flags in ["-ldflags=", "-ldflags=-s -w"] {
        let build = sandbox.tool("go").args(["build", linker_flags, "-o", "app"]).arg(fixture("bad_input/hello.go"));
        build
            .env("GOARCH", if sandbox.arch == Arch::Aarch64 { "arm64" } else { "amd64" })
            .env("GOCACHE", &cache)
            .succeeds();
        assert_refused(sandbox, "Go code");
    }
}

/// Debian 12 has no UPX, so this gives a program its marks: no sections, and its magic after the program headers.
fn packed_program(sandbox: &Sandbox) {
    const SECTION_TABLE_OFFSET: std::ops::Range<usize> = 0x28..0x30;
    const SECTION_COUNT_AND_NAMES: std::ops::Range<usize> = 0x3c..0x40;
    const PROGRAM_HEADER_COUNT: usize = 0x38;
    let mut bytes = compiled(sandbox, &["-O2", "-static"]);
    bytes[SECTION_TABLE_OFFSET].fill(0);
    bytes[SECTION_COUNT_AND_NAMES].fill(0);
    let after_headers = 64 + 56 * usize::from(bytes[PROGRAM_HEADER_COUNT]);
    bytes[after_headers..][..8].copy_from_slice(b"\0\0\0\0UPX!");
    bytes.extend(b"$Info: This file is packed with the UPX executable packer $\n\0UPX!");
    bytes.extend([0; 32]);
    sandbox.write("app", bytes);
    assert_refused(sandbox, "UPX");
}

fn musl_program(sandbox: &Sandbox) {
    for link in ["-pie", "-static"] {
        sandbox.compile_with("musl-gcc", "programs/many_threads.c", "app", &["-O2", link]);
        assert_refused(sandbox, "musl");
    }
}

fn a_library_in_a_musl_program_runs_unrecorded(sandbox: &Sandbox) {
    let source = "libraries/first_tls.c";
    sandbox.compile(source, "libfirst.so", &["-O2", "-DLIBRARY", "-shared", "-fPIC", "-nostdlib"]);
    let musl = format!("-L{}", sandbox.arch.installed(&format!("lib/{}-linux-musl", sandbox.arch.name())));
    sandbox.compile_with("musl-gcc", source, "app", &[&musl, "-L.", "-lfirst"]);
    sandbox.make_folder("out");
    sandbox.rewrite("libfirst.so", "out/libfirst.so", &[]);
    let run_with = |folder| sandbox.program("app").env("LD_LIBRARY_PATH", folder).run();
    let measured = run_with("out").expect_one_complaint_more_than(&run_with(".").expect_status(0));
    assert!(measured.stderr.contains("musl"), "{measured}");
}

fn a_file_named_like_musl_is_not_taken_for_it(sandbox: &Sandbox) {
    sandbox.compile("faults/plugin.c", "libc.so", &["-O2", "-shared", "-fPIC"]);
    sandbox.tool("ln").args(["-s", "libc.so", "libown.so"]).succeeds();
    sandbox.compile_and_rewrite(PROGRAM, &["-Wl,--no-as-needed", "./libown.so"]);
    sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").run());
    assert_eq!(sandbox.report(".").calls("main"), 1);
}

fn report_without_a_profile(sandbox: &Sandbox) {
    assert_fails(sandbox, &["report"], "no profile");
    assert_fails(sandbox, &["report", "elsewhere"], "elsewhere");
}

fn wrong_usage(sandbox: &Sandbox) {
    for arguments in [&["rewrite"][..], &["unheard-of"], &["report", "--format", "yaml"]] {
        sandbox.instr(arguments).run().expect_status(2);
    }
}
