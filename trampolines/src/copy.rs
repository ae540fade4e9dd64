//! Builds the copy of a stretch of code: its own bytes, with sites replaced and probes put between.

use crate::draft::{Draft, Origin, Target};
use crate::scan::{Kind, Scan, Site};
use crate::{Code, Isa};

/// A stretch of code to copy, and what is known of the function that it is part of.
pub struct Body<'a> {
    /// The number by which [`Target`]s refer to this copy.
    pub number: u32,
    /// The code.
    pub code: Code<'a>,
    /// What is in it.
    pub scan: &'a Scan,
    /// The probe to start with.
    pub entry: Option<Entry>,
    /// The function's callers may use the flags that it returns with.
    pub returns_flags: bool,
    /// How many bytes below the stack pointer may hold the function's data.
    pub red_zone: u32,
    /// Some likely target of an indirect jump reads the flags.
    pub jumps_carry_flags: bool,
    /// The [`Facts::scratch_in_use`](crate::Facts::scratch_in_use) of all the function's parts.
    pub scratch_in_use: u32,
    /// The module declares that it runs with a shadow stack.
    pub shadow_stack: bool,
    /// The parts of the function in which an indirect jump may land.
    pub translations: &'a [Translation],
    /// Those of its jumps that try a twin of their table first.
    pub switches: &'a [Switch],
    /// The sorted offsets at which exceptions land.
    pub landing_pads: &'a [u32],
}

/// An entry probe.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    /// The function's number in its module.
    pub function: u32,
    /// Callers expect the function to destroy what the calling convention lets it, because it calls unknown code.
    pub clobbers_scratch: bool,
    /// The same as [`Body::returns_flags`].
    pub keeps_scratch: bool,
    /// A second entry to put before the probe.
    pub shortcut: Option<Shortcut>,
}

/// An entry for the module's own calls through the PLT. It runs into the probe if the symbol is bound to this very
/// function, which saves the jumps of both the PLT and the patch.
#[derive(Debug, Clone, Copy)]
pub struct Shortcut {
    /// The symbol's slot.
    pub slot: u64,
    /// Where to go otherwise.
    pub detour: Target,
}

/// Original code whose addresses an indirect jump translates, through the [`Target::Table`] of its copy.
///
/// The table has an `i32` for each place where an instruction can start: where to go, as a distance from the
/// original's start.
#[derive(Debug, Clone, Copy)]
pub struct Translation {
    /// The copy.
    pub number: u32,
    /// The original's address.
    pub address: u64,
    /// Its length.
    pub length: u32,
}

/// An indirect jump that takes its target from a constant table. The twin, [`Target::Cases`], leads to the copies.
#[derive(Debug, Clone, Copy)]
pub struct Switch {
    /// The offset of the instruction that reads the table.
    pub start: u32,
    /// The jump.
    pub jump: Site,
    /// The table's address.
    pub table: u64,
    /// Its entries are distances of 32 bits from that address, and not addresses.
    pub relative: bool,
    /// How many entries the twin has.
    pub cases: u32,
    /// The comparison that bounds the index, if there is one and the code leaves no doubt of the table.
    pub guard: Option<Guard>,
    /// Nothing can get past the twin, so the jump needs no other translation.
    pub is_complete: bool,
}

/// A comparison from which straight code leads to a [`Switch`], unless the index is too large.
#[derive(Debug, Clone, Copy)]
pub struct Guard {
    /// Its offset.
    pub start: u32,
    /// How many values it lets through.
    pub bound: u32,
}

/// What becomes of a call or a jump.
#[derive(Debug, Clone, Copy, Default)]
pub struct Route {
    /// Where it is to lead; `None` leaves it as it is.
    pub to: Option<Target>,
    /// For a call: the callee may return without an exit probe.
    pub needs_resume_probe: bool,
}

