//! What the hooks keep for themselves: addresses that are ready for use, in pairs that one instruction loads.
//!
//! A closed frame keeps its operands. So a call that repeats the last one from the same frame needs no search of the
//! call tree, and none of the checks that the first one passed.
//!
//! A frame is *plain* if its exit has nothing to check either. Only such a frame's call can be repeated. One is not
//! plain if the slow path opened it, if its node [needs checks](needs_checks), or if the thread has samples to look
//! for, a trace to write or lodgers.

use core::mem::offset_of;

use super::Costs;
use super::control_block::thread_id_place;
use crate::image::frames::{Frame, Frames};
use crate::image::store::Cells;
use crate::image::thread::{ATTACHED, Thread};
use crate::image::tree::HASH_FACTOR;
use crate::layout::aarch64::EXIT_LIMIT;
use crate::layout::module::Traits;
use crate::layout::process::{self as cells, Function, Node};

/// No countdown's address is odd.
pub(super) const NO_KEY: u32 = 1;
/// A thread's id has 32 bits.
const NO_ID: u64 = u64::MAX;

/// A frame's own.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Operands {
    /// The exit limit while the frame is on top: its stack pointer, less one unless it is plain.
    pub(super) limit: usize,
    /// The low half of the address of the function's countdown, or [`NO_KEY`].
    pub(super) key: u32,
    node: u32,
    /// The entry hook's stack pointer, or 0 if the call cannot be repeated. Whatever a signal handler does to the
    /// frames changes it.
    pub(super) witness: usize,
    /// The addresses of fields in the call's node, the function's cell and the caller's node.
    pub(super) calls: usize,
    pub(super) until_review: usize,
    pub(super) callers_ticks: usize,
    pub(super) place: u32,
    node_again: u32,
    /// In a recursion, that of a stand-in.
    pub(super) inclusive: usize,
    pub(super) ticks: usize,
}

impl Operands {
    pub fn new(thread: &Thread, frame: &Frame, place: u32) -> Self {
        let function = frame.function_cell().map(|cell| thread.tree.function(cell));
        let opened = function.filter(|function| function.opener == 0 || function.opener == place);
        let stand_in = &raw const thread.probe_words.stand_in[2] as usize;
        let inclusive = opened.map_or(stand_in, |function| &raw const function.inclusive as usize);
        let operands = Self::without_function(thread.tree.cells, frame, place);
        // A hook that was filling this place when its fiber was switched out will still use them all.
        Self { inclusive, until_review: stand_in, callers_ticks: operands.ticks, ..operands }
    }

    pub(super) fn without_function(cells: Cells, &Frame { stack_pointer, node, .. }: &Frame, place: u32) -> Self {
        let ticks = cells.0 + node as usize + offset_of!(Node, ticks);
        Self { limit: stack_pointer - 1, node, place, node_again: node, ticks, ..Self::default() }
    }
}

/// The top frame. If a handler moves the frames, the hook that it interrupted may leave this in the old array.
#[repr(transparent)]
pub struct Top(*mut Frame);

impl Top {
    pub fn new(root: *mut Frame) -> Self {
        Self(root)
    }

    pub fn move_to(&mut self, root: *mut Frame, place: u32) {
        self.forget_last_call();
        self.0 = root.wrapping_byte_add(place as usize);
    }

    pub fn place(&self) -> u32 {
        // SAFETY: No array of frames is ever freed.
        unsafe { (*self.0).operands.place }
    }

    fn forget_last_call(&mut self) {
        // SAFETY: The same, and each has a frame past its last.
        let above = unsafe { &mut (*self.0.add(1)).operands };
        (above.key, above.witness) = (NO_KEY, 0);
    }
}

/// What one way through a hook adds to the thread's clock, besides the time that has passed.
#[derive(Default)]
#[repr(C)]
pub(super) struct Charge {
    /// The address of `clock` in the thread's cell.
    clock: usize,
    less_cost: u64,
}

/// The thread's own.
#[derive(Default)]
#[repr(C)]
pub struct ProbeWords {
    /// What the thread's word is marked with, unless an import is being watched.
    pub(super) mark: usize,
    /// The address of `last` in the thread's cell.
    pub(super) last: usize,
    pub(super) repeating: Charge,
    pub(super) searching: Charge,
    pub(super) less_careful_exit: u64,
    /// The address of `ticks` in a node at offset 0.
    pub(super) ticks: usize,
    hash_factor: u64,
    /// The address of the running thread's id.
    pub(super) id_place: usize,
    /// What that is while frames can be plain, or else [`NO_ID`].
    plain_id: u64,
    /// It takes the place of a function's cell from `opener` to `inclusive`.
    pub(super) stand_in: [i64; 3],
    /// It comes just before the top frame's address, and is loaded with that.
    minus_one: isize,
}

