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
    musl_program_works_or_is_refused_by_name,
    a_library_in_a_musl_program_runs_unrecorded,
    report_without_a_profile,
    wrong_usage,
];

const PROGRAM: &str = "programs/cold_parts.c";

/// The name and contents of each file at the top of the sandbox.
fn snapshot(sandbox: &Sandbox) -> Vec<(String, Option<Vec<u8>>)> {
    sandbox.entries(".").into_iter().map(|name| (name.clone(), std::fs::read(sandbox.path(name)).ok())).collect()
}

/// Requires a failure whose message has one of the `clues`, in any case.
#[track_caller]
fn assert_fails(sandbox: &Sandbox, arguments: &[&str], clues: &[&str]) {
    let before = snapshot(sandbox);
    let outcome = sandbox.instr(arguments).run().expect_status(1);
    let message = outcome.stderr.to_lowercase();
    assert!(clues.iter().any(|clue| message.contains(clue)), "the error has none of {clues:?}: {outcome}");
    assert!(outcome.stdout.is_empty(), "errors belong on standard error: {outcome}");
    assert!(snapshot(sandbox) == before, "files changed, leaving {:?}: {outcome}", sandbox.entries("."));
}

/// Requires `app` to be refused, both when the output would be new and when it would replace a file.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, clues: &[&str]) {
    sandbox.write("earlier", "an earlier output");
    for output in ["new", "earlier"] {
        assert_fails(sandbox, &["rewrite", "app", "-o", output], clues);
    }
}

fn compiled(sandbox: &Sandbox, flags: &[&str]) -> Vec<u8> {
    sandbox.compile(PROGRAM, "app", flags);
    sandbox.read("app")
}

fn missing_file(sandbox: &Sandbox) {
    assert_refused(sandbox, &["no such file", "not found", "does not exist"]);
}

fn folder(sandbox: &Sandbox) {
    sandbox.make_folder("app");
    assert_refused(sandbox, &["directory", "folder"]);
}

fn not_elf(sandbox: &Sandbox) {
    for contents in ["", "Plain text, long enough to be taken for the 64 bytes of a header, but for its first four.\n"]
    {
        sandbox.write("app", contents);
        assert_refused(sandbox, &["not an elf", "not elf", "empty"]);
    }
}

fn truncated(sandbox: &Sandbox) {
    let whole = compiled(sandbox, &["-O2"]);
    for length in [20, 100, 1000, whole.len() / 2] {
        sandbox.write("app", &whole[..length]);
        assert_refused(sandbox, &["truncated", "cut short"]);
    }
}

fn thirty_two_bit(sandbox: &Sandbox) {
    let flags = ["--target=i386-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-static"];
    sandbox.compile_with("clang-19", "bad_input/bare.c", "app", &flags);
    assert_refused(sandbox, &["32-bit"]);
}

fn another_architecture(sandbox: &Sandbox) {
    let flags = ["--target=riscv64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-static"];
    sandbox.compile_with("clang-19", "bad_input/bare.c", "app", &flags);
    assert_refused(sandbox, &["risc-v", "riscv", "architecture"]);
}

fn object_file(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-c"]);
    assert_refused(sandbox, &["object", "relocatable"]);
}

fn wrapper_script(sandbox: &Sandbox) {
    sandbox.write_executable("app", "#!/bin/sh\nexec /usr/bin/true \"$@\"\n");
    assert_refused(sandbox, &["script"]);
}

fn already_rewritten(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "original", &["-O2"]);
    sandbox.rewrite("original", "app", &[]);
    assert_refused(sandbox, &["already"]);
    sandbox.tool(sandbox.arch.tool("strip")).arg("app").succeeds();
    assert_refused(sandbox, &["already"]);
}

fn output_is_the_input(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-O2"]);
    std::os::unix::fs::symlink("app", sandbox.path("link")).expect("a new link");
    for (input, output) in [("app", "app"), ("app", "./app"), ("link", "app")] {
        assert_fails(sandbox, &["rewrite", input, "-o", output], &["same", "input", "original"]);
    }
}

fn unwritable_output(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-O2"]);
    // Permissions do not stop root, but nobody can write below a regular file.
    sandbox.write("obstacle", "");
    assert_fails(sandbox, &["rewrite", "app", "-o", "obstacle/out"], &["obstacle"]);
}

fn broken_filter(sandbox: &Sandbox) {
    sandbox.compile(PROGRAM, "app", &["-O2"]);
    let arguments = ["rewrite", "app", "-o", "new", "--filter", "rules"];
    assert_fails(sandbox, &arguments, &["rules"]);
    sandbox.write("rules", "# what to leave out\nexclude total\nexclued classify\n");
    assert_fails(sandbox, &arguments, &["rules:3", "line 3"]);
    sandbox.write("rules", "SCOREP_REGION_NAMES_BEGIN\n  total\nSCOREP_REGION_NAMES_END\n");
    assert_fails(sandbox, &arguments, &["rules:2", "line 2"]);
}

fn go_program(sandbox: &Sandbox) {
    let cache = sandbox.path("go-cache");
    for linker_flags in ["-ldflags=", "-ldflags=-s -w"] {
        let build = sandbox.tool("go").args(["build", linker_flags, "-o", "app"]).arg(fixture("bad_input/hello.go"));
        build
            .env("GOARCH", if sandbox.arch == Arch::Aarch64 { "arm64" } else { "amd64" })
            .env("GOCACHE", &cache)
            .succeeds();
        assert_refused(sandbox, &[" go ", " go,", " go;", " go's"]);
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
    assert_refused(sandbox, &["upx", "packed"]);
}

fn musl_program_works_or_is_refused_by_name(sandbox: &Sandbox) {
    for link in ["-pie", "-static"] {
        sandbox.compile_with("musl-gcc", "programs/many_threads.c", "app", &["-O2", link]);
        if sandbox.instr(&["rewrite", "app", "-o", "app.inst"]).run().status == 0 {
            sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
            assert_eq!(sandbox.report(".").calls("step"), 300_000);
        } else {
            assert_refused(sandbox, &["musl"]);
        }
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

fn report_without_a_profile(sandbox: &Sandbox) {
    assert_fails(sandbox, &["report"], &["no run", "no profile"]);
    assert_fails(sandbox, &["report", "elsewhere"], &["elsewhere"]);
}

fn wrong_usage(sandbox: &Sandbox) {
    for arguments in [&["rewrite"][..], &["unheard-of"], &["report", "--format", "yaml"]] {
        sandbox.instr(arguments).run().expect_status(2);
    }
}
