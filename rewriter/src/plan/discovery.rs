//! Finds the code: from symbols and unwind entries, then from where the code found so far leads.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use instr_trampolines::{Code, Isa, Kind, Scan, Via};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::{Edge, EdgeKind, Piece, Pieces};
use crate::input::{Binary, Kind as FileKind};
use crate::unwind::Unwind;

/// No real operand is this far from its instruction, and a copy could not reach it.
const FURTHEST_TARGET: u64 = 0x7000_0000;

/// Where compilers start functions.
const ALIGNMENT: u64 = 16;
/// Data hits a function's start with a shorter one by chance.
const LONG_BRANCH: u8 = 4;

/// Where a piece may lie.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Extent {
    range: Range<u64>,
    /// Nothing gives its size, so it ends where its control flow does.
    open: bool,
}

struct Finder<'a, 'b> {
    binary: &'a Binary<'a>,
    unwind: &'b Unwind<'a>,
    isa: &'b dyn Isa,
    offset_table: Range<u64>,
}

pub fn find_pieces<'a>(binary: &'a Binary<'a>, unwind: &Unwind<'a>, isa: &dyn Isa) -> Pieces<'a> {
    let finder = Finder { binary, unwind, isa, offset_table: binary.section(".got").unwrap_or_default() };
    let main = finder.main();
    // Each start, with the furthest end that anything states for it.
    let mut starts: BTreeMap<u64, u64> = BTreeMap::new();
    let stated = (binary.symbols.iter().map(|symbol| symbol.address..symbol.address.saturating_add(symbol.size)))
        .chain(unwind.entries.iter().map(|entry| entry.range.clone()))
        .chain(binary.entry_points.iter().chain(&main).map(|&address| address..address));
    for range in stated.filter(|range| finder.section_of(range.start).is_some()) {
        let end = starts.entry(range.start).or_default();
        *end = range.end.max(*end);
    }

    let mut known: FxHashMap<Extent, Piece> = FxHashMap::default();
    let mut pieces = loop {
        let extents = finder.extents(&starts);
        let fresh: Vec<_> = extents.par_iter().filter(|extent| !known.contains_key(extent)).collect();
        let fresh: Vec<_> = fresh.into_par_iter().map(|extent| (extent.clone(), finder.read(extent))).collect();
        let unsized_code = Unsized::new(&extents);
        let leads = |(_, piece): &(_, Piece)| -> Vec<u64> {
            let elsewhere = |&(target, kind): &(u64, EdgeKind)| match kind {
                EdgeKind::Address => false,
                _ => !piece.range().contains(&target) && unsized_code.holds(target),
            };
            piece.targets().filter(elsewhere).map(|(target, _)| target).collect()
        };
        let mut targets: Vec<u64> = fresh.par_iter().flat_map_iter(leads).collect();
        known.extend(fresh);
        targets.retain(|&target| !starts.contains_key(&target) && finder.starts_code(target));
        if targets.is_empty() {
            targets = finder.pointed_at(&Vec::from_iter(extents.iter().map(|extent| &known[extent])), &starts);
        }
        if targets.is_empty() {
            let mut list: Vec<_> = extents.iter().filter_map(|extent| known.remove(extent)).collect();
            let unexplained = finder.unexplained(&list);
            targets = unexplained.par_iter().flat_map_iter(|gap| finder.functions_in(gap.range(), &starts)).collect();
            if targets.is_empty() {
                list.extend(unexplained);
                list.sort_by_key(Piece::start);
                break Pieces::new(list, main);
            }
            known.extend(extents.into_iter().zip(list));
        }
        starts.extend(targets.into_iter().map(|target| (target, target)));
    };
    finder.add_second_decodings(&mut pieces);
    let edges: Vec<_> = (0..pieces.list.len()).into_par_iter().map(|index| edges(&pieces, index)).collect();
    pieces.list.iter_mut().zip(edges).for_each(|(piece, edges)| piece.edges = edges);
    pieces
}

