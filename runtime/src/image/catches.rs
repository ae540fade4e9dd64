//! Ends the calls that an exception or a `longjmp` has left, where unmeasured code caught it. No probe has seen when.

use super::arch::{self, CALL_PUSH};
use super::events::{Event, Hook};
use super::modules::Loaded;
use super::thread::Thread;
use crate::layout::module::Traits;

impl Thread {
    /// Keeps the time since the last probe from going to a call that threw.
    pub fn end_unseen_throw(&mut self, modules: &Loaded, event: &Event) {
        if self.frames.signal_stack.is_some() {
            return;
        }
        let (top, traits) = (*self.frames.top(), self.top_traits());
        let has_thrown = traits.has(Traits::THROWS) && traits.has(Traits::IMPORT);
        let stack_pointer =
            if event.hook == Hook::Resume { event.here } else { event.caller }.stack_pointer - CALL_PUSH;
        let is_above =
            || stack_pointer > top.stack_pointer && self.stack_top(stack_pointer) == self.stack_top(top.stack_pointer);
        match event.hook {
            Hook::Resume if is_above() && self.has_timed_import_returned(modules, event) => {
                self.doubt_jumps();
                match top.function_cell() {
                    // The throw was not timed, so part of the time may be the function's own.
                    Some(cell) if !has_thrown => self.tree.function(cell).cut_short = 1,
                    _ => self.close_below(stack_pointer),
                }
            }
            _ if !has_thrown => {}
            Hook::Enter | Hook::Leave if is_above() => self.close_below(stack_pointer),
            Hook::Enter if stack_pointer < top.stack_pointer && !traits.has(Traits::SWITCHES_STACK) => self.close(),
            Hook::Unload => self.close_below(usize::MAX),
            _ => {}
        }
    }

    /// Whether a resume probe follows such a call, rather than `setjmp` or the start of a handler.
    fn has_timed_import_returned(&self, modules: &Loaded, event: &Event) -> bool {
        let after_call = arch::call_before_resume_probe(event.here.pc);
        // SAFETY: Only a place in a region is read.
        let callee = modules.code_at(after_call).and_then(|_| unsafe { arch::direct_callee(after_call) });
        let import = callee.and_then(|callee| modules.code_at(callee)).filter(|code| code.traits.has(Traits::IMPORT));
        import.and_then(|code| self.tree.find_function(code.function?)).is_some_and(|cell| {
            let opener = self.tree.function(cell).opener;
            opener != 0 && self.frames.at(opener).stack_pointer + CALL_PUSH == event.here.stack_pointer
        })
    }
}
