//! The process's cells. They are a shared mapping of its file, so that what is recorded outlives any death of the
//! process. Where that is slow or fails, they are memory that [`snapshots`] copy to the file.

mod backing;
mod snapshots;

use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

use self::backing::Backing;
use super::arch::call;
use super::launch::Launch;
use super::sys::{self, Errno, File};
use crate::layout::process::{FIRST_CELL, Header, gap};

/// The file grows by multiples of this, the largest page size.
const GRANULE: usize = 1 << 16;
const LARGEST_STEP: usize = 4 << 20;

/// The start of the mapping, to which cells' offsets are added.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Cells(pub usize);

impl Cells {
    /// The cell at an offset that the store gave out for a `T`.
    pub fn at<T>(self, offset: u32) -> &'static mut T {
        // SAFETY: The mapping never moves or shrinks, and any bytes are a valid cell. A thread's cells are used by
        // that thread alone, with its signals blocked, and the references are short-lived.
        unsafe { &mut *((self.0 + offset as usize) as *mut T) }
    }

    /// `unused` is claimed, and holds no cell yet.
    fn map_file(self, file: &File, unused: Range<usize>) -> sys::Result<()> {
        // SAFETY: This part of the claim is unused.
        unsafe { file.map(self.0 + unused.start, unused.len(), sys::SHARED | sys::FIXED, unused.start) }.map(drop)
    }

    /// Writes the new blocks before it maps them: a store to a hole on a full disk would be a SIGBUS.
    fn extend_file(self, file: &File, unused: Range<usize>) -> sys::Result<()> {
        with_zeros(|zeros| unused.clone().step_by(GRANULE).try_for_each(|offset| file.write_at(offset, zeros)))?;
        self.map_file(file, unused)
    }
}

pub struct Store {
    pub cells: Cells,
    /// How much address space is the store's, how much of that is ready for cells, and how much of that is the file.
    claimed: usize,
    mapped: usize,
    shared: usize,
    used: usize,
    file: Option<Backing>,
    /// How many snapshots have been taken since the process ended.
    late_snapshots: u32,
}

impl Store {
    /// Picks a place where the mapping can grow. Reserving the room would count against `ulimit -v` and
    /// `mlockall`, so it is found instead far below where the kernel is putting mappings.
    pub fn place() -> sys::Result<Self> {
        // Any further down, and ThreadSanitizer would refuse to start.
        const FAR: usize = 500 << 30;
        let busy = sys::allocate(GRANULE)?;
        // SAFETY: It was only made to learn its address.
        unsafe { sys::unmap(busy, GRANULE) };
        let start = sys::allocate_near((busy - FAR.min(busy / 4)) & !(GRANULE - 1), GRANULE)?;
        Ok(Self { cells: Cells(start), claimed: GRANULE, mapped: 0, shared: 0, used: 0, file: None, late_snapshots: 0 })
    }

    /// Starts an empty file. If that fails, recording goes on in memory, so that probes need no second mode. A forked
    /// child notes the failure in its parent's file, and only the first such child gets an error.
    pub fn begin(&mut self, launch: &Launch) -> sys::Result<()> {
        let created = launch.folder.ok().map(|run| with_zeros(|zeros| Backing::create(run, launch.host, zeros)));
        let mut outcome = Ok(());
        if let Some(Err(error)) = created {
            let is_child = self.mapped > 0;
            outcome = if is_child && self.header().gaps & gap::CHILD_MISSING != 0 { Ok(()) } else { Err(error) };
            if is_child {
                self.header().gaps |= gap::CHILD_MISSING;
            }
        }
        self.leave_parent();
        if let Some(Ok((mut backing, file))) = created {
            let in_memory = launch.settings.snapshots.unwrap_or_else(|| backing::is_on_network(&file));
            backing.mapped_at = if !in_memory && self.cells.map_file(&file, 0..GRANULE).is_ok() {
                self.note_shared(GRANULE);
                self.cells.0
            } else {
                // SAFETY: The kernel picks the place. This mapping only shows the file's name in `/proc`.
                unsafe { file.map(0, GRANULE, sys::PRIVATE, 0) }.unwrap_or(0)
            };
            self.file = Some(backing);
        }
        if self.mapped == 0 {
            self.extend_in_memory(GRANULE)?;
        }
        outcome
    }

    fn leave_parent(&mut self) {
        let name_mapping = self.file.take().map(|file| file.mapped_at).filter(|&at| at != 0 && at != self.cells.0);
        // SAFETY: In a forked child these are the parent's mappings, which the child is done with.
        unsafe {
            let _ = sys::replace_with_zeros(self.cells.0, self.mapped);
            name_mapping.into_iter().for_each(|start| sys::unmap(start, GRANULE));
        }
        (self.mapped, self.shared, self.used) = (0, 0, FIRST_CELL as usize);
    }

