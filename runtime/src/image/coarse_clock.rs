//! The kernel's coarse clock, which a probe can look at with one load.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU64};

use super::sys::{self, Clock};

/// Its seconds and nanoseconds, and the seconds of the clock that follows it in the kernel's page.
#[repr(transparent)]
pub struct CoarseClock([AtomicU64; 3]);

impl CoarseClock {
    pub fn seconds(&self) -> &AtomicU64 {
        &self.0[0]
    }

    pub fn nanoseconds(&self) -> &AtomicU64 {
        &self.0[1]
    }

    /// Eight unaligned bytes that change with every tick. The nanoseconds alone may be the same after whole seconds,
    /// so these are their upper bytes and the next clock's lower ones.
    pub fn tick_word(&self) -> *const u64 {
        self.0.as_ptr().wrapping_byte_add(size_of::<u64>() + 2).cast()
    }
}

/// The kernel's page of clock data.
pub struct ClockPage {
    /// Or 0.
    start: usize,
    found: AtomicPtr<CoarseClock>,
}

impl ClockPage {
    pub fn at(start: usize) -> Self {
        Self { start, found: AtomicPtr::default() }
    }

    pub fn coarse_clock(&self) -> Option<&'static CoarseClock> {
        let known = Some(self.found.load(Relaxed)).filter(|clock| !clock.is_null());
        let clock = known.or_else(|| self.search().inspect(|&clock| self.found.store(clock, Relaxed)))?;
        // SAFETY: It lies in the page, which the kernel maps for the life of the process.
        Some(unsafe { &*clock })
    }

    /// The page's layout is not an interface, so the clock is found by its value.
    fn search(&self) -> Option<*mut CoarseClock> {
        const ATTEMPTS: usize = 3;
        // SAFETY: The page is readable, and stays so.
        let words: &[AtomicU64; 512] = sys::is_readable(self.start).then(|| unsafe { &*(self.start as *const _) })?;
        (0..ATTEMPTS).find_map(|_| {
            let now = sys::time(Clock::Coarse);
            let holds_now = |clock: &&[AtomicU64]| [0, 1].map(|half| clock[half].load(Relaxed)) == now;
            words.windows(3).find(holds_now).map(|clock| clock.as_ptr().cast_mut().cast())
        })
    }
}
