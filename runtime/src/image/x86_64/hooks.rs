//! The entry points that probes call, and the fast path of a timed call.
//!
//! A hook keeps every register but the flags, in its own red zone. It takes no lock: a signal handler may run
//! whole probes between any two instructions here, or never return, and each step is ordered to allow for that.

use super::{CALL_PUSH, THREAD_ID};
use crate::image::events::{self, Event, Hook};
use crate::image::fast_path::assemble_hooks;
use crate::image::freestanding;
use crate::image::thread::Thread;
use crate::image::tree::HASH_FACTOR;
use crate::image::unwind::Position;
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
    // `save_all` pushes rsi and rdi as its fifth and sixth words.
    let arguments = (&raw const *arrival as usize - 6 * size_of::<usize>()) as *mut _;
    events::handle(&Event { hook: arrival.hook, here, caller, destination: arrival.destination, arguments });
}

/// Of all calling conventions, this one leaves the hook the fewest registers to save.
extern "win64" fn trace(thread: &mut Thread) -> bool {
    thread.trace_hook().is_some()
}

/// The trap, direction and alignment flags, which compiled code expects to be clear.
const UNUSUAL_FLAGS: u32 = 1 << 8 | 1 << 10 | 1 << 18;

assemble_hooks!(
    include_str!("hooks.s"),
    slow_path = sym slow_path,
    trace = sym trace,
    UNUSUAL_FLAGS = const UNUSUAL_FLAGS,
    THREAD_WORD = const THREAD_WORD,
    THREAD_ID = const THREAD_ID,
    EXIT_LIMIT = const EXIT_LIMIT,
    EXIT_CHECK_START = const EXIT_CHECK[0],
    EXIT_CHECK_REST = const u32::from_le_bytes([EXIT_CHECK[2], EXIT_CHECK[3], EXIT_CHECK[4], EXIT_CHECK[5]]),
    NUMBER = const NUMBER_CARRIER.len(),
    SPECIAL = const Frame::SPECIAL,
    frame_function = const offset_of!(Frame, function),
    cell_last = const offset_of!(cells::Thread, last),
    thread_frames = const offset_of!(Thread, frames.base),
    thread_cell = const offset_of!(Thread, cell),
    thread_cost = const offset_of!(Thread, probe_ticks),
    thread_seen = const offset_of!(Thread, sampler.seen),
    thread_store = const offset_of!(Thread, tree.cells),
    thread_mask = const offset_of!(Thread, tree.mask),
    thread_limit_mask = const offset_of!(Thread, probe_words.exit_limit_mask),
    HASH_FACTOR = const HASH_FACTOR as i32,
    link_owner = const offset_of!(Link, owner),
    node_function = const offset_of!(Node, function),
    node_spread = const offset_of!(Node, distance_spread),
);
