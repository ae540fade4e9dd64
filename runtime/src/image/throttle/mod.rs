//! Decides which calls are timed. The rest only take one from a countdown, which keeps their count exact.

mod budget;
mod callers;
mod countdowns;
mod jumps;
mod watched;

pub use self::budget::Throttle;
use super::thread::Thread;
use crate::layout::module::{Traits, Watch};
use crate::layout::process::SAMPLE_UNIT_NS;

/// A throttled function's timed calls take the slow path, which costs about as much as this many fast ones.
const LEAST_SKIP: u64 = 24;
const FIRST_REVIEW: u32 = 4;
const RAREST_REVIEW: u32 = 512;
/// So many calls in a row are timed where skipping them has turned out to cost more.
const CALLS_TO_TIME: u32 = 4096;

/// The runtime has something to do at every timed call of such a function.
const NEEDS_SLOW_PATH: Traits =
    Traits(Traits::FRAMELESS.0 | Traits::ENDS_PROCESS.0 | Traits::STARTS_THREAD.0 | Traits::SWITCHES_STACK.0);

impl Thread {
    /// Accounts for a timed call at `node`, and decides when the function's next one is.
    pub fn review(&mut self, cell: u32, node: u32) {
        self.follow_budget();
        let function = self.tree.function(cell);
        let (review, clock) = (function.review, self.cell().clock);
        function.review.last_node = node;
        self.tree.node(node).represented_calls += u64::from(review.skipped);
        let calls_left = function.until_review.max(0) as u32;
        if calls_left > 0 && review.skipped == 0 && self.may_put_off_review(&mut function.review, calls_left) {
            function.until_review -= 1;
            return;
        }
        let recent_calls = u64::from(review.timed - calls_left) + u64::from(review.skipped) + 1;
        let calls = review.calls + recent_calls;
        let gap = (clock - review.clock).max(0) as u64 / recent_calls;
        let sampled = self.throttle.ticks(u64::from(function.samples) * SAMPLE_UNIT_NS);
        let open = if function.opener == 0 { 0 } else { clock - function.opened_at };
        let duration = ((function.inclusive + open).max(0) as u64 + sampled) / (calls - 1).max(1);

        let needs_timing = self.needs_timing(review.traits, calls);
        let always_timed =
            needs_timing || self.is_always_timed(review.traits) || self.may_be_first_call_of_successor(node);
        let skip = if always_timed || calls == 1 { 0 } else { self.throttle.skip(calls, gap, duration) };
        let skipped = if skip > 0 && self.share_countdown(function).is_some() { skip } else { 0 };
        let timed = match () {
            _ if skipped > 0 || review.traits.has(NEEDS_SLOW_PATH) => 0,
            _ if self.is_always_timed(review.traits) => (2 * review.timed).clamp(FIRST_REVIEW, 1 << 30),
            _ if needs_timing && !self.counts_events() => CALLS_TO_TIME,
            _ if calls == 1 && self.throttle.is_under_high_pressure() => 0,
            _ => (2 * review.timed).clamp(FIRST_REVIEW, RAREST_REVIEW),
        };
        function.until_review = timed as i32;
        function.review.load = (duration.saturating_mul(1000) / gap.max(1)).clamp(1, 1000) as u32;
        (function.review.clock, function.review.calls) = (clock, calls);
        (function.review.timed, function.review.skipped, function.review.slow_calls) = (timed, skipped, 0);
        function.review.tier = u32::from(needs_timing && !self.counts_events());
        if skipped > 0 {
            self.add_to_countdown(function, skipped as i32);
        }
    }

    pub fn is_always_timed(&self, traits: Traits) -> bool {
        let may_wait = traits.has(Traits::WAITS) || (traits.has(Traits::LOCKS) && self.process.is_threaded());
        self.throttle.is_off()
            || traits.has(Traits::OPAQUE | Traits::STEP | Traits::PHASE)
            || (traits.has(NEEDS_SLOW_PATH | Traits::THROWS) && !self.throttle.jumps.may_skip(traits))
            || (may_wait && Watch::of(traits) == Watch::Never)
            || (traits.has(Traits::POLLS) && !self.process.parallel.mpi.polls_may_go_untimed())
    }

    /// The next thread on this stack would spend a countdown unnoticed, if its first measured call had one. Threads
    /// that come and go are short, so a thread's outermost calls are timed while it is young.
    fn may_be_first_call_of_successor(&self, node: u32) -> bool {
        const YOUNG_NS: u64 = 50_000_000;
        self.tree.node(node).link.owner == self.frames.at(0).node
            && self.last_probe().saturating_sub(self.cell().started) < self.throttle.ticks(YOUNG_NS)
            && self.cell().tid != self.process.header().pid
    }
}
