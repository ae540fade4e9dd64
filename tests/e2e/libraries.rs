//! `--lib`: which files load, in which order, and what becomes of `OUT.libs`.

use std::fs;

use instr_testkit::{Arch, Outcome, Sandbox};

tests![
    a_copy_wins_over_ld_library_path_and_moves_with_the_program,
    an_indirect_copy_keeps_the_order_of_lookup,
    an_inherited_rpath_still_finds_its_library,
    a_library_with_no_soname_loads_once,
    a_library_needed_by_its_path_loads_once,
    dlopen_finds_the_copy_by_any_name_of_the_original,
    versioned_symbols_bind_to_the_copy,
    a_full_dynamic_section_grows_and_survives_strip,
    a_program_still_reads_a_dynamic_section_that_grew,
    a_glob_matches_the_file_behind_a_link,
    origin_keeps_its_meaning_in_another_folder,
    origin_keeps_its_meaning_in_a_copy_when_the_tree_moves,
    the_input_may_be_a_library,
    the_build_that_the_loader_prefers_is_copied,
    a_wide_glob_leaves_out_the_loader,
    a_glob_that_matches_nothing_lists_what_loads,
    stale_copies_are_dropped,
    a_folder_that_is_not_ours_is_kept,
    no_library_is_overwritten,
    a_thin_program_is_told_which_library_to_add,
];

const BESIDE: &str = "-Wl,-rpath,$ORIGIN";
const IN_LIB: &str = "-Wl,-rpath,$ORIGIN/lib";

/// Builds `lib/libNAME.so` with no `DT_SONAME` unless `flags` give one.
fn bare_library(sandbox: &Sandbox, name: &str, flags: &[&str]) {
    sandbox.make_folder("lib");
    let own = ["-shared", "-fPIC", "-Llib", "-Wl,--no-as-needed", &format!("-DNAME={name}")];
    sandbox.compile("libraries/layer.c", &format!("lib/lib{name}.so"), &[&own, flags].concat());
}

fn library(sandbox: &Sandbox, name: &str, flags: &[&str]) {
    bare_library(sandbox, name, &[&[format!("-Wl,-soname,lib{name}.so").as_str()], flags].concat());
}

/// Builds `app`, which calls the function `callee`.
fn program(sandbox: &Sandbox, callee: &str, flags: &[&str]) {
    let own = ["-Llib", "-Wl,--no-as-needed,-rpath-link,lib", &format!("-DNEXT={callee}")];
    sandbox.compile("libraries/app.c", "app", &[&own, flags].concat());
}

/// Builds `app`, `libmiddle.so` and `libleaf.so`, each of which calls the next, and runs them.
fn chain(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    library(sandbox, "leaf", flags);
    library(sandbox, "middle", &[&["-DNEXT=leaf", "-lleaf", BESIDE], flags].concat());
    program(sandbox, "middle", &[&["-lmiddle", IN_LIB], flags].concat());
    sandbox.program("app").succeeds()
}

/// Requires that the newest run measured `leaf` itself, and not just a call to it.
#[track_caller]
fn assert_leaf_was_measured(sandbox: &Sandbox) {
    assert_eq!(sandbox.report(".").path(&["leaf", "fflush"]).calls, 1);
}

fn rename(sandbox: &Sandbox, names: &[&str], folder: &str) {
    sandbox.make_folder(folder);
    sandbox.tool("mv").args(names).arg(folder).succeeds();
}

fn a_copy_wins_over_ld_library_path_and_moves_with_the_program(sandbox: &Sandbox) {
    let original = chain(sandbox, &[]);
    let modules = sandbox.rewrite("app", "app.inst", &["--lib", "libmid*", "--lib", "libleaf.so"]);
    let outputs: Vec<_> = modules.iter().map(|module| module.output.as_str()).collect();
    assert_eq!(outputs, ["app.inst", "app.inst.libs/libmiddle.so", "app.inst.libs/libleaf.so"]);
    rename(sandbox, &["app.inst", "app.inst.libs"], "far/away");
    sandbox.program("far/away/app.inst").env("LD_LIBRARY_PATH", "lib").run().expect_same_as(&original);
    assert_eq!(sandbox.report(".").path(&["leaf", "fflush"]).path, ["main", "middle", "leaf", "fflush"]);
}

