//! Finds where functions are defined, from DWARF.
//!
//! A function's own entry is asked first, since the line table may credit its first instruction to inlined code.

use std::path::PathBuf;

use gimli::{AttributeValue, DebugInfoOffset, EndianSlice, LittleEndian, SectionId, UnitOffset};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::elf::Elf;

type Reader<'d> = EndianSlice<'d, LittleEndian>;
type Unit<'d> = gimli::Unit<Reader<'d>>;

pub(super) const SECTIONS_READ: [SectionId; 9] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Concrete instance, abstract instance, declaration: real chains are short, and forged ones may be loops.
const LONGEST_ORIGIN_CHAIN: usize = 8;

/// Where a function is defined.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    /// The path on the machine that compiled it.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
}

pub(super) fn has_dwarf(file: &Elf) -> bool {
    [".debug_info", ".zdebug_info"].iter().any(|name| file.section_bytes(name).is_some_and(|bytes| !bytes.is_empty()))
}

/// The source of the function at each address. Debug information that cannot be read counts as absent.
pub(super) fn look_up(file: &Elf, addresses: &[u64]) -> Vec<Option<Source>> {
    let sections: Vec<_> = SECTIONS_READ.par_iter().map(|id| (id, file.debug_section(id.name()))).collect();
    let Ok(dwarf) = gimli::Dwarf::load(|wanted| {
        let bytes = sections.iter().find(|(id, _)| **id == wanted).and_then(|(_, bytes)| bytes.as_deref());
        Ok::<_, std::convert::Infallible>(Reader::new(bytes.unwrap_or_default(), LittleEndian))
    });
    let mut units = dwarf.units();
    let headers = std::iter::from_fn(|| units.next().ok().flatten()).collect();
    let search = Search { dwarf, headers, wanted: addresses.iter().copied().collect() };
    let by_unit: Vec<_> = search.headers.par_iter().filter_map(|&header| search.in_unit(header)).collect();
    // Of the units that define an inline function, the linker keeps the first one's code.
    let found: FxHashMap<_, _> = by_unit.iter().flatten().rev().map(|(address, source)| (address, source)).collect();
    addresses.iter().map(|address| found.get(address).map(|&source| source.clone())).collect()
}

struct Search<'d> {
    dwarf: gimli::Dwarf<Reader<'d>>,
    headers: Vec<gimli::UnitHeader<Reader<'d>>>,
    wanted: FxHashSet<u64>,
}

impl<'d> Search<'d> {
    fn in_unit(&self, header: gimli::UnitHeader<Reader<'d>>) -> Option<Vec<(u64, Source)>> {
        let unit = self.dwarf.unit(header).ok()?;
        let functions = self.functions(&unit).unwrap_or_default();
        let (mut found, mut undeclared) = (Vec::new(), FxHashSet::default());
        let mut other_units = FxHashMap::default();
        for &(address, entry) in &functions {
            match self.declaration(&unit, entry, &mut other_units) {
                Some(source) => found.push((address, source)),
                None => undeclared.extend([address]),
            }
        }
        // Assembly, split DWARF and line-tables-only builds describe no functions.
        if !undeclared.is_empty() {
            found.extend(self.first_lines(&unit, &undeclared));
        } else if functions.is_empty() {
            found.extend(self.first_lines(&unit, &self.wanted));
        }
        Some(found)
    }

