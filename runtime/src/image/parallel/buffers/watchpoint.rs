//! A hardware watchpoint on one thread, which logs the first few accesses and then turns itself off.
//!
//! It sends no signal and keeps no descriptor: the mapping of its log keeps it alive.

use core::sync::atomic::{AtomicU64, Ordering};

use instr_events::Attributes;

use crate::image::arch;
use crate::image::counters::IOCTL;
use crate::image::perf;
use crate::image::sys::{self, Clock};

/// Enough to find the caller of `memcpy` or `write`.
const STACK_WORDS: usize = 32;
/// So many records fit in the smallest page, so the log never wraps.
pub const MOST_ACCESSES: u8 = 8;

/// What to watch.
#[derive(Clone, Copy)]
pub struct Trigger {
    pub address: usize,
    /// 1, 2, 4 or 8, of which the address is a multiple.
    pub bytes: usize,
    pub sees_reads: bool,
    /// Also what system calls do for the program. Not every user may ask for that.
    pub sees_kernel: bool,
    /// How many accesses to log.
    pub limit: u8,
}

pub struct Access {
    /// At or just after the instruction.
    pub pc: usize,
    /// By [`Clock::Monotonic`].
    pub time_ns: u64,
    pub stack: &'static [usize],
}

pub struct Watchpoint {
    control: usize,
    bytes_read: u64,
    pub accesses_left: u8,
}

impl Watchpoint {
    pub fn set(trigger: &Trigger, tid: u32) -> sys::Result<Self> {
        const BREAKPOINT: u32 = 5;
        const PC_TIME_AND_STACK: u64 = 1 | 1 << 2 | 1 << 13;
        const DISABLED_WITH_CLOCK: u64 = 1 | 1 << 25;
        const EXCLUDE_KERNEL: u64 = 1 << 5;
        const WRITE: u32 = 2;
        const ENABLE_FOR_SO_MANY: usize = 0x2402;
        let attributes = Attributes {
            kind: BREAKPOINT,
            size: size_of::<Attributes>() as u32,
            sample_period: 1,
            sample_type: PC_TIME_AND_STACK,
            flags: DISABLED_WITH_CLOCK | if trigger.sees_kernel { 0 } else { EXCLUDE_KERNEL },
            breakpoint_type: WRITE | u32::from(trigger.sees_reads),
            config1: trigger.address as u64,
            config2: trigger.bytes as u64,
            sample_stack_user: (STACK_WORDS * size_of::<usize>()) as u32,
            clock: Clock::Monotonic as i32,
            ..Attributes::default()
        };
        let event = perf::open_on(tid, &attributes, None)?;
        // SAFETY: The kernel picks the place, and the request takes no pointer.
        unsafe {
            let control = event.map(0, 2 * arch::page_bytes(), sys::SHARED, 0)?;
            let watchpoint = Self { control, bytes_read: 0, accesses_left: trigger.limit };
            sys::syscall(IOCTL, [event.0, ENABLE_FOR_SO_MANY, trigger.limit.into()]).map(|_| watchpoint)
        }
    }

    pub fn has_news(&self) -> bool {
        // SAFETY: The field is aligned, and mapped for as long as the watchpoint lives.
        let head = unsafe { AtomicU64::from_ptr((self.control + perf::HEAD) as *mut u64) };
        head.load(Ordering::Acquire) > self.bytes_read
    }

    /// The oldest access that has not been taken. It is valid for as long as the watchpoint lives.
    pub fn take(&mut self) -> Option<Access> {
        const SAMPLE: u32 = 9;
        while self.has_news() {
            let record = (self.control + arch::page_bytes() + self.bytes_read as usize) as *const usize;
            // SAFETY: The kernel has written a whole record there. A sample has the stack's size, that many bytes,
            // and how many of them it could fill.
            unsafe {
                self.bytes_read += (*record >> 48).max(8) as u64;
                if *record as u32 == SAMPLE {
                    let words = *record.add(3) / size_of::<usize>();
                    let filled = if words == 0 { 0 } else { *record.add(4 + words) / size_of::<usize>() };
                    self.accesses_left = self.accesses_left.saturating_sub(1);
                    let stack = core::slice::from_raw_parts(record.add(4), filled);
                    return Some(Access { pc: *record.add(1), time_ns: *record.add(2) as u64, stack });
                }
            }
        }
        None
    }
}

impl Drop for Watchpoint {
    fn drop(&mut self) {
        // SAFETY: `set` mapped it.
        unsafe { sys::unmap(self.control, 2 * arch::page_bytes()) };
    }
}
