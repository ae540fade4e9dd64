//! Turns a sample of the stack into a path of untimed calls under the innermost timed one.
//!
//! A perf sample holds only the top of the stack. What lies beyond is taken from where the same functions' timed
//! calls were last seen, which keeps their time away from the caller at least.

use super::arch;
use super::arch::CALL_PUSH;
use super::events::{Event, Hook};
use super::marker;
use super::modules::Loaded;
use super::perf::Snapshot;
use super::thread::Thread;
use super::unwind::{Activation, Position, Stack, Walk};
use crate::layout::module::Traits;
use crate::layout::process::{Function, Kind, Node, SAMPLE_UNIT_NS};

const DEEPEST_PATH: usize = 24;
/// A shorter sleep is not worth a guess.
const NOTABLE_SLEEP_NS: u64 = 2 * SAMPLE_UNIT_NS;

/// Function cells, innermost first.
#[derive(Default)]
pub struct Path {
    cells: [u32; DEEPEST_PATH],
    depth: usize,
}

impl Path {
    fn cells(&self) -> &[u32] {
        &self.cells[..self.depth]
    }

    fn add_caller(&mut self, cell: u32) {
        if self.depth < DEEPEST_PATH && self.cells().last() != Some(&cell) {
            self.cells[self.depth] = cell;
            self.depth += 1;
        }
    }
}

impl Thread {
    /// The untimed calls that have run since the probe before this one.
    pub fn path_before(&mut self, modules: &Loaded, event: &Event, entering: Option<u32>) -> Path {
        let mut stack = self.live_stack(event.here.stack_pointer);
        let walk = match event.hook {
            Hook::Enter => Walk::new(modules, &mut stack, event.caller).above(entering),
            Hook::Resume => {
                let pc = arch::call_before_resume_probe(event.here.pc);
                Walk::new(modules, &mut stack, Position { pc, ..event.here }).above(None)
            }
            _ => Walk::new(modules, &mut stack, event.here),
        };
        let poll = entering.filter(|_| self.parallel.poll.is_pending());
        let stack_pointer = event.here.stack_pointer;
        let poll = poll.map(|gate| Activation { function: Some(gate), traits: Traits::IMPORT, stack_pointer });
        // If a jump led to it, no return address names it.
        let import = self.ended_import(modules, event);
        self.path_of(poll.or(import).into_iter().chain(walk), event.hook == Hook::Resume && import.is_none())
    }

    /// `watched` is the call that it fell in, if that is known.
    pub fn record_snapshot(
        &mut self,
        modules: &Loaded,
        at: Position,
        mut snapshot: Snapshot,
        weight: u32,
        watched: Option<&Path>,
    ) {
        let code = modules.code_at(at.pc - 1);
        if let Some(path) = watched.filter(|_| code.is_none()) {
            return self.record_path(path, weight);
        }
        let under_top = at.stack_pointer..snapshot.addresses.end.min(self.frames.top().stack_pointer);
        let marked = code.is_none().then(|| marker::find(&mut snapshot, under_top)).flatten();
        if code.is_some_and(|code| code.follows_probe) {
            self.cell().samples_in_probes = self.cell().samples_in_probes.saturating_add(weight);
        }
        match code {
            Some(code) if code.in_runtime => {}
            None if marked.is_some() => {
                let call = self.call_into_other_code(modules, at, &mut snapshot);
                let callers = call.map(|call| Walk::new(modules, &mut snapshot, call).above(None));
                self.record_sample(marked.into_iter().chain(callers.into_iter().flatten()), false, weight);
            }
            Some(_) => self.record_sample(Walk::new(modules, &mut snapshot, at), false, weight),
            None if self.top_traits().has(Traits::IMPORT) => self.record_path(&Path::default(), weight),
            None => match self.call_into_other_code(modules, at, &mut snapshot) {
                Some(call) => self.record_sample(Walk::new(modules, &mut snapshot, call).above(None), true, weight),
                None => {
                    let out_of_sight = snapshot.addresses.end < self.frames.top().stack_pointer;
                    let path = out_of_sight.then(|| self.path_to_likely_import()).flatten();
                    self.record_path(&path.unwrap_or_default(), weight);
                }
            },
        }
    }

