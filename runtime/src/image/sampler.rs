//! Finds out where the time of untimed calls goes, by sampling the stack under the innermost timed call.
//!
//! A perf event does the sampling where the system allows one. Elsewhere every probe looks at the kernel's coarse
//! clock, which is one word in memory, and the first to see it tick takes the sample. An emulator has neither, and
//! there the probes look at the processor's counter.

use core::sync::atomic::{Ordering, fence};

use super::arch;
use super::attribution::Path;
use super::events::Event;
use super::modules::Loaded;
use super::perf::{Record, Ring};
use super::sys::{self, Clock};
use super::thread::Thread;
use crate::layout::process::{FIRST_PERIOD, LATER_PERIODS, SAMPLE_UNIT_NS, sampling};

/// The kernel's tick is most often this long.
const TICK_PERIOD: u32 = 16;
const STACK_BYTES: u32 = 1024;
/// Once this many samples have not shown all the untimed callers, the frames are taken to be large.
const CUT_SHORT_SAMPLES: u32 = 4;
const LARGE_STACK_BYTES: u32 = 8192;
/// Rings are read at timed probes only. A second, slower one covers long stretches without any.
const SLOW_PERIOD: u32 = 128;
const SLOW_STACK_BYTES: u32 = 128;
/// A new event starts a new period, so a thread that keeps disabling its events is sampled in another way.
const MOST_DISABLINGS: u8 = 4;

enum Source {
    None,
    /// `period` and `stack_bytes` are the fast ring's.
    Perf {
        fast: Ring,
        slow: Ring,
        period: u32,
        stack_bytes: u32,
    },
    Tick {
        last_ns: u64,
    },
    Counter {
        period: u64,
    },
}

#[repr(C)]
pub struct Sampler {
    /// A word that differs from `seen` when there is a sample to take. If it is null, `seen` is a time for that.
    pub news: *const u64,
    pub seen: u64,
    /// How many samples ended before the innermost timed call.
    pub cut_short: u32,
    source: Source,
    samples: u32,
    /// How often the program has disabled the rings' events, and whether it has since they were opened.
    disablings: u8,
    is_disabled: bool,
}

impl Sampler {
    pub const OFF: Self = Self {
        news: core::ptr::null(),
        seen: 0,
        cut_short: 0,
        source: Source::None,
        samples: 0,
        disablings: 0,
        is_disabled: false,
    };

    pub fn stop(&mut self) {
        if let Source::Perf { fast, slow, .. } = core::mem::replace(&mut self.source, Source::None) {
            fast.close();
            slow.close();
        }
    }

    /// With no descriptors, the events cannot be enabled again. The next hook finds news, and replaces them.
    pub fn expect_disabling(&mut self) {
        if matches!(self.source, Source::Perf { .. }) {
            (self.is_disabled, self.seen) = (true, u64::MAX);
        }
    }

    pub fn count_sample(&mut self) {
        self.samples = self.samples.saturating_add(1);
    }

    pub fn needs_every_probe(&self) -> bool {
        matches!(self.source, Source::Tick { .. } | Source::Counter { .. })
    }

    /// Whether there can be no news.
    pub fn is_idle(&self) -> bool {
        core::ptr::eq(self.news, &raw const self.seen)
    }

    pub fn misses_kernel(&self) -> bool {
        matches!(self.source, Source::Perf { fast, .. } if fast.misses_kernel)
    }

    fn latest(&self) -> u64 {
        #[repr(C, packed)]
        struct Unaligned(u64);
        // SAFETY: A source's word stays mapped for as long as the source is in use.
        let Unaligned(word) = unsafe { self.news.cast::<Unaligned>().read_volatile() };
        fence(Ordering::Acquire);
        word
    }

    fn has_news(&self) -> bool {
        match self.source {
            Source::None => false,
            Source::Counter { .. } => arch::ticks() >= self.seen,
            _ => self.latest() != self.seen,
        }
    }

    /// Whether a clock that the probes watch has ticked, so that the next of them takes a sample.
    #[inline]
    pub fn has_tick(&self) -> bool {
        self.needs_every_probe() && self.has_news()
    }

    /// A tick that falls in the runtime belongs to no function.
    pub fn skip_own_ticks(&mut self) {
        match self.source {
            // The hooks read the word in any case; this one never differs.
            Source::None => self.news = &raw const self.seen,
            _ if self.has_tick() => _ = self.take_ticks(),
            _ => {}
        }
    }

    /// The time that the watched clock has advanced since the last look, in [`SAMPLE_UNIT_NS`].
    fn take_ticks(&mut self) -> u32 {
        if let Source::Counter { period } = self.source {
            let periods = arch::ticks().saturating_sub(self.seen) / period + 1;
            self.seen += periods * period;
            return (periods as u32).saturating_mul(FIRST_PERIOD);
        }
        self.seen = self.latest();
        let now = sys::nanoseconds(Clock::Coarse);
        match core::mem::replace(&mut self.source, Source::Tick { last_ns: now }) {
            Source::Tick { last_ns } => (now / SAMPLE_UNIT_NS - last_ns / SAMPLE_UNIT_NS) as u32,
            _ => 0,
        }
    }
}

fn open_fast_ring(period: u32, stack_bytes: u32) -> sys::Result<Ring> {
    Ring::open(u64::from(period) * SAMPLE_UNIT_NS, stack_bytes, true)
}

fn open_rings() -> sys::Result<(Ring, Ring)> {
    let fast = open_fast_ring(FIRST_PERIOD, STACK_BYTES)?;
    let slow = Ring::open(u64::from(SLOW_PERIOD) * SAMPLE_UNIT_NS, SLOW_STACK_BYTES, false);
    slow.map(|slow| (fast, slow)).inspect_err(|_| fast.close())
}

