//! Registers, encodings and system call numbers of aarch64.

mod calibration;
mod control_block;
pub mod gates;
mod hooks;
mod operands;
mod processor;

use core::arch::{asm, naked_asm};

pub use self::calibration::Costs;
pub use self::control_block::*;
pub use self::operands::{Operands, ProbeWords, Top, inform_probes, needs_checks, probe_next_exit};
pub use self::processor::{allow_indirect_branches, check_processor, page_bytes};
use super::unwind::Position;
use crate::layout::aarch64::{NUMBER, RESUME_BYTES, RESUME_START};

pub const LARGEST_PAGE: usize = 1 << 16;
pub const O_DIRECTORY: usize = 0o40_000;
pub const O_NOFOLLOW: usize = 0o100_000;
/// How far a call moves the stack pointer.
pub const CALL_PUSH: usize = 0;
/// Where the slow path has the third and fourth arguments, in pairs of words from the first two.
pub const NEXT_SAVED_ARGUMENTS: isize = -1;
/// The registers that a perf sample takes: `x29`, `x30`, `sp` and `pc`.
pub const SAMPLED_REGISTERS: u64 = 0b1111 << 29;
/// The hooks can compare the counter with a deadline, for want of any other way to sample.
pub const HOOKS_WATCH_COUNTER: bool = true;
/// The counter may run at 25 MHz, and a probe's cost must be told in fractions of that. It has at most 56 bits.
pub const COUNT_SHIFT: u32 = 6;

pub mod call {
    pub const FCNTL: usize = 25;
    pub const IOCTL: usize = 29;
    pub const FLOCK: usize = 32;
    pub const MKDIRAT: usize = 34;
    pub const UNLINKAT: usize = 35;
    pub const FSTATFS: usize = 44;
    pub const FCHMODAT: usize = 53;
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const GETDENTS: usize = 61;
    pub const READ: usize = 63;
    pub const WRITEV: usize = 66;
    pub const PWRITE: usize = 68;
    pub const READLINKAT: usize = 78;
    pub const FSTAT: usize = 80;
    pub const EXIT_GROUP: usize = 94;
    pub const FUTEX: usize = 98;
    pub const NANOSLEEP: usize = 101;
    pub const CLOCK_GETTIME: usize = 113;
    pub const SCHED_YIELD: usize = 124;
    pub const TGKILL: usize = 131;
    pub const SIGALTSTACK: usize = 132;
    pub const SIGPROCMASK: usize = 135;
    pub const SIGTIMEDWAIT: usize = 137;
    pub const UNAME: usize = 160;
    pub const GETRLIMIT: usize = 163;
    pub const GETRUSAGE: usize = 165;
    pub const PRCTL: usize = 167;
    pub const GETPID: usize = 172;
    pub const GETEUID: usize = 175;
    pub const GETTID: usize = 178;
    pub const MUNMAP: usize = 215;
    pub const MREMAP: usize = 216;
    pub const CLONE: usize = 220;
    pub const MMAP: usize = 222;
    pub const MPROTECT: usize = 226;
    pub const MADVISE: usize = 233;
    pub const PERF_EVENT_OPEN: usize = 241;
    pub const WAIT: usize = 260;
    pub const PRLIMIT: usize = 261;
    pub const SECCOMP: usize = 277;
    pub const MEMFD_CREATE: usize = 279;
}

/// The address of a linker symbol, found without a relocation.
macro_rules! address_of {
    ($symbol:literal) => {{
        let address: usize;
        // SAFETY: It only computes an address.
        unsafe { core::arch::asm!(concat!("adr {}, ", $symbol), out(reg) address, options(pure, nomem, nostack)) };
        address
    }};
}
pub(super) use address_of;

/// # Safety
/// Pointers among the arguments must be valid for what the call does with them.
pub unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: This is the kernel's calling convention; the rest is passed on to the caller.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f, options(nostack));
    }
    result
}

/// Does the work on the stack below `top`, or if that is 0 on the present one.
///
/// # Safety
/// `top` must be aligned, with enough unused room below it.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack<F: FnMut()>(work: &mut F, top: usize) {
    naked_asm!(
        ".cfi_startproc",
        // Otherwise gdb ends a backtrace where the stack pointer goes the wrong way.
        ".cfi_signal_frame",
        "stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "cmp x1, 0",
        "csel x1, x1, x29, ne",
        "mov sp, x1",
        "bl {call}",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        call = sym super::own_stack::call::<F>,
    )
}

/// Passes a request and its arguments to Valgrind. A processor takes the instructions for ones that do nothing.
pub fn tell_valgrind(request: &[usize; 6]) {
    // SAFETY: Valgrind reads the request, and answers in one register.
    unsafe {
        asm!("ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61", "orr x10, x10, x10",
            in("x4") request, out("x3") _, options(nostack));
    }
}

pub fn mode_in_stat(stat: &[u64; 18]) -> u32 {
    stat[2] as u32
}

