//! Children that `clone` makes with their parent's memory and thread control block, and that run beside it.
//!
//! Such a *lodger* finds the word of its parent, the *host*, and no probe can tell the two apart. So while a lodger
//! runs measured code, the word leads to a *decoy*: a state that sends every probe to the slow path, which asks the
//! kernel who is running. Zero would not do, since the other task may be between two reads of the word.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::sys::{Errno, File};
use super::thread::Thread;
use super::{arch, sys};

/// How long after a lodger's last probe the host takes the fast path again. Whether the lodger has ended, called
/// `exec` or gone to sleep, it should not slow the host for good.
const QUIET_NS: u64 = 250_000_000;

#[derive(Default)]
pub struct Lodging {
    /// Set in a host, in its lodgers and in the decoy itself.
    decoy: Option<*mut Thread>,
    is_lodger: bool,
    /// In the decoy, when a lodger was last expected or seen.
    last_seen: AtomicU64,
}

impl Lodging {
    pub fn is_shared(&self) -> bool {
        self.decoy.is_some()
    }

    pub fn is_lodger(&self) -> bool {
        self.is_lodger
    }

    /// What a thread starts with, given the state that its control block's word leads to.
    pub fn inherited_from(found: Option<&Thread>) -> Self {
        let decoy = found.and_then(|thread| thread.lodging.decoy);
        let is_lodger = |host: &Thread| ![arch::library_thread_id(), host.process.header().pid].contains(&sys::tid());
        Self { decoy, is_lodger: decoy.is_some() && found.is_some_and(is_lodger), ..Self::default() }
    }

    /// What the running thread's state is filed under.
    pub fn control_block(&self, tid: u32) -> usize {
        match () {
            _ if self.is_lodger => tid as usize * size_of::<usize>(),
            // A static program's first thread changes its control block as it starts.
            _ if tid == sys::pid() => 0,
            _ => arch::thread_pointer(),
        }
    }
}

/// Whether a task has ended, even if nobody has waited for it yet. It does not allocate.
pub fn has_died(mut tid: u32) -> bool {
    let mut path = *b"/proc////////////exe\0";
    for digit in path[6..16].iter_mut().rev() {
        (*digit, tid) = (if tid == 0 { b'/' } else { b'0' + (tid % 10) as u8 }, tid / 10);
    }
    File::open_terminated(&path, sys::PATH_ONLY).err() == Some(Errno::MISSING)
}

impl Thread {
    /// From now on the slow path asks who is running. A lodger soon gets there, since its stack is unfamiliar.
    pub fn allow_for_lodgers(&mut self) -> Option<()> {
        self.process.has_lodgers.store(true, Relaxed);
        // In a sandbox nothing can be claimed, and a signal handler could find the lock held.
        if !self.process.sandbox.is_on() {
            self.process.lock().store.claim_ahead();
        }
        if self.lodging.decoy.is_none() {
            let decoy = self.process.lock().threads.make(self.process)?;
            // The hooks always find news.
            (decoy.sampler.news, decoy.sampler.seen) = (decoy.lodging.last_seen.as_ptr(), u64::MAX);
            decoy.lodging.decoy = Some(decoy);
            self.lodging.decoy = Some(decoy);
        }
        Some(())
    }

    /// The thread is about to make a lodger.
    pub fn expect_lodger(&mut self) -> Option<()> {
        self.allow_for_lodgers()?;
        self.decoy()?.lodging.last_seen.store(arch::ticks(), Relaxed);
        self.publish();
        Some(())
    }

    /// The running thread's state, where its word leads to this one, which is shared.
    #[cold]
    #[inline(never)]
    pub fn find_own_state(&self) -> Option<&'static mut Self> {
        self.process.threads_unlocked().find(Lodging::inherited_from(Some(self)).control_block(sys::tid()))
    }

    /// The decoy, if probes are to find that in place of this thread.
    pub fn decoy_to_publish(&self) -> Option<&'static mut Self> {
        let decoy = self.decoy()?;
        let (now, last_seen) = (arch::ticks(), &decoy.lodging.last_seen);
        if self.lodging.is_lodger {
            last_seen.store(now, Relaxed);
        }
        let is_quiet = now.saturating_sub(last_seen.load(Relaxed)) > self.process.calibration.ticks_in(QUIET_NS);
        // In a sandbox the kernel cannot be asked, and the slow path lets one task in at a time.
        (self.lodging.is_lodger || !is_quiet || self.process.sandbox.is_on()).then_some(decoy)
    }

    fn decoy(&self) -> Option<&'static mut Self> {
        // SAFETY: Threads are never freed, and nothing in a decoy matters but what makes the hooks give up.
        self.lodging.decoy.map(|decoy| unsafe { &mut *decoy })
    }
}
