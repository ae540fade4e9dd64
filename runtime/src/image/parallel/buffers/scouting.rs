//! Decides which watches get a [scout](super::scout), and acts on what that has found.

use super::scout::{Mission, Side, Target};
use super::watches::Watches;
use super::{Buffer, Lookout, Shape, Stream};
use crate::image::arch;
use crate::image::counters::Counting;
use crate::image::sampler::Sampler;
use crate::image::sys::{self, SignalsBlocked};
use crate::image::thread::Thread;
use crate::layout::trace::{Record, WATCH_SLOTS, scouted};

/// Scouts may take this much processor time, and one part in so many of the run besides.
const ALLOWANCE_NS: u64 = 200_000_000;
const PARTS_OF_THE_RUN: u64 = 10;
/// Only some iterations may use a buffer at once. So from this round on, when rounds have grown rare, scouts go in each
/// while half of their time is left. The other half is for the streams that have had few.
const FIRST_ROUND_OF_REPEATS: u32 = 8;
/// With less than this left, a scout would hardly get anywhere.
const LEAST_LIMIT_NS: u64 = 50_000_000;
/// Other ranks have to wait for it too.
const LONGEST_LIMIT_NS: u64 = 5_000_000_000;
/// No advice on a stream saves more than its calls took. These are the least that is worth a scout, as a time and as
/// one part in so many of the run.
const LEAST_BLOCKED_NS: u64 = 200_000;
const MOST_PARTS_BLOCKED: u64 = 100;
/// After a fork, the process takes a fault for each page that it writes.
const FAULTS_NS_PER_KIB: u64 = 100;
const LATEST_FIRST_ROUND: u32 = 4;
/// A buffer is followed over this many calls, with a scout after each.
pub const MOST_STRETCHES: u8 = 16;

/// What a thread has spent on scouts.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    used_ns: u64,
    /// The most that has proved too little for one.
    too_little_ns: u64,
}

fn aftermath_ns(thread: &Thread) -> u64 {
    (thread.process.header().usage.peak_rss >> 10) * FAULTS_NS_PER_KIB
}

fn blocked_signals() -> u64 {
    let mut signals = 0;
    // SAFETY: With no new set it only fills in the old one, which is one word.
    let _ = unsafe { sys::syscall(arch::call::SIGPROCMASK, [0, 0, &raw mut signals as usize, 8]) };
    signals
}

impl Watches {
    /// What scouts may have taken by now.
    fn allowance_ns(&self, thread: &Thread) -> u64 {
        let second = thread.process.calibration.ticks_in(1_000_000_000).max(1);
        let run_ns = (u128::from(self.run_ticks()) * 1_000_000_000 / u128::from(second)) as u64;
        ALLOWANCE_NS + run_ns / PARTS_OF_THE_RUN
    }

    fn scouting_limit_ns(&self, thread: &Thread) -> Option<u64> {
        let left_ns = self.allowance_ns(thread).checked_sub(self.budget.used_ns + aftermath_ns(thread))?;
        (left_ns >= LEAST_LIMIT_NS.max(2 * self.budget.too_little_ns)).then_some(left_ns.min(LONGEST_LIMIT_NS))
    }

    /// Whether a round that starts now is to have scouts.
    pub fn deserves_scouts(&self, buffer: &Buffer, stream: &Stream, thread: &Thread) -> bool {
        // A rank that never waits gains nothing, but has to run the changed code too.
        let is_overdue = stream.next_scouted_round == 0 && stream.rounds >= LATEST_FIRST_ROUND;
        let least = thread.process.calibration.ticks_in(LEAST_BLOCKED_NS).max(self.run_ticks() / MOST_PARTS_BLOCKED);
        let may_repeat = stream.is_in_full_sight
            && stream.rounds >= FIRST_ROUND_OF_REPEATS
            && self.budget.used_ns < self.allowance_ns(thread) / 2;
        !matches!(buffer.shape, Shape::Unknown)
            && !stream.is_used_at_once
            && (stream.rounds >= stream.next_scouted_round || may_repeat)
            && (stream.blocked_ticks >= least || is_overdue)
            && self.scouting_limit_ns(thread).is_some()
    }

    fn want_scout(&self) -> bool {
        self.live().any(|watch| watch.scouts_left > 0)
    }

    fn mission(&mut self, thread: &Thread) -> Mission {
        let (has_company, is_any_at_work) = thread.company();
        // SAFETY: See `Shared::prepare`.
        let openmp = unsafe { *thread.process.parallel.openmp.get() };
        // A scout has only the thread that sent it. It can stand in for libgomp's, while those are between regions.
        let has_gaps = is_any_at_work || (has_company && openmp.is_none());
        let targets = core::array::from_fn(|index| match self.watch(index).filter(|watch| watch.scouts_left > 0) {
            Some(watch) => {
                let buffer = (!watch.is_lookout).then_some(watch.buffer);
                Target { is_wanted: true, buffer, has_gaps, ..Target::default() }
            }
            None => Target::default(),
        });
        let (limit_ns, profile) = (self.scouting_limit_ns(thread).unwrap_or(0), thread.cell.addr());
        Mission { targets, limit_ns, profile, openmp, has_company, ..Mission::default() }
    }

