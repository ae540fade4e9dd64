//! Extends or creates `.symtab`, so that debuggers and profilers name the added code.

use object::elf;
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use super::Symbol;
use super::image::Image;
use super::sections::Sections;
use crate::headers::{Headers, Relocation, SectionHeader, SymbolEntry, push_string, records};

/// Puts the symbol table and its strings at the end of the file. `sections` must have their final addresses.
pub fn write(original: &Headers, added: &[Symbol], sections: &mut Sections, image: &mut Image) {
    let old_index = original.sections.iter().position(|section| section.kind == elf::SHT_SYMTAB);
    let mut table = match old_index {
        Some(index) => Table::read(original, &original.sections[index]),
        None => Table::from_exports(original),
    };
    table.follow_sections(&original.sections, &sections.table);
    let old_local_count = table.local_count;
    table.add_locals(added, &sections.table);

    let index = old_index.unwrap_or_else(|| {
        let (alignment, entry_size) = (align_of::<SymbolEntry>() as u64, size_of::<SymbolEntry>() as u64);
        sections.add(".symtab", SectionHeader { kind: elf::SHT_SYMTAB, alignment, entry_size, ..Default::default() })
    });
    let strings_index = own_strings_index(original, index).unwrap_or_else(|| {
        sections.add(".strtab", SectionHeader { kind: elf::SHT_STRTAB, alignment: 1, ..Default::default() })
    });
    sections.table[index].link = strings_index as u32;
    sections.table[index].info = table.local_count as u32;
    renumber_relocations(original, index, old_local_count, table.local_count, sections, image);
    sections.replace(index, table.entries.as_bytes().to_vec(), image);
    sections.replace(strings_index, table.strings, image);
}

/// The index of the string table of the symbol table at `index`, unless that table also serves something else.
pub fn own_strings_index(original: &Headers, index: usize) -> Option<usize> {
    let link = original.sections.get(index)?.link as usize;
    let strings = original.sections.get(link)?;
    let is_shared = strings.has(elf::SHF_ALLOC) || link == usize::from(original.file.section_names_index);
    (strings.kind == elf::SHT_STRTAB && !is_shared).then_some(link)
}

struct Table {
    entries: Vec<SymbolEntry>,
    strings: Vec<u8>,
    /// Local symbols come first.
    local_count: usize,
}

impl Table {
    fn read(original: &Headers, section: &SectionHeader) -> Self {
        let mut entries: Vec<SymbolEntry> = records(original.contents(section)).collect();
        if entries.is_empty() {
            entries.push(SymbolEntry::default());
        }
        let strings = original.sections.get(section.link as usize).map(|strings| original.contents(strings));
        let strings = strings.filter(|strings| !strings.is_empty()).unwrap_or(&[0]).to_vec();
        Self { local_count: (section.info as usize).clamp(1, entries.len()), entries, strings }
    }

    /// `perf` and others ignore `.dynsym` once there is a `.symtab`, so a new one repeats what is exported.
    fn from_exports(original: &Headers) -> Self {
        let mut table = Self { entries: vec![SymbolEntry::default()], strings: vec![0], local_count: 1 };
        let Some(exports) = original.sections.iter().find(|section| section.kind == elf::SHT_DYNSYM) else {
            return table;
        };
        let names = original.sections.get(exports.link as usize).map_or(&[][..], |names| original.contents(names));
        // Names may overlap, so a copy of each could take far more than a copy of all.
        table.strings = [names, &[0]].concat();
        for entry in records::<SymbolEntry>(original.contents(exports)) {
            let is_exported = entry.section != elf::SHN_UNDEF && entry.info >> 4 != elf::STB_LOCAL;
            if is_exported && (entry.name as usize) < names.len() {
                // Only the loader has a use for this binding, and checkers object to it.
                let is_unique = entry.info >> 4 == elf::STB_GNU_UNIQUE;
                let info = if is_unique { elf::STB_GLOBAL << 4 | entry.info & 0xf } else { entry.info };
                table.entries.push(SymbolEntry { info, ..entry });
            }
        }
        table
    }

    fn follow_sections(&mut self, old: &[SectionHeader], new: &[SectionHeader]) {
        for entry in &mut self.entries {
            let index = usize::from(entry.section);
            if let (Some(old), Some(new)) = (old.get(index), new.get(index)) {
                entry.value = entry.value.wrapping_add(new.address).wrapping_sub(old.address);
            }
        }
    }

    fn add_locals(&mut self, added: &[Symbol], sections: &[SectionHeader]) {
        let functions = self.entries.iter().filter(|entry| entry.info & 0xf == elf::STT_FUNC);
        let named: FxHashSet<u64> = functions.map(|entry| entry.value).collect();
        let code: Vec<_> = sections.iter().enumerate().filter(|(_, section)| section.has(elf::SHF_EXECINSTR)).collect();
        let section_of = |address: u64| {
            let found =
                code.iter().find(|(_, section)| (section.address..section.address + section.size).contains(&address));
            found.map_or(elf::SHN_ABS, |&(index, _)| index as u16)
        };

        // A nameless file symbol ends the scope of the last real one, which would claim the new functions.
        let no_file = SymbolEntry { info: elf::STT_FILE, section: elf::SHN_ABS, ..Default::default() };
        let mut locals = vec![no_file];
        locals.extend(added.iter().filter(|symbol| !named.contains(&symbol.address)).map(|symbol| SymbolEntry {
            name: push_string(&mut self.strings, symbol.name.as_bytes()),
            info: elf::STT_FUNC,
            other: elf::STV_DEFAULT,
            section: section_of(symbol.address),
            value: symbol.address,
            size: symbol.size,
        }));
        let end = self.local_count;
        self.local_count += locals.len();
        self.entries.splice(end..end, locals);
    }
}

/// A file linked with `--emit-relocs` refers to global symbols by index, and the new locals displace them.
fn renumber_relocations(
    original: &Headers,
    symbols_index: usize,
    old_local_count: usize,
    new_local_count: usize,
    sections: &mut Sections,
    image: &mut Image,
) {
    for (index, section) in original.sections.iter().enumerate() {
        if section.kind == elf::SHT_RELA && section.link as usize == symbols_index && !section.has(elf::SHF_ALLOC) {
            let mut relocations: Vec<Relocation> = records(original.contents(section)).collect();
            for relocation in relocations.iter_mut().filter(|relocation| relocation.symbol as usize >= old_local_count)
            {
                relocation.symbol = relocation.symbol.wrapping_add((new_local_count - old_local_count) as u32);
            }
            sections.replace(index, relocations.as_bytes().to_vec(), image);
        }
    }
}
