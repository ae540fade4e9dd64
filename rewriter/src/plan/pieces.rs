//! Stretches of code that are decoded and copied as a whole. A function has one or more.

use std::ops::Range;

use instr_trampolines::{Code, Kind, Scan};
use rustc_hash::FxHashMap;

use crate::unwind::{Cfa, Row, Saved};

pub struct Piece<'a> {
    pub code: Code<'a>,
    pub scan: Scan,
    /// An index into the binary's symbols.
    pub symbol: Option<usize>,
    /// An index into the unwind entries.
    pub unwind_entry: Option<usize>,
    /// The states of the frame. The first is the one at the start; there are none without an unwind entry.
    pub rows: Vec<Row>,
    /// For a second decoding of some bytes, from a branch into the middle of an instruction: the piece that has them.
    pub host: Option<usize>,
    /// Nothing is known to lead here, so it may be data.
    pub unexplained: bool,
    /// What it refers to in other pieces, its fall-through included, each once.
    pub edges: Vec<Edge>,
}

/// A reference from one piece to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge {
    pub to: Place,
    pub kind: EdgeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum EdgeKind {
    Call,
    Jump,
    Branch,
    Address,
}

impl Edge {
    pub fn is_jump(&self) -> bool {
        matches!(self.kind, EdgeKind::Jump | EdgeKind::Branch)
    }

    /// Whether control goes along it.
    pub fn is_flow(&self) -> bool {
        self.kind != EdgeKind::Address
    }
}

/// A byte in a piece.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub piece: usize,
    pub offset: u32,
}

impl<'a> Piece<'a> {
    pub fn start(&self) -> u64 {
        self.code.address
    }

    pub fn range(&self) -> Range<u64> {
        self.start()..self.start() + u64::from(self.scan.length)
    }

    pub fn code_from(&self, offset: u32) -> Code<'a> {
        Code { address: self.start() + u64::from(offset), bytes: &self.code.bytes[offset as usize..] }
    }

    /// Whether the stack at an offset is as it was just after a call. Without unwind rows, it may be.
    pub fn frame_is_empty(&self, offset: u32, call_push: u64) -> bool {
        let address = self.start() + u64::from(offset);
        self.rows
            .iter()
            .rfind(|row| row.address <= address)
            .is_none_or(|row| row.return_address == Saved::Undefined || row.cfa == Cfa::StackPointer(call_push as i32))
    }

    /// The addresses that it calls, jumps to or takes.
    pub fn targets(&self) -> impl Iterator<Item = (u64, EdgeKind)> {
        let sites = self.scan.sites.iter().filter_map(|site| match site.kind {
            Kind::Call => Some((site.target, EdgeKind::Call)),
            Kind::Jump => Some((site.target, EdgeKind::Jump)),
            Kind::Branch => Some((site.target, EdgeKind::Branch)),
            Kind::Reference => Some((site.target, EdgeKind::Address)),
            _ => None,
        });
        sites.chain(self.scan.falls_through().then(|| (self.range().end, EdgeKind::Jump)))
    }
}

pub struct Pieces<'a> {
    /// The disjoint pieces in order of address, then those that have a host.
    pub list: Vec<Piece<'a>>,
    /// The starts of the disjoint pieces.
    starts: Vec<u64>,
    /// From the first one's start to the last one's end.
    span: Range<u64>,
    /// With whether an instruction starts there, which saves two cache misses for each call.
    by_start: FxHashMap<u64, (u32, bool)>,
    /// The program's `main`.
    pub main: Option<u64>,
}

impl<'a> Pieces<'a> {
    pub fn new(list: Vec<Piece<'a>>, main: Option<u64>) -> Self {
        let starts: Vec<u64> = list.iter().map(Piece::start).collect();
        let span = list
            .first()
            .zip(list.last())
            .map_or(0..0, |(first, last)| first.start()..last.range().end.max(last.start() + 1));
        let by_start = list.iter().zip(0..).map(|(piece, index)| (piece.start(), (index, piece.scan.starts_at(0))));
        Self { by_start: by_start.collect(), starts, span, list, main }
    }

    pub fn add_hosted(&mut self, piece: Piece<'a>) {
        self.by_start.insert(piece.start(), (self.list.len() as u32, piece.scan.starts_at(0)));
        self.list.push(piece);
    }

    /// For a large program that takes long enough to be worth doing while the output is written.
    pub fn free_in_background(self) {
        let owned: Vec<_> = self.list.into_iter().map(|piece| (piece.scan, piece.rows, piece.edges)).collect();
        rayon::spawn(move || drop(owned));
    }

    pub fn disjoint(&self) -> &[Piece<'a>] {
        &self.list[..self.starts.len()]
    }

    /// The piece that starts at the address, or else the disjoint one that holds it.
    pub fn place(&self, address: u64) -> Option<Place> {
        if !self.span.contains(&address) {
            return None;
        }
        if let Some(&(piece, _)) = self.by_start.get(&address) {
            return Some(Place { piece: piece as usize, offset: 0 });
        }
        let piece = self.starts.partition_point(|&start| start <= address).checked_sub(1)?;
        let offset = u32::try_from(address - self.starts[piece]).ok()?;
        (offset < self.list[piece].scan.length).then_some(Place { piece, offset })
    }

    /// Like [`Self::place`], if an instruction starts there. It is quickest for an address in the piece `near`.
    pub fn instruction(&self, address: u64, near: usize) -> Option<Place> {
        let offset = address.wrapping_sub(self.list[near].start());
        if self.list[near].scan.starts_at(offset) {
            return Some(Place { piece: near, offset: offset as u32 });
        }
        if let Some(&(piece, true)) = self.by_start.get(&address) {
            return Some(Place { piece: piece as usize, offset: 0 });
        }
        self.place(address).filter(|place| self.list[place.piece].scan.starts_at(place.offset.into()))
    }

    pub fn address(&self, place: Place) -> u64 {
        self.list[place.piece].start() + u64::from(place.offset)
    }
}