    fn hear(&mut self, mission: &Mission, thread: &mut Thread) {
        self.budget.used_ns += if mission.used_ns > 0 { mission.used_ns + aftermath_ns(thread) } else { 0 };
        let is_late = mission.used_ns >= mission.limit_ns;
        if is_late {
            self.budget.too_little_ns = self.budget.too_little_ns.max(mission.limit_ns);
        }
        for (index, target) in (0..WATCH_SLOTS).zip(&mission.targets).filter(|(_, target)| target.is_wanted) {
            let Some(watch) = self.watch(index) else { continue };
            let (buffer, round, has_gaps) = (watch.buffer, watch.round, target.has_gaps);
            watch.scouts_left = if mission.has_arrived && target.touched.is_none() { watch.scouts_left - 1 } else { 0 };
            let is_clear = watch.is_lookout && mission.has_arrived && !has_gaps;
            if target.has_dealings || is_clear {
                thread.trace(Record::Dealings, arch::ticks(), &[index as u64, target.has_dealings.into()]);
            }
            if watch.is_lookout {
                thread.parallel.buffers.with_stream(buffer.stream(), |stream| stream.lookout = Lookout::Sent);
                continue;
            }
            if !is_late {
                let is_flawed = has_gaps || target.has_busy_pages;
                thread.parallel.buffers.with_stream(buffer.stream(), |stream| {
                    stream.is_in_full_sight = !is_flawed;
                    stream.next_scouted_round = if is_flawed { 16 * round + 16 } else { 2 * round + 1 };
                    stream.first_used = target.touched.map(|address| address - buffer.address).or(stream.first_used);
                });
            }
            let is_finished = mission.has_arrived || target.touched.is_some();
            if is_finished || (is_late && mission.used_ns > 0 && !has_gaps) {
                let flags = [
                    (target.touched.is_some(), scouted::TOUCHED),
                    (has_gaps, scouted::GAPS),
                    (target.has_busy_pages, scouted::BUSY_PAGES),
                    (!is_finished, scouted::UNFINISHED),
                ];
                let flags = flags.iter().map(|&(holds, flag)| if holds { flag } else { 0 }).sum();
                thread.trace(Record::Scouted, arch::ticks(), &[index as u64, flags]);
            }
            if let Some(address) = target.touched {
                self.move_watch(index, buffer.word_at(address - buffer.address), target.by_kernel, thread);
            }
        }
    }
}

impl Thread {
    /// Sends a scout if any watch wants one. A call is about to return to the program, in the scout too.
    #[inline]
    pub fn scout_ahead(&mut self) {
        if self.parallel.buffers.watches.as_ref().is_some_and(|watches| watches.want_scout()) {
            self.send_scout();
        }
    }

    /// Whether other threads run measured code, and whether any is in it now. Signals must be blocked.
    fn company(&self) -> (bool, bool) {
        let (process, pid) = (self.process.lock(), sys::pid());
        let others = process.threads.iter().filter(|other| !other.cell.is_null() && other.cell != self.cell);
        let living = others.filter(|other| sys::thread_exists(pid, other.cell().tid));
        living.fold((false, false), |(_, is_any_at_work), other| (true, is_any_at_work || other.frames.place() != 0))
    }

    #[cold]
    fn send_scout(&mut self) {
        let (blocked_signals, _signals) = (blocked_signals(), SignalsBlocked::new());
        let Some(mut mission) = self.with_watches(|watches, thread| watches.mission(thread)) else { return };
        mission.blocked_signals = blocked_signals;
        // A fiber's stack may be memory that the scout would share.
        let can_go = mission.limit_ns > 0 && self.stack_top(&raw const mission as usize).is_some();
        let side = if can_go { mission.send(|| self.become_scout()) } else { None };
        match side {
            Some(Side::Scout(mission)) => self.parallel.buffers.own_mission = Some(mission),
            Some(Side::Home) | None => _ = self.with_watches(|watches, thread| watches.hear(&mission, thread)),
        }
    }

    /// Its probes go on as in the parent, on a copy of the file. A child inherits no perf events.
    fn become_scout(&mut self) {
        self.process.pose_as_parent();
        // A poll ends its way too, so none may bypass its gate.
        self.parallel.poll.end_series();
        (self.sampler, self.counting) = (Sampler::OFF, Counting::default());
        self.sampler.skip_own_ticks();
        self.parallel.buffers.watches = None;
        self.parallel.trace.is_cut = true;
    }
}
