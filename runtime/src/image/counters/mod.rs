//! Counts the events of `INSTR_EVENTS` for each call path.
//!
//! With events on, every timed entry and exit takes the slow path. That reads the counters as it arrives and gives
//! the difference to the top frame, and reads them again as it leaves, so that its own work is left out. What a
//! probe adds outside those two reads is measured once for each thread, and subtracted.

mod accounting;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod descriptor;
mod pool;
mod set;
mod settings;

use core::ops::Range;

use instr_events::MOST_COUNTERS;

pub use self::accounting::usage;
pub use self::pool::Pool;
use self::set::Set;
pub use self::settings::Settings;
pub use super::arch::call::IOCTL;
use super::arch::{address_of, page_bytes};
use super::events::{Event, Hook};
use super::sys::{self, SignalsBlocked};
use super::thread::Thread;
use crate::layout::counters::Count;
use crate::layout::module::Traits;
use crate::layout::process::{Kind, gap};

/// How many empty probes are measured.
const REHEARSALS: u32 = 6;

/// A thread's part.
#[derive(Default)]
pub struct Counting {
    /// Its open counters, lent by the [`Pool`].
    set: Option<&'static mut Set>,
    /// The probe in progress is this thread's own, and not that of a child of `vfork`, which shares its memory.
    is_own_probe: bool,
    stage: Stage,
    /// When the probe before this one ended, in ticks.
    interval_start: u64,
    /// It has given its counters back once, and come back for more.
    has_returned: bool,
    /// The countdowns of the functions below this number are in memory.
    prefaulted: u32,
    /// The program disables its perf events before the next probe.
    expects_disabling: bool,
}

impl Counting {
    pub fn expect_disabling(&mut self) {
        self.expects_disabling = self.set.as_ref().is_some_and(|set| set.perf_counters().next().is_some());
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Opened,
    Rehearsing,
    Calibrated,
}

impl Thread {
    pub fn counts_events(&self) -> bool {
        !self.process.launch.events.counters.is_empty()
    }

    /// Gives what was counted since the last probe to the top frame.
    #[inline(never)]
    pub fn stop_counting(&mut self) {
        let tid = self.cell().tid;
        let is_own = || sys::tid() == tid;
        let Counting { set, is_own_probe, stage, .. } = &mut self.counting;
        let tick_scale = self.process.header().tick_scale;
        *is_own_probe = set.as_mut().map_or_else(is_own, |set| set.stop(tick_scale, is_own));
        let Some(set) = set.as_mut().filter(|_| *is_own_probe) else { return };
        if *stage == Stage::Rehearsing {
            return set.learn_cost();
        }
        // On a busy machine the program would have waited as long, a little later. It is no cost of measuring.
        let preempted = set.accounting.preempted_ticks as i64;
        self.tree.node(self.frames.top().node).settled_ticks += preempted;
        self.cell().clock += preempted;
        self.counting.interval_start = self.last_probe();
        self.charge_counts(|whole| whole, 0);
        if core::mem::take(&mut self.counting.expects_disabling) {
            self.drop_disabled_counters();
        }
    }

    /// The end of the probe opens new ones. Nothing is lost if that probe follows the call which disabled them.
    #[cold]
    fn drop_disabled_counters(&mut self) {
        let Some(set) = self.counting.set.take() else { return };
        if !self.top_traits().has(Traits::PRCTL | Traits::SYSCALL) {
            set.perf_counters().for_each(|counter| self.note_error(counter, Count::INTERRUPTED));
        }
        set.close();
        self.process.lock().counters.take_back(set);
    }

    /// Gives a part of the last interval's counts to the top frame.
    #[inline]
    fn charge_counts(&mut self, part: impl Fn(i64) -> i64, mark: u32) {
        let Some(set) = self.counting.set.take() else { return };
        let (node, is_settled) = (self.frames.top().node, !self.throttle.has_countdowns());
        let untimed_calls = self.calls_represented();
        for (counter, change) in set.changes().filter(|(_, change)| *change != Default::default()) {
            let count = part(change.count);
            for owner in [node, self.tree.thread] {
                let Some(cell) = self.count_cell(owner, counter) else { continue };
                cell.count += count;
                cell.settled += if is_settled { count } else { 0 };
                cell.represented = cell.represented.saturating_add(count.saturating_mul(untimed_calls));
                cell.running += part(change.running);
                cell.waiting += part(change.waiting);
                cell.error |= if owner == node { mark } else { 0 };
            }
        }
        self.counting.set = Some(set);
    }

    /// Keeps the counters while `restart` gives the thread new cells as of `edge`, in a probe that arrived at `now`.
    /// No counter was read at the edge, so the interval is divided like its time.
    pub fn count_across(&mut self, edge: u64, now: u64, restart: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        if !self.counting.is_own_probe {
            return restart(self);
        }
        let interval = now.saturating_sub(self.counting.interval_start).max(1);
        let later = now.saturating_sub(edge).min(interval);
        let later_part = |whole: i64| (i128::from(whole) * i128::from(later) / i128::from(interval)) as i64;
        self.charge_counts(|whole| -later_part(whole), Count::DIVIDED);
        let counting = core::mem::take(&mut self.counting);
        let errors: [u32; MOST_COUNTERS] = core::array::from_fn(|counter| {
            let cell = self.tree.find(self.tree.thread, Kind::Count.key(counter as u32));
            cell.map_or(0, |cell| self.tree.cells.at::<Count>(cell).error)
        });
        restart(self)?;
        self.counting = Counting { prefaulted: 0, ..counting };
        (0..self.process.launch.events.counters.len()).for_each(|counter| self.note_error(counter, errors[counter]));
        self.charge_counts(later_part, Count::DIVIDED);
        Some(())
    }