fn an_indirect_copy_keeps_the_order_of_lookup(sandbox: &Sandbox) {
    library(sandbox, "leaf", &["-DCLAIM"]);
    library(sandbox, "rival", &["-DCLAIM"]);
    library(sandbox, "middle", &["-DNEXT=leaf", "-lrival", "-lleaf", BESIDE]);
    program(sandbox, "middle", &["-lmiddle", IN_LIB]);
    let original = sandbox.program("app").succeeds();
    assert!(original.stdout.contains("claimed by rival"), "{original}");
    sandbox.rewrite("app", "app.inst", &["--lib", "libleaf*"]);
    assert_eq!(sandbox.entries("app.inst.libs"), ["libleaf.so"]);
    sandbox.program("app.inst").run().expect_same_as(&original);
    assert_leaf_was_measured(sandbox);
}

fn an_inherited_rpath_still_finds_its_library(sandbox: &Sandbox) {
    library(sandbox, "deep", &[]);
    library(sandbox, "leaf", &["-DNEXT=deep", "-ldeep"]);
    library(sandbox, "middle", &["-DNEXT=leaf", "-lleaf", "-Wl,--disable-new-dtags", BESIDE]);
    program(sandbox, "middle", &["-lmiddle", IN_LIB]);
    let original = sandbox.program("app").succeeds();
    sandbox.rewrite("app", "app.inst", &["--lib", "libleaf*"]);
    sandbox.program("app.inst").run().expect_same_as(&original);
    assert_leaf_was_measured(sandbox);
}

/// Rewrites `app` with `libleaf`, whose copy must load in the original's place.
fn assert_leaf_is_replaced(sandbox: &Sandbox, glob: &str) {
    let original = sandbox.program("app").succeeds();
    sandbox.rewrite("app", "app.inst", &["--lib", glob]);
    sandbox.program("app.inst").run().expect_same_as(&original);
    assert_leaf_was_measured(sandbox);
}

fn a_library_with_no_soname_loads_once(sandbox: &Sandbox) {
    bare_library(sandbox, "leaf", &[]);
    program(sandbox, "leaf", &["-lleaf", IN_LIB]);
    assert_leaf_is_replaced(sandbox, "libleaf.so");
}

fn a_library_needed_by_its_path_loads_once(sandbox: &Sandbox) {
    for flags in [&[][..], &["-Wl,-soname,$ORIGIN/lib/libleaf.so"]] {
        bare_library(sandbox, "leaf", flags);
        program(sandbox, "leaf", &["lib/libleaf.so"]);
        assert_leaf_is_replaced(sandbox, "libleaf.so");
    }
}

