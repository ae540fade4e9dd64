//! Makes a run's files and folders. The runtime has to come back to them, whatever the program's umask takes away.

use crate::image::arch::{O_DIRECTORY, O_NOFOLLOW};
use crate::image::procfs;
use crate::image::sys::{self, File};

/// Fails if the name is taken, even by a link.
pub fn file(path: &[u8]) -> sys::Result<File> {
    File::open(path, File::NEW).inspect(|file| give_owner(file, 0o600))
}

pub fn folder(path: &[u8]) -> sys::Result<()> {
    sys::make_folder(path)?;
    File::open(path, sys::PATH_ONLY | O_DIRECTORY | O_NOFOLLOW).map(|folder| give_owner(&folder, 0o700))
}

/// If this fails, so does the next use, which says so.
fn give_owner(file: &File, rights: u32) {
    if let Ok(mode) = file.mode()
        && mode & rights != rights
    {
        let _ = sys::set_mode(&procfs::name_of(file), mode | rights);
    }
}
