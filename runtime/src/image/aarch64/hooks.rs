//! The entry points that probes call, and the fast path of a timed call.
//!
//! A hook keeps every register but `x16`, `x17` and the flags, which any call may destroy. It takes no lock: a
//! signal handler may run whole probes between any two instructions here, or never return, and each step is ordered
//! to allow for that. What a handler may also add to is changed by one atomic instruction.
//!
//! `steps.s` has the saving of registers and the checks, and `calls.s` the opening and closing of frames.

use super::control_block::THREAD_ID;
use super::operands::NO_KEY;
use super::{COUNT_SHIFT, return_address};
use crate::image::events::{self, Event, Hook};
use crate::image::fast_path::assemble_hooks;
use crate::image::freestanding;
use crate::image::unwind::Position;
use crate::layout::aarch64::{NUMBER, PUSHED_BYTES, RESUME_START, RETURN_AFTER_LEAVE, THREAD_WORD};
use crate::layout::module::Descriptor;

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
    concat!(
        include_str!("steps.s"),
        include_str!("calls.s"),
        include_str!("hooks.s"),
        include_str!("calibration.s"),
        include_str!("save_all.s"),
    ),
    slow_path = sym slow_path,
    id_offset = sym THREAD_ID,
    THREAD_WORD = const THREAD_WORD,
    RETURN_AFTER_LEAVE = const RETURN_AFTER_LEAVE,
    NUMBER = const NUMBER,
    PUSHED = const PUSHED_BYTES,
    RESUME_FIRST = const RESUME_START[0],
    RESUME_SECOND = const RESUME_START[1],
    COUNT_SHIFT = const COUNT_SHIFT,
    NO_KEY = const NO_KEY,
    NEEDS_CHECKS = const Node::NEEDS_CHECKS.ilog2(),
    first_table = const offset_of!(Descriptor, traits.start),
    module_cost = const offset_of!(Attachment, less_probe_ticks),
    thread_mark = const offset_of!(Thread, probe_words.mark),
    thread_last = const offset_of!(Thread, probe_words.last),
    thread_repeating = const offset_of!(Thread, probe_words.repeating),
    thread_searching = const offset_of!(Thread, probe_words.searching),
    thread_careful_exit = const offset_of!(Thread, probe_words.less_careful_exit),
    thread_ticks = const offset_of!(Thread, probe_words.ticks),
    thread_id_place = const offset_of!(Thread, probe_words.id_place),
    thread_stand_in = const offset_of!(Thread, probe_words.stand_in),
    frame_limit = const offset_of!(Frame, operands.limit),
    frame_key = const offset_of!(Frame, operands.key),
    frame_witness = const offset_of!(Frame, operands.witness),
    frame_until_review = const offset_of!(Frame, operands.until_review),
    frame_calls = const offset_of!(Frame, operands.calls),
    frame_place = const offset_of!(Frame, operands.place),
    frame_inclusive = const offset_of!(Frame, operands.inclusive),
    frame_ticks = const offset_of!(Frame, operands.ticks),
);
