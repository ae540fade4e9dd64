//! What counting needs of aarch64.

use core::arch::asm;

use crate::image::thread::Thread;

pub struct ThisProcessor;

impl instr_events::Processor for ThisProcessor {
    fn counter(&self, index: u32) -> u64 {
        const LAST: u32 = 32;
        const ENTRY_BYTES: u32 = 12;
        let value;
        // SAFETY: The kernel allows the read while an event whose page says so is running, and the jump stays in the
        // table. Each counter has its own instruction; the register that selects one is the kernel's.
        unsafe {
            asm!(
                "adr {value}, 2f",
                "add {value}, {value}, {offset}",
                "br {value}",
                "2:",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
                "bti j",
                r"mrs {value}, pmevcntr\n\()_el0",
                "b 3f",
                ".endr",
                "bti j",
                "mrs {value}, pmccntr_el0",
                "b 3f",
                // The fixed instruction counter, `pmicntr_el0`.
                "bti j",
                "mrs {value}, s3_3_c9_c4_0",
                "3:",
                offset = in(reg) u64::from(index.min(LAST) * ENTRY_BYTES),
                value = out(reg) value,
                options(nostack, preserves_flags),
            );
        }
        value
    }

    fn ticks(&self) -> u64 {
        let count;
        // SAFETY: Linux lets every program read the virtual counter. The runtime's own clock is a multiple of it.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
        count
    }
}

/// Takes the slow path with nothing to do, as a module that is loaded already. That changes `thread`.
pub fn run_empty_probe(thread: &mut Thread) {
    // SAFETY: The hook changes no more than a call may.
    unsafe { asm!("mov x17, x30", "bl instr_load", in("x0") core::ptr::from_mut(thread), clobber_abi("C")) };
}
