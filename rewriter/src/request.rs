//! What a caller asks for.

use std::path::PathBuf;

/// Which functions to measure.
#[derive(Debug, Default)]
pub struct Selection {
    /// The patterns that choose functions by name and source file.
    pub filter: instr_filters::Filter,
    /// Functions of fewer bytes than this are filtered out.
    pub min_size: u64,
}

/// One rewrite: a program or a library, and some of the libraries that it loads.
#[derive(Debug)]
pub struct Request {
    /// The file to read. It is never changed or run.
    pub input: PathBuf,
    /// The file to write. Copies of libraries go in a folder of this name plus `.libs`.
    pub output: PathBuf,
    /// Which functions to measure, in every module.
    pub selection: Selection,
    /// Globs for the file names of the libraries to rewrite as well.
    pub libraries: Vec<String>,
    /// The input's separate debug file, if it is not in a standard place.
    pub debug_file: Option<PathBuf>,
    /// Name the originals without their folders, so that the outputs do not depend on those.
    pub reproducible: bool,
}
