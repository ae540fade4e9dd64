//! Counts the entries to each function of an unmodified x86-64 program, with callgrind.
//!
//! Callgrind's own call counts miss tail calls to functions that have no symbol. So this takes how often a
//! function's first instruction ran, less the jumps to it from within the function.

use std::collections::HashMap;
use std::path::Path;

use crate::{Code, Listed};

/// What the run writes, in its folder.
pub const OUTPUT: &str = "callgrind.out";

/// Where Valgrind loads a program that can lie anywhere.
pub const BASE_OF_A_PIE: u64 = 0x10_8000;

/// Precedes the program. Later words may add options.
pub const LAUNCHER: &[&str] = &[
    "valgrind",
    "--tool=callgrind",
    "--callgrind-out-file=callgrind.out",
    "--dump-instr=yes",
    "--dump-line=no",
    "--collect-jumps=yes",
    "--skip-plt=no",
    "--compress-pos=no",
    "--compress-strings=no",
];

/// What ran in one ELF file, by address in that file.
#[derive(Default)]
pub struct Execution {
    executed: HashMap<u64, u64>,
    /// For each target, the calls and jumps to it: where from, and how many.
    arrivals: HashMap<u64, Vec<(u64, u64)>>,
}

impl Execution {
    /// Extracts what ran in `binary` from callgrind's output.
    pub fn parse(output: &str, binary: &Path) -> Self {
        Self::of_object(output, &binary.canonicalize().expect("the binary exists"))
    }

    /// What ran outside every file's `.text`, by its address in memory.
    pub fn outside_sections(output: &str) -> Self {
        Self::of_object(output, Path::new("???"))
    }

    fn of_object(output: &str, wanted: &Path) -> Self {
        let mut execution = Self::default();
        let mut in_binary = false;
        let mut lines = output.lines();
        while let Some(line) = lines.next() {
            if let Some(object) = line.strip_prefix("ob=") {
                in_binary = wanted == Path::new(object);
            } else if !in_binary {
                continue;
            } else if let Some(("calls" | "jump" | "jcnd", transfer)) = line.split_once('=') {
                // `COUNT TARGET`, or `TAKEN/EXECUTED TARGET`; the next line starts with the source's address.
                let (count, target) = transfer.split_once(' ').expect("a count and a target");
                let count = number(count.split('/').next().unwrap_or(count));
                let source = lines.next().expect("the source of a transfer");
                execution.arrivals.entry(number(target)).or_default().push((number(source), count));
            } else if let Some((address, count)) = line.split_once(' ').filter(|_| line.starts_with("0x")) {
                *execution.executed.entry(number(address)).or_default() += number(count);
            }
        }
        execution
    }

    /// How often the instruction at an address ran.
    pub fn runs(&self, address: u64) -> u64 {
        self.executed.get(&address).copied().unwrap_or(0)
    }

    /// How often `function` was entered.
    pub fn entries(&self, function: &Listed, code: &Code) -> u64 {
        let inside = function.address..function.address + function.size;
        // Callgrind takes a jump to a symbol for a call, so only the instruction tells a loop from a recursion.
        let is_loop = |source: u64| inside.contains(&source) && code.at(source).is_some_and(is_direct_jump);
        let arrivals = self.arrivals.get(&function.address).into_iter().flatten();
        let loops: u64 = arrivals.filter(|(source, _)| is_loop(*source)).map(|(_, count)| count).sum();
        self.executed.get(&function.address).map_or(0, |executed| executed - loops)
    }
}

fn is_direct_jump(instruction: &[u8]) -> bool {
    // jmp rel32, jmp rel8, jcc rel8, jcc rel32
    matches!(instruction, [0xe9 | 0xeb | 0x70..=0x7f, ..] | [0x0f, 0x80..=0x8f, ..])
}

/// The first word of `text`, which is decimal or starts with `0x`. No word means 0.
fn number(text: &str) -> u64 {
    let word = text.split_whitespace().next().unwrap_or("0");
    let parsed = word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.unwrap_or_else(|_| panic!("callgrind wrote {text:?} for a number"))
}
