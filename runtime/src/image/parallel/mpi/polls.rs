//! Lets the throttle leave a poll untimed. Programs poll in their innermost loops, and nearly always find nothing.
//!
//! Such a poll is made at once, from the start of its gate. If it turns out to have completed a receive, it goes
//! through the gate after all, as a timed call whose library call is already over.
//!
//! A trace is to show every wait, so there it leaves out only polls that closely follow one that found nothing.

use core::sync::atomic::Ordering;

use super::super::ask;
use super::super::map::Scratch;
use super::library::{Handle, Library, Status};
use super::table::{Role, Signature};
use super::{Observer, Shared};
use crate::image::gates::{Call, Gate, OpenCall};
use crate::image::sys::SignalsBlocked;
use crate::image::thread::Thread;
use crate::image::{arch, marker};
use crate::layout::trace::Record;

/// A longer pause between two polls may be work that a transfer could overlap with, so the trace shows it.
const LONGEST_PAUSE_NS: u64 = 10_000;
/// So much of a pause is the loop around the poll, and its recording.
const LOOP_NS: u64 = 100;
/// On a slow processor those take longer, about as long as this many timed probes.
const LOOP_PROBES: u64 = 8;

/// What a thread keeps of its last untimed poll. An architecture may make those of a single request in assembly.
#[derive(Default)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only that assembly reads some fields"))]
pub struct Poll {
    /// Where the handles are as they were before the call; 0 once the gate has passed the call on.
    pub handles: usize,
    pub result: usize,
    /// Of a single request: the aligned word that held its handle, and a status if the program ignores that.
    pub word: usize,
    pub status: Status,
    pub status_ignore: usize,
    /// The same for any number.
    room: Scratch,
    series: Series,
}

/// Polls that a trace leaves out, in ticks.
#[derive(Default)]
struct Series {
    /// When the traced poll before them ended, or 0 if the last call was anything else.
    began: u64,
    ended: u64,
    /// The program's own part of the time between.
    work: u64,
}

impl Poll {
    /// It has been made, but not yet recorded.
    pub fn is_pending(&self) -> bool {
        self.handles != 0
    }

    pub(super) fn begin_series(&mut self, now: u64) {
        self.series = Series { began: now, ended: now, work: 0 };
    }

    pub fn end_series(&mut self) {
        self.series = Series::default();
    }
}

impl Thread {
    /// A call is being traced.
    pub fn record_omitted_polls(&mut self, now: u64) {
        let Series { began, ended, work } = core::mem::take(&mut self.parallel.poll.series);
        if ended > began {
            self.trace_quickly(Record::Polls, now, &[ended - began, work]);
        }
    }

    /// Whether a poll that is made now may be left out of the trace.
    fn extends_series(&mut self) -> bool {
        let (series, calibration) = (&mut self.parallel.poll.series, &self.process.calibration);
        let pause = arch::ticks().saturating_sub(series.ended);
        let extends = pause <= calibration.ticks_in(LONGEST_PAUSE_NS);
        let looping = calibration.ticks_in(LOOP_NS).max(LOOP_PROBES * self.process.costs.probe);
        series.work += if extends { pause.saturating_sub(looping) } else { 0 };
        extends
    }
}

/// The call must have succeeded.
fn found_nothing(signature: &Signature, call: &Call) -> bool {
    let outcome = signature.place(Role::Flag).or(signature.place(Role::Completed));
    // SAFETY: The library has stored a value there.
    outcome.is_some_and(|place| unsafe { *(call.registers[place] as *const i32) } == 0)
}

/// Returns the call's result, or `None` if it is to go through the gate.
#[inline]
pub fn untimed(signature: &Signature, gate: &Gate, site: usize, call: &mut Call, thread: &mut Thread) -> Option<usize> {
    let shared = &thread.process.parallel.mpi;
    let library = shared.library()?;
    let count = match signature.place(Role::Request).filter(|&place| call.registers[place] != 0) {
        Some(_) => signature.place(Role::Count).map_or(1, |place| (call.registers[place] as i32).max(0) as usize),
        None => 0,
    };
    let is_traced = thread.process.launch.settings.trace;
    if !thread.parallel.poll.is_pending() {
        // Another site's first call is timed, so that no path to communication goes unseen. In a trace the gate's word
        // matches no return address, which keeps polls from any assembly.
        let site = if is_traced { !site } else { site };
        let is_same_site = gate.site.load(Ordering::Relaxed) == site;
        if !is_same_site && shared.polls_may_go_untimed() {
            gate.site.store(site, Ordering::Relaxed);
        }
        if thread.countdown(gate.function).left() <= 0 {
            return None;
        }
        let is_plain = is_same_site && !thread.parallel.open_call.encloses(call) && !thread.sampler.has_tick();
        let is_plain = is_plain && (!is_traced || thread.extends_series());
        let saved = is_plain.then(|| save_handles(signature, library, call, count, &mut thread.parallel.poll.room));
        let Some(handles) = saved.flatten() else { return time_it(gate, thread, !is_traced || !is_same_site) };
        let result = make_call(gate, call, thread);
        (thread.parallel.poll.handles, thread.parallel.poll.result) = (handles, result);
    }

    let Poll { handles, result, .. } = thread.parallel.poll;
    let is_empty = result as i32 == 0 && found_nothing(signature, call);
    let is_over = is_empty || (!is_traced && !shared.follows_any(library, handles, count));
    if is_traced && is_empty {
        thread.parallel.poll.series.ended = arch::ticks();
    }
    if is_over && !thread.sampler.has_tick() {
        thread.parallel.poll.handles = 0;
        return Some(result);
    }
    // The gate will count it again.
    thread.countdown(gate.function).add(1);
    time_it(gate, thread, !is_traced)
}

