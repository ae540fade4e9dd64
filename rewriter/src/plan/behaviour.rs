//! What each function does, with all that it calls or jumps to, as far as probes are concerned.

use instr_runtime::layout::module::Traits;
use instr_trampolines::{Kind, Scan, Site};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::functions::Function;
use super::pieces::{Edge, EdgeKind, Piece};
use super::traits::Knowledge;
use super::{Module, Plan, imports};

/// One element for each function.
pub struct Behaviour {
    /// It may return from code that has no exit probes.
    pub escapes: Vec<bool>,
    /// It calls, at some depth, code that its compiler could not see.
    pub clobbers_scratch: Vec<bool>,
    /// Its callers may use the flags that it returns with.
    pub returns_flags: Vec<bool>,
}

impl Behaviour {
    pub fn of(plan: &Plan) -> Self {
        let module = &plan.module;
        let each = |test: fn(&Plan, usize) -> bool| {
            (0..module.functions.list.len()).into_par_iter().map(|function| test(plan, function)).collect()
        };
        Self {
            escapes: module.spread(each(|plan, function| plan.leaves_probed_code(function)), true, Edge::is_jump),
            clobbers_scratch: module.spread(
                each(|plan, function| plan.calls_unknown_code(function)),
                true,
                Edge::is_flow,
            ),
            returns_flags: module.keeps_flags(),
        }
    }
}

