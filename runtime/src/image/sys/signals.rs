//! Keeps the program's signals and the runtime out of each other's way.

use core::mem::ManuallyDrop;

use super::{Errno, File, Identity, arch, call, filled, syscall};

/// The alternate signal stack, if the stack pointer is on it.
pub fn signal_stack_at(stack_pointer: usize) -> Option<core::ops::Range<usize>> {
    let [start, _, size] = filled(call::SIGALTSTACK, Some(0)).ok()?;
    Some(start as usize..(start + size) as usize).filter(|stack| stack.contains(&stack_pointer))
}

/// Holds back the program's signal handlers, whose probes would find the runtime's state half changed.
pub struct SignalsBlocked(Option<u64>);

impl SignalsBlocked {
    const BLOCK: usize = 0;
    const SET: usize = 2;

    pub fn new() -> Self {
        // A blocked fault kills the process, and a program may handle its own stack overflow or seccomp trap.
        const FAULTS: u64 = 1 << (11 - 1) | 1 << (31 - 1);
        let (blocked, mut before) = (!FAULTS, 0);
        // SAFETY: Both sets are one word, as the last argument says.
        let done =
            unsafe { syscall(call::SIGPROCMASK, [Self::BLOCK, &raw const blocked as _, &raw mut before as _, 8]) };
        Self(done.ok().map(|_| before))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            // SAFETY: As in `new`. It goes past a sandbox that has been announced since, but is not yet in force.
            unsafe { arch::syscall(call::SIGPROCMASK, [Self::SET, &raw const *before as _, 0, 8, 0, 0]) };
        }
    }
}

/// The file that standard error was at the start. A program that closes it may get its number for a data file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ErrorStream(Option<Identity>);

impl ErrorStream {
    pub fn present() -> Self {
        Self(ManuallyDrop::new(File(2)).identity().ok())
    }

    pub fn warn(self, message: &str) {
        if self.0.is_some() && self == Self::present() {
            warn(message);
        }
    }
}

/// Prints the one line that a measured program may print. Once the program runs, use [`ErrorStream`].
pub fn warn(message: &str) {
    let parts = ["instr: ", message, "\n"].map(|part| [part.as_ptr() as usize, part.len()]);
    let _signals = SignalsBlocked::new();
    // SAFETY: The vectors describe live strings.
    let raised: u64 = match unsafe { syscall(call::WRITEV, [2, parts.as_ptr() as usize, parts.len()]) } {
        Err(Errno::BROKEN_PIPE) => 1 << (13 - 1),
        Err(Errno::TOO_LARGE) => 1 << (25 - 1),
        _ => return,
    };
    // SAFETY: The kernel reads the set and the time. Left pending, SIGPIPE or SIGXFSZ would kill the program.
    let _ = unsafe { syscall(call::SIGTIMEDWAIT, [&raw const raised as _, 0, [0u64; 2].as_ptr() as _, 8]) };
}
