//! Decides which calls are timed. The rest only take one from a countdown, which keeps their count exact.
//!
//! A thread times every call until that has cost more than its allowance. From then on, a function whose calls
//! are short and frequent gets one timed call in each *pace*. While the overhead is over budget the *pressure*
//! rises, and each step of it doubles the pace and what counts as short.

use core::sync::atomic::{Ordering, compiler_fence};

use super::arch;
use super::process::Process;
use super::thread::Thread;
use crate::layout::module::{Traits, Watch};
use crate::layout::process::{
    ALLOWANCE_NS, BUDGET_PARTS, Function, Kind, Page, Review, SAMPLE_UNIT_NS, THROTTLED_BUDGET_PARTS,
};

/// In a trace every timed call also takes room, which is better kept for a longer stretch of the run.
const TRACED_BUDGET_PARTS: u64 = 200;
/// How long the overhead is watched before the pace changes.
const WINDOW_NS: u64 = 2_000_000;
/// How long it must be low before the pressure falls.
const CALM_NS: u64 = 16_000_000;
const FASTEST_PACE_NS: u64 = 100_000;
const MOST_PRESSURE: u32 = 16;
/// From here on, functions are judged by their first call: the program has too many for any more.
const HIGH_PRESSURE: u32 = 6;
/// Calls that last longer on average are timed: with no pressure, and with any.
const SHORT_NS: u64 = 4_000;
const LONG_NS: u64 = 64_000;
/// A throttled function's timed calls take the slow path, which costs about as much as this many fast ones.
const LEAST_SKIP: u64 = 24;
/// With no pressure, and with any.
const LARGE_SKIP: u64 = 1 << 14;
const LARGEST_SKIP: u64 = 1 << 20;
const FIRST_REVIEW: u32 = 4;
const RAREST_REVIEW: u32 = 512;
/// So many calls in a row are timed where skipping them has turned out to cost more.
const CALLS_TO_TIME: u32 = 4096;
/// Callers are timed for a function's sake, and theirs for their sake, up to this tier: a recursion would never stop.
const LAST_TIER: u32 = 3;

/// The runtime has something to do at every call of such a function.
const NEEDS_SLOW_PATH: Traits =
    Traits(Traits::FRAMELESS.0 | Traits::ENDS_PROCESS.0 | Traits::STARTS_THREAD.0 | Traits::SWITCHES_STACK.0);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Never,
    Waiting,
    On,
}

#[derive(Default)]
pub struct Throttle {
    state: State,
    /// Some countdown is not zero.
    has_countdowns: bool,
    microsecond: u64,
    allowance: u64,
    budget_parts: u64,
    pressure: u32,
    /// The time and the overhead at the start of the current window.
    window: (u64, u64),
    random: u32,
}

impl Throttle {
    pub fn new(process: &Process) -> Self {
        const SHARES: u32 = 16;
        let serial = process.threads_seen.fetch_add(1, Ordering::Relaxed) + 1;
        Self {
            state: if process.launch.throttle { State::Waiting } else { State::Never },
            microsecond: process.calibration.ticks_in(1000).max(1),
            allowance: process.calibration.ticks_in(ALLOWANCE_NS / u64::from(serial.min(SHARES))),
            budget_parts: if process.launch.settings.trace { TRACED_BUDGET_PARTS } else { BUDGET_PARTS },
            random: serial.wrapping_mul(0x9e37_79b9) | 1,
            ..Self::default()
        }
    }

    pub fn has_countdowns(&self) -> bool {
        self.has_countdowns
    }

    fn ticks(&self, nanoseconds: u64) -> u64 {
        nanoseconds / 1000 * self.microsecond
    }

    /// How many calls to leave untimed, for a function with `calls` so far that come `gap` ticks apart.
    fn skip(&mut self, calls: u64, gap: u64, duration: u64) -> u32 {
        let wanted = (self.ticks(FASTEST_PACE_NS) << self.pressure) / gap.max(1);
        let is_short = duration.min(gap) <= self.ticks((SHORT_NS << self.pressure).min(LONG_NS));
        if self.state != State::On || wanted < LEAST_SKIP || !is_short {
            return 0;
        }
        // Where the budget allows, a skip is a small part of the calls so far, so that timed calls tell the paths.
        let large = LARGE_SKIP << (self.pressure.saturating_sub(HIGH_PRESSURE) / 3);
        let part = (calls.saturating_mul(1 << self.pressure) / 16).min(large.max(calls / 2));
        let mean = wanted.min(part).clamp(LEAST_SKIP, (LARGE_SKIP << self.pressure).min(LARGEST_SKIP)) as u32;
        // A fixed skip could fall in step with a cycle in the program.
        mean / 2 + self.random() % mean
    }

