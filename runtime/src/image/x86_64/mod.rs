//! Registers, encodings and system call numbers of x86-64.

pub mod gates;
mod hooks;
mod operands;

use core::arch::{asm, naked_asm};

pub use self::operands::{Operands, ProbeWords, Top, inform_probes, needs_checks, probe_next_exit};
use super::unwind::Position;
use crate::layout::x86_64::{EXIT_CHECK, NUMBER_CARRIER, THREAD_WORD};

pub const LARGEST_PAGE: usize = 4096;
pub const O_DIRECTORY: usize = 0o200_000;
pub const O_NOFOLLOW: usize = 0o400_000;
/// How far a call moves the stack pointer.
pub const CALL_PUSH: usize = 8;
/// Where the slow path has the third and fourth arguments, in pairs of words from the first two.
pub const NEXT_SAVED_ARGUMENTS: isize = 1;
/// The registers that a perf sample takes: `rbp`, `rsp` and `rip`.
pub const SAMPLED_REGISTERS: u64 = 0b111 << 6;
/// Every kernel offers a better way to sample than to have the hooks compare the counter with a deadline.
pub const HOOKS_WATCH_COUNTER: bool = false;
/// A tick is a whole count of the clock.
pub const COUNT_SHIFT: u32 = 0;
/// The offset from `fs` of the thread id in glibc's `struct pthread`.
const THREAD_ID: u32 = 0x2d0;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub mod call {
    pub const READ: usize = 0;
    pub const CLOSE: usize = 3;
    pub const FSTAT: usize = 5;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const SIGPROCMASK: usize = 14;
    pub const IOCTL: usize = 16;
    pub const PWRITE: usize = 18;
    pub const WRITEV: usize = 20;
    pub const SCHED_YIELD: usize = 24;
    pub const MREMAP: usize = 25;
    pub const MADVISE: usize = 28;
    pub const NANOSLEEP: usize = 35;
    pub const GETPID: usize = 39;
    pub const CLONE: usize = 56;
    pub const WAIT: usize = 61;
    pub const UNAME: usize = 63;
    pub const FCNTL: usize = 72;
    pub const FLOCK: usize = 73;
    pub const GETRLIMIT: usize = 97;
    pub const GETRUSAGE: usize = 98;
    pub const GETEUID: usize = 107;
    pub const SIGTIMEDWAIT: usize = 128;
    pub const SIGALTSTACK: usize = 131;
    pub const FSTATFS: usize = 138;
    pub const PRCTL: usize = 157;
    pub const ARCH_PRCTL: usize = 158;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const GETDENTS: usize = 217;
    pub const CLOCK_GETTIME: usize = 228;
    pub const EXIT_GROUP: usize = 231;
    pub const TGKILL: usize = 234;
    pub const OPENAT: usize = 257;
    pub const MKDIRAT: usize = 258;
    pub const UNLINKAT: usize = 263;
    pub const READLINKAT: usize = 267;
    pub const FCHMODAT: usize = 268;
    pub const PERF_EVENT_OPEN: usize = 298;
    pub const PRLIMIT: usize = 302;
    pub const SECCOMP: usize = 317;
    pub const MEMFD_CREATE: usize = 319;
}

/// The address of a linker symbol, found without a relocation.
macro_rules! address_of {
    ($symbol:literal) => {{
        let address: usize;
        // SAFETY: It only computes an address.
        unsafe {
            core::arch::asm!(concat!("lea {}, [rip + ", $symbol, "]"), out(reg) address, options(pure, nomem, nostack))
        };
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
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "test rsi, rsi",
        "cmovnz rsp, rsi",
        "call {call}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        call = sym super::own_stack::call::<F>,
    )
}

/// Passes a request and its arguments to Valgrind. A processor takes the instructions for ones that do nothing.
pub fn tell_valgrind(request: &[usize; 6]) {
    // SAFETY: Valgrind reads the request, and answers in one register.
    unsafe {
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request, out("rdx") _, options(nostack));
    }
}

pub fn mode_in_stat(stat: &[u64; 18]) -> u32 {
    stat[3] as u32
}

pub fn owner_in_stat(stat: &[u64; 18]) -> u32 {
    (stat[3] >> 32) as u32
}

/// Where a perf sample was taken, from its [`SAMPLED_REGISTERS`] by index.
pub fn sampled_position(register: impl Fn(u64) -> usize) -> Position {
    Position { frame_pointer: register(0), stack_pointer: register(1), pc: register(2).saturating_add(1), link: 0 }
}

pub fn return_address(saved: usize) -> usize {
    saved
}

/// The stack pointer at which a call was made, if its return address is saved just below `above`.
pub fn stack_pointers_of_call(above: usize, _end: usize) -> impl Iterator<Item = usize> {
    core::iter::once(above)
}

/// Linux checks no program's indirect branches on x86-64.
pub fn allow_indirect_branches() -> Result<(), &'static str> {
    Ok(())
}

/// Every x86-64 processor can run the probes.
pub fn check_processor() -> Result<(), &'static str> {
    Ok(())
}

pub fn page_bytes() -> usize {
    LARGEST_PAGE
}

