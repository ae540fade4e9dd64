//! Shares the four watchpoints among a thread's streams, and puts what they see in the trace.
//!
//! A trap costs 10 µs in a virtual machine, and some processors copy memory much more slowly while any watchpoint is
//! set. So rounds grow rarer as a stream goes on, and part of the time nothing is watched.

use super::scouting::{Budget, MOST_STRETCHES};
use super::watchpoint::{MOST_ACCESSES, Trigger, Watchpoint};
use super::{Buffer, Lookout, Shape, Stream};
use crate::image::arch;
use crate::image::sys::{self, Clock};
use crate::image::thread::Thread;
use crate::layout::parallel::{missed, watching};
use crate::layout::trace::{Record, Unwatched, WATCH_SLOTS, Watched};

/// A process with more threads is not watched, since any of them may use a buffer.
const MOST_THREADS: usize = 256;
/// A stretch of the program between two calls counts as work from this length on.
const WORK_NS: u64 = 20_000;
/// After so many stretches of work or so many calls, a watch yields to any other.
const PATIENCE: [u32; 2] = [8, 512];
/// After so many it ends.
const LIFETIME: [u32; 2] = [64, 4096];
/// A send can be shown to be ready early only if each of its words gets a turn, and is worth it from this lead on.
const WHOLLY_WATCHED_BYTES: usize = 512;
const LEAST_LEAD_NS: u64 = 100_000;

/// One word, watched on every thread.
pub struct Watch {
    pub buffer: Buffer,
    address: usize,
    watched: Watched,
    pub round: u32,
    /// The place in the stream's order at which the next round is to start.
    next_word: u32,
    /// After how many more calls a scout is to look at the whole buffer.
    pub scouts_left: u8,
    /// They are to look at the program's dealings instead, until the buffer is sent.
    pub is_lookout: bool,
    /// When the word was last accessed, or 0.
    last_use: u64,
    /// When the program went on, or 0.
    since: u64,
    /// In stretches of work and in calls.
    age: [u32; 2],
}

struct Slot {
    watch: Option<Watch>,
    threads: usize,
    watchpoints: [Option<Watchpoint>; MOST_THREADS],
}

pub struct Watches {
    pid: u32,
    is_available: bool,
    sees_kernel: bool,
    last_return: u64,
    last_review: u64,
    /// When the last stretch of work ended.
    last_work: u64,
    pub budget: Budget,
    /// Ticks with nothing watched, and with something.
    ticks: [u64; 2],
    slots: [Slot; WATCH_SLOTS],
}

/// The stream with the lowest gets the watchpoints. What arrives says more than what leaves.
fn rank_of(round: u32, is_incoming: bool) -> u32 {
    if is_incoming { round } else { 2 * round + 1 }
}

impl Watch {
    fn is_older_than(&self, limits: [u32; 2]) -> bool {
        self.age[0] >= limits[0] || self.age[1] >= limits[1]
    }

    fn yields_to(&self, buffer: &Buffer, stream: &Stream) -> bool {
        let own = rank_of(self.round, self.watched == Watched::Received);
        self.scouts_left == 0 && (self.is_older_than(PATIENCE) || own > rank_of(stream.rounds, buffer.is_incoming))
    }
}

impl Slot {
    fn watchpoints(&mut self) -> impl Iterator<Item = &mut Watchpoint> {
        self.watchpoints[..self.threads].iter_mut().flatten()
    }

    fn clear(&mut self) -> Option<Watch> {
        self.watchpoints[..core::mem::take(&mut self.threads)].fill_with(|| None);
        self.watch.take()
    }

    /// Sets the trigger on every thread that has run measured code, or on none.
    fn set(&mut self, trigger: &Trigger, pid: u32, thread: &Thread) -> Option<()> {
        let process = thread.process.lock();
        let tids = process.threads.iter().filter(|other| !other.cell.is_null()).map(|other| other.cell().tid);
        let is_set = tids.filter(|&tid| sys::thread_exists(pid, tid)).try_for_each(|tid| {
            *self.watchpoints.get_mut(self.threads)? = Some(Watchpoint::set(trigger, tid).ok()?);
            self.threads += 1;
            Some(())
        });
        if is_set.is_none() {
            self.clear();
        }
        is_set
    }
}

