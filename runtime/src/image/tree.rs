//! One thread's cells: its call tree and its totals for each function, found through one hash table.

use super::modules::Loaded;
use super::process::Process;
use super::store::Cells;
use super::sys;
use crate::layout::module::Traits;
use crate::layout::process::{CELL_BYTES, Function, Kind, Link, Node, Review};

pub const HASH_FACTOR: u32 = 0x9e37_79b1;
pub const HASH_SHIFT: u32 = 6;

/// From this many cells on, the thread runs enough code for the tables about it to fall out of the caches.
const LARGE: u32 = 16_000;
/// Past this many nodes, only functions with few calls get new paths, so that a late phase keeps its outline.
const CROWDED: u32 = 300_000;
/// Past this many, no function does.
const FULL: u32 = 400_000;
const FEW_CALLS: u64 = 64;
const MOST_BUCKETS: u32 = 1 << 20;
const LARGEST_BLOCK: u32 = 1 << 16;

#[repr(C)]
pub struct Tree {
    pub cells: Cells,
    pub buckets: *mut u32,
    pub mask: u32,
    /// The [`Kind::Overflow`] node, or 0 until it is needed.
    pub overflow: u32,
    /// The thread's own cell.
    pub thread: u32,
    /// The newest [`Function`] cell, or 0.
    newest_function: u32,
    /// The same for imports alone.
    newest_import: u32,
    process: &'static Process,
    count: u32,
    /// Unused cells that the thread has taken from the store.
    block: core::ops::Range<u32>,
}

impl Tree {
    pub fn new(process: &'static Process, buckets: &'static mut [u32]) -> Self {
        let (cells, mask, buckets) = (process.cells, buckets.len() as u32 - 1, buckets.as_mut_ptr());
        Self {
            cells,
            buckets,
            mask,
            overflow: 0,
            thread: 0,
            newest_function: 0,
            newest_import: 0,
            process,
            count: 0,
            block: 0..0,
        }
    }

    /// Forgets all cells, which stay in the store.
    pub fn clear(&mut self) {
        self.buckets().fill(0);
        self.newest_import = 0;
        (self.overflow, self.thread, self.newest_function, self.count, self.block) = (0, 0, 0, 0, 0..0);
    }

