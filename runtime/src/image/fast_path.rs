//! What the assembly of every architecture knows of the runtime's structures.

use core::mem::offset_of;

use super::frames::Frame;
use crate::layout::process::{Link, Node};

// The assembly reads or writes each of these pairs at once.
const _: () = {
    assert!(offset_of!(Frame, node) == offset_of!(Frame, stack_pointer) + 8);
    assert!(offset_of!(Frame, function) == offset_of!(Frame, node) + 4);
    assert!(offset_of!(Node, function) == offset_of!(Node, target) + 4);
    assert!(offset_of!(Node, distance_spread) == offset_of!(Node, least_distance) + 4);
    assert!(offset_of!(Link, owner) == offset_of!(Link, key) + 4);
};

/// Like `global_asm!`, with more operands. Each list of operands ends with a comma.
macro_rules! assemble_hooks {
    ($source:expr, $($own_operands:tt)*) => {
        mod assembly {
            use core::mem::offset_of;

            use super::*;
            use crate::image::attach::Attachment;
            use crate::image::frames::Frame;
            use crate::image::thread::{COUNTDOWNS, Thread};
            use crate::image::tree::HASH_SHIFT;
            use crate::layout::process::{self as cells, Function, Link, Node};

            core::arch::global_asm!(
                $source,
                $($own_operands)*
                disabled = sym crate::image::attach::DISABLED,
                ENTER = const Hook::Enter as usize,
                LEAVE = const Hook::Leave as usize,
                RESUME = const Hook::Resume as usize,
                JUMP_AWAY = const Hook::JumpAway as usize,
                START = const Hook::Start as usize,
                LOAD = const Hook::Load as usize,
                UNLOAD = const Hook::Unload as usize,
                TRACED = const Hook::Traced as usize,
                COUNTDOWNS = const COUNTDOWNS,
                HASH_SHIFT = const HASH_SHIFT,
                FRAME_BYTES = const size_of::<Frame>(),
                module_base = const offset_of!(Attachment, countdown_base),
                module_first = const offset_of!(Attachment, first_function),
                thread_id = const offset_of!(Thread, fast_path_id),
                thread_traced_id = const offset_of!(Thread, traced_path_id),
                thread_busy = const offset_of!(Thread, parallel.trace.busy_at),
                thread_news = const offset_of!(Thread, sampler.news),
                thread_buckets = const offset_of!(Thread, tree.buckets),
                thread_overflow = const offset_of!(Thread, tree.overflow),
                thread_last_top = const offset_of!(Thread, frames.last_top),
                thread_top = const offset_of!(Thread, frames.top),
                thread_entered = const offset_of!(Thread, entered),
                thread_limit = const offset_of!(Thread, frames.exit_limit),
                cell_clock = const offset_of!(cells::Thread, clock),
                cell_current = const offset_of!(cells::Thread, current),
                frame_sp = const offset_of!(Frame, stack_pointer),
                frame_node = const offset_of!(Frame, node),
                link_key = const offset_of!(Link, key),
                link_next = const offset_of!(Link, next),
                node_target = const offset_of!(Node, target),
                node_least = const offset_of!(Node, least_distance),
                node_calls = const offset_of!(Node, calls),
                node_ticks = const offset_of!(Node, ticks),
                function_opener = const offset_of!(Function, opener),
                function_opened_at = const offset_of!(Function, opened_at),
                function_inclusive = const offset_of!(Function, inclusive),
                function_until_review = const offset_of!(Function, until_review),
            );
        }
    };
}
pub(super) use assemble_hooks;
