//! Ends the calls that an exception or a `longjmp` has left, where unmeasured code caught it. No probe has seen when.

use super::arch::{self, CALL_PUSH};
use super::events::{Event, Hook};
use super::frames::{Frame, Frames};
use super::modules::Loaded;
use super::sys;
use super::thread::Thread;
use crate::layout::module::Traits;

impl Thread {
    /// Keeps the time since the last probe from going to a call that threw, or marks it as an estimate.
    pub fn end_unseen_throw(&mut self, modules: &Loaded, event: &Event) {
        let (top, traits) = (self.frames.top().stack_pointer, self.top_traits());
        let has_thrown = traits.has(Traits::THROWS) && traits.has(Traits::IMPORT);
        if self.frames.signal_stack.is_some() || (traits.has(Traits::SWITCHES_STACK) && !has_thrown) {
            return;
        }
        let call = if event.hook == Hook::Resume { event.here } else { event.caller }.stack_pointer - CALL_PUSH;
        // The frames below this are over. A new call takes the place of the last one, unless that jumped to it.
        let limit = match event.hook {
            Hook::Enter if top != call || !traits.has(Traits::TAIL_CALLS | Traits::IMPORT) => call + 1,
            Hook::Enter | Hook::Leave | Hook::Resume => call,
            Hook::Unload if has_thrown => return self.close_below(usize::MAX),
            _ => return,
        };
        // Stacks that the runtime does not know all look alike, and a switch between two of them leaves no call.
        let is_same_stack = |even_unknown: bool| {
            let stack = self.stack_top(top);
            (stack.is_some() || even_unknown) && stack == self.stack_top(call) && sys::signal_stack_at(call).is_none()
        };
        if top >= limit {
            match (has_thrown && event.hook == Hook::Enter, traits.has(Traits::SWITCHES_STACK)) {
                // The unwinder may still be at work.
                (true, false) => self.close(),
                (true, true) if is_same_stack(false) => self.end_jump_before_deeper_call(),
                _ => {}
            }
        } else if (event.hook != Hook::Resume || self.has_call_returned(modules, event)) && is_same_stack(has_thrown) {
            self.doubt_jumps();
            if has_thrown {
                self.close_below(limit);
            } else {
                // The throw was not timed, so part of the time may be the top frame's own.
                self.mark_as_estimate(self.frames.top());
            }
            let survivor = self.innermost_frames().find(|frame| frame.stack_pointer >= limit);
            // A callback from deep in a library does not show that the frames above it are alive.
            let is_known = has_thrown && (event.hook != Hook::Enter || self.top_traits().has(Traits::IMPORT));
            survivor.filter(|_| !is_known).into_iter().for_each(|frame| self.mark_as_estimate(frame));
        }
    }

    /// The stack does not show how far the jump went. Most likely it led into the innermost import.
    fn end_jump_before_deeper_call(&mut self) {
        self.close();
        let is_import = |cell: u32| self.tree.function(cell).review.traits.has(Traits::IMPORT);
        let import = self.innermost_frames().find(|frame| frame.function_cell().is_some_and(is_import));
        self.close_below(import.map_or(0, |frame| frame.stack_pointer));
        self.mark_as_estimate(self.frames.top());
    }

    /// Whether a resume probe follows a call that has come back, rather than `setjmp` or the start of a handler.
    fn has_call_returned(&self, modules: &Loaded, event: &Event) -> bool {
        let after_call = arch::call_before_resume_probe(event.here.pc);
        if modules.code_at(after_call).is_none() {
            return false;
        }
        // SAFETY: The place is in a region.
        let Some(callee) = (unsafe { arch::direct_callee(after_call) }) else {
            // SAFETY: Likewise.
            return unsafe { arch::follows_indirect_call(after_call) };
        };
        let Some(callee) = modules.code_at(callee) else { return true };
        if !callee.traits.has(Traits::IMPORT) {
            return callee.traits.has(Traits::TAIL_CALLS);
        }
        let call = event.here.stack_pointer - CALL_PUSH;
        let cell = callee.function.and_then(|number| self.tree.find_function(number));
        let left = self.innermost_frames().take_while(|frame| frame.stack_pointer <= call);
        left.filter(|frame| frame.stack_pointer == call).any(|frame| cell.is_some() && frame.function_cell() == cell)
    }

    fn innermost_frames(&self) -> impl Iterator<Item = &'static Frame> {
        Frames::places_up_to(self.frames.place()).rev().map(|place| &*self.frames.at(place))
    }

    pub fn mark_as_estimate(&self, frame: &Frame) {
        frame.function_cell().into_iter().for_each(|cell| self.tree.function(cell).cut_short = 1);
    }
}
