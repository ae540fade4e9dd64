//! Tells functions from data in the stretches that no symbol, unwind entry or direct call explains.
//!
//! Patching data would change the program's results, so each kind of evidence is one that data all but never gives.

use std::ops::Range;
use std::sync::OnceLock;

use instr_trampolines::{Kind, Site};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{ALIGNMENT, Extent, Finder, Starts};
use crate::plan::pieces::Piece;

/// Data hits a function's start with a shorter one by chance.
const LONG_BRANCH: u8 = 4;

type Opening = [u8; 4];
/// An address in the code that something refers to, and whether that is to call it.
pub type Lead = (u64, bool);

pub(super) struct Evidence<'e, 'a> {
    finder: &'e Finder<'a, 'e>,
    starts: &'e Starts,
    known: &'e OnceLock<Known>,
}

/// What the functions found so far are like.
#[derive(Default)]
pub(super) struct Known {
    /// How many start with the same bytes.
    openings: FxHashMap<Opening, u32>,
    first_bytes: FxHashSet<[u8; 2]>,
    are_mostly_unsized: bool,
}

impl<'e, 'a> Evidence<'e, 'a> {
    pub fn new(finder: &'e Finder<'a, 'e>, starts: &'e Starts, known: &'e OnceLock<Known>) -> Self {
        Self { finder, starts, known }
    }

    /// The functions that only pointers lead to. The leads are in one gap between pieces, in order.
    pub fn functions_among(&self, leads: &[Lead]) -> Vec<u64> {
        // Thousands of pointers may lead into one table, and each trial would read the rest of it.
        const LONG: u64 = 1024;
        let mut rejected_until = 0;
        let mut is_code = |address: u64| {
            let Some((piece, limit)) = (address >= rejected_until).then(|| self.trial(address)).flatten() else {
                return false;
            };
            let is_code = self.is_code(&piece, limit);
            if !is_code && u64::from(piece.scan.length) > LONG {
                rejected_until = piece.range().end;
            }
            is_code
        };
        let accepted = leads.iter().filter(|&&(address, called)| called || is_code(address));
        accepted.map(|&(address, _)| address).filter(|&address| self.finder.starts_code(address)).collect()
    }

    /// Walks a gap that nothing is known to lead to, from one aligned stretch of code to the next. Relative tables of
    /// methods lead to such functions, and a linker leaves unused ones in.
    pub fn functions_in(&self, gap: Range<u64>) -> Vec<u64> {
        let (mut found, mut address) = (Vec::new(), gap.start);
        while address < gap.end && address.is_multiple_of(ALIGNMENT) && self.finder.starts_code(address) {
            let piece = self.finder.read(&Extent { range: address..gap.end, open: true });
            if piece.scan.has(Kind::Undecodable) || piece.scan.length == 0 {
                break;
            }
            found.extend((!self.starts.contains_key(&address) && self.is_code(&piece, gap.end)).then_some(address));
            address = piece.range().end.next_multiple_of(ALIGNMENT);
            if !self.finder.is_padding(piece.range().end..address) {
                break;
            }
        }
        found
    }

    /// What would be the function at an address, and how far it could have reached.
    fn trial(&self, address: u64) -> Option<(Piece<'a>, u64)> {
        // A tail call can make it seem to go on for megabytes, and its start is evidence enough.
        const LONGEST: u64 = 8 << 10;
        let mut extent = self.finder.open_extent(address, self.starts)?;
        extent.range.end = extent.range.end.min(address + LONGEST);
        Some((self.finder.read(&extent), extent.range.end))
    }

    fn is_code(&self, piece: &Piece, limit: u64) -> bool {
        !piece.scan.has(Kind::Undecodable)
            && (piece.scan.sites.iter().any(|site| self.leads_to_known_code(site))
                || !self.finder.isa.landing_mark(piece.code).is_empty()
                || (self.may_be_small_function(piece.start()) && self.is_padded_function(piece, limit))
                || self.is_like_known_functions(piece))
    }

