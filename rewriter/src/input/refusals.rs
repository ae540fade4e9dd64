//! Recognises files, and code within files, that would misbehave if they were rewritten.

use std::ops::Range;

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::SectionHeader;
use rayon::prelude::*;

use super::dynamic::Dynamic;
use super::elf::{Elf, SymbolTable, is_executable};
use super::image::{Image, range_holding};
use super::{FunctionSymbol, InputError, Kind};

const NT_GO_BUILD_ID: u32 = 4;

/// Refuses what the headers give away. This comes first, since the segments of such files may make no sense.
pub(super) fn check_headers(file: &Elf) -> Result<(), InputError> {
    let names = || file.sections.iter().map(|section| file.section_name(section));
    let lacks_bytes = |section: &elf::SectionHeader64<LE>| section.sh_type(LE) == elf::SHT_NOBITS;
    let mut code = file.sections.iter().filter(|section| is_executable(section)).peekable();
    if code.peek().is_some() && code.all(lacks_bytes) {
        Err(InputError::DebugOnly)
    } else if names().any(|name| name.starts_with(".instr.")) {
        Err(InputError::AlreadyRewritten)
    } else if file.sections.is_empty() && is_packed(file.bytes) {
        Err(InputError::Packed)
    } else if names().any(|name| matches!(name, ".gopclntab" | ".go.buildinfo" | ".go_export"))
        || file.note(b"Go", NT_GO_BUILD_ID).is_some()
    {
        Err(InputError::Go)
    } else {
        Ok(())
    }
}

/// UPX signs the file after the program headers and again at the end.
fn is_packed(bytes: &[u8]) -> bool {
    let edge = bytes.len().min(1024);
    [&bytes[..edge], &bytes[bytes.len() - edge..]].iter().any(|edge| memmem::find(edge, b"UPX!").is_some())
}

/// Refuses what the contents give away.
pub(super) fn check_contents(file: &Elf, image: &Image, dynamic: &Dynamic, kind: Kind) -> Result<(), InputError> {
    if image.loads.iter().any(|load| load.bytes.starts_with(&instr_runtime::MARK)) {
        return Err(InputError::AlreadyRewritten);
    }
    if dynamic.soname().is_some_and(|name| name.starts_with("ld-linux")) {
        return Err(InputError::DynamicLoader);
    }
    let symbols = file.symbol_table(elf::SHT_SYMTAB);
    let refusal = (file.interpreter().into_iter().chain(dynamic.needed()))
        .find_map(by_dependency)
        .or_else(|| by_symbols(dynamic.symbols(image)))
        .or_else(|| by_symbols(symbols))
        .or_else(|| by_strings(image, kind));
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    if kind == Kind::StaticProgram && has_other_c_library(file, image, !symbols.symbols.is_empty()) {
        return Err(InputError::OtherCLibrary("musl or another C library that is not glibc"));
    }
    if splits_stacks(image) {
        return Err(InputError::SplitStacks);
    }
    if dynamic.value(elf::DT_TEXTREL).is_some() || dynamic.has_flag(elf::DT_FLAGS, elf::DF_TEXTREL) {
        return Err(InputError::TextRelocations);
    }
    Ok(())
}

/// Every file that is built with `-fsplit-stack` has its own `__morestack`, which moves the limit in the control block.
fn splits_stacks(image: &Image) -> bool {
    const MOV_FS_0X70_RAX: &[u8] = &[0x64, 0x48, 0x89, 0x04, 0x25, 0x70, 0, 0, 0];
    image.loads.iter().any(|load| load.executable && holds(load.bytes, MOV_FS_0X70_RAX))
}

fn by_dependency(path: &str) -> Option<InputError> {
    let name = path.rsplit('/').next()?;
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    Some(match name {
        "linker64" => InputError::OtherCLibrary("Android's Bionic"),
        "libc.so" => InputError::OtherCLibrary("musl or Bionic"),
        "libc.so.6" => return None,
        _ if starts_with(&["ld-musl", "libc.musl"]) => InputError::OtherCLibrary("musl"),
        _ if starts_with(&["ld-uClibc", "ld64-uClibc", "libuClibc"]) => InputError::OtherCLibrary("uClibc"),
        _ if starts_with(&["libc.so."]) => InputError::OtherCLibrary("a C library that is not glibc"),
        _ if starts_with(&["libgo.so"]) => InputError::Go,
        _ if starts_with(&["libHS"]) && name.contains("-ghc") => InputError::Ghc,
        _ => return None,
    })
}

