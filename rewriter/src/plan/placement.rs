//! Gives generated code its addresses, and adds veneers where a branch would not reach.
//!
//! Code too large for a branch to cross is cut into groups, each so small that any branch reaches all of the groups
//! next to its own. A branch to a group further off goes from one to the next through plain jumps, which need no
//! register. A branch to the original code, which may lie beyond all the static data, takes one long veneer.

use instr_trampolines::{Code, Draft, Target};
use rustc_hash::FxHashMap;

use super::Module;

/// Generated code and where it goes.
pub struct Placed {
    pub draft: Draft,
    pub address: u64,
}

impl Placed {
    pub fn entry(&self) -> u64 {
        self.address + u64::from(self.draft.entry)
    }

    /// The shortcut if there is one, which runs into the entry.
    pub fn first_entry(&self) -> u64 {
        self.address + u64::from(self.draft.shortcut.unwrap_or(self.draft.entry))
    }

    pub fn end(&self) -> u64 {
        self.address + self.draft.bytes.len() as u64
    }
}

/// Generous estimates.
const RUNTIME_BYTES: u64 = 1 << 20;
const BYTES_PER_PIECE: u64 = 128;
const BYTES_PER_SITE: u64 = 40;
/// Of the copies with their jump and unwind tables, for each byte of a copy.
const BYTES_WITH_TABLES: u64 = 3;

impl Module<'_> {
    /// Whether the generated code may end further from the original than a branch reaches.
    pub fn needs_veneers(&self) -> bool {
        self.is_too_far_above() && !self.belongs_below()
    }

    /// Whether branches reach generated code below the original, but not above it.
    pub fn belongs_below(&self) -> bool {
        self.is_too_far_above() && {
            let added = RUNTIME_BYTES + BYTES_WITH_TABLES * self.bytes_of_copies();
            let code = self.binary.code.last().map_or(0, |last| last.end.saturating_sub(self.space.below));
            added <= self.space.bytes_below && Some(added + code) <= self.isa.branch_reach()
        }
    }

    fn is_too_far_above(&self) -> bool {
        let span = || self.binary.image.span().saturating_add(RUNTIME_BYTES + self.bytes_of_copies());
        self.isa.branch_reach().is_some_and(|reach| span() > reach)
    }

    fn bytes_of_copies(&self) -> u64 {
        let scans = self.pieces.list.iter().map(|piece| &piece.scan);
        scans.map(|scan| u64::from(scan.length) + BYTES_PER_PIECE + BYTES_PER_SITE * scan.sites.len() as u64).sum()
    }
}

pub struct Placement {
    pub stubs: Vec<Placed>,
    pub copies: Vec<Option<Placed>>,
    /// By the numbers in [`Target::Veneer`].
    pub veneers: Vec<Placed>,
    pub end: u64,
}

impl Placement {
    /// The stubs come first, then the copies in order. Each group ends with its veneers.
    pub fn new(module: &Module, stubs: Vec<Draft>, copies: Vec<Option<Draft>>, start: u64) -> Self {
        let unplaced = |draft| Placed { draft, address: 0 };
        let mut stubs: Vec<_> = stubs.into_iter().map(unplaced).collect();
        let mut copies: Vec<_> = copies.into_iter().map(|copy| copy.map(unplaced)).collect();

        // Two groups, with their veneers, must fit in a branch's reach.
        let group_bytes = module.isa.branch_reach().filter(|_| module.needs_veneers()).map(|reach| reach / 3);
        let mut total = 0;
        let mut group_of = |placed: &Placed| {
            total += placed.draft.bytes.len() as u64 + u64::from(Draft::LINE);
            group_bytes.map_or(0, |bytes| (total / bytes) as usize)
        };
        let of_stub: Vec<_> = stubs.iter().map(&mut group_of).collect();
        let of_copy: Vec<_> = copies.iter().map(|copy| copy.as_ref().map_or(0, &mut group_of)).collect();
        let mut veneers =
            Veneers { module, of_stub: &of_stub, of_copy: &of_copy, list: Vec::new(), known: Default::default() };
        let present = copies.iter_mut().zip(&of_copy).filter_map(|(copy, group)| Some((copy.as_mut()?, group)));
        let mut ordered: Vec<_> = stubs.iter_mut().zip(&of_stub).chain(present).collect();
        if group_bytes.is_some() {
            for (placed, group) in &mut ordered {
                placed.draft.redirect_branches(|to| veneers.way(**group, to));
            }
        }
        let (mut veneers, of_veneer): (Vec<_>, Vec<_>) =
            veneers.list.into_iter().map(|(draft, group)| (unplaced(draft), group)).unzip();
        ordered.extend(veneers.iter_mut().zip(&of_veneer));
        ordered.sort_by_key(|&(_, group)| group);

        let mut end = start;
        for (placed, _) in ordered {
            placed.address = placed.draft.place(end);
            end = placed.end();
        }
        Self { stubs, copies, veneers, end }
    }
}

struct Veneers<'v, 'a> {
    module: &'v Module<'a>,
    of_stub: &'v [usize],
    of_copy: &'v [usize],
    /// Each with its group.
    list: Vec<(Draft, usize)>,
    known: FxHashMap<(usize, Target), Target>,
}

impl Veneers<'_, '_> {
    /// What a branch in a group is to aim at in order to get to `to`.
    fn way(&mut self, from: usize, to: Target) -> Target {
        let goal = match to {
            Target::Original(_) => return self.veneer(from, to),
            Target::Entry(piece) | Target::Shortcut(piece) | Target::Inside(piece, _) => self.of_copy[piece as usize],
            Target::Stub(stub) => self.of_stub[stub as usize],
            Target::Runtime(_) => 0,
            Target::Table(_) | Target::Cases(..) | Target::Veneer(_) => from,
        };
        if goal.abs_diff(from) <= 1 { to } else { self.veneer(if goal < from { from - 1 } else { from + 1 }, to) }
    }

    fn veneer(&mut self, group: usize, to: Target) -> Target {
        if let Some(&known) = self.known.get(&(group, to)) {
            return known;
        }
        let Module { isa, binary, .. } = self.module;
        let mut draft = Draft::default();
        match to {
            Target::Original(address) => {
                isa.veneer(&mut draft, Code { address, bytes: binary.bytes_from(address).unwrap_or_default() });
            }
            _ => isa.jump(&mut draft, self.way(group, to)),
        }
        let veneer = Target::Veneer(self.list.len() as u32);
        self.list.push((draft, group));
        self.known.insert((group, to), veneer);
        veneer
    }
}