    /// How many untimed calls the top frame stands for. None if it is one itself, seen only through a timed callee:
    /// it has then taken one from the countdown.
    fn calls_represented(&self) -> i64 {
        let Some(function) = self.frames.top().function_cell().map(|cell| self.tree.function(cell)) else { return 0 };
        let left = self.countdown(function.link.number()).left();
        if left as u32 == function.review.skipped { left.into() } else { 0 }
    }

    /// The last thing that the slow path does before it restarts the clock.
    #[inline(never)]
    pub fn resume_counting(&mut self, event: &Event) {
        if !self.counting.is_own_probe {
            return;
        }
        if self.counting.stage != Stage::Rehearsing {
            // Nothing announces a thread's end, but leaving its outermost function usually is that.
            let seems_to_end = event.hook == Hook::Leave && self.frames.place() == 0;
            if seems_to_end && self.cell().tid != self.process.header().pid && !self.counting.has_returned {
                self.counting.has_returned = true;
                return self.give_counters_back();
            }
            if self.counting.set.as_ref().is_none_or(|set| set.is_interrupted()) {
                self.open_counters();
            }
            self.prefault_countdowns();
            if self.counting.stage == Stage::Opened {
                self.rehearse();
            }
        }
        self.start_counting();
    }

    /// Does the runtime's work outside the slow path, with signals blocked and none of its events counted.
    pub fn apart_from_program<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let _signals = SignalsBlocked::new();
        let is_counting = self.counting.set.as_ref().is_some_and(|set| set.is_running);
        if is_counting {
            self.stop_counting();
        }
        let result = work(self);
        if is_counting && self.counting.is_own_probe {
            self.start_counting();
        }
        result
    }

    fn start_counting(&mut self) {
        if let Some(set) = &mut self.counting.set {
            set.start(self.process.header().tick_scale);
        }
    }

    /// Keeps the top function's inclusive counts: `sign` is -1 as its outermost call starts, and 1 as that ends.
    #[inline]
    pub fn shift_inclusive_counts(&mut self, sign: i64) {
        for counter in 0..self.process.launch.events.counters.len() {
            let Some(function) = self.frames.top().function_cell() else { return };
            let total = self.count_cell(self.tree.thread, counter).map_or(0, |cell| cell.count);
            if let Some(cell) = (total != 0).then(|| self.count_cell(function, counter)).flatten() {
                cell.count += sign * total;
            }
        }
    }

    #[inline(never)]
    fn count_cell(&mut self, owner: u32, counter: usize) -> Option<&'static mut Count> {
        let key = Kind::Count.key(counter as u32);
        let cell = self.tree.find(owner, key).or_else(|| {
            let cell = self.tree.allocate::<Count>()?;
            self.tree.insert(cell, owner, key);
            Some(cell)
        })?;
        Some(self.tree.cells.at(cell))
    }

    fn give_counters_back(&mut self) {
        if let Some(set) = self.counting.set.take() {
            self.process.lock().counters.take_back(set);
        }
    }

    #[cold]
    fn open_counters(&mut self) {
        let process = self.process;
        let lent = || process.lock().counters.lend(process.header().pid, sys::tid());
        let Some(set) = self.counting.set.take().or_else(lent) else {
            process.header().gaps |= gap::NO_MEMORY;
            return (0..process.launch.events.counters.len())
                .for_each(|at| self.note_error(at, sys::Errno::NO_MEMORY.0));
        };
        set.interrupted().for_each(|counter| self.note_error(counter, Count::INTERRUPTED));
        set.close();
        prefault_own_code();
        for (index, counter) in process.launch.events.counters.iter().enumerate() {
            let error = set.add(counter, process).err();
            self.note_error(index, error.map_or(0, |error| error.0));
            if error.is_some() {
                process.warn("a thread cannot count all of INSTR_EVENTS; the report says which and why");
            }
        }
        (self.counting.set, self.counting.stage) = (Some(set), Stage::Opened);
    }

    /// Also makes the cell that says that the thread counts.
    fn note_error(&mut self, counter: usize, error: u32) {
        if let Some(cell) = self.count_cell(self.tree.thread, counter).filter(|_| error != 0) {
            cell.error = error;
        }
    }

    /// Probes write to the countdowns outside the two reads, so their first touch would pass for the program's.
    fn prefault_countdowns(&mut self) {
        let in_a_page = (page_bytes() / size_of::<i32>()) as u32;
        while self.counting.prefaulted < self.process.modules.functions() {
            let countdown = self.countdown(self.counting.prefaulted);
            // SAFETY: It is a reference. The write is volatile because it changes nothing.
            unsafe { core::ptr::write_volatile(countdown, *countdown) };
            self.counting.prefaulted += in_a_page;
        }
    }

    /// Runs probes with nothing between them. Signals stay blocked throughout, since the caller has blocked them.
    #[cold]
    fn rehearse(&mut self) {
        self.counting.stage = Stage::Rehearsing;
        self.restart_clock(SignalsBlocked::new());
        self.start_counting();
        (0..REHEARSALS).for_each(|_| arch::run_empty_probe(self));
        self.counting.stage = Stage::Calibrated;
    }
}

fn own_image() -> Range<usize> {
    address_of!("instr_image")..address_of!("instr_relocations")
}

/// Whether the runtime itself has called the hook.
pub fn is_rehearsal(event: &Event) -> bool {
    own_image().contains(&event.here.pc)
}

/// Gates and meters run outside the two reads, so their first run would pass for the program's page fault.
fn prefault_own_code() {
    for page in own_image().step_by(page_bytes()) {
        // SAFETY: All of the image is mapped and readable.
        unsafe { (page as *const u8).read_volatile() };
    }
}
