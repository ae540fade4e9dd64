//! The entry points that probes call, and the fast path of a timed call.
//!
//! A hook keeps every register but `x16`, `x17` and the flags, which any call may destroy. It takes no lock: a
//! signal handler may run whole probes between any two instructions here, or never return, and each step is ordered
//! to allow for that. What a handler may also add to is changed by one atomic instruction.

use core::mem::offset_of;

use super::control_block::THREAD_ID;
use super::{TICK_SHIFT, return_address};
use crate::image::events::{self, Event, Hook};
use crate::image::fast_path::assemble_hooks;
use crate::image::freestanding;
use crate::image::thread::Thread;
use crate::image::unwind::Position;
use crate::layout::aarch64::{EXIT_LIMIT, NUMBER, PUSHED_BYTES, RESUME_START, THREAD_WORD};

const _: () = assert!(offset_of!(Thread, probe_words) == EXIT_LIMIT as usize);

/// The top of the stack on the way to the slow path.
#[repr(C)]
struct Arrival {
    frame_pointer: usize,
    /// The hook's return address.
    site: usize,
    /// The function's link register.
    link: usize,
    _request: usize,
    /// The probe's own, or else unused. For `jump_away`, the first word is where the jump leads.
    pushed: [usize; PUSHED_BYTES as usize / 8],
}

extern "C" fn slow_path(arrival: &Arrival, hook: Hook) {
    freestanding::relocate();
    let stack_pointer = arrival.pushed.as_ptr_range().end as usize;
    let link = if hook == Hook::Resume { 0 } else { return_address(arrival.link) };
    let here = Position { pc: arrival.site, stack_pointer, frame_pointer: arrival.frame_pointer, link };
    let caller = Position { pc: link, link: 0, ..here };
    // `save_all` puts x0 and x1 just below.
    let arguments = (&raw const *arrival as usize - 2 * size_of::<usize>()) as *mut _;
    events::handle(&Event { hook, here, caller, destination: arrival.pushed[0], arguments });
}

assemble_hooks!(
    include_str!("hooks.s"),
    slow_path = sym slow_path,
    id_offset = sym THREAD_ID,
    THREAD_WORD = const THREAD_WORD,
    EXIT_LIMIT = const EXIT_LIMIT,
    NUMBER = const NUMBER,
    PUSHED = const PUSHED_BYTES,
    RESUME_FIRST = const RESUME_START[0],
    RESUME_SECOND = const RESUME_START[1],
    TICK_SHIFT = const TICK_SHIFT,
);
