//! The stacks that the slow path runs on. A fiber's or a signal handler's may have no room for it.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{arch, sys};

pub struct OwnStack {
    top: usize,
    is_in_use: AtomicBool,
}

impl OwnStack {
    /// Several times what the slow path needs. Only what it uses takes memory.
    pub const BYTES: usize = 40 << 10;

    pub fn new() -> sys::Result<Self> {
        // SAFETY: The memory is fresh, and never freed.
        sys::allocate(Self::BYTES).map(|start| unsafe { Self::below(start + Self::BYTES) })
    }

    /// # Safety
    /// `top` must be aligned, and nothing else may ever use the [`Self::BYTES`] below it.
    pub unsafe fn below(top: usize) -> Self {
        // Memcheck would take the move for a huge frame, and all memory in between for a part of that.
        const REGISTER_STACK: usize = 0x1501;
        arch::tell_valgrind(&[REGISTER_STACK, top - Self::BYTES, top, 0, 0, 0]);
        Self { top, is_in_use: AtomicBool::new(false) }
    }

    /// Does the work here, or on the present stack if this one is in use. That takes about as many instructions, as a
    /// [rehearsal](super::counters) needs. Signals must be blocked: the kernel finds a handler's place by the stack
    /// pointer.
    #[inline]
    pub fn run(&self, mut work: impl FnMut()) {
        let was_in_use = self.is_in_use.swap(true, Acquire);
        // SAFETY: Nobody else has the stack.
        unsafe { arch::call_on_stack(&mut work, if was_in_use { 0 } else { self.top }) };
        if !was_in_use {
            self.is_in_use.store(false, Release);
        }
    }
}

/// Touches the program's stack as deep as the way to an [`OwnStack`] goes. If it overflows, it does so here, before
/// signals are blocked: the program's handler may never return.
#[inline(never)]
pub fn probe_way() {
    let mut room = core::mem::MaybeUninit::<[u8; 128]>::uninit();
    // SAFETY: It is a local.
    unsafe { core::hint::black_box(room.as_mut_ptr()).cast::<u8>().write_volatile(0) };
}

/// What [`arch::call_on_stack`] calls.
pub extern "C" fn call<F: FnMut()>(work: &mut F) {
    work();
}