    /// The thread slept for some of the `elapsed` ticks that the top frame has just been given.
    pub fn record_sleep(&mut self, nanoseconds: u64, elapsed: i64, watched: Option<&Path>) {
        let ticks = (self.process.calibration.ticks_in(nanoseconds) as i64).min(elapsed.max(0));
        if let Some(path) = watched.filter(|_| ticks > 0) {
            return self.settle_on(path, ticks);
        }
        let cannot_sleep = !self.top_traits().has(Traits::IMPORT | Traits::WAITS | Traits::CALLS_UNMEASURED);
        let notable =
            nanoseconds > NOTABLE_SLEEP_NS && ticks as u64 > self.process.calibration.ticks_in(NOTABLE_SLEEP_NS);
        let suspect = || self.path_to_likely_import().or_else(|| self.path_to_likely_caller_of_other_code());
        match (cannot_sleep && notable).then(suspect).flatten() {
            Some(path) => {
                self.record_path(&path, (nanoseconds / SAMPLE_UNIT_NS) as u32);
                // Any other suspect may be hot, and the sleep no more than a page fault. So may a poll.
                let traits = self.tree.function(path.cells[0]).review.traits;
                if traits.has(Traits::IMPORT) && !traits.has(Traits::POLLS) {
                    self.always_time(path.cells[0]);
                }
            }
            None => self.settle_on(&Path::default(), ticks),
        }
    }

    /// Moves some of the top frame's time to a path under it. Samples say nothing of that, so it is not shared out.
    fn settle_on(&mut self, path: &Path, ticks: i64) {
        self.tree.node(self.frames.top().node).ticks -= ticks;
        self.node_for(path).settled_ticks += ticks;
        self.closed_functions(path).for_each(|function| function.inclusive += ticks);
    }

    /// Code outside the rewritten modules has no unwind rows here, so the call into it is found by looking through
    /// the stack for a return address. Stale ones from earlier calls lie deeper than a call that is still out.
    fn call_into_other_code(&self, modules: &Loaded, at: Position, snapshot: &mut Snapshot) -> Option<Position> {
        let top = self.frames.top().stack_pointer;
        let end = snapshot.addresses.end.min(top);
        // A live return address leads to the top frame, or out of the snapshot. Says whether it calls an import.
        let live_call = |snapshot: &mut Snapshot, pc: usize, saved_below: usize| {
            modules.code_at(pc.checked_sub(1)?)?;
            arch::stack_pointers_of_call(saved_below, end).find_map(|stack_pointer| {
                let call = Position { pc, stack_pointer, link: 0, ..at };
                let mut walk = Walk::new(modules, snapshot, call).above(None).peekable();
                let is_import = walk.peek().is_some_and(|callee| callee.traits.has(Traits::IMPORT));
                let outermost = walk.take_while(|activation| activation.stack_pointer <= top).last()?;
                (outermost.stack_pointer >= end).then_some((call, is_import))
            })
        };
        if let Some((call, _)) = live_call(snapshot, at.link, at.stack_pointer) {
            return Some(call);
        }
        let mut innermost = None;
        for slot in (at.stack_pointer..end).step_by(size_of::<usize>()).rev() {
            let pc = arch::return_address(snapshot.word(slot)?);
            if let Some((call, is_import)) = live_call(snapshot, pc, slot + size_of::<usize>()) {
                innermost = Some(call);
                if is_import {
                    break;
                }
            }
        }
        innermost
    }

    /// An import is about to be timed. If a jump led to it, no return address on the stack names it, so the callers
    /// remember it for the samples that fall in its untimed calls.
    pub fn note_way_to_import(&mut self, modules: &Loaded, caller: Position, import: u32) {
        let mut stack = self.live_stack(caller.stack_pointer);
        let callers = Walk::new(modules, &mut stack, caller).above(None).take(2);
        // First comes what the call instruction names, if it does, and then the function that holds it.
        for activation in callers.take_while(|activation| !activation.traits.has(Traits::IMPORT)) {
            if let Some(cell) = activation.function.and_then(|number| self.tree.find_function(number)) {
                self.tree.function(cell).review.jumped_import = import;
            }
            if activation.stack_pointer + CALL_PUSH > caller.stack_pointer {
                break;
            }
        }
    }

    /// One of the throttled imports that can be deep or asleep.
    fn path_to_likely_import(&mut self) -> Option<Path> {
        self.draw(self.tree.imports(), |traits| !traits.has(Traits::SIMPLE))
    }

