//! Raises every address that a position-independent file states, which makes room below its first segment.
//!
//! Its code refers to everything by distance, and stays as it is.

use object::elf;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Additions;
use super::room::{self, LOADER_TABLES};
use crate::headers::{
    DT_RELR, DT_RELRSZ, DynamicEntry, FileHeader, Headers, Malformed, ProgramHeader, Relocation, SectionHeader,
    SymbolEntry, indices, packed_places, records, string_at,
};

const DT_X86_64_PLT: u32 = 0x7000_0000;

/// The dynamic entries that hold an address, besides the [`LOADER_TABLES`].
const ADDRESS_TAGS: [u32; 10] = [
    elf::DT_PLTGOT,
    elf::DT_INIT,
    elf::DT_FINI,
    elf::DT_INIT_ARRAY,
    elf::DT_FINI_ARRAY,
    elf::DT_PREINIT_ARRAY,
    elf::DT_SYMTAB_SHNDX,
    elf::DT_TLSDESC_PLT,
    elf::DT_TLSDESC_GOT,
    DT_X86_64_PLT,
];

/// The sections for debuggers, whose addresses cannot be found without knowing every producer's extensions.
const DEBUG_PREFIXES: [&str; 4] = [".debug_", ".zdebug_", ".gdb_index", ".gnu_debugdata"];

/// If the additions start below address zero, raises them and returns the file that they then belong to.
pub fn rebase(original: &Headers, additions: &mut Additions) -> Result<Option<Vec<u8>>, Malformed> {
    let lowest = additions.sections.first().map_or(0, |section| section.address as i64);
    let shortfall = original.page_size() as i64 - lowest;
    if shortfall <= 0 || original.file.kind != elf::ET_DYN {
        return Ok(None);
    }
    // Variables keep their alignment.
    let rise = (shortfall as u64).next_multiple_of(original.alignment());
    additions.raise(rise);

    let mut file = Rebased { original, bytes: original.bytes.to_vec(), rise };
    file.raise_headers();
    file.raise_symbols()?;
    file.raise_relocations()?;
    Ok(Some(file.bytes))
}

struct Rebased<'h, 'a> {
    original: &'h Headers<'a>,
    bytes: Vec<u8>,
    rise: u64,
}