    /// The wanted addresses at which a function of this unit, or a part of one, starts.
    fn functions(&self, unit: &Unit<'d>) -> gimli::Result<Vec<(u64, UnitOffset)>> {
        let mut functions = Vec::new();
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let entry = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let attributes = abbreviation.attributes();
            let locates = |name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges);
            if abbreviation.tag() != gimli::DW_TAG_subprogram || !attributes.iter().any(|spec| locates(spec.name())) {
                entries.skip_attributes(attributes)?;
                continue;
            }
            let mut starts_at = |address| functions.extend(self.wanted.get(&address).map(|_| (address, entry)));
            for &spec in attributes {
                let attribute = entries.read_attribute(spec)?;
                if !locates(spec.name()) {
                    continue;
                }
                if let Some(address) = self.dwarf.attr_address(unit, attribute.value())? {
                    starts_at(address);
                } else if let Some(mut ranges) = self.dwarf.attr_ranges(unit, attribute.value())? {
                    while let Ok(Some(range)) = ranges.next() {
                        starts_at(range.begin);
                    }
                }
            }
        }
        Ok(functions)
    }

    /// An entry states only what differs from the one that it refers to, which link-time optimisation puts elsewhere.
    fn declaration(
        &self,
        home: &Unit<'d>,
        mut entry: UnitOffset,
        other_units: &mut FxHashMap<usize, Unit<'d>>,
    ) -> Option<Source> {
        let (mut file, mut line, mut other_unit) = (None, None, None);
        for _ in 0..LONGEST_ORIGIN_CHAIN {
            let unit = other_unit.map_or(home, |index| &other_units[&index]);
            let mut origin = None;
            let mut entries = unit.entries_raw(Some(entry)).ok()?;
            for &spec in entries.read_abbreviation().ok()??.attributes() {
                match (spec.name(), entries.read_attribute(spec).ok()?.value()) {
                    (gimli::DW_AT_decl_file, AttributeValue::FileIndex(index)) if file.is_none() => {
                        file = self.file_name(unit, index);
                    }
                    (gimli::DW_AT_decl_line, value) if line.is_none() => line = value.udata_value(),
                    (gimli::DW_AT_abstract_origin | gimli::DW_AT_specification, value) => origin = Some(value),
                    _ => {}
                }
            }
            if let Some(line) = line.filter(|_| file.is_some()) {
                return Some(Source { file: file?, line: line.try_into().ok()? });
            }
            entry = match origin? {
                AttributeValue::UnitRef(entry) => entry,
                AttributeValue::DebugInfoRef(offset) => {
                    let index = self.unit_holding(offset)?;
                    if let std::collections::hash_map::Entry::Vacant(vacant) = other_units.entry(index) {
                        vacant.insert(self.dwarf.unit(self.headers[index]).ok()?);
                    }
                    other_unit = Some(index);
                    offset.to_unit_offset(&self.headers[index])?
                }
                _ => return None,
            };
        }
        None
    }

    fn unit_holding(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.headers.partition_point(|header| header.offset() <= offset.into()).checked_sub(1)
    }

    /// The first row of the line table at each wanted address.
    fn first_lines(&self, unit: &Unit<'d>, wanted: &FxHashSet<u64>) -> Vec<(u64, Source)> {
        let mut found: Vec<(u64, Source)> = Vec::new();
        let Some(program) = unit.line_program.clone() else { return found };
        let mut rows = program.rows();
        let mut sequence_start = None;
        while let Ok(Some((_, row))) = rows.next_row() {
            // Linkers move the lines of discarded code to address 0, from where they may run into live code.
            let discarded = *sequence_start.get_or_insert(row.address()) == 0;
            if row.end_sequence() {
                sequence_start = None;
            } else if !discarded
                && wanted.contains(&row.address())
                && found.last().is_none_or(|(address, _)| *address != row.address())
                && let Some(line) = row.line().and_then(|line| line.get().try_into().ok())
                && let Some(file) = self.file_name(unit, row.file_index())
            {
                found.push((row.address(), Source { file, line }));
            }
        }
        found
    }

    fn file_name(&self, unit: &Unit<'d>, index: u64) -> Option<String> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let text = |value| self.dwarf.attr_string(unit, value).ok();
        // Directory 0 is the compilation directory over again.
        let directory = file.directory(header).and_then(text);
        let base = unit.comp_dir.filter(|_| file.directory_index() != 0 || directory.is_none());
        let mut path = PathBuf::new();
        for part in [base, directory, Some(text(file.path_name())?)].into_iter().flatten() {
            path.push(&*part.to_string_lossy());
        }
        Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
    }
}