pub fn owner_in_stat(stat: &[u64; 18]) -> u32 {
    stat[3] as u32
}

/// Where a perf sample was taken, from its [`SAMPLED_REGISTERS`] by index.
pub fn sampled_position(register: impl Fn(u64) -> usize) -> Position {
    let link = return_address(register(1));
    Position { frame_pointer: register(0), link, stack_pointer: register(2), pc: register(3).saturating_add(1) }
}

/// A saved return address without its signature.
pub fn return_address(mut saved: usize) -> usize {
    // SAFETY: This is `xpaclri`, which changes only `x30`, and does nothing on a processor that signs nothing.
    unsafe { asm!("hint 7", inout("x30") saved, options(pure, nomem, nostack, preserves_flags)) };
    saved
}

/// The stack pointers below `end` at which a call may have been made, if its return address is saved below `above`.
pub fn stack_pointers_of_call(above: usize, end: usize) -> impl Iterator<Item = usize> {
    // The callee saves it wherever in its frame it likes.
    (above.next_multiple_of(16)..=end).step_by(16)
}

pub fn ticks() -> u64 {
    let count: u64;
    // SAFETY: Linux lets every program read the virtual counter.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count << COUNT_SHIFT
}

/// # Safety
/// Code must be mapped at `address`.
unsafe fn instruction(address: usize) -> u32 {
    // SAFETY: Passed on to the caller.
    unsafe { (address as *const u32).read_unaligned() }
}

/// The number, in its module, of the function whose entry probe this is.
///
/// # Safety
/// `site` must be the return address of the `enter` hook.
pub unsafe fn entered_function(site: usize) -> u32 {
    // SAFETY: Passed on to the caller.
    unsafe { instruction(site + NUMBER as usize) }
}

/// The return address of the call that a `resume` probe follows, given the hook's own.
pub fn call_before_resume_probe(site: usize) -> usize {
    site - RESUME_BYTES as usize
}

/// Whether a `resume` probe will run when a function returns to this address.
///
/// # Safety
/// The program must be going to run the code there.
pub unsafe fn has_resume_probe(return_address: usize) -> bool {
    // SAFETY: The second instruction is read only if the first is one that goes on to it.
    let holds = |index: usize| unsafe { instruction(return_address + 4 * index) } == RESUME_START[index];
    holds(0) && holds(1)
}

const BRANCH_OPCODE: u32 = 0xfc00_0000;

fn branch_target(address: usize, branch: u32) -> usize {
    address.wrapping_add_signed(((branch << 6) as i32 >> 4) as isize)
}

/// What the call before a return address calls, if it is direct.
///
/// # Safety
/// The address must lie in or at the end of a module's region.
pub unsafe fn direct_callee(return_address: usize) -> Option<usize> {
    const BL: u32 = 0x9400_0000;
    // SAFETY: No region starts in the first bytes of a mapping.
    let call = unsafe { instruction(return_address - 4) };
    (call & BRANCH_OPCODE == BL).then(|| branch_target(return_address - 4, call))
}

/// Whether the instruction before an address is a call through a pointer, authenticated or not.
///
/// # Safety
/// As for [`direct_callee`].
pub unsafe fn follows_indirect_call(address: usize) -> bool {
    const BLR: u32 = 0xd63f_0000;
    const BLR_OPCODE: u32 = 0xfeff_f000;
    // SAFETY: No region starts in the first bytes of a mapping.
    (unsafe { instruction(address - 4) }) & BLR_OPCODE == BLR
}

/// Where the jump at a function's entry leads, if there is one, as at a patched entry, a veneer or a PLT entry.
///
/// # Safety
/// The program must be about to run the code at `entry`.
pub unsafe fn jump_at(mut entry: usize) -> Option<usize> {
    const BTI_C: u32 = 0xd503_245f;
    const B: u32 = 0x1400_0000;
    const ADRP_X16: u32 = 0x9000_0010;
    const ADD_X16_X16: u32 = 0x9100_0210;
    const LDR_X17_X16: u32 = 0xf940_0211;
    const BR_X16: u32 = 0xd61f_0200;
    // SAFETY: Only the instructions that will run are read, and the slot that they will read.
    unsafe {
        if instruction(entry) == BTI_C {
            entry += 4;
        }
        let first = instruction(entry);
        if first & BRANCH_OPCODE == B {
            return Some(branch_target(entry, first));
        }
        if first & 0x9f00_001f != ADRP_X16 {
            return None;
        }
        let pages = ((first << 8) as i32 >> 13 << 2 | (first >> 29 & 3) as i32) as isize;
        let page = (entry & !0xfff).wrapping_add_signed(pages << 12);
        let second = instruction(entry + 4);
        let offset = (second >> 10 & 0xfff) as usize;
        match second & !(0xfff << 10) {
            ADD_X16_X16 if instruction(entry + 8) == BR_X16 => Some(page + offset),
            LDR_X17_X16 => Some(*((page + 8 * offset) as *const usize)),
            _ => None,
        }
    }
}
