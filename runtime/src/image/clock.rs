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
    next_refinement: AtomicU64,
    /// Nanoseconds in 2³² ticks.
    scale: AtomicU64,
}

impl Calibration {
    pub fn start() -> Self {
        Self { first: Pair::now(), next_refinement: AtomicU64::new(0), scale: AtomicU64::new(1 << 32) }
    }

    /// Measures again whenever the baseline has doubled, and returns the scale.
    pub fn refine(&self, now: u64) -> u64 {
        if now >= self.next_refinement.load(Relaxed) {
            let pair = Pair::now();
            let ticks = pair.ticks.saturating_sub(self.first.ticks).max(1);
            let scale = (u128::from(pair.nanoseconds - self.first.nanoseconds) << 32) / u128::from(ticks);
            self.scale.store((scale as u64).max(1), Relaxed);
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
