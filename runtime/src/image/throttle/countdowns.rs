//! Fills and empties countdowns, so that the file has every function's exact count at any instant.

use core::sync::atomic::{Ordering, compiler_fence};

use crate::image::arch;
use crate::image::thread::Thread;
use crate::layout::module::Traits;
use crate::layout::process::{Function, Kind, Page};

impl Thread {
    /// Has every function's next call timed, because no later one is to stand for the untimed calls so far.
    pub fn end_all_skips(&mut self) {
        if self.throttle.has_countdowns {
            self.tree.functions().for_each(|cell| _ = self.end_skip(self.tree.function(cell)));
        }
    }

    /// Puts the untimed calls since the function's last timed one on that one's path, and returns their number.
    pub(super) fn end_skip(&mut self, function: &mut Function) -> u32 {
        self.empty_countdown(function);
        let skipped = core::mem::take(&mut function.review.skipped);
        if skipped > 0 {
            self.tree.node(function.review.last_node).represented_calls += u64::from(skipped);
            function.review.calls += u64::from(skipped);
        }
        skipped
    }

    /// Stops throttling a function that has turned out to wait, or to call back from code that cannot be unwound.
    pub fn always_time(&mut self, cell: u32) {
        let function = self.tree.function(cell);
        function.review.traits = function.review.traits | Traits::OPAQUE;
        self.empty_countdown(function);
    }

    /// Has the next call of each function with some traits timed.
    pub fn time_again(&mut self, selected: impl Fn(Traits) -> bool) {
        for cell in self.tree.functions() {
            let function = self.tree.function(cell);
            if selected(function.review.traits) {
                self.empty_countdown(function);
            }
        }
    }

    fn empty_countdown(&mut self, function: &mut Function) {
        let left = self.countdown(function.link.number()).left();
        if function.review.skipped > 0 && left > 0 {
            self.add_to_countdown(function, -left);
            function.review.skipped -= left as u32;
        }
    }

    /// Keeps a function that `INSTR_FILTER` excludes away from the runtime.
    pub fn ignore(&mut self, function: u32) {
        self.countdown(function).add(1 << 30);
        self.throttle.has_countdowns = true;
    }

    /// The flag in `credit` keeps the count exact for a reader that comes between the two changes.
    pub(super) fn add_to_countdown(&mut self, function: &mut Function, calls: i32) {
        let (credit, countdown) = (function.credit, self.countdown(function.link.number()));
        let left = i64::from(countdown.left()).max(0);
        let write = |to: &mut u64, value| {
            compiler_fence(Ordering::SeqCst);
            *to = value;
            compiler_fence(Ordering::SeqCst);
        };
        write(&mut function.credit, credit.wrapping_add_signed(-2 * left) | 1);
        countdown.add(calls);
        write(&mut function.credit, credit.wrapping_add_signed(2 * i64::from(calls)));
    }

    /// Moves the page that holds the function's countdown into the file, where it outlives the process.
    pub(super) fn share_countdown(&mut self, function: &mut Function) -> Option<()> {
        if function.countdown != 0 {
            return Some(());
        }
        let address = &raw mut *self.countdown(function.link.number()) as usize;
        let page_bytes = arch::page_bytes();
        let page = address & !(page_bytes - 1);
        let key = Kind::Page.key(function.link.number() / (page_bytes as u32 / 4));
        let cell = self.tree.find(self.tree.thread, key).or_else(|| {
            let cell = self.tree.allocate::<Page>()?;
            let mut guarded = self.process.lock();
            let start = guarded.store.take(page_bytes, page_bytes)?;
            let announcement: &mut Page = self.tree.cells.at(cell);
            (announcement.start, announcement.bytes) = (start, page_bytes as u32);
            self.tree.insert(cell, self.tree.thread, key);
            // SAFETY: The page is the thread's own, and its contents carry over to what replaces it.
            unsafe {
                core::ptr::copy_nonoverlapping(
                    page as *const u8,
                    (self.tree.cells.0 + start as usize) as _,
                    page_bytes,
                );
                if !guarded.store.map_again(start, page, page_bytes) {
                    self.throttle.turn_off();
                    return None;
                }
            }
            Some(cell)
        })?;
        self.throttle.has_countdowns = true;
        function.countdown = self.tree.cells.at::<Page>(cell).start + (address - page) as u32;
        Some(())
    }
}
