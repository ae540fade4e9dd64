//! Reads an ELF file, plans its probes and writes the measured copy.

mod destination;
mod error;
mod headers;
mod input;
mod job;
mod libraries;
mod mapped;
mod original;
mod outcome;
mod output;
mod plan;
mod request;
mod unwind;

pub use destination::{draft_prefix, libraries_of};
pub use error::Error;
pub use input::Source;
pub use job::{list, rewrite};
pub use original::{Call, Original};
pub use outcome::{FunctionStatus, LibraryAdvice, Listing, Module, Outcome, Progress, Verdict};
pub use request::{Request, Selection};
