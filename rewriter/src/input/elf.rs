//! The headers of an ELF file, and the sections, notes and symbol tables that they lead to.

use std::borrow::Cow;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use super::InputError;
use super::compression::{from_zlib, from_zstd};

/// The headers of a 64-bit little-endian ELF file.
pub(super) struct Elf<'a> {
    pub bytes: &'a [u8],
    pub header: &'a FileHeader64<LE>,
    pub segments: &'a [ProgramHeader64<LE>],
    pub sections: &'a [SectionHeader64<LE>],
    section_names: &'a [u8],
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, InputError> {
        let unreadable = |part, offset: u64, size: usize| {
            if offset.saturating_add(size as u64) > bytes.len() as u64 {
                InputError::Truncated(part)
            } else {
                InputError::Corrupt(part)
            }
        };
        let header =
            FileHeader64::<LE>::parse(bytes).map_err(|_| unreadable("ELF header", 0, size_of::<FileHeader64<LE>>()))?;
        let segments = header.program_headers(LE, bytes).map_err(|_| {
            let size = usize::from(header.e_phnum(LE)) * size_of::<ProgramHeader64<LE>>();
            unreadable("program headers", header.e_phoff(LE), size)
        })?;
        let sections = header.section_headers(LE, bytes).map_err(|_| {
            let size = usize::from(header.e_shnum(LE)) * size_of::<SectionHeader64<LE>>();
            unreadable("section headers", header.e_shoff(LE), size)
        })?;
        let section_names = match header.shstrndx(LE, bytes).ok().and_then(|index| sections.get(index as usize)) {
            Some(names) => names.data(LE, bytes).map_err(|_| InputError::Truncated("section names"))?,
            None => &[],
        };
        Ok(Self { bytes, header, segments, sections, section_names })
    }

    pub fn segment(&self, kind: u32) -> Option<&'a ProgramHeader64<LE>> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind)
    }

    pub fn section_name(&self, section: &SectionHeader64<LE>) -> &'a str {
        string_at(self.section_names, section.sh_name(LE).into()).unwrap_or_default()
    }

    pub fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        self.sections.iter().find(|section| self.section_name(section) == name)
    }

    pub fn section_bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.section(name)?.data(LE, self.bytes).ok()
    }

    /// The contents of a `.debug_*` section, decompressed if need be.
    pub fn debug_section(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let Some(section) = self.section(name) else {
            let bytes = self.section_bytes(&name.replacen('.', ".z", 1))?;
            let (_size, data) = bytes.strip_prefix(b"ZLIB")?.split_at_checked(8)?;
            return from_zlib(data).map(Cow::Owned);
        };
        let bytes = section.data(LE, self.bytes).ok()?;
        if section.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) == 0 {
            return Some(Cow::Borrowed(bytes));
        }
        let (header, data) = object::from_bytes::<elf::CompressionHeader64<LE>>(bytes).ok()?;
        match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => from_zlib(data).map(Cow::Owned),
            elf::ELFCOMPRESS_ZSTD => from_zstd(data).map(Cow::Owned),
            _ => None,
        }
    }

    /// The contents of the first note of an owner and a type.
    pub fn note(&self, owner: &[u8], kind: u32) -> Option<&'a [u8]> {
        // A debug file's segments may be stale, and a program may lack sections.
        let in_sections = self.sections.iter().filter_map(|section| section.notes(LE, self.bytes).ok().flatten());
        let in_segments = self.segments.iter().filter_map(|segment| segment.notes(LE, self.bytes).ok().flatten());
        in_sections
            .chain(in_segments)
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == owner && note.n_type(LE) == kind)
            .map(|note| note.desc())
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.note(elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID).filter(|id| !id.is_empty())
    }

    /// The value of a four-byte GNU property.
    pub fn property(&self, wanted: u32) -> Option<u32> {
        let mut properties = self.note(elf::ELF_NOTE_GNU, elf::NT_GNU_PROPERTY_TYPE_0)?;
        loop {
            let (kind, rest) = properties.split_first_chunk()?;
            let (size, rest) = rest.split_first_chunk()?;
            if u32::from_le_bytes(*kind) == wanted {
                return rest.first_chunk().copied().map(u32::from_le_bytes);
            }
            properties = rest.get((u32::from_le_bytes(*size) as usize).next_multiple_of(8)..)?;
        }
    }

    pub fn interpreter(&self) -> Option<&'a str> {
        string_at(self.segment(elf::PT_INTERP)?.data(LE, self.bytes).ok()?, 0)
    }

    /// The first symbol table of a section type; empty if there is none that can be read.
    pub fn symbol_table(&self, kind: u32) -> SymbolTable<'a> {
        let read = || {
            let section = self.sections.iter().find(|section| section.sh_type(LE) == kind)?;
            let strings = self.sections.get(section.sh_link(LE) as usize)?.data(LE, self.bytes).ok()?;
            Some(SymbolTable { symbols: section.data_as_array(LE, self.bytes).ok()?, strings })
        };
        read().unwrap_or_default()
    }
}

/// The addresses that a section takes up.
pub(super) fn section_range(section: &SectionHeader64<LE>) -> Range<u64> {
    section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE))
}

pub(super) fn is_executable(section: &SectionHeader64<LE>) -> bool {
    let flags = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    section.sh_flags(LE) & flags == flags && section.sh_size(LE) != 0
}

/// Symbols, and the strings that hold their names.
#[derive(Default, Clone, Copy)]
pub(super) struct SymbolTable<'a> {
    pub symbols: &'a [Sym64<LE>],
    pub strings: &'a [u8],
}

impl<'a> SymbolTable<'a> {
    /// The symbols that this file defines, with their names.
    pub fn defined(self) -> impl Iterator<Item = (&'a Sym64<LE>, &'a str)> {
        // Names may overlap, so a small forged table could otherwise stand for terabytes of them.
        let mut name_bytes_left = 16 * (self.strings.len() + size_of_val(self.symbols));
        self.symbols
            .iter()
            .filter(|symbol| symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
            .filter_map(move |symbol| Some((symbol, bytes_to_nul(self.strings, symbol.st_name.get(LE).into())?)))
            .map_while(move |(symbol, name)| {
                name_bytes_left = name_bytes_left.checked_sub(name.len())?;
                Some((symbol, str::from_utf8(name).unwrap_or_default()))
            })
    }
}

/// The NUL-terminated string at an offset, if it is text of a plausible length.
pub(super) fn string_at(strings: &[u8], offset: u64) -> Option<&str> {
    str::from_utf8(bytes_to_nul(strings, offset)?).ok()
}

fn bytes_to_nul(strings: &[u8], offset: u64) -> Option<&[u8]> {
    const LONGEST: usize = 1 << 18;
    let rest = strings.get(usize::try_from(offset).ok()?..)?;
    Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(LONGEST)])?])
}

/// As many whole values as the bytes hold.
pub(super) fn array_of<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(values, _)| values)
}
