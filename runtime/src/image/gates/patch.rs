//! Changes words in the loader's tables, most of which are read-only.

use alloc::vec::Vec;
use core::ops::Range;

use crate::image::procfs::{self, Maps};
use crate::image::sys;

struct Mapping<'a> {
    place: Range<usize>,
    protection: usize,
    file: &'a [u8],
}

/// What the process has mapped, in order of address.
pub struct AddressSpace<'a>(Vec<Mapping<'a>>);

impl<'a> AddressSpace<'a> {
    pub fn new(maps: &'a Maps) -> Self {
        let mapping = |line: &'a [u8]| {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let mut bounds = fields.next()?.split(|&byte| byte == b'-').map(|bound| procfs::number(bound, 16));
            let allowed = fields.next()?.iter().take(3).enumerate().filter(|&(_, &letter)| letter != b'-');
            Some(Mapping {
                place: bounds.next()?? as usize..bounds.next()?? as usize,
                protection: allowed.map(|(bit, _)| 1 << bit).sum(),
                file: fields.nth(3).unwrap_or_default().trim_ascii_start(),
            })
        };
        Self(maps.lines().filter_map(mapping).collect())
    }

    fn mapping_at(&self, address: usize) -> Option<&Mapping<'a>> {
        let next = self.0.get(self.0.partition_point(|mapping| mapping.place.end <= address));
        next.filter(|mapping| mapping.place.contains(&address))
    }

    /// From the first to the last byte of the file that is mapped at `address`.
    pub fn file_around(&self, address: usize) -> Range<usize> {
        let file = self.mapping_at(address).map(|mapping| mapping.file).filter(|file| !file.is_empty());
        let places = self.0.iter().filter(|mapping| Some(mapping.file) == file).map(|mapping| mapping.place.clone());
        places.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    /// Stores each value at its address, and leaves every page with the protection that it had.
    ///
    /// # Safety
    /// The addresses must be aligned, and the program must be able to go on with either value at each.
    pub unsafe fn write(&self, words: &[(usize, usize)], page_bytes: usize) -> sys::Result<()> {
        const WRITABLE: usize = 2;
        let page = |address: usize| address & !(page_bytes - 1);
        for run in words.chunk_by(|one, other| page(one.0) == page(other.0)) {
            let start = page(run[0].0);
            let protection = self.mapping_at(start).ok_or(sys::Errno::BAD_ADDRESS)?.protection;
            // SAFETY: The page only gains a right, for a moment. The rest is passed on to the caller.
            unsafe {
                let protect =
                    |to| if protection & WRITABLE == 0 { sys::protect(start, page_bytes, to) } else { Ok(()) };
                protect(protection | WRITABLE)?;
                run.iter().for_each(|&(address, value)| (address as *mut usize).write_volatile(value));
                protect(protection)?;
            }
        }
        Ok(())
    }
}