/// Where control leaves a stretch of code.
pub struct Routes {
    /// One for each site.
    pub sites: Vec<Route>,
    /// Where running off the end leads.
    pub end: Option<Target>,
}

/// Builds the copy. Branches within it start short, and grow until all of them reach.
pub fn copy(isa: &dyn Isa, body: &Body, routes: &Routes) -> Draft {
    let is_local = |route: &Route| matches!(route.to, Some(Target::Inside(number, _)) if number == body.number);
    let mut long: Vec<bool> = routes.sites.iter().map(|route| !is_local(route)).collect();
    let marks = marks(body);
    let mut draft = Draft::default();
    draft.bytes.reserve(body.code.bytes.len() * 3 / 2 + Draft::LINE as usize);
    draft.links.reserve(routes.sites.len() + 8);
    draft.shifts.reserve(routes.sites.len());
    loop {
        let branches = emit(isa, body, routes, &marks, &long, &mut draft);
        let mut all_reach = true;
        for (site, link) in branches {
            let link = &draft.links[link];
            if let (Origin::Offset(from), Target::Inside(_, offset)) = (link.from, link.to) {
                let (to, field) = (draft.offset_of(offset), link.field.start as usize..link.field.end as usize);
                if isa.link(&mut draft.bytes[field], from.into(), to.into()).is_err() {
                    (long[site], all_reach) = (true, false);
                }
            }
        }
        if all_reach {
            return draft.finished(isa, body.number);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    /// The same place in a cache line as in the original. Nothing runs the padding.
    SamePlace,
    Align,
    LandingPad,
    /// With its index.
    Switch(usize),
}

/// The speed of a numerical kernel's loops depends on where they lie in cache lines, so its copy keeps that wherever
/// it is free to. Other code is better off compact.
fn is_numerical(body: &Body) -> bool {
    const BYTES_PER_VECTOR_INSTRUCTION: u32 = 32;
    let loops =
        |site: &Site| site.jump_target().is_some_and(|to| to.wrapping_sub(body.code.address) <= site.offset.into());
    body.scan.facts.vector_instructions >= body.scan.length.div_ceil(BYTES_PER_VECTOR_INSTRUCTION)
        && body.scan.sites.iter().any(loops)
}

/// What goes before particular instructions. Whatever the compiler aligned stays aligned.
fn marks(body: &Body) -> Vec<(u32, Mark)> {
    let aligned = |&offset: &u32| {
        (body.code.address + u64::from(offset)).is_multiple_of(Draft::ALIGNMENT.into())
            && offset > 0
            && body.scan.starts_at(offset.into())
    };
    let candidate = |site: &Site| match site.kind {
        Kind::Padding => Some(site.end()),
        _ => u32::try_from(site.jump_target()?.checked_sub(body.code.address)?).ok().filter(|&to| to <= site.offset),
    };
    let alignments = body.scan.sites.iter().filter_map(candidate).filter(aligned).map(|offset| (offset, Mark::Align));
    let mut marks: Vec<_> = alignments.chain(body.landing_pads.iter().map(|&pad| (pad, Mark::LandingPad))).collect();
    marks.extend(body.switches.iter().enumerate().map(|(index, switch)| (switch.start, Mark::Switch(index))));
    if is_numerical(body) {
        marks.extend([0].into_iter().chain(body.scan.block_starts()).map(|offset| (offset, Mark::SamePlace)));
    }
    marks.sort_unstable();
    marks.dedup();
    marks
}

/// Copies bytes, and keeps the draft's shifts up to date.
struct Cursor<'a> {
    isa: &'a dyn Isa,
    body: &'a Body<'a>,
    marks: &'a [(u32, Mark)],
    out: &'a mut Draft,
    /// The original offset up to which all is done.
    done: u32,
}

impl Cursor<'_> {
    /// Records that the instruction at `done` starts here, unless a probe was already put before it.
    fn note(&mut self) {
        let here = self.out.position();
        match self.out.shifts.last() {
            Some(&(from, to)) if from == self.done || to + (self.done - from) == here => {}
            _ => self.out.shifts.push((self.done, here)),
        }
    }

    fn copy_up_to(&mut self, offset: u32) {
        while let Some((&(at, mark), later)) = self.marks.split_first().filter(|(first, _)| first.0 <= offset) {
            self.marks = later;
            self.copy_plain(at.max(self.done));
            let original = (self.body.code.address as u32).wrapping_add(self.done);
            let shortfall = original.wrapping_sub(self.out.start().wrapping_add(self.out.position()));
            match mark {
                Mark::SamePlace if at == 0 => self.out.line_offset = Some(original.wrapping_sub(self.out.position())),
                Mark::SamePlace => self.isa.padding(self.out, (shortfall % Draft::LINE) as usize),
                Mark::Align => self.isa.padding(self.out, (shortfall % Draft::ALIGNMENT) as usize),
                Mark::LandingPad => {
                    let mark = self.isa.landing_mark(self.rest()).len() as u32;
                    self.copy_plain(self.done + mark);
                    self.out.shifts.push((self.done, self.out.position()));
                    self.isa.resume_probe(self.out);
                }
                Mark::Switch(index) => {
                    if self.out.shifts.last().is_none_or(|&(from, _)| from != self.done) {
                        self.out.shifts.push((self.done, self.out.position()));
                    }
                    self.isa.switch(self.out, self.body, &self.body.switches[index]);
                }
            }
        }
        self.copy_plain(offset);
        self.note();
    }

    fn copy_plain(&mut self, offset: u32) {
        if offset > self.done {
            self.note();
            // After a probe, which branches to this instruction are to run, the later instructions lie further on.
            if self.out.shifts.last().is_some_and(|&(from, to)| from == self.done && to != self.out.position()) {
                self.out.shifts.push((self.done + 1, self.out.position() + 1));
            }
            self.out.push(&self.body.code.bytes[self.done as usize..offset as usize]);
            self.done = offset;
        }
    }

    fn rest(&self) -> Code<'_> {
        let Code { address, bytes } = self.body.code;
        Code { address: address + u64::from(self.done), bytes: &bytes[self.done as usize..] }
    }
}

