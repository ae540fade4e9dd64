//! Brings a thread's frames in line with its real stack.
//!
//! They part when a caller was not timed, after an exception or a `longjmp`, in a signal handler on an alternate
//! stack, and on a switch of fibers. One walk of the stack repairs all of these.

use super::arch::CALL_PUSH;
use super::frames::{Frame, Frames};
use super::modules::Loaded;
use super::sys;
use super::thread::Thread;
use super::unwind::{Position, Walk};
use crate::layout::module::Traits;

/// Unmeasured code between two frames on a fiber's stack takes less room than this, and a fiber's stack more.
const LARGEST_GAP_ON_A_FIBER: usize = 16 << 10;

impl Thread {
    /// Makes the top frame the innermost measured call at `position`, closing and opening frames as needed.
    /// `entering` is the function that the call at `position` is entering, if it has not returned yet.
    pub fn align(&mut self, modules: &Loaded, position: Position, entering: Option<u32>) {
        let switched = self.top_traits().has(Traits::SWITCHES_STACK);
        self.follow_signal_stack(position.stack_pointer);
        self.close_below(position.stack_pointer - CALL_PUSH + 1);

        let mut stack = self.live_stack(position.stack_pointer);
        let walk = Walk::new(modules, &mut stack, position);
        let walk = if entering.is_some() { walk.above(entering) } else { walk };
        // Calls that lack a frame are noted in the room above the frames, innermost first.
        let (notes, mut missing) = (Frames::above(self.frames.place(), 1), 0);
        let (mut reached, mut met_a_frame) = (position.stack_pointer, false);
        for activation in walk {
            reached = activation.stack_pointer;
            self.close_below(reached);
            let function = activation.function.and_then(|number| self.tree.function_cell(number, modules));
            // Its place on the stack is a guess, but being always timed it has a frame.
            if activation.traits.has(Traits::OPAQUE)
                && function.is_some()
                && function == self.frames.top().function_cell()
            {
                met_a_frame = true;
                break;
            }
            let is_open = function.is_none_or(|cell| self.tree.function(cell).opener != 0);
            if self.frames.top().stack_pointer == reached {
                met_a_frame = is_open || self.top_traits().has(Traits::TAIL_CALLS);
                if !met_a_frame {
                    self.close_below(reached + 1);
                }
            }
            let place = Frames::above(notes, missing);
            if let Some(function) = function.filter(|_| !(met_a_frame && is_open)) {
                if self.frames.make_room_at(place).is_none() {
                    break;
                }
                let note = self.frames.at(place);
                (note.stack_pointer, note.function) = (reached, function);
                missing += 1;
            }
            if met_a_frame {
                break;
            }
        }
        if !met_a_frame
            && self.frames.place() != 0
            && (switched || !self.is_under_top_frame(position.stack_pointer, reached))
        {
            self.close_below(usize::MAX);
        }
        // Untimed, an import such as `qsort` would vanish from the paths of its callbacks.
        if let Some(caller) = self.frames.top().function_cell().filter(|_| !met_a_frame && entering.is_some())
            && self.top_traits().has(Traits::IMPORT)
            && !self.top_traits().has(Traits::SIMPLE)
        {
            self.always_time(caller);
        }

        for index in 0..missing / 2 {
            let [one, other] = [index, missing - 1 - index].map(|index| self.frames.at(Frames::above(notes, index)));
            core::mem::swap(&mut one.stack_pointer, &mut other.stack_pointer);
            core::mem::swap(&mut one.function, &mut other.function);
        }
        let callee = entering.and_then(|number| self.tree.find_function(number));
        let tier = callee.and_then(|cell| self.tier_of_callers(cell));
        for index in 0..missing {
            let note = *self.frames.at(Frames::above(notes, index));
            if let Some(tier) = tier {
                self.note_timed_callee(note.function, tier);
            }
            self.open(note.function, note.stack_pointer);
        }
        if entering.is_none() {
            self.close_bare_separator();
        }
    }

    /// Closes the frames that were entered with the stack pointer below `limit`.
    pub fn close_below(&mut self, limit: usize) {
        while self.frames.top().stack_pointer < limit {
            self.close();
        }
    }

    /// When a handler's last frame closes, the frames that it interrupted are in charge again.
    pub fn close_bare_separator(&mut self) {
        if self.frames.signal_stack.as_ref().is_some_and(|&(_, separator)| separator == self.frames.place()) {
            self.close();
        }
    }

    /// Keeps a handler on a higher stack from taking the frames that it interrupted for stale ones.
    fn follow_signal_stack(&mut self, stack_pointer: usize) {
        while self.frames.signal_stack.as_ref().is_some_and(|(stack, _)| !stack.contains(&stack_pointer)) {
            self.close();
        }
        let (top, place) = (*self.frames.top(), Frames::above(self.frames.place(), 1));
        if top.stack_pointer < stack_pointer
            && let Some(stack) = sys::signal_stack_at(stack_pointer).filter(|stack| !stack.contains(&top.stack_pointer))
            && self.frames.make_room_at(place).is_some()
        {
            self.set_top_frame(place, stack.end, top.node, Frame::SPECIAL);
            self.frames.signal_stack = Some((stack, place));
        }
    }

    /// Whether a walk from `start` to unmeasured code at `reached` was on the top frame's stack, or interrupts it.
    fn is_under_top_frame(&self, start: usize, reached: usize) -> bool {
        let top = self.frames.top().stack_pointer;
        top - reached <= LARGEST_GAP_ON_A_FIBER
            || self.stack_top(reached).is_some_and(|end| self.stack_top(top) == Some(end))
            || sys::signal_stack_at(start).is_some()
    }
}
