//! Changes words in the loader's tables, most of which are read-only.

use alloc::vec::Vec;
use core::ops::Range;

use super::loader::{Symbol, Symbols};
use crate::image::procfs::{self, Maps};
use crate::image::sys;

/// A library's function, and the code that is to take its place.
pub struct Redirection {
    pub library: Symbols,
    pub symbol: &'static Symbol,
    pub replacement: usize,
}

/// The words to write, each with its address: the symbols' values, and the slots that are bound to them already.
pub fn words(mut redirections: Vec<Redirection>, objects: impl Iterator<Item = Symbols>) -> Vec<(usize, usize)> {
    let target = |one: &Redirection| one.library.address(one.symbol);
    redirections.sort_unstable_by_key(target);
    let targets: Vec<usize> = redirections.iter().map(target).collect();
    let (Some(&lowest), Some(&highest)) = (targets.first(), targets.last()) else { return Vec::new() };
    let mut words: Vec<_> =
        redirections.iter().map(|one| one.library.word_for_address(one.symbol, one.replacement)).collect();
    for object in objects {
        for relocation in object.object.relocations() {
            let slot = object.object.bias.wrapping_add(relocation.offset);
            // SAFETY: The loader writes there, so it is mapped.
            let bound = if slot.is_multiple_of(size_of::<usize>()) { unsafe { *(slot as *const usize) } } else { 0 };
            if !(lowest..=highest).contains(&bound) {
                continue;
            }
            let from_bound = &redirections[targets.partition_point(|&target| target < bound)..];
            let mut aliases = from_bound.iter().take_while(|one| target(one) == bound);
            let named = aliases.find(|one| one.library.name(one.symbol) == object.name(object.at(relocation.symbol)));
            words.extend(named.map(|one| (slot, one.replacement)));
        }
    }
    // Each run of words in one mapping costs two system calls.
    words.sort_unstable();
    words
}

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
        let is_near = |one: &(usize, usize), other: &(usize, usize)| {
            let is_same_mapping = || self.mapping_at(one.0).is_some_and(|mapping| mapping.place.contains(&other.0));
            one.0 <= other.0 && is_same_mapping()
        };
        for run in words.chunk_by(is_near) {
            let start = run[0].0 & !(page_bytes - 1);
            let bytes = run[run.len() - 1].0 + size_of::<usize>() - start;
            let protection = self.mapping_at(start).ok_or(sys::Errno::BAD_ADDRESS)?.protection;
            // SAFETY: The pages only gain a right, for a moment. The rest is passed on to the caller.
            unsafe {
                let protect = |to| if protection & WRITABLE == 0 { sys::protect(start, bytes, to) } else { Ok(()) };
                protect(protection | WRITABLE)?;
                run.iter().for_each(|&(address, value)| (address as *mut usize).write_volatile(value));
                protect(protection)?;
            }
        }
        Ok(())
    }
}
