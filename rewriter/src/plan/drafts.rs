//! Generates all the new code, and gives it addresses.

use instr_trampolines::{self as trampolines, Body, Draft, OutOfReach, Target, Translation, Wrapper};
use rayon::prelude::*;

use super::Plan;
use super::pieces::Place;
use super::placement::{Placed, Placement};
use super::routes::Router;
use super::switches::{Cases, Switches};
use crate::input::Kind as FileKind;

/// The stubs come first, then the copies in the order of their originals.
pub struct Drafts {
    /// The router's stubs, then the wrappers of the module's finaliser and of its start.
    pub stubs: Vec<Placed>,
    /// For each piece.
    pub copies: Vec<Option<Placed>>,
    veneers: Vec<Placed>,
    /// The pieces that need a table for indirect jumps, in order, each with the table's address.
    tables: Vec<(Translation, u64)>,
    /// The tables that get twins, each with its function and the twin's address, in order of both.
    twins: Vec<(usize, Cases, u64)>,
    landing_pads: Vec<u64>,
    runtime: u64,
    pub start: u64,
    pub end: u64,
}

impl Drafts {
    /// The runtime's image lies at `runtime`, and the code is to follow from `start`.
    pub fn generate(plan: &Plan, router: &Router, runtime: u64, start: u64) -> Self {
        let (module, isa) = (&plan.module, &*plan.module.isa);
        let functions = module.functions.list.par_iter().zip(&plan.selection.choices);
        let translations: Vec<Vec<Translation>> = functions
            .map(|(function, choice)| if choice.is_copied() { module.translations(function) } else { Vec::new() })
            .collect();
        let functions = module.functions.list.par_iter().zip(&translations);
        let switches: Vec<Switches> = functions.map(|(function, parts)| module.switches(function, parts)).collect();
        let copied = (0..module.pieces.list.len()).into_par_iter().filter(|&piece| plan.is_copied(piece));
        let entries = copied.filter_map(|piece| module.pieces.list[piece].unwind_entry);
        let mut landing_pads: Vec<u64> =
            entries.flat_map_iter(|entry| module.unwind.landing_pads(entry).unwrap_or_default()).collect();
        landing_pads.sort_unstable();
        landing_pads.dedup();

        let copy = |index: usize| {
            let function = module.functions.of_piece[index].filter(|_| plan.is_copied(index))?;
            let piece = &module.pieces.list[index];
            let pads = landing_pads[landing_pads.partition_point(|&pad| pad < piece.start())..].iter();
            let pads = pads.take_while(|&pad| piece.range().contains(pad)).map(|pad| pad - piece.start());
            let pads: Vec<u32> = pads.filter(|&pad| piece.scan.starts_at(pad)).map(|pad| pad as u32).collect();
            let (translations, switches) = (&translations[function], &switches[function].of_piece(index));
            let body = Body { translations, switches, landing_pads: &pads, ..router.body(function, index) };
            Some(trampolines::copy(isa, &body, &router.routes(index)))
        };
        let copies: Vec<Option<Draft>> = (0..module.pieces.list.len()).into_par_iter().map(copy).collect();
        let mut stubs: Vec<Draft> = router.stubs.iter().map(|stub| isa.stub(stub)).collect();
        stubs.extend(wrappers(plan, router, stubs.len() as u32));

        let Placement { stubs, copies, veneers, end } = Placement::new(module, stubs, copies, start);
        let needed = translations.into_iter().zip(&switches).filter(|(_, switches)| !switches.are_complete);
        let mut tables: Vec<_> = needed.flat_map(|(parts, _)| parts).map(|translation| (translation, 0)).collect();
        tables.sort_unstable_by_key(|(translation, _)| translation.number);
        let twins = |(function, own): (_, Switches)| own.tables.into_iter().map(move |cases| (function, cases, 0));
        let twins = switches.into_iter().enumerate().flat_map(twins).collect();
        Self { stubs, copies, veneers, tables, twins, landing_pads, runtime, start, end }
    }

    /// The wrappers of the module's start and of its finaliser.
    pub fn wrappers(&self) -> (u64, u64) {
        (self.stubs[self.stubs.len() - 1].entry(), self.stubs[self.stubs.len() - 2].entry())
    }

    pub fn copy(&self, piece: usize) -> &Placed {
        self.copies[piece].as_ref().expect("routes lead only to pieces that are copied")
    }

    fn inside(&self, Place { piece, offset }: Place) -> u64 {
        self.copy(piece).address + u64::from(self.copy(piece).draft.offset_of(offset))
    }

    /// Where an exception that would land at an original address is to land.
    pub fn landing(&self, plan: &Plan, pad: u64) -> u64 {
        let pieces = &plan.module.pieces;
        let place = pieces.place(pad).filter(|place| pieces.list[place.piece].scan.starts_at(place.offset.into()));
        let copied =
            place.filter(|place| self.copies[place.piece].is_some() && self.landing_pads.binary_search(&pad).is_ok());
        copied.map_or(pad, |place| self.inside(place))
    }

