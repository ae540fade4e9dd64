//! A scout's registers, traps and system call numbers on x86-64.

use core::arch::{asm, global_asm};

pub mod call {
    pub use crate::image::arch::call::*;

    pub const WRITE: usize = 1;
    pub const LSEEK: usize = 8;
    pub const BRK: usize = 12;
    pub const SIGACTION: usize = 13;
    pub const SETITIMER: usize = 38;
    pub const SENDTO: usize = 44;
    pub const KILL: usize = 62;
    pub const FSYNC: usize = 74;
    pub const FDATASYNC: usize = 75;
    pub const FTRUNCATE: usize = 77;
    pub const GETTIMEOFDAY: usize = 96;
    pub const TIMES: usize = 100;
    pub const CLOCK_NANOSLEEP: usize = 230;
    pub const FSTATAT: usize = 262;
    pub const PPOLL: usize = 271;
    pub const PWRITEV: usize = 296;
    pub const GETCPU: usize = 309;
    pub const STATX: usize = 332;
}

global_asm!(
    ".text",
    ".globl instr_scout_resume, instr_scout_call, instr_scout_called",
    "instr_scout_resume: mov eax, 15",
    "instr_scout_call: syscall",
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
        asm!("call instr_scout_call", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _);
    }
    result
}

/// # Safety
/// A writable instruction must start there.
pub unsafe fn put_trap(address: usize) {
    const INT3: u8 = 0xcc;
    // SAFETY: Passed on to the caller.
    unsafe { (address as *mut u8).write_volatile(INT3) };
}

/// The start of the kernel's `ucontext`.
#[repr(C)]
pub struct Context {
    head: [usize; 5],
    registers: [usize; 23],
}

impl Context {
    const RAX: usize = 13;
    const RIP: usize = 16;
    const FLAGS: usize = 17;
    const ERROR_CODE: usize = 19;
    const FAULT_ADDRESS: usize = 22;

    pub fn pc(&mut self) -> &mut usize {
        &mut self.registers[Self::RIP]
    }

    /// Where the trap that has just been taken lies.
    pub fn trap(&self) -> usize {
        self.registers[Self::RIP].wrapping_sub(1)
    }

    /// The address, and whether it was to be written.
    pub fn fault(&self) -> Option<(usize, bool)> {
        const IS_WRITE: usize = 1 << 1;
        Some((self.registers[Self::FAULT_ADDRESS], self.registers[Self::ERROR_CODE] & IS_WRITE != 0))
    }

    /// The number and the arguments.
    pub fn system_call(&self) -> (usize, [usize; 6]) {
        /// `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9`.
        const ARGUMENTS: [usize; 6] = [8, 9, 12, 2, 0, 1];
        (self.registers[Self::RAX], ARGUMENTS.map(|index| self.registers[index]))
    }

    pub fn set_result(&mut self, result: usize) {
        self.registers[Self::RAX] = result;
    }
}

/// Runs one instruction, and then raises `SIGTRAP`.
pub struct Stepper {
    is_stepping: bool,
}

impl Stepper {
    const SINGLE_STEP: usize = 1 << 8;

    pub fn new() -> Option<Self> {
        Some(Self { is_stepping: false })
    }

    /// The instruction has faulted, perhaps not for the first time. Fails if it cannot be stepped over.
    pub fn begin(&mut self, context: &mut Context) -> Option<()> {
        context.registers[Context::FLAGS] |= Self::SINGLE_STEP;
        self.is_stepping = true;
        Some(())
    }

    /// Fails if the trap is not a step's.
    pub fn end(&mut self, context: &mut Context) -> Option<()> {
        let flags = &mut context.registers[Context::FLAGS];
        // A `popf` may have cleared the flag, or brought back the one that a step over `pushf` saved.
        let is_step = core::mem::take(&mut self.is_stepping) || *flags & Self::SINGLE_STEP != 0;
        is_step.then(|| *flags &= !Self::SINGLE_STEP)
    }
}
