//! The process's file, mapped shared so that what is recorded outlives any death of the process.

use alloc::format;
use alloc::vec::Vec;

use super::launch::{self, Launch, folder};
use super::sys::{self, Errno, File, Identity};
use crate::layout::process::{FIRST_CELL, Header, gap};
use crate::layout::run::{EXTENSION, HOSTS_FOLDER};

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
}

pub struct Store {
    pub cells: Cells,
    /// How much address space is the store's, and how much of that is ready for cells.
    claimed: usize,
    mapped: usize,
    used: usize,
    /// The terminated path and the identity of the file, for as long as it can grow.
    file: Option<(&'static [u8], Identity)>,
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
        Ok(Self { cells: Cells(start), claimed: GRANULE, mapped: 0, used: 0, file: None })
    }

    /// Starts an empty file. If that fails, recording goes on in memory, so that probes need no second mode.
    pub fn begin(&mut self, launch: &Launch) -> sys::Result<()> {
        // SAFETY: In a forked child these are the parent's cells, which the child is done with.
        let _ = unsafe { sys::replace_with_zeros(self.cells.0, self.mapped) };
        (self.mapped, self.used, self.file) = (0, FIRST_CELL as usize, None);
        let created = launch.folder.map_or(Ok(()), |folder| self.create(folder, launch.host));
        if self.mapped == 0 {
            self.extend_in_memory(GRANULE)?;
        }
        created
    }

    fn create(&mut self, run: &[u8], host: &[u8]) -> sys::Result<()> {
        folder::make_or_keep(&launch::join(&[run, HOSTS_FOLDER.as_bytes()]))?;
        let folder = launch::join(&[run, HOSTS_FOLDER.as_bytes(), host]);
        folder::make_or_keep(&folder)?;
        // A process id recurs after `exec`, in another namespace, or in time.
        let mut attempts = (0u32..).map(|repeat| {
            let path: Vec<u8> = launch::join(&[&folder, format!("{}-{repeat}.{EXTENSION}\0", sys::pid()).as_bytes()]);
            File::open_terminated(&path, File::NEW).map(|file| (file, path))
        });
        let (file, path) = attempts.find(|opened| !matches!(opened, Err(Errno::EXISTS))).ok_or(Errno::EXISTS)??;
        self.extend_file(&file, GRANULE).inspect_err(|_| sys::remove_file(&path))?;
        self.file = Some((path.leak(), file.identity()?));
        Ok(())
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

    fn grow(&mut self, bytes: usize) -> sys::Result<()> {
        self.claim(self.mapped + bytes)?;
        if let Some(file) = self.reopen() {
            match file.and_then(|file| self.extend_file(&file, bytes)) {
                Ok(()) => return Ok(()),
                Err(error) => self.give_up_file(error),
            }
        }
        self.extend_in_memory(bytes)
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
    pub unsafe fn map_again(&self, offset: u32, address: usize, bytes: usize) -> bool {
        // SAFETY: Passed on to the caller.
        let map = |file: File| unsafe { file.map(address, bytes, sys::SHARED | sys::FIXED, offset as usize) };
        // With no file, nobody will read the page.
        self.reopen().is_none_or(|file| file.and_then(map).is_ok())
    }

    fn reopen(&self) -> Option<sys::Result<File>> {
        let (path, identity) = self.file?;
        let same = |file: File| if file.identity()? == identity { Ok(file) } else { Err(Errno::STALE) };
        Some(File::open_terminated(path, File::EXISTING).and_then(same))
    }

    fn give_up_file(&mut self, error: Errno) {
        self.file = None;
        self.header().gaps |= gap::FILE_FULL;
        self.header().write_error = error.0;
        sys::warn("the profile's file cannot grow, so the rest of this run is incomplete; the report says why");
    }

    /// Writes the new blocks before it maps them: a store to a hole on a full disk would be a SIGBUS.
    fn extend_file(&mut self, file: &File, bytes: usize) -> sys::Result<()> {
        // SAFETY: This part of the claim is unused; the first step makes it readable as zeros.
        unsafe {
            let start = self.cells.0 + self.mapped;
            sys::replace_with_zeros(start, bytes)?;
            let zeros = core::slice::from_raw_parts(start as *const u8, GRANULE);
            (0..bytes).step_by(GRANULE).try_for_each(|offset| file.write_at(self.mapped + offset, zeros))?;
            file.map(start, bytes, sys::SHARED | sys::FIXED, self.mapped)?;
        }
        self.mapped += bytes;
        self.header().file_bytes = self.mapped as u32;
        Ok(())
    }

    fn extend_in_memory(&mut self, bytes: usize) -> sys::Result<()> {
        // SAFETY: This part of the claim is unused.
        unsafe { sys::replace_with_zeros(self.cells.0 + self.mapped, bytes) }?;
        self.mapped += bytes;
        Ok(())
    }
}
