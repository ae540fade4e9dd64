//! Writes a thread's trace into blocks of the process's file, so that it too outlives any death of the process.

use core::sync::atomic::{Ordering, fence};

use instr_events::MOST_COUNTERS;

use crate::image::launch::Settings;
use crate::image::thread::Thread;
use crate::layout::counters::Count;
use crate::layout::process::{CELL_BYTES, Kind, Link};
use crate::layout::trace::{Record, TraceBlock};

/// A number of 64 bits takes up to 10 bytes.
const LONGEST_RECORD: usize = 10 * (2 + Record::MOST_NUMBERS);

#[derive(Default)]
pub struct Writer {
    /// The newest block, or 0.
    block: u32,
    /// The time of the last record, or 0.
    last: u64,
    pub is_cut: bool,
    /// How much of each counter the records hold.
    counted: [i64; MOST_COUNTERS],
}

impl Thread {
    pub(super) fn is_tracing(&self) -> bool {
        !self.parallel.trace.is_cut && self.parallel.phase.is_recorded()
    }

    /// Records a call's start or end, after what has been counted up to it. Signals must be blocked.
    pub(super) fn trace_probe(&mut self, record: Record, numbers: &[u64]) {
        let (now, Settings { trace, .. }) = (self.parallel.now, &self.process.launch.settings);
        for counter in (0..self.process.launch.events.counters.len()).filter(|_| *trace) {
            let cell = self.tree.find(self.tree.thread, Kind::Count.key(counter as u32));
            let total = cell.map_or(0, |cell| self.tree.cells.at::<Count>(cell).count);
            let more = total - self.parallel.trace.counted[counter];
            if more > 0 && self.trace(Record::Count, now, &[counter as u64, more as u64]).is_some() {
                self.parallel.trace.counted[counter] = total;
            }
        }
        self.trace(record, now, numbers);
    }

    /// A time before that of the last record stands for that one. Signals must be blocked.
    pub(super) fn trace(&mut self, record: Record, now: u64, numbers: &[u64]) -> Option<()> {
        if !self.is_tracing() {
            return None;
        }
        let before = self.parallel.trace.last.max(self.cell().started);
        let (now, kind) = (now.max(before), record as u64);
        let block = self.block_with_room(now)?;
        self.parallel.trace.last = now;
        let mut end = block.used as usize;
        let mut put = |mut number: u64| {
            while number >= 0x80 {
                block.records[end] = number as u8 | 0x80;
                (number, end) = (number >> 7, end + 1);
            }
            block.records[end] = number as u8;
            end += 1;
        };
        put((now - before) << 2 | kind.min(Record::LONG));
        if kind >= Record::LONG {
            put(kind);
        }
        numbers.iter().copied().for_each(put);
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
