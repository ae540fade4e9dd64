//! A hardware watchpoint on one thread, which logs the first few accesses and then turns itself off.
//!
//! It sends no signal and keeps no descriptor: the mapping of its log keeps it alive.

use core::sync::atomic::{AtomicU64, Ordering};

use instr_events::Attributes;

use super::super::sites::{self, Place};
use crate::image::arch;
use crate::image::counters::IOCTL;
use crate::image::modules::Loaded;
use crate::image::perf;
use crate::image::sys::{self, Clock};
use crate::image::unwind::{Position, Stack, Walk};

/// A record has room for this much of the stack, in which to find the callers.
const STACK_BYTES: usize = RECORD_BYTES - 128;
const RECORD_BYTES: usize = 2048;
const MOST_CALLERS: usize = 8;
/// The log has room for as many records as its trigger allows, so it never wraps.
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
    /// The program's instruction, or the one after it.
    pub at: Position,
    /// By [`Clock::Monotonic`].
    pub time_ns: u64,
    stack: TopOfStack,
}

struct TopOfStack {
    start: usize,
    words: &'static [usize],
}

impl Stack for TopOfStack {
    fn word(&mut self, address: usize) -> Option<usize> {
        self.words.get(address.checked_sub(self.start)? / size_of::<usize>()).copied()
    }
}

impl Access {
    /// The instruction, or the call of unmeasured code that holds it, and then the calls that led there.
    pub fn places<'a>(&'a mut self, modules: &'a Loaded) -> impl Iterator<Item = Place> {
        let (at, words) = (self.at, self.stack.words);
        // Only where a call is known to push its return address does finding that give the caller's frame.
        let in_frame = |(index, &pc): (usize, &usize)| {
            let stack_pointer = at.stack_pointer + (index + 1) * size_of::<usize>();
            (Position { pc: arch::return_address(pc), stack_pointer, link: 0, ..at }, arch::CALL_PUSH != 0)
        };
        let candidates = [(at, true), (Position { pc: at.link, link: 0, ..at }, false)];
        let mut candidates = candidates.into_iter().chain(words.iter().enumerate().map(in_frame));
        let first = candidates.find_map(|(position, has_frame)| {
            // x86-64 reports the instruction after the access.
            let back = if position.pc == at.pc && arch::CALL_PUSH != 0 { 2 } else { 1 };
            Some((sites::place_at(modules, position.pc.wrapping_sub(back))?, position, has_frame))
        });
        let walk = first.filter(|&(.., has_frame)| has_frame).map(|(_, at, _)| Walk::new(modules, &mut self.stack, at));
        let callers = walk.into_iter().flat_map(move |mut walk| {
            core::iter::from_fn(move || {
                let (pc, activation) = (walk.next_pc()?, walk.next()?);
                let Some(function) = activation.function else { return Some(None) };
                // A function that has jumped to its callee has left no address.
                let place =
                    sites::place_at(modules, pc.wrapping_sub(1)).filter(|&[own, _]| own == u64::from(function) + 1);
                Some(place.or(Some([u64::from(function) + 1, 0])))
            })
        });
        first.map(|(place, ..)| place).into_iter().chain(callers.skip(1).flatten().take(MOST_CALLERS))
    }
}

pub struct Watchpoint {
    control: usize,
    mapped_bytes: usize,
    bytes_read: u64,
    pub accesses_left: u8,
}

impl Watchpoint {
    pub fn set(trigger: &Trigger, tid: u32) -> sys::Result<Self> {
        const BREAKPOINT: u32 = 5;
        const TIME_REGISTERS_AND_STACK: u64 = 1 << 2 | 1 << 12 | 1 << 13;
        const DISABLED_WITH_CLOCK: u64 = 1 | 1 << 25;
        const EXCLUDE_KERNEL: u64 = 1 << 5;
        const WRITE: u32 = 2;
        const ENABLE_FOR_SO_MANY: usize = 0x2402;
        let attributes = Attributes {
            kind: BREAKPOINT,
            size: size_of::<Attributes>() as u32,
            sample_period: 1,
            sample_type: TIME_REGISTERS_AND_STACK,
            sample_regs_user: arch::SAMPLED_REGISTERS,
            flags: DISABLED_WITH_CLOCK | if trigger.sees_kernel { 0 } else { EXCLUDE_KERNEL },
            breakpoint_type: WRITE | u32::from(trigger.sees_reads),
            config1: trigger.address as u64,
            config2: trigger.bytes as u64,
            sample_stack_user: STACK_BYTES as u32,
            clock: Clock::Monotonic as i32,
            ..Attributes::default()
        };
        let event = perf::open_on(tid, &attributes, None)?;
        let log_bytes = (usize::from(trigger.limit) * RECORD_BYTES).next_power_of_two().max(arch::page_bytes());
        let mapped_bytes = arch::page_bytes() + log_bytes;
        // SAFETY: The kernel picks the place, and the request takes no pointer.
        unsafe {
            let control = event.map(0, mapped_bytes, sys::SHARED, 0)?;
            let watchpoint = Self { control, mapped_bytes, bytes_read: 0, accesses_left: trigger.limit };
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
            // SAFETY: The kernel has written a whole record there. A sample has the time, the kind of registers,
            // those, the stack's size, that many bytes, and how many of them it could fill.
            unsafe {
                self.bytes_read += (*record >> 48).max(8) as u64;
                if *record as u32 == SAMPLE && *record.add(2) != 0 {
                    let at = arch::sampled_position(|register| *record.add(3 + register as usize));
                    let size = record.add(3 + arch::SAMPLED_REGISTERS.count_ones() as usize);
                    let filled = if *size == 0 { 0 } else { *size.add(1).byte_add(*size) / size_of::<usize>() };
                    self.accesses_left = self.accesses_left.saturating_sub(1);
                    let words = core::slice::from_raw_parts(size.add(1), filled);
                    let stack = TopOfStack { start: at.stack_pointer, words };
                    return Some(Access { at, time_ns: *record.add(1) as u64, stack });
                }
            }
        }
        None
    }
}

impl Drop for Watchpoint {
    fn drop(&mut self) {
        // SAFETY: `set` mapped it.
        unsafe { sys::unmap(self.control, self.mapped_bytes) };
    }
}
