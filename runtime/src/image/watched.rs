//! Lets the throttle skip calls that may wait but seldom do: buffered input and output, and locks.
//!
//! Such an import's probe always calls the hook, which looks for samples and has the next exit probe look again.
//! Whatever the sampler reports in between, a sleep above all, is known to belong to that call.

use super::arch::CALL_PUSH;
use super::counters;
use super::events::{Event, Hook};
use super::modules::Loaded;
use super::thread::Thread;
use crate::layout::module::{Traits, Watch};

/// Until then, a function's bytes and times are exact, whatever else is throttled.
const FIRST_UNTIMED_CALL: u64 = 16_000;
/// With events, a timed call costs a hundred times as much.
const FIRST_UNTIMED_CALL_WITH_EVENTS: u64 = 500;
/// Where samples miss the kernel's time, that must be less than one part in this many.
const KERNEL_PARTS: u64 = 20;

fn works_in_kernel() -> bool {
    counters::usage().ok().is_none_or(|usage| {
        let [user, kernel] = [0, 2].map(|at| usage[at] * 1_000_000 + usage[at + 1]);
        kernel * KERNEL_PARTS > user + kernel
    })
}

impl Thread {
    pub fn is_watched(&self, traits: Traits) -> bool {
        match Watch::of(traits) {
            Watch::Never => false,
            Watch::Always => true,
            Watch::OnceThreaded => self.process.is_threaded(),
        }
    }

    /// Whether a watched function with so many calls must go on being timed.
    pub fn needs_timing(&self, traits: Traits, calls: u64) -> bool {
        let first_untimed = if self.counts_events() { FIRST_UNTIMED_CALL_WITH_EVENTS } else { FIRST_UNTIMED_CALL };
        self.is_watched(traits)
            && (calls < first_untimed
                || self.process.launch.settings.trace
                || (traits.has(Traits::BUFFERS) && self.sampler.misses_kernel() && works_in_kernel()))
    }

    /// No other exit below the limit calls the runtime, unless all do.
    pub fn ends_watched_call(&self, modules: &Loaded, event: &Event) -> bool {
        let is_in_stub = || modules.code_at(event.here.pc - 1).is_some_and(|code| self.is_watched(code.traits));
        match event.hook {
            Hook::Resume => event.here.stack_pointer - CALL_PUSH < self.exit_limit,
            Hook::Leave => event.caller.stack_pointer - CALL_PUSH < self.exit_limit && is_in_stub(),
            _ => false,
        }
    }
}
