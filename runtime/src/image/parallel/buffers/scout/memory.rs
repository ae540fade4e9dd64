//! A scout's memory: the pages that it guards, and those that it must not share with anybody.

use alloc::vec::Vec;
use core::ops::Range;

use super::calls::permitted;
use super::machine::call;
use super::{Buffer, Mission, Target};
use crate::image::procfs::{self, Maps};
use crate::image::{arch, sys};

const NO_ACCESS: usize = 0;
const READ: usize = 1;
/// Each access to a guarded page costs two signals. This many for each word are enough for a stencil's sweep.
const MOST_ACCESSES_TO_A_WORD: usize = 6;
/// The handler cannot allocate. A scout runs out of time before it has stepped through more pages.
const MOST_NEIGHBOURS: usize = 4096;
const MOST_PAGES_OF_AN_INSTRUCTION: usize = 128;

/// Who is about to access memory, and how.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    KernelRead,
    KernelWrite,
}

/// For how long a page has been opened.
#[derive(PartialEq, Eq)]
pub enum Admission {
    Lasting,
    /// Then [`Memory::close`] is due.
    OneInstruction,
}

pub struct Memory {
    pub mission: &'static mut Mission,
    /// The mappings in which a write would be seen outside. They are read-only, and copied page by page.
    shared: Vec<Range<usize>>,
    /// Those of them that other ranks may have too. They are closed until their first use.
    public: Vec<Range<usize>>,
    /// The guarded pages that other data was accessed in, and how many more accesses each may have.
    neighbours: Vec<(usize, usize)>,
    /// The pages that are open for one instruction.
    opened: Vec<usize>,
}

/// A line of `/proc/self/maps`.
struct Mapping<'a> {
    pages: Range<usize>,
    rights: &'a [u8],
    /// The device and the inode.
    file: [&'a [u8]; 2],
    name: &'a [u8],
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut ends = fields.next()?.split(|&byte| byte == b'-').map(|end| procfs::number(end, 16));
        let (pages, rights) = (ends.next()?? as usize..ends.next()?? as usize, fields.next()?);
        let file = [fields.nth(1)?, fields.next()?];
        Some(Self { pages, rights, file, name: fields.next().unwrap_or_default().trim_ascii_start() })
    }

    fn is_device(&self) -> bool {
        let is_memory = |name: &[u8]| ["shm/", "zero", "hugepages/"].iter().any(|it| name.starts_with(it.as_bytes()));
        self.name.strip_prefix(b"/dev/").is_some_and(|name| !is_memory(name))
    }

    fn is_shared(&self) -> bool {
        !self.rights.starts_with(b"--") && self.rights.ends_with(b"s")
    }

    fn is_anonymous(&self) -> bool {
        self.name.starts_with(b"/dev/zero")
    }
}

fn pages_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start & !(arch::page_bytes() - 1)..bytes.end.next_multiple_of(arch::page_bytes())
}

