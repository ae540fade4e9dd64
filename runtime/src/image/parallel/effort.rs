//! How much processor time a rank's work takes, and how fast its core is. On a busy machine, wall times say more about
//! its rivals.
//!
//! The thread's clock costs a system call. So it is read only where a call of MPI begins or ends after the kernel's
//! coarse clock has ticked, and the time since the last reading goes to the side on which that happened.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::image::arch;
use crate::image::sys::{self, Clock};
use crate::image::thread::Thread;

#[derive(Default)]
pub struct Effort {
    /// `None` until the first call, and where it cannot be found.
    coarse_clock: Option<&'static AtomicU64>,
    seen: u64,
    /// At the last reading: the wall time, and the thread's processor time.
    last_ns: Option<[u64; 2]>,
    yardstick: Yardstick,
}

/// Times of a fixed loop. A core that shares its units with a busy sibling, or has a slower clock, takes longer.
#[derive(Default)]
struct Yardstick {
    trials: u64,
    total_ticks: u64,
    least_ticks: Option<u64>,
}

impl Yardstick {
    /// Makes one more trial, and returns the mean and the least of all.
    fn measure(&mut self) -> [u32; 2] {
        // An interrupt or a cold cache hardly spoils both.
        let ticks = Self::time_loop().min(Self::time_loop());
        (self.trials, self.total_ticks) = (self.trials + 1, self.total_ticks + ticks);
        let least = self.least_ticks.insert(self.least_ticks.unwrap_or(ticks).min(ticks));
        [self.total_ticks / self.trials, *least].map(|ticks| ticks.try_into().unwrap_or(u32::MAX))
    }

    /// Independent sums fill all of a core's integer units, so no program is slowed more by a sibling.
    #[inline(never)]
    fn time_loop() -> u64 {
        let (start, mut sums) = (arch::ticks(), [0usize; 6]);
        for round in 0..1000 {
            for sum in &mut sums {
                *sum = sum.wrapping_add(round);
                // SAFETY: It is a comment, which keeps the compiler from doing the sums in a quicker way.
                unsafe { core::arch::asm!("/* {} */", inout(reg) * sum, options(nomem, nostack, preserves_flags)) };
            }
        }
        arch::ticks().saturating_sub(start)
    }
}

impl Thread {
    /// The program goes from its work to communicating, or back.
    #[inline]
    pub fn change_sides(&mut self, has_worked: bool) {
        let Effort { coarse_clock, seen, last_ns, .. } = &self.parallel.effort;
        if coarse_clock.map_or(last_ns.is_none(), |clock| clock.load(Relaxed) != *seen) {
            self.read_effort(has_worked);
        }
    }

    #[cold]
    fn read_effort(&mut self, has_worked: bool) {
        let (effort, process) = (&mut self.parallel.effort, self.process);
        if effort.last_ns.is_none() {
            effort.coarse_clock = process.clock_page.coarse_clock().map(|clock| clock.nanoseconds());
        }
        effort.seen = effort.coarse_clock.map_or(0, |clock| clock.load(Relaxed));
        let now @ [wall_ns, running_ns] = [Clock::Monotonic, Clock::ThreadCpu].map(sys::nanoseconds);
        let conditions = &mut process.header().conditions;
        conditions.yardstick_ticks = effort.yardstick.measure();
        if let Some([wall_before, running_before]) = effort.last_ns.replace(now).filter(|_| has_worked) {
            conditions.work_ns += wall_ns.saturating_sub(wall_before);
            conditions.running_work_ns += running_ns.saturating_sub(running_before);
        }
    }
}
