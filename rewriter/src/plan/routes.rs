//! Where each call and jump of a copy leads, and which of them need a probe to see the callee's end.

use instr_runtime::layout::module::Watch;
use instr_trampolines::{Body, Ending, Entry, Kind, Route, Routes, Shortcut, Site, Stub, Target, Via};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::behaviour::Behaviour;
use super::imports::Binding;
use super::selection::Choice;
use super::{Module, Plan, traits};

pub struct Router<'p, 'a> {
    plan: &'p Plan<'a>,
    behaviour: Behaviour,
    /// For the head of a measured function that its own module calls through a symbol: that symbol's binding.
    shortcuts: FxHashMap<usize, &'p Binding<'a>>,
    /// Sorted.
    pub stubs: Vec<Stub>,
}

/// A route before the stubs are numbered.
enum Way {
    Unchanged,
    To(Target),
    Through(Stub),
}

impl Binding<'_> {
    /// Where a shortcut leads when another module's definition has taken the symbol, or it is not bound yet.
    fn detour(&self) -> Stub {
        Stub { import: None, to: self.via, ending: Ending::JumpedTo }
    }
}

impl<'p, 'a> Router<'p, 'a> {
    pub fn new(plan: &'p Plan<'a>) -> Self {
        let mut shortcuts = FxHashMap::default();
        for binding in plan.imports.bindings.values() {
            if let Some(head) = binding.definition.filter(|&head| plan.is_measured(head)) {
                // Of a function's aliases, only one can have the shortcut.
                let kept = shortcuts.entry(head).or_insert(binding);
                *kept = std::cmp::min_by_key(*kept, binding, |binding| (binding.slot_address, binding.via));
            }
        }
        let mut router = Self { plan, behaviour: Behaviour::of(plan), shortcuts, stubs: Vec::new() };
        let pieces = &plan.module.pieces.list;
        let stubs = |piece: usize| {
            let router = &router;
            let ways = pieces[piece].scan.sites.iter().map(move |site| router.way(piece, site));
            ways.chain([router.way_off_the_end(piece)])
                .filter_map(|way| if let Way::Through(stub) = way { Some(stub) } else { None })
        };
        let copied = (0..pieces.len()).into_par_iter().filter(|&piece| plan.is_copied(piece));
        let mut stubs: Vec<Stub> = copied.flat_map_iter(stubs).collect();
        stubs.extend(router.shortcuts.values().map(|binding| binding.detour()));
        stubs.par_sort_unstable();
        stubs.dedup();
        router.stubs = stubs;
        router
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
        // The linker left a needless slot, as in Rust's calls within a crate.
        let via = self.plan.imports.constant_slots.get(&via).map_or(via, |&address| Via::Address(address));
        let place = if let Via::Address(address) = via { pieces.instruction(address, from) } else { None };
        let jump_away = |to| {
            if is_call { Way::Unchanged } else { Way::Through(Stub { import: None, to, ending: Ending::JumpedTo }) }
        };
        if let Some(place) = place {
            let entered = functions.entered_at(place);
            let inside = Way::To(Target::Inside(place.piece as u32, place.offset));
            return match self.plan.choice(place.piece) {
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
        let Some(binding) = self.plan.imports.bindings.get(&via) else {
            let in_plt = |address| binary.plt.iter().any(|plt| plt.contains(address));
            return if matches!(&via, Via::Address(address) if !in_plt(address)) {
                Way::Unchanged
            } else {
                jump_away(via)
            };
        };
        let has_shortcut =
            |head: &usize| self.shortcuts.get(head).is_some_and(|own| own.slot_address == binding.slot_address);
        if let Some(head) = binding.definition.filter(has_shortcut) {
            return Way::To(Target::Shortcut(head as u32));
        }
        let import = binding.number.filter(|_| self.plan.is_measured(from));
        let import = import.map(|number| (number, Watch::of(self.plan.import(number).traits)));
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
        let escapes =
            |piece: u32| functions.of_piece[piece as usize].is_some_and(|function| self.behaviour.escapes[function]);
        site.calls()
            && !site.flags_needed_after
            && match to {
                Some(Target::Entry(piece) | Target::Shortcut(piece) | Target::Inside(piece, _)) => escapes(piece),
                Some(_) => true,
                // A filtered function has no frame to close.
                None => site.kind != Kind::Call || self.plan.module.pieces.place(site.target).is_none(),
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
        let measured = head.filter(|place| self.plan.is_measured(place.piece));
        measured.map_or(Target::Original(address), |place| Target::Entry(place.piece as u32))
    }

    /// A piece of a function that is copied, with its probes.
    pub fn body(&self, function: usize, piece: usize) -> Body<'p> {
        let module = &self.plan.module;
        let entry = match self.plan.selection.choices[function] {
            Choice::Measured(number) if module.functions.list[function].head == piece => {
                let shortcut = self.shortcuts.get(&piece).and_then(|binding| {
                    Some(Shortcut { slot: binding.slot_address, detour: self.target(Way::Through(binding.detour()))? })
                });
                let keeps_scratch = self.behaviour.returns_flags[function];
                Some(Entry {
                    function: number,
                    keeps_scratch,
                    clobbers_scratch: self.behaviour.clobbers_scratch[function],
                    shortcut,
                })
            }
            _ => None,
        };
        Body {
            entry,
            returns_flags: self.behaviour.returns_flags[function],
            ..module.bare_body(&module.functions.list[function], piece)
        }
    }
}