fn page_at(address: usize) -> Range<usize> {
    pages_of(&(address..address + 1))
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Option<Range<usize>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

fn protect(pages: Range<usize>, protection: usize) -> Option<()> {
    // SAFETY: The memory is the scout's own, and its handler sees to every fault.
    unsafe { permitted(call::MPROTECT, [pages.start, pages.len(), protection]) }.map(drop)
}

/// Puts a private copy in the place of readable pages.
fn make_private(pages: Range<usize>) -> Option<()> {
    const PRIVATE_ANONYMOUS: usize = sys::PRIVATE | 0x20;
    const TO_THAT_PLACE: usize = 1 | 2;
    // SAFETY: The copy is fresh, and has the same contents by the time that it takes their place.
    unsafe {
        let copy = permitted(call::MMAP, [0, pages.len(), sys::READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX])?;
        core::ptr::copy_nonoverlapping(pages.start as *const u8, copy as *mut u8, pages.len());
        permitted(call::MREMAP, [copy, pages.len(), pages.len(), TO_THAT_PLACE, pages.start]).map(drop)
    }
}

fn guard_of(buffer: &Buffer) -> usize {
    if buffer.is_incoming { NO_ACCESS } else { READ }
}

impl Target {
    fn guarded(&self) -> Option<&Buffer> {
        self.buffer.as_ref().filter(|_| self.touched.is_none())
    }

    fn has_guard_in(&self, pages: &Range<usize>) -> bool {
        self.guarded().is_some_and(|buffer| overlap(&buffer.bounds(), pages).is_some())
    }
}

impl Memory {
    /// Cuts the scout off from files, devices and other processes. It fails unless all of that has worked.
    pub fn isolate(mission: &'static mut Mission) -> Option<Self> {
        let maps = Maps::of("self");
        let mappings: Vec<_> =
            maps.lines().filter(|line| !line.is_empty()).map(Mapping::parse).collect::<Option<_>>()?;
        let profile = mappings.iter().find(|mapping| mapping.pages.contains(&mission.profile))?.file;
        let (mut shared, mut public) = (Vec::new(), Vec::new());
        for mapping @ Mapping { pages, .. } in &mappings {
            let holds_target = mission.targets.iter().any(|target| target.has_guard_in(pages));
            if mapping.is_device() {
                // Even reading a device's register may have an effect.
                (!holds_target).then(|| protect(pages.clone(), NO_ACCESS))??;
            } else if mapping.is_shared() && !pages.contains(&(&raw const *mission as usize)) {
                let is_public = mapping.file != profile && !mapping.is_anonymous();
                protect(pages.clone(), if is_public && !holds_target { NO_ACCESS } else { READ })?;
                shared.push(pages.clone());
                public.extend((is_public && !holds_target).then(|| pages.clone()));
                if is_public && holds_target {
                    mission.note_dealings();
                }
            }
        }
        let (neighbours, opened) =
            (Vec::with_capacity(MOST_NEIGHBOURS), Vec::with_capacity(MOST_PAGES_OF_AN_INSTRUCTION));
        let memory = Self { mission, shared, public, neighbours, opened };
        for pages in memory.guarded().map(|buffer| pages_of(&buffer.bounds())) {
            memory.shared.iter().filter_map(|mapping| overlap(mapping, &pages)).try_for_each(make_private)?;
        }
        Some(memory)
    }

    fn guarded(&self) -> impl Iterator<Item = &Buffer> {
        self.mission.targets.iter().filter_map(Target::guarded)
    }

    /// Protects the targets' pages. Fails once there is nothing left to look at.
    fn guard(&mut self) -> Option<()> {
        for protection in [READ, NO_ACCESS] {
            let mut buffers = self.guarded().filter(|buffer| guard_of(buffer) == protection);
            buffers.try_for_each(|buffer| protect(pages_of(&buffer.bounds()), protection))?;
        }
        let mut busy = self.neighbours.iter().filter(|(_, left)| *left == 0);
        busy.try_for_each(|&(page, _)| protect(page_at(page), sys::READ_WRITE))?;
        self.mission.open_targets().next().map(drop)
    }

    /// Does something that may use any memory, or that ends some targets.
    pub fn unguarded<R>(&mut self, work: impl FnOnce(&mut Mission) -> R) -> Option<R> {
        self.guarded().try_for_each(|buffer| protect(pages_of(&buffer.bounds()), sys::READ_WRITE))?;
        let result = work(self.mission);
        self.guard().map(|()| result)
    }

    pub fn touch(&mut self, start: usize, length: usize, access: Access) -> Option<()> {
        let is_write = matches!(access, Access::Write | Access::KernelWrite);
        let bytes = start..start.saturating_add(length);
        let first = |buffer: &Buffer| buffer.first_in(&bytes).filter(|_| is_write || buffer.is_incoming);
        if self.guarded().all(|buffer| first(buffer).is_none()) {
            return Some(());
        }
        self.unguarded(|mission| {
            for target in mission.open_targets() {
                target.touched = target.buffer.as_ref().and_then(first);
                target.by_kernel = matches!(access, Access::KernelRead | Access::KernelWrite);
            }
        })
    }

    /// Lets a faulting instruction go on.
    pub fn admit(&mut self, address: usize, is_write: bool) -> Option<Admission> {
        let page = address.checked_add(arch::page_bytes()).map(|_| page_at(address))?;
        if let Some(index) = self.public.iter().position(|mapping| mapping.contains(&address)) {
            self.mission.note_dealings();
            return protect(self.public.swap_remove(index), READ).map(|()| Admission::Lasting);
        }
        if !self.mission.targets.iter().any(|target| target.has_guard_in(&page)) {
            self.shared.iter().find(|mapping| is_write && mapping.contains(&address))?;
            return make_private(page).map(|()| Admission::Lasting);
        }
        self.touch(address, 1, if is_write { Access::Write } else { Access::Read })?;
        let left = self.accesses_left(page.start)?;
        // With none left the page is open, so the fault is not the guard's.
        *left = left.checked_sub(1)?;
        let is_spent = *left == 0;
        (self.opened.len() < MOST_PAGES_OF_AN_INSTRUCTION).then(|| self.opened.push(page.start))?;
        if is_spent {
            self.leave_open();
        }
        protect(page, sys::READ_WRITE).map(|()| if is_spent { Admission::Lasting } else { Admission::OneInstruction })
    }

    fn accesses_left(&mut self, page: usize) -> Option<&mut usize> {
        let known = self.neighbours.iter().rposition(|&(other, _)| other == page);
        if known.is_none() {
            let accesses = MOST_ACCESSES_TO_A_WORD * arch::page_bytes() / size_of::<u64>();
            (self.neighbours.len() < MOST_NEIGHBOURS).then(|| self.neighbours.push((page, accesses)))?;
        }
        let index = known.unwrap_or(self.neighbours.len() - 1);
        Some(&mut self.neighbours[index].1)
    }

    /// Gives up on the pages that were to be open for one instruction.
    pub fn leave_open(&mut self) {
        while let Some(page) = self.opened.pop() {
            self.accesses_left(page).into_iter().for_each(|left| *left = 0);
            let targets = self.mission.targets.iter_mut().filter(|target| target.has_guard_in(&page_at(page)));
            targets.for_each(|target| target.has_busy_pages = true);
        }
    }

    pub fn close(&mut self) -> Option<()> {
        while let Some(page) = self.opened.pop() {
            let targets = self.mission.targets.iter().filter(|target| target.has_guard_in(&page_at(page)));
            if let Some(protection) = targets.filter_map(Target::guarded).map(guard_of).min() {
                protect(page_at(page), protection)?;
            }
        }
        Some(())
    }
}
