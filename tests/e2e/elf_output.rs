//! The output as an ELF file: what kernels, loaders, `strip` and checkers make of it.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use instr_testkit::{Arch, Sandbox, elflint_complaints, fixture, function_addresses};

tests![
    sound_after_gnu_ld,
    sound_after_gold,
    sound_after_lld,
    sound_after_mold,
    a_large_bss_does_not_pad_the_file,
    sound_with_huge_static_data,
    huge_fortran_arrays_are_measured,
    a_library_with_huge_static_data_is_measured,
    too_little_room_below_huge_static_data_asks_for_a_filter,
    sound_with_little_room_for_headers,
    headers_with_no_room_go_last,
    a_file_with_no_section_table_runs,
    appended_data_stays_in_place_and_last,
    the_build_id_changes_and_the_debug_link_goes,
    a_stripped_library_keeps_its_exported_names,
    the_output_is_deterministic,
    the_mode_is_kept_without_setuid,
    folders_and_pipes_are_not_replaced,
];

const SOURCE: &str = "elf_output/app.c";

fn readelf(sandbox: &Sandbox, option: &str, file: &str) -> String {
    sandbox.tool("readelf").args(["-W", option, file]).succeeds().stdout
}

/// The rest of the first line of `readelf`'s output that has `label`.
fn field(sandbox: &Sandbox, option: &str, file: &str, label: &str) -> String {
    let text = readelf(sandbox, option, file);
    let value = text.lines().find_map(|line| line.split_once(label)).unwrap_or_else(|| panic!("no {label} in {text}"));
    value.1.trim().to_owned()
}

/// What `eu-elflint` and `readelf` object to, without the indices and addresses that a rewrite changes.
fn complaints(sandbox: &Sandbox, file: &str) -> BTreeSet<String> {
    let dump = sandbox.tool("readelf").args(["-aW", file]).run();
    let warnings = dump.stderr.lines().map(|line| line.replace(|letter: char| letter.is_ascii_digit(), ""));
    warnings.chain(elflint_complaints(sandbox, file)).collect()
}

#[track_caller]
fn assert_runs_and_records(sandbox: &Sandbox, output: &str) {
    let original = sandbox.program("app").succeeds();
    let runs = sandbox.runs(".").len();
    sandbox.program(output).run().expect_same_as(&original);
    assert_eq!((sandbox.runs(".").len(), sandbox.report(".").calls("work")), (runs + 1, 1), "{output}");
}

fn assert_sound(sandbox: &Sandbox, linker_flag: &str, builds: &[&str]) {
    for build in builds {
        let flags: Vec<_> = build.split(' ').chain([linker_flag]).collect();
        sandbox.compile_and_rewrite(SOURCE, &flags);
        assert_runs_and_records(sandbox, "app.inst");

        let (old, new) = (complaints(sandbox, "app"), complaints(sandbox, "app.inst"));
        assert!(new.is_subset(&old), "{build}: {:#?}", new.difference(&old));
        assert!(field(sandbox, "-h", "app.inst", "Start of program headers:").starts_with("64 "), "{build}");
        assert!(!readelf(sandbox, "-l", "app.inst").contains("RWE"), "{build}");

        for strip in [&sandbox.arch.tool("strip"), "eu-strip", "llvm-strip"] {
            // llvm-strip refuses GNU ld's static programs as they are.
            if sandbox.tool(strip).args(["app", "-o", "plain"]).run().status == 0 {
                let output = format!("app.{strip}");
                let stripped = sandbox.tool(strip).args(["app.inst", "-o", &output]).succeeds();
                assert!(stripped.stderr.is_empty(), "{build}: {stripped}");
                assert_runs_and_records(sandbox, &output);
            }
        }
    }
}

fn sound_after_gnu_ld(sandbox: &Sandbox) {
    let special = ["-Wl,-z,pack-relative-relocs", "-Wl,-z,noseparate-code", "-g -Wl,--emit-relocs"];
    assert_sound(
        sandbox,
        "-fuse-ld=bfd",
        &[["-pie", "-no-pie", "-static", "-static-pie"].as_slice(), &special].concat(),
    );
}

fn sound_after_gold(sandbox: &Sandbox) {
    // On aarch64, a static program from gold cannot unwind its own stack.
    let builds = if sandbox.arch == Arch::X86_64 { &["-pie", "-no-pie", "-static"][..] } else { &["-pie", "-no-pie"] };
    assert_sound(sandbox, "-fuse-ld=gold", builds);
}

fn sound_after_lld(sandbox: &Sandbox) {
    assert_sound(sandbox, "-fuse-ld=lld", &["-pie", "-no-pie", "-static", "-static-pie"]);
}

fn sound_after_mold(sandbox: &Sandbox) {
    assert_sound(sandbox, "-fuse-ld=mold", &["-pie", "-no-pie", "-static", "-static-pie"]);
}

