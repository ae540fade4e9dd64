//! What the hooks keep for themselves. It is little, since one instruction can update memory at a base plus an offset.

use super::write_control_block;
use crate::image::frames::Frame;
use crate::image::thread::Thread;
use crate::layout::process::Node;
use crate::layout::x86_64::EXIT_LIMIT;

#[derive(Default)]
pub struct ProbeWords {
    /// Zero if every exit is to call the runtime anyway.
    pub(super) exit_limit_mask: usize,
}

/// A frame needs none.
#[derive(Clone, Copy)]
pub struct Operands;

impl Operands {
    pub fn new(_: &Thread, _: &Frame, _place: u32) -> Self {
        Self
    }
}

/// The top frame's place.
#[repr(transparent)]
pub struct Top(u32);

impl Top {
    pub fn new(_root: *mut Frame) -> Self {
        Self(0)
    }

    pub fn move_to(&mut self, _root: *mut Frame, place: u32) {
        self.0 = place;
    }

    pub fn place(&self) -> u32 {
        self.0
    }
}

/// The hooks make all their checks at every call.
pub fn needs_checks(_: &Thread, _: &Node, _distance: usize) -> bool {
    false
}

/// Probes read the exit limit from the control block. Unless the thread's word has its mark, none is to pass.
pub fn inform_probes(thread: &mut Thread, is_marked: bool) {
    thread.probe_words.exit_limit_mask = if is_marked { usize::MAX } else { 0 };
    write_control_block(EXIT_LIMIT, thread.frames.exit_limit & thread.probe_words.exit_limit_mask);
}

/// Has the next exit call its hook, timed or not.
pub fn probe_next_exit() {
    write_control_block(EXIT_LIMIT, 0);
}
