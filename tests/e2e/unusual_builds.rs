//! Programs that are compiled or linked in ways that few are.

use std::collections::BTreeSet;

use instr_testkit::{Sandbox, elflint_complaints};

tests![
    floats_among_the_code_stay_as_they_are,
    stripped_basic_block_sections_are_no_functions,
    split_stacks_are_refused_by_name,
    code_that_is_known_by_its_address_stays_there,
    leaves_that_only_pointers_lead_to_are_found,
    stripped_v8_keeps_what_may_be_its_builtins,
    data_after_a_call_stays_as_it_is,
    large_exported_functions_pass_the_checker,
    gprof_still_gets_its_profile,
    origin_keeps_its_meaning_in_dlopen,
    an_import_without_a_version_has_its_library,
    a_failed_dlopen_leaves_nothing_behind,
    a_library_may_load_after_the_first_thread_has_ended,
    libraries_may_share_a_name,
    a_hash_table_may_start_at_a_wild_index,
    a_thread_may_start_on_a_dirty_stack,
    a_vdso_may_be_linked_below_zero,
    the_loader_may_be_run_by_name,
];

const BLOCKS: &str = "unusual_builds/blocks.c";
const HOST: &str = "loading/host.c";

fn stripped_basic_block_sections_are_no_functions(sandbox: &Sandbox) {
    for flags in [&["-O2"][..], &["-O2", "-fno-PIE", "-no-pie", "-fuse-ld=lld"], &["-O0"]] {
        sandbox.compile_with("clang-19", BLOCKS, "named", &[flags, &["-fbasic-block-sections=all"]].concat());
        sandbox.tool("strip").args(["named", "-o", "stripped"]).succeeds();
        let functions = sandbox.list("named", &[]);
        let known: BTreeSet<_> = functions.iter().map(|function| function.address).collect();
        assert!(!functions.iter().any(|function| function.name.contains("__part")));
        assert!(sandbox.list("stripped", &[]).iter().all(|function| known.contains(&function.address)), "{flags:?}");
        for program in ["named", "stripped"] {
            sandbox.rewrite(program, "app.inst", &[]);
            sandbox.program("app.inst").run().expect_same_as(&sandbox.program(program).succeeds());
            let report = sandbox.report(".");
            let calls = |name| {
                let address = functions.iter().find(|function| function.name == name).map(|it| it.address);
                report.functions.iter().find(|function| function.address == address).map(|it| it.calls)
            };
            let expected = [70_000, 70_000, 70_000, 80_000].map(Some);
            assert_eq!(["interpret", "choose", "long_chain", "twice"].map(calls), expected, "{program} {flags:?}");
        }
    }
}

fn split_stacks_are_refused_by_name(sandbox: &Sandbox) {
    for flags in [&["-s"][..], &["-fuse-ld=gold"], &["-s", "-shared", "-fPIC"]] {
        sandbox.compile(BLOCKS, "app", &[flags, &["-O2", "-fsplit-stack"]].concat());
        let outcome = sandbox.instr(&["rewrite", "app", "-o", "app.inst"]).run().expect_status(1);
        assert!(outcome.stderr.contains("-fsplit-stack"), "{outcome}");
    }
}

fn code_that_is_known_by_its_address_stays_there(sandbox: &Sandbox) {
    for flags in [&["-O2"][..], &["-O2", "-s"], &["-O2", "-static"]] {
        sandbox.compile("unusual_builds/anchored.c", "app", flags);
        let skipped = sandbox.rewrite("app", "app.inst", &[]).swap_remove(0).skipped;
        let anchored = skipped.iter().filter(|function| function.reason.contains("knows by its address"));
        assert_eq!(anchored.count(), 2, "{skipped:?}");
        sandbox.program("app.inst").succeeds();
    }
}