impl<'a> Rebased<'_, 'a> {
    /// Changes the records at an offset. They are read from the original, so tables may overlap.
    fn edit<T: FromBytes + IntoBytes + Immutable>(&mut self, offset: u64, count: usize, change: impl Fn(&mut T)) {
        let range = indices(offset..offset + (count * size_of::<T>()) as u64);
        let mut table: Vec<T> = records(&self.original.bytes[range.clone()]).collect();
        table.iter_mut().for_each(change);
        self.bytes[range].copy_from_slice(table.as_bytes());
    }

    fn raise_word(&mut self, address: u64) {
        let rise = self.rise;
        if let Some(range) = self.original.file_range_of(address, size_of::<u64>() as u64) {
            self.edit(range.start, 1, |word: &mut u64| *word = word.wrapping_add(rise));
        }
    }

    /// The offset and the contents of the table that a dynamic entry points at.
    fn table(&self, tag: u32, size: Option<u64>) -> Result<(u64, &'a [u8]), Malformed> {
        let Some(address) = self.original.dynamic_value(tag).filter(|_| size != Some(0)) else { return Ok((0, &[])) };
        let size = size.or_else(|| room::unstated_size(self.original, address));
        let range = size.and_then(|size| self.original.file_range_of(address, size));
        range.map(|range| (range.start, &self.original.bytes[indices(range)])).ok_or(Malformed("dynamic section"))
    }

    fn raise_headers(&mut self) {
        let (original, rise) = (self.original, self.rise);
        self.edit(0, 1, |file: &mut FileHeader| file.entry = raised_unless_zero(file.entry, rise));
        self.edit(original.file.segments_offset, original.segments.len(), |segment: &mut ProgramHeader| {
            if !matches!(segment.kind, elf::PT_NULL | elf::PT_GNU_STACK) {
                segment.address += rise;
                segment.physical_address = segment.address;
            }
        });
        if let Some(names) = original.sections.get(usize::from(original.file.section_names_index)) {
            self.edit(original.file.sections_offset, original.sections.len(), |section: &mut SectionHeader| {
                let name = string_at(original.contents(names), section.name.into()).unwrap_or_default();
                if section.has(elf::SHF_ALLOC) {
                    section.address += rise;
                } else if DEBUG_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
                    (section.size, section.flags) = (0, 0);
                }
            });
        }
        let segment = original.segment(elf::PT_DYNAMIC);
        if let Some(range) = segment.and_then(|segment| original.file_range_of(segment.address, segment.file_size)) {
            self.edit(range.start, original.dynamic.len(), |entry: &mut DynamicEntry| {
                if LOADER_TABLES.iter().map(|(tag, _)| tag).chain(&ADDRESS_TAGS).any(|&tag| entry.is(tag)) {
                    entry.value = raised_unless_zero(entry.value, rise);
                }
            });
        }
    }

    fn raise_symbols(&mut self) -> Result<(), Malformed> {
        let (sections, rise) = (&self.original.sections, self.rise);
        let full = sections.iter().filter(|section| section.kind == elf::SHT_SYMTAB && section.size > 0);
        let mut tables: Vec<_> = full.map(|section| (section.offset, self.original.contents(section))).collect();
        tables.push(self.table(elf::DT_SYMTAB, None)?);
        for (offset, table) in tables {
            self.edit(offset, table.len() / size_of::<SymbolEntry>(), |symbol: &mut SymbolEntry| {
                let is_address = match symbol.section {
                    _ if symbol.info & 0xf == elf::STT_TLS => false,
                    // An import has a value if its PLT entry stands for it.
                    elf::SHN_UNDEF => symbol.value != 0,
                    // GNU ld calls `_DYNAMIC` and `_GLOBAL_OFFSET_TABLE_` absolute on aarch64.
                    elf::SHN_ABS => symbol.info == elf::STB_LOCAL << 4 | elf::STT_OBJECT,
                    elf::SHN_COMMON => false,
                    index => sections.get(usize::from(index)).is_none_or(|section| section.has(elf::SHF_ALLOC)),
                };
                if is_address {
                    symbol.value = symbol.value.wrapping_add(rise);
                }
            });
        }
        Ok(())
    }

    fn raise_relocations(&mut self) -> Result<(), Malformed> {
        let (original, rise) = (self.original, self.rise);
        let size = |tag| Some(original.dynamic_value(tag).unwrap_or(0));
        let (relative, slot) = match original.file.machine {
            elf::EM_AARCH64 => ([elf::R_AARCH64_RELATIVE, elf::R_AARCH64_IRELATIVE], elf::R_AARCH64_JUMP_SLOT),
            _ => ([elf::R_X86_64_RELATIVE, elf::R_X86_64_IRELATIVE], elf::R_X86_64_JUMP_SLOT),
        };
        let has_marked_plt = original.dynamic_value(DT_X86_64_PLT).is_some();
        for (tag, size_tag) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            let (offset, table) = self.table(tag, size(size_tag))?;
            self.edit(offset, table.len() / size_of::<Relocation>(), |relocation: &mut Relocation| {
                relocation.address = raised_unless_zero(relocation.address, rise);
                if relative.contains(&relocation.kind) || (has_marked_plt && relocation.kind == slot) {
                    relocation.addend = relocation.addend.wrapping_add_unsigned(rise);
                }
            });
            // Until it is bound, a slot holds the address of the code that binds it.
            for relocation in records::<Relocation>(table).filter(|relocation| relocation.kind == slot) {
                self.raise_word(relocation.address);
            }
        }

        let (offset, packed) = self.table(DT_RELR, size(DT_RELRSZ))?;
        packed_places(packed).for_each(|place| self.raise_word(place));
        self.edit(offset, packed.len() / size_of::<u64>(), |word: &mut u64| {
            // The odd words are bitmaps.
            if word.is_multiple_of(2) {
                *word = word.wrapping_add(rise);
            }
        });
        Ok(())
    }
}

fn raised_unless_zero(address: u64, rise: u64) -> u64 {
    if address == 0 { 0 } else { address.wrapping_add(rise) }
}
