//! Finds room at each measured function's original entry for a jump to its copy.
//!
//! The rest of the original stays intact, so control that gets there in an unforeseen way still runs correctly.

use std::collections::BTreeMap;
use std::ops::Range;

use instr_trampolines::{Code, Kind, OutOfReach};

use super::Module;
use super::pieces::{Piece, Place};
use super::selection::{Choice, Selection};

/// Bytes to replace with a jump.
pub struct Patch {
    pub room: Range<u64>,
    pub to: Destination,
}

pub enum Destination {
    /// The entry of this piece's copy.
    Copy(usize),
    /// Another patch, in padding that a short jump can reach.
    Hop(u64),
}

pub struct Patches {
    pub list: Vec<Patch>,
    /// For each function: it has no patch, and something may call the original.
    pub misses_calls: Vec<bool>,
}

/// What is known about the ways into a function's head.
#[derive(Clone, Default)]
struct Uses {
    /// Offsets that code other than the function's own copy uses.
    foreign: Vec<u32>,
    /// Code that is not copied calls or jumps to the entry, or the address is taken.
    original_is_entered: bool,
}

impl Patches {
    pub fn place(module: &Module, selection: &Selection) -> Self {
        let [short, long] = module.isa.jump_forms();
        let long = if module.isa.branch_reach() == Some(short.reach) && !module.needs_veneers() { short } else { long };
        let uses = uses(module, selection);
        let mut padding = Padding::find(module);
        let mut patches = Self { list: Vec::new(), misses_calls: vec![false; uses.len()] };

        // The start of the room, and how long a jump fits before the first offset that something else needs.
        let room = |function: usize, padding: &Padding, spare_own_loops: bool| {
            let head = &module.pieces.list[module.functions.list[function].head];
            let mark = module.isa.landing_mark(head.code).len() as u32;
            let own = own_targets(head).filter(|_| spare_own_loops);
            let needed = own.chain(uses[function].foreign.iter().copied()).filter(|&offset| offset > mark).min();
            let end = needed.map_or(padding.end_after(head), |offset| head.start() + u64::from(offset));
            head.start() + u64::from(mark)..end
        };
        let fits = |room: &Range<u64>, bytes| room.end >= room.start + bytes;
        let mut cramped = Vec::new();
        for &function in &selection.measured {
            let room = room(function, &padding, true);
            let form = if fits(&room, long.bytes) { long } else { short };
            if fits(&room, form.bytes) {
                padding.take_start(room.start..room.start + form.bytes);
            }
            if fits(&room, long.bytes) {
                let to = Destination::Copy(module.functions.list[function].head);
                patches.list.push(Patch { room: room.start..room.start + long.bytes, to });
            } else {
                cramped.push((function, room));
            }
        }
        for (function, small) in cramped {
            let to = Destination::Copy(module.functions.list[function].head);
            if let Some(hop) =
                fits(&small, short.bytes).then(|| padding.take_near(small.start, short.reach, long.bytes)).flatten()
            {
                patches
                    .list
                    .push(Patch { room: small.start..small.start + short.bytes, to: Destination::Hop(hop.start) });
                patches.list.push(Patch { room: hop, to });
                continue;
            }
            // With no other way into the original's body, its own loops cannot run.
            let head = &module.pieces.list[module.functions.list[function].head];
            let sealed = uses[function].foreign.is_empty() && !head.scan.has(Kind::Undecodable);
            let whole = room(function, &padding, false).start..head.range().end;
            if sealed && fits(&whole, long.bytes) {
                patches.list.push(Patch { room: whole.start..whole.start + long.bytes, to });
            } else {
                patches.misses_calls[function] = uses[function].original_is_entered;
            }
        }
        patches
    }

    pub fn encode(&self, module: &Module, entry_of: impl Fn(usize) -> u64) -> Result<Vec<(u64, Vec<u8>)>, OutOfReach> {
        let encode = |Patch { room, to }: &Patch| {
            let to = match *to {
                Destination::Copy(piece) => entry_of(piece),
                Destination::Hop(address) => address,
            };
            Ok((room.start, module.isa.patch(room.start, to, room.end - room.start)?))
        };
        let new_mark = |head: &Piece| {
            let mark = module.isa.landing_mark(head.code);
            (!head.code.bytes.starts_with(mark)).then(|| Ok((head.start(), mark.to_vec())))
        };
        let heads = self.list.iter().filter_map(|patch| match patch.to {
            Destination::Copy(piece) => Some(&module.pieces.list[piece]),
            Destination::Hop(_) => None,
        });
        self.list.iter().map(encode).chain(heads.filter_map(new_mark)).collect()
    }
}

