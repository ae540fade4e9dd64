//! Reads programs from each compiler and linker.

use super::samples::{Sample, address_of};
use super::*;

const PROGRAM: &str = r#"#include <stdio.h>
static inline int square(volatile int *x) { return *x * *x; }
int __inner_work(volatile int *x)
{
    return square(x) + 1;
}
int work(volatile int *) __attribute__((weak, alias("__inner_work")));
static int callback(void) { return puts("callback"); }
int (*volatile table[])(void) = {callback};
__attribute__((constructor)) static void prepare(void) { puts("prepare"); }
static void *choose(void) { return callback; }
int chosen(void) __attribute__((ifunc("choose")));
int main(int count, char **words) { return work(&count) + table[0]() + chosen(); }
"#;
const EMPTY: &str = "int main(void) { return 0; }";

fn program(script: &str) -> Sample {
    Sample::build("a.c", PROGRAM, script)
}

fn refusal(sample: &Sample) -> String {
    sample.parse().err().expect("the file is accepted").to_string()
}

#[test]
fn each_way_of_linking_yields_its_kind_and_entry_points() {
    for (flags, kind, position_independent) in [
        ("-pie -fPIE", Kind::DynamicProgram, true),
        ("-no-pie", Kind::DynamicProgram, false),
        ("-static", Kind::StaticProgram, false),
        ("-static-pie -fPIE", Kind::StaticProgram, true),
        ("-shared -fPIC", Kind::Library, true),
        ("-pie -fPIE -Wl,-z,pack-relative-relocs", Kind::DynamicProgram, true),
        ("-pie -fPIE -fuse-ld=gold", Kind::DynamicProgram, true),
        ("-pie -fPIE -fuse-ld=lld", Kind::DynamicProgram, true),
        ("-pie -fPIE -fuse-ld=mold", Kind::DynamicProgram, true),
    ] {
        let sample = program(&format!("gcc -O1 a.c -o out {flags}"));
        let binary = sample.parse().unwrap();
        assert_eq!((binary.kind, binary.position_independent), (kind, position_independent), "{flags}");
        for name in ["prepare", "choose"] {
            assert!(binary.entry_points.contains(&address_of(&binary, name)), "{flags}: {name}");
        }
        assert_eq!(binary.code_pointers.contains(&address_of(&binary, "callback")), position_independent, "{flags}");
        let first_constructor = binary.word_at(binary.section(".init_array").unwrap().start).unwrap();
        assert!(binary.entry_points.contains(&first_constructor), "{flags}");
        assert!(!binary.plt.is_empty(), "{flags}");
        assert!(binary.plt.iter().all(|plt| range_holding(&binary.code, plt.start).is_none()), "{flags}");
    }
}

#[test]
fn a_library_without_sections_keeps_its_exports_and_imports() {
    for hash in ["gnu", "sysv"] {
        let script = format!("gcc -O1 -shared -fPIC -Wl,-soname,liba.so,--hash-style={hash} a.c -o out");
        let sample = program(&script).without_sections();
        let binary = sample.parse().unwrap();
        assert_eq!(binary.soname, Some("liba.so"));
        let work = binary.symbols.iter().find(|symbol| symbol.names == ["work", "__inner_work"]).unwrap();
        assert!(work.exported && work.size > 0);
        let slot = |name| *binary.slots.values().find(|slot| slot.symbol == name).unwrap();
        assert_eq!(slot("puts"), Slot { symbol: "puts", defined_here: false, provider: Some("libc.so.6") });
        assert_eq!(slot("work"), Slot { symbol: "work", defined_here: true, provider: None });
    }
}

#[test]
fn labels_and_data_in_code_are_told_apart() {
    let source = ".text\n.globl _start, inside, bare\n.type _start, %function\n_start: nop\ninside: nop\n\
                  .size _start, .-_start\nbare: nop\nlocal: nop\n.word 1, 2\nnop\n\
                  .type table, %object\ntable: nop\n.size table, 4\n";
    let sample = Sample::build("a.s", source, "aarch64-linux-gnu-gcc -nostdlib -static a.s -o out");
    let binary = sample.parse().unwrap();
    assert_eq!(binary.machine, Machine::Aarch64);
    assert_eq!(binary.symbols.iter().flat_map(|symbol| &symbol.names).collect::<Vec<_>>(), ["_start", "bare"]);
    let start = binary.entry;
    assert_eq!(binary.data_in_code, [start + 16..start + 24, start + 28..start + 32]);
}

#[test]
fn a_function_is_defined_where_its_name_is_and_not_in_what_it_inlines() {
    const SPLIT: &str = "objcopy --only-keep-debug out out.debug; strip out; objcopy --add-gnu-debuglink=out.debug out";
    for script in [
        "gcc -O2 -gdwarf-4 a.c -o out",
        "gcc -O2 -gdwarf-5 -gz=zlib a.c -o out",
        "gcc -O2 -g -gz=zlib-gnu a.c -o out",
        "gcc -O2 -g a.c -o out; objcopy --compress-debug-sections=zstd out",
        "gcc -O2 -g -flto -shared -fPIC a.c -o out",
        "clang-19 -O2 -g a.c -o out",
        &format!("gcc -O2 -g a.c -o out; {SPLIT}"),
        &format!("gcc -O2 -g -Wl,--build-id=none a.c -o out; {SPLIT}"),
    ] {
        let sample = program(script);
        let binary = sample.parse().unwrap();
        let sources = binary.sources(&[address_of(&binary, "work"), 1]);
        let file = sample.path("a.c").canonicalize().unwrap().display().to_string();
        assert_eq!(sources, [Some(Source { file, line: 3 }), None], "{script}");
    }
}

