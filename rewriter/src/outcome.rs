//! What a caller is told.

use std::path::PathBuf;

/// How far a rewrite has come, in bytes of input.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    /// The file name of the module in work.
    pub module: &'a str,
    /// The size of the modules that are finished.
    pub done_bytes: u64,
    /// The size of all the modules.
    pub total_bytes: u64,
}

/// What a rewrite did.
#[derive(Debug)]
pub struct Outcome {
    /// The program first, then its libraries in the order that they load.
    pub modules: Vec<Module>,
    /// The filter's patterns that matched no function of any module.
    pub unmatched_patterns: Vec<String>,
    /// Present when nearly all the code is in libraries that were not rewritten.
    pub library_advice: Option<LibraryAdvice>,
    /// What the user should know although the rewrite succeeded, a sentence each.
    pub warnings: Vec<String>,
}

/// One rewritten file.
#[derive(Debug)]
pub struct Module {
    /// The original.
    pub input: PathBuf,
    /// The measured copy.
    pub output: PathBuf,
    /// Its functions, by address.
    pub functions: Vec<FunctionStatus>,
}

/// The libraries that hold a program's real work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LibraryAdvice {
    /// The bytes of code in the program itself.
    pub own_code_bytes: u64,
    /// A glob for `--lib` and the bytes of code that it adds, largest first.
    pub libraries: Vec<(String, u64)>,
}

/// What a rewrite would do.
#[derive(Debug)]
pub struct Listing {
    /// The functions, by address.
    pub functions: Vec<FunctionStatus>,
    /// The filter's patterns that matched no function.
    pub unmatched_patterns: Vec<String>,
}

/// A function, and what a rewrite does with it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionStatus {
    /// The demangled name, or the module and address if the function has no symbol.
    pub name: String,
    /// The symbol, without a version.
    pub symbol: Option<String>,
    /// Its address in the original file.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it is measured.
    pub verdict: Verdict,
}

/// Whether a function is measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Every call is counted.
    Measured,
    /// The entry has no room for a patch, so calls through pointers go uncounted.
    MeasuredFromDirectCalls,
    /// The selection leaves it out.
    Filtered,
    /// It cannot be rewritten safely, for this reason.
    Skipped(&'static str),
}
