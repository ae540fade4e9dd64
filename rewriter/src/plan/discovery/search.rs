//! Follows calls, pointers and gaps until they lead to no more code.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::gaps::{Evidence, Known, Lead};
use super::{Extent, Finder, Starts};
use crate::plan::pieces::{EdgeKind, Piece};

/// Each round looks at the whole file again. Chains of calls and pointers, however long, are followed within one.
const MOST_ROUNDS: usize = 12;

pub(super) struct Search<'s, 'a> {
    finder: &'s Finder<'a, 's>,
    starts: Starts,
    /// One for each start.
    pieces: FxHashMap<u64, Piece<'a>>,
    /// What stated sizes cover, in order.
    sized: Vec<Range<u64>>,
    untried: Vec<Lead>,
    /// With more functions known, there may yet be evidence for these.
    rejected: Vec<Lead>,
}

impl<'s, 'a> Search<'s, 'a> {
    pub fn new(finder: &'s Finder<'a, 's>, starts: Starts) -> Self {
        let extents = finder.extents(&starts);
        let sized = extents.iter().filter(|extent| !extent.open).map(|extent| extent.range.clone()).collect();
        let untried = finder.binary.code_pointers.iter().map(|&address| (address, false)).collect();
        let mut search = Self { finder, starts, pieces: FxHashMap::default(), sized, untried, rejected: Vec::new() };
        let called = search.read(extents);
        search.add(called);
        search
    }

    /// The pieces in order, with the stretches between them that nothing explains.
    pub fn finish(mut self) -> Vec<Piece<'a>> {
        let mut rounds_left = MOST_ROUNDS;
        let unexplained = loop {
            let (count, known) = (self.starts.len(), OnceLock::new());
            self.follow_pointers(&known);
            rounds_left -= 1;
            // Pointers go first: a walk of a gap may take several functions for one.
            if self.starts.len() > count && rounds_left > MOST_ROUNDS / 2 {
                continue;
            }
            let unexplained = self.finder.unexplained(self.starts.keys().map(|start| &self.pieces[start]));
            let evidence = Evidence::new(self.finder, &self.starts, &known);
            let found: Vec<_> =
                unexplained.par_iter().flat_map_iter(|gap| evidence.functions_in(gap.range())).collect();
            if rounds_left == 0 || (found.is_empty() && self.starts.len() == count) {
                break unexplained;
            }
            self.add(found);
        };
        let mut list: Vec<_> = self.starts.keys().filter_map(|start| self.pieces.remove(start)).collect();
        list.extend(unexplained);
        list.sort_by_key(Piece::start);
        list
    }

    fn follow_pointers(&mut self, known: &OnceLock<Known>) {
        self.untried.append(&mut self.rejected);
        while !self.untried.is_empty() {
            let mut leads = std::mem::take(&mut self.untried);
            leads.sort_unstable();
            leads.dedup();
            leads.retain(|(address, _)| !self.pieces.contains_key(address));
            let in_gap = |&lead: &Lead| match self.piece_before(lead.0) {
                Some(piece) if piece.range().contains(&lead.0) => None,
                before => Some((before.map(Piece::start), lead)),
            };
            let (gaps, open): (Vec<_>, Vec<_>) = leads.par_iter().filter_map(in_gap).unzip();
            let mut rest = &open[..];
            let by_gap: Vec<_> = gaps.chunk_by(PartialEq::eq).filter_map(|gap| rest.split_off(..gap.len())).collect();
            let evidence = Evidence::new(self.finder, &self.starts, known);
            let found = by_gap.into_par_iter().flat_map_iter(|leads| evidence.functions_among(leads)).collect();
            self.rejected.extend(leads);
            self.add(found);
        }
    }

    fn piece_before(&self, address: u64) -> Option<&Piece<'a>> {
        self.pieces.get(self.starts.range(..address).next_back()?.0)
    }

    fn is_sized(&self, address: u64) -> bool {
        let next = self.sized.get(self.sized.partition_point(|range| range.end <= address));
        next.is_some_and(|range| range.contains(&address))
    }

    /// Adds functions, and all that they call or jump to.
    fn add(&mut self, mut fresh: Vec<u64>) {
        // Where a piece without a size ends depends on the next start. It is read again once, however many are new.
        let mut cut = Vec::new();
        while !fresh.is_empty() {
            let before = fresh.iter().filter_map(|&start| self.piece_before(start)).map(Piece::start);
            cut.extend(before.filter(|&start| !self.is_sized(start)));
            self.starts.extend(fresh.iter().map(|&start| (start, start)));
            fresh = self.read_open(&fresh);
            if fresh.is_empty() {
                cut.sort_unstable();
                cut.dedup();
                fresh = self.read_open(&std::mem::take(&mut cut));
            }
        }
    }

    fn read_open(&mut self, starts: &[u64]) -> Vec<u64> {
        self.read(starts.iter().filter_map(|&start| self.finder.open_extent(start, &self.starts)).collect())
    }

    /// Returns the new starts that the code leads to.
    fn read(&mut self, extents: Vec<Extent>) -> Vec<u64> {
        let finder = self.finder;
        let pieces: Vec<Piece> = extents.par_iter().map(|extent| finder.read(extent)).collect();
        self.untried.par_extend(pieces.par_iter().flat_map_iter(|piece| finder.leads_in(piece)));
        let flows = pieces.par_iter().flat_map_iter(|piece| {
            let targets = piece.targets().filter(|&(_, kind)| kind != EdgeKind::Address);
            targets.map(|(target, _)| target).filter(|target| !piece.range().contains(target))
        });
        let mut targets: Vec<u64> =
            flows.filter(|&target| !self.is_sized(target) && !self.starts.contains_key(&target)).collect();
        targets.sort_unstable();
        targets.dedup();
        targets.retain(|&target| finder.starts_code(target));
        self.pieces.extend(pieces.into_iter().map(|piece| (piece.start(), piece)));
        targets
    }
}
