//! The timed calls that a thread has open.

use core::ops::Range;

use super::thread::Thread;
use super::{arch, sys};

/// The hooks write `node` and `function` as one word.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    pub operands: arch::Operands,
    /// At the function's entry. A tail callee's frame has the same as its caller's.
    pub stack_pointer: usize,
    /// Where time goes while this frame is on top.
    pub node: u32,
    /// The function's cell, or 0; [`Frame::SPECIAL`] may be added.
    pub function: u32,
}

impl Frame {
    /// Only the slow path may close the frame.
    pub const SPECIAL: u32 = 1;

    pub fn function_cell(&self) -> Option<u32> {
        Some(self.function & !Self::SPECIAL).filter(|&cell| cell != 0)
    }
}

const FRAME_BYTES: u32 = size_of::<Frame>() as u32;

/// A stack whose bottom frame, the root, is never closed. Places in it are byte offsets. Hooks may touch the frame
/// past either end.
#[repr(C)]
pub struct Frames {
    pub top: arch::Top,
    /// An exit with the stack pointer at or above this has work to do.
    pub exit_limit: usize,
    /// The highest place that there is room for.
    pub last_top: u32,
    pub base: *mut Frame,
    /// An alternate signal stack that lies above the frames that its handler interrupted, and the place of the
    /// frame that separates the handler's frames from those.
    pub signal_stack: Option<(Range<usize>, u32)>,
}

impl Frames {
    /// The room must be zeros.
    pub fn new(room: &'static mut [Frame]) -> Self {
        let (last_top, base) = ((room.len() as u32 - 3) * FRAME_BYTES, room[1..].as_mut_ptr());
        Self { top: arch::Top::new(base), exit_limit: 0, last_top, base, signal_stack: None }
    }

    /// That of the top frame.
    pub fn place(&self) -> u32 {
        self.top.place()
    }

    pub fn set_place(&mut self, place: u32) {
        self.top.move_to(self.base, place);
    }

    pub fn at(&self, place: u32) -> &'static mut Frame {
        assert!(place <= self.last_top);
        // SAFETY: The array is the thread's own, reaches that far, and is never freed.
        unsafe { &mut *self.base.byte_add(place as usize) }
    }

    pub fn top(&self) -> &'static mut Frame {
        self.at(self.place())
    }

    pub fn below_top(&self) -> Option<&'static mut Frame> {
        self.place().checked_sub(FRAME_BYTES).map(|place| self.at(place))
    }

    pub fn below(place: u32) -> u32 {
        place - FRAME_BYTES
    }

    pub fn above(place: u32, frames: u32) -> u32 {
        place + frames * FRAME_BYTES
    }

    pub fn places_up_to(top: u32) -> impl DoubleEndedIterator<Item = u32> {
        (0..=top / FRAME_BYTES).map(|index| index * FRAME_BYTES)
    }

    pub fn drop_top(&mut self) {
        self.set_place(Self::below(self.place()));
    }

    /// The old array stays mapped: this may be a signal handler, and the hook that it interrupted may be using it.
    pub fn make_room_at(&mut self, place: u32) -> Option<()> {
        const FACTOR: u32 = 4;
        if place > self.last_top {
            let old_length = (self.last_top / FRAME_BYTES + 1) as usize;
            let new_bytes = self.last_top.checked_mul(FACTOR)?;
            let new = sys::allocate(new_bytes as usize).ok()? as *mut Frame;
            // SAFETY: The memory is fresh and never freed, and zeros are valid frames.
            let larger = Self::new(unsafe { core::slice::from_raw_parts_mut(new, (new_bytes / FRAME_BYTES) as usize) });
            // SAFETY: The arrays are distinct, and the new one is larger.
            unsafe { larger.base.copy_from_nonoverlapping(self.base, old_length) };
            (self.base, self.last_top) = (larger.base, larger.last_top);
            self.set_place(self.place());
        }
        Some(())
    }
}

impl Thread {
    /// Writes the frame at `place`, and makes it the top one.
    pub fn set_top_frame(&mut self, place: u32, stack_pointer: usize, node: u32, function: u32) {
        let frame = self.frames.at(place);
        (frame.stack_pointer, frame.node, frame.function) = (stack_pointer, node, function);
        frame.operands = arch::Operands::new(self, frame, place);
        self.frames.set_place(place);
    }
}
