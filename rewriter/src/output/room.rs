//! Finds room for the additions, and for a longer program header table.
//!
//! The table should follow the ELF header. Kernels before 5.18 tell a program that it is at the first segment's
//! address plus its file offset, and GNU `strip` puts it back there whatever else is in the way.

use std::ops::Range;

use object::elf;

use super::segments::Segments;
use crate::headers::{DT_RELR, DT_RELRSZ, FileHeader, Headers, ProgramHeader, SectionHeader, SymbolEntry, records};

/// Where the table starts when it follows the ELF header.
pub const TABLE_OFFSET: u64 = size_of::<FileHeader>() as u64;

/// The dynamic entries that point at tables which only the loader reads, with the entries that give their sizes.
pub const LOADER_TABLES: [(u32, Option<u32>); 11] = [
    (elf::DT_HASH, None),
    (elf::DT_GNU_HASH, None),
    (elf::DT_SYMTAB, None),
    (elf::DT_VERSYM, None),
    (elf::DT_VERDEF, None),
    (elf::DT_VERNEED, None),
    (elf::DT_STRTAB, Some(elf::DT_STRSZ)),
    (elf::DT_RELA, Some(elf::DT_RELASZ)),
    (elf::DT_REL, Some(elf::DT_RELSZ)),
    (elf::DT_JMPREL, Some(elf::DT_PLTRELSZ)),
    (DT_RELR, Some(DT_RELRSZ)),
];

/// The usual `vm.mmap_min_addr`: nothing can load below it.
const LOWEST_ADDRESS: u64 = 0x1_0000;

/// No loader table needs more alignment than this, so a gap of this size holds something else.
const PADDING_LIMIT: u64 = 16;

/// Where additions can go. All of it is on boundaries of the architecture's largest page.
#[derive(Debug, Clone, Copy, Default)]
pub struct FreeSpace {
    /// The lowest address above every segment.
    pub above: u64,
    /// The highest address below every segment.
    pub below: u64,
    /// How many bytes fit below that. Where they reach past zero, the file is [rebased](super::rebase).
    pub bytes_below: u64,
}

impl FreeSpace {
    pub fn of(original: &Headers, is_program: bool) -> Self {
        let (page, base) = (original.page_size(), base_address(original));
        let below = base - base % page;
        let bytes_below = match original.file.kind {
            // One page is for the headers.
            elf::ET_EXEC => below.saturating_sub(LOWEST_ADDRESS + page),
            // A static program that relocates itself takes its ELF header to be at address zero.
            _ if is_program && original.interpreter().is_none() => 0,
            _ => u64::MAX,
        };
        let above = Segments::of(original).free_page().saturating_add(margin(original).next_multiple_of(page));
        Self { above, below, bytes_below }
    }
}

/// `eu-elflint` takes a relocation to change as many bytes as its symbol has, and objects if they would end in code.
/// A gap in the addresses costs nothing.
fn margin(original: &Headers) -> u64 {
    const LARGEST: u64 = 4 << 20;
    let tables = original.sections.iter().filter(|section| section.kind == elf::SHT_DYNSYM);
    let sizes = tables.flat_map(|table| records::<SymbolEntry>(original.contents(table))).map(|symbol| symbol.size);
    sizes.max().unwrap_or(0).min(LARGEST)
}

/// The address at which the file's first byte loads, or would.
pub fn base_address(original: &Headers) -> u64 {
    original.loads().next().map_or(0, |first| first.address.saturating_sub(first.offset))
}

/// Where the table goes, best first.
pub enum Room {
    /// After the ELF header, once the bytes at these file offsets have moved away.
    Vacated(Range<u64>),
    /// After a new ELF header, in this many bytes that go before the file and load below it. For static programs,
    /// whose code holds the address of the relocations that are in the way.
    Prepended(u64),
    /// In a segment of its own at the end.
    Appended,
    /// After a new ELF header, in a page of its own. With additions, which leave no other choice, that makes this
    /// many bytes that go before the file and load below it.
    BeforeAdditions(u64),
}

impl Room {
    /// Room for this many headers at the start of the file, if it can be made.
    pub fn at_start(original: &Headers, segment_count: usize) -> Option<Self> {
        let table_end = TABLE_OFFSET + (segment_count * size_of::<ProgramHeader>()) as u64;
        let first = original.loads().next().filter(|first| first.offset == 0)?;
        if let Some(range) = bytes_in_the_way(original, table_end)
            && table_end.max(range.end) <= first.file_size
        {
            return Some(Self::Vacated(range));
        }
        let size = table_end.next_multiple_of(original.page_size());
        (original.file.kind == elf::ET_EXEC && first.address >= LOWEST_ADDRESS + size).then_some(Self::Prepended(size))
    }
}

/// The whole tables that start before `table_end`, or `None` if something that cannot move is there too.
fn bytes_in_the_way(original: &Headers, table_end: u64) -> Option<Range<u64>> {
    let mut tables = movable_tables(original);
    tables.retain(|table| table.start >= TABLE_OFFSET && !table.is_empty());
    tables.sort_by_key(|table| table.start);

    let start = tables.first().map_or(table_end, |table| table.start.min(table_end));
    let mut end = start;
    let mut widest_gap = start.saturating_sub(old_table_end(original));
    for table in &tables {
        if table.start < end.max(table_end) {
            widest_gap = widest_gap.max(table.start.saturating_sub(end));
            end = end.max(table.end);
        }
    }

    let only_tables = if original.sections.is_empty() {
        widest_gap.max(table_end.saturating_sub(end)) < PADDING_LIMIT
    } else {
        let sections = original.sections.iter().filter_map(SectionHeader::file_range);
        let is_table =
            |range: Range<u64>| tables.iter().any(|table| table.start <= range.start && range.end <= table.end);
        sections.filter(|range| range.start < end.max(table_end)).all(is_table)
    };
    only_tables.then_some(start..end)
}

/// The end of the headers at the start of the original.
pub fn old_table_end(original: &Headers) -> u64 {
    let follows_header = original.file.segments_offset == TABLE_OFFSET;
    TABLE_OFFSET + if follows_header { size_of_val(original.segments.as_slice()) as u64 } else { 0 }
}

/// The file ranges of what is found only through headers and dynamic entries, never by an address in code.
fn movable_tables(original: &Headers) -> Vec<Range<u64>> {
    let segments = original.segments.iter();
    let described =
        segments.filter(|segment| matches!(segment.kind, elf::PT_INTERP | elf::PT_NOTE | elf::PT_GNU_PROPERTY));
    let loader_tables = LOADER_TABLES.iter().filter_map(|&(tag, size_tag)| {
        let address = original.dynamic_value(tag)?;
        let size = match size_tag {
            Some(size_tag) => original.dynamic_value(size_tag)?,
            None => unstated_size(original, address)?,
        };
        original.file_range_of(address, size)
    });
    described.map(ProgramHeader::file_range).chain(loader_tables).collect()
}

/// The size of a loader table that no dynamic entry gives.
pub fn unstated_size(original: &Headers, address: u64) -> Option<u64> {
    if original.sections.is_empty() {
        // Every linker puts these tables side by side, with one of a stated size last.
        let starts = LOADER_TABLES.iter().filter_map(|&(tag, _)| original.dynamic_value(tag));
        return starts.filter(|&start| start > address).min().map(|next| next - address);
    }
    let mut sections = original.sections.iter().filter(|section| section.has(elf::SHF_ALLOC) && section.size > 0);
    sections.find(|section| section.address == address).map(|section| section.size)
}