    pub fn header(&self) -> &'static mut Header {
        self.cells.at(0)
    }

    /// The offset of zeroed bytes that belong to the caller from now on.
    pub fn take(&mut self, bytes: usize, alignment: usize) -> Option<u32> {
        let start = self.used.next_multiple_of(alignment);
        if start + bytes > self.mapped {
            let step = (start + bytes - self.mapped).max((self.mapped / 4).min(LARGEST_STEP));
            if self.grow(step.next_multiple_of(GRANULE)).is_err() {
                self.header().gaps |= gap::NO_MEMORY;
                return None;
            }
        }
        self.used = start + bytes;
        Some(start as u32)
    }

    /// Makes sure that so many more bytes can be taken with no system call.
    pub fn reserve(&mut self, bytes: usize) -> sys::Result<()> {
        let missing = (self.used + bytes).saturating_sub(self.mapped);
        if missing == 0 { Ok(()) } else { self.grow(missing.next_multiple_of(GRANULE)) }
    }

    /// Prepares for the loss of the right to open the file by its name.
    pub fn keep_file_open(&mut self) {
        self.file.iter_mut().for_each(Backing::keep_open);
    }

    /// Prepares for a holder of the lock that can be killed alone. One that dies in a claim leaves the room taken and
    /// unknown, so that the store cannot grow past it. If this fails, so does the later claim, which says so.
    pub fn claim_ahead(&mut self) {
        let _ = self.claim(self.mapped + LARGEST_STEP);
    }

    /// Past the claim, whoever is killed here leaves the store as the next caller can use it.
    fn grow(&mut self, bytes: usize) -> sys::Result<()> {
        let (cells, start, end) = (self.cells, self.mapped, self.mapped + bytes);
        self.claim(end)?;
        let backing = self.file.as_mut().filter(|_| self.shared >= start);
        match backing.map(|backing| backing.with_file(|file| cells.extend_file(file, start..end))) {
            Some(Ok(())) => {
                self.note_shared(end);
                return Ok(());
            }
            Some(Err(error)) => self.note_failure(error),
            None => {}
        }
        self.extend_in_memory(bytes)
    }

    fn note_shared(&mut self, bytes: usize) {
        (self.header().file_bytes, self.shared) = (bytes as u32, bytes);
        compiler_fence(Ordering::SeqCst);
        self.mapped = bytes;
    }

    fn claim(&mut self, bytes: usize) -> sys::Result<()> {
        if bytes > self.claimed {
            u32::try_from(bytes).map_err(|_| Errno::NO_MEMORY)?;
            let (wanted, more) = (self.cells.0 + self.claimed, bytes - self.claimed);
            let given = sys::allocate_near(wanted, more)?;
            if given != wanted {
                // SAFETY: It was just made.
                unsafe { sys::unmap(given, more) };
                return Err(Errno::NO_MEMORY);
            }
            self.claimed = bytes;
        }
        Ok(())
    }

    /// Maps the page at `offset` a second time, at `address`. Returns whether it could.
    ///
    /// # Safety
    /// As for [`sys::replace_with_zeros`].
    pub unsafe fn map_again(&mut self, offset: u32, address: usize, bytes: usize) -> bool {
        const MOVE_TO_ADDRESS: usize = 3;
        // With no file, nobody will read the page.
        let Some(backing) = &mut self.file else { return true };
        let (offset, flags) = (offset as usize, sys::SHARED | sys::FIXED);
        // SAFETY: Passed on to the caller. Moving no bytes of a shared mapping duplicates it, except in an emulator.
        let is_mapped = unsafe {
            (offset < self.shared && backing.with_file(|file| file.map(address, bytes, flags, offset)).is_ok())
                || sys::syscall(call::MREMAP, [self.cells.0 + offset, 0, bytes, MOVE_TO_ADDRESS, address]).is_ok()
        };
        self.header().gaps |= if is_mapped { 0 } else { gap::UNTHROTTLED };
        is_mapped
    }

    /// The memory is shared so that [`Self::map_again`] works, and populated so that its faults are not the program's.
    fn extend_in_memory(&mut self, bytes: usize) -> sys::Result<()> {
        const POPULATED_ANONYMOUS: usize = 0x8000 | 0x20;
        let flags = sys::SHARED | sys::FIXED | POPULATED_ANONYMOUS;
        // SAFETY: This part of the claim is unused.
        unsafe { sys::syscall(call::MMAP, [self.cells.0 + self.mapped, bytes, sys::READ_WRITE, flags, usize::MAX]) }?;
        self.mapped += bytes;
        if self.file.is_some() && self.header().snapshot_due == 0 {
            self.header().snapshot_due = snapshots::AT_ONCE;
        }
        Ok(())
    }
}

/// Lends a [`GRANULE`] of zeros, which would be too much for a small stack or for the image.
fn with_zeros<T>(write: impl FnOnce(&[u8]) -> sys::Result<T>) -> sys::Result<T> {
    let start = sys::allocate(GRANULE)?;
    // SAFETY: The pages are fresh, and the slice does not outlive them.
    unsafe {
        let written = write(core::slice::from_raw_parts(start as *const u8, GRANULE));
        sys::unmap(start, GRANULE);
        written
    }
}
