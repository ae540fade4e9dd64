//! Mappings, and questions about memory that may not be mapped.

use super::{Errno, Result, call, plain, syscall};

pub const READ_WRITE: usize = 3;
pub const READ_EXECUTE: usize = 5;
pub const SHARED: usize = 1;
pub const PRIVATE: usize = 2;
pub const FIXED: usize = 0x10;
const ANONYMOUS: usize = 0x20;
const UNRESERVED_ANONYMOUS: usize = PRIVATE | ANONYMOUS | 0x4000;

/// Zeroed memory, which costs nothing until it is touched.
pub fn allocate(bytes: usize) -> Result<usize> {
    const NO_HUGE_PAGES: usize = 15;
    // SAFETY: The kernel picks an unused place, and the advice is about that place.
    unsafe {
        let start = syscall(call::MMAP, [0, bytes, READ_WRITE, UNRESERVED_ANONYMOUS, usize::MAX])?;
        let _ = syscall(call::MADVISE, [start, bytes, NO_HUGE_PAGES]);
        Ok(start)
    }
}

/// Zeroed memory that forked children share.
pub fn allocate_shared(bytes: usize) -> Result<usize> {
    // SAFETY: The kernel picks an unused place.
    unsafe { syscall(call::MMAP, [0, bytes, READ_WRITE, SHARED | ANONYMOUS, usize::MAX]) }
}

/// Zeroed memory at `address` if that is free, and elsewhere if not.
pub fn allocate_near(address: usize, bytes: usize) -> Result<usize> {
    // SAFETY: Without `FIXED`, the kernel takes only an unused place.
    unsafe { syscall(call::MMAP, [address, bytes, READ_WRITE, UNRESERVED_ANONYMOUS, usize::MAX]) }
}

/// # Safety
/// Nothing may need a right that the pages lose.
pub unsafe fn protect(start: usize, bytes: usize, protection: usize) -> Result<()> {
    // SAFETY: Passed on to the caller.
    unsafe { syscall(call::MPROTECT, [start, bytes, protection]) }.map(drop)
}

/// Puts zeroed private memory in place of whatever is mapped there.
///
/// # Safety
/// The pages must be the runtime's own, and no reference into them may be live.
pub unsafe fn replace_with_zeros(start: usize, bytes: usize) -> Result<()> {
    // SAFETY: Passed on to the caller.
    unsafe { syscall(call::MMAP, [start, bytes, READ_WRITE, UNRESERVED_ANONYMOUS | FIXED, usize::MAX]) }.map(drop)
}

const WIPE_ON_FORK: usize = 18;

/// Whether the kernel accepts the second part of [`wipe_on_fork`].
pub fn can_wipe_on_fork() -> bool {
    plain(call::MADVISE, [0, 0, WIPE_ON_FORK]).is_ok()
}

/// Zeroes the pages now, and again in every forked child. Emulators and kernels before 4.14 ignore the second part.
///
/// # Safety
/// As for [`replace_with_zeros`].
pub unsafe fn wipe_on_fork(start: usize, bytes: usize) {
    // SAFETY: Passed on to the caller.
    let _ = unsafe { replace_with_zeros(start, bytes).map(|()| syscall(call::MADVISE, [start, bytes, WIPE_ON_FORK])) };
}

/// Whether `madvise` accepts even nonsense, as qemu-user's does and no kernel's.
pub fn ignores_advice() -> bool {
    const NO_SUCH_ADVICE: usize = 0x7fff;
    plain(call::MADVISE, [0, 0, NO_SUCH_ADVICE]).is_ok()
}

/// # Safety
/// The pages must be the runtime's own, and nothing may use them again.
pub unsafe fn unmap(start: usize, bytes: usize) {
    // SAFETY: Passed on to the caller.
    let _ = unsafe { syscall(call::MUNMAP, [start, bytes]) };
}

/// Whether a word can be read without a fault.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: The kernel reads the signal set, then rejects the invalid operation.
    address != 0 && unsafe { syscall(call::SIGPROCMASK, [usize::MAX, address, 0, 8]) } != Err(Errno::BAD_ADDRESS)
}

/// False only if the address is unmapped or holds another value.
pub fn may_hold(address: usize, value: u32) -> bool {
    const COMPARE_AND_REQUEUE: usize = 4 | 128;
    // SAFETY: The kernel only compares, since it is to wake and to move no waiters.
    let compared = unsafe { syscall(call::FUTEX, [address, COMPARE_AND_REQUEUE, 0, 0, address, value as usize]) };
    !matches!(compared, Err(Errno::BUSY | Errno::BAD_ADDRESS))
}