fn a_large_bss_does_not_pad_the_file(sandbox: &Sandbox) {
    for kind in ["-pie", "-static"] {
        sandbox.compile_and_rewrite(SOURCE, &["-DBSS_SIZE=400000000", kind]);
        assert!(fs::metadata(sandbox.path("app.inst")).unwrap().len() < 20_000_000, "{kind}");
        assert_runs_and_records(sandbox, "app.inst");
    }
}

fn compile_ballast(sandbox: &Sandbox) {
    sandbox.compile("elf_output/ballast.c", "ballast.o", &["-c", sandbox.arch.huge_data_flag()]);
}

fn sound_with_huge_static_data(sandbox: &Sandbox) {
    compile_ballast(sandbox);
    let packed = "-pie -fuse-ld=lld -Wl,-z,pack-relative-relocs";
    assert_sound(sandbox, "ballast.o", &["-pie -g", "-no-pie", "-Wl,-z,max-page-size=0x200000", packed]);
    assert!(fs::metadata(sandbox.path("app.inst")).unwrap().len() < 20_000_000);

    sandbox.tool("llvm-strip").args(["--strip-sections", "app"]).succeeds();
    sandbox.rewrite("app", "app.inst", &[]);
    sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
}

fn huge_fortran_arrays_are_measured(sandbox: &Sandbox) {
    let usual = sandbox.arch.huge_data_flag();
    for flags in [[usual, "-fPIE", "-pie"], [usual, "-fno-PIE", "-no-pie"], ["-mcmodel=large", "-fno-PIE", "-no-pie"]] {
        sandbox.compile_and_rewrite("elf_output/huge_arrays.f90", &[&flags[..], &["-O1", "-fno-inline"]].concat());
        sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
        let report = sandbox.report(".");
        assert_eq!(report.calls("work_"), 100, "{flags:?}");
        assert_eq!(report.function("work_").address, Some(function_addresses(&sandbox.path("app"))["work_"]));
    }
}

fn a_library_with_huge_static_data_is_measured(sandbox: &Sandbox) {
    compile_ballast(sandbox);
    sandbox.compile(SOURCE, "libapp.so", &["-O2", "-shared", "-fPIC", "-Wl,-soname,libapp.so", "ballast.o"]);
    sandbox.tool(sandbox.arch.tool("gcc")).args(["libapp.so", "-Wl,-rpath,$ORIGIN", "-o", "app"]).succeeds();
    sandbox.rewrite("app", "app.inst", &["--lib", "libapp*"]);
    assert_runs_and_records(sandbox, "app.inst");
}

fn too_little_room_below_huge_static_data_asks_for_a_filter(sandbox: &Sandbox) {
    compile_ballast(sandbox);
    sandbox.compile(SOURCE, "app", &["-O2", "-no-pie", "-Wl,-Ttext-segment=0x20000", "ballast.o"]);
    let refusal = sandbox.instr(&["rewrite", "app", "-o", "app.inst"]).run().expect_status(1);
    assert!(refusal.stderr.contains("measure fewer functions"), "{refusal}");
    assert!(!sandbox.path("app.inst").exists());
}

fn unmovable_first() -> String {
    format!("-Wl,-T,{}", fixture("elf_output/unmovable_first.ld").display())
}

fn sound_with_little_room_for_headers(sandbox: &Sandbox) {
    assert_sound(sandbox, &unmovable_first(), &["-no-pie", "-pie"]);
    // Programs look for their build id through a note segment, so two segments hold it.
    assert_eq!(readelf(sandbox, "-l", "app.inst").matches(".note.gnu.build-id").count(), 2);
}

fn blank_note_segments(elf: &mut [u8]) {
    const COUNT_OFFSET: usize = 56;
    const TABLE_OFFSET: usize = 64;
    const HEADER_SIZE: usize = 56;
    const PT_NOTE: [u8; 4] = 4u32.to_le_bytes();
    let count = usize::from(elf[COUNT_OFFSET]);
    let headers = elf[TABLE_OFFSET..].chunks_mut(HEADER_SIZE).take(count);
    headers.filter(|header| header.starts_with(&PT_NOTE)).for_each(|header| header.fill(0));
}

fn headers_with_no_room_go_last(sandbox: &Sandbox) {
    sandbox.compile(SOURCE, "app", &["-pie", &unmovable_first()]);
    // With no note segments to give up, the table cannot stay at its size.
    let mut bytes = sandbox.read("app");
    blank_note_segments(&mut bytes);
    sandbox.write_executable("app", bytes);
    let rewrite = sandbox.instr(&["rewrite", "app", "-o", "app.inst"]).succeeds();
    assert!(rewrite.stderr.contains("do not strip"), "{rewrite}");
    assert_runs_and_records(sandbox, "app.inst");

    let table = field(sandbox, "-l", "app.inst", "PHDR");
    let numbers: Vec<_> = table.split_whitespace().take(2).map(|hex| u64::from_str_radix(&hex[2..], 16)).collect();
    assert_eq!(numbers[0], numbers[1], "old kernels take the offset for the address");
}

