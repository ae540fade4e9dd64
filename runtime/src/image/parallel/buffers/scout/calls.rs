//! What becomes of a scout's system calls. A few harmless ones are made, output and sleep seem to succeed, and any
//! other ends the scout.

use super::memory::Access::{KernelRead, KernelWrite};
use super::memory::Memory;
use crate::image::arch::{self, call};

pub const WRITE: usize = 1;
const LSEEK: usize = 8;
const BRK: usize = 12;
pub const SIGACTION: usize = 13;
const IOCTL: usize = 16;
const SENDTO: usize = 44;
const FSYNC: usize = 74;
const FDATASYNC: usize = 75;
const FTRUNCATE: usize = 77;
const GETTIMEOFDAY: usize = 96;
const TIMES: usize = 100;
const CLOCK_NANOSLEEP: usize = 230;
const FSTATAT: usize = 262;
const PWRITEV: usize = 296;
const GETCPU: usize = 309;

/// What a file that the scout "creates" gets. Nothing is done to any descriptor.
const SOME_DESCRIPTOR: usize = 1000;
const NOT_IMPLEMENTED: usize = -38isize as usize;

/// The call's result, or `None` if the scout cannot go on.
pub fn answer(memory: &mut Memory, number: usize, arguments: [usize; 6]) -> Option<usize> {
    const ANONYMOUS_AND_PRIVATE: usize = 0x22;
    const FUTEX_WAKE: usize = 1;
    const WRITE_ONLY_OR_TRUNCATE: usize = 0o1001;
    let [first, second, third, fourth, ..] = arguments;
    // SAFETY: It is used for calls that change only the scout's private memory, as the program has asked.
    let make = |memory: &mut Memory| memory.unguarded(|_| unsafe { arch::syscall(number, arguments) });
    match number {
        call::NANOSLEEP | CLOCK_NANOSLEEP | call::SCHED_YIELD => Some(0),
        call::SIGPROCMASK | SIGACTION | call::SIGALTSTACK | call::MADVISE => Some(0),
        call::CLOSE | FSYNC | FDATASYNC | FTRUNCATE => Some(0),
        call::FUTEX if second & 0x7f == FUTEX_WAKE => Some(0),
        call::PERF_EVENT_OPEN => Some(NOT_IMPLEMENTED),
        LSEEK | IOCTL => {
            // The true answer might lead the program another way.
            memory.mission.targets.iter_mut().for_each(|target| target.has_gaps = true);
            Some(if number == LSEEK { 0 } else { NOT_IMPLEMENTED })
        }
        call::OPENAT if third & WRITE_ONLY_OR_TRUNCATE != 0 => Some(SOME_DESCRIPTOR),
        WRITE | call::PWRITE | SENDTO => memory.touch(second, third, KernelRead).map(|()| third),
        call::WRITEV | PWRITEV => (0..third).try_fold(0usize, |sum, index| {
            // SAFETY: The program says that the array is there. If it is not, the fault ends the scout.
            let [start, length] = memory.unguarded(|_| unsafe { *(second as *const [usize; 2]).add(index) })?;
            memory.touch(start, length, KernelRead).and(sum.checked_add(length))
        }),
        call::MUNMAP | call::MREMAP => memory.touch(first, second, KernelWrite).and_then(|()| make(memory)),
        call::MMAP if fourth & 0x33 == ANONYMOUS_AND_PRIVATE => make(memory),
        call::FSTAT | FSTATAT | BRK | call::GETPID | call::GETTID | GETCPU => make(memory),
        call::CLOCK_GETTIME | GETTIMEOFDAY | call::GETRUSAGE | TIMES => make(memory),
        _ => arguments.into_iter().try_for_each(|address| memory.touch(address, 1, KernelWrite)).and(None),
    }
}
