//! Finds the code: from symbols and unwind entries, then from where the code found so far leads.

mod gaps;
mod search;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use instr_trampolines::{Code, Isa, Kind, Scan, Via};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::search::Search;
use super::pieces::{Edge, EdgeKind, Piece, Pieces};
use crate::input::{Binary, Kind as FileKind};
use crate::unwind::Unwind;

/// No real operand is this far from its instruction, and a copy could not reach it.
const FURTHEST_TARGET: u64 = 0x7000_0000;

/// Where compilers start functions.
const ALIGNMENT: u64 = 16;

/// Each start, with the furthest end that anything states for it.
type Starts = BTreeMap<u64, u64>;

/// Where a piece may lie.
struct Extent {
    range: Range<u64>,
    /// Nothing gives its size, so it ends where its control flow does.
    open: bool,
}

struct Finder<'a, 'b> {
    binary: &'a Binary<'a>,
    unwind: &'b Unwind<'a>,
    isa: &'b dyn Isa,
}

pub fn find_pieces<'a>(binary: &'a Binary<'a>, unwind: &Unwind<'a>, isa: &dyn Isa) -> Pieces<'a> {
    let finder = Finder { binary, unwind, isa };
    let main = finder.main();
    let mut starts = Starts::new();
    let stated = (binary.symbols.iter().map(|symbol| symbol.address..symbol.address.saturating_add(symbol.size)))
        .chain(unwind.entries.iter().map(|entry| entry.range.clone()))
        .chain(binary.entry_points.iter().chain(&main).map(|&address| address..address));
    for range in stated.filter(|range| finder.section_of(range.start).is_some()) {
        let end = starts.entry(range.start).or_default();
        *end = range.end.max(*end);
    }

    let mut pieces = Pieces::new(Search::new(&finder, starts).finish(), main);
    finder.add_second_decodings(&mut pieces);
    let edges: Vec<_> = (0..pieces.list.len()).into_par_iter().map(|index| edges(&pieces, index)).collect();
    pieces.list.iter_mut().zip(edges).for_each(|(piece, edges)| piece.edges = edges);
    pieces
}

fn edges(pieces: &Pieces, index: usize) -> Vec<Edge> {
    let (piece, mut seen) = (&pieces.list[index], FxHashSet::default());
    let is_own = |&(target, kind): &(u64, EdgeKind)| {
        kind != EdgeKind::Address && piece.scan.starts_at(target.wrapping_sub(piece.start()))
    };
    let targets = piece.targets().filter(|target| !piece.unexplained && !is_own(target) && seen.insert(*target));
    targets.filter_map(|(target, kind)| Some(Edge { to: pieces.place(target)?, kind })).collect()
}

