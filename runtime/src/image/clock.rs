//! The length of a tick, from pairs of readings of the processor's counter and the kernel's clock.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::arch;
use super::sys::{self, Clock};

/// The same instant on both clocks.
#[derive(Clone, Copy)]
struct Pair {
    ticks: u64,
    nanoseconds: u64,
}

impl Pair {
    /// The tightest of a few readings, since any one may be interrupted.
    fn now() -> Self {
        let reading = |_| {
            let before = arch::ticks();
            let nanoseconds = sys::nanoseconds(Clock::Monotonic);
            let width = arch::ticks().saturating_sub(before);
            (width, Self { ticks: before + width / 2, nanoseconds })
        };
        (0..3).map(reading).fold(reading(0), |best, next| if next.0 < best.0 { next } else { best }).1
    }
}

pub struct Calibration {
    first: Pair,
    /// How far the kernel's clock has jumped since: in a time namespace, or over a suspension or a checkpoint.
    jumps_ns: AtomicU64,
    next_refinement: AtomicU64,
    /// Nanoseconds in 2³² ticks.
    scale: AtomicU64,
}

impl Calibration {
    pub fn start() -> Self {
        Self { first: Pair::now(), jumps_ns: 0.into(), next_refinement: 0.into(), scale: (1 << 32).into() }
    }

    /// Measures again whenever the baseline has doubled, and returns the scale.
    pub fn refine(&self, now: u64) -> u64 {
        const LEAST_JUMP_NS: u64 = 1_000_000;
        const LEAST_JUMP_PARTS: u64 = 20;
        let due = self.next_refinement.load(Relaxed);
        if now >= due {
            let pair = Pair::now();
            let ticks = pair.ticks.saturating_sub(self.first.ticks).max(1);
            let with_jumps_ns = pair.nanoseconds.wrapping_sub(self.first.nanoseconds);
            let [elapsed_ns, expected_ns] =
                [with_jumps_ns.wrapping_sub(self.jumps_ns.load(Relaxed)), self.nanoseconds_in(ticks)];
            if due != 0 && elapsed_ns.abs_diff(expected_ns) > LEAST_JUMP_NS + expected_ns / LEAST_JUMP_PARTS {
                self.jumps_ns.store(with_jumps_ns.wrapping_sub(expected_ns), Relaxed);
            } else {
                self.scale.store((((u128::from(elapsed_ns) << 32) / u128::from(ticks)) as u64).max(1), Relaxed);
            }
            self.next_refinement.store(pair.ticks + ticks, Relaxed);
        }
        self.scale.load(Relaxed)
    }

    pub fn nanoseconds_in(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.scale.load(Relaxed))) >> 32) as u64
    }

    pub fn ticks_in(&self, nanoseconds: u64) -> u64 {
        ((u128::from(nanoseconds) << 32) / u128::from(self.scale.load(Relaxed))) as u64
    }
}

/// The middle one of a few timings, since any may be interrupted.
pub fn typical(time: impl Fn() -> u64) -> u64 {
    let mut timings = [(); 5].map(|()| time());
    timings.sort_unstable();
    timings[timings.len() / 2]
}