fn a_file_with_no_section_table_runs(sandbox: &Sandbox) {
    for kind in ["-pie", "-no-pie", "-static-pie"] {
        sandbox.compile(SOURCE, "app", &["-O2", kind]);
        sandbox.tool("llvm-strip").args(["--strip-sections", "app"]).succeeds();
        sandbox.rewrite("app", "app.inst", &[]);
        sandbox.program("app.inst").run().expect_same_as(&sandbox.program("app").succeeds());
        assert!(field(sandbox, "-h", "app.inst", "Start of program headers:").starts_with("64 "), "{kind}");
    }
}

fn appended_data_stays_in_place_and_last(sandbox: &Sandbox) {
    const PAYLOAD: &[u8] = b"the archive of a self-extracting program";
    sandbox.compile(SOURCE, "plain", &[]);
    let plain = sandbox.read("plain");
    sandbox.write_executable("app", [&plain, PAYLOAD].concat());
    sandbox.rewrite("app", "app.inst", &[]);
    let output = sandbox.read("app.inst");
    assert!(output[plain.len()..].starts_with(PAYLOAD) && output.ends_with(PAYLOAD));
    assert_runs_and_records(sandbox, "app.inst");
}

fn the_build_id_changes_and_the_debug_link_goes(sandbox: &Sandbox) {
    sandbox.compile(SOURCE, "app", &["-g", "-Wl,--build-id"]);
    sandbox.tool(sandbox.arch.tool("objcopy")).args(["--only-keep-debug", "app", "app.debug"]).succeeds();
    sandbox.tool(sandbox.arch.tool("objcopy")).args(["--add-gnu-debuglink=app.debug", "app"]).succeeds();
    sandbox.rewrite("app", "all", &[]);
    sandbox.rewrite("app", "some", &["--exclude", "work"]);
    let ids = BTreeSet::from(["app", "all", "some"].map(|file| field(sandbox, "-n", file, "Build ID:")));
    assert_eq!(ids.len(), 3, "{ids:?}");
    let sections = readelf(sandbox, "-S", "all");
    assert!(sections.contains(".debug_info") && !sections.contains(".gnu_debuglink"), "{sections}");
}

fn a_stripped_library_keeps_its_exported_names(sandbox: &Sandbox) {
    sandbox.compile(SOURCE, "libapp.so", &["-shared", "-fPIC", "-s"]);
    sandbox.rewrite("libapp.so", "libapp.inst.so", &[]);
    let symbols = sandbox.tool("nm").arg("libapp.inst.so").succeeds();
    let names_copy = symbols.stdout.lines().any(|line| line.contains(" t ") && line.contains("main"));
    assert!(symbols.stdout.contains(" T main\n") && names_copy, "{symbols}");
}

fn the_output_is_deterministic(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SOURCE, &["-static"]);
    sandbox.instr(&["rewrite", "app", "-o", "again"]).env("RAYON_NUM_THREADS", "5").succeeds();
    assert!(sandbox.read("again") == sandbox.read("app.inst"));

    sandbox.compile_and_rewrite(SOURCE, &[]);
    sandbox.make_folder("elsewhere");
    sandbox.rewrite("app", "elsewhere/out", &[]);
    assert!(sandbox.read("elsewhere/out") == sandbox.read("app.inst"));
    sandbox.write_executable("elsewhere/app", sandbox.read("app"));
    let outputs = ["app", "elsewhere/app"].map(|input| {
        sandbox.instr(&["rewrite", input, "-o", "again"]).env("SOURCE_DATE_EPOCH", "0").succeeds();
        sandbox.read("again")
    });
    assert!(outputs[0] == outputs[1]);
}

fn the_mode_is_kept_without_setuid(sandbox: &Sandbox) {
    sandbox.compile(SOURCE, "app", &[]);
    fs::set_permissions(sandbox.path("app"), Permissions::from_mode(0o6750)).unwrap();
    let rewrite = sandbox.instr(&["rewrite", "app", "-o", "app.inst"]).succeeds();
    assert!(rewrite.stderr.contains("setuid"), "{rewrite}");
    assert_eq!(fs::metadata(sandbox.path("app.inst")).unwrap().permissions().mode() & 0o7777, 0o750);
}

fn folders_and_pipes_are_not_replaced(sandbox: &Sandbox) {
    sandbox.compile(SOURCE, "app", &[]);
    sandbox.make_folder("folder");
    sandbox.tool("mkfifo").arg("pipe").succeeds();
    for (output, cause) in [("folder", "is a folder"), ("new/", "is a folder"), ("pipe", "pipe or socket")] {
        let refusal = sandbox.instr(&["rewrite", "app", "-o", output]).run().expect_status(1);
        assert!(refusal.stderr.contains(cause), "{refusal}");
    }
    assert_eq!(sandbox.entries("."), ["app", "folder", "pipe"]);
}