/// The addresses that no stated size covers.
struct Unsized(Vec<Range<u64>>);

impl Unsized {
    fn new(extents: &[Extent]) -> Self {
        Self(extents.iter().filter(|extent| !extent.open).map(|extent| extent.range.clone()).collect())
    }

    fn holds(&self, address: u64) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= address)).is_none_or(|range| range.start > address)
    }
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
        self.binary.slots.contains_key(&address) || self.offset_table.contains(&address)
    }

    /// Whether something whose address is taken is a function rather than a table: no data decodes as a call of
    /// just the address at which a known function starts, or as a flow that ends just where a function's padding does.
    fn is_proven_code(&self, address: u64, starts: &BTreeMap<u64, u64>) -> bool {
        let Some(section) = self.section_of(address) else { return false };
        let end = starts.range(address..).next().map_or(section.end, |(&next, _)| next.min(section.end));
        let piece = self.read(&Extent { range: address..end, open: true });
        let is_known =
            |target: &u64| starts.contains_key(target) || self.binary.plt.iter().any(|plt| plt.contains(target));
        let calls_known = piece.scan.sites.iter().any(|site| {
            matches!(site.kind, Kind::Call | Kind::Jump) && is_known(&site.target) && site.length >= LONG_BRANCH
                || matches!(site.kind, Kind::CallSlot | Kind::JumpSlot) && self.is_linkers_slot(site.target)
        });
        (calls_known || !self.isa.landing_mark(piece.code).is_empty() || self.is_padded_function(&piece, end))
            && !piece.scan.has(Kind::Undecodable)
    }

    /// Whether the piece starts aligned, branches only to its own instructions, and is followed by padding up to the
    /// next boundary. A table of whole vectors has no such padding.
    fn is_padded_function(&self, piece: &Piece, limit: u64) -> bool {
        let (range, scan) = (piece.range(), &piece.scan);
        let gap = range.end..range.end.next_multiple_of(ALIGNMENT);
        let mut targets = scan.sites.iter().filter_map(|site| site.jump_target());
        range.start.is_multiple_of(ALIGNMENT)
            && !gap.is_empty()
            && gap.end <= limit
            && scan.sites.iter().any(|site| matches!(site.kind, Kind::Return | Kind::JumpIndirect))
            && targets.all(|target| scan.starts_at(target.wrapping_sub(range.start)))
            && self.is_padding(gap)
    }

    /// Walks a gap that nothing is known to lead to, from one aligned stretch of code to the next. Relative tables of
    /// methods lead to such functions, and a linker leaves unused ones in.
    fn functions_in(&self, gap: Range<u64>, starts: &BTreeMap<u64, u64>) -> Vec<u64> {
        let (mut found, mut address) = (Vec::new(), gap.start);
        while address < gap.end && address.is_multiple_of(ALIGNMENT) && self.starts_code(address) {
            let piece = self.read(&Extent { range: address..gap.end, open: true });
            if piece.scan.has(Kind::Undecodable) || piece.scan.length == 0 {
                break;
            }
            found.extend((!starts.contains_key(&address) && self.is_proven_code(address, starts)).then_some(address));
            address = piece.range().end.next_multiple_of(ALIGNMENT);
            if !self.is_padding(piece.range().end..address) {
                break;
            }
        }
        found
    }

    fn is_padding(&self, range: Range<u64>) -> bool {
        let sites = self.isa.scan(self.code(range.clone()), &|_| false).sites;
        let fillers = sites.iter().filter(|site| matches!(site.kind, Kind::Padding | Kind::Trap));
        fillers.map(|site| u64::from(site.length)).sum::<u64>() == range.end - range.start
    }

    /// The functions between the pieces that only pointers lead to.
    fn pointed_at(&self, pieces: &[&Piece], starts: &BTreeMap<u64, u64>) -> Vec<u64> {
        let in_no_piece = |address: &u64| {
            let before = pieces[..pieces.partition_point(|piece| piece.start() <= *address)].last();
            self.section_of(*address).is_some() && before.is_none_or(|piece| !piece.range().contains(address))
        };
        let sites = pieces.par_iter().flat_map_iter(|piece| &piece.scan.sites);
        let leads = sites.filter_map(|site| match site.kind {
            Kind::Reference => Some((site.target, false)),
            Kind::CallSlot | Kind::JumpSlot => Some((self.binary.constant_word_at(site.target)?, true)),
            _ => None,
        });
        let leads = leads.chain(self.binary.code_pointers.par_iter().map(|&address| (address, false)));
        let mut leads: Vec<_> = leads.filter(|(address, _)| in_no_piece(address)).collect();
        leads.sort_unstable();
        leads.dedup();
        leads.retain(|&(address, called)| {
            !starts.contains_key(&address) && (called || self.is_proven_code(address, starts))
        });
        leads.into_iter().map(|(address, _)| address).filter(|&address| self.starts_code(address)).collect()
    }

    /// A start inside a stated range splits it.
    fn extents(&self, starts: &BTreeMap<u64, u64>) -> Vec<Extent> {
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
        // It goes on for as long as a branch leads further, or a table may.
        let furthest = Cell::new(0);
        let flow_ends = |scan: &Scan| {
            scan.sites.last().filter(|site| site.end() == scan.length).is_some_and(|site| {
                match site.kind {
                    Kind::Branch | Kind::Jump if extent.range.contains(&site.target) => {
                        furthest.set(furthest.get().max(site.target))
                    }
                    Kind::JumpIndirect
                        if scan.sites.iter().any(|site| site.kind == Kind::Reference)
                            || !scan.facts.tables.is_empty() =>
                    {
                        furthest.set(u64::MAX);
                    }
                    _ => {}
                }
                site.stops() && furthest.get() < code.address + u64::from(scan.length)
            })
        };
        self.piece(code, self.isa.scan(code, &flow_ends))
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

    /// What lies between the pieces and is more than padding, so that the summary can own up to it.
    fn unexplained(&self, pieces: &[Piece]) -> Vec<Piece<'a>> {
        let mut taken: Vec<_> =
            pieces.iter().map(Piece::range).chain(self.binary.data_in_code.iter().cloned()).collect();
        taken.extend(
            self.binary.code.iter().flat_map(|section| [section.start..section.start, section.end..section.end]),
        );
        taken.sort_by_key(|range| (range.start, range.end));
        let mut end = 0;
        let gaps = taken.iter().map(|range| {
            let gap = end..range.start;
            end = end.max(range.end);
            gap
        });
        let gaps: Vec<_> = gaps.filter(|gap| !gap.is_empty() && self.section_of(gap.start).is_some()).collect();
        let examine = |gap: Range<u64>| {
            let scan = self.isa.scan(self.code(gap.clone()), &|_| false);
            let is_filler = |kind| matches!(kind, Kind::Padding | Kind::Trap);
            let filler = scan
                .sites
                .iter()
                .fold(0, |end, site| if site.offset == end && is_filler(site.kind) { site.end() } else { end });
            let code = self.code(gap.start + u64::from(filler)..gap.end);
            // A linker starts a group of veneers with a jump over them.
            let mut kinds = scan.sites.iter().filter(|site| site.offset >= filler).map(|site| site.kind);
            let is_veneers = self.isa.branch_reach().is_some()
                && [kinds.next(), kinds.next()] == [Kind::Jump, Kind::Padding].map(Some);
            let returns = scan.has(Kind::Return) || (scan.has(Kind::Jump) && !is_veneers);
            returns.then(|| Piece { unexplained: true, ..self.piece(code, self.isa.scan(code, &|_| false)) })
        };
        gaps.into_par_iter().filter_map(examine).collect()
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
