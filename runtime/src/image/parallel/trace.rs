//! Writes a thread's trace into blocks of the process's file, so that it too outlives any death of the process.

use core::sync::atomic::{Ordering, fence};

use crate::image::arch;
use crate::image::sys::SignalsBlocked;
use crate::image::thread::Thread;
use crate::layout::parallel::{Record, TraceBlock};
use crate::layout::process::{CELL_BYTES, Kind, Link};

/// Five numbers of 64 bits.
const LONGEST_RECORD: usize = 50;

#[derive(Default)]
pub struct Writer {
    /// The newest block, or 0.
    block: u32,
    /// The time of the last record, or 0.
    last: u64,
    pub is_cut: bool,
}

impl Thread {
    pub fn trace_send(&mut self, peer: u32, tag: u32, bytes: u64) {
        let _signals = SignalsBlocked::new();
        self.trace(Record::Send, arch::ticks(), &[peer.into(), tag.into(), bytes]);
    }

    pub fn trace_receive(&mut self, peer: u32, tag: u32, bytes: u64, posted: u64) {
        let (_signals, now) = (SignalsBlocked::new(), arch::ticks());
        self.trace(Record::Receive, now, &[peer.into(), tag.into(), bytes, now.saturating_sub(posted)]);
    }

    /// Signals must be blocked.
    pub(super) fn trace(&mut self, record: Record, now: u64, numbers: &[u64]) -> Option<()> {
        if self.parallel.trace.is_cut || !self.parallel.phase.is_recorded() {
            return None;
        }
        let block = self.block_with_room(now)?;
        let before = self.parallel.trace.last.max(self.cell().started);
        self.parallel.trace.last = now.max(before);
        let mut end = block.used as usize;
        for mut number in [now.saturating_sub(before) << 2 | record as u64].into_iter().chain(numbers.iter().copied()) {
            while number >= 0x80 {
                block.records[end] = number as u8 | 0x80;
                (number, end) = (number >> 7, end + 1);
            }
            block.records[end] = number as u8;
            end += 1;
        }
        fence(Ordering::Release);
        block.used = end as u32;
        Some(())
    }

    /// Every thread gets a first block, if only to say that its trace was cut.
    fn block_with_room(&mut self, now: u64) -> Option<&'static mut TraceBlock> {
        const BYTES: usize = size_of::<TraceBlock>();
        let (process, writer) = (self.process, &mut self.parallel.trace);
        let newest = (writer.block != 0).then(|| process.cells.at::<TraceBlock>(writer.block));
        if newest.as_ref().is_some_and(|block| block.used as usize + LONGEST_RECORD <= block.records.len()) {
            return newest;
        }
        let is_allowed = process.parallel.trace_bytes.fetch_add(BYTES as u64, Ordering::Relaxed)
            < process.launch.settings.trace_bytes;
        let Some(start) =
            (is_allowed || newest.is_none()).then(|| process.lock().store.take(BYTES, CELL_BYTES as usize)).flatten()
        else {
            writer.is_cut = true;
            newest?.cut_at = now;
            return None;
        };
        writer.block = start;
        let block = process.cells.at::<TraceBlock>(start);
        block.link = Link { key: Kind::Trace.key(0), owner: self.tree.thread, next: 0 };
        Some(block)
    }
}
