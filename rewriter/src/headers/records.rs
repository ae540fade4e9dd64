//! The fixed-size records of a 64-bit little-endian ELF file, as plain numbers that are easy to edit.

use std::ops::Range;

use object::elf;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const _: () = assert!(cfg!(target_endian = "little"), "records are read and written in the host's byte order");

pub const DT_RELRSZ: u32 = 35;
pub const DT_RELR: u32 = 36;

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FileHeader {
    pub identity: [u8; 16],
    pub kind: u16,
    pub machine: u16,
    pub version: u32,
    pub entry: u64,
    pub segments_offset: u64,
    pub sections_offset: u64,
    pub flags: u32,
    pub size: u16,
    pub segment_size: u16,
    pub segment_count: u16,
    pub section_size: u16,
    pub section_count: u16,
    pub section_names_index: u16,
}

#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ProgramHeader {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

impl ProgramHeader {
    pub fn is_load(&self) -> bool {
        self.kind == elf::PT_LOAD
    }

    pub fn file_range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.file_size)
    }
}

#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SectionHeader {
    pub name: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
}

impl SectionHeader {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    /// The bytes that the section takes in the file; `None` if it takes none.
    pub fn file_range(&self) -> Option<Range<u64>> {
        let is_empty = self.size == 0 || matches!(self.kind, elf::SHT_NULL | elf::SHT_NOBITS);
        (!is_empty).then(|| self.offset..self.offset.saturating_add(self.size))
    }
}

#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DynamicEntry {
    pub tag: u64,
    pub value: u64,
}

impl DynamicEntry {
    pub fn new(tag: u32, value: u64) -> Self {
        Self { tag: tag.into(), value }
    }

    pub fn is(&self, tag: u32) -> bool {
        self.tag == u64::from(tag)
    }
}

#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SymbolEntry {
    pub name: u32,
    pub info: u8,
    pub other: u8,
    pub section: u16,
    pub value: u64,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Relocation {
    pub address: u64,
    pub kind: u32,
    pub symbol: u32,
    pub addend: i64,
}

/// The whole records in `bytes`, which need no alignment.
pub fn records<T: FromBytes>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).filter_map(|record| T::read_from_bytes(record).ok())
}

/// Expands `DT_RELR`: an even word is an address, and an odd one a bitmap of the 63 words that come next.
pub fn packed_places(table: &[u8]) -> impl Iterator<Item = u64> {
    let mut next = 0u64;
    records(table).flat_map(move |word: u64| {
        let (first, bitmap, count) = if word & 1 == 0 { (word, 1, 1) } else { (next, word >> 1, 63) };
        next = first.wrapping_add(8 * count);
        (0..count).filter(move |bit| bitmap >> bit & 1 != 0).map(move |bit| first.wrapping_add(8 * bit))
    })
}

/// The string that starts at `offset` of a string table, without its terminator.
pub fn string_at(table: &[u8], offset: u64) -> Option<&[u8]> {
    let rest = table.get(usize::try_from(offset).ok()?..)?;
    std::ffi::CStr::from_bytes_until_nul(rest).ok().map(|string| string.to_bytes())
}

/// Adds a string to a string table and returns its offset.
pub fn push_string(table: &mut Vec<u8>, string: &[u8]) -> u32 {
    let offset = table.len() as u32;
    table.extend_from_slice(string);
    table.push(0);
    offset
}