/// The offsets that the piece's own branches lead to.
fn own_targets<'p>(piece: &'p Piece) -> impl Iterator<Item = u32> + 'p {
    let inside = piece.targets().map(|(target, _)| target).filter(|target| piece.range().contains(target));
    inside.map(|target| (target - piece.start()) as u32)
}

fn uses(module: &Module, selection: &Selection) -> Vec<Uses> {
    let Module { binary, pieces, functions, .. } = module;
    let mut uses = vec![Uses::default(); functions.list.len()];
    let mut note = |place: Place, from_copy: bool| {
        let host = pieces.list[place.piece].host.unwrap_or(place.piece);
        let Some(function) = functions.entered_at(Place { piece: host, offset: 0 }) else { return };
        match (pieces.address(place) - pieces.list[host].start()) as u32 {
            0 => uses[function].original_is_entered |= !from_copy,
            offset => uses[function].foreign.push(offset),
        }
    };
    for (index, piece) in pieces.list.iter().enumerate() {
        let measured =
            functions.of_piece[index].is_some_and(|own| matches!(selection.choices[own], Choice::Measured(_)));
        piece.edges.iter().for_each(|edge| note(edge.to, measured && edge.is_flow()));
    }
    functions.list.iter().flat_map(|function| &function.likely_targets).for_each(|&place| note(place, true));
    let pointed_at = binary.code_pointers.iter().chain(&binary.entry_points).chain(&pieces.main);
    let data = binary.data_in_code.iter().map(|data| &data.start);
    pointed_at.chain(data).filter_map(|&address| pieces.place(address)).for_each(|place| note(place, false));
    for (function, uses) in functions.list.iter().zip(&mut uses) {
        let exported = pieces.list[function.head].symbol.is_some_and(|symbol| binary.symbols[symbol].exported);
        // Without relocations, any word could be the function's address.
        uses.original_is_entered |= exported || !binary.position_independent;
    }
    uses
}

/// Filler between functions, which nothing runs: the end of each stretch, by its start.
struct Padding(BTreeMap<u64, u64>);

impl Padding {
    fn find(module: &Module) -> Self {
        let (pieces, mut stretches) = (module.pieces.disjoint(), Vec::new());
        let ends = pieces.iter().skip(1).map(Piece::start).chain([u64::MAX]);
        for (piece, next) in
            pieces.iter().zip(ends).filter(|(piece, _)| !piece.unexplained && !piece.scan.falls_through())
        {
            let start = piece.range().end;
            let section = module.binary.code.iter().find(|section| section.contains(&start));
            let bytes = module.binary.bytes_from(start).unwrap_or_default();
            let length = section.map_or(0, |section| section.end.min(next) - start).min(bytes.len() as u64);
            let gap = module.isa.scan(Code { address: start, bytes: &bytes[..length as usize] }, &|_| false);
            let filler = gap.sites.iter().filter(|site| matches!(site.kind, Kind::Padding | Kind::Trap));
            if length > 0 && filler.map(|site| u64::from(site.length)).sum::<u64>() == length {
                stretches.push((start, start + length));
            }
        }
        // A literal that is zero looks like filler.
        let mut padding = BTreeMap::from_iter(stretches);
        let sites = pieces.iter().flat_map(|piece| &piece.scan.sites);
        let data = sites.filter(|site| site.kind == Kind::Reference).map(|site| site.target);
        let code_end = module.binary.code.last().map_or(0, |last| last.end);
        let data = data.filter(|&address| address <= code_end);
        for address in data.chain(module.binary.data_in_code.iter().map(|data| data.start)) {
            if let Some((_, end)) = padding.range_mut(..=address).next_back() {
                *end = address.min(*end);
            }
        }
        Self(padding)
    }

    fn end_after(&self, piece: &Piece) -> u64 {
        self.0.get(&piece.range().end).copied().unwrap_or(piece.range().end)
    }

    /// Gives up whatever part of a stretch a patch runs into.
    fn take_start(&mut self, patch: Range<u64>) {
        if let Some((&start, &end)) = self.0.range(patch.clone()).next() {
            self.0.remove(&start);
            self.0.extend((patch.end < end).then_some((patch.end, end)));
        }
    }

    fn take_near(&mut self, address: u64, reach: u64, bytes: u64) -> Option<Range<u64>> {
        let mut near = self.0.range(address.saturating_sub(reach)..address.saturating_add(reach));
        let start = *near.find(|&(start, end)| end - start >= bytes)?.0;
        self.take_start(start..start + bytes);
        Some(start..start + bytes)
    }
}
