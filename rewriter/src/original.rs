//! Reads a rewrite's input again after a run, to say where its calls are.

use std::path::Path;

use rustc_hash::FxHashMap;

use crate::input::{Binary, Lines, Source};
use crate::mapped::MappedFile;
use crate::plan;

/// A call or a tail call in the original file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    /// The instruction's address.
    pub address: u64,
    /// The address of the next instruction.
    pub end: u64,
    /// It is a tail call.
    pub is_jump: bool,
    /// The address of the callee, if it is in the same file.
    pub target: Option<u64>,
    /// The symbol that the loader binds for the call, if there is one.
    pub symbol: Option<String>,
}

/// The calls and the source lines of a file.
pub struct Original {
    calls: FxHashMap<u64, Vec<Call>>,
    lines: Option<Lines>,
}

impl Original {
    /// `None` unless the file at `path` still has the code that was rewritten, going by the hash in the catalog.
    pub fn open(path: &Path, debug_file: Option<&Path>, code_hash: u64) -> Option<Self> {
        let file = MappedFile::open(path).ok()?;
        let parse = |debug_file| Binary::parse(&file.bytes, path, debug_file).ok();
        let binary = parse(debug_file).or_else(|| parse(None)).filter(|binary| binary.code_hash() == code_hash)?;
        Some(Self { calls: plan::calls(&binary).ok()?, lines: binary.lines() })
    }

    /// The calls of the function that starts at an address, in order of address.
    pub fn calls(&self, function: u64) -> &[Call] {
        self.calls.get(&function).map_or(&[], Vec::as_slice)
    }

    /// The source line of the instruction that holds an address.
    pub fn line(&self, address: u64) -> Option<Source> {
        self.lines.as_ref()?.at(address)
    }

    /// If that line was inlined, the one of the outermost function that calls it.
    pub fn inlined_at(&self, address: u64) -> Option<Source> {
        self.lines.as_ref()?.outermost_at(address).filter(|outer| Some(outer) != self.line(address).as_ref())
    }
}
