//! The reasons for which a file cannot be rewritten.

use std::path::PathBuf;

/// Why a file cannot be rewritten. Each message reads well after the file's path and a colon.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// The file has no bytes.
    #[error("the file is empty; give a program or a shared library")]
    Empty,
    /// The file is of some other format.
    #[error("not an ELF file; give a Linux program or shared library")]
    NotElf,
    /// The file starts with `#!`.
    #[error("a script run by {interpreter}, not an ELF program; {}", way_past_script(.program.as_deref()))]
    Script {
        /// What the first line names.
        interpreter: String,
        /// What the script hands over to, as the script spells it.
        program: Option<String>,
    },
    /// The file is text that stands in for a library at link time, as `libm.so` is.
    #[error("a linker script, not an ELF library; rewrite the library that it names")]
    LinkerScript,
    /// The named part lies beyond the end of the file.
    #[error("truncated or corrupt: the file ends before its {0}; copy or build it again")]
    Truncated(&'static str),
    /// The named part makes no sense.
    #[error("corrupt ELF file: invalid {0}; copy or build it again")]
    Corrupt(&'static str),
    /// The file is of the 32-bit class.
    #[error("a 32-bit ELF file; only 64-bit x86-64 and aarch64 are supported, so use a 64-bit build")]
    ThirtyTwoBit,
    /// The file is big-endian.
    #[error("a big-endian ELF file for {0}; use a little-endian build for x86-64 or aarch64")]
    BigEndian(String),
    /// The file is for the named architecture.
    #[error("built for another architecture, {0}; use a build for x86-64 or aarch64")]
    OtherArchitecture(String),
    /// The file is a compiler's output.
    #[error("an object file, not a program; link it, then rewrite the program or shared library")]
    ObjectFile,
    /// The file is a static library.
    #[error("a static archive, not a program; rewrite the program that it is linked into")]
    Archive,
    /// The file is a core dump.
    #[error("a core dump, not a program; rewrite the program that produced it")]
    CoreDump,
    /// The file is what `objcopy --only-keep-debug` writes.
    #[error("holds debug information but no code; rewrite the program itself and pass this file with --debug-file")]
    DebugOnly,
    /// The file is the output of a rewrite.
    #[error("already rewritten by instr; run it as it is, or rewrite the original")]
    AlreadyRewritten,
    /// The loader patches the code, and would not patch its copies.
    #[error("has text relocations, so the loader changes its code at start; rebuild it with -fPIC")]
    TextRelocations,
    /// The file is `ld.so`.
    #[error("the dynamic loader itself cannot be rewritten; rewrite the program or its other libraries")]
    DynamicLoader,
    /// The file holds Go code.
    #[error("Go code cannot be rewritten safely, since its runtime looks up return addresses; use Go's pprof")]
    Go,
    /// The file unpacks its code at start.
    #[error("packed with UPX, so its code exists only at run time; unpack it with `upx -d` first")]
    Packed,
    /// The file holds native OCaml code.
    #[error("OCaml code cannot be rewritten safely, since its garbage collector looks up return addresses; use perf")]
    OCaml,
    /// The file holds Haskell code.
    #[error("Haskell (GHC) code cannot be rewritten safely, since it keeps tables beside its code; use GHC's -prof")]
    Ghc,
    /// The file's code grows its stack in segments, and resumes functions at a fixed distance from a call.
    #[error("built with -fsplit-stack, whose stack segments leave the recorder no room; use a build without it")]
    SplitStacks,
    /// The file checks a hash of its own code.
    #[error("holds a FIPS module, which hashes its own code and would refuse to run; use a build without FIPS")]
    Fips,
    /// The file uses the named C library.
    #[error("uses {0}, but the recorder needs glibc's thread control block; use a build linked with glibc")]
    OtherCLibrary(&'static str),
    /// The debug file that the user named cannot be read.
    #[error("cannot read the debug file {}: {reason}", .path.display())]
    UnreadableDebugFile {
        /// The debug file.
        path: PathBuf,
        /// What went wrong.
        reason: String,
    },
    /// The debug file that the user named describes other code.
    #[error("the debug file {} belongs to another build; give the one made from this file", .0.display())]
    MismatchedDebugFile(PathBuf),
}

fn way_past_script(program: Option<&str>) -> String {
    match program {
        Some(program) => format!("it starts {program}, so rewrite that"),
        None => "rewrite the program that it starts".to_owned(),
    }
}