    pub fn node(&self, offset: u32) -> &'static mut Node {
        self.cells.at(offset)
    }

    pub fn function(&self, offset: u32) -> &'static mut Function {
        self.cells.at(offset)
    }

    /// Zeroed room for a `T`. Threads take whole blocks, so that they share no cache line and rarely the lock.
    pub fn allocate<T>(&mut self) -> Option<u32> {
        let bytes = (size_of::<T>() as u32).next_multiple_of(CELL_BYTES);
        if self.block.len() < bytes as usize {
            let size = (self.count * CELL_BYTES).clamp(16 * CELL_BYTES, LARGEST_BLOCK);
            let start = self.process.lock().store.take(size as usize, 2 * CELL_BYTES as usize)?;
            self.block = start..start + size;
        }
        self.block.start += bytes;
        Some(self.block.start - bytes)
    }

    pub fn add_root(&mut self, kind: Kind) -> Option<u32> {
        self.add_node(self.thread, kind.key(0), 0, None)
    }

    /// The cells of the functions that the thread has run, newest first.
    pub fn functions(&self) -> impl Iterator<Item = u32> + use<> {
        self.listed(self.newest_function, |review| review.previous)
    }

    /// Those of them that are imports.
    pub fn imports(&self) -> impl Iterator<Item = u32> + use<> {
        self.listed(self.newest_import, |review| review.previous_import)
    }

    fn listed(&self, first: u32, next: fn(&Review) -> u32) -> impl Iterator<Item = u32> + use<> {
        let (cells, some) = (self.cells, |cell| Some(cell).filter(|&cell| cell != 0));
        core::iter::successors(some(first), move |&cell| some(next(&cells.at::<Function>(cell).review)))
    }

    pub fn find_function(&self, number: u32) -> Option<u32> {
        self.find(self.thread, Kind::Function.key(number))
    }

    /// The thread's cell for a function, made at its first use.
    pub fn function_cell(&mut self, number: u32, modules: &Loaded) -> Option<u32> {
        self.find_function(number).or_else(|| {
            let cell = self.allocate::<Function>()?;
            let review = &mut self.function(cell).review;
            review.traits = modules.traits(number);
            review.previous = core::mem::replace(&mut self.newest_function, cell);
            if review.traits.has(Traits::IMPORT) {
                review.previous_import = core::mem::replace(&mut self.newest_import, cell);
            }
            self.insert(cell, self.thread, Kind::Function.key(number));
            Some(cell)
        })
    }

    /// The node of the given kind for a call from `parent` to the function whose cell is given.
    pub fn child(&mut self, parent: u32, kind: Kind, function: u32) -> Option<u32> {
        let key = kind.key(self.function(function).link.number());
        if let Some(node) = self.find(parent, key) {
            return Some(node);
        }
        let rare = self.function(function).review.calls < FEW_CALLS;
        let has_room = self.count < CROWDED || (self.count < FULL && rare);
        if kind == Kind::Sample || (has_room && self.node(parent).link.owner != self.overflow) {
            let recursive = kind == Kind::Sample || self.function(function).opener != 0;
            return self.add_node(parent, key, function, recursive.then(|| self.ancestor(parent, key)).flatten());
        }
        if self.overflow == 0 {
            self.overflow = self.add_root(Kind::Overflow)?;
        }
        self.find(self.overflow, key).or_else(|| self.add_node(self.overflow, key, function, None))
    }

    /// The node for untimed calls under `parent`, whose function cells are given innermost first.
    pub fn sampled_node(&mut self, parent: u32, functions: &[u32]) -> u32 {
        let kept = if self.count >= FULL { 1 } else { functions.len() };
        functions.iter().take(kept).rev().fold(parent, |node, &function| {
            self.child(node, Kind::Sample, function).map_or(node, |child| self.node(child).target)
        })
    }

    pub fn is_large(&self) -> bool {
        self.count >= LARGE
    }

    /// Sets aside the time so far, which the samples to come say nothing about.
    pub fn settle(&mut self) {
        for bucket in 0..=self.mask as usize {
            for cell in self.chain(self.buckets()[bucket]) {
                if matches!(self.cells.at::<Link>(cell).kind(), Some(Kind::Call | Kind::Root)) {
                    let node = self.node(cell);
                    node.settled_ticks += core::mem::take(&mut node.ticks);
                }
            }
        }
    }

    /// The node itself or the one above it that has this key, looking no further than nodes of the key's kind go.
    fn ancestor(&self, node: u32, key: u32) -> Option<u32> {
        let path = core::iter::successors(Some(node), |&node| Some(self.node(node).link.owner));
        let same_kind = |&node: &u32| self.node(node).link.key >> 24 == key >> 24;
        path.take_while(same_kind).find(|&node| self.node(node).link.key == key)
    }

    fn add_node(&mut self, owner: u32, key: u32, function: u32, folds_into: Option<u32>) -> Option<u32> {
        let cell = self.allocate::<Node>()?;
        let node = self.node(cell);
        (node.target, node.function) = (folds_into.unwrap_or(cell), function);
        node.least_distance = Node::NO_DISTANCE;
        self.insert(cell, owner, key);
        Some(cell)
    }

    fn buckets(&self) -> &'static mut [u32] {
        // SAFETY: The table is the thread's own, is that long, and is never freed.
        unsafe { core::slice::from_raw_parts_mut(self.buckets, self.mask as usize + 1) }
    }

    /// The hooks compute the same.
    fn bucket(&self, owner: u32, key: u32) -> &'static mut u32 {
        let hash = (key.wrapping_mul(HASH_FACTOR) >> HASH_SHIFT).wrapping_add(owner) / CELL_BYTES;
        &mut self.buckets()[(hash & self.mask) as usize]
    }

    /// Reads each cell's successor before it yields the cell, so the cell may be moved to another chain.
    fn chain(&self, first: u32) -> impl Iterator<Item = u32> + use<> {
        let (cells, mut next) = (self.cells, first);
        core::iter::from_fn(move || {
            let cell = Some(next).filter(|&cell| cell != 0)?;
            next = cells.at::<Link>(cell).next;
            Some(cell)
        })
    }

    pub fn find(&self, owner: u32, key: u32) -> Option<u32> {
        self.chain(*self.bucket(owner, key)).find(|&cell| {
            let link = self.cells.at::<Link>(cell);
            link.key == key && link.owner == owner
        })
    }

    pub fn insert(&mut self, cell: u32, owner: u32, key: u32) {
        self.count += 1;
        if self.count > self.mask / 2 && self.mask + 1 < MOST_BUCKETS {
            self.grow();
        }
        let link = self.cells.at::<Link>(cell);
        link.key = key;
        link.next = core::mem::replace(self.bucket(owner, key), cell);
        // The owner marks the cell as in use, so a reader or a SIGKILL must not see it first.
        core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
        link.owner = owner;
    }

    /// The old table stays mapped: this may be a signal handler, and the hook that it interrupted may be reading it.
    fn grow(&mut self) {
        const FACTOR: usize = 4;
        let old = self.buckets();
        let Ok(new) = sys::allocate(FACTOR * size_of_val(old)) else { return };
        (self.buckets, self.mask) = (new as *mut u32, (FACTOR * old.len() - 1) as u32);
        for cell in old.iter().flat_map(|&first| self.chain(first)) {
            let link = self.cells.at::<Link>(cell);
            link.next = core::mem::replace(self.bucket(link.owner, link.key), cell);
        }
    }
}

impl Node {
    /// No real distance is odd.
    const NO_DISTANCE: u32 = 1;
    /// Added to the spread, for good, once a call has [needed them](super::arch::needs_checks).
    pub const NEEDS_CHECKS: u32 = 1;

    /// Lets the fast path take calls at this distance on the stack from the owner's frame.
    pub fn accept_distance(&mut self, distance: usize, needs_checks: bool) {
        let (distance, spread) = (distance as u32, self.distance_spread & !Self::NEEDS_CHECKS);
        let checks = if needs_checks { Self::NEEDS_CHECKS } else { self.distance_spread & Self::NEEDS_CHECKS };
        let (least, most) = match self.least_distance {
            Self::NO_DISTANCE => (distance, distance),
            least => (least.min(distance), (least + spread).max(distance)),
        };
        (self.least_distance, self.distance_spread) = (least, (most - least) | checks);
    }
}
