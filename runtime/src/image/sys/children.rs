//! Copies of the process that the program never learns of.

use super::{Result, call, syscall};

/// The system call has this number on every architecture.
pub const CLONE3: usize = 435;
/// The flag of `clone` that stops the parent until the child ends or calls `exec`.
pub const CLONE_VFORK: usize = 0x4000;

/// Like `fork`, but the child's end sends no signal, so the program's own `wait` does not see it. Nor do debuggers.
///
/// # Safety
/// The child has only this thread, and shares the process's files and shared mappings. The flags must share
/// nothing more.
pub unsafe fn fork_unseen(flags: usize) -> Result<usize> {
    const UNTRACED: usize = 0x80_0000;
    // SAFETY: Passed on to the caller.
    unsafe { syscall(call::CLONE, [UNTRACED | flags]) }
}

/// Collects such a child and returns its `rusage`, or `None` if it is still running and this is not to block.
pub fn wait_for_unseen(child: usize, blocks: bool) -> Result<Option<[u64; 18]>> {
    const OF_ANY_KIND: usize = 0x4000_0000;
    let mut usage = [0; 18];
    // SAFETY: The kernel fills the array.
    let ended = unsafe { syscall(call::WAIT, [child, 0, OF_ANY_KIND | usize::from(!blocks), &raw mut usage as usize]) };
    Ok((ended? != 0).then_some(usage))
}
