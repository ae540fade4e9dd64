//! The entry points that probes call, and the fast path of a timed call.
//!
//! A hook keeps every register but the flags, in its own red zone. It takes no lock: a signal handler may run
//! whole probes between any two instructions here, or never return, and each step is ordered to allow for that.

use core::arch::global_asm;
use core::mem::offset_of;

use super::{CALL_PUSH, THREAD_ID};
use crate::image::attach::Attachment;
use crate::image::events::{self, Event, Hook};
use crate::image::frames::Frame;
use crate::image::freestanding;
use crate::image::thread::{COUNTDOWNS, Thread};
use crate::image::tree::{HASH_FACTOR, HASH_SHIFT};
use crate::image::unwind::Position;
use crate::layout::process::{self as cells, Function, Link, Node};
use crate::layout::x86_64::{EXIT_CHECK, EXIT_LIMIT, NUMBER_CARRIER, THREAD_WORD};

/// The top of the stack on the way to the slow path.
#[repr(C)]
struct Arrival {
    hook: Hook,
    /// For `jump_away`, where the jump leads.
    destination: usize,
    /// The hook's return address.
    site: usize,
    /// At an entry or an exit, the function's return address.
    top_of_stack: usize,
}

extern "C" fn slow_path(arrival: &Arrival, frame_pointer: usize) {
    freestanding::relocate();
    let (stack_pointer, site) = (&raw const arrival.top_of_stack as usize, arrival.site);
    let here = Position { pc: site, stack_pointer, frame_pointer, link: 0 };
    let caller = Position { pc: arrival.top_of_stack, stack_pointer: stack_pointer + CALL_PUSH, ..here };
    events::handle(&Event { hook: arrival.hook, here, caller, destination: arrival.destination });
}

global_asm!(
    include_str!("hooks.s"),
    slow_path = sym slow_path,
    ENTER = const Hook::Enter as usize,
    LEAVE = const Hook::Leave as usize,
    RESUME = const Hook::Resume as usize,
    JUMP_AWAY = const Hook::JumpAway as usize,
    START = const Hook::Start as usize,
    LOAD = const Hook::Load as usize,
    UNLOAD = const Hook::Unload as usize,
    THREAD_WORD = const THREAD_WORD,
    THREAD_ID = const THREAD_ID,
    EXIT_LIMIT = const EXIT_LIMIT,
    EXIT_CHECK_START = const EXIT_CHECK[0],
    EXIT_CHECK_REST = const u32::from_le_bytes([EXIT_CHECK[2], EXIT_CHECK[3], EXIT_CHECK[4], EXIT_CHECK[5]]),
    NUMBER = const NUMBER_CARRIER.len(),
    COUNTDOWNS = const COUNTDOWNS,
    HASH_FACTOR = const HASH_FACTOR as i32,
    HASH_SHIFT = const HASH_SHIFT,
    FRAME_BYTES = const size_of::<Frame>(),
    SPECIAL = const Frame::SPECIAL,
    module_base = const offset_of!(Attachment, countdown_base),
    module_first = const offset_of!(Attachment, first_function),
    thread_id = const offset_of!(Thread, fast_path_id),
    thread_cell = const offset_of!(Thread, cell),
    thread_cost = const offset_of!(Thread, probe_ticks),
    thread_news = const offset_of!(Thread, sampler.news),
    thread_seen = const offset_of!(Thread, sampler.seen),
    thread_store = const offset_of!(Thread, tree.cells),
    thread_buckets = const offset_of!(Thread, tree.buckets),
    thread_mask = const offset_of!(Thread, tree.mask),
    thread_overflow = const offset_of!(Thread, tree.overflow),
    thread_frames = const offset_of!(Thread, frames.base),
    thread_top = const offset_of!(Thread, frames.top),
    thread_last_top = const offset_of!(Thread, frames.last_top),
    thread_limit = const offset_of!(Thread, exit_limit),
    thread_limit_mask = const offset_of!(Thread, exit_limit_mask),
    cell_last = const offset_of!(cells::Thread, last),
    cell_clock = const offset_of!(cells::Thread, clock),
    cell_current = const offset_of!(cells::Thread, current),
    frame_sp = const offset_of!(Frame, stack_pointer),
    frame_node = const offset_of!(Frame, node),
    frame_function = const offset_of!(Frame, function),
    link_key = const offset_of!(Link, key),
    link_owner = const offset_of!(Link, owner),
    link_next = const offset_of!(Link, next),
    node_target = const offset_of!(Node, target),
    node_function = const offset_of!(Node, function),
    node_least = const offset_of!(Node, least_distance),
    node_spread = const offset_of!(Node, distance_spread),
    node_calls = const offset_of!(Node, calls),
    node_ticks = const offset_of!(Node, ticks),
    function_opener = const offset_of!(Function, opener),
    function_opened_at = const offset_of!(Function, opened_at),
    function_inclusive = const offset_of!(Function, inclusive),
    function_until_review = const offset_of!(Function, until_review),
);
