//! Groups pieces into functions. A piece that is entered in mid-function, such as a `.cold` part, is no function.

use instr_trampolines::{Isa, Kind, Scan, Site};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::block_sections::BlockSections;
use super::jump_tables;
use super::pieces::{Edge, EdgeKind, Piece, Pieces, Place};
use crate::input::{Binary, names};
use crate::unwind::Unwind;

pub struct Function {
    /// The piece that calls enter.
    pub head: usize,
    /// All its pieces, the head first.
    pub pieces: Vec<usize>,
    /// Where its indirect jumps are likely to land.
    pub likely_targets: Vec<Place>,
}

impl Function {
    pub fn size(&self, pieces: &Pieces) -> u64 {
        pieces.list[self.head].scan.length.into()
    }

    pub fn parts<'p, 'a>(&self, pieces: &'p Pieces<'a>) -> impl Iterator<Item = &'p Piece<'a>> {
        self.pieces.iter().map(|&piece| &pieces.list[piece])
    }

    pub fn any_scan(&self, pieces: &Pieces, test: impl Fn(&Scan) -> bool) -> bool {
        self.parts(pieces).any(|piece| test(&piece.scan))
    }
}

pub struct Functions {
    /// In order of address.
    pub list: Vec<Function>,
    /// For each piece, its function, if one is known.
    pub of_piece: Vec<Option<usize>>,
}

/// How other code gets to a piece.
#[derive(Clone, Default)]
struct Arrivals {
    /// Its start is called, or its address is taken.
    as_function: bool,
    /// Jumps alone lead here from code that keeps data below the stack pointer.
    with_red_zone: bool,
    /// The pieces that jump to it, and whether in a way that no tail call from GCC does.
    jumps: Vec<(usize, bool)>,
}

impl Functions {
    pub fn group(binary: &Binary, unwind: &Unwind, pieces: &Pieces, isa: &dyn Isa) -> Self {
        // Compilers write a cold part's unwind entry straight after its function's.
        let position = |piece: &Piece| {
            piece
                .unwind_entry
                .map(|entry| &unwind.entries[entry])
                .filter(|entry| entry.range.start == piece.start())
                .map(|entry| entry.position)
        };
        let mut by_position: Vec<(usize, usize)> =
            pieces.disjoint().iter().enumerate().filter_map(|(index, piece)| Some((position(piece)?, index))).collect();
        by_position.sort_unstable();
        let ordered: Vec<usize> = by_position.into_iter().map(|(_, piece)| piece).collect();
        let blocks = BlockSections::find(binary, unwind, pieces, &ordered);
        let follower: FxHashMap<usize, usize> = ordered.windows(2).map(|pair| (pair[0], pair[1])).collect();
        let leader: FxHashMap<usize, usize> = follower.iter().map(|(&first, &second)| (second, first)).collect();

        let likely_targets =
            |index| jump_tables::likely_targets(binary, pieces, &blocks, index, follower.get(&index).copied());
        let mut likely: Vec<Vec<Place>> = (0..pieces.list.len()).into_par_iter().map(likely_targets).collect();
        let arrivals = arrivals(binary, pieces, &likely);
        let grouping = Grouping { binary, unwind, pieces, isa, leader, blocks, arrivals };
        let parents: Vec<_> = (0..pieces.list.len()).into_par_iter().map(|index| grouping.parent(index)).collect();

        let mut functions = Self { list: Vec::new(), of_piece: vec![None; pieces.list.len()] };
        for head in (0..parents.len()).filter(|&index| parents[index] == Parent::Itself) {
            functions.of_piece[head] = Some(functions.list.len());
            functions.list.push(Function { head, pieces: vec![head], likely_targets: Vec::new() });
        }
        for (index, likely) in likely.iter_mut().enumerate() {
            const DEEPEST: usize = 64;
            let above = |&piece: &usize| if let Parent::Piece(parent) = parents[piece] { Some(parent) } else { None };
            let head =
                std::iter::successors(Some(index), above).take(DEEPEST).find(|&up| parents[up] == Parent::Itself);
            let Some(function) = head.and_then(|head| functions.of_piece[head]) else { continue };
            functions.of_piece[index] = Some(function);
            functions.list[function].pieces.extend((head != Some(index)).then_some(index));
            functions.list[function].likely_targets.append(likely);
        }
        functions
    }

    /// The function that starts at the place, if one does.
    pub fn entered_at(&self, place: Place) -> Option<usize> {
        self.of_piece[place.piece].filter(|&function| place.offset == 0 && self.list[function].head == place.piece)
    }
}

