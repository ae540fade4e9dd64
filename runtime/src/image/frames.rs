//! The timed calls that a thread has open.

use core::ops::Range;

use super::sys;

/// The hooks write `node` and `function` as one word.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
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

/// A stack whose bottom frame, the root, is never closed. Places in it are byte offsets.
#[repr(C)]
pub struct Frames {
    pub top: u32,
    /// The highest place that there is room for.
    pub last_top: u32,
    pub base: *mut Frame,
    /// An alternate signal stack that lies above the frames that its handler interrupted, and the place of the
    /// frame that separates the handler's frames from those.
    pub signal_stack: Option<(Range<usize>, u32)>,
}

impl Frames {
    pub fn new(room: &'static mut [Frame]) -> Self {
        Self { base: room.as_mut_ptr(), top: 0, last_top: (room.len() as u32 - 1) * FRAME_BYTES, signal_stack: None }
    }

    pub fn reset(&mut self, root: u32) {
        (self.top, self.signal_stack) = (0, None);
        *self.top() = Frame { stack_pointer: usize::MAX, node: root, function: Frame::SPECIAL };
    }

    pub fn at(&self, place: u32) -> &'static mut Frame {
        assert!(place <= self.last_top);
        // SAFETY: The array is the thread's own, reaches that far, and is never freed.
        unsafe { &mut *self.base.byte_add(place as usize) }
    }

    pub fn top(&self) -> &'static mut Frame {
        self.at(self.top)
    }

    pub fn below_top(&self) -> Option<&'static mut Frame> {
        self.top.checked_sub(FRAME_BYTES).map(|place| self.at(place))
    }

    pub fn below(place: u32) -> u32 {
        place - FRAME_BYTES
    }

    pub fn above(place: u32, frames: u32) -> u32 {
        place + frames * FRAME_BYTES
    }

    pub fn drop_top(&mut self) {
        self.top = Self::below(self.top);
    }

    /// The old array stays mapped: this may be a signal handler, and the hook that it interrupted may be using it.
    pub fn make_room_at(&mut self, place: u32) -> Option<()> {
        const FACTOR: u32 = 4;
        if place > self.last_top {
            let old_bytes = self.last_top + FRAME_BYTES;
            let new_bytes = old_bytes.checked_mul(FACTOR)?;
            let new = sys::allocate(new_bytes as usize).ok()? as *mut Frame;
            // SAFETY: The arrays are distinct, and the new one is larger.
            unsafe { new.copy_from_nonoverlapping(self.base, (old_bytes / FRAME_BYTES) as usize) };
            (self.base, self.last_top) = (new, new_bytes - FRAME_BYTES);
        }
        Some(())
    }
}
