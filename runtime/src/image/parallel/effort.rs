//! How much processor time a rank's work takes. On a busy machine, wall times say more about its rivals.
//!
//! The thread's clock costs a system call. So it is read only where a call of MPI begins or ends after the kernel's
//! coarse clock has ticked, and the time since the last reading goes to the side on which that happened.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::image::sys::{self, Clock};
use crate::image::thread::Thread;

#[derive(Default)]
pub struct Effort {
    /// `None` until the first call, and where it cannot be found.
    coarse_clock: Option<&'static AtomicU64>,
    seen: u64,
    /// At the last reading: the wall time, and the thread's processor time.
    last_ns: Option<[u64; 2]>,
}

impl Thread {
    /// The program goes from its work to communicating, or back.
    #[inline]
    pub fn change_sides(&mut self, has_worked: bool) {
        let Effort { coarse_clock, seen, last_ns } = &self.parallel.effort;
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
        if let Some([wall_before, running_before]) = effort.last_ns.replace(now).filter(|_| has_worked) {
            let conditions = &mut process.header().conditions;
            conditions.work_ns += wall_ns.saturating_sub(wall_before);
            conditions.running_work_ns += running_ns.saturating_sub(running_before);
        }
    }
}
