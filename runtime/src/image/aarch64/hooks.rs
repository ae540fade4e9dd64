//! The entry points that probes call, and the fast path of a timed call.
//!
//! A hook keeps every register but `x16`, `x17` and the flags, which any call may destroy. It takes no lock: a
//! signal handler may run whole probes between any two instructions here, or never return, and each step is ordered
//! to allow for that. What a handler may also add to is changed by one atomic instruction.

use core::mem::offset_of;

use super::control_block::{THREAD_ID, thread_id_place};
use super::{TICK_SHIFT, return_address};
use crate::image::events::{self, Event, Hook};
use crate::image::fast_path::assemble_hooks;
use crate::image::frames::Frame;
use crate::image::freestanding;
use crate::image::store::Cells;
use crate::image::thread::{ATTACHED, Thread};
use crate::image::tree::HASH_FACTOR;
use crate::image::unwind::Position;
use crate::layout::aarch64::{EXIT_LIMIT, NUMBER, PUSHED_BYTES, RESUME_START, RETURN_AFTER_LEAVE, THREAD_WORD};
use crate::layout::module::Descriptor;
use crate::layout::process::{self as cells, Node};

/// What saves the hooks instructions. They load the words two at a time, the last with the thread's `fast_path_id`.
#[derive(Default)]
#[repr(C)]
pub struct ProbeWords {
    /// What the thread's word is marked with, unless an import is being watched.
    mark: usize,
    /// The address of `last` in the thread's cell.
    last: usize,
    probe_ticks: u64,
    /// The address of `ticks` in a node at offset 0.
    ticks: usize,
    hash_factor: u64,
    /// The address of the thread's id, or of a word that matches no id if the hooks must also look for news.
    watched: usize,
}

const _: () = {
    assert!(offset_of!(Thread, exit_limit) == EXIT_LIMIT as usize && Frame::SPECIAL == 1);
    assert!(offset_of!(Thread, frames.top) == 0 && offset_of!(Thread, frames.last_top) == 4);
    assert!(offset_of!(Thread, frames.base) == 8);
    assert!(offset_of!(Thread, tree.mask) == offset_of!(Thread, tree.buckets) + 8);
    assert!(offset_of!(Thread, sampler.seen) == offset_of!(Thread, sampler.news) + 8);
    assert!(offset_of!(Thread, fast_path_id) == offset_of!(Thread, probe_words.watched) + 8);
};

impl ProbeWords {
    pub(super) fn new(cell: *mut cells::Thread, cells: Cells, probe_ticks: u64, watched: usize) -> Self {
        let (last, ticks) = (cell as usize + offset_of!(cells::Thread, last), cells.0 + offset_of!(Node, ticks));
        Self { mark: 0, last, probe_ticks, ticks, hash_factor: HASH_FACTOR.into(), watched }
    }
}

/// Probes read the exit limit itself, and only if the thread's word has its mark.
pub fn inform_probes(thread: &mut Thread, is_marked: bool) {
    // The module may be unloaded, so the word that is no id must be the thread's.
    let no_id = &raw const thread.probe_words.hash_factor as usize;
    let watched = if thread.sampler.is_idle() { thread_id_place() } else { no_id };
    thread.probe_words = ProbeWords::new(thread.cell, thread.tree.cells, thread.probe_ticks, watched);
    thread.probe_words.mark = if is_marked { ATTACHED } else { 0 };
}

/// Has the next exit call its hook, timed or not.
pub fn probe_next_exit() {
    super::set_thread_word(super::thread_word() & !ATTACHED);
}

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
    concat!(include_str!("steps.s"), include_str!("hooks.s"), include_str!("save_all.s")),
    slow_path = sym slow_path,
    id_offset = sym THREAD_ID,
    THREAD_WORD = const THREAD_WORD,
    RETURN_AFTER_LEAVE = const RETURN_AFTER_LEAVE,
    NUMBER = const NUMBER,
    PUSHED = const PUSHED_BYTES,
    RESUME_FIRST = const RESUME_START[0],
    RESUME_SECOND = const RESUME_START[1],
    TICK_SHIFT = const TICK_SHIFT,
    thread_mark = const offset_of!(Thread, probe_words.mark),
    first_table = const offset_of!(Descriptor, traits.start),
    thread_last = const offset_of!(Thread, probe_words.last),
    thread_ticks = const offset_of!(Thread, probe_words.ticks),
    thread_watched = const offset_of!(Thread, probe_words.watched),
);