    /// Builds the tables for indirect jumps, one after the other from `address`.
    pub fn translation_tables(&mut self, plan: &Plan, address: u64) -> Result<Vec<u8>, OutOfReach> {
        let step = plan.module.isa.instruction_alignment();
        let table_bytes = |translation: Translation| 4 * u64::from(translation.length / step);
        let mut end = address;
        for (translation, table) in &mut self.tables {
            *table = end;
            end += table_bytes(*translation);
        }
        let mut bytes = vec![0; (end - address) as usize];
        let parts = split(
            &mut bytes,
            self.tables
                .iter()
                .map(|&(translation, table)| ((table - address) as usize, table_bytes(translation) as usize)),
        );
        self.tables.par_iter().zip(parts).try_for_each(|(&(translation, _), table)| {
            let (piece, copy) = (translation.number as usize, self.copy(translation.number as usize));
            let scan = &plan.module.pieces.list[piece].scan;
            let distance = i32::try_from(copy.end().wrapping_sub(translation.address) as i64)
                .map_err(|_| OutOfReach)?
                - copy.draft.bytes.len() as i32;
            let mut shifts = &copy.draft.shifts[..];
            for (offset, entry) in (0..).step_by(step as usize).zip(table.as_chunks_mut().0) {
                while shifts.get(1).is_some_and(|&(from, _)| from <= offset) {
                    shifts = &shifts[1..];
                }
                // Where no instruction was seen to start, the original knows best.
                let to = if scan.starts_at(offset.into()) {
                    distance + (shifts[0].1 + offset - shifts[0].0) as i32
                } else {
                    offset as i32
                };
                *entry = to.to_le_bytes();
            }
            Ok(())
        })?;
        self.add_twins(&mut bytes, address)?;
        Ok(bytes)
    }

    fn add_twins(&mut self, bytes: &mut Vec<u8>, address: u64) -> Result<(), OutOfReach> {
        for index in 0..self.twins.len() {
            let cases = &self.twins[index].1;
            let start = bytes.len().next_multiple_of(cases.entry_bytes());
            bytes.resize(start, 0);
            for copy in cases.targets.iter().map(|&place| self.inside(place)) {
                let entry = if cases.relative { copy.wrapping_sub(cases.table) } else { copy };
                i32::try_from(entry as i64).map_err(|_| OutOfReach)?;
                bytes.extend_from_slice(&entry.to_le_bytes()[..cases.entry_bytes()]);
            }
            self.twins[index].2 = address + start as u64;
        }
        Ok(())
    }

    /// The finished code, from `start` to `end`. The translation tables must have their addresses.
    pub fn link(&self, plan: &Plan) -> Result<Vec<u8>, OutOfReach> {
        let resolve = |target| match target {
            Target::Original(address) => address,
            Target::Runtime(offset) => self.runtime + offset,
            Target::Entry(piece) => self.copy(piece as usize).entry(),
            Target::Shortcut(piece) => self.copy(piece as usize).first_entry(),
            Target::Inside(piece, offset) => self.inside(Place { piece: piece as usize, offset }),
            Target::Table(piece) => self.tables[self.tables.partition_point(|(table, _)| table.number < piece)].1,
            Target::Cases(piece, table) => {
                let wanted = (plan.module.functions.of_piece[piece as usize], table);
                self.twins[self.twins.partition_point(|(function, cases, _)| (Some(*function), cases.table) < wanted)].2
            }
            Target::Veneer(veneer) => self.veneers[veneer as usize].entry(),
            Target::Stub(stub) => self.stubs[stub as usize].entry(),
        };
        let mut placed: Vec<&Placed> =
            self.stubs.iter().chain(self.copies.iter().flatten()).chain(&self.veneers).collect();
        placed.sort_by_key(|placed| placed.address);
        let mut bytes = vec![0; (self.end - self.start) as usize];
        let parts = split(
            &mut bytes,
            placed.iter().map(|placed| ((placed.address - self.start) as usize, placed.draft.bytes.len())),
        );
        let isa = &*plan.module.isa;
        placed
            .par_iter()
            .zip(parts)
            .try_for_each(|(placed, out)| placed.draft.link(isa, placed.address, resolve, out))?;
        Ok(bytes)
    }
}

/// The wrappers of the finaliser, which will be stub number `first`, and of the start.
fn wrappers(plan: &Plan, router: &Router, first: u32) -> [Draft; 2] {
    let (binary, isa) = (plan.module.binary, &plan.module.isa);
    let next = |address: Option<u64>| address.map(|address| router.entry(address));
    match binary.kind {
        FileKind::StaticProgram => {
            [isa.wrapper(Wrapper::Unload, None), isa.wrapper(Wrapper::Start(first), next(Some(binary.entry)))]
        }
        _ => [isa.wrapper(Wrapper::Unload, next(binary.fini)), isa.wrapper(Wrapper::Load, next(binary.init))],
    }
}

/// The parts of `bytes` at ascending, disjoint offsets and lengths.
fn split(mut bytes: &mut [u8], parts: impl Iterator<Item = (usize, usize)>) -> Vec<&mut [u8]> {
    let mut done = 0;
    let part = |(offset, length)| {
        let (part, rest) = std::mem::take(&mut bytes)[offset - done..].split_at_mut(length);
        (bytes, done) = (rest, offset + length);
        part
    };
    parts.map(part).collect()
}