impl Module<'_> {
    /// For each function: its probes must keep the flags, and what else the calling convention lets them destroy.
    fn keeps_flags(&self) -> Vec<bool> {
        let mut seen = self.seen_to_return_flags();
        if !self.isa.probes_use_scratch_registers() {
            return self.spread(seen, false, Edge::is_jump);
        }
        // Values in registers also pass through callees that leave them alone, and from one callee to the next.
        seen.iter_mut().zip(self.takes_or_gives_scratch()).for_each(|(seen, passes)| *seen |= passes);
        self.spread(seen, false, Edge::is_flow)
    }

    /// For each function: a veneer on the way to it or from it would destroy a value.
    ///
    /// Compilers read these registers unset, for the padding in a structure or on a path that cannot be taken. So that
    /// one such read does not pin half a library, a value is only followed into functions that it could survive.
    pub fn cannot_take_veneers(&self) -> Vec<bool> {
        let Self { pieces, functions, .. } = self;
        let (mut keeps, may_pass) = (self.takes_or_gives_scratch(), self.may_leave_scratch_alone());
        let held_over = |site: &Site| {
            let call = Some(site).filter(|site| site.flags_needed_after && site.kind == Kind::Call)?;
            functions.of_piece[pieces.place(call.target)?.piece]
        };
        let sites = pieces.list.iter().flat_map(|piece| &piece.scan.sites);
        sites.filter_map(held_over).for_each(|callee| keeps[callee] |= may_pass[callee]);
        let passes_on =
            |edge: &Edge| edge.is_flow() && functions.of_piece[edge.to.piece].is_some_and(|to| may_pass[to]);
        let keeps = self.spread(keeps, false, passes_on);
        let holds = |scan: &Scan| scan.sites.iter().filter_map(held_over).any(|callee| keeps[callee]);
        functions.list.iter().zip(&keeps).map(|(function, &keeps)| keeps || function.any_scan(pieces, holds)).collect()
    }

    /// For each function: it has an argument in a scratch register or the flags, or it calls one that has.
    fn takes_or_gives_scratch(&self) -> Vec<bool> {
        let Self { pieces, functions, isa, .. } = self;
        let takes: Vec<bool> =
            functions.list.par_iter().map(|function| isa.reads_flags_first(pieces.list[function.head].code)).collect();
        let gives = |function: &Function| {
            let edges = function.parts(pieces).flat_map(|piece| &piece.edges).filter(|edge| edge.is_flow());
            edges.filter_map(|edge| functions.entered_at(edge.to)).any(|callee| takes[callee])
        };
        functions.list.iter().zip(&takes).map(|(function, &takes)| takes || gives(function)).collect()
    }

    /// For each function: it can return, and not after a call through the PLT, which itself uses the scratch registers.
    /// Only simple imports count, since others may be on the way to an abort.
    fn may_leave_scratch_alone(&self) -> Vec<bool> {
        let Self { binary, pieces, functions, .. } = self;
        let knowledge = Knowledge::new();
        let simple = binary.slots.iter().filter(|(_, slot)| knowledge.traits(slot.symbol).has(Traits::SIMPLE));
        let simple: FxHashSet<u64> = simple.map(|(&address, _)| address).collect();
        let calls_simple_import = |scan: &Scan| {
            let mut slots = scan.sites.iter().filter_map(|site| imports::follow(self, site.via()?));
            slots.any(|(slot, _)| simple.contains(&slot))
        };
        let leaves = |piece: &Piece| {
            piece.edges.iter().any(Edge::is_jump) || piece.scan.has(Kind::Return) || piece.scan.has(Kind::JumpIndirect)
        };
        let returns: Vec<bool> = functions.list.iter().map(|function| function.parts(pieces).any(leaves)).collect();
        let destroys = functions.list.par_iter().map(|function| function.any_scan(pieces, calls_simple_import));
        let comes_back =
            |edge: &Edge| edge.is_flow() && functions.of_piece[edge.to.piece].is_some_and(|to| returns[to]);
        let destroys = self.spread(destroys.collect(), true, comes_back);
        returns.iter().zip(destroys).map(|(&returns, destroys)| returns && !destroys).collect()
    }

    fn seen_to_return_flags(&self) -> Vec<bool> {
        let Module { pieces, functions, .. } = self;
        let mut seen: Vec<_> =
            functions.list.iter().map(|function| function.any_scan(pieces, |scan| scan.facts.returns_flags)).collect();
        let sites = pieces.list.par_iter().flat_map_iter(|piece| &piece.scan.sites);
        let calls: Vec<&Site> = sites.filter(|site| site.flags_needed_after && site.kind == Kind::Call).collect();
        for callee in calls.iter().filter_map(|call| functions.of_piece[pieces.place(call.target)?.piece]) {
            seen[callee] |= functions.list[callee].any_scan(pieces, |scan| scan.has(Kind::Return));
        }
        seen
    }

    /// Extends a property of functions along edges, until nothing changes. `backwards`, it goes to the edge's source.
    fn spread(&self, mut holds: Vec<bool>, backwards: bool, follows: impl Fn(&Edge) -> bool) -> Vec<bool> {
        let mut next: Vec<Vec<u32>> = vec![Vec::new(); holds.len()];
        for (from, function) in self.functions.list.iter().enumerate() {
            for edge in function.parts(&self.pieces).flat_map(|piece| &piece.edges).filter(|edge| follows(edge)) {
                let Some(to) = self.functions.of_piece[edge.to.piece] else { continue };
                let (source, sink) = if backwards { (to, from) } else { (from, to) };
                next[source].extend((!holds[sink]).then_some(sink as u32));
            }
        }
        let mut pending: Vec<usize> = (0..holds.len()).filter(|&function| holds[function]).collect();
        while let Some(function) = pending.pop() {
            let sinks = next[function].iter().map(|&sink| sink as usize);
            pending.extend(sinks.filter(|&sink| !std::mem::replace(&mut holds[sink], true)));
        }
        holds
    }
}

impl Plan<'_> {
    fn leaves_probed_code(&self, index: usize) -> bool {
        let module = &self.module;
        let function = &module.functions.list[index];
        function.pieces.iter().any(|&number| {
            let piece = &module.pieces.list[number];
            // Other code can jump to a label whose address is taken, and go on in the original.
            let takes_label =
                |edge: &Edge| edge.kind == EdgeKind::Address && edge.to.piece == number && edge.to.offset != 0;
            piece.edges.iter().any(takes_label)
                || piece.scan.sites.iter().any(|site| match site.kind {
                    Kind::Jump | Kind::Branch => {
                        !module.pieces.instruction(site.target, number).is_some_and(|place| self.is_copied(place.piece))
                    }
                    Kind::JumpIndirect => {
                        function.likely_targets.is_empty() && piece.frame_is_empty(site.offset, module.isa.call_push())
                    }
                    kind => matches!(kind, Kind::JumpSlot | Kind::Undecodable),
                })
        })
    }

    fn calls_unknown_code(&self, function: usize) -> bool {
        let module = &self.module;
        module.functions.list[function].any_scan(&module.pieces, |scan| {
            let mut bound = scan.sites.iter().filter_map(Site::via);
            scan.facts.ordinary_indirect_call || bound.any(|via| self.imports.bindings.contains_key(&via))
        })
    }
}
