//! Recording in a program that has installed a seccomp filter.
//!
//! The filter may kill the process at any call that the program itself does not make, so from then on the runtime
//! makes none. What it cannot do without is set aside beforehand, and the other calls fail.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use super::arch::{self, call};
use super::process::Process;
use super::sys::{self, Clock, Errno, Limit};
use crate::layout::process::gap;

/// Room for about 100,000 call paths.
const FILE_BYTES: usize = 8 << 20;
/// Address space for about 250 threads, or if that is refused, for a few.
const MEMORY_BYTES: [usize; 2] = [1 << 30, 16 << 20];

#[derive(Default)]
pub struct Sandbox {
    is_on: AtomicBool,
    has_no_clock: AtomicBool,
    /// The program has set `no_new_privs`, which a filter needs.
    pub is_expected: AtomicBool,
    facts: Cell<Facts>,
    /// The start of the memory that has not been handed out.
    unused: AtomicUsize,
    /// The ids of the threads that are in the runtime, each in the place that its last bits select.
    inside: [AtomicU32; 32],
}

/// What the kernel said while it could be asked.
#[derive(Clone, Copy, Default)]
struct Facts {
    pid: u32,
    stack_limit: u64,
    ticks: u64,
    nanoseconds: u64,
    memory_end: usize,
}

/// Stands in for blocked signals: until it is dropped, the probes of this thread's handlers are turned away.
pub struct Inside<'a>(&'a AtomicU32);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Release);
    }
}

impl Sandbox {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Acquire)
    }

    /// Nothing is recorded any more.
    pub fn has_no_clock(&self) -> bool {
        self.has_no_clock.load(Ordering::Relaxed)
    }

    /// Before glibc 2.34, a program that does not link `libpthread` keeps no id for its one thread.
    fn thread_id(&self) -> u32 {
        Some(arch::library_thread_id()).filter(|&id| id != 0).unwrap_or(self.facts.get().pid)
    }

    /// Fails in a signal handler that has interrupted the runtime.
    pub fn enter(&self) -> Option<Inside<'_>> {
        let id = self.thread_id();
        let place = &self.inside[id as usize % self.inside.len()];
        loop {
            match place.compare_exchange(0, id, Ordering::Acquire, Ordering::Relaxed) {
                Ok(_) => return Some(Inside(place)),
                Err(holder) if holder == id => return None,
                Err(_) => core::hint::spin_loop(),
            }
        }
    }
}

impl Process {
    /// The running thread is about to forbid itself the processor's clock, and perhaps all system calls.
    pub fn give_up_clock(&self) {
        self.header().gaps |= gap::NO_CLOCK;
        if !self.sandbox.is_on() {
            self.lock().store.snapshot_for_last_time(self);
        }
        self.sandbox.has_no_clock.store(true, Ordering::Relaxed);
        arch::set_thread_word(0);
    }

    /// The program is about to install a filter.
    pub fn enter_sandbox(&self) {
        let (sandbox, settings) = (&self.sandbox, &self.launch.settings);
        // In a sandbox, signals cannot be blocked while the lock is held.
        let Some(mut guarded) = (!sandbox.is_on()).then(|| self.lock()).filter(|_| !sandbox.is_on()) else { return };
        // Running out of either is noted when it happens.
        let _ = guarded.store.reserve(FILE_BYTES + if settings.trace { settings.trace_bytes as usize } else { 0 });
        let memory = MEMORY_BYTES.into_iter().find_map(|bytes| Some((sys::allocate(bytes).ok()?, bytes)));
        let (start, bytes) = memory.unwrap_or_default();
        sandbox.unused.store(start, Ordering::Relaxed);
        sandbox.facts.set(Facts {
            pid: sys::pid(),
            stack_limit: sys::limit(Limit::Stack),
            ticks: arch::ticks(),
            nanoseconds: sys::nanoseconds(Clock::Monotonic),
            memory_end: start + bytes,
        });
        self.header().gaps |= gap::SANDBOXED;
        guarded.store.snapshot_for_last_time(self);
        sandbox.is_on.store(true, Ordering::Release);
    }

    /// What the runtime gets in place of a system call.
    ///
    /// # Safety
    /// As for the call itself.
    #[cold]
    #[inline(never)]
    pub unsafe fn answer_in_sandbox(&self, number: usize, [first, second, ..]: [usize; 6]) -> sys::Result<usize> {
        let facts = self.sandbox.facts.get();
        let fill = |words: [u64; 2]| {
            // SAFETY: Passed on to the caller.
            unsafe { (second as *mut [u64; 2]).write(words) };
            Ok(0)
        };
        match number {
            call::GETPID => Ok(facts.pid as usize),
            call::GETTID => Ok(self.sandbox.thread_id() as usize),
            call::TGKILL => Ok(0),
            call::GETRLIMIT if first == Limit::Stack as usize => fill([facts.stack_limit; 2]),
            call::CLOCK_GETTIME => {
                let elapsed = self.calibration.nanoseconds_in(arch::ticks().saturating_sub(facts.ticks));
                let now = facts.nanoseconds + elapsed;
                fill([now / 1_000_000_000, now % 1_000_000_000])
            }
            call::MMAP if first == 0 => {
                let bytes = second.next_multiple_of(arch::LARGEST_PAGE);
                let start = self.sandbox.unused.fetch_add(bytes, Ordering::Relaxed);
                if start + bytes <= facts.memory_end { Ok(start) } else { Err(Errno::NO_MEMORY) }
            }
            // This is how `is_readable` learns that it must not read.
            call::SIGPROCMASK => Err(Errno::BAD_ADDRESS),
            _ => Err(Errno::NOT_PERMITTED),
        }
    }
}