fn by_symbols(table: SymbolTable) -> Option<InputError> {
    table.defined().find_map(|(_, name)| match name {
        "runtime.goexit" | "runtime.goexit.abi0" | "_cgo_topofstack" => Some(InputError::Go),
        "caml_start_program" | "caml_program" | "caml_plugin_header" => Some(InputError::OCaml),
        "stg_returnToStackTop" | "StgRun" => Some(InputError::Ghc),
        "FIPS_text_start"
        | "FIPS_incore_fingerprint"
        | "BORINGSSL_bcm_text_start"
        | "BORINGSSL_integrity_test"
        | "wolfCrypt_FIPS_first" => Some(InputError::Fips),
        "__init_tp" | "__dls3" => Some(InputError::OtherCLibrary("musl")),
        "__uClibc_main" => Some(InputError::OtherCLibrary("uClibc")),
        _ => None,
    })
}

/// Stripping leaves a runtime's messages. Two are asked for, since other programs may well mention one.
fn by_strings(image: &Image, kind: Kind) -> Option<InputError> {
    let both = |first, second| has_c_string(image, first) && has_c_string(image, second);
    let mut data = image.loads.iter().filter(|load| load.writable);
    if data.any(|load| memmem::find(load.bytes, b"\xff Go buildinf:\x08").is_some()) {
        Some(InputError::Go)
    } else if both("GHCRTS", "stg_ap_v_ret") {
        Some(InputError::Ghc)
    } else if both("OCAMLRUNPARAM", "Stdlib.Exit") {
        Some(InputError::OCaml)
    } else if both("FIPS integrity test failed.\n", "Calculated: ")
        || (kind == Kind::Library && both("OSSL_provider_init", "Module_Integrity"))
    {
        Some(InputError::Fips)
    } else {
        None
    }
}

/// Asking for the terminator keeps this very file's strings from matching, so that `instr` can measure itself.
fn has_c_string(image: &Image, text: &str) -> bool {
    let terminated = [text.as_bytes(), &[0]].concat();
    image.loads.iter().any(|load| holds(load.bytes, &terminated))
}

/// Searches in parallel: most files hold none of what is looked for, and are read to their ends.
fn holds(bytes: &[u8], wanted: &[u8]) -> bool {
    const STEP: usize = 1 << 20;
    let part = |start: usize| &bytes[start..bytes.len().min(start + STEP + wanted.len())];
    (0..bytes.len()).into_par_iter().step_by(STEP).any(|start| memmem::find(part(start), wanted).is_some())
}

/// Whether a static program has a C library, and so a thread control block, that is not glibc's.
fn has_other_c_library(file: &Elf, image: &Image, has_symbols: bool) -> bool {
    let is_glibc = file.note(elf::ELF_NOTE_GNU, elf::NT_GNU_ABI_TAG).is_some()
        || has_c_string(image, "GLIBC_TUNABLES")
        || has_c_string(image, "FATAL: kernel too old\n");
    // `.init` comes from a C library's start files, and musl's start-up code opens /dev/null.
    !is_glibc
        && (file.section(".init").is_some()
            || file.segment(elf::PT_TLS).is_some()
            || (!has_symbols && has_c_string(image, "/dev/null")))
}

/// V8 has the names of its built-in functions as strings, too.
pub(super) fn has_v8(image: &Image) -> bool {
    has_c_string(image, "JSRunMicrotasksEntry") && has_c_string(image, "InterpreterEntryTrampoline")
}

/// The block of V8's built-in functions, whose frames its garbage collector identifies by return address.
pub(super) fn v8_builtins(symbols: &[FunctionSymbol], code: &[Range<u64>]) -> Option<Range<u64>> {
    symbols.iter().find(|symbol| symbol.names.iter().any(|name| name == "Builtins_JSEntry"))?;
    let is_builtin = |symbol: &FunctionSymbol| symbol.names.iter().any(|name| name.starts_with("Builtins_"));
    let (first, last) = (symbols.iter().position(is_builtin)?, symbols.iter().rposition(is_builtin)?);
    let code_end = range_holding(code, symbols[last].address)?.end;
    Some(symbols[first].address..symbols.get(last + 1).map_or(code_end, |next| next.address))
}
