//! A profile in the formats of other tools.

pub mod callgrind;
pub mod cube;
pub mod folded;
pub mod html;
pub mod otf2;
pub mod perfetto;
pub mod tau;

mod forest;
mod locations;
mod measure;
mod names;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub use measure::Measure;

/// Makes the file at `path` and lets `write` fill it.
fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, File::create_new(path)?);
    write(&mut out)?;
    out.flush()
}
