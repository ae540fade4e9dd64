//! A *scout* is a forked copy of the process that runs ahead to the next call of MPI, to see which byte of a buffer
//! the program will touch first. The process waits for it, and then puts a watchpoint on that word.
//!
//! Only page protection sees a whole buffer. In the program itself it would make system calls fail, and MPI's copies
//! between processes too. A scout can afford it, since nothing that it does has any effect.

mod calls;
mod life;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;
mod memory;
mod team;

pub use self::team::OpenMp;
use super::Buffer;
use crate::image::sys::{self, Clock};
use crate::layout::trace::WATCH_SLOTS;

/// What a scout looks at for one watch.
#[derive(Clone, Copy, Default)]
pub struct Target {
    pub is_wanted: bool,
    /// What it guards. With none it is a *lookout*, which goes all the way to see whether there are dealings.
    pub buffer: Option<Buffer>,
    /// The first of the buffer's bytes that was accessed.
    pub touched: Option<usize>,
    /// It was a system call that did so.
    pub by_kernel: bool,
    /// An earlier access may have been missed, such as another thread's.
    pub has_gaps: bool,
    /// So may one in a page that was left open, since other data in it is used too often.
    pub has_busy_pages: bool,
    /// Before that, the program uses a file or memory that other ranks may use too.
    pub has_dealings: bool,
}

/// What a scout is to do, and what it has found.
#[derive(Clone, Default)]
pub struct Mission {
    pub targets: [Target; WATCH_SLOTS],
    /// Of processor time.
    pub limit_ns: u64,
    pub used_ns: u64,
    /// Those that the program itself blocks.
    pub blocked_signals: u64,
    /// An address in the process's profile, which is shared memory but no other rank's.
    pub profile: usize,
    pub openmp: Option<OpenMp>,
    /// The process has other threads that run measured code.
    pub has_company: bool,
    /// It got as far as the next call.
    pub has_arrived: bool,
}

/// Where [`Mission::send`] returns.
pub enum Side {
    /// In the process, once the scout is gone.
    Home,
    /// In the scout, which is to go on as the program, and to [`Mission::arrive`].
    Scout(&'static mut Mission),
}

impl Mission {
    /// Signals must be blocked. `disguise` prepares the scout's runtime for going on. Fails where there are no scouts.
    pub fn send(&mut self, disguise: impl FnOnce()) -> Option<Side> {
        let began_ns = sys::nanoseconds(Clock::ThreadCpu);
        let side = life::fork_scout(self, disguise);
        if let Some(Side::Home) = side {
            self.used_ns += sys::nanoseconds(Clock::ThreadCpu) - began_ns;
        }
        side
    }

    pub fn arrive(&mut self) -> ! {
        // SAFETY: It is a reference. The write is volatile because only another process reads it.
        unsafe { core::ptr::write_volatile(&raw mut self.has_arrived, true) };
        sys::exit(0)
    }

    /// The targets that are still being looked at.
    fn open_targets(&mut self) -> impl Iterator<Item = &mut Target> {
        self.targets.iter_mut().filter(|target| target.is_wanted && target.touched.is_none())
    }

    fn note_gaps(&mut self) {
        self.open_targets().for_each(|target| target.has_gaps = true);
    }

    fn note_dealings(&mut self) {
        self.open_targets().for_each(|target| target.has_dealings = true);
    }
}
