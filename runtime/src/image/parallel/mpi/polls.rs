//! Lets the throttle leave a poll untimed. Programs poll in their innermost loops, and nearly always find nothing.
//!
//! Such a poll is made at once, from the start of its gate. If it turns out to have completed a receive, it goes
//! through the gate after all, as a timed call whose library call is already over.

use core::sync::atomic::Ordering;

use super::super::ask;
use super::super::map::Scratch;
use super::library::{Handle, Library, Status};
use super::table::{Role, Signature};
use super::{Observer, Shared};
use crate::image::gates::{Call, Gate, OpenCall};
use crate::image::marker;
use crate::image::sys::SignalsBlocked;
use crate::image::thread::Thread;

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
}

impl Poll {
    /// It has been made, but not yet recorded.
    pub fn is_pending(&self) -> bool {
        self.handles != 0
    }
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
    if !thread.parallel.poll.is_pending() {
        // Another site's first call is timed, so that no path to communication goes unseen.
        let is_same_site = gate.site.load(Ordering::Relaxed) == site;
        if !is_same_site && shared.polls_may_go_untimed() {
            gate.site.store(site, Ordering::Relaxed);
        }
        if *thread.countdown(gate.function) <= 0 {
            return None;
        }
        let is_plain = is_same_site && !thread.parallel.open_call.encloses(call) && !thread.sampler.has_tick();
        let saved = is_plain.then(|| save_handles(signature, library, call, count, &mut thread.parallel.poll.room));
        let Some(handles) = saved.flatten() else { return time_it(gate, thread) };
        let result = make_call(gate, call, thread);
        (thread.parallel.poll.handles, thread.parallel.poll.result) = (handles, result);
    }

    let Poll { handles, result, .. } = thread.parallel.poll;
    let outcome = signature.place(Role::Flag).or(signature.place(Role::Completed));
    // SAFETY: The call has succeeded, so it has stored a value there.
    let found_nothing = || outcome.is_some_and(|place| unsafe { *(call.registers[place] as *const i32) } == 0);
    let is_over = (result as i32 == 0 && found_nothing()) || !shared.follows_any(library, handles, count);
    if is_over && !thread.sampler.has_tick() {
        thread.parallel.poll.handles = 0;
        return Some(result);
    }
    // The gate will count it again.
    *thread.countdown(gate.function) += 1;
    time_it(gate, thread)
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
    *thread.countdown(gate.function) -= 1;
    let outer = core::mem::replace(&mut thread.parallel.open_call, OpenCall::of(call, false));
    // Probes under the call change the thread, as the compiler must be told.
    let thread = core::hint::black_box(thread);
    let arguments: [usize; 5] = core::array::from_fn(|index| call.registers[index]);
    // SAFETY: These are the program's own arguments, and no poll has more.
    let result = marker::around(gate.function, || unsafe { ask(gate.target, arguments) });
    thread.parallel.open_call = outer;
    result
}

#[cold]
fn time_it(gate: &Gate, thread: &mut Thread) -> Option<usize> {
    let _signals = SignalsBlocked::new();
    thread.time_next_call(gate.function);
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
    /// A trace is to show every wait.
    pub(super) fn prepare_untimed_polls(&mut self) {
        self.thread.parallel.poll.status_ignore = self.library.abi.status_ignore;
        if !self.shared.has_polled.load(Ordering::Relaxed) {
            self.shared.has_polled.store(true, Ordering::Relaxed);
            let may = !self.thread.process.launch.settings.trace && self.library.has_one_caller_at_a_time();
            self.shared.polls_may_go_untimed.store(may, Ordering::Relaxed);
        }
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