impl<'a> Finder<'a, '_> {
    fn main(&self) -> Option<u64> {
        let entry = Some(self.binary.entry).filter(|_| self.binary.kind != FileKind::Library)?;
        match self.isa.main_function(Code { address: entry, bytes: self.binary.bytes_from(entry)? })? {
            Via::Address(address) => Some(address),
            Via::Slot(slot) => self.binary.word_at(slot),
        }
    }

    fn section_of(&self, address: u64) -> Option<&Range<u64>> {
        let code = &self.binary.code;
        code.get(code.partition_point(|range| range.end <= address)).filter(|range| range.contains(&address))
    }

    fn code(&self, range: Range<u64>) -> Code<'a> {
        let bytes = self.binary.bytes_from(range.start).unwrap_or_default();
        Code { address: range.start, bytes: &bytes[..bytes.len().min((range.end - range.start) as usize)] }
    }

    fn behind_veneer(&self, address: u64) -> Option<u64> {
        self.isa.veneer_target(Code { address, bytes: self.binary.bytes_from(address)? })
    }

    fn is_data(&self, address: u64) -> bool {
        let data = &self.binary.data_in_code;
        data.get(data.partition_point(|range| range.end <= address)).is_some_and(|range| range.contains(&address))
    }

    /// A branch that never runs may lead to the padding after a function.
    fn starts_code(&self, address: u64) -> bool {
        self.section_of(address).is_some_and(|section| {
            let first = self.isa.scan(self.code(address..section.end), &|_| true);
            !self.is_data(address)
                && !first.sites.iter().any(|site| matches!(site.kind, Kind::Padding | Kind::Trap | Kind::Undecodable))
        })
    }

    fn is_linkers_slot(&self, address: u64) -> bool {
        self.binary.slots.contains_key(&address) || self.binary.offset_table.contains(&address)
    }

    fn open_extent(&self, start: u64, starts: &Starts) -> Option<Extent> {
        let next = starts.range(start + 1..).next().map_or(u64::MAX, |(&next, _)| next);
        Some(Extent { range: start..next.min(self.section_of(start)?.end), open: true })
    }

    /// A start inside a stated range splits it.
    fn extents(&self, starts: &Starts) -> Vec<Extent> {
        let next_starts = starts.keys().skip(1).copied().chain([u64::MAX]);
        let mut covered = 0;
        let extent = |((&start, &end), next): ((&u64, &u64), u64)| {
            let limit = next.min(self.section_of(start)?.end);
            covered = end.max(covered);
            let open = covered <= start;
            Some(Extent { range: start..if open { limit } else { limit.min(covered) }, open })
        };
        starts.iter().zip(next_starts).filter_map(extent).collect()
    }

    fn read(&self, extent: &Extent) -> Piece<'a> {
        let code = self.code(extent.range.clone());
        if !extent.open {
            return self.piece(code, self.isa.scan(code, &|_| false));
        }
        // It goes on for as long as a branch leads further or a table may, but not past the end of a function.
        let (furthest, has_table) = (Cell::new(0), Cell::new(false));
        let flow_ends = |scan: &Scan| {
            scan.sites.last().filter(|site| site.end() == scan.length).is_some_and(|site| {
                match site.kind {
                    Kind::Branch | Kind::Jump if extent.range.contains(&site.target) => {
                        furthest.set(furthest.get().max(site.target))
                    }
                    Kind::JumpIndirect if !has_table.get() => {
                        has_table.set(scan.has(Kind::Reference) || !scan.facts.tables.is_empty())
                    }
                    _ => {}
                }
                let end = code.address + u64::from(scan.length);
                site.stops() && ((furthest.get() < end && !has_table.get()) || self.is_linkers_fill(end))
            })
        };
        self.piece(code, self.isa.scan(code, &flow_ends))
    }

    /// Linkers fill the room between functions with traps. Within a function, compilers use other padding.
    fn is_linkers_fill(&self, start: u64) -> bool {
        let room = self.code(start..start.next_multiple_of(ALIGNMENT));
        let is_trap = || {
            self.isa.scan(room, &|_| true).sites.first().is_some_and(|site| site.kind == Kind::Trap && site.length == 1)
        };
        room.bytes.len() > 1 && room.bytes.iter().all(|&byte| byte == room.bytes[0]) && is_trap()
    }

    fn piece(&self, code: Code<'a>, mut scan: Scan) -> Piece<'a> {
        let code = Code { bytes: &code.bytes[..scan.length as usize], ..code };
        for &(offset, slot) in scan.facts.likely_slots.iter().filter(|(_, slot)| self.binary.slots.contains_key(slot)) {
            let index = scan.sites.partition_point(|site| site.offset < offset);
            let site = &mut scan.sites[index];
            (site.kind, site.target) = (if site.calls() { Kind::CallSlot } else { Kind::JumpSlot }, slot);
        }
        for site in &mut scan.sites {
            if self.isa.branch_reach().is_some() && matches!(site.kind, Kind::Call | Kind::Jump) {
                site.target = self.behind_veneer(site.target).unwrap_or(site.target);
            }
            // Instructions of any length may straddle the edge of data.
            if self.isa.instruction_alignment() > 1 && self.is_data(code.address + u64::from(site.offset)) {
                site.kind = Kind::Trap;
            }
            if (site.via().is_some() || site.kind == Kind::Reference)
                && site.target.wrapping_sub(code.address).wrapping_add(FURTHEST_TARGET) > 2 * FURTHEST_TARGET
            {
                site.kind = Kind::Undecodable;
            }
        }
        // A slot of the program's own may hold a label: a variable, or a jump table with a constant index.
        for site in &mut scan.sites {
            if site.kind == Kind::JumpSlot && !self.is_linkers_slot(site.target) {
                site.kind = Kind::JumpIndirect;
            }
        }
        let unwind_entry = self.unwind.entry_at(code.address);
        let mut rows = unwind_entry.and_then(|entry| self.unwind.rows(entry).ok()).unwrap_or_default();
        rows.truncate(rows.partition_point(|row| row.address < code.address + u64::from(scan.length)));
        rows.drain(..rows.partition_point(|row| row.address <= code.address).saturating_sub(1));
        // A large program has millions of both.
        (scan.sites, rows) = (scan.sites.to_vec(), rows.to_vec());
        let symbol = self.binary.symbols.binary_search_by_key(&code.address, |symbol| symbol.address).ok();
        Piece { code, scan, symbol, unwind_entry, rows, host: None, unexplained: false, edges: Vec::new() }
    }

    /// Data among the code, or a jump over a prefix, makes some branch land inside what was taken for an instruction.
    fn add_second_decodings(&self, pieces: &mut Pieces<'a>) {
        let mut examined = 0;
        while examined < pieces.list.len() {
            let misaligned = |index: usize| {
                let (pieces, piece) = (&*pieces, &pieces.list[index]);
                let branches = piece.targets().filter(|&(_, kind)| kind != EdgeKind::Address && !piece.unexplained);
                branches.map(|(target, _)| target).filter(move |&target| pieces.instruction(target, index).is_none())
            };
            let targets: Vec<u64> = (examined..pieces.list.len()).into_par_iter().flat_map_iter(misaligned).collect();
            examined = pieces.list.len();
            for target in targets {
                let Some(place) = pieces.place(target).filter(|place| place.offset != 0) else { continue };
                let host = &pieces.list[place.piece];
                let rejoins = |scan: &Scan| {
                    host.scan.starts_at(u64::from(place.offset + scan.length))
                        || scan.sites.last().is_some_and(|site| site.stops())
                };
                let code = host.code_from(place.offset);
                let piece = Piece { host: Some(place.piece), ..self.piece(code, self.isa.scan(code, &rejoins)) };
                pieces.add_hosted(piece);
            }
        }
    }
}