fn dlopen_finds_the_copy_by_any_name_of_the_original(sandbox: &Sandbox) {
    library(sandbox, "leaf", &[]);
    std::os::unix::fs::symlink("libleaf.so", sandbox.path("lib/libalias.so")).unwrap();
    sandbox.compile("libraries/by_alias.c", "app", &["-Llib", "-lleaf", IN_LIB]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libleaf*"]);
    let [original, spare] = ["lib/libleaf.so", "spare.so"];
    std::fs::copy(sandbox.path(original), sandbox.path(spare)).unwrap();
    for program in ["app", "app.inst"] {
        sandbox.program(program).args([original, spare, "libleaf.so", "libalias.so"]).succeeds();
        std::fs::rename(sandbox.path("lib/new.so"), sandbox.path(original)).unwrap();
    }
    assert_leaf_was_measured(sandbox);
}

fn versioned_symbols_bind_to_the_copy(sandbox: &Sandbox) {
    chain(sandbox, &["-Wl,--default-symver"]);
    assert_leaf_is_replaced(sandbox, "lib[ml]???*.so");
}

fn a_full_dynamic_section_grows_and_survives_strip(sandbox: &Sandbox) {
    let original = chain(sandbox, &["-fuse-ld=lld"]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libmiddle*", "--lib", "libleaf*"]);
    sandbox.program("app.inst").run().expect_same_as(&original);
    sandbox
        .tool(sandbox.arch.tool("strip"))
        .args(["app.inst", "app.inst.libs/libmiddle.so", "app.inst.libs/libleaf.so"])
        .succeeds();
    sandbox.program("app.inst").run().expect_same_as(&original);
    assert_leaf_was_measured(sandbox);
}

fn a_program_still_reads_a_dynamic_section_that_grew(sandbox: &Sandbox) {
    library(sandbox, "leaf", &[]);
    sandbox.compile(
        "libraries/own_dynamic.c",
        "app",
        &["-fuse-ld=lld", "-Llib", "-Wl,--no-as-needed", "-lleaf", IN_LIB],
    );
    sandbox.rewrite("app", "app.inst", &["--lib", "libleaf*"]);
    let original = sandbox.program("app").succeeds();
    sandbox.program("app.inst").run().expect_same_as(&original);
    if sandbox.arch == Arch::HOST {
        let unrecorded = sandbox.launched(&["prlimit", "--as=8000000"], "app.inst").succeeds();
        assert!(unrecorded.stdout == original.stdout && unrecorded.stderr.contains("cannot record"), "{unrecorded}");
    }
}

fn a_glob_matches_the_file_behind_a_link(sandbox: &Sandbox) {
    chain(sandbox, &[]);
    fs::rename(sandbox.path("lib/libleaf.so"), sandbox.path("lib/libleaf-1.2.so")).unwrap();
    std::os::unix::fs::symlink("libleaf-1.2.so", sandbox.path("lib/libleaf.so")).unwrap();
    assert_leaf_is_replaced(sandbox, "libleaf-1.*");
}

fn origin_keeps_its_meaning_in_another_folder(sandbox: &Sandbox) {
    let original = chain(sandbox, &[]);
    sandbox.make_folder("out");
    sandbox.rewrite("app", "out/app.inst", &[]);
    sandbox.program("out/app.inst").run().expect_same_as(&original);
    rename(sandbox, &["out/app.inst"], "far/away");
    sandbox.program("far/away/app.inst").run().expect_same_as(&original);
}

fn origin_keeps_its_meaning_in_a_copy_when_the_tree_moves(sandbox: &Sandbox) {
    let original = chain(sandbox, &[]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libmiddle*"]);
    rename(sandbox, &["app.inst", "app.inst.libs", "lib"], "moved");
    sandbox.program("moved/app.inst").run().expect_same_as(&original);
}

fn the_input_may_be_a_library(sandbox: &Sandbox) {
    let original = chain(sandbox, &[]);
    sandbox.make_folder("out");
    sandbox.rewrite("lib/libmiddle.so", "out/libmiddle.so", &["--lib", "libleaf*"]);
    sandbox.program("app").env("LD_LIBRARY_PATH", "out").run().expect_same_as(&original);
    assert_eq!(sandbox.report(".").path(&["leaf", "fflush"]).path, ["middle", "leaf", "fflush"]);
}

fn a_wide_glob_leaves_out_the_loader(sandbox: &Sandbox) {
    let original = chain(sandbox, &[]);
    let alone = sandbox.instr(&["rewrite", "app", "-o", "app.inst", "--lib", "ld-linux*"]).run().expect_status(1);
    assert!(alone.stderr.contains("dynamic loader"), "{alone}");
    let wide = sandbox.instr(&["rewrite", "app", "-o", "app.inst", "--lib", "*"]).succeeds();
    assert!(wide.stderr.contains("dynamic loader"), "{wide}");
    assert_eq!(sandbox.entries("app.inst.libs"), ["libc.so.6", "libleaf.so", "libmiddle.so"]);
    sandbox.program("app.inst").run().expect_same_as(&original);
}

fn a_glob_that_matches_nothing_lists_what_loads(sandbox: &Sandbox) {
    chain(sandbox, &[]);
    fs::remove_file(sandbox.path("lib/libleaf.so")).unwrap();
    let refusal = sandbox.instr(&["rewrite", "app", "-o", "app.inst", "--lib", "libleaf*"]).run().expect_status(1);
    assert!(refusal.stderr.contains("libmiddle.so") && refusal.stderr.contains("cannot find libleaf.so"), "{refusal}");
    assert_eq!(sandbox.entries("."), ["app", "lib"]);
}

fn stale_copies_are_dropped(sandbox: &Sandbox) {
    chain(sandbox, &[]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libmiddle*"]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libleaf*"]);
    assert_eq!(sandbox.entries("app.inst.libs"), ["libleaf.so"]);
    sandbox.rewrite("app", "app.inst", &[]);
    assert_eq!(sandbox.entries("."), ["app", "app.inst", "lib"]);
}

fn a_folder_that_is_not_ours_is_kept(sandbox: &Sandbox) {
    chain(sandbox, &[]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libmiddle*"]);
    sandbox.write("app.inst.libs/notes.txt", "mine");
    let before = sandbox.read("app.inst");
    sandbox.instr(&["rewrite", "app", "-o", "app.inst", "--lib", "libleaf*"]).run().expect_status(1);
    assert!(sandbox.read("app.inst") == before);
    sandbox.rewrite("app", "app.inst", &[]);
    assert_eq!(sandbox.entries("app.inst.libs"), ["libmiddle.so", "notes.txt"]);
}

fn no_library_is_overwritten(sandbox: &Sandbox) {
    chain(sandbox, &[]);
    let before = sandbox.read("lib/libleaf.so");
    sandbox.instr(&["rewrite", "app", "-o", "lib/libleaf.so"]).run().expect_status(1);
    fs::rename(sandbox.path("lib"), sandbox.path("out.libs")).unwrap();
    let rewrite = sandbox.instr(&["rewrite", "app", "-o", "out", "--lib", "libleaf*"]);
    let refusal = rewrite.env("LD_LIBRARY_PATH", "out.libs").run().expect_status(1);
    assert!(refusal.stderr.contains("a file that the rewrite reads"), "{refusal}");
    assert!(sandbox.read("out.libs/libleaf.so") == before);
}

fn a_thin_program_is_told_which_library_to_add(sandbox: &Sandbox) {
    let said = || {
        let rewrite = sandbox.instr(&["rewrite", "app", "-o", "app.inst"]).succeeds();
        rewrite.stdout + &rewrite.stderr
    };
    chain(sandbox, &[]);
    assert!(!said().contains("--lib"), "the C library is large, but not the program's work: {}", said());
    library(sandbox, "middle", &["-DNEXT=leaf", "-lleaf", BESIDE, "-fpatchable-function-entry=30000"]);
    assert!(said().contains("--lib 'libmiddle*'"), "{}", said());
}

fn the_build_that_the_loader_prefers_is_copied(sandbox: &Sandbox) {
    chain(sandbox, &[]);
    let platform = sandbox.arch.name();
    for folder in [format!("lib/{platform}"), format!("lib/tls/{platform}"), "lib/glibc-hwcaps/x86-64-v2".into()] {
        sandbox.make_folder(&folder);
        sandbox.write(&format!("{folder}/libleaf.so"), sandbox.read("lib/libleaf.so"));
        let log = sandbox.program("app").env("LD_DEBUG", "libs").succeeds().stderr;
        let copied = sandbox.rewrite("app", "app.inst", &["--lib", "libleaf.so"]).remove(1).input;
        assert!(log.contains(&format!("calling init: {copied}")), "{copied} is not in {log}");
    }
}
