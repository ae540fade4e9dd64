//! Lets the throttle skip `longjmp` in a thread that uses it only to return early, as interpreters do.
//!
//! The probe after `setjmp` then closes the frames that were left, as after an exception. It would miss a jump to
//! another stack, or into unmeasured code. So one sign of either has every later jump timed.

use crate::image::events::{Event, Hook};
use crate::image::thread::Thread;
use crate::layout::module::Traits;

/// So many early returns are taken to show what the program's jumps are for.
const EVIDENCE: u32 = 1000;

#[derive(Default)]
pub struct Jumps {
    early_returns: u32,
    has_other_uses: bool,
}

fn is_longjmp(traits: Traits) -> bool {
    [Traits::IMPORT, Traits::THROWS, Traits::SWITCHES_STACK].into_iter().all(|each| traits.has(each))
}

impl Jumps {
    pub fn may_skip(&self, traits: Traits) -> bool {
        is_longjmp(traits) && self.may_go_unseen()
    }

    pub fn may_go_unseen(&self) -> bool {
        self.early_returns >= EVIDENCE && !self.has_other_uses
    }
}

impl Thread {
    /// Looks at where the thread has turned up, before any frame changes.
    pub fn follow_jumps(&mut self, event: &Event) {
        let (here, top, traits) = (event.here.stack_pointer, self.frames.top().stack_pointer, self.top_traits());
        // The program starts at the very top of its stack.
        let stack = self.stack_top(here - 1);
        let has_returned = event.hook == Hook::Resume && here > top && stack.is_some() && stack == self.stack_top(top);
        if is_longjmp(traits) && has_returned {
            self.throttle.jumps.early_returns = self.throttle.jumps.early_returns.saturating_add(1);
        } else if stack.is_none() || traits.has(Traits::SWITCHES_STACK) {
            self.doubt_jumps();
        }
    }

    /// Has every later jump timed.
    pub fn doubt_jumps(&mut self) {
        if !core::mem::replace(&mut self.throttle.jumps.has_other_uses, true) {
            self.time_again(is_longjmp);
        }
    }
}
