//! The figures that the kernel keeps for every thread anyway, and that anyone may read.

use instr_events::Usage;

use crate::image::arch;
use crate::image::sys::{self, Clock};

/// The CPU clock is read at least this often, so that it cannot drift far from the processor's counter.
const LONGEST_EXTRAPOLATION_NS: u64 = 20_000_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Figures {
    minor_faults: u64,
    major_faults: u64,
    yields: u64,
    preemptions: u64,
}

/// The running thread's `struct rusage`.
pub fn usage() -> sys::Result<[u64; 18]> {
    const THREAD: usize = 1;
    sys::filled(arch::call::GETRUSAGE, Some(THREAD))
}

impl Figures {
    pub fn now() -> sys::Result<Self> {
        let [.., minor_faults, major_faults, _, _, _, _, _, _, yields, preemptions] = usage()?;
        Ok(Self { minor_faults, major_faults, yields, preemptions })
    }

    fn switches(self) -> u64 {
        self.yields + self.preemptions
    }
}

/// All zeros are valid.
pub struct Accounting {
    pub needs_figures: bool,
    pub needs_cpu_time: bool,
    figures: Figures,
    pub cpu_ns: u64,
    /// The switches, the ticks and the CPU time when the CPU clock was last read.
    anchor: (u64, u64, u64),
    /// When the kernel last gave the figures, and the fewest ticks that this has taken.
    asked: u64,
    asking_ticks: u64,
    /// The ticks for which the last update had to wait for a processor.
    pub preempted_ticks: u64,
}

impl Accounting {
    pub fn reset(&mut self) {
        (self.needs_figures, self.needs_cpu_time, self.anchor, self.preempted_ticks) =
            (false, false, (u64::MAX, 0, 0), 0);
        (self.figures, self.asked, self.asking_ticks) = (Figures::now().unwrap_or_default(), 0, u64::MAX);
    }

    /// Brings the figures up to the start of a probe, unless they are those of another thread.
    /// `tick_scale` is the nanoseconds in 2³² ticks.
    pub fn arrive(&mut self, tick_scale: u64, is_own_thread: impl Fn() -> bool) -> bool {
        if !self.needs_figures {
            return true;
        }
        let ticks = arch::ticks();
        let figures = Figures::now().unwrap_or_default();
        let after = arch::ticks();
        if figures != self.figures && !is_own_thread() {
            return false;
        }
        (self.figures, self.asked) = (figures, after);
        self.asking_ticks = self.asking_ticks.min(after.saturating_sub(ticks));
        self.update_cpu_time(figures.switches(), ticks, tick_scale);
        true
    }

    /// Brings them up to its end.
    pub fn depart(&mut self, tick_scale: u64) {
        if !self.needs_figures {
            return;
        }
        let (ticks, mut switches) = (arch::ticks(), self.figures.switches());
        // A fault or a switch takes longer than two system calls, so a probe that was quicker had neither.
        if ticks.wrapping_sub(self.asked) / 2 >= self.asking_ticks || self.asked == 0 {
            let figures = Figures::now().unwrap_or_default();
            // A preemption that falls in the runtime would have come anyway, so it is left for the program.
            (self.figures, switches) =
                (Figures { preemptions: self.figures.preemptions, ..figures }, figures.switches());
        }
        self.update_cpu_time(switches, ticks, tick_scale);
    }

    /// Reading the CPU clock costs a system call, and makes the scheduler end a time slice that is used up.
    /// So while the thread has not been switched out, its CPU time advances with the processor's counter.
    fn update_cpu_time(&mut self, switches: u64, ticks: u64, tick_scale: u64) {
        const SURELY_PREEMPTED_NS: u64 = 50_000;
        if !self.needs_cpu_time {
            return;
        }
        let nanoseconds = |ticks: u64| ((u128::from(ticks) * u128::from(tick_scale)) >> 32) as u64;
        let (known_switches, known_ticks, known_ns) = self.anchor;
        let since = nanoseconds(ticks.wrapping_sub(known_ticks));
        (self.cpu_ns, self.preempted_ticks) = (known_ns.wrapping_add(since), 0);
        if switches != known_switches || since > LONGEST_EXTRAPOLATION_NS {
            self.cpu_ns = sys::nanoseconds(Clock::ThreadCpu);
            let after = arch::ticks();
            self.anchor = (switches, after, self.cpu_ns);
            self.preempted_ticks = Some(after.saturating_sub(ticks))
                .filter(|&spent| nanoseconds(spent) > SURELY_PREEMPTED_NS)
                .unwrap_or(0);
        }
    }

    pub fn figure(&self, which: Usage) -> u64 {
        match which {
            Usage::Faults => self.figures.minor_faults + self.figures.major_faults,
            Usage::MinorFaults => self.figures.minor_faults,
            Usage::MajorFaults => self.figures.major_faults,
            Usage::Switches => self.figures.switches(),
        }
    }
}
