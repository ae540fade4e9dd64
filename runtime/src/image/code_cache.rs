//! Remembers what the tables say about return addresses. In a large program, each search of them misses the
//! processor's caches ten times over.

use core::cell::Cell;

use super::modules::Code;
use super::sys;

const ENTRY_BITS: u32 = 14;

type Entry = Cell<Option<(usize, Code)>>;

/// One thread's. It has no entries, and so no memory, until it is enabled.
#[derive(Clone, Copy, Default)]
pub struct CodeCache {
    entries: &'static [Entry],
    /// How often a module had been unloaded when the entries were made.
    unloads: u32,
}

impl CodeCache {
    pub fn enable(&mut self) {
        if self.entries.is_empty()
            && let Ok(start) = sys::allocate(size_of::<Entry>() << ENTRY_BITS)
        {
            // SAFETY: The memory is fresh, large enough and never freed, and is filled before it is read.
            self.entries = unsafe {
                (0..1 << ENTRY_BITS).for_each(|index| (start as *mut Entry).add(index).write(Cell::new(None)));
                core::slice::from_raw_parts(start as *const Entry, 1 << ENTRY_BITS)
            };
        }
    }

    pub fn follow_unloads(&mut self, unloads: u32) {
        if core::mem::replace(&mut self.unloads, unloads) != unloads {
            self.entries.iter().for_each(|entry| entry.set(None));
        }
    }

    pub fn get_or_find(&self, address: usize, find: impl FnOnce() -> Option<Code>) -> Option<Code> {
        const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
        let Some(entry) = self.entries.get(address.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - ENTRY_BITS)) else {
            return find();
        };
        match entry.get() {
            Some((known, code)) if known == address => Some(code),
            _ => find().inspect(|&code| entry.set(Some((address, code)))),
        }
    }
}
