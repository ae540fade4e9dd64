//! What becomes of a scout's system calls. A few harmless ones are made, output and sleep seem to succeed, and any
//! other ends the scout.

use super::machine::{call::*, permitted_call};
use super::memory::Access::{KernelRead, KernelWrite};
use super::memory::Memory;
use crate::image::{arch, sys};

/// What a file that the scout "creates" gets. Nothing is done to any descriptor.
const SOME_DESCRIPTOR: usize = 1000;
const NOT_IMPLEMENTED: usize = -38isize as usize;
const ANONYMOUS_AND_PRIVATE: usize = 0x22;

/// From here on a system call raises `SIGSYS` instead of being made, unless it is [`permitted`] or only the handler
/// needs it.
pub fn catch_all() -> Option<()> {
    #[repr(C)]
    struct Instruction(u16, u8, u8, u32);
    const LOAD: u16 = 0x20;
    const SKIP_IF_EQUAL_OR_ELSE: u16 = 0x15;
    const RETURN: u16 = 0x06;
    const NUMBER: u32 = 0;
    const PC: u32 = 8;
    const TRAP: u32 = 0x0003_0000;
    const ALLOW: u32 = 0x7fff_0000;
    const ADD_FILTER: usize = 1;
    const WITHOUT_SLOWING_SPECULATION: usize = 1 << 2;
    let place = arch::address_of!("instr_scout_called");
    let filter = [
        Instruction(LOAD, 0, 0, NUMBER),
        Instruction(SKIP_IF_EQUAL_OR_ELSE, 5, 0, EXIT_GROUP as u32),
        Instruction(SKIP_IF_EQUAL_OR_ELSE, 4, 0, GETRUSAGE as u32),
        Instruction(LOAD, 0, 0, PC),
        Instruction(SKIP_IF_EQUAL_OR_ELSE, 0, 3, place as u32),
        Instruction(LOAD, 0, 0, PC + 4),
        Instruction(SKIP_IF_EQUAL_OR_ELSE, 0, 1, (place >> 32) as u32),
        Instruction(RETURN, 0, 0, ALLOW),
        Instruction(RETURN, 0, 0, TRAP),
    ];
    let program = [filter.len(), filter.as_ptr() as usize];
    // SAFETY: The kernel reads the program.
    unsafe { sys::syscall(SECCOMP, [ADD_FILTER, WITHOUT_SLOWING_SPECULATION, &raw const program as _]) }.ok().map(drop)
}

/// Makes a system call for the scout itself. `None` if it fails.
///
/// # Safety
/// Pointers among the arguments must be valid for what the call does with them.
pub unsafe fn permitted<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    // SAFETY: Passed on to the caller.
    let result = unsafe { permitted_call(number, core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0))) };
    (result as isize >= 0).then_some(result)
}

/// Whether another rank could notice the call, or decide its outcome. Then a message may be what puts them in order.
pub fn deals_with_others(number: usize, [first, _, _, fourth, ..]: [usize; 6]) -> bool {
    match number {
        NANOSLEEP | CLOCK_NANOSLEEP | SCHED_YIELD | CLOCK_GETTIME | GETTIMEOFDAY | TIMES => false,
        SIGPROCMASK | SIGACTION | SIGALTSTACK | GETPID | GETTID | GETCPU | FUTEX | CLONE | sys::CLONE3 => false,
        BRK | MUNMAP | MREMAP | MPROTECT | MADVISE => false,
        MMAP => fourth & ANONYMOUS_AND_PRIVATE != ANONYMOUS_AND_PRIVATE,
        WRITE | WRITEV | PWRITE | PWRITEV | LSEEK | FSTAT | FSTATAT | FTRUNCATE | CLOSE => !is_temporary(first),
        _ => true,
    }
}

/// No other rank can open a file that has no name.
fn is_temporary(descriptor: usize) -> bool {
    const EMPTY_PATH: usize = 0x1000;
    const LINKS: usize = 4;
    let mut status = [0u32; 64];
    // SAFETY: The kernel reads the empty name, and fills the array.
    let known = unsafe { permitted(STATX, [descriptor, c"".as_ptr() as _, EMPTY_PATH, LINKS, &raw mut status as _]) };
    let [_, _, _, _, links, ..] = status;
    known.is_some() && links == 0
}

/// The call's result, or `None` if the scout cannot go on.
pub fn answer(memory: &mut Memory, number: usize, arguments: [usize; 6]) -> Option<usize> {
    const FUTEX_WAKE: usize = 1;
    const WRITE_ONLY_OR_TRUNCATE: usize = 0o1001;
    let [first, second, third, fourth, ..] = arguments;
    // SAFETY: It is used for calls that change only the scout's private memory, as the program has asked.
    let make = |memory: &mut Memory| memory.unguarded(|_| unsafe { permitted_call(number, arguments) });
    match number {
        NANOSLEEP | CLOCK_NANOSLEEP | SCHED_YIELD => Some(0),
        SIGPROCMASK | SIGACTION | SIGALTSTACK | MADVISE => Some(0),
        CLOSE | FSYNC | FDATASYNC | FTRUNCATE => Some(0),
        FUTEX if second & 0x7f == FUTEX_WAKE => {
            if memory.mission.has_company {
                memory.mission.note_gaps();
            }
            Some(0)
        }
        PERF_EVENT_OPEN => Some(NOT_IMPLEMENTED),
        LSEEK | IOCTL => {
            // The true answer might lead the program another way.
            memory.mission.note_gaps();
            Some(if number == LSEEK { 0 } else { NOT_IMPLEMENTED })
        }
        OPENAT if third & WRITE_ONLY_OR_TRUNCATE != 0 => Some(SOME_DESCRIPTOR),
        WRITE | PWRITE | SENDTO => memory.touch(second, third, KernelRead).map(|()| third),
        WRITEV | PWRITEV => (0..third).try_fold(0usize, |sum, index| {
            // SAFETY: The program says that the array is there. If it is not, the fault ends the scout.
            let [start, length] = memory.unguarded(|_| unsafe { *(second as *const [usize; 2]).add(index) })?;
            memory.touch(start, length, KernelRead).and(sum.checked_add(length))
        }),
        MUNMAP | MREMAP => memory.touch(first, second, KernelWrite).and_then(|()| make(memory)),
        MMAP if fourth & 0x33 == ANONYMOUS_AND_PRIVATE => make(memory),
        FSTAT | FSTATAT | BRK | GETPID | GETTID | GETCPU | CLOCK_GETTIME | GETTIMEOFDAY | TIMES => make(memory),
        _ => arguments.into_iter().try_for_each(|address| memory.touch(address, 1, KernelWrite)).and(None),
    }
}
