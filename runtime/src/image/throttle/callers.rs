//! Times a function that could be throttled, where skipping it would send other calls to the slow path.

use super::{CALLS_TO_TIME, LEAST_SKIP};
use crate::image::thread::Thread;
use crate::layout::module::Traits;
use crate::layout::process::{Function, Review};

/// Callers are timed for a function's sake, and theirs for their sake, up to this tier: a recursion would never stop.
const LAST_TIER: u32 = 3;

/// Returns whether so many of the function's recent `calls` have needed the slow path that they cost more than all.
fn note_slow_call(review: &mut Review, calls: u32) -> bool {
    const EVIDENCE: u32 = 8;
    review.slow_calls += 1;
    review.slow_calls >= EVIDENCE && u64::from(review.slow_calls) * LEAST_SKIP > calls.into()
}

impl Thread {
    /// The call has come by the slow path although no review is due.
    pub(super) fn may_put_off_review(&self, review: &mut Review, calls_left: u32) -> bool {
        match review.tier {
            0 => !self.throttle.is_under_high_pressure(),
            1..LAST_TIER => true,
            // It is timed to save slow calls. That fails once its own callers are untimed.
            _ => !note_slow_call(review, CALLS_TO_TIME - calls_left),
        }
    }

    /// If a call that is entering the function is a reason to time its untimed callers: their tier.
    pub fn tier_of_callers(&self, cell: u32) -> Option<u32> {
        let Review { traits, skipped, tier, .. } = self.tree.function(cell).review;
        let must_be_timed = self.is_always_timed(traits) || self.is_watched(traits) || traits.has(Traits::POLLS);
        match tier {
            // With events, timed callers would need the slow path too.
            _ if skipped > 0 || self.counts_events() => None,
            _ if must_be_timed => Some(1),
            1..LAST_TIER => Some(tier + 1),
            _ => None,
        }
    }

    /// An untimed call of the function has led to one that must be timed, which then needs the slow path to find its
    /// caller. Where that is frequent, timing the function for a while is cheaper.
    pub fn note_timed_callee(&mut self, cell: u32, tier: u32) {
        let function = self.tree.function(cell);
        let left = self.countdown(function.link.number()).left().max(0) as u32;
        let calls = function.review.skipped.saturating_sub(left);
        if left > 0 && note_slow_call(&mut function.review, calls) {
            self.time_for_a_while(function, tier);
        }
    }

    /// A call that the countdown would let pass has to be timed. If that comes soon, it is likely to come often,
    /// and so the next ones are timed too if `may_persist`.
    pub fn time_next_call(&mut self, number: u32, may_persist: bool) {
        let Some(cell) = self.tree.find_function(number) else { return };
        let function = self.tree.function(cell);
        if u64::from(self.end_skip(function)) < LEAST_SKIP && may_persist {
            self.time_for_a_while(function, 1);
        }
    }

    fn time_for_a_while(&mut self, function: &mut Function, tier: u32) {
        self.end_skip(function);
        function.until_review = CALLS_TO_TIME as i32;
        (function.review.timed, function.review.slow_calls, function.review.tier) = (CALLS_TO_TIME, 0, tier);
    }
}
