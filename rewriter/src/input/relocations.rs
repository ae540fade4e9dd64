//! What dynamic relocations say about imports and about pointers to code.

use std::ops::Range;

use instr_runtime::Machine;
use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use object::read::elf::{SectionHeader, Sym};
use rustc_hash::FxHashMap;

use super::InputError;
use super::dynamic::Dynamic;
use super::elf::{Elf, array_of, string_at};
use super::image::{Image, range_holding};
use crate::headers::{DT_RELR, DT_RELRSZ, packed_places};

/// A word of the global offset table that the loader fills with a symbol's address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot<'a> {
    /// The symbol's name, without a version.
    pub symbol: &'a str,
    /// Whether this file defines the symbol too. Another file may still interpose it.
    pub defined_here: bool,
    /// The file that the symbol's version requirement names.
    pub provider: Option<&'a str>,
}

enum Effect {
    Relative,
    Resolver,
    Absolute,
    Slot,
}

fn effect(machine: Machine, kind: u32) -> Option<Effect> {
    use Machine::{Aarch64, X86_64};
    match (machine, kind) {
        (X86_64, elf::R_X86_64_RELATIVE) | (Aarch64, elf::R_AARCH64_RELATIVE) => Some(Effect::Relative),
        (X86_64, elf::R_X86_64_IRELATIVE) | (Aarch64, elf::R_AARCH64_IRELATIVE) => Some(Effect::Resolver),
        (X86_64, elf::R_X86_64_64) | (Aarch64, elf::R_AARCH64_ABS64) => Some(Effect::Absolute),
        (X86_64, elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT)
        | (Aarch64, elf::R_AARCH64_JUMP_SLOT | elf::R_AARCH64_GLOB_DAT) => Some(Effect::Slot),
        _ => None,
    }
}

/// The values of relocated words, sorted by the address of the word.
#[derive(Default)]
pub(super) struct Words(Vec<(u64, u64)>);

impl Words {
    pub fn at(&self, address: u64) -> Option<u64> {
        self.0.binary_search_by_key(&address, |&(place, _)| place).ok().map(|index| self.0[index].1)
    }
}

#[derive(Default)]
pub(super) struct Relocations<'a> {
    pub slots: FxHashMap<u64, Slot<'a>>,
    /// Packed relocations are not among these: their words already hold the value.
    pub relative: Words,
    /// Words that point to one of the file's own symbols, unless another file interposes it.
    pub to_own_symbols: Words,
    pub resolvers: Vec<u64>,
    pub code_pointers: Vec<u64>,
}

impl<'a> Relocations<'a> {
    pub fn parse(
        file: &Elf<'a>,
        image: &Image<'a>,
        dynamic: &Dynamic<'a>,
        machine: Machine,
        code: &[Range<u64>],
    ) -> Result<Self, InputError> {
        let mut found = Self::default();
        let symbols = dynamic.unbounded_symbols(image);
        let providers = dynamic.providers(image);
        for relocation in tables(file, image, dynamic)?.into_iter().flat_map(array_of::<Rela64<LE>>) {
            let (place, addend) = (relocation.r_offset.get(LE), relocation.r_addend.get(LE) as u64);
            let index = relocation.r_sym(LE, false) as usize;
            let symbol = || symbols.symbols.get(index).ok_or(InputError::Corrupt("symbol in a relocation"));
            match effect(machine, relocation.r_type(LE, false)) {
                Some(Effect::Relative) => found.relative.0.push((place, addend)),
                Some(Effect::Resolver) => found.resolvers.push(addend),
                Some(Effect::Absolute) if !symbol()?.is_undefined(LE) => {
                    found.to_own_symbols.0.push((place, symbol()?.st_value(LE).wrapping_add(addend)));
                }
                Some(Effect::Slot) => {
                    if let Some(name) = string_at(symbols.strings, symbol()?.st_name(LE).into()) {
                        let defined_here = !symbol()?.is_undefined(LE);
                        let slot = Slot { symbol: name, defined_here, provider: providers.of_symbol(index) };
                        found.slots.insert(place, slot);
                    }
                }
                Some(Effect::Absolute) | None => {}
            }
        }
        found.relative.0.sort_unstable();
        found.to_own_symbols.0.sort_unstable();

        // Each packed relocation has a word of the file to itself.
        let packed = packed_places(dynamic.table(image, DT_RELR, DT_RELRSZ)?).take(file.bytes.len() / 8);
        found.code_pointers = (found.relative.0.iter().chain(&found.to_own_symbols.0).map(|&(_, value)| value))
            .chain(found.resolvers.iter().copied())
            .chain(packed.filter_map(|place| image.stored_word(place)))
            .filter(|&value| range_holding(code, value).is_some())
            .collect();
        found.code_pointers.sort_unstable();
        found.code_pointers.dedup();
        Ok(found)
    }
}

fn tables<'a>(file: &Elf<'a>, image: &Image<'a>, dynamic: &Dynamic<'a>) -> Result<[&'a [u8]; 2], InputError> {
    if dynamic.is_absent() {
        // The start-up code of a static program applies these itself, to resolve indirect functions.
        let mut loaded = (file.sections.iter())
            .filter(|section| section.sh_type(LE) == elf::SHT_RELA)
            .filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0)
            .filter_map(|section| section.data(LE, file.bytes).ok());
        return Ok(std::array::from_fn(|_| loaded.next().unwrap_or_default()));
    }
    Ok([dynamic.table(image, elf::DT_RELA, elf::DT_RELASZ)?, dynamic.table(image, elf::DT_JMPREL, elf::DT_PLTRELSZ)?])
}