const _: () = {
    assert!(offset_of!(Thread, probe_words.minus_one) + 8 == offset_of!(Thread, frames.top));
    assert!(offset_of!(Thread, frames.top) + 8 == EXIT_LIMIT as usize);
    assert!(offset_of!(Thread, frames.exit_limit) == EXIT_LIMIT as usize);
    assert!(offset_of!(Thread, frames.base) == offset_of!(Thread, frames.last_top) + 8);
    assert!(offset_of!(Thread, tree.mask) == offset_of!(Thread, tree.buckets) + 8);
    assert!(offset_of!(Thread, sampler.seen) == offset_of!(Thread, sampler.news) + 8);
    assert!(offset_of!(Frame, operands) == 0 && Frame::SPECIAL == 1);
    assert!(offset_of!(Function, opener) == offset_of!(Function, until_review) + 4);
    assert!(offset_of!(Function, opened_at) == offset_of!(Function, opener) + 8);
    assert!(offset_of!(Function, inclusive) == offset_of!(Function, opened_at) + 8);
    assert!(offset_of!(cells::Thread, current) == offset_of!(cells::Thread, link.next) + 4);
};

impl ProbeWords {
    pub(super) fn set(&mut self, cell: *mut cells::Thread, cells: Cells, costs: Costs, plain_id: Option<u32>) {
        let [plain, searching, careful] =
            [costs.probe, costs.searching_entry, costs.careful_exit].map(u64::wrapping_neg);
        let charge = |less_cost| Charge { clock: cell as usize + offset_of!(cells::Thread, clock), less_cost };
        (self.repeating, self.searching, self.less_careful_exit) = (charge(plain), charge(searching), careful);
        (self.last, self.ticks) = (cell as usize + offset_of!(cells::Thread, last), cells.0 + offset_of!(Node, ticks));
        (self.id_place, self.plain_id) = (thread_id_place(), plain_id.map_or(NO_ID, u64::from));
        (self.hash_factor, self.minus_one) = (HASH_FACTOR.into(), -1);
    }
}

/// Whether calls at the node, at this distance on the stack from their caller, must always pass the hooks' checks.
pub fn needs_checks(thread: &Thread, node: &Node, distance: usize) -> bool {
    /// A signal's frame takes more room on the stack than this. A tail call takes none.
    const FARTHEST_PLAIN_CALL: usize = 4096;
    let (process, caller) = (thread.process, thread.tree.node(node.link.owner));
    if !(1..=FARTHEST_PLAIN_CALL).contains(&distance) || caller.function == 0 {
        return true;
    }
    // Unseen code may end the thread, whose state then passes to another, or may fork where no page is wiped. Only the
    // thread's id tells of either.
    let needs_id = thread.cell().tid != process.header().pid || !process.wipes_on_fork || process.is_emulated;
    let unseen = Traits::CALLS_UNMEASURED | Traits::TAIL_CALLS | Traits::IMPORT | Traits::WAITS;
    let runs_unseen_code = |node: &Node| thread.tree.function(node.function).review.traits.has(unseen);
    needs_id && (runs_unseen_code(node) || runs_unseen_code(caller) || process.launch.filter.is_some())
}

/// Probes read the exit limit themselves, and only if the thread's word has its mark.
pub fn inform_probes(thread: &mut Thread, is_marked: bool) {
    let is_undisturbed = thread.sampler.is_idle() && !thread.lodging.is_shared();
    let plain_id = Some(thread.fast_path_id).filter(|&id| id == thread.library_id && is_undisturbed);
    let had_plain_frames = thread.probe_words.plain_id != NO_ID;
    thread.probe_words.set(thread.cell, thread.tree.cells, thread.process.costs, plain_id);
    thread.probe_words.mark = if is_marked { ATTACHED } else { 0 };
    if had_plain_frames && plain_id.is_none() {
        for place in Frames::places_up_to(thread.frames.place()) {
            let frame = thread.frames.at(place);
            (frame.operands.limit, frame.operands.key) = (frame.stack_pointer - 1, NO_KEY);
        }
    }
    thread.frames.exit_limit = thread.frames.exit_limit.saturating_sub(1);
    thread.frames.top.forget_last_call();
}

/// Has the next exit call its hook, timed or not.
pub fn probe_next_exit() {
    super::set_thread_word(super::thread_word() & !ATTACHED);
}
