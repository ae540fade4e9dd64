//! An ELF file as the loader and `strip` see it: headers and the dynamic section, but no functions.
//!
//! Reading these is cheap enough to do for every library that a program loads.

mod linking;
mod records;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::elf;
use zerocopy::FromBytes;

pub use linking::Linking;
pub use records::*;

/// No Linux process has addresses this high. Refusing them lets address arithmetic go unchecked.
const ADDRESS_LIMIT: u64 = 1 << 57;

/// Names the part of a file that makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("its {0} is damaged; get a fresh copy of the file")]
pub struct Malformed(pub &'static str);

/// The headers of a file. Every range that they give lies within `bytes`.
pub struct Headers<'a> {
    pub bytes: &'a [u8],
    pub file: FileHeader,
    pub segments: Vec<ProgramHeader>,
    /// Empty if the file has no usable section table. Loaders never read it, so some tools drop or garble it.
    pub sections: Vec<SectionHeader>,
    /// The entries before the first `DT_NULL`.
    pub dynamic: Vec<DynamicEntry>,
}

impl<'a> Headers<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (file, _) = FileHeader::read_from_prefix(bytes).map_err(|_| Malformed("ELF header"))?;
        if !file.identity.starts_with(&elf::ELFMAG) || file.identity[4..6] != [elf::ELFCLASS64, elf::ELFDATA2LSB] {
            return Err(Malformed("ELF header"));
        }
        let segments = read_segments(bytes, &file).ok_or(Malformed("program header table"))?;
        let sections = read_sections(bytes, &file).unwrap_or_default();
        let mut headers = Self { bytes, file, segments, sections, dynamic: Vec::new() };
        if let Some(segment) = headers.segment(elf::PT_DYNAMIC) {
            let table = headers.loaded(segment.address, segment.file_size).ok_or(Malformed("dynamic section"))?;
            headers.dynamic = records::<DynamicEntry>(table).take_while(|entry| !entry.is(elf::DT_NULL)).collect();
        }
        Ok(headers)
    }

    /// The largest page that a Linux kernel for this architecture may use.
    pub fn page_size(&self) -> u64 {
        if self.file.machine == elf::EM_AARCH64 { 0x1_0000 } else { 0x1000 }
    }

    /// The most that a segment asks of the address at which the file is loaded.
    pub fn alignment(&self) -> u64 {
        let asked = self.loads().map(|load| load.alignment);
        asked.filter(|&bytes| bytes.is_power_of_two() && bytes < ADDRESS_LIMIT).fold(self.page_size(), u64::max)
    }

    pub fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.is_load())
    }

    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    /// The value of a dynamic entry. The last one counts, as it does for the loader.
    pub fn dynamic_value(&self, tag: u32) -> Option<u64> {
        self.dynamic.iter().rfind(|entry| entry.is(tag)).map(|entry| entry.value)
    }

    pub fn dynamic_strings(&self) -> Option<&'a [u8]> {
        self.loaded(self.dynamic_value(elf::DT_STRTAB)?, self.dynamic_value(elf::DT_STRSZ)?)
    }

    /// The path of the dynamic loader.
    pub fn interpreter(&self) -> Option<&'a Path> {
        let path = self.bytes.get(indices(self.segment(elf::PT_INTERP)?.file_range()))?;
        Some(Path::new(OsStr::from_bytes(string_at(path, 0)?)))
    }

    pub fn code_bytes(&self) -> u64 {
        // Some linkers put read-only data in the executable segment, so sections say it better.
        if self.sections.is_empty() {
            self.loads().filter(|load| load.flags & elf::PF_X != 0).map(|load| load.file_size).sum()
        } else {
            let code = self.sections.iter().filter(|section| section.has(elf::SHF_EXECINSTR));
            code.map(|section| self.contents(section).len() as u64).sum()
        }
    }

    /// Where in the file the `size` bytes that load at `address` are.
    pub fn file_range_of(&self, address: u64, size: u64) -> Option<Range<u64>> {
        let end = address.checked_add(size)?;
        let segment = self.loads().find(|load| load.address <= address && end <= load.address + load.file_size)?;
        let offset = segment.offset + (address - segment.address);
        Some(offset..offset + size)
    }

    pub fn contents(&self, section: &SectionHeader) -> &'a [u8] {
        section.file_range().map_or(&[], |range| &self.bytes[indices(range)])
    }

    fn loaded(&self, address: u64, size: u64) -> Option<&'a [u8]> {
        self.file_range_of(address, size).map(|range| &self.bytes[indices(range)])
    }
}

/// A range of file offsets as indices into the file's bytes.
pub fn indices(range: Range<u64>) -> Range<usize> {
    range.start as usize..range.end as usize
}

fn read_table<T: FromBytes>(bytes: &[u8], offset: u64, entry_size: u16, count: u64) -> Option<Vec<T>> {
    let size = usize::try_from(count).ok()?.checked_mul(size_of::<T>())?;
    let table = bytes.get(usize::try_from(offset).ok()?..)?.get(..size)?;
    (usize::from(entry_size) == size_of::<T>()).then(|| records(table).collect())
}

fn read_segments(bytes: &[u8], file: &FileHeader) -> Option<Vec<ProgramHeader>> {
    let segments: Vec<ProgramHeader> =
        read_table(bytes, file.segments_offset, file.segment_size, file.segment_count.into())?;
    let is_sound = |segment: &ProgramHeader| {
        (segment.file_size == 0 || segment.file_range().end <= bytes.len() as u64)
            && segment.offset < ADDRESS_LIMIT
            && segment.address.saturating_add(segment.memory_size.max(segment.file_size)) < ADDRESS_LIMIT
    };
    (segments.iter().any(ProgramHeader::is_load) && segments.iter().all(is_sound)).then_some(segments)
}

fn read_sections(bytes: &[u8], file: &FileHeader) -> Option<Vec<SectionHeader>> {
    let sections: Vec<SectionHeader> =
        read_table(bytes, file.sections_offset, file.section_size, file.section_count.into())?;
    let is_sound = |section: &SectionHeader| {
        section.file_range().is_none_or(|range| range.end <= bytes.len() as u64)
            && section.offset < ADDRESS_LIMIT
            && section.address.saturating_add(section.size) < ADDRESS_LIMIT
    };
    let has_names = sections.get(usize::from(file.section_names_index))?.kind == elf::SHT_STRTAB;
    (has_names && sections.iter().all(is_sound)).then_some(sections)
}
