//! Writes the measured copy: the original's bytes, nearly unchanged, and new segments above or below them.

mod additions;
mod build_id;
mod dynamic;
mod image;
mod rebase;
mod room;
mod sections;
mod segments;
mod symbols;
mod verify;
mod writer;

pub use additions::{Access, Additions, Section, Symbol};
pub use rebase::rebase;
pub use room::FreeSpace;
pub use verify::verify;
pub use writer::assemble;

use crate::headers::Malformed;

/// Why an output could not be laid out.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has too many sections or segments to add more; strip it, and pass the original as --debug-file")]
    TooManyHeaders,
    #[error("it has no dynamic section in which to register the recorder; rewrite the program that loads it")]
    NotDynamic,
    #[error("the plan puts bytes at {address:#x}, where there is no room for them; please report this bug in instr")]
    Misplaced { address: u64 },
    #[error("the output failed its check ({0}); unless the input is damaged, please report this bug in instr")]
    Unsound(String),
}
