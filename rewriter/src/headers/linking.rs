//! The names by which the dynamic loader ties a file to its libraries.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use object::elf;

use super::{Headers, Malformed, string_at};

/// The strings of a file's dynamic section that decide which libraries load.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Linking {
    pub needed: Vec<OsString>,
    pub soname: Option<OsString>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
}

impl Linking {
    pub fn read(headers: &Headers) -> Result<Self, Malformed> {
        let mut linking = Self::default();
        for entry in &headers.dynamic {
            let string = || {
                let bytes = headers.dynamic_strings().and_then(|table| string_at(table, entry.value));
                bytes.map(|bytes| OsStr::from_bytes(bytes).to_owned()).ok_or(Malformed("dynamic string table"))
            };
            match u32::try_from(entry.tag) {
                Ok(elf::DT_NEEDED) => linking.needed.push(string()?),
                Ok(elf::DT_SONAME) => linking.soname = Some(string()?),
                Ok(elf::DT_RPATH) => linking.rpath = Some(string()?),
                Ok(elf::DT_RUNPATH) => linking.runpath = Some(string()?),
                _ => {}
            }
        }
        Ok(linking)
    }
}
