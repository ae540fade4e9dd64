//! The system calls that an inherited seccomp filter punishes with death.
//!
//! A process cannot read its own filter. So a child, which has the same, tries each call that the runtime may make and
//! that is not needed to get this far. Those that kill it fail from then on, without being made.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::arch::{self, call};
use super::sys;

/// With every argument at its largest, none of these does anything.
#[rustfmt::skip]
const TRIED: [usize; 31] = {
    use call::*;
    [
        PRCTL, PERF_EVENT_OPEN, MEMFD_CREATE, MREMAP, MKDIRAT, UNLINKAT, READLINKAT, GETDENTS, FSTATFS, FLOCK, FCNTL,
        IOCTL, PWRITE, WRITEV, UNAME, GETEUID, GETTID, TGKILL, GETRLIMIT, GETRUSAGE, SIGALTSTACK, SIGTIMEDWAIT, FUTEX,
        NANOSLEEP, SCHED_YIELD, CLOCK_GETTIME, GETPID, FSTAT, FCHMODAT, WAIT, MADVISE,
    ]
};

/// Nothing can be recorded without these.
const NEEDED: [usize; 8] = {
    use call::*;
    [GETPID, GETTID, CLOCK_GETTIME, MKDIRAT, READLINKAT, GETDENTS, FSTAT, PWRITE]
};

/// A bit for each call in [`TRIED`].
#[derive(Clone, Copy)]
pub struct Forbidden(u64);

/// Each module has a copy. It needs memory in order to learn the truth, and until then gives no advice about that.
static FORBIDDEN: AtomicU64 = AtomicU64::new(1 << (TRIED.len() - 1));
const _: () = assert!(TRIED[TRIED.len() - 1] == call::MADVISE);

#[inline]
pub fn contains(number: usize) -> bool {
    let bits = FORBIDDEN.load(Relaxed);
    bits != 0 && TRIED.iter().position(|&tried| tried == number).is_some_and(|index| bits >> index & 1 != 0)
}

impl Forbidden {
    /// Finds them and obeys. Fails with the line to print if recording is impossible.
    pub fn find() -> Result<Self, &'static str> {
        let status = sys::read_file(b"/proc/self/status").unwrap_or_default();
        let has_filter = status.split(|&byte| byte == b'\n').any(|line| line == b"Seccomp:\t2");
        let (found, children) = has_filter.then(try_all).flatten().unwrap_or((Self(0), Vec::new()));
        found.obey();
        children.into_iter().for_each(reap);
        // A filter may also make these fail, and their callers expect no error.
        let fails = || [sys::pid().into(), sys::tid().into(), sys::nanoseconds(sys::Clock::Monotonic)].contains(&0u64);
        if has_filter && (NEEDED.into_iter().any(contains) || fails()) {
            return Err("cannot record: a seccomp filter forbids a system call that recording needs");
        }
        Ok(found)
    }

    pub fn obey(self) {
        FORBIDDEN.store(self.0, Relaxed);
    }
}

fn reap(child: usize) {
    let _ = sys::wait_for_unseen(child, true);
}

/// Also returns the children that it made, which have ended.
fn try_all() -> Option<(Forbidden, Vec<usize>)> {
    const BYTES: usize = size_of::<AtomicUsize>();
    // SAFETY: The page is fresh, and zeros are a valid count.
    let survived = unsafe { AtomicUsize::from_ptr(sys::allocate_shared(BYTES).ok()? as *mut usize) };
    let (mut forbidden, mut children) = (0, Vec::new());
    while survived.load(Relaxed) < TRIED.len() {
        // SAFETY: The child only tries calls that do nothing.
        match unsafe { sys::fork_unseen(sys::CLONE_VFORK) } {
            Ok(0) => try_rest(survived),
            Ok(child) => children.push(child),
            Err(_) => break,
        }
        forbidden |= 1 << survived.fetch_add(1, Relaxed);
    }
    // SAFETY: The children are gone, and the count is not used again.
    unsafe { sys::unmap(survived.as_ptr() as usize, BYTES) };
    Some((Forbidden(forbidden & ((1 << TRIED.len()) - 1)), children))
}

fn try_rest(survived: &AtomicUsize) -> ! {
    const PR_SET_DUMPABLE: usize = 4;
    const SIG_BLOCK: usize = 0;
    let first = survived.load(Relaxed);
    // SAFETY: Only this child is affected, and the calls in the list refuse their arguments or have none.
    unsafe {
        // A filter that traps must not run the program's handler, and no death may leave a core file.
        arch::syscall(call::SIGPROCMASK, [SIG_BLOCK, core::ptr::from_ref(&u64::MAX) as usize, 0, 8, 0, 0]);
        let _ = sys::swap_limits(sys::Limit::Core, Some([0, 0]));
        for (index, &number) in TRIED.iter().enumerate().skip(first) {
            let arguments = if number == call::PRCTL { [PR_SET_DUMPABLE, 0, 0, 0, 0, 0] } else { [usize::MAX; 6] };
            arch::syscall(number, arguments);
            survived.store(index + 1, Relaxed);
        }
    }
    sys::exit(0)
}