impl Watches {
    /// The kernel takes milliseconds over a first watchpoint, so that is tried now, as the library starts.
    pub fn new(thread: &Thread) -> Option<&'static mut Self> {
        let place = sys::allocate(size_of::<Self>()).ok()? as *mut Self;
        let works = |sees_kernel| {
            let trigger = Trigger { address: place as usize, bytes: 1, sees_reads: true, sees_kernel, limit: 1 };
            Watchpoint::set(&trigger, 0).is_ok()
        };
        // On aarch64 the kernel steps over its own accesses without logging them.
        let sees_kernel = cfg!(target_arch = "x86_64") && works(true);
        let is_available = sees_kernel || works(false);
        if is_available {
            thread.process.parallel.watch(thread.process, watching::DEPENDENCES);
        } else {
            report_lack(thread);
        }
        // SAFETY: The memory is fresh, and is never freed. It is filled piece by piece, to spare the stack.
        unsafe {
            for slot in (0..WATCH_SLOTS).map(|index| &raw mut (*place).slots[index]) {
                (&raw mut (*slot).watch).write(None);
                (0..MOST_THREADS).for_each(|index| (&raw mut (*slot).watchpoints[index]).write(None));
            }
            let watches = &mut *place;
            (watches.pid, watches.is_available, watches.sees_kernel) = (sys::pid(), is_available, sees_kernel);
            Some(watches)
        }
    }

    /// A forked child has none of the mappings.
    pub fn close(&mut self) {
        if self.pid == sys::pid() {
            self.slots.iter_mut().for_each(|slot| _ = slot.clear());
        }
    }

    pub fn watch(&mut self, index: usize) -> Option<&mut Watch> {
        self.slots[index].watch.as_mut()
    }

    /// Since the library started.
    pub fn run_ticks(&self) -> u64 {
        self.ticks.iter().sum()
    }

    pub fn ticks_since_work(&self) -> u64 {
        arch::ticks().saturating_sub(self.last_work)
    }

    pub fn live(&self) -> impl Iterator<Item = &Watch> + Clone {
        self.slots.iter().filter_map(|slot| slot.watch.as_ref())
    }

    pub fn note_return(&mut self, now: u64) {
        // The first call starts the library, which is no time to be shared out.
        if core::mem::replace(&mut self.last_return, now) == 0 {
            (self.last_review, self.last_work) = (now, now);
        }
        let watches = self.slots.iter_mut().filter_map(|slot| slot.watch.as_mut());
        watches.filter(|watch| watch.since == 0).for_each(|watch| watch.since = now);
    }

    /// Returns whether any watch goes on.
    pub fn review(&mut self, now: u64, thread: &mut Thread) -> bool {
        let is_watching = self.live().next().is_some();
        if self.last_return != 0 {
            self.ticks[usize::from(is_watching)] += now.saturating_sub(core::mem::replace(&mut self.last_review, now));
        }
        let has_worked = now.saturating_sub(self.last_return) >= thread.process.calibration.ticks_in(WORK_NS);
        self.last_work = if has_worked { now } else { self.last_work };
        if !is_watching {
            return false;
        }
        for index in 0..WATCH_SLOTS {
            let slot = &mut self.slots[index];
            let Some(watch) = &mut slot.watch else { continue };
            watch.age = [watch.age[0] + u32::from(has_worked), watch.age[1] + 1];
            let is_over = watch.is_older_than(LIFETIME) || !thread.is_tracing();
            if is_over || slot.watchpoints().any(|watchpoint| watchpoint.has_news()) {
                thread.undisturbed(|thread| {
                    if let Some(why) = self.collect(index, thread).or(is_over.then_some(Unwatched::Expired)) {
                        self.end(index, why, thread);
                    }
                });
            }
        }
        self.live().next().is_some()
    }

    /// Records the slot's new accesses. Returns why its watch is over, if it is.
    fn collect(&mut self, index: usize, thread: &mut Thread) -> Option<Unwatched> {
        let (slot, modules) = (&mut self.slots[index], thread.loaded_modules());
        let (now_ns, now) = (sys::nanoseconds(Clock::Monotonic), arch::ticks());
        let (mut first_use, mut last_use, mut is_spent) = (None, 0, false);
        for watchpoint in slot.watchpoints() {
            while let Some(mut access) = watchpoint.take() {
                // A gate copies the top of its caller's frame, in case that holds arguments.
                if modules.code_at(access.at.pc.wrapping_sub(1)).is_some_and(|code| code.in_runtime) {
                    continue;
                }
                let age = thread.process.calibration.ticks_in(now_ns.saturating_sub(access.time_ns));
                let mut places = access.places(&modules);
                let [function, address] = places.next().unwrap_or_default();
                thread.trace(Record::Access, now, &[index as u64, age, function, address]);
                places.for_each(|caller| _ = thread.trace(Record::Caller, now, &caller));
                first_use = first_use.or(Some(now.saturating_sub(age)));
                last_use = last_use.max(now.saturating_sub(age));
            }
            is_spent |= watchpoint.accesses_left == 0;
        }
        let watch = slot.watch.as_mut()?;
        if let Some(time) = first_use {
            watch.scouts_left = if watch.is_lookout { watch.scouts_left } else { 0 };
            watch.last_use = last_use;
            let is_at_once = time < watch.since + thread.process.calibration.ticks_in(WORK_NS);
            if is_at_once && watch.watched != Watched::Upcoming {
                thread.parallel.buffers.with_stream(watch.buffer.stream(), |stream| stream.is_used_at_once = true);
            }
        }
        (is_spent || (first_use.is_some() && watch.watched == Watched::Received)).then_some(Unwatched::Spent)
    }

    fn end(&mut self, index: usize, why: Unwatched, thread: &mut Thread) {
        let Some(watch) = self.slots[index].clear() else { return };
        let now = arch::ticks();
        thread.trace(Record::Unwatch, now, &[index as u64, why as u64]);
        let lead = self.last_review.saturating_sub(watch.last_use);
        let was_ready_early = why == Unwatched::Sent
            && watch.last_use != 0
            && watch.buffer.span <= WHOLLY_WATCHED_BYTES
            && lead >= thread.process.calibration.ticks_in(LEAST_LEAD_NS);
        if why != Unwatched::Displaced || watch.is_older_than(PATIENCE) {
            thread.parallel.buffers.with_stream(watch.buffer.stream(), |stream| {
                stream.rounds = stream.rounds.max(watch.round + 1);
                stream.next_word = stream.next_word.max(watch.next_word);
                stream.lookout = stream.lookout.max(if was_ready_early { Lookout::Due } else { Lookout::Needless });
                // An uneven pause keeps the rounds out of step with the program's loops.
                stream.pause = (now >> 8) as u32 % (2 + stream.rounds.saturating_mul(stream.rounds) / 32);
            });
        }
    }

    /// Ends the watches that an operation on this buffer settles, without the library's own accesses to it.
    pub fn end_inside(&mut self, buffer: &Buffer, thread: &mut Thread) {
        for index in 0..WATCH_SLOTS {
            // Which words of a buffer were written is known only for the one that is watched.
            let is_settled = |watch: &&Watch| match watch.watched == Watched::Received || buffer.is_incoming {
                true if watch.watched != Watched::Upcoming => watch.buffer.meets(buffer),
                _ => buffer.holds(watch.address),
            };
            match self.slots[index].watch.as_ref().filter(is_settled) {
                Some(_) if buffer.is_incoming => self.end(index, Unwatched::Refilled, thread),
                // Any number of operations may read a buffer at once.
                Some(watch) if watch.watched == Watched::Sent && watch.buffer.stream() != buffer.stream() => {}
                Some(_) => self.end(index, Unwatched::Sent, thread),
                None => {}
            }
        }
    }

    pub fn end_freed(&mut self, block: &core::ops::Range<usize>, thread: &mut Thread) {
        for index in 0..WATCH_SLOTS {
            if self.slots[index].watch.as_ref().is_some_and(|watch| block.contains(&watch.address)) {
                thread.undisturbed(|thread| self.end(index, Unwatched::Freed, thread));
            }
        }
    }

    pub fn have_room_for(&self, buffer: &Buffer, stream: &Stream) -> bool {
        let [idle, busy] = self.ticks;
        self.is_available
            && (stream.rounds == 0 || busy <= 2 * idle)
            && self.live().all(|watch| watch.buffer.stream() != buffer.stream() || watch.is_older_than(PATIENCE))
            && self.live().filter(|watch| !watch.yields_to(buffer, stream)).count() < WATCH_SLOTS
    }

    pub fn start_round(
        &mut self,
        buffer: &Buffer,
        stream: &Stream,
        watched: Watched,
        request: u64,
        thread: &mut Thread,
    ) {
        let began = arch::ticks();
        for index in 0..WATCH_SLOTS {
            let is_crowded = self.live().count() > WATCH_SLOTS / 2;
            if is_crowded && self.slots[index].watch.as_ref().is_some_and(|watch| watch.yields_to(buffer, stream)) {
                let why = self.collect(index, thread).unwrap_or(Unwatched::Displaced);
                self.end(index, why, thread);
            }
        }
        let needs_lookout = watched == Watched::Sent && stream.lookout == Lookout::Due;
        let mut wants_scouts =
            needs_lookout || (watched != Watched::Upcoming && self.deserves_scouts(buffer, stream, thread));
        // A scout's word may be any, so its watch leaves the turn of another as it is.
        let known = stream.first_used.or(wants_scouts.then_some(0)).filter(|_| !matches!(buffer.shape, Shape::Unknown));
        let known = known.map(|offset| (buffer.word_at(offset), stream.next_word));
        let words = known.into_iter().chain((stream.next_word..).map(|nth| (buffer.word(nth), nth + 1)));
        for (word @ (address, _), next_word) in
            words.take(if buffer.is_incoming { WATCH_SLOTS } else { WATCH_SLOTS / 2 })
        {
            let Some(index) = self.slots.iter().position(|slot| slot.watch.is_none()) else { break };
            let is_same = |watch: &Watch| watch.address == address && watch.buffer.stream() == buffer.stream();
            if self.live().any(|watch| is_same(watch) && watch.scouts_left == 0) {
                continue;
            }
            let trigger = self.trigger(buffer, word, thread);
            if self.slots[index].set(&trigger, self.pid, thread).is_none() {
                thread.parallel.buffers.with_stream(buffer.stream(), |stream| stream.pause = PATIENCE[0]);
                // A debugger or `INSTR_EVENTS` may hold some of the watchpoints, and the rest will do.
                if self.live().next().is_none() && watched != Watched::Upcoming {
                    report_lack(thread);
                }
                break;
            }
            let scouts_left = if core::mem::take(&mut wants_scouts) { MOST_STRETCHES } else { 0 };
            let is_lookout = needs_lookout && scouts_left > 0;
            let (buffer, round, since, last_use, age) = (*buffer, stream.rounds, 0, 0, [0; 2]);
            self.slots[index].watch = Some(Watch {
                buffer,
                address,
                watched,
                round,
                next_word,
                scouts_left,
                is_lookout,
                last_use,
                since,
                age,
            });
            thread.trace(Record::Watch, arch::ticks(), &[index as u64, request, watched as u64, address as u64]);
        }
        // With many threads, setting watchpoints is most of their cost.
        self.ticks[1] += 4 * arch::ticks().saturating_sub(began);
    }

    fn trigger(&self, buffer: &Buffer, (address, bytes): (usize, usize), thread: &Thread) -> Trigger {
        let is_on_stack = thread.stack_top(buffer.address).is_some();
        Trigger {
            address,
            bytes,
            sees_reads: buffer.is_incoming,
            // The kernel reads the stack for every sample.
            sees_kernel: self.sees_kernel && !is_on_stack,
            limit: if buffer.is_incoming && !is_on_stack { 1 } else { MOST_ACCESSES },
        }
    }

    /// Has a watch go on at the word that is about to be accessed. It ends if it could not see that.
    pub fn move_watch(&mut self, index: usize, word: (usize, usize), by_kernel: bool, thread: &mut Thread) {
        let Some(watch) = self.slots[index].clear() else { return };
        let trigger = self.trigger(&watch.buffer, word, thread);
        let is_set = (trigger.sees_kernel || !by_kernel) && self.slots[index].set(&trigger, self.pid, thread).is_some();
        self.slots[index].watch = Some(Watch { address: trigger.address, ..watch });
        if !is_set {
            self.end(index, Unwatched::Displaced, thread);
        }
    }
}

fn report_lack(thread: &Thread) {
    thread.process.header().usage.missed |= missed::NO_WATCHPOINTS;
    thread.process.warn(
        "INSTR_TRACE=deps cannot see when buffers are used: hardware watchpoints are unavailable \
         (kernel.perf_event_paranoid must be 2 or less, and perf_event_open allowed)",
    );
}