/// Copies what the library overwrites when it completes a request, and has it fill in statuses.
#[inline]
fn save_handles(
    signature: &Signature,
    library: &Library,
    call: &mut Call,
    count: usize,
    room: &mut Scratch,
) -> Option<usize> {
    let handle_bytes = count * library.abi.handle_bytes;
    let handles = room.room(handle_bytes + (count + 2) * library.abi.status_bytes)?;
    if let Some((requests, status)) = signature.place(Role::Request).zip(signature.place(Role::Status)) {
        for half in 0..handle_bytes / size_of::<u32>() {
            let [from, to] = [call.registers[requests], handles].map(|array| (array as *mut u32).wrapping_add(half));
            // SAFETY: The program passes that many handles, and the room holds them. `memcpy` would cost more.
            unsafe { to.write_volatile(*from) };
        }
        if call.registers[status] == library.abi.status_ignore {
            call.registers[status] = handles + handle_bytes.next_multiple_of(align_of::<Status>());
        }
    }
    Some(handles)
}

#[inline]
fn make_call(gate: &Gate, call: &Call, thread: &mut Thread) -> usize {
    thread.countdown(gate.function).add(-1);
    let outer = core::mem::replace(&mut thread.parallel.open_call, OpenCall::of(call, false));
    // Probes under the call change the thread, as the compiler must be told.
    let thread = core::hint::black_box(thread);
    let arguments: [usize; 5] = core::array::from_fn(|index| call.registers[index]);
    // SAFETY: These are the program's own arguments, and no poll has more.
    let result = marker::around(gate.function, || unsafe { ask(gate.target, arguments) });
    thread.parallel.open_call = outer;
    result
}

/// In a trace, every message interrupts the polls. If many were timed after each, they would fill it.
#[cold]
fn time_it(gate: &Gate, thread: &mut Thread, may_persist: bool) -> Option<usize> {
    let _signals = SignalsBlocked::new();
    thread.time_next_call(gate.function, may_persist);
    None
}

impl Shared {
    fn follows_any(&self, library: &Library, handles: usize, count: usize) -> bool {
        // SAFETY: That many have just been saved.
        let handle = |index: usize| unsafe { library.handle_at(handles, index) };
        self.requests.with(|requests| (0..count).any(|index| requests.get((handle(index), 0)).is_some()))
    }

    pub fn polls_may_go_untimed(&self) -> bool {
        self.polls_may_go_untimed.load(Ordering::Relaxed)
    }
}

impl Observer<'_> {
    /// An untimed poll looks its requests up only afterwards, when another thread's could have got their handles.
    pub(super) fn prepare_untimed_polls(&mut self) {
        self.thread.parallel.poll.status_ignore = self.library.abi.status_ignore;
        if !self.shared.has_polled.load(Ordering::Relaxed) {
            self.shared.has_polled.store(true, Ordering::Relaxed);
            let may = self.library.has_one_caller_at_a_time();
            self.shared.polls_may_go_untimed.store(may, Ordering::Relaxed);
        }
    }

    pub(super) fn found_nothing(&self) -> bool {
        found_nothing(self.signature, self.call)
    }

    /// One of the call's requests, as it was before the library saw it.
    pub(super) fn request_before(&self, index: usize) -> Option<Handle> {
        let (poll, now) = (&self.thread.parallel.poll, self.handle_in(Role::Request, index)?);
        // SAFETY: As many were saved as the call has.
        Some(if poll.is_pending() { unsafe { self.library.handle_at(poll.handles, index) } } else { now })
    }

    /// Makes the call, unless that has been done.
    pub(super) fn call_library(&mut self) {
        match core::mem::take(&mut self.thread.parallel.poll.handles) {
            0 => self.call.forward(self.gate, self.thread),
            _ => self.call.result = self.thread.parallel.poll.result,
        }
    }
}