/// One attempt. Returns each short branch's site and link.
fn emit(
    isa: &dyn Isa,
    body: &Body,
    routes: &Routes,
    marks: &[(u32, Mark)],
    long: &[bool],
    out: &mut Draft,
) -> Vec<(usize, usize)> {
    out.bytes.clear();
    out.links.clear();
    out.extensible.clear();
    out.shifts.clear();
    out.rare_jumps.clear();
    if let Some(entry) = &body.entry {
        isa.entry_probe(out, entry, body.code);
    }
    let mut cursor = Cursor { isa, body, marks, out, done: 0 };
    let mut short_branches = Vec::new();
    for (index, (site, &route)) in body.scan.sites.iter().zip(&routes.sites).enumerate() {
        cursor.copy_up_to(site.offset);
        let start = cursor.out.position();
        let is_realigned = || marks.binary_search_by_key(&site.end(), |&(at, _)| at).is_ok();
        if site.kind != Kind::Padding || (cursor.out.line_offset.is_some() && site.length < 8 && !is_realigned()) {
            isa.site(cursor.out, body, site, route, long[index]);
        }
        if !long[index] && site.jump_target().is_some() {
            short_branches.push((index, cursor.out.links.len() - 1));
        }
        if route.needs_resume_probe {
            // The return address is to stand for the original's, even where the call has become shorter.
            if cursor.out.position() - start < site.length.into() {
                cursor.out.shifts.push((site.end() - 1, cursor.out.position() - 1));
            }
            isa.resume_probe(cursor.out);
        }
        cursor.done = site.end();
    }
    cursor.copy_up_to(body.scan.length);
    if let Some(next) = routes.end {
        isa.jump(cursor.out, next);
    }
    short_branches
}
