//! What a timed probe costs. Reading the counter is only a small part of that, so the real hooks are timed.

use core::hint::black_box;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::Ordering::Relaxed;

use super::operands::NO_KEY;
use super::{Operands, address_of, library_thread_id, set_thread_word, thread_word, ticks};
use crate::image::attach::Attachment;
use crate::image::clock::typical;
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

/// How a call goes through the hooks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Repeating,
    Searching,
    /// As in a thread that samples.
    Careful,
}

/// As much of a thread and its cells as keeps the calls of one function on the fast path.
#[repr(C)]
struct Stage {
    thread: MaybeUninit<Thread>,
    cell: cells::Thread,
    caller: Node,
    callee: Node,
    function: Function,
    /// The caller's and the callee's, between two spare ones.
    frames: [Frame; 4],
    bucket: u32,
    countdown: i32,
}

impl Stage {
    fn set_up(&mut self, way: Way) {
        let [caller, callee, function] =
            [offset_of!(Self, caller), offset_of!(Self, callee), offset_of!(Self, function)].map(|at| at as u32);
        let (cells, thread) = (Cells(&raw mut *self as usize), self.thread.as_mut_ptr());
        let callers = &mut self.frames[1];
        // The stage lies in the frame of the function that makes the calls.
        (callers.stack_pointer, callers.node) = (cells.0 + 1, caller);
        callers.operands = Operands::without_function(cells, callers, 0);
        (self.bucket, self.callee.link.owner) = (callee, caller);
        (self.callee.target, self.callee.function, self.callee.distance_spread) =
            (callee, function, !Node::NEEDS_CHECKS);
        // The hook tells the function from where its countdown is.
        self.callee.link.key = offset_of!(Self, countdown).wrapping_sub(COUNTDOWNS) as u32 / 4;
        self.function.until_review = i32::MAX;
        let (id, frames) = (library_thread_id(), &raw mut self.frames);
        // SAFETY: Zeros are valid in these fields, and no reference to the whole is made. The stage outlives their use.
        unsafe {
            (*thread).fast_path_id = id;
            (*thread).probe_words.set(&raw mut self.cell, cells, Costs::default(), (way != Way::Careful).then_some(id));
            (*thread).sampler.news = &raw const (*thread).sampler.seen;
            (*thread).tree.buckets = &raw mut self.bucket;
            (&raw mut (*thread).frames).write(Frames::new(&mut *frames));
        }
    }
}

/// What the probes add to a call. Signals must be blocked, and the module not yet published.
#[inline(never)]
fn time_call(way: Way) -> u64 {
    // SAFETY: Zeros are valid for every field.
    let mut stage: Stage = unsafe { core::mem::zeroed() };
    stage.set_up(way);
    let page = address_of!("instr_attachment");
    // SAFETY: The linker script reserves the page, and zeros are a valid `Attachment`.
    let attachment = unsafe { &*(page as *const Attachment) };
    let real_word = thread_word();
    attachment.countdown_base.store(ATTACHED + offset_of!(Stage, countdown), Relaxed);
    attachment.less_probe_ticks.store(u64::MAX, Relaxed);
    set_thread_word(&raw mut stage as usize | ATTACHED);
    let key = &raw mut stage.frames[if way == Way::Repeating { 3 } else { 2 }].operands.key;
    // SAFETY: The hooks find all that they look for on the stage, so they change nothing else.
    let call = |function: unsafe extern "C" fn()| unsafe {
        key.write_volatile(NO_KEY);
        black_box(function)();
    };
    let [plain, probed] = [instr_empty_function, instr_probed_function].map(|function| {
        call(function);
        let start = ticks();
        (0..CALLS).for_each(|_| call(function));
        ticks().saturating_sub(start)
    });
    set_thread_word(real_word);
    attachment.countdown_base.store(0, Relaxed);
    attachment.less_probe_ticks.store(0, Relaxed);
    probed.saturating_sub(plain) / CALLS
}

/// In ticks.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    /// What a timed probe adds to the interval around it, on the shortest way.
    pub probe: u64,
    pub(super) searching_entry: u64,
    pub(super) careful_exit: u64,
}

impl Costs {
    pub fn time() -> Self {
        let [repeating, searching, careful] =
            [Way::Repeating, Way::Searching, Way::Careful].map(|way| typical(|| time_call(way)));
        let probe = repeating / 2;
        let searching_entry = searching.saturating_sub(probe);
        Self { probe, searching_entry, careful_exit: careful.saturating_sub(searching_entry) }
    }
}
