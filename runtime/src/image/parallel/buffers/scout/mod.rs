//! A *scout* is a forked copy of the process that runs ahead to the next call of MPI, to see which byte of a buffer
//! the program will touch first. The process waits for it, and then puts a watchpoint on that word.
//!
//! Only page protection sees a whole buffer. In the program itself it would make system calls fail, and MPI's copies
//! between processes too. A scout can afford it, since nothing that it does has any effect.

#[cfg(target_arch = "x86_64")]
mod calls;
#[cfg(target_arch = "x86_64")]
mod memory;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use core::ops::Range;

use crate::image::sys::{self, Clock};
use crate::layout::trace::WATCH_SLOTS;

/// A buffer that a scout guards.
#[derive(Clone, Default)]
pub struct Target {
    /// Empty where there is none.
    pub bytes: Range<usize>,
    pub sees_reads: bool,
    /// The first of its bytes that was accessed.
    pub touched: Option<usize>,
    /// It was a system call that did so.
    pub by_kernel: bool,
    /// A page that it shares with busy data had to be left open, so an earlier access may have been missed.
    pub has_gaps: bool,
}

/// What a scout is to do, and what it has found.
#[derive(Clone, Default)]
pub struct Mission {
    pub targets: [Target; WATCH_SLOTS],
    /// Of processor time.
    pub limit_ns: u64,
    pub used_ns: u64,
    /// Those that the program itself blocks.
    pub blocked_signals: u64,
    /// It got as far as the next call.
    pub has_arrived: bool,
}

/// Where [`Mission::send`] returns.
pub enum Side {
    /// In the process, once the scout is gone.
    Home,
    /// In the scout, which is to go on as the program, and to [`Mission::arrive`].
    Scout(&'static mut Mission),
}

impl Mission {
    /// Signals must be blocked. `disguise` prepares the scout's runtime for going on. Fails where there are no scouts.
    pub fn send(&mut self, disguise: impl FnOnce()) -> Option<Side> {
        let began_ns = sys::nanoseconds(Clock::ThreadCpu);
        #[cfg(target_arch = "x86_64")]
        let side = x86_64::fork_scout(self, disguise);
        // Scouts step over single instructions, which no other architecture lets a process do to itself.
        #[cfg(not(target_arch = "x86_64"))]
        let side = (drop(disguise), None).1;
        if let Some(Side::Home) = side {
            self.used_ns += sys::nanoseconds(Clock::ThreadCpu) - began_ns;
        }
        side
    }

    pub fn arrive(&mut self) -> ! {
        // SAFETY: It is a reference. The write is volatile because only another process reads it.
        unsafe { core::ptr::write_volatile(&raw mut self.has_arrived, true) };
        sys::exit(0)
    }
}
