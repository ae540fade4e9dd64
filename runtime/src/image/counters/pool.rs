//! Lends each thread a [`Set`], and closes the counters of threads that ended without giving theirs back.

use super::set::Set;
use crate::image::sys;

/// The set comes first, so that its address is the entry's.
#[repr(C)]
struct Entry {
    set: Set,
    /// The borrower, or 0.
    tid: u32,
    next: *mut Entry,
}

pub struct Pool {
    first: *mut Entry,
    /// How many more loans there are before the next look for dead borrowers.
    until_sweep: u32,
}

impl Pool {
    pub const EMPTY: Self = Self { first: core::ptr::null_mut(), until_sweep: 0 };

    fn entries(&self) -> impl Iterator<Item = &'static mut Entry> + use<> {
        // SAFETY: Entries are never freed. Callers hold the lock, and leave a living borrower's set alone.
        core::iter::successors(unsafe { self.first.as_mut() }, |entry| unsafe { entry.next.as_mut() })
    }

    pub fn lend(&mut self, pid: u32, tid: u32) -> Option<&'static mut Set> {
        self.until_sweep = self.until_sweep.checked_sub(1).unwrap_or_else(|| self.sweep(pid));
        let entry = self.entries().find(|entry| entry.tid == 0).or_else(|| {
            // SAFETY: The memory is fresh and never freed, and zeros are an empty set.
            let entry = unsafe { &mut *(sys::allocate(size_of::<Entry>()).ok()? as *mut Entry) };
            entry.next = self.first;
            self.first = entry;
            Some(entry)
        })?;
        entry.tid = tid;
        Some(&mut entry.set)
    }

    pub fn take_back(&mut self, set: &'static mut Set) {
        set.close();
        // SAFETY: Only `lend` makes sets, each at the start of an entry.
        unsafe { (*core::ptr::from_mut(set).cast::<Entry>()).tid = 0 };
    }

    /// Returns how many loans can go by until the next, so that a thread's share of the work stays constant.
    fn sweep(&mut self, pid: u32) -> u32 {
        const CHECKS_FOR_A_LOAN: u32 = 16;
        let mut living = 0;
        for entry in self.entries().filter(|entry| entry.tid != 0) {
            if sys::thread_exists(pid, entry.tid) {
                living += 1;
            } else {
                self.take_back(&mut entry.set);
            }
        }
        living / CHECKS_FOR_A_LOAN
    }

    /// A forked child inherits its parent's descriptors, but not the mappings of perf events.
    pub fn forget_parent(&mut self) {
        for entry in self.entries() {
            entry.set.forget_mappings();
            self.take_back(&mut entry.set);
        }
    }
}