pub fn ticks() -> u64 {
    // SAFETY: Every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// In ticks.
pub struct Costs {
    /// What a timed probe adds to the interval around it. The rest of its work hides behind its one clock read.
    pub probe: u64,
}

impl Costs {
    pub fn time() -> Self {
        Self { probe: super::clock::typical(time_reading) }
    }
}

fn time_reading() -> u64 {
    const READS: u64 = 32;
    let start = ticks();
    (0..READS).fold(start, |_, _| ticks()).saturating_sub(start) / READS
}

fn read_control_block(offset: u32) -> usize {
    let word;
    // SAFETY: The thread has a control block, glibc's or the stand-in, and the offsets used lie inside both.
    unsafe { asm!("mov {}, fs:[{}]", out(reg) word, in(reg) offset as usize, options(nostack, readonly)) };
    word
}

fn write_control_block(offset: u32, word: usize) {
    // SAFETY: As for reading; only the two words that glibc leaves unused are written.
    unsafe { asm!("mov fs:[{}], {}", in(reg) offset as usize, in(reg) word, options(nostack)) };
}

pub fn thread_pointer() -> usize {
    read_control_block(0)
}

/// The thread id as glibc has it. It changes when a new thread reuses a stack and in a forked child.
pub fn library_thread_id() -> u32 {
    read_control_block(THREAD_ID) as u32
}

pub fn thread_word_place() -> *mut usize {
    (thread_pointer() + THREAD_WORD as usize) as *mut usize
}

pub fn thread_word() -> usize {
    read_control_block(THREAD_WORD)
}

pub fn set_thread_word(word: usize) {
    write_control_block(THREAD_WORD, word);
}

/// Gives a static program a control block for the probes that run before it sets up its own.
pub fn set_stand_in_thread_pointer() {
    const SET_FS: usize = 0x1002;
    static mut STAND_IN: [usize; 128] = [0; 128];
    // SAFETY: The program has one thread, which has run nothing yet.
    unsafe {
        STAND_IN[0] = &raw const STAND_IN as usize;
        syscall(call::ARCH_PRCTL, [SET_FS, STAND_IN[0], 0, 0, 0, 0]);
    }
}

/// # Safety
/// `N` bytes of code must be mapped at `address`.
unsafe fn code<const N: usize>(address: usize) -> [u8; N] {
    // SAFETY: Passed on to the caller.
    unsafe { *(address as *const [u8; N]) }
}

/// The number, in its module, of the function whose entry probe this is.
///
/// # Safety
/// `site` must be the return address of the `enter` hook.
pub unsafe fn entered_function(site: usize) -> u32 {
    // SAFETY: Passed on to the caller.
    u32::from_le_bytes(unsafe { code(site + NUMBER_CARRIER.len()) })
}

/// The return address of the call that a `resume` probe follows, given the hook's own.
pub fn call_before_resume_probe(site: usize) -> usize {
    const BRANCH_AND_CALL: usize = 2 + 5;
    site - BRANCH_AND_CALL - EXIT_CHECK.len()
}

/// Whether a `resume` probe will run when a function returns to this address.
///
/// # Safety
/// The program must be going to run the code there.
pub unsafe fn has_resume_probe(return_address: usize) -> bool {
    // SAFETY: The comparison stops at the first byte that differs, so it stays within one instruction.
    (0..EXIT_CHECK.len()).all(|at| unsafe { code(return_address + at) } == [EXIT_CHECK[at]])
}

/// What the call before a return address calls, if it is direct.
///
/// # Safety
/// The address must lie in or at the end of a module's region.
pub unsafe fn direct_callee(return_address: usize) -> Option<usize> {
    // SAFETY: No region starts in the first bytes of a mapping.
    let [opcode, distance @ ..] = unsafe { code::<5>(return_address - 5) };
    (opcode == 0xe8).then(|| return_address.wrapping_add_signed(i32::from_le_bytes(distance) as isize))
}

/// Whether the bytes before an address can be a call through a pointer.
///
/// # Safety
/// The address must lie in a module's region.
pub unsafe fn follows_indirect_call(address: usize) -> bool {
    const NO_BASE: u8 = 5;
    (2..=7).any(|length| {
        // SAFETY: No region starts in the first bytes of a mapping.
        let [opcode, operand, index] = unsafe { code::<3>(address - length) };
        let (mode, has_index) = (operand >> 6, operand >> 6 != 3 && operand & 7 == 4);
        let displacement = match (mode, if has_index { index } else { operand } & 7) {
            (1, _) => 1,
            (2, _) | (0, NO_BASE) => 4,
            _ => 0,
        };
        opcode == 0xff && operand >> 3 & 7 == 2 && length == 2 + usize::from(has_index) + displacement
    })
}

/// Where the jump at a function's entry leads, if there is one, as at a patched entry or a PLT entry.
///
/// # Safety
/// The program must be about to run the code at `entry`.
pub unsafe fn jump_at(mut entry: usize) -> Option<usize> {
    // SAFETY: Only bytes of the instructions that will run are read, and the slot that they will read.
    unsafe {
        if (0..4).all(|at| code::<1>(entry + at) == [ENDBR64[at]]) {
            entry += ENDBR64.len();
        }
        let relative = |end: usize| end.wrapping_add_signed(i32::from_le_bytes(code(end - 4)) as isize);
        match code(entry) {
            [0xe9] => Some(relative(entry + 5)),
            [0xeb] => Some((entry + 2).wrapping_add_signed(i8::from_le_bytes(code(entry + 1)).into())),
            [0xff] if code(entry + 1) == [0x25] => Some(*(relative(entry + 6) as *const usize)),
            _ => None,
        }
    }
}
