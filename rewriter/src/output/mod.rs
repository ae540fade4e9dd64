//! Writes the measured copy: the original's bytes, nearly unchanged, and new segments above them.

mod additions;
mod build_id;
mod dynamic;
mod image;
mod room;
mod sections;
mod segments;
mod symbols;
mod verify;
mod writer;

pub use additions::{Access, Additions, Section, Symbol};
pub use verify::verify;
pub use writer::assemble;

use crate::headers::{Headers, Malformed};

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

/// The lowest address for additions: above every segment, and on a boundary of the architecture's largest page.
pub fn first_free_address(original: &Headers) -> u64 {
    segments::Segments::of(original).free_page()
}