#[test]
fn split_dwarf_falls_back_to_the_line_table() {
    let sample = program("gcc -O2 -g -gsplit-dwarf a.c -o out");
    let binary = sample.parse().unwrap();
    assert_eq!(binary.sources(&[address_of(&binary, "work")])[0].as_ref().unwrap().line, 4);
}

#[test]
fn mini_debug_info_names_local_functions() {
    let sample = program(
        "gcc a.c -o out; objcopy --only-keep-debug out mini; xz mini; strip out
         objcopy --add-section .gnu_debugdata=mini.xz out",
    );
    let binary = sample.parse().unwrap();
    assert!(binary.code_pointers.contains(&address_of(&binary, "callback")));
}

#[test]
fn a_named_debug_file_must_match() {
    for id in ["sha1", "none"] {
        let sample = program(&format!(
            "gcc -Wl,--build-id={id} a.c -o whole; gcc -O2 -Wl,--build-id={id} a.c -o other; strip whole -o out
             objcopy --only-keep-debug whole right; objcopy --only-keep-debug other wrong"
        ));
        let with = |name| Binary::parse(&sample.bytes, &sample.path("out"), Some(&sample.path(name)));
        assert!(sample.parse().unwrap().symbols.is_empty());
        assert!(["right", "whole"].iter().all(|name| !with(name).unwrap().symbols.is_empty()));
        assert!(["wrong", "other"].iter().all(|name| matches!(with(name), Err(InputError::MismatchedDebugFile(_)))));
        assert!(["absent", "a.c"].iter().all(|name| matches!(with(name), Err(InputError::UnreadableDebugFile { .. }))));
    }
}

#[test]
fn unsafe_files_are_refused_by_name() {
    let defining = |name: &str| format!("void {name}(void) {{}} {EMPTY}");
    let pointer_in_code = r#"int x; asm(".text; .balign 8; .quad x");"#;
    for (source, script, expected) in [
        (EMPTY, "gcc -g a.c -o a; objcopy --only-keep-debug a out", "--debug-file"),
        (EMPTY, "gcc a.c -o a; objcopy --add-section .instr.text=a.c a out", "already rewritten"),
        (EMPTY, "gcc a.c -o a; head -c 5000 a > out", "truncated"),
        (EMPTY, "cp $(readlink -f /lib*/ld-linux-*.so.[12] | head -n 1) out", "dynamic loader"),
        (EMPTY, "musl-gcc -s a.c -o out", "musl"),
        (EMPTY, "musl-gcc -s -shared -fPIC a.c -o out", "musl"),
        (EMPTY, "musl-gcc -static a.c -o out", "musl"),
        (EMPTY, "musl-gcc -s -static a.c -o out", "musl"),
        (pointer_in_code, "gcc -shared a.c -o out", "text relocations"),
        (&defining("caml_start_program"), "gcc -s -rdynamic a.c -o out", "OCaml"),
        (&defining("StgRun"), "gcc a.c -o out", "GHC"),
        (&defining("BORINGSSL_integrity_test"), "gcc a.c -o out", "FIPS"),
    ] {
        let message = refusal(&Sample::build("a.c", source, script));
        assert!(message.contains(expected), "{script}: {message}");
    }
}

#[test]
fn refusals_need_no_section_headers() {
    let go = Sample::build("a.c", "", "cp $(go env GOROOT)/bin/gofmt out");
    assert!(refusal(&go).contains("Go code"));
    assert!(refusal(&go.without_sections()).contains("Go code"));
    assert!(refusal(&Sample::build("a.c", EMPTY, "musl-gcc -static a.c -o out").without_sections()).contains("musl"));
    let signed = Sample::build("a.c", EMPTY, "gcc a.c -o out; printf 'UPX!' >> out");
    assert!(refusal(&signed.without_sections()).contains("upx -d"));
}

#[test]
fn static_programs_with_glibc_or_no_c_library_are_accepted() {
    for (source, flags) in [(EMPTY, ""), ("void _start(void) { for (;;); }", "-nostdlib")] {
        let sample = Sample::build("a.c", source, &format!("gcc -s -static {flags} a.c -o out"));
        assert_eq!(sample.parse().unwrap().kind, Kind::StaticProgram);
        assert_eq!(sample.without_sections().parse().unwrap().kind, Kind::StaticProgram);
    }
}

#[test]
fn v8_builtins_are_found_by_their_symbols() {
    let source = format!("void Builtins_Abort(void) {{}} void Builtins_JSEntry(void) {{}} {EMPTY}");
    let sample = Sample::build("a.c", &source, "gcc a.c -o out");
    let binary = sample.parse().unwrap();
    let block = address_of(&binary, "Builtins_Abort")..address_of(&binary, "main");
    assert_eq!(binary.v8_builtins(), Some(super::Builtins::At(block)));
}
