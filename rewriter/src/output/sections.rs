//! The section table of the output.
//!
//! Sections keep their indices, which symbols hold, so new ones go last. `strip` keeps only bytes that some
//! section covers, and derives each segment's extent from its sections.

use std::ops::Range;

use object::elf;
use zerocopy::IntoBytes;

use super::image::Image;
use super::segments::{Move, Place};
use super::{Access, OutputError};
use crate::headers::{FileHeader, Headers, SectionHeader, push_string, string_at};

/// Starts the name of a section that the output keeps but no tool should use.
const RETIRED_PREFIX: &str = ".instr.old";

/// The most alignment that a new section claims.
const ALIGNMENT_LIMIT: u64 = 64;

pub struct Sections {
    pub table: Vec<SectionHeader>,
    names: Vec<u8>,
    names_index: usize,
}

impl Sections {
    /// The original's sections, in a file that has `shift` new bytes before them.
    pub fn of(original: &Headers, shift: u64) -> Self {
        let mut table = original.sections.clone();
        for section in table.iter_mut().filter(|section| section.kind != elf::SHT_NULL) {
            section.offset += shift;
        }
        let names_index = usize::from(original.file.section_names_index);
        let names = original.sections.get(names_index).map_or(&[][..], |names| original.contents(names)).to_vec();
        Self { table, names, names_index }
    }

    pub fn add(&mut self, name: &str, header: SectionHeader) -> usize {
        self.table.push(SectionHeader { name: push_string(&mut self.names, name.as_bytes()), ..header });
        self.table.len() - 1
    }

    /// Adds a section of loaded bytes, which takes the name from any older one.
    pub fn add_loaded(&mut self, name: &str, access: Access, place: Place) {
        self.rename(name, &format!("{RETIRED_PREFIX}{name}"));
        let flags = match access {
            Access::ReadWrite => elf::SHF_ALLOC | elf::SHF_WRITE,
            Access::Execute => elf::SHF_ALLOC | elf::SHF_EXECINSTR,
            Access::Read => elf::SHF_ALLOC,
        };
        let alignment = 1 << (place.address | ALIGNMENT_LIMIT).trailing_zeros();
        let mut header =
            SectionHeader { kind: elf::SHT_PROGBITS, flags: flags.into(), alignment, ..Default::default() };
        set_place(&mut header, place);
        self.add(name, header);
    }

    /// Keeps debuggers from loading the original's debug file, whose symbols would hide the output's.
    pub fn retire_debug_link(&mut self) {
        self.rename(".gnu_debuglink", &format!("{RETIRED_PREFIX}.debug_file"));
    }

    /// Lets the sections of moved bytes follow them.
    pub fn follow(&mut self, moved: &Move) {
        for section in self.table.iter_mut().filter(|section| section.has(elf::SHF_ALLOC)) {
            if let Some(place) = moved.apply(section.address, section.size) {
                set_place(section, place);
            }
        }
    }

    /// Points the section of a kind that starts at `address` at its new version, and returns the old header.
    pub fn repoint(&mut self, kind: u32, address: u64, place: Place) -> Option<SectionHeader> {
        let mut loaded = self.table.iter_mut().filter(|section| section.has(elf::SHF_ALLOC));
        let section = loaded.find(|section| section.kind == kind && section.address == address)?;
        let old = *section;
        set_place(section, place);
        Some(old)
    }

    /// Covers the bytes that a section has left, so that `strip` neither clears them nor shrinks their segment.
    pub fn cover(&mut self, name: &str, old: SectionHeader) {
        let header = SectionHeader { kind: elf::SHT_PROGBITS, link: 0, info: 0, entry_size: 0, ..old };
        self.add(&format!("{RETIRED_PREFIX}{name}"), header);
    }

    /// Covers the file range between the program headers and the first section, for a file that loads at `base`.
    pub fn cover_after_headers(&mut self, base: u64, range: Range<u64>) {
        if !range.is_empty() {
            let mut header = SectionHeader { flags: elf::SHF_ALLOC.into(), alignment: 1, ..Default::default() };
            let size = range.end - range.start;
            set_place(&mut header, Place { address: base + range.start, offset: range.start, size });
            self.cover(".headers", header);
        }
    }

    /// Gives a section that is not loaded new contents, at the end of the file.
    pub fn replace(&mut self, index: usize, bytes: Vec<u8>, image: &mut Image) {
        let section = &mut self.table[index];
        section.size = bytes.len() as u64;
        section.offset = image.push(size_of::<u64>() as u64, bytes);
    }

    /// Puts the names and the table at the end of the file.
    pub fn finish(mut self, image: &mut Image, file: &mut FileHeader) -> Result<(), OutputError> {
        let count = u16::try_from(self.table.len()).ok().filter(|&count| count < elf::SHN_LORESERVE);
        file.section_count = count.ok_or(OutputError::TooManyHeaders)?;
        let names = std::mem::take(&mut self.names);
        self.replace(self.names_index, names, image);
        file.sections_offset = image.push(size_of::<u64>() as u64, self.table.as_bytes().to_vec());
        Ok(())
    }

    fn rename(&mut self, old: &str, new: &str) {
        for section in &mut self.table {
            if string_at(&self.names, section.name.into()) == Some(old.as_bytes()) {
                section.name = push_string(&mut self.names, new.as_bytes());
            }
        }
    }
}

fn set_place(section: &mut SectionHeader, place: Place) {
    section.address = place.address;
    section.offset = place.offset;
    section.size = place.size;
}
