//! Reads an ELF file, plans its probes and writes the measured copy.

mod headers;
mod input;
mod outcome;
mod output;

pub use outcome::{FunctionStatus, LibraryAdvice, Listing, Module, Outcome, Progress, Verdict};
