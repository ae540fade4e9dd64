//! The slow path: what each hook does when its assembly cannot finish alone.

use core::sync::atomic::Ordering;

use super::arch::{self, CALL_PUSH};
use super::modules::Loaded;
use super::process::Process;
use super::thread::Thread;
use super::unwind::Position;
use super::{attach, counters, freestanding, gates, own_stack, sys};
use crate::layout::module::Traits;

/// See `Hooks` in the tool's half of this crate.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Hook {
    Enter,
    Leave,
    Resume,
    JumpAway,
    Start,
    Load,
    Unload,
    /// No probe calls it: the fast path of another has finished, in a traced run.
    Traced,
}

pub struct Event {
    pub hook: Hook,
    /// Just after the probe's call of the hook.
    pub here: Position,
    /// At an entry or an exit, the function's caller.
    pub caller: Position,
    /// Where a jump leads.
    pub destination: usize,
    /// At an entry, where the first two arguments are saved.
    pub arguments: *mut [usize; 2],
}

#[inline]
pub fn handle(event: &Event) {
    if event.hook != Hook::Traced || Thread::known().and_then(Thread::trace_hook).is_none() {
        handle_with_signals_blocked(event);
    }
}

#[inline(never)]
fn handle_with_signals_blocked(event: &Event) {
    if event.hook == Hook::Start {
        arch::set_stand_in_thread_pointer();
    }
    if attach::is_disabled() {
        return;
    }
    if attach::known_process().is_some_and(|process| process.sandbox.has_no_clock()) {
        return arch::set_thread_word(0);
    }
    let arrived = arch::ticks();
    let is_loader = matches!(event.hook, Hook::Load | Hook::Unload);
    if !is_loader && attach::known_process().is_some_and(|process| Thread::is_turned_away(process, arrived)) {
        return;
    }
    own_stack::probe_way();
    let signals = sys::SignalsBlocked::new();
    if event.hook == Hook::Load && !counters::is_rehearsal(event) {
        attach::note_initialiser();
    }
    let Some(process) = attach::process() else { return };
    let inside = process.sandbox.is_on().then(|| process.sandbox.enter());
    if matches!(inside, Some(None)) {
        return;
    }
    let mut thread = None;
    let mut work = || thread = respond(process, event, arrived);
    match (&inside, Thread::of_control_block()) {
        (Some(_), _) => work(),
        (None, Some(known)) => known.own_stack.run(work),
        (None, None) => process.spare_stack.run(work),
    }
    match thread {
        Some(thread) => thread.restart_clock(signals),
        // Other threads would go on reading the module's tables.
        None if event.hook == Hook::Unload => unload(process),
        None => {}
    }
}

#[cold]
#[inline(never)]
fn unload(process: &Process) {
    gates::close_own(process);
    if process.modules.unload(attach::tables()) {
        process.mark_end();
    }
    freestanding::release_heap(&process.lock());
}

