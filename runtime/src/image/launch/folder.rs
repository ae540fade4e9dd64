//! Making and recognising a run's folder, `instr-<program>-<run>`.

use alloc::format;
use alloc::vec::Vec;

use super::{create, join};
use crate::image::arch::{O_DIRECTORY, O_NOFOLLOW};
use crate::image::procfs::{self, Maps};
use crate::image::sys::{self, Errno, File};
use crate::layout::run::{EXTENSION, HOSTS_FOLDER, NAME_FILE, file_name};

const PREFIX: &[u8] = b"instr-";
const RANKS_FOLDER: &[u8] = b"ranks";

/// The absolute path of the run's folder in `out`, whichever program made it. It is made if there is none.
pub fn open(out: &[u8], program: &[u8], run: &[u8]) -> sys::Result<Vec<u8>> {
    let parent = File::open(out, O_DIRECTORY).or_else(|_| {
        let slashes = (1..out.len()).filter(|&at| out[at] == b'/');
        slashes.for_each(|end| _ = create::folder(&out[..end]));
        make_or_keep(out).and_then(|()| File::open(out, O_DIRECTORY))
    })?;
    // Ranks that run different programs would each make a folder.
    parent.lock();
    let mut candidates = parent.entries()?.into_iter().filter(|name| name.starts_with(PREFIX) && name.ends_with(run));
    let path = match candidates.find(|name| is_run(&join(&[out, name]), run)) {
        Some(name) => join(&[out, &name]),
        None => join(&[out, &[PREFIX, &file_name(program), b"-", run].concat()]),
    };
    make_or_keep(&path)?;
    // In a shared folder, someone else may have planted a link or a folder under the name.
    let folder = File::open(&path, O_DIRECTORY | O_NOFOLLOW)?;
    match create::file(&join(&[&path, NAME_FILE.as_bytes()])) {
        Ok(file) if file.identity()?.owner != folder.identity()?.owner => return Err(Errno::NOT_PERMITTED),
        Ok(file) => file.write_at(0, run)?,
        Err(Errno::EXISTS) if folder.identity()?.owner != sys::effective_user() => return Err(Errno::NOT_PERMITTED),
        Err(Errno::EXISTS) => {}
        Err(error) => return Err(error),
    }
    procfs::path_of(&folder)
}

/// A link is not kept: whoever else can write there may have planted it.
pub fn make_or_keep(path: &[u8]) -> sys::Result<()> {
    match create::folder(path) {
        Err(Errno::EXISTS) => File::open(path, O_DIRECTORY | O_NOFOLLOW).map(drop),
        made => made,
    }
}

pub fn is_run(folder: &[u8], run: &[u8]) -> bool {
    sys::read_plain_file(&join(&[folder, NAME_FILE.as_bytes()])).is_ok_and(|name| name == run)
}

pub fn is_in(folder: &[u8], out: &[u8]) -> bool {
    let identity = |path: &[u8]| File::open(path, O_DIRECTORY).and_then(|folder| folder.identity());
    identity(out).is_ok_and(|out| identity(&join(&[folder, b".."])) == Ok(out))
}

/// The folder of the run that a living process records in.
pub fn of_process(pid: u32) -> Option<Vec<u8>> {
    Maps::of(pid).named().find_map(|(_, path)| {
        let mut parts = path.strip_suffix(EXTENSION.as_bytes())?.rsplitn(4, |&byte| byte == b'/');
        (parts.nth(2)? == HOSTS_FOLDER.as_bytes()).then_some(parts.next()?.into())
    })
}

/// The absolute paths of what may be runs in `out`.
pub fn all_in(out: &[u8]) -> Vec<Vec<u8>> {
    let list = |parent: File| {
        let (place, names) = (procfs::path_of(&parent)?, parent.entries()?.into_iter());
        let place = place.strip_suffix(b"/").unwrap_or(&place);
        Ok(names.filter(|name| name.starts_with(PREFIX)).map(|name| join(&[place, &name])).collect())
    };
    File::open(out, O_DIRECTORY).and_then(list).unwrap_or_default()
}

/// Whether `process` is, or has now become, the run's process of this rank.
pub fn claim_rank(folder: &[u8], rank: u32, process: &[u8]) -> sys::Result<bool> {
    make_or_keep(&join(&[folder, RANKS_FOLDER]))?;
    let claim = join(&[folder, RANKS_FOLDER, format!("{rank}").as_bytes()]);
    match create::file(&claim) {
        Ok(file) => file.write_at(0, process).map(|()| true),
        Err(Errno::EXISTS) => Ok(sys::read_plain_file(&claim)? == process),
        Err(error) => Err(error),
    }
}
