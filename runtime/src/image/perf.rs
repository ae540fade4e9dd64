//! A perf event that copies the top of this thread's stack to a ring buffer at a fixed rate. It sends no signals.

use core::sync::atomic::{AtomicU64, Ordering};

use instr_events::Attributes;

use super::arch::{self, call};
use super::sys::{self, File};
use super::unwind::{Position, Stack};

const LEAST_DATA_BYTES: usize = 64 << 10;
/// A ring holds about this many samples, or more.
const LEAST_SAMPLES: usize = 32;
/// Offsets in `perf_event_mmap_page`.
pub const HEAD: usize = 1024;
const TAIL: usize = 1032;

mod attribute {
    pub const SOFTWARE: u32 = 1;
    pub const TASK_CLOCK: u64 = 1;
    pub const TIME_REGISTERS_AND_STACK: u64 = 1 << 2 | 1 << 12 | 1 << 13;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const TIMED_CONTEXT_SWITCHES: u64 = 1 << 18 | 1 << 26;
}

/// Opens an event for the calling thread, in the group of `leader` if there is one.
pub fn open(attributes: &Attributes, leader: Option<usize>) -> sys::Result<File> {
    open_on(0, attributes, leader)
}

/// The same for any thread of the process.
pub fn open_on(tid: u32, attributes: &Attributes, leader: Option<usize>) -> sys::Result<File> {
    const CLOSE_ON_EXEC: usize = 8;
    let arguments =
        [&raw const *attributes as usize, tid as usize, usize::MAX, leader.unwrap_or(usize::MAX), CLOSE_ON_EXEC];
    // SAFETY: The kernel reads the attributes, which give their own size.
    unsafe { sys::syscall(call::PERF_EVENT_OPEN, arguments) }.map(File)
}

pub enum Record {
    /// With its time, in nanoseconds.
    Sample(u64, Position, Snapshot),
    /// The thread went to sleep at this time.
    Blocked(u64),
    /// The thread got a processor again.
    Resumed(u64),
    Other,
}

#[derive(Clone, Copy)]
pub struct Ring {
    control: usize,
    data: usize,
    data_bytes: usize,
    sample_bytes: u64,
    /// It takes no sample while the thread is in the kernel.
    pub misses_kernel: bool,
}

impl Ring {
    pub fn open(period_ns: u64, stack_bytes: u32, context_switches: bool) -> sys::Result<Self> {
        let open = |flags| {
            let attributes = Attributes {
                kind: attribute::SOFTWARE,
                size: size_of::<Attributes>() as u32,
                config: attribute::TASK_CLOCK,
                sample_period: period_ns,
                sample_type: attribute::TIME_REGISTERS_AND_STACK,
                flags: flags | if context_switches { attribute::TIMED_CONTEXT_SWITCHES } else { 0 },
                sample_regs_user: arch::SAMPLED_REGISTERS,
                sample_stack_user: stack_bytes,
                ..Attributes::default()
            };
            self::open(&attributes, None)
        };
        // Time in the kernel, such as a page fault's, is sampled too where the user may see it.
        let whole = open(0);
        let misses_kernel = whole.is_err();
        let event = whole.or_else(|_| open(attribute::EXCLUDE_KERNEL))?;
        let data_bytes = (LEAST_SAMPLES * stack_bytes as usize).next_power_of_two().max(LEAST_DATA_BYTES);
        // SAFETY: The kernel picks the place. The mapping keeps the event alive once the descriptor is closed.
        let control = unsafe { event.map(0, arch::page_bytes() + data_bytes, sys::SHARED, 0) }?;
        let fixed_words = 5 + u64::from(arch::SAMPLED_REGISTERS.count_ones());
        let sample_bytes = 8 * fixed_words + u64::from(stack_bytes);
        let ring = Self { control, data: control + arch::page_bytes(), data_bytes, sample_bytes, misses_kernel };
        // Older kernels map the page at its first use, which in a hook would count as the program's page fault.
        // SAFETY: It is mapped. The read is volatile because nothing uses it.
        unsafe { ring.head().as_ptr().read_volatile() };
        Ok(ring)
    }

    pub fn close(self) {
        // SAFETY: The ring is the runtime's own, and is consumed here.
        unsafe { sys::unmap(self.control, arch::page_bytes() + self.data_bytes) };
    }

    /// Ends the event, and leaves its head readable.
    pub fn retire(self) {
        // SAFETY: The ring is the runtime's own, and is consumed here.
        let _ = unsafe { sys::replace_with_zeros(self.control, self.data - self.control + self.data_bytes) };
    }

    fn field(&self, offset: usize) -> &'static AtomicU64 {
        // SAFETY: The field is aligned, and mapped until `close`.
        unsafe { AtomicU64::from_ptr((self.control + offset) as *mut u64) }
    }

    /// The word that changes when there is something to read.
    pub fn head(&self) -> &'static AtomicU64 {
        self.field(HEAD)
    }

    fn word(&self, position: u64) -> u64 {
        // SAFETY: Records are aligned, and the position wraps inside the mapping.
        unsafe { ((self.data + position as usize % self.data_bytes) as *const u64).read_volatile() }
    }

    /// Passes on the records up to `head` and frees their room. Returns whether some may have been lost.
    pub fn drain(&self, head: u64, mut each: impl FnMut(Record)) -> bool {
        let mut position = self.field(TAIL).load(Ordering::Relaxed);
        let was_full = head - position + 2 * self.sample_bytes > self.data_bytes as u64;
        while position < head {
            each(self.record(position));
            position += (self.word(position) >> 48).max(8);
        }
        self.field(TAIL).store(head, Ordering::Release);
        was_full
    }

    fn record(&self, position: u64) -> Record {
        const SAMPLE: u32 = 9;
        const SWITCH: u32 = 14;
        const SWITCH_OUT: u64 = 1 << (32 + 13);
        const PREEMPTED: u64 = 1 << (32 + 14);
        let word = |index: u64| self.word(position + 8 * index);
        match word(0) as u32 {
            // After the time comes the registers' ABI, which is 0 if there are none.
            SAMPLE if word(2) != 0 => {
                let at = arch::sampled_position(|register| word(3 + register) as usize);
                let size_index = 3 + u64::from(arch::SAMPLED_REGISTERS.count_ones());
                let filled = if word(size_index) == 0 { 0 } else { word(size_index + 1 + word(size_index) / 8) };
                let addresses = at.stack_pointer..at.stack_pointer + filled as usize;
                Record::Sample(word(1), at, Snapshot { ring: *self, start: position + 8 * (size_index + 1), addresses })
            }
            SWITCH if word(0) & SWITCH_OUT == 0 => Record::Resumed(word(1)),
            SWITCH if word(0) & PREEMPTED == 0 => Record::Blocked(word(1)),
            _ => Record::Other,
        }
    }
}

/// The top of the stack as a sample found it.
pub struct Snapshot {
    ring: Ring,
    start: u64,
    pub addresses: core::ops::Range<usize>,
}

impl Stack for Snapshot {
    fn word(&mut self, address: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.addresses.start);
        (self.addresses.contains(&address) && offset.is_multiple_of(8))
            .then(|| self.ring.word(self.start + offset as u64) as usize)
    }
}
