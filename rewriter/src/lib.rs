//! Reads an ELF file, plans its probes and writes the measured copy.

mod outcome;

pub use outcome::{FunctionStatus, LibraryAdvice, Listing, Module, Outcome, Progress, Verdict};
