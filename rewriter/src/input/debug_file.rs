//! Finds the symbols and debug information that were split off a file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::elf::{Elf, is_executable, section_range, string_at};
use super::{InputError, compression};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// The debug file that the user named, which must match, or else the first match in the places that gdb searches.
pub(super) fn find(file: &Elf, path: &Path, named: Option<&Path>) -> Result<Option<Mmap>, InputError> {
    let Some(named) = named else {
        let mut readable = candidates(file, path).into_iter().filter_map(|candidate| map(&candidate).ok());
        return Ok(readable
            .find(|bytes| bytes[..] != *file.bytes && Elf::parse(bytes).is_ok_and(|debug| describes(&debug, file))));
    };
    let unreadable = |reason| InputError::UnreadableDebugFile { path: named.to_owned(), reason };
    let bytes = map(named).map_err(|error| unreadable(error.to_string()))?;
    let debug = Elf::parse(&bytes).map_err(|_| unreadable("not a whole 64-bit ELF file".to_owned()))?;
    if describes(&debug, file) { Ok(Some(bytes)) } else { Err(InputError::MismatchedDebugFile(named.to_owned())) }
}

fn map(path: &Path) -> io::Result<Mmap> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // SAFETY: the mapping is only read, and like any linker we assume that nobody changes an input meanwhile.
    unsafe { Mmap::map(&File::open(path)?) }
}

fn candidates(file: &Elf, path: &Path) -> Vec<PathBuf> {
    let system = Path::new(SYSTEM_FOLDER);
    let mut candidates = Vec::new();
    if let Some([first, rest @ ..]) = file.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(system.join(format!(".build-id/{first:02x}/{rest}.debug")));
    }
    if let Some((name, _)) = debug_link(file)
        && let Ok(path) = path.canonicalize()
        && let Some(folder) = path.parent()
    {
        let mirror = system.join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([folder.join(name), folder.join(".debug").join(name), mirror.join(name)]);
    }
    candidates
}

/// The name and checksum in `.gnu_debuglink`.
fn debug_link<'a>(file: &Elf<'a>) -> Option<(&'a str, u32)> {
    let link = file.section_bytes(".gnu_debuglink")?;
    Some((string_at(link, 0)?, u32::from_le_bytes(*link.last_chunk()?)))
}

/// Judges by the strongest evidence at hand: the build id, the link's checksum, or the layout of the code.
fn describes(debug: &Elf, file: &Elf) -> bool {
    if let (Some(theirs), Some(ours)) = (debug.build_id(), file.build_id()) {
        return theirs == ours;
    }
    if let Some((_, checksum)) = debug_link(file)
        && checksum == crc32fast::hash(debug.bytes)
    {
        return true;
    }
    // An unstripped original is as good as the linked file, and has the code to prove it.
    if let (Some(theirs @ [_, ..]), Some(ours)) = (debug.section_bytes(".text"), file.section_bytes(".text")) {
        return theirs == ours;
    }
    let layout =
        |elf: &Elf| -> Vec<_> { elf.sections.iter().filter(|s| is_executable(s)).map(section_range).collect() };
    debug_link(file).is_none()
        && debug.header.e_entry == file.header.e_entry
        && (file.sections.is_empty() || layout(debug) == layout(file))
}

/// The ELF file of symbols that Fedora and its relatives compress into `.gnu_debugdata`.
pub(super) fn mini_debug_info(file: &Elf) -> Option<Vec<u8>> {
    compression::from_xz(file.section_bytes(".gnu_debugdata")?)
}