    /// By how much the pressure is to rise, if what was `spent` in that `time` is over the budget.
    fn rise(&self, spent: u64, time: u64) -> Option<u32> {
        (spent * self.budget_parts / time.max(1)).checked_ilog2().map(|doublings| 1 + doublings / 2)
    }

    /// Marsaglia's xorshift.
    pub fn random(&mut self) -> u32 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 17;
        self.random ^= self.random << 5;
        self.random
    }
}

/// Returns whether so many of the function's recent `calls` have needed the slow path that they cost more than all.
fn note_slow_call(review: &mut Review, calls: u32) -> bool {
    const EVIDENCE: u32 = 8;
    review.slow_calls += 1;
    review.slow_calls >= EVIDENCE && u64::from(review.slow_calls) * LEAST_SKIP > calls.into()
}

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
            _ if calls == 1 && self.throttle.pressure >= HIGH_PRESSURE => 0,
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
        self.throttle.state == State::Never
            || traits.has(NEEDS_SLOW_PATH | Traits::OPAQUE | Traits::THROWS | Traits::STEP | Traits::PHASE)
            || (may_wait && Watch::of(traits) == Watch::Never)
            || (traits.has(Traits::POLLS) && !self.process.parallel.mpi.polls_may_go_untimed())
    }

    /// The call has come by the slow path although no review is due.
    fn may_put_off_review(&self, review: &mut Review, calls_left: u32) -> bool {
        match review.tier {
            0 => self.throttle.pressure < HIGH_PRESSURE,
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

    /// The next thread on this stack would spend a countdown unnoticed, if its first measured call had one. Threads
    /// that come and go are short, so a thread's outermost calls are timed while it is young.
    fn may_be_first_call_of_successor(&self, node: u32) -> bool {
        const YOUNG_NS: u64 = 50_000_000;
        self.tree.node(node).link.owner == self.frames.at(0).node
            && self.cell().last.saturating_sub(self.cell().started) < self.throttle.ticks(YOUNG_NS)
            && self.cell().tid != self.process.header().pid
    }

    /// An untimed call of the function has led to one that must be timed, which then needs the slow path to find its
    /// caller. Where that is frequent, timing the function for a while is cheaper.
    pub fn note_timed_callee(&mut self, cell: u32, tier: u32) {
        let function = self.tree.function(cell);
        let left = (*self.countdown(function.link.number())).max(0) as u32;
        let calls = function.review.skipped.saturating_sub(left);
        if left > 0 && note_slow_call(&mut function.review, calls) {
            self.time_for_a_while(function, tier);
        }
    }

    /// A call that the countdown would let pass has to be timed. If that comes soon, it is likely to come often.
    pub fn time_next_call(&mut self, number: u32) {
        let Some(cell) = self.tree.find_function(number) else { return };
        let function = self.tree.function(cell);
        if u64::from(self.end_skip(function)) < LEAST_SKIP {
            self.time_for_a_while(function, 1);
        }
    }

    /// Has every function's next call timed, because no later one is to stand for the untimed calls so far.
    pub fn end_all_skips(&mut self) {
        if self.throttle.has_countdowns {
            self.tree.functions().for_each(|cell| _ = self.end_skip(self.tree.function(cell)));
        }
    }

    /// Puts the untimed calls since the function's last timed one on that one's path, and returns their number.
    fn end_skip(&mut self, function: &mut Function) -> u32 {
        self.empty_countdown(function);
        let skipped = core::mem::take(&mut function.review.skipped);
        if skipped > 0 {
            self.tree.node(function.review.last_node).represented_calls += u64::from(skipped);
            function.review.calls += u64::from(skipped);
        }
        skipped
    }

    fn time_for_a_while(&mut self, function: &mut Function, tier: u32) {
        self.end_skip(function);
        function.until_review = CALLS_TO_TIME as i32;
        (function.review.timed, function.review.slow_calls, function.review.tier) = (CALLS_TO_TIME, 0, tier);
    }

    /// Stops throttling a function that has turned out to wait, or to call back from code that cannot be unwound.
    pub fn always_time(&mut self, cell: u32) {
        let function = self.tree.function(cell);
        function.review.traits = function.review.traits | Traits::OPAQUE;
        self.empty_countdown(function);
    }

    /// Has the next call of each function with some traits timed.
    pub fn time_again(&mut self, selected: impl Fn(Traits) -> bool) {
        for cell in self.tree.functions() {
            let function = self.tree.function(cell);
            if selected(function.review.traits) {
                self.empty_countdown(function);
            }
        }
    }

    fn empty_countdown(&mut self, function: &mut Function) {
        let left = *self.countdown(function.link.number());
        if function.review.skipped > 0 && left > 0 {
            self.add_to_countdown(function, -left);
            function.review.skipped -= left as u32;
        }
    }

    /// Keeps a function that `INSTR_FILTER` excludes away from the runtime.
    pub fn ignore(&mut self, function: u32) {
        *self.countdown(function) += 1 << 30;
        self.throttle.has_countdowns = true;
    }

    fn follow_budget(&mut self) {
        let (cell, throttle) = (self.cell(), &mut self.throttle);
        let elapsed = cell.last.saturating_sub(cell.started);
        let overhead = (elapsed as i64 - cell.clock).max(0) as u64;
        match throttle.state {
            State::Waiting if overhead > throttle.allowance + elapsed / throttle.budget_parts => {
                throttle.budget_parts *= THROTTLED_BUDGET_PARTS / BUDGET_PARTS;
                let before = arch::ticks();
                // Without samples, untimed calls' time would go to their callers.
                self.throttle.state = if self.start_sampling() { State::On } else { State::Never };
                self.throttle.pressure = self.throttle.rise(overhead, elapsed).unwrap_or(0);
                let start_up = arch::ticks() - before;
                self.throttle.window = (elapsed + start_up, overhead + start_up);
            }
            State::On if elapsed > throttle.window.0 + throttle.ticks(WINDOW_NS) => {
                let (time, spent) = (elapsed - throttle.window.0, overhead.saturating_sub(throttle.window.1));
                // Quick to rise and slow to fall, since a program's phases come back.
                throttle.pressure = match throttle.rise(spent, time) {
                    Some(steps) => (throttle.pressure + steps).min(MOST_PRESSURE),
                    None if spent * throttle.budget_parts > time / 2 => throttle.pressure,
                    None if time < throttle.ticks(CALM_NS) => return,
                    None => throttle.pressure.saturating_sub(1),
                };
                throttle.window = (elapsed, overhead);
            }
            _ => {}
        }
    }

    /// The flag in `credit` keeps the count exact for a reader that comes between the two changes.
    fn add_to_countdown(&mut self, function: &mut Function, calls: i32) {
        let (credit, countdown) = (function.credit, self.countdown(function.link.number()));
        let left = i64::from(*countdown).max(0);
        let write = |to: &mut u64, value| {
            compiler_fence(Ordering::SeqCst);
            *to = value;
            compiler_fence(Ordering::SeqCst);
        };
        write(&mut function.credit, credit.wrapping_add_signed(-2 * left) | 1);
        *countdown += calls;
        write(&mut function.credit, credit.wrapping_add_signed(2 * i64::from(calls)));
    }

    /// Moves the page that holds the function's countdown into the file, where it outlives the process.
    fn share_countdown(&mut self, function: &mut Function) -> Option<()> {
        if function.countdown != 0 {
            return Some(());
        }
        let address = &raw mut *self.countdown(function.link.number()) as usize;
        let page_bytes = arch::page_bytes();
        let page = address & !(page_bytes - 1);
        let key = Kind::Page.key(function.link.number() / (page_bytes as u32 / 4));
        let cell = self.tree.find(self.tree.thread, key).or_else(|| {
            let cell = self.tree.allocate::<Page>()?;
            let mut guarded = self.process.lock();
            let start = guarded.store.take(page_bytes, page_bytes)?;
            let announcement: &mut Page = self.tree.cells.at(cell);
            (announcement.start, announcement.bytes) = (start, page_bytes as u32);
            self.tree.insert(cell, self.tree.thread, key);
            // SAFETY: The page is the thread's own, and its contents carry over to what replaces it.
            unsafe {
                core::ptr::copy_nonoverlapping(
                    page as *const u8,
                    (self.tree.cells.0 + start as usize) as _,
                    page_bytes,
                );
                if !guarded.store.map_again(start, page, page_bytes) {
                    self.throttle.state = State::Never;
                    return None;
                }
            }
            Some(cell)
        })?;
        self.throttle.has_countdowns = true;
        function.countdown = self.tree.cells.at::<Page>(cell).start + (address - page) as u32;
        Some(())
    }
}
