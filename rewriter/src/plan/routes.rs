//! Where each call and jump of a copy leads, and which of them need a probe to see the callee's end.

use instr_trampolines::{Body, Ending, Entry, Kind, Route, Routes, Site, Stub, Target, Translation, Via};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::functions::Function;
use super::pieces::{Edge, EdgeKind, Place};
use super::selection::Choice;
use super::{Module, Plan, traits};

impl<'a> Module<'a> {
    /// A piece and what its function's own code says about it, with no probes.
    pub fn bare_body<'b>(&'b self, function: &Function, index: usize) -> Body<'b> {
        const RED_ZONE: u32 = 128;
        let (pieces, piece) = (&self.pieces, &self.pieces.list[index]);
        // Compilers keep data below the stack pointer only in functions that call nothing.
        let is_leaf = || !function.any_scan(pieces, |scan| scan.sites.iter().any(Site::calls));
        let has_frame_pointer = || piece.rows.iter().any(|row| matches!(row.cfa, crate::unwind::Cfa::FramePointer(_)));
        let mut body = Body {
            number: index as u32,
            code: piece.code,
            scan: &piece.scan,
            entry: None,
            returns_flags: false,
            red_zone: 0,
            jumps_carry_flags: false,
            shadow_stack: self.binary.shadow_stack,
            translations: &[],
            landing_pads: &[],
        };
        if piece.scan.has(Kind::JumpIndirect) {
            let by_frame_pointer = (piece.rows.is_empty() || has_frame_pointer()) && is_leaf();
            let depths = function.parts(pieces).map(|piece| &piece.scan.facts).map(|facts| {
                facts.below_stack_pointer.max(if by_frame_pointer { facts.below_frame_pointer } else { 0 })
            });
            body.red_zone = depths.max().unwrap_or(0).min(RED_ZONE);
            body.jumps_carry_flags = (self.jump_targets(function).into_iter())
                .any(|place| self.isa.reads_flags_first(pieces.list[place.piece].code_from(place.offset)));
        }
        body
    }

    /// Where the function's indirect jumps may land: what its tables hold, and what nothing else leads to.
    fn jump_targets(&self, function: &Function) -> Vec<Place> {
        let parts = || function.parts(&self.pieces);
        let mut reached: Vec<u64> =
            parts().flat_map(|piece| piece.scan.sites.iter().filter_map(Site::jump_target)).collect();
        let entries = parts().filter_map(|piece| piece.unwind_entry);
        reached.extend(entries.flat_map(|entry| self.unwind.landing_pads(entry).unwrap_or_default()));
        reached.sort_unstable();
        let blocks = function
            .pieces
            .iter()
            .flat_map(|&piece| self.pieces.list[piece].scan.block_starts().map(move |offset| Place { piece, offset }));
        let orphans = blocks.filter(|&place| reached.binary_search(&self.pieces.address(place)).is_err());
        orphans.chain(function.likely_targets.iter().copied()).collect()
    }

    /// The pieces whose addresses the function's indirect jumps translate. There are none if all are tail calls.
    pub fn translations(&self, function: &Function) -> Vec<Translation> {
        let (mut jumps, mut inside_frame) = (false, false);
        for piece in function.parts(&self.pieces) {
            for site in piece.scan.sites.iter().filter(|site| site.kind == Kind::JumpIndirect) {
                jumps = true;
                inside_frame |= !piece.frame_is_empty(site.offset, self.isa.call_push());
            }
        }
        if !jumps || !(inside_frame || !self.jump_targets(function).is_empty()) {
            return Vec::new();
        }
        let own = function.pieces.iter().map(|&index| (index, &self.pieces.list[index]));
        own.filter(|(_, piece)| piece.host.is_none())
            .map(|(index, piece)| Translation {
                number: index as u32,
                address: piece.start(),
                length: piece.scan.length,
            })
            .collect()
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

pub struct Router<'p, 'a> {
    plan: &'p Plan<'a>,
    /// For each function: it may return from code that has no exit probes.
    escapes: Vec<bool>,
    /// For each function: it calls, at some depth, code that its compiler could not see.
    clobbers_scratch: Vec<bool>,
    returns_flags: Vec<bool>,
    exported: FxHashMap<&'a str, usize>,
    /// Sorted.
    pub stubs: Vec<Stub>,
}

/// A route before the stubs are numbered.
enum Way {
    Unchanged,
    To(Target),
    Through(Stub),
}

impl<'p, 'a> Router<'p, 'a> {
    pub fn new(plan: &'p Plan<'a>) -> Self {
        let (module, binary) = (&plan.module, plan.module.binary);
        let exported = module.functions.list.iter().enumerate().flat_map(|(index, function)| {
            let symbol = module.pieces.list[function.head].symbol.map(|symbol| &binary.symbols[symbol]);
            symbol
                .filter(|symbol| symbol.exported)
                .into_iter()
                .flat_map(|symbol| &symbol.names)
                .map(move |name| (&**name, index))
        });
        let (exported, none) = (exported.collect(), Vec::new);
        let mut router = Self {
            plan,
            exported,
            escapes: none(),
            clobbers_scratch: none(),
            returns_flags: none(),
            stubs: Vec::new(),
        };
        let each = |test: &(dyn Fn(usize) -> bool + Sync)| {
            (0..module.functions.list.len()).into_par_iter().map(test).collect()
        };
        let escapes = module.spread(each(&|function| router.leaves_probed_code(function)), true, Edge::is_jump);
        let clobbers = module
            .spread(each(&|function| router.calls_unknown_code(function)), true, |edge| edge.kind != EdgeKind::Address);
        let returns_flags = module.spread(router.seen_to_return_flags(), false, Edge::is_jump);

        let copied = (0..module.pieces.list.len()).into_par_iter().filter(|&piece| router.is_copied(piece));
        let stubs = |piece: usize| {
            let router = &router;
            let ways = module.pieces.list[piece].scan.sites.iter().map(move |site| router.way(piece, site));
            ways.chain([router.way_off_the_end(piece)])
                .filter_map(|way| if let Way::Through(stub) = way { Some(stub) } else { None })
        };
        let mut stubs: Vec<Stub> = copied.flat_map_iter(stubs).collect();
        stubs.par_sort_unstable();
        stubs.dedup();
        (router.escapes, router.clobbers_scratch, router.returns_flags, router.stubs) =
            (escapes, clobbers, returns_flags, stubs);
        router
    }

    fn choice(&self, piece: usize) -> Option<Choice> {
        self.plan.module.functions.of_piece[piece].map(|function| self.plan.selection.choices[function])
    }

    pub fn is_copied(&self, piece: usize) -> bool {
        self.choice(piece).is_some_and(Choice::is_copied)
    }

    fn leaves_probed_code(&self, index: usize) -> bool {
        let module = &self.plan.module;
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
        let module = &self.plan.module;
        module.functions.list[function].any_scan(&module.pieces, |scan| {
            let mut bound = scan.sites.iter().filter_map(Site::via);
            scan.facts.ordinary_indirect_call || bound.any(|via| self.plan.imports.bindings.contains_key(&via))
        })
    }

    fn seen_to_return_flags(&self) -> Vec<bool> {
        let Module { pieces, functions, .. } = &self.plan.module;
        let mut seen: Vec<_> =
            functions.list.iter().map(|function| function.any_scan(pieces, |scan| scan.facts.returns_flags)).collect();
        let relying = |piece: &'p super::pieces::Piece| {
            piece.scan.sites.iter().filter(|site| site.flags_needed_after && site.kind == Kind::Call)
        };
        let calls: Vec<&Site> = pieces.list.par_iter().flat_map_iter(relying).collect();
        for callee in calls.iter().filter_map(|call| functions.of_piece[pieces.place(call.target)?.piece]) {
            seen[callee] |= functions.list[callee].any_scan(pieces, |scan| scan.has(Kind::Return));
        }
        seen
    }

    fn way(&self, from: usize, site: &Site) -> Way {
        site.via().map_or(Way::Unchanged, |via| self.way_via(from, via, site.calls()))
    }

    fn way_off_the_end(&self, from: usize) -> Way {
        let piece = &self.plan.module.pieces.list[from];
        if piece.scan.falls_through() {
            self.way_via(from, Via::Address(piece.range().end), false)
        } else {
            Way::Unchanged
        }
    }

    fn way_via(&self, from: usize, via: Via, is_call: bool) -> Way {
        let Module { pieces, functions, binary, .. } = &self.plan.module;
        let place = if let Via::Address(address) = via { pieces.instruction(address, from) } else { None };
        let jump_away = |to| {
            if is_call { Way::Unchanged } else { Way::Through(Stub { import: None, to, ending: Ending::JumpedTo }) }
        };
        if let Some(place) = place {
            let entered = functions.entered_at(place);
            let inside = Way::To(Target::Inside(place.piece as u32, place.offset));
            return match self.choice(place.piece) {
                // A jump to the function's own start is a loop.
                Some(Choice::Measured(_)) if entered.is_some() && (is_call || entered != functions.of_piece[from]) => {
                    Way::To(Target::Entry(place.piece as u32))
                }
                Some(Choice::Measured(_)) => inside,
                Some(Choice::ExitsOnly) if !is_call || entered.is_none() => inside,
                _ if entered.is_some() => jump_away(via),
                _ => Way::Unchanged,
            };
        }
        let measured = matches!(self.choice(from), Some(Choice::Measured(_)));
        let Some(binding) = self.plan.imports.bindings.get(&via) else {
            let in_plt = |address| binary.plt.iter().any(|plt| plt.contains(address));
            return if matches!(&via, Via::Address(address) if !in_plt(address)) {
                Way::Unchanged
            } else {
                jump_away(via)
            };
        };
        let import = binding.number.filter(|_| measured);
        let ending = match is_call {
            true if import.is_none() => return Way::Unchanged,
            true => Ending::Called,
            false if traits::is_callable(binding.slot.symbol) => Ending::JumpedToAndCallable,
            false => Ending::JumpedTo,
        };
        Way::Through(Stub { import, to: binding.via, ending })
    }

    fn target(&self, way: Way) -> Option<Target> {
        match way {
            Way::Unchanged => None,
            Way::To(target) => Some(target),
            Way::Through(stub) => self.stubs.binary_search(&stub).ok().map(|index| Target::Stub(index as u32)),
        }
    }

    fn needs_resume_probe(&self, site: &Site, to: Option<Target>) -> bool {
        let functions = &self.plan.module.functions;
        let escapes = |piece: u32| functions.of_piece[piece as usize].is_some_and(|function| self.escapes[function]);
        let binding = || self.plan.imports.bindings.get(&site.via()?);
        site.calls()
            && !site.flags_needed_after
            && match to {
                Some(Target::Entry(piece) | Target::Inside(piece, _)) => escapes(piece),
                Some(_) => true,
                None => match binding().and_then(|binding| self.exported.get(binding.slot.symbol)) {
                    Some(&function) => self.escapes[function],
                    // A filtered function has no frame to close.
                    None => site.kind != Kind::Call || self.plan.module.pieces.place(site.target).is_none(),
                },
            }
    }

    pub fn routes(&self, index: usize) -> Routes {
        let piece = &self.plan.module.pieces.list[index];
        let route = |site| {
            let to = self.target(self.way(index, site));
            Route { to, needs_resume_probe: self.needs_resume_probe(site, to) }
        };
        // Should a last call return after all, the original has whatever comes next.
        let stops = piece.scan.last_site().is_some_and(Site::stops);
        let end = self.target(self.way_off_the_end(index)).or((!stops).then_some(Target::Original(piece.range().end)));
        Routes { sites: piece.scan.sites.iter().map(route).collect(), end }
    }

    /// How generated code enters the function at an original address.
    pub fn entry(&self, address: u64) -> Target {
        let module = &self.plan.module;
        let head = module.pieces.place(address).filter(|&place| module.functions.entered_at(place).is_some());
        let measured = head.filter(|place| matches!(self.choice(place.piece), Some(Choice::Measured(_))));
        measured.map_or(Target::Original(address), |place| Target::Entry(place.piece as u32))
    }

    /// A piece of a function that is copied, with its probes.
    pub fn body(&self, function: usize, piece: usize) -> Body<'p> {
        let module = &self.plan.module;
        let entry = match self.plan.selection.choices[function] {
            Choice::Measured(number) if module.functions.list[function].head == piece => {
                Some(Entry { function: number, clobbers_scratch: self.clobbers_scratch[function] })
            }
            _ => None,
        };
        Body {
            entry,
            returns_flags: self.returns_flags[function],
            ..module.bare_body(&module.functions.list[function], piece)
        }
    }
}
