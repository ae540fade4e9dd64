//! The dynamic section of the output.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use object::elf;
use zerocopy::IntoBytes;

use super::room::LOADER_TABLES;
use super::segments::{Move, Place};
use super::{Additions, OutputError};
use crate::headers::{DynamicEntry, Headers, Linking, Malformed, push_string, string_at};

pub struct Dynamic {
    entries: Vec<DynamicEntry>,
    /// The original's section, which the loader and the code's `_DYNAMIC` both know.
    pub old_place: Place,
    /// The string table, if it had to grow. The original's strings keep their offsets.
    pub strings: Option<Vec<u8>>,
}

impl Dynamic {
    /// Returns `None` for a file that has no dynamic section.
    pub fn edit(original: &Headers, additions: &Additions, linking: &Linking) -> Result<Option<Self>, OutputError> {
        let Some(segment) = original.segment(elf::PT_DYNAMIC) else {
            return if additions.init.or(additions.fini).is_some() { Err(OutputError::NotDynamic) } else { Ok(None) };
        };
        let range = original.file_range_of(segment.address, segment.file_size).ok_or(Malformed("dynamic section"))?;
        let old_place = Place { address: segment.address, offset: range.start, size: segment.file_size };
        let mut dynamic = Self { entries: original.dynamic.clone(), old_place, strings: None };
        if *linking != Linking::read(original)? {
            dynamic.relink(original.dynamic_strings().ok_or(Malformed("dynamic string table"))?, linking);
        }
        for (tag, address) in [(elf::DT_INIT, additions.init), (elf::DT_FINI, additions.fini)] {
            if let Some(address) = address {
                dynamic.set(tag, address);
            }
        }
        Ok(Some(dynamic))
    }

    /// Whether the entries fit in the original's section. GNU ld, gold and mold leave a few spare; lld leaves none.
    pub fn fits(&self) -> bool {
        ((self.entries.len() + 1) * size_of::<DynamicEntry>()) as u64 <= self.old_place.size
    }

    pub fn follow(&mut self, moved: &Move) {
        for entry in self.entries.iter_mut().filter(|entry| LOADER_TABLES.iter().any(|&(tag, _)| entry.is(tag))) {
            if let Some(place) = moved.apply(entry.value, 0) {
                entry.value = place.address;
            }
        }
    }

    pub fn strings_address(&self) -> u64 {
        self.entries.iter().rfind(|entry| entry.is(elf::DT_STRTAB)).map_or(0, |entry| entry.value)
    }

    pub fn point_at_strings(&mut self, place: Place) {
        self.set(elf::DT_STRTAB, place.address);
        self.set(elf::DT_STRSZ, place.size);
    }

    /// The entries and their terminator.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.entries.as_bytes(), DynamicEntry::default().as_bytes()].concat()
    }

    fn relink(&mut self, old_strings: &[u8], linking: &Linking) {
        let mut strings = old_strings.to_vec();
        let old_entries = self.entries.clone();
        // An unchanged entry keeps its offset, by which `eu-elflint` pairs it with its version requirements.
        let mut offset_of = |tag: u32, string: &OsString| {
            let mut known = old_entries.iter().filter(|entry| entry.is(tag)).map(|entry| entry.value);
            let old_offset = known.find(|&offset| string_at(old_strings, offset) == Some(string.as_bytes()));
            old_offset.unwrap_or_else(|| push_string(&mut strings, string.as_bytes()).into())
        };

        let first_needed = self.entries.iter().position(|entry| entry.is(elf::DT_NEEDED)).unwrap_or(0);
        self.entries.retain(|entry| !entry.is(elf::DT_NEEDED));
        let needed =
            linking.needed.iter().map(|name| DynamicEntry::new(elf::DT_NEEDED, offset_of(elf::DT_NEEDED, name)));
        self.entries.splice(first_needed..first_needed, needed);

        let names =
            [(elf::DT_SONAME, &linking.soname), (elf::DT_RPATH, &linking.rpath), (elf::DT_RUNPATH, &linking.runpath)];
        for (tag, name) in names {
            if let Some(name) = name {
                self.set(tag, offset_of(tag, name));
            }
        }
        self.strings = (strings.len() > old_strings.len()).then_some(strings);
    }

    fn set(&mut self, tag: u32, value: u64) {
        match self.entries.iter_mut().rfind(|entry| entry.is(tag)) {
            Some(entry) => entry.value = value,
            None => self.entries.push(DynamicEntry::new(tag, value)),
        }
    }
}
