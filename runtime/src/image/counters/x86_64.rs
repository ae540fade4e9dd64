//! What counting needs of x86-64.

use core::arch::asm;

use crate::image::thread::Thread;

pub struct ThisProcessor;

impl instr_events::Processor for ThisProcessor {
    fn counter(&self, index: u32) -> u64 {
        let (low, high): (u32, u32);
        // SAFETY: The kernel allows the instruction while an event whose page says so is mapped.
        unsafe { asm!("rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack, preserves_flags)) };
        u64::from(high) << 32 | u64::from(low)
    }

    fn ticks(&self) -> u64 {
        crate::image::arch::ticks()
    }
}

/// Takes the slow path with nothing to do, as a module that is loaded already. That changes `thread`.
pub fn run_empty_probe(thread: &mut Thread) {
    // SAFETY: The hook keeps every register. Without `nostack`, the compiler keeps nothing below the stack pointer.
    unsafe { asm!("call instr_load", in("rax") core::ptr::from_mut(thread)) };
}
