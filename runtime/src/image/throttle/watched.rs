//! Lets the throttle skip calls that may wait but seldom do: buffered input and output, and locks.
//!
//! Such an import's probe always calls the hook, which looks for samples and has the next exit probe look again.
//! Whatever the sampler reports in between, a sleep above all, is known to belong to that call.

use crate::image::arch::CALL_PUSH;
use crate::image::counters;
use crate::image::events::{Event, Hook};
use crate::image::modules::Loaded;
use crate::image::thread::Thread;
use crate::image::unwind::Activation;
use crate::layout::module::{Traits, Watch};
use crate::layout::process::Countdown;

/// Until then, a function's bytes and times are exact, whatever else is throttled.
const FIRST_UNTIMED_CALL: u64 = 16_000;
/// With events, a timed call costs a hundred times as much.
const FIRST_UNTIMED_CALL_WITH_EVENTS: u64 = 500;
/// Where samples miss the kernel's time, that must be less than one part in this many.
const KERNEL_PARTS: u64 = 20;

fn works_in_kernel() -> bool {
    counters::usage().ok().is_none_or(|usage| {
        let [user_s, user_us, kernel_s, kernel_us, ..] = usage;
        let (user, kernel) = (user_s * 1_000_000 + user_us, kernel_s * 1_000_000 + kernel_us);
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
    pub(super) fn needs_timing(&self, traits: Traits, calls: u64) -> bool {
        let first_untimed = if self.counts_events() { FIRST_UNTIMED_CALL_WITH_EVENTS } else { FIRST_UNTIMED_CALL };
        self.is_watched(traits)
            && (calls < first_untimed
                || self.process.launch.settings.trace
                || (traits.has(Traits::BUFFERS) && self.sampler.misses_kernel() && works_in_kernel()))
    }

    /// The untimed import whose return this probe is the first to see, if the hook saw it begin.
    pub fn ended_import(&self, modules: &Loaded, event: &Event) -> Option<Activation> {
        let offset = self.entered.checked_sub(&raw const *self.countdown(0) as usize)?;
        let function = (offset / size_of::<Countdown>()) as u32;
        let (traits, stack_pointer) = (modules.traits(function), event.here.stack_pointer - CALL_PUSH);
        (matches!(event.hook, Hook::Resume | Hook::Leave) && traits.has(Traits::IMPORT)).then_some(Activation {
            function: Some(function),
            traits,
            stack_pointer,
        })
    }
}
