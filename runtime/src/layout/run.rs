//! The names in a run's folder.

use alloc::string::String;
use alloc::vec::Vec;

/// Holds the run's name, which the folder's own name does not delimit.
pub const NAME_FILE: &str = "run";
/// Holds the value of `INSTR_LABELS`, if it was set.
pub const LABELS_FILE: &str = "labels";
/// Holds the catalogs.
pub const MODULES_FOLDER: &str = "modules";
/// Holds a folder of process files for each host.
pub const HOSTS_FOLDER: &str = "hosts";
/// The extension of a process's file.
pub const EXTENSION: &str = "process";

/// The file, in [`MODULES_FOLDER`], of the module with this id.
pub fn catalog_file(id: u64) -> String {
    alloc::format!("{id:016x}.gz")
}

/// A program's, a host's or a run's name, made fit to be part of a file's.
pub fn file_name(text: &[u8]) -> Vec<u8> {
    const LONGEST: usize = 110;
    let safe = |&byte: &u8| if byte == b'/' || byte.is_ascii_control() { b'_' } else { byte };
    if text.is_empty() { Vec::from(b"_") } else { text.iter().take(LONGEST).map(safe).collect() }
}
