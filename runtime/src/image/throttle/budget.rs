//! Keeps the cost of timing within a thread's budget.
//!
//! A thread times every call until that has cost more than its allowance. From then on, a function whose calls
//! are short and frequent gets one timed call in each *pace*. While the overhead is over budget the *pressure*
//! rises, and each step of it doubles the pace and what counts as short.

use core::sync::atomic::Ordering;

use super::LEAST_SKIP;
use super::jumps::Jumps;
use crate::image::arch;
use crate::image::process::Process;
use crate::image::thread::Thread;
use crate::layout::process::{ALLOWANCE_NS, BUDGET_PARTS, THROTTLED_BUDGET_PARTS, TRACED_BUDGET_PARTS};

/// How long the overhead is watched before the pace changes.
const WINDOW_NS: u64 = 2_000_000;
/// How long it must be low before the pressure falls.
const CALM_NS: u64 = 16_000_000;
const FASTEST_PACE_NS: u64 = 100_000;
const MOST_PRESSURE: u32 = 16;
const HIGH_PRESSURE: u32 = 6;
/// Calls that last longer on average are timed: with no pressure, and with any.
const SHORT_NS: u64 = 4_000;
const LONG_NS: u64 = 64_000;
/// With no pressure, and with any.
const LARGE_SKIP: u64 = 1 << 14;
const LARGEST_SKIP: u64 = 1 << 20;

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
    pub(super) has_countdowns: bool,
    pub jumps: Jumps,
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

    /// Functions are then judged by their first call: the program has too many for any more.
    pub(super) fn is_under_high_pressure(&self) -> bool {
        self.pressure >= HIGH_PRESSURE
    }

    pub(super) fn is_off(&self) -> bool {
        self.state == State::Never
    }

    pub(super) fn turn_off(&mut self) {
        self.state = State::Never;
    }

    pub(super) fn ticks(&self, nanoseconds: u64) -> u64 {
        nanoseconds / 1000 * self.microsecond
    }

    /// How many calls to leave untimed, for a function with `calls` so far that come `gap` ticks apart.
    pub(super) fn skip(&mut self, calls: u64, gap: u64, duration: u64) -> u32 {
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

impl Thread {
    pub(super) fn follow_budget(&mut self) {
        let elapsed = self.last_probe().saturating_sub(self.cell().started);
        let (cell, throttle) = (self.cell(), &mut self.throttle);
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
}