    /// One of the throttled functions that call filtered code, or call through pointers.
    fn path_to_likely_caller_of_other_code(&mut self) -> Option<Path> {
        self.draw(self.tree.functions(), |traits| traits.has(Traits::CALLS_UNMEASURED))
    }

    /// Draws from the throttled functions of a list that last ran under the top frame, by their shares of the time.
    fn draw(&mut self, cells: impl Iterator<Item = u32>, suits: fn(Traits) -> bool) -> Option<Path> {
        let (mut chosen, mut total) = (None, 0);
        for cell in cells {
            let review = &self.tree.function(cell).review;
            let mut path = Path::default();
            path.add_caller(cell);
            if review.skipped > 0 && suits(review.traits) && self.add_last_callers(&mut path) {
                total += review.load;
                if self.throttle.random() % total < review.load {
                    chosen = Some(path);
                }
            }
        }
        chosen
    }

    /// Extends the path up to the top frame as its outermost function's last timed call went, if that went there.
    fn add_last_callers(&self, path: &mut Path) -> bool {
        let Some(&outermost) = path.cells().last() else { return false };
        let top = self.frames.top().node;
        let is_call = |&node: &u32| node != 0 && self.tree.node(node).link.kind() == Some(Kind::Call);
        let owner = |node: &u32| is_call(node).then(|| self.tree.node(*node).link.owner);
        let callers = || core::iter::successors(owner(&self.tree.function(outermost).review.last_node), owner);
        let Some(count) = callers().take(DEEPEST_PATH).position(|node| node == top) else { return false };
        let cells = || callers().take(count).map(|node| self.tree.node(node).function);
        // A caller that is always timed would have a frame now.
        let possible = cells().all(|cell| self.tree.function(cell).countdown != 0);
        cells().filter(|_| possible).for_each(|cell| path.add_caller(cell));
        possible
    }

    fn record_sample(&mut self, activations: impl Iterator<Item = Activation>, in_callee: bool, weight: u32) {
        let path = self.path_of(activations, in_callee);
        self.record_path(&path, weight);
    }

    /// The untimed calls among a sample's activations. `in_callee` says that it fell in unmeasured code that the first
    /// of them had called.
    fn path_of(&mut self, activations: impl Iterator<Item = Activation>, mut in_callee: bool) -> Path {
        let top = self.frames.top().stack_pointer;
        let (mut path, mut reached_top) = (Path::default(), false);
        for activation in activations.inspect(|activation| reached_top |= activation.stack_pointer >= top) {
            if activation.stack_pointer > top {
                break;
            }
            let Some(cell) = activation.function.and_then(|number| self.tree.find_function(number)) else { continue };
            let function = self.tree.function(cell);
            let import = function.review.jumped_import;
            if core::mem::take(&mut in_callee) && import != 0 && self.tree.function(import).countdown != 0 {
                path.add_caller(import);
            }
            // A function that was never throttled is here only in the few instructions outside its timed part, unless
            // an untimed jump has gone down the stack to resume it.
            let may_be_untimed =
                function.countdown != 0 || (function.opener == 0 && self.throttle.jumps.may_go_unseen());
            if may_be_untimed && !(function.opener != 0 && activation.stack_pointer == top) {
                path.add_caller(cell);
            }
        }
        if !reached_top {
            self.sampler.cut_short += u32::from(path.depth > 0);
            self.add_last_callers(&mut path);
        }
        path
    }

    pub fn record_path(&mut self, path: &Path, weight: u32) {
        self.sampler.count_sample();
        self.closed_functions(path).for_each(|function| function.samples = function.samples.saturating_add(weight));
        let node = self.node_for(path);
        node.samples = node.samples.saturating_add(weight);
    }

    /// Those on the path whose inclusive time no open frame is collecting, once each.
    fn closed_functions(&self, path: &Path) -> impl Iterator<Item = &'static mut Function> {
        let cells = path.cells();
        let firsts = (0..cells.len()).filter(move |&index| !cells[..index].contains(&cells[index]));
        firsts.map(|index| self.tree.function(cells[index])).filter(|function| function.opener == 0)
    }

    fn node_for(&mut self, path: &Path) -> &'static mut Node {
        let node = self.tree.sampled_node(self.frames.top().node, path.cells());
        self.tree.node(node)
    }
}