fn leaves_that_only_pointers_lead_to_are_found(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("unusual_builds/pointers_only.c", &["-s", "-fno-asynchronous-unwind-tables"]);
    sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
    assert!(sandbox.list("app", &[]).iter().all(|function| function.measured));
    let functions = sandbox.report(".").functions;
    assert_eq!(functions.iter().filter(|function| function.address.is_some() && function.calls == 100).count(), 4);
}

fn stripped_v8_keeps_what_may_be_its_builtins(sandbox: &Sandbox) {
    for (bytes, has_builtins) in [("-DBYTES=600000", true), ("-DBYTES=16", false)] {
        sandbox.compile("unusual_builds/like_v8.c", "app", &["-O2", "-s", "-fno-toplevel-reorder", bytes]);
        let skipped = sandbox.rewrite("app", "app.inst", &[]).swap_remove(0).skipped;
        assert_eq!(skipped.iter().any(|function| function.reason.contains("V8")), has_builtins, "{skipped:?}");
        assert!(skipped.iter().all(|function| function.name != "main"), "{skipped:?}");
    }
}

fn data_after_a_call_stays_as_it_is(sandbox: &Sandbox) {
    for flags in [&[][..], &["-s"]] {
        sandbox.compile_and_rewrite("unusual_builds/data_after_call.c", flags);
        sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
    }
}

fn large_exported_functions_pass_the_checker(sandbox: &Sandbox) {
    sandbox.compile("unusual_builds/large.cpp", "large.so", &["-O2", "-shared", "-fPIC", "-s"]);
    sandbox.rewrite("large.so", "out.so", &[]);
    assert_eq!(elflint_complaints(sandbox, "out.so"), elflint_complaints(sandbox, "large.so"));
}

fn gprof_still_gets_its_profile(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(BLOCKS, &["-pg"]);
    sandbox.program("app.inst").succeeds();
    let flat = sandbox.tool("gprof").args(["--brief", "--flat-profile", "app.inst"]).succeeds();
    assert!(flat.stdout.lines().any(|line| line.ends_with(" interpret") && line.contains(" 70000 ")), "{flat}");
}

fn build_plugin(sandbox: &Sandbox, output: &str) {
    sandbox.compile("faults/plugin.c", output, &["-shared", "-fPIC"]);
}

fn origin_keeps_its_meaning_in_dlopen(sandbox: &Sandbox) {
    sandbox.make_folder("home");
    sandbox.compile("faults/crowds.c", "home/app", &["-O2"]);
    build_plugin(sandbox, "home/plugin.so");
    sandbox.rewrite("home/app", "app.inst", &[]);
    for path in ["$ORIGIN/plugin.so", "${ORIGIN}/../home/plugin.so"] {
        sandbox.program("app.inst").args(["loads", "400", path]).succeeds();
    }
    // With the original gone, it means the output's folder.
    sandbox.tool("mv").args(["home/plugin.so", "."]).succeeds();
    sandbox.program("app.inst").args(["loads", "4", "$ORIGIN/plugin.so"]).succeeds();
}

fn an_import_without_a_version_has_its_library(sandbox: &Sandbox) {
    build_plugin(sandbox, "libplugin.so");
    sandbox.compile_and_rewrite("unusual_builds/importer.c", &["-L.", "-lplugin", "-Wl,-rpath,$ORIGIN"]);
    sandbox.program("app.inst").succeeds();
    assert_eq!(sandbox.report(".").function("plugin_entry").module.as_deref(), Some("libplugin.so"));
}

fn a_failed_dlopen_leaves_nothing_behind(sandbox: &Sandbox) {
    sandbox.compile("loading/resolved.c", "plain.so", &["-shared", "-fPIC"]);
    sandbox.rewrite("plain.so", "measured.so", &[]);
    sandbox.compile("loading/resolved.c", "broken.so", &["-shared", "-fPIC", "-DBROKEN", "./measured.so"]);
    sandbox.compile_and_rewrite(HOST, &[]);
    for program in ["app", "app.inst"] {
        let run = sandbox.program(program).args(["retry", "./broken.so", "./measured.so"]);
        run.env("INSTR_EVENTS", "task-clock").succeeds();
        let report = sandbox.report(".");
        assert_eq!((report.calls("choose_step"), report.calls("increment")), (3, 100), "{program}");
        assert!(report.processes[0].finished);
    }
}

