//! Maps a file for reading.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

/// The same for every path and link to one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

pub struct MappedFile {
    pub path: PathBuf,
    pub bytes: Mmap,
    pub id: FileId,
    pub mode: u32,
}

impl MappedFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Checked before opening, which would wait for ever on a pipe with no writer.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "a folder" } else { "a device, pipe or socket" };
            return Err(io::Error::other(format!("it is {what}; name the program's own file")));
        }
        // SAFETY: the mapping is only read, and `instr` never writes to a file that it has mapped. If another
        // process changes the file meanwhile, the result is as wrong as that of running it would be.
        let bytes = unsafe { Mmap::map(&File::open(path)?)? };
        Ok(Self { path: path.to_owned(), bytes, id: FileId::of(&metadata), mode: metadata.mode() })
    }
}
