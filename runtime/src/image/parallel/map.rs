//! Containers for use while the program runs, when the runtime's heap is off limits.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::image::sys;

/// A hash table that threads share. No signal handler may use it.
pub struct Map<V: 'static> {
    locked: AtomicBool,
    table: UnsafeCell<Table<V>>,
}

/// A library's handle or an address, and a number that tells apart several entries for it.
pub type Key = (usize, u32);

/// Open addressing with linear probing. The number of slots is zero or a power of two.
pub struct Table<V: 'static> {
    slots: &'static mut [Option<(Key, V)>],
    length: usize,
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self { locked: AtomicBool::new(false), table: UnsafeCell::new(Table { slots: &mut [], length: 0 }) }
    }
}

impl<V> Map<V> {
    /// `work` must not call into the program or its libraries.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Table<V>) -> R) -> R {
        while self.locked.swap(true, Ordering::Acquire) {
            sys::yield_processor();
        }
        // SAFETY: The lock is held.
        let result = work(unsafe { &mut *self.table.get() });
        self.locked.store(false, Ordering::Release);
        result
    }
}

impl<V> Table<V> {
    fn home(&self, (handle, number): Key) -> usize {
        const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
        self.wrap(handle.wrapping_mul(GOLDEN_RATIO).wrapping_add(number as usize).wrapping_mul(GOLDEN_RATIO) >> 32)
    }

    fn wrap(&self, index: usize) -> usize {
        index & self.slots.len().wrapping_sub(1)
    }

    /// The slot that holds the key, or the empty one that would.
    fn slot(&self, key: Key) -> Option<usize> {
        let mut index = self.home(key);
        while self.slots.get(index)?.as_ref().is_some_and(|(other, _)| *other != key) {
            index = self.wrap(index + 1);
        }
        Some(index)
    }

    pub fn get(&mut self, key: Key) -> Option<&mut V> {
        self.slots[self.slot(key)?].as_mut().map(|(_, value)| value)
    }

    /// Returns `None` if there is no memory.
    pub fn insert(&mut self, key: Key, value: V) -> Option<()> {
        if 2 * self.length >= self.slots.len() {
            self.grow()?;
        }
        self.length += usize::from(self.slots[self.slot(key)?].replace((key, value)).is_none());
        Some(())
    }

    /// Returns `None` if there is no memory.
    pub fn get_or_insert(&mut self, key: Key, new: V) -> Option<&mut V> {
        if self.get(key).is_none() {
            self.insert(key, new)?;
        }
        self.get(key)
    }

    pub fn remove(&mut self, key: Key) -> Option<V> {
        let mut hole = self.slot(key)?;
        let (_, value) = self.slots[hole].take()?;
        self.length -= 1;
        // Entries that probed past the hole move back into it.
        let mut next = self.wrap(hole + 1);
        while let Some((other, _)) = self.slots[next] {
            if self.wrap(next.wrapping_sub(self.home(other))) >= self.wrap(next.wrapping_sub(hole)) {
                self.slots.swap(hole, next);
                hole = next;
            }
            next = self.wrap(next + 1);
        }
        Some(value)
    }

    pub fn clear(&mut self) {
        if core::mem::take(&mut self.length) > 0 {
            self.slots.fill_with(|| None);
        }
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let count = (2 * self.slots.len()).max(64);
        let start = sys::allocate(count * size_of::<Option<(Key, V)>>()).ok()? as *mut Option<(Key, V)>;
        // SAFETY: The memory is fresh and large enough, and the old table is not used after it is emptied.
        unsafe {
            (0..count).for_each(|index| start.add(index).write(None));
            let old = core::mem::replace(&mut self.slots, core::slice::from_raw_parts_mut(start, count));
            for (key, value) in old.iter_mut().filter_map(Option::take) {
                self.slots[self.slot(key)?] = Some((key, value));
            }
            if !old.is_empty() {
                sys::unmap(old.as_ptr() as usize, size_of_val(old));
            }
        }
        Some(())
    }
}

/// Memory that a thread uses during one call, and keeps for the next.
#[derive(Default)]
pub struct Scratch {
    start: usize,
    bytes: usize,
}

impl Scratch {
    /// The address of at least that many bytes, with any contents.
    pub fn room(&mut self, bytes: usize) -> Option<usize> {
        if bytes > self.bytes {
            let bytes = bytes.next_power_of_two().max(4096);
            *self = Self { start: sys::allocate(bytes).ok()?, bytes };
        }
        Some(self.start)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: `room` mapped it, and its user is done.
            unsafe { sys::unmap(self.start, self.bytes) };
        }
    }
}
