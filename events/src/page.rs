//! Reads a hardware counter in user space, through the page that the kernel maps for its event.

use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering, compiler_fence};

/// The start of `perf_event_mmap_page`.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Page {
    versions: [u32; 2],
    lock: AtomicU32,
    index: AtomicU32,
    offset: AtomicU64,
    time_enabled: AtomicU64,
    time_running: AtomicU64,
    capabilities: AtomicU64,
    width: AtomicU16,
    time_shift: AtomicU16,
    time_multiplier: AtomicU32,
    time_offset: AtomicU64,
    time_zero: AtomicU64,
    size: [u32; 2],
    time_cycles: AtomicU64,
    time_mask: AtomicU64,
}

const CAN_READ_COUNTER: u64 = 1 << 2;
const CAN_TELL_TIME: u64 = 1 << 3;
const CLOCK_IS_SHORT: u64 = 1 << 5;

/// The two instructions that a read needs.
pub trait Processor {
    /// The raw value of the counter that the kernel numbers `index`, from 0.
    fn counter(&self, index: u32) -> u64;
    /// The clock that the page's time fields convert.
    fn ticks(&self) -> u64;
}

/// A counter's state. All three fields wrap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    /// Occurrences while it ran.
    pub count: u64,
    /// Nanoseconds for which the thread ran.
    pub enabled: u64,
    /// The part of those in which the event had a hardware counter.
    pub running: u64,
}

impl Reading {
    /// Joins the readings of one event on two kinds of core, of which only one runs at a time.
    pub fn join(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_add(other.count),
            enabled: self.enabled.max(other.enabled),
            running: self.running.wrapping_add(other.running),
        }
    }
}

impl Page {
    /// Whether [`Self::read`] may be used.
    pub fn is_readable(&self) -> bool {
        self.capabilities.load(Ordering::Relaxed) & CAN_READ_COUNTER != 0
    }

    /// Only the event's own thread may call this. The kernel changes the page only while that thread is interrupted.
    #[inline]
    pub fn read(&self, processor: &impl Processor) -> Reading {
        loop {
            let sequence = self.lock.load(Ordering::Relaxed);
            compiler_fence(Ordering::SeqCst);
            let since_update = self.nanoseconds_since_update(processor);
            let mut reading = Reading {
                count: self.offset.load(Ordering::Relaxed),
                enabled: self.time_enabled.load(Ordering::Relaxed).wrapping_add(since_update),
                running: self.time_running.load(Ordering::Relaxed),
            };
            // An event that waits for its turn has no index, and its whole count is in the offset.
            if let Some(index) = self.index.load(Ordering::Relaxed).checked_sub(1).filter(|_| self.is_readable()) {
                // The kernel starts a counter below zero, so that it overflows in time.
                let unused_bits = 64u32.wrapping_sub(self.width.load(Ordering::Relaxed).into());
                let signed = (processor.counter(index).wrapping_shl(unused_bits) as i64).wrapping_shr(unused_bits);
                reading.count = reading.count.wrapping_add_signed(signed);
                reading.running = reading.running.wrapping_add(since_update);
            }
            compiler_fence(Ordering::SeqCst);
            if self.lock.load(Ordering::Relaxed) == sequence {
                return reading;
            }
        }
    }

    /// Zero where the kernel offers no conversion, as in many virtual machines: the times then advance in steps.
    #[inline]
    fn nanoseconds_since_update(&self, processor: &impl Processor) -> u64 {
        let capabilities = self.capabilities.load(Ordering::Relaxed);
        if capabilities & CAN_TELL_TIME == 0 {
            return 0;
        }
        let mut ticks = processor.ticks();
        if capabilities & CLOCK_IS_SHORT != 0 {
            let epoch = self.time_cycles.load(Ordering::Relaxed);
            ticks = epoch.wrapping_add(ticks.wrapping_sub(epoch) & self.time_mask.load(Ordering::Relaxed));
        }
        let scaled = u128::from(ticks) * u128::from(self.time_multiplier.load(Ordering::Relaxed));
        let nanoseconds = scaled.wrapping_shr(self.time_shift.load(Ordering::Relaxed).into()) as u64;
        nanoseconds.wrapping_add(self.time_offset.load(Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;
    use core::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_mmap_page;

    use super::*;

    /// Its counters are what the closure says, and its clock stands at 1000.
    struct Simulated<F>(F);

    impl<F: Fn(u32) -> u64> Processor for Simulated<F> {
        fn counter(&self, index: u32) -> u64 {
            (self.0)(index)
        }

        fn ticks(&self) -> u64 {
            1000
        }
    }

    fn page(index: u32, width: u16, offset: u64) -> Page {
        let capabilities = CAN_READ_COUNTER.into();
        Page { index: index.into(), width: width.into(), offset: offset.into(), capabilities, ..Page::default() }
    }

    #[test]
    fn the_layout_is_the_kernels() {
        assert_eq!(offset_of!(Page, lock), offset_of!(perf_event_mmap_page, lock));
        assert_eq!(offset_of!(Page, offset), offset_of!(perf_event_mmap_page, offset));
        assert_eq!(offset_of!(Page, width), offset_of!(perf_event_mmap_page, pmc_width));
        assert_eq!(offset_of!(Page, time_offset), offset_of!(perf_event_mmap_page, time_offset));
        assert_eq!(offset_of!(Page, time_mask), offset_of!(perf_event_mmap_page, time_mask));
    }

    #[test]
    fn a_counter_of_any_width_is_signed_and_counts_through_its_overflow() {
        for width in [32, 40, 48, 64] {
            let mask = u64::MAX >> (64 - width);
            for counted in [0u64, 99, 100, 101, 5000] {
                // It started at -100, when the event had counted 7.
                let raw = counted.wrapping_sub(100) & mask;
                let reading = page(3, width, 107).read(&Simulated(|index| if index == 2 { raw } else { 0 }));
                assert_eq!(reading.count, 7 + counted, "{width} bits");
            }
        }
    }

    #[test]
    fn a_read_that_the_kernel_interrupts_starts_again() {
        let (page, reads) = (page(1, 48, 10), Cell::new(0));
        let processor = Simulated(|index| {
            if reads.replace(reads.get() + 1) == 0 {
                page.lock.fetch_add(2, Ordering::Relaxed);
                page.index.store(5, Ordering::Relaxed);
                page.offset.store(500, Ordering::Relaxed);
            }
            if index == 4 { 3 } else { 999_999 }
        });
        assert_eq!((page.read(&processor).count, reads.get()), (503, 2));
    }

    #[test]
    fn time_runs_on_for_a_waiting_event_but_its_counter_is_not_read() {
        let timed = |index| Page {
            capabilities: (CAN_READ_COUNTER | CAN_TELL_TIME).into(),
            time_enabled: 80.into(),
            time_running: 30.into(),
            time_multiplier: 512.into(),
            time_shift: 10.into(),
            time_offset: 480u64.wrapping_neg().into(),
            ..page(index, 48, 42)
        };
        let waiting = timed(0).read(&Simulated(|_| unreachable!()));
        let running = timed(1).read(&Simulated(|_| 1));
        assert_eq!(waiting, Reading { count: 42, enabled: 100, running: 30 });
        assert_eq!(running, Reading { count: 43, enabled: 100, running: 50 });
        assert_eq!(waiting.join(running), Reading { count: 85, enabled: 100, running: 80 });
    }
}