fn arrivals(binary: &Binary, pieces: &Pieces, likely: &[Vec<Place>]) -> Vec<Arrivals> {
    let mut arrivals = vec![Arrivals::default(); pieces.list.len()];
    let pointed_at = binary.code_pointers.iter().chain(&binary.entry_points).chain(&pieces.main);
    for place in pointed_at.filter_map(|&address| pieces.place(address)).filter(|place| place.offset == 0) {
        arrivals[place.piece].as_function = true;
    }
    for (from, piece) in pieces.list.iter().enumerate() {
        for edge in piece.edges.iter().filter(|edge| edge.to.piece != from) {
            let to = &mut arrivals[edge.to.piece];
            match edge.kind {
                EdgeKind::Call | EdgeKind::Address => to.as_function |= edge.to.offset == 0,
                EdgeKind::Jump | EdgeKind::Branch => {
                    to.jumps.push((from, edge.kind == EdgeKind::Branch || edge.to.offset != 0))
                }
            }
        }
    }
    for (from, targets) in likely.iter().enumerate() {
        for target in targets.iter().filter(|target| target.piece != from) {
            // The address is a label's, in a table.
            arrivals[target.piece].as_function &= binary.code_pointers.binary_search(&pieces.address(*target)).is_err();
            arrivals[target.piece].jumps.push((from, true));
        }
    }
    let mut pending: Vec<_> = pieces.list.iter().filter(|piece| piece.scan.facts.below_stack_pointer > 0).collect();
    while let Some(piece) = pending.pop() {
        for to in piece.edges.iter().filter(|edge| edge.is_jump()).map(|edge| edge.to.piece) {
            if !arrivals[to].as_function && !std::mem::replace(&mut arrivals[to].with_red_zone, true) {
                pending.push(&pieces.list[to]);
            }
        }
    }
    arrivals
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Parent {
    Itself,
    Piece(usize),
    Unknown,
}

struct Grouping<'g, 'a> {
    binary: &'g Binary<'a>,
    unwind: &'g Unwind<'a>,
    pieces: &'g Pieces<'a>,
    isa: &'g dyn Isa,
    /// The piece whose unwind entry comes before a piece's.
    leader: FxHashMap<usize, usize>,
    blocks: BlockSections,
    arrivals: Vec<Arrivals>,
}

impl Grouping<'_, '_> {
    fn parent(&self, index: usize) -> Parent {
        let (piece, arrivals) = (&self.pieces.list[index], &self.arrivals[index]);
        if let Some(host) = piece.host {
            return Parent::Piece(host);
        }
        // The entry of a signal trampoline starts a byte early, in the padding after some other function.
        if piece.unwind_entry.is_some_and(|entry| self.unwind.entries[entry].signal_frame) {
            return if piece.scan.facts.system_call { Parent::Itself } else { Parent::Unknown };
        }
        if self.isa.veneer_target(piece.code).is_some() {
            return Parent::Unknown;
        }
        if let Some(patched) = self.patched_by_linker(index) {
            return Parent::Piece(patched);
        }
        if let Some(first) = self.blocks.first_piece(index) {
            // A linker may have moved the unwind entry of a cold part away from its function's.
            let mut jumpers = arrivals.jumps.iter().map(|&(from, _)| from);
            let is_in_place = jumpers.clone().any(|from| self.blocks.are_together(from, index));
            return Parent::Piece(jumpers.next().filter(|_| !is_in_place).unwrap_or(first));
        }
        let leader = self.leader.get(&index).copied();
        let name = piece.symbol.map(|symbol| &*self.binary.symbols[symbol].names[0]);
        let is_bare_label = piece.symbol.is_some_and(|symbol| self.binary.symbols[symbol].size == 0);
        let is_part = match name {
            _ if piece.unexplained => false,
            _ if !piece.frame_is_empty(0, self.isa.call_push()) => !(name.is_some() && arrivals.as_function),
            Some(name) => names::is_part(name) || (arrivals.with_red_zone && is_bare_label),
            None => !arrivals.as_function && (self.is_inside_symbol(piece) || self.is_cold_part(index, leader)),
        };
        if !is_part {
            return Parent::Itself;
        }
        let mut jumpers = arrivals.jumps.iter().map(|&(from, _)| from);
        let jumper = jumpers.clone().find(|&from| Some(from) == leader).or_else(|| jumpers.next());
        jumper.or(leader).map_or(Parent::Unknown, Parent::Piece)
    }

    /// To avoid a processor's erratum, a linker moves an instruction out of its function, and jumps there and back.
    fn patched_by_linker(&self, index: usize) -> Option<usize> {
        let (piece, arrivals) = (&self.pieces.list[index], &self.arrivals[index]);
        let &[(from, _)] = &arrivals.jumps[..] else { return None };
        let back = piece.scan.last_site().filter(|_| piece.unwind_entry.is_none())?.jump_target()?;
        let host = &self.pieces.list[from];
        let leads_here =
            |site: &Site| site.jump_target() == Some(piece.start()) && host.start() + u64::from(site.end()) == back;
        (host.range().contains(&back) && host.scan.sites.iter().any(leads_here)).then_some(from)
    }

    fn is_inside_symbol(&self, piece: &Piece) -> bool {
        let symbols = &self.binary.symbols;
        let before = symbols[..symbols.partition_point(|symbol| symbol.address < piece.start())].last();
        before.is_some_and(|symbol| piece.start() - symbol.address < symbol.size)
    }

    /// Tells an unnamed cold part with no frame from a function that is only ever tail-called.
    fn is_cold_part(&self, index: usize, leader: Option<usize>) -> bool {
        let (piece, jumps) = (&self.pieces.list[index], &self.arrivals[index].jumps);
        // Taking a function for a part loses its count, but an entry probe in mid-function can destroy data.
        let may_lead_to_data = piece.scan.facts.below_stack_pointer > 0
            || piece.scan.has(Kind::JumpIndirect)
            || piece.edges.iter().any(Edge::is_jump);
        if piece.unwind_entry.is_none() || (self.arrivals[index].with_red_zone && may_lead_to_data) {
            return true;
        }
        let Some(leader) = leader.filter(|&leader| leader + 1 != index) else { return false };
        let jumps_back =
            piece.edges.iter().any(|edge| edge.is_jump() && edge.to.piece == leader && edge.to.offset != 0);
        jumps.iter().all(|&(from, _)| from == leader) && (jumps_back || jumps.iter().any(|&(_, unusual)| unusual))
    }
}
