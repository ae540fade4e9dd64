//! A scout's memory: the pages that it guards, and those that it must not share with anybody.

use alloc::vec::Vec;
use core::ops::Range;

use super::{Mission, Target};
use crate::image::arch::{LARGEST_PAGE as PAGE, call};
use crate::image::procfs::{self, Maps};
use crate::image::sys;

const NO_ACCESS: usize = 0;
const READ: usize = 1;
/// Each access to a guarded page costs two signals. This many are enough for a stencil to sweep over one.
const MOST_ACCESSES_IN_A_PAGE: u32 = 3000;

/// Who is about to access memory, and how.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    KernelRead,
    KernelWrite,
}

pub struct Memory {
    pub mission: &'static mut Mission,
    /// The mappings in which a write would be seen outside. They are read-only, and copied page by page.
    shared: Vec<Range<usize>>,
    /// The pages at the targets' ends that other data was accessed in, and how often.
    neighbours: Vec<(usize, u32)>,
    /// The pages that are open for one instruction.
    opened: Vec<usize>,
}

fn pages_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start & !(PAGE - 1)..bytes.end.next_multiple_of(PAGE)
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Option<Range<usize>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

fn protect(pages: Range<usize>, protection: usize) -> Option<()> {
    // SAFETY: The memory is the scout's own, and its handler sees to every fault.
    unsafe { sys::protect(pages.start, pages.len(), protection) }.ok()
}

/// Puts a private copy in the place of readable pages.
fn make_private(pages: Range<usize>) -> Option<()> {
    const TO_THAT_PLACE: usize = 1 | 2;
    let copy = sys::allocate(pages.len()).ok()?;
    // SAFETY: The copy is fresh, and has the same contents by the time that it takes their place.
    unsafe {
        core::ptr::copy_nonoverlapping(pages.start as *const u8, copy as *mut u8, pages.len());
        sys::syscall(call::MREMAP, [copy, pages.len(), pages.len(), TO_THAT_PLACE, pages.start]).ok().map(drop)
    }
}

impl Target {
    fn is_guarded(&self) -> bool {
        !self.bytes.is_empty() && self.touched.is_none()
    }
}

impl Memory {
    /// Cuts the scout off from files, devices and other processes. It fails unless all of that has worked.
    pub fn isolate(mission: &'static mut Mission) -> Option<Self> {
        let (maps, mut shared) = (Maps::of("self"), Vec::new());
        maps.lines().next().filter(|line| !line.is_empty())?;
        for line in maps.lines().filter(|line| !line.is_empty()) {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let mut ends = fields.next()?.split(|&byte| byte == b'-').map(|end| procfs::number(end, 16));
            let (pages, rights) = (ends.next()?? as usize..ends.next()?? as usize, fields.next()?);
            let device = fields.nth(3).unwrap_or_default().trim_ascii_start().strip_prefix(b"/dev/");
            let is_memory =
                |name: &[u8]| ["shm/", "zero", "hugepages/"].iter().any(|it| name.starts_with(it.as_bytes()));
            if device.is_some_and(|name| !is_memory(name)) {
                // Even reading a device's register may have an effect.
                mission.targets.iter().all(|target| overlap(&target.bytes, &pages).is_none()).then_some(())?;
                protect(pages, NO_ACCESS)?;
            } else if !rights.starts_with(b"--")
                && rights.ends_with(b"s")
                && !pages.contains(&(&raw const *mission as usize))
            {
                protect(pages.clone(), READ)?;
                shared.push(pages);
            }
        }
        let mut guarded = mission.targets.iter().filter(|target| target.is_guarded());
        guarded.try_for_each(|target| {
            let pages = pages_of(&target.bytes);
            shared.iter().filter_map(|mapping| overlap(mapping, &pages)).try_for_each(make_private)
        })?;
        Some(Self { mission, shared, neighbours: Vec::new(), opened: Vec::new() })
    }

    fn guarded(&self) -> impl Iterator<Item = &Target> {
        self.mission.targets.iter().filter(|target| target.is_guarded())
    }

    /// Protects the targets' pages, as far as they lie in a range. Fails once there is nothing left to guard.
    pub fn guard(&self, within: &Range<usize>) -> Option<()> {
        for (sees_reads, protection) in [(false, READ), (true, NO_ACCESS)] {
            let targets = self.guarded().filter(|target| target.sees_reads == sees_reads);
            let mut ranges = targets.filter_map(|target| overlap(&pages_of(&target.bytes), within));
            ranges.try_for_each(|pages| protect(pages, protection))?;
        }
        let mut busy = self
            .neighbours
            .iter()
            .filter(|(page, accesses)| *accesses >= MOST_ACCESSES_IN_A_PAGE && within.contains(page));
        busy.try_for_each(|&(page, _)| protect(page..page + PAGE, sys::READ_WRITE))?;
        self.guarded().next().map(drop)
    }

    /// Does something that may use any memory, or that ends some targets.
    pub fn unguarded<R>(&mut self, work: impl FnOnce(&mut Mission) -> R) -> Option<R> {
        self.guarded().try_for_each(|target| protect(pages_of(&target.bytes), sys::READ_WRITE))?;
        let result = work(self.mission);
        self.guard(&(0..usize::MAX)).map(|()| result)
    }

    pub fn touch(&mut self, start: usize, length: usize, access: Access) -> Option<()> {
        let is_write = matches!(access, Access::Write | Access::KernelWrite);
        let bytes = start..start.saturating_add(length);
        let first = |target: &Target| overlap(&target.bytes, &bytes).filter(|_| is_write || target.sees_reads);
        if self.guarded().all(|target| first(target).is_none()) {
            return Some(());
        }
        self.unguarded(|mission| {
            for target in mission.targets.iter_mut().filter(|target| target.is_guarded()) {
                target.touched = first(target).map(|both| both.start);
                target.by_kernel = matches!(access, Access::KernelRead | Access::KernelWrite);
            }
        })
    }

    /// Lets a faulting instruction go on. Returns whether [`Self::close`] is due after it.
    pub fn admit(&mut self, address: usize, is_write: bool) -> Option<bool> {
        let page = address.checked_add(PAGE).map(|_| pages_of(&(address..address + 1)))?;
        let is_on_page = |target: &Target| overlap(&target.bytes, &page).is_some();
        if !self.guarded().any(is_on_page) {
            self.shared.iter().find(|mapping| is_write && mapping.contains(&address))?;
            return make_private(page).map(|()| false);
        }
        self.touch(address, 1, if is_write { Access::Write } else { Access::Read })?;
        let known = self.neighbours.iter().position(|&(other, _)| other == page.start).unwrap_or_else(|| {
            self.neighbours.push((page.start, 0));
            self.neighbours.len() - 1
        });
        self.neighbours[known].1 += 1;
        match self.neighbours[known].1 {
            ..MOST_ACCESSES_IN_A_PAGE => self.opened.push(page.start),
            MOST_ACCESSES_IN_A_PAGE => {
                let targets =
                    self.mission.targets.iter_mut().filter(|target| target.is_guarded() && is_on_page(target));
                targets.for_each(|target| target.has_gaps = true);
            }
            // The page is open, so the fault is not the guard's.
            _ => return None,
        }
        protect(page, sys::READ_WRITE).map(|()| !self.opened.is_empty())
    }

    pub fn close(&mut self) -> Option<()> {
        while let Some(page) = self.opened.pop() {
            self.guard(&(page..page + PAGE))?;
        }
        Some(())
    }
}