    fn leads_to_known_code(&self, site: &Site) -> bool {
        let is_in_plt = || self.finder.binary.plt.iter().any(|plt| plt.contains(&site.target));
        match site.kind {
            Kind::Call | Kind::Jump => {
                site.length >= LONG_BRANCH && (self.starts.contains_key(&site.target) || is_in_plt())
            }
            Kind::CallSlot | Kind::JumpSlot => self.finder.is_linkers_slot(site.target),
            _ => false,
        }
    }

    /// A `ret` and padding are weak evidence: one float in a hundred ends in that byte, and assemblers pad tables too.
    /// So the file must be one whose functions mostly have no stated size, and the address must be in a table of
    /// pointers or start as some function does.
    fn may_be_small_function(&self, address: u64) -> bool {
        let known = self.known();
        let starts_alike =
            || self.opening(address).is_some_and(|[first, second, ..]| known.first_bytes.contains(&[first, second]));
        known.are_mostly_unsized && (self.finder.binary.code_pointers.binary_search(&address).is_ok() || starts_alike())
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
            && self.finder.is_padding(gap)
    }

    /// Whether the piece starts aligned and with the bytes that several known functions do, leads only to its own
    /// instructions and to aligned code, and ends in a return or a jump.
    fn is_like_known_functions(&self, piece: &Piece) -> bool {
        const SEVERAL: u32 = 2;
        let (start, scan) = (piece.start(), &piece.scan);
        let is_plausible = |target: u64| {
            scan.starts_at(target.wrapping_sub(start))
                || (target.is_multiple_of(ALIGNMENT) && self.finder.starts_code(target))
        };
        let flows = scan.sites.iter().filter(|site| matches!(site.kind, Kind::Call | Kind::Jump | Kind::Branch));
        let is_usual = |opening| self.known().openings.get(&opening).is_some_and(|&count| count >= SEVERAL);
        start.is_multiple_of(ALIGNMENT)
            && scan.last_site().is_some_and(|site| matches!(site.kind, Kind::Return | Kind::Jump | Kind::JumpIndirect))
            && flows.map(|site| site.target).all(is_plausible)
            && self.opening(start).is_some_and(is_usual)
    }

    fn opening(&self, address: u64) -> Option<Opening> {
        self.finder.binary.bytes_from(address)?.first_chunk().copied()
    }

    fn known(&self) -> &Known {
        self.known.get_or_init(|| {
            let sized = self.starts.iter().filter(|(start, end)| start < end).count();
            let mut known = Known { are_mostly_unsized: 2 * sized < self.starts.len(), ..Known::default() };
            for opening @ [first, second, ..] in self.starts.keys().filter_map(|&start| self.opening(start)) {
                *known.openings.entry(opening).or_default() += 1;
                known.first_bytes.insert([first, second]);
            }
            known
        })
    }
}

impl<'a> Finder<'a, '_> {
    pub(super) fn leads_in(&self, piece: &Piece) -> impl Iterator<Item = Lead> {
        let leads = piece.scan.sites.iter().filter_map(|site| match site.kind {
            Kind::Reference => Some((site.target, false)),
            Kind::CallSlot | Kind::JumpSlot => Some((self.binary.constant_word_at(site.target)?, true)),
            _ => None,
        });
        leads.filter(|&(address, _)| self.section_of(address).is_some())
    }

    fn is_padding(&self, range: Range<u64>) -> bool {
        let sites = self.isa.scan(self.code(range.clone()), &|_| false).sites;
        let fillers = sites.iter().filter(|site| matches!(site.kind, Kind::Padding | Kind::Trap));
        fillers.map(|site| u64::from(site.length)).sum::<u64>() == range.end - range.start
    }

    /// What lies between the pieces and is more than padding, so that the summary can own up to it.
    pub(super) fn unexplained<'p>(&self, pieces: impl Iterator<Item = &'p Piece<'p>>) -> Vec<Piece<'a>> {
        let mut taken: Vec<_> = pieces.map(Piece::range).chain(self.binary.data_in_code.iter().cloned()).collect();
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
}
