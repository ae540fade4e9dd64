//! Why a rewrite or a listing failed.

use std::io;
use std::path::{Path, PathBuf};

/// Why nothing was written. Each message is complete: it names the file, the cause and the way out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An input cannot be opened.
    #[error("cannot read {path}: {cause}")]
    Read {
        /// The input.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An input is damaged, or of a kind that cannot be rewritten.
    #[error("cannot rewrite {path}: {cause}")]
    Unrewritable {
        /// The input.
        path: PathBuf,
        /// The objection of the phase that gave up.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A glob matches none of the libraries that load.
    #[error("--lib '{glob}' matches none of the input's libraries: {help}")]
    NoSuchLibrary {
        /// The glob.
        glob: String,
        /// What does load, and what to try.
        help: String,
    },
    /// Writing the output would destroy an input.
    #[error("the output {output} is the same file as the input {input}; choose another output name")]
    OutputIsInput {
        /// The output's path.
        output: PathBuf,
        /// The input's path.
        input: PathBuf,
    },
    /// An output's path is taken by something that must not be replaced, or leads nowhere.
    #[error("cannot write {path}: {reason}")]
    Destination {
        /// The output, or its folder of libraries.
        path: PathBuf,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// An output cannot be written.
    #[error("cannot write {path}: {cause}; choose an output in a writable folder with enough free space")]
    Write {
        /// The output.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn unrewritable(path: &Path, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unrewritable { path: path.to_owned(), cause: cause.into() }
    }
}
