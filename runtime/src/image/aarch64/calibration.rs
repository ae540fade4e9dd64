//! What a timed probe costs. Reading the counter is only a small part of that, so the real hooks are timed.

use core::hint::black_box;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::Ordering::Relaxed;

use super::control_block::thread_id_place;
use super::{ProbeWords, address_of, library_thread_id, set_thread_word, thread_word, ticks};
use crate::image::attach::Attachment;
use crate::image::frames::{Frame, Frames};
use crate::image::store::Cells;
use crate::image::thread::{ATTACHED, COUNTDOWNS, Thread};
use crate::layout::process::{self as cells, Function, Node};

/// They last some hundred ticks of the slowest counter.
const CALLS: u64 = 128;

unsafe extern "C" {
    fn instr_empty_function();
    /// The same with probes.
    fn instr_probed_function();
}

/// As much of a thread and its cells as keeps the calls of one function on the fast path.
#[repr(C)]
struct Stage {
    thread: MaybeUninit<Thread>,
    cell: cells::Thread,
    caller: Node,
    callee: Node,
    function: Function,
    frames: [Frame; 2],
    bucket: u32,
    countdown: i32,
}

impl Stage {
    fn set_up(&mut self) {
        let [caller, callee, function] =
            [offset_of!(Self, caller), offset_of!(Self, callee), offset_of!(Self, function)].map(|at| at as u32);
        self.frames[0] = Frame { stack_pointer: usize::MAX, node: caller, function: Frame::SPECIAL };
        (self.bucket, self.callee.link.owner) = (callee, caller);
        (self.callee.target, self.callee.function, self.callee.distance_spread) = (callee, function, u32::MAX);
        // The hook tells the function from where its countdown is.
        self.callee.link.key = offset_of!(Self, countdown).wrapping_sub(COUNTDOWNS) as u32 / 4;
        self.function.until_review = i32::MAX;
        let (cells, thread) = (Cells(&raw mut *self as usize), self.thread.as_mut_ptr());
        // SAFETY: These fields are plain numbers and pointers, and no reference to the whole is made.
        unsafe {
            (*thread).fast_path_id = library_thread_id();
            (*thread).probe_words = ProbeWords::new(&raw mut self.cell, cells, 0, thread_id_place());
            (*thread).tree.buckets = &raw mut self.bucket;
            ((*thread).frames.base, (*thread).frames.last_top) = (self.frames.as_mut_ptr(), Frames::above(0, 1));
        }
    }
}

/// What one timed probe adds to the interval around it. Signals must be blocked, and the module not yet published.
pub fn time_probe() -> u64 {
    // SAFETY: Zeros are valid for every field.
    let mut stage: Stage = unsafe { core::mem::zeroed() };
    stage.set_up();
    let page = address_of!("instr_attachment");
    // SAFETY: The linker script reserves the page, and zeros are a valid `Attachment`.
    let attachment = unsafe { &*(page as *const Attachment) };
    let real_word = thread_word();
    attachment.countdown_base.store(ATTACHED + offset_of!(Stage, countdown), Relaxed);
    set_thread_word(&raw mut stage as usize | ATTACHED);
    let [plain, probed] = [instr_empty_function, instr_probed_function].map(|function| {
        let start = ticks();
        // SAFETY: The hooks find all that they look for on the stage, so they change nothing else.
        (0..CALLS).for_each(|_| unsafe { black_box(function)() });
        ticks().saturating_sub(start)
    });
    set_thread_word(real_word);
    attachment.countdown_base.store(0, Relaxed);
    probed.saturating_sub(plain) / (2 * CALLS)
}