impl Thread {
    /// Returns whether there is a way to sample.
    #[cold]
    pub fn start_sampling(&mut self) -> bool {
        self.choose_source().inspect(|()| self.tree.settle()).is_some()
    }

    fn choose_source(&mut self) -> Option<()> {
        // A child does not inherit the rings, and its hooks must not get as far as looking for news there.
        let suits_perf = self.process.wipes_on_fork && self.sampler.disablings <= MOST_DISABLINGS;
        if let Some(Ok((fast, slow))) = suits_perf.then(open_rings) {
            (self.sampler.news, self.sampler.seen) = (fast.head().as_ptr(), 0);
            self.sampler.source = Source::Perf { fast, slow, period: FIRST_PERIOD, stack_bytes: STACK_BYTES };
            self.cell().sampling = sampling::PERF;
        } else if let Some(clock) = self.process.clock_page.coarse_clock() {
            self.sampler.news = clock.tick_word();
            self.sampler.take_ticks();
            self.cell().sampling = sampling::TICK;
        } else if arch::HOOKS_WATCH_COUNTER {
            let period = self.process.calibration.ticks_in(u64::from(FIRST_PERIOD) * SAMPLE_UNIT_NS).max(1);
            (self.sampler.news, self.sampler.seen) = (core::ptr::null(), arch::ticks() + period);
            self.sampler.source = Source::Counter { period };
            self.cell().sampling = sampling::TICK;
        } else {
            return None;
        }
        self.cell().sample_weight =
            if matches!(self.sampler.source, Source::Tick { .. }) { TICK_PERIOD } else { FIRST_PERIOD };
        Some(())
    }

    #[cold]
    fn replace_disabled(&mut self, [fast, slow]: [Ring; 2]) {
        (self.sampler.is_disabled, self.sampler.disablings) = (false, self.sampler.disablings.saturating_add(1));
        if self.choose_source().is_some() {
            fast.retire();
            slow.close();
        }
    }

    /// Records the samples of the `elapsed` ticks that the top frame has just been given.
    pub fn collect_samples(&mut self, modules: &Loaded, event: &Event, entering: Option<u32>, elapsed: i64) {
        match self.sampler.source {
            _ if !self.sampler.has_news() => {}
            Source::Perf { fast, slow, period, .. } => {
                let watched = self.ended_import(modules, event).map(|_| self.path_before(modules, event, None));
                self.read_rings(modules, [fast, slow], period, elapsed, watched.as_ref());
                if self.sampler.is_disabled { self.replace_disabled([fast, slow]) } else { self.adapt_fast_ring() }
            }
            _ => {
                let (weight, path) = (self.sampler.take_ticks(), self.path_before(modules, event, entering));
                self.record_path(&path, weight);
            }
        }
    }

    /// `watched` is the call that all the news is from, if that is known.
    #[inline(never)]
    fn read_rings(
        &mut self,
        modules: &Loaded,
        [fast, slow]: [Ring; 2],
        period: u32,
        elapsed: i64,
        watched: Option<&Path>,
    ) {
        let (mut seen_until, mut blocked_ns, mut blocked_at) = (0, 0, None);
        self.sampler.seen = self.sampler.latest();
        let overflowed = fast.drain(self.sampler.seen, |record| match record {
            Record::Sample(time, position, snapshot) => {
                self.record_snapshot(modules, position, snapshot, period, watched);
                seen_until = time;
            }
            Record::Blocked(time) => blocked_at = Some(time),
            Record::Resumed(time) => {
                blocked_ns += blocked_at.take().map_or(0, |since| time.saturating_sub(since));
                seen_until = time;
            }
            Record::Other => {}
        });
        // An earlier sample may even be from before the top frame's call, since this ring wakes no probe.
        slow.drain(slow.head().load(Ordering::Acquire), |record| match record {
            Record::Sample(time, at, snapshot) if overflowed && time > seen_until => {
                self.record_snapshot(modules, at, snapshot, SLOW_PERIOD, watched);
            }
            _ => {}
        });
        if overflowed {
            // Some untimed call may have become long.
            self.time_again(|_| true);
        }
        self.record_sleep(blocked_ns, elapsed, watched);
    }

    fn adapt_fast_ring(&mut self) {
        let Source::Perf { fast, slow, period: old_period, stack_bytes: old_bytes } = self.sampler.source else {
            return;
        };
        let reached = LATER_PERIODS.into_iter().rfind(|&(count, _)| self.sampler.samples > count);
        let needs_more = self.sampler.cut_short >= CUT_SHORT_SAMPLES;
        // At the first period, large samples would fill the ring between two timed probes.
        let due = reached.or(needs_more.then_some(LATER_PERIODS[0]));
        let period = due.map_or(old_period, |(_, period)| period);
        let stack_bytes = if needs_more { LARGE_STACK_BYTES } else { old_bytes };
        if (period, stack_bytes) != (old_period, old_bytes) {
            // The limit on locked memory may leave no room for a larger ring.
            self.sampler.cut_short = 0;
            let Ok(new) = open_fast_ring(period, stack_bytes) else { return };
            (self.sampler.news, self.sampler.seen) = (new.head().as_ptr(), 0);
            self.sampler.source = Source::Perf { fast: new, slow, period, stack_bytes };
            self.cell().sample_weight = period;
            // This may be a signal handler, and the hook that it interrupted may be about to read the old head.
            fast.retire();
        }
    }
}
