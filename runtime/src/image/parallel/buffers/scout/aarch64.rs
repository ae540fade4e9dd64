//! A scout's registers, traps and system call numbers on aarch64.

use core::arch::{asm, global_asm};

use crate::image::sys;

pub mod call {
    pub use crate::image::arch::call::*;

    pub const FTRUNCATE: usize = 46;
    pub const LSEEK: usize = 62;
    pub const WRITE: usize = 64;
    pub const PWRITEV: usize = 70;
    pub const PPOLL: usize = 73;
    pub const FSTATAT: usize = 79;
    pub const FSYNC: usize = 82;
    pub const FDATASYNC: usize = 83;
    pub const SETITIMER: usize = 103;
    pub const CLOCK_NANOSLEEP: usize = 115;
    pub const KILL: usize = 129;
    pub const SIGACTION: usize = 134;
    pub const TIMES: usize = 153;
    pub const GETCPU: usize = 168;
    pub const GETTIMEOFDAY: usize = 169;
    pub const SENDTO: usize = 206;
    pub const BRK: usize = 214;
    pub const STATX: usize = 291;
}

global_asm!(
    ".text",
    ".p2align 2",
    ".globl instr_scout_resume, instr_scout_call, instr_scout_called",
    "instr_scout_resume: mov x8, 139",
    "instr_scout_call: svc 0",
    "instr_scout_called: ret",
);

/// Makes a system call from the one place that the scout's filter lets through.
///
/// # Safety
/// Pointers among the arguments must be valid for what the call does with them.
pub unsafe fn permitted_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: This is the kernel's calling convention; the rest is passed on to the caller.
    unsafe {
        asm!("bl instr_scout_call", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f, out("x30") _);
    }
    result
}

/// # Safety
/// The address must be that of a writable instruction.
unsafe fn put_instruction(address: usize, instruction: u32) {
    // SAFETY: Passed on to the caller. Linux lets every program clean and invalidate the caches.
    unsafe {
        (address as *mut u32).write_volatile(instruction);
        asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address, options(nostack));
    }
}

/// # Safety
/// A writable instruction must start there.
pub unsafe fn put_trap(address: usize) {
    const BRK: u32 = 0xd420_0000;
    // SAFETY: Passed on to the caller.
    unsafe { put_instruction(address, BRK) };
}

/// The start of the kernel's `ucontext`.
#[repr(C)]
pub struct Context {
    head: [usize; 22],
    fault_address: usize,
    registers: [usize; 31],
    stack_pointer: usize,
    pc: usize,
    state: [usize; 2],
    /// Each starts with a word that has its kind and, above that, its size.
    records: [usize; 512],
}

impl Context {
    pub fn pc(&mut self) -> &mut usize {
        &mut self.pc
    }

    /// Where the trap that has just been taken lies.
    pub fn trap(&self) -> usize {
        self.pc
    }

    /// The address, and whether it was to be written.
    pub fn fault(&self) -> Option<(usize, bool)> {
        const SYNDROME: u32 = 0x4553_5201;
        const IS_WRITE: usize = 1 << 6;
        const TAG: usize = 0xff << 56;
        let next = |&at: &usize| Some(at + (self.records.get(at)? >> 32) / size_of::<usize>()).filter(|&it| it > at);
        let mut starts = core::iter::successors(Some(0), next);
        let start = starts.find(|&at| self.records.get(at).is_some_and(|&head| head as u32 == SYNDROME))?;
        Some((self.fault_address & !TAG, self.records.get(start + 1)? & IS_WRITE != 0))
    }

    /// The number and the arguments.
    pub fn system_call(&self) -> (usize, [usize; 6]) {
        (self.registers[8] as u32 as usize, core::array::from_fn(|index| self.registers[index]))
    }

    pub fn set_result(&mut self, result: usize) {
        self.registers[0] = result;
    }
}

/// Runs one instruction, and then raises `SIGTRAP`. No process can single-step itself here, so a copy of the
/// instruction runs in front of a trap.
pub struct Stepper {
    copy: usize,
    original: usize,
}

impl Stepper {
    const BYTES: usize = size_of::<u32>();

    pub fn new() -> Option<Self> {
        let copy = sys::allocate(2 * Self::BYTES).ok()?;
        // SAFETY: The page is fresh.
        unsafe {
            sys::protect(copy, 2 * Self::BYTES, sys::READ_WRITE | sys::READ_EXECUTE).ok()?;
            put_trap(copy + Self::BYTES);
        }
        Some(Self { copy, original: 0 })
    }

    /// The instruction has faulted, perhaps not for the first time. Fails if it cannot be stepped over.
    pub fn begin(&mut self, context: &mut Context) -> Option<()> {
        /// Masks and values. A literal's address depends on the instruction's; a trap between an exclusive load and
        /// its store makes the pair repeat for ever; and one `cpy` or `set` covers any number of bytes.
        const UNSTEPPABLE: [(u32, u32); 4] = [
            (0x3b00_0000, 0x1800_0000), // ldr (literal)
            (0x3fa0_0000, 0x0800_0000), // ldxr, stxr
            (0xbfa0_0000, 0x8820_0000), // ldxp, stxp
            (0x3b20_0c00, 0x1900_0400), // cpy, set
        ];
        if context.pc == self.copy {
            return Some(());
        }
        // SAFETY: If the fault was in fetching it, the same fault ends the scout here.
        let instruction = unsafe { *(context.pc as *const u32) };
        UNSTEPPABLE.iter().all(|&(mask, value)| instruction & mask != value).then_some(())?;
        // SAFETY: The page is the stepper's own.
        unsafe { put_instruction(self.copy, instruction) };
        self.original = core::mem::replace(&mut context.pc, self.copy);
        Some(())
    }

    /// Fails if the trap is not a step's.
    pub fn end(&mut self, context: &mut Context) -> Option<()> {
        (context.pc == self.copy + Self::BYTES).then(|| context.pc = self.original + Self::BYTES)
    }
}
