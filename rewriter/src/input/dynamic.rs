//! The dynamic segment, read as the loader reads it: without section headers.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, Vernaux, Verneed, Versym};
use object::read::elf::{GnuHashTable, HashTable, ProgramHeader};
use rustc_hash::FxHashMap;

use super::InputError;
use super::elf::{Elf, SymbolTable, array_of, string_at};
use super::image::Image;

/// The entries of `PT_DYNAMIC`; none for a static program at a fixed address.
pub(super) struct Dynamic<'a> {
    entries: &'a [Dyn64<LE>],
    strings: &'a [u8],
}

impl<'a> Dynamic<'a> {
    pub fn parse(file: &Elf<'a>, image: &Image<'a>) -> Result<Self, InputError> {
        let mut dynamic = Self { entries: &[], strings: &[] };
        if let Some(segment) = file.segment(elf::PT_DYNAMIC) {
            let bytes = image.bytes_at(segment.p_vaddr(LE), segment.p_filesz(LE));
            let entries: &[Dyn64<LE>] = array_of(bytes.ok_or(InputError::Corrupt("dynamic segment"))?);
            dynamic.entries = entries.split(|entry| entry.d_tag.get(LE) == 0).next().unwrap_or_default();
            dynamic.strings = dynamic.table(image, elf::DT_STRTAB, elf::DT_STRSZ)?;
        }
        Ok(dynamic)
    }

    pub fn is_absent(&self) -> bool {
        self.entries.is_empty()
    }

    fn values(&self, tag: u32) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |entry| entry.d_tag.get(LE) == tag.into()).map(|entry| entry.d_val.get(LE))
    }

    pub fn value(&self, tag: u32) -> Option<u64> {
        self.values(tag).last()
    }

    pub fn has_flag(&self, tag: u32, flag: u32) -> bool {
        self.value(tag).is_some_and(|flags| flags & u64::from(flag) != 0)
    }

    pub fn soname(&self) -> Option<&'a str> {
        string_at(self.strings, self.value(elf::DT_SONAME)?)
    }

    pub fn needed(&self) -> impl Iterator<Item = &'a str> {
        self.values(elf::DT_NEEDED).filter_map(|offset| string_at(self.strings, offset))
    }

    /// The bytes whose address and size two entries give; empty if they are absent.
    pub fn table(&self, image: &Image<'a>, address_tag: u32, size_tag: u32) -> Result<&'a [u8], InputError> {
        match (self.value(address_tag), self.value(size_tag)) {
            (Some(address), Some(size @ 1..)) => {
                image.bytes_at(address, size).ok_or(InputError::Corrupt("table in the dynamic segment"))
            }
            _ => Ok(&[]),
        }
    }

    fn bytes_from(&self, image: &Image<'a>, tag: u32) -> Option<&'a [u8]> {
        image.bytes_from(self.value(tag)?)
    }

    /// The dynamic symbols and whatever follows them, for look-up by index: no entry states their number.
    pub fn unbounded_symbols(&self, image: &Image<'a>) -> SymbolTable<'a> {
        let symbols = array_of(self.bytes_from(image, elf::DT_SYMTAB).unwrap_or_default());
        SymbolTable { symbols, strings: self.strings }
    }

    /// The dynamic symbols up to the last that a hash table knows, which includes all that are exported.
    pub fn symbols(&self, image: &Image<'a>) -> SymbolTable<'a> {
        let all = self.unbounded_symbols(image);
        let by_gnu_hash = self.bytes_from(image, elf::DT_GNU_HASH).and_then(|bytes| {
            let table = GnuHashTable::<FileHeader64<LE>>::parse(LE, bytes).ok()?;
            // Counting on from a wild first index would overflow.
            (table.symbol_base() as usize <= all.symbols.len()).then(|| table.symbol_table_length(LE))?
        });
        let count = by_gnu_hash.or_else(|| {
            let table = HashTable::<FileHeader64<LE>>::parse(LE, self.bytes_from(image, elf::DT_HASH)?);
            Some(table.ok()?.symbol_table_length())
        });
        SymbolTable { symbols: all.symbols.get(..count.unwrap_or(0) as usize).unwrap_or_default(), ..all }
    }

    pub fn providers(&self, image: &Image<'a>) -> Providers<'a> {
        let mut files = FxHashMap::default();
        let mut requirements = self.bytes_from(image, elf::DT_VERNEED);
        let mut versions_left = usize::from(elf::VERSYM_VERSION);
        let next = |bytes: &'a [u8], distance: u32| bytes.get(distance as usize..).filter(|_| distance != 0);
        while let Some(bytes) = requirements
            && let Ok((requirement, _)) = object::from_bytes::<Verneed<LE>>(bytes)
            && let Some(file) = string_at(self.strings, requirement.vn_file.get(LE).into())
        {
            let mut versions = next(bytes, requirement.vn_aux.get(LE));
            while let Some(bytes) = versions.filter(|_| versions_left > 0)
                && let Ok((version, _)) = object::from_bytes::<Vernaux<LE>>(bytes)
            {
                files.insert(version.vna_other.get(LE) & elf::VERSYM_VERSION, file);
                versions = next(bytes, version.vna_next.get(LE));
                versions_left -= 1;
            }
            requirements = next(bytes, requirement.vn_next.get(LE));
        }
        Providers { versions: array_of(self.bytes_from(image, elf::DT_VERSYM).unwrap_or_default()), files }
    }
}

/// The files in which versioned imports were found at link time.
pub(super) struct Providers<'a> {
    versions: &'a [Versym<LE>],
    files: FxHashMap<u16, &'a str>,
}

impl<'a> Providers<'a> {
    pub fn of_symbol(&self, index: usize) -> Option<&'a str> {
        self.files.get(&(self.versions.get(index)?.0.get(LE) & elf::VERSYM_VERSION)).copied()
    }
}