/// Returns the running thread with its clock stopped, unless it cannot record.
#[inline(never)]
#[expect(clippy::mut_from_ref, reason = "as for `Thread::current`")]
fn respond(process: &'static Process, event: &Event, arrived: u64) -> Option<&'static mut Thread> {
    let thread = Thread::current(process)?;
    if process.sandbox.is_on() {
        // A handler's probes must come here to be turned away.
        arch::set_thread_word(0);
    }
    if thread.counts_events() {
        thread.stop_counting();
    }
    thread.catch_up_with_hook(event.here.stack_pointer - CALL_PUSH);
    attach::publish(process);
    process.header().tick_scale = process.calibration.refine(arrived);

    if thread.tree.is_large() {
        thread.code_cache.enable();
    }
    let modules = process.modules.read((attach::tables(), attach::first_function()), &mut thread.code_cache);
    if thread.arrive(&modules, arrived).is_none() {
        arch::set_thread_word(0);
        return None;
    }
    thread.follow_jumps(event);
    thread.end_unseen_throw(&modules, event);
    let elapsed = thread.stop_clock(arrived);
    // SAFETY: The entry hook returns to `here`.
    let entering = (event.hook == Hook::Enter).then(|| unsafe { arch::entered_function(event.here.pc) });
    let entering = entering.map(|function| attach::first_function() + function);
    thread.collect_samples(&modules, event, entering, elapsed);
    let untimed = entering.filter(|&function| thread.countdown(function).left() > 0);
    let is_watched = untimed.is_some_and(|function| thread.is_watched(modules.traits(function)));
    let sees_next_exit = |_: &u32| is_watched || thread.sampler.needs_every_probe();
    thread.entered = untimed.filter(sees_next_exit).map_or(0, |number| &raw const *thread.countdown(number) as usize);
    match (event.hook, entering) {
        (_, Some(function)) if untimed.is_some() => thread.countdown(function).add(-1),
        (_, Some(function)) => thread.enter(&modules, function, event).unwrap_or(()),
        (Hook::Leave, _) => thread.leave(&modules, event.caller),
        (Hook::Resume, _) => thread.leave(&modules, event.here),
        (Hook::JumpAway, _) => thread.jump_away(&modules, event),
        _ => {}
    }
    drop(modules);
    if event.hook == Hook::Unload {
        unload(process);
    }
    thread.sampler.skip_own_ticks();
    thread.publish();
    if is_watched {
        arch::probe_next_exit();
    }
    if thread.throttle.has_countdowns() && !thread.has_arranged_succession {
        thread.arrange_succession();
    }
    if process.header().snapshot_due != 0 {
        thread.attend_to_snapshots();
    }
    if thread.counts_events() {
        thread.resume_counting(event);
    }
    Some(thread)
}

impl Thread {
    fn enter(&mut self, modules: &Loaded, number: u32, event: &Event) -> Option<()> {
        let caller = event.caller;
        let function = self.tree.function_cell(number, modules)?;
        let traits = self.tree.function(function).review.traits;
        if traits.has(Traits::FILTERED) {
            self.ignore(number);
            return Some(());
        }
        let stack_pointer = caller.stack_pointer - CALL_PUSH;
        let is_tail_call =
            self.frames.top().stack_pointer == stack_pointer && self.top_traits().has(Traits::TAIL_CALLS);
        if !is_tail_call && !traits.has(Traits::FRAMELESS) {
            self.align(modules, caller, Some(number));
        }
        if traits.has(Traits::IMPORT) && !traits.has(Traits::POLLS) && !self.is_always_timed(traits) {
            self.note_way_to_import(modules, caller, function);
        }
        let node = self.open(function, stack_pointer)?;
        self.tree.node(node).calls += 1;
        self.review(function, node);
        if traits.has(Traits::STARTS_THREAD) && !self.process.threaded.swap(true, Ordering::Relaxed) {
            self.time_again(|traits| traits.has(Traits::LOCKS));
        }
        if traits.has(Traits::INTERCEPTED) {
            self.intercept(modules, function, event);
        }
        if traits.has(Traits::ENDS_PROCESS) {
            self.process.mark_end();
        }
        Some(())
    }

    /// Control is about to be, or already is, back at `caller`.
    fn leave(&mut self, modules: &Loaded, caller: Position) {
        let stack_pointer = caller.stack_pointer - CALL_PUSH;
        if self.frames.top().stack_pointer == stack_pointer {
            self.close_below(stack_pointer + 1);
            self.close_bare_separator();
        } else if stack_pointer >= self.frames.exit_limit {
            self.align(modules, caller, None);
        }
    }

    fn jump_away(&mut self, modules: &Loaded, event: &Event) {
        let stack_pointer = event.here.stack_pointer;
        if stack_pointer < self.frames.exit_limit {
            return;
        }
        if self.frames.top().stack_pointer != stack_pointer {
            // The stack pointer was replaced, as in `longjmp`.
            return self.align(modules, Position { pc: event.destination + 1, ..event.here }, None);
        }
        // SAFETY: The program is about to jump to the destination, which will return to the caller.
        let return_will_be_seen = unsafe {
            const MOST_HOPS: usize = 5;
            let mut hops = core::iter::successors(Some(event.destination), |&at| arch::jump_at(at)).take(MOST_HOPS);
            // Hand-written code may have a number in the place of its return address.
            modules.code_at(event.caller.pc).is_some_and(|_| arch::has_resume_probe(event.caller.pc))
                || hops.any(|at| modules.code_at(at).is_some_and(|code| code.function.is_some()))
        };
        if !return_will_be_seen {
            // Left open, the frames would collect the caller's time without end.
            while self.frames.top().stack_pointer == stack_pointer {
                self.mark_as_estimate(self.frames.top());
                self.close();
            }
            self.close_bare_separator();
        }
    }
}