fn a_library_may_load_after_the_first_thread_has_ended(sandbox: &Sandbox) {
    build_plugin(sandbox, "plain.so");
    sandbox.rewrite("plain.so", "measured.so", &[]);
    sandbox.compile_and_rewrite(HOST, &[]);
    for program in ["app", "app.inst"] {
        let outcome = sandbox.program(program).args(["orphan", "./measured.so"]).env("INSTR_OUT", "out").succeeds();
        assert_eq!((&*outcome.stderr, sandbox.report("out").calls("plugin_step")), ("", 100), "{program}");
    }
}

fn libraries_may_share_a_name(sandbox: &Sandbox) {
    build_plugin(sandbox, "plain.so");
    sandbox.compile("loading/resolved.c", "other.so", &["-shared", "-fPIC"]);
    sandbox.rewrite("plain.so", "first.so", &[]);
    sandbox.rewrite("other.so", "second.so", &[]);
    sandbox.compile(HOST, "app", &[]);
    sandbox.program("app").args(["namesakes", "first.so", "second.so", "first.so"]).succeeds();
    let report = sandbox.report(".");
    assert_eq!((report.calls("plugin_step"), report.calls("increment")), (200, 100));
}

fn a_hash_table_may_start_at_a_wild_index(sandbox: &Sandbox) {
    build_plugin(sandbox, "plain.so");
    // One bucket, the first index, one word of the filter, its shift, that word, the bucket, and the end of its chain.
    sandbox.write("table", [1, u32::MAX, 1, 6, 0, 0, u32::MAX, 1].map(u32::to_le_bytes).concat());
    sandbox.tool(sandbox.arch.tool("objcopy")).args(["--update-section=.gnu.hash=table", "plain.so"]).succeeds();
    assert!(sandbox.instr(&["list", "plain.so"]).succeeds().stdout.contains("plugin_step"));
}

fn a_thread_may_start_on_a_dirty_stack(sandbox: &Sandbox) {
    for kind in ["-pie", "-static"] {
        sandbox.compile_and_rewrite(HOST, &[kind]);
        sandbox.program("app.inst").arg("dirty").succeeds();
        assert_eq!(sandbox.report(".").calls("worker"), 2, "{kind}");
    }
}

/// A library that is linked in the same way stands in for the vDSO of gVisor or RHEL 7.
fn a_vdso_may_be_linked_below_zero(sandbox: &Sandbox) {
    let like_vdso =
        ["-shared", "-fPIC", "-nostdlib", "-fuse-ld=lld", "-Wl,-z,rodynamic,--image-base=0xffffffffff700000"];
    sandbox.compile("faults/plugin.c", "vdso.so", &like_vdso);
    sandbox.compile_and_rewrite(HOST, &[]);
    sandbox.program("app.inst").arg("dirty").env("LD_PRELOAD", "./vdso.so").succeeds();
    assert_eq!(sandbox.report(".").calls("worker"), 2);
}

fn the_loader_may_be_run_by_name(sandbox: &Sandbox) {
    sandbox.compile("libraries/own_dynamic.c", "app", &["-fuse-ld=lld", "-Wl,--no-as-needed", "-lm"]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libm.so*"]);
    let [original, measured] = ["app", "app.inst"].map(|program| sandbox.launched(&["ld.so"], program).succeeds());
    measured.expect_same_as(&original);
    assert!(sandbox.runs(".")[0].starts_with("instr-app.inst-"));
}

fn floats_among_the_code_stay_as_they_are(sandbox: &Sandbox) {
    for flags in [&["-s"][..], &["-s", "-fno-asynchronous-unwind-tables"]] {
        sandbox.compile_and_rewrite("unusual_builds/floats_in_code.c", flags);
        sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
    }
}
