//! Writes a thread's trace into blocks of the process's file, so that it too outlives any death of the process.
//!
//! Blocking signals would cost five times as much as the rest, so most records are written without. While that goes
//! on the writer is *busy*, which sends a handler's probes to the slow path. They go on in a new block, and the write
//! that they interrupted finds at its end that it does not count.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use instr_events::MOST_COUNTERS;

use crate::image::exchange::ExchangeInThread;
use crate::image::frames::Frames;
use crate::image::launch::Settings;
use crate::image::sys::{self, SignalsBlocked};
use crate::image::thread::Thread;
use crate::layout::counters::Count;
use crate::layout::process::{CELL_BYTES, Kind, Link};
use crate::layout::trace::{Record, TraceBlock};

/// A number of 64 bits takes up to 10 bytes.
const LONGEST_RECORD: usize = 10 * (2 + Record::MOST_NUMBERS);

/// How far the trace has come.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// The newest block, or 0.
    block: u32,
    used: u32,
    /// The time of the last record, or 0.
    last: u64,
    /// The place of the top frame, as the records have it.
    top: u32,
}

#[derive(Default)]
pub struct Writer {
    /// The stack pointer of the work that goes on with signals let in, or 0. A hook sets it for itself.
    pub busy_at: AtomicUsize,
    /// One is in force, and a write with signals let in prepares the other.
    cursors: [Cursor; 2],
    /// The index of the one in force, to which [`Self::WRITING`] may be added.
    turn: AtomicU32,
    pub is_cut: bool,
    /// How much of each counter the records hold.
    counted: [i64; MOST_COUNTERS],
}

impl Writer {
    const WRITING: u32 = 2;

    /// Signals must be blocked.
    fn cursor(&mut self) -> &mut Cursor {
        &mut self.cursors[(*self.turn.get_mut() & 1) as usize]
    }
}

impl Thread {
    pub fn is_tracing(&self) -> bool {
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
        self.write_blocked(now, |thread, cursor| thread.put(cursor, record, now, numbers))
    }

    /// The same where signals need not be blocked.
    pub(super) fn trace_quickly(&mut self, record: Record, now: u64, numbers: &[u64]) -> Option<()> {
        let is_written = self.parallel.trace.busy_at.load(Relaxed) == 0 && {
            self.parallel.trace.busy_at.store(&raw const now as usize, Relaxed);
            self.write_unblocked(|thread, cursor| thread.put(cursor, record, now, numbers)).is_some()
        };
        if is_written {
            self.parallel.trace.busy_at.store(0, Relaxed);
            return Some(());
        }
        let _signals = SignalsBlocked::new();
        self.end_busy_spell(&raw const now as usize);
        self.trace(record, now, numbers)
    }

    /// Records the frames that a hook has just opened or closed. Returns `None` if that needs the slow path.
    #[inline]
    pub fn trace_hook(&mut self) -> Option<()> {
        let now = self.last_probe();
        self.write_unblocked(|thread, cursor| {
            // A handler that switches fibers may change the frames at any point, so this is read once.
            let top = thread.frames.place();
            compiler_fence(SeqCst);
            while cursor.top != top {
                thread.follow_one_frame(cursor, top, now)?;
            }
            Some(())
        })?;
        self.skip_time_since(now);
        self.parallel.trace.busy_at.store(0, Relaxed);
        Some(())
    }

    /// Records what a hook has done to the frames and not told: it has given up, or a signal has interrupted it.
    pub fn catch_up_with_hook(&mut self, stack_pointer: usize) {
        if self.parallel.trace.busy_at.load(Relaxed) != 0 {
            let (now, top) = (self.last_probe(), self.frames.place());
            while self.parallel.trace.cursor().top != top
                && self.write_blocked(now, |thread, cursor| thread.follow_one_frame(cursor, top, now)).is_some()
            {
            }
            self.end_busy_spell(stack_pointer);
        }
    }

    /// The slow path has recorded its own changes to the frames.
    pub fn note_frames_traced(&mut self) {
        self.parallel.trace.cursor().top = self.frames.place();
    }

    /// Unless this is a handler that has interrupted the busy work, that is over, or a `longjmp` has left it.
    fn end_busy_spell(&mut self, stack_pointer: usize) {
        let busy_at = self.parallel.trace.busy_at.load(Relaxed);
        let is_above = || {
            self.stack_top(busy_at).is_some_and(|end| (busy_at..end).contains(&stack_pointer))
                && sys::signal_stack_at(stack_pointer).is_none()
        };
        if stack_pointer == busy_at || is_above() {
            self.parallel.trace.busy_at.store(0, Relaxed);
        }
    }

    /// Brings the cursor one frame nearer to `top`. Frames that have been closed are still intact.
    #[inline]
    fn follow_one_frame(&self, cursor: &mut Cursor, top: u32, now: u64) -> Option<()> {
        let opens = cursor.top < top;
        let place = if opens { Frames::above(cursor.top, 1) } else { cursor.top };
        match self.frames.at(place).function_cell() {
            Some(cell) if opens => {
                self.put(cursor, Record::Enter, now, &[self.tree.function(cell).link.number().into()])?
            }
            Some(_) => self.put(cursor, Record::Leave, now, &[])?,
            None => {}
        }
        cursor.top = if opens { place } else { Frames::below(place) };
        Some(())
    }

    /// Writes a record at the cursor, if there is room. It counts once the cursor is in force.
    #[inline]
    fn put(&self, cursor: &mut Cursor, record: Record, now: u64, numbers: &[u64]) -> Option<()> {
        let room = self.room_at(cursor)?;
        let before = cursor.last.max(self.cell().started);
        let (now, kind, mut length) = (now.max(before), record as u64, 0);
        let mut put = |mut number: u64| {
            while number >= 0x80 {
                room[length] = number as u8 | 0x80;
                (number, length) = (number >> 7, length + 1);
            }
            room[length] = number as u8;
            length += 1;
        };
        put((now - before) << 2 | kind.min(Record::LONG));
        if kind >= Record::LONG {
            put(kind);
        }
        numbers.iter().copied().for_each(put);
        (cursor.used, cursor.last) = (cursor.used + length as u32, now);
        Some(())
    }

    #[inline]
    fn room_at(&self, cursor: &Cursor) -> Option<&'static mut [u8; LONGEST_RECORD]> {
        self.block_at(cursor)?.records.get_mut(cursor.used as usize..)?.first_chunk_mut()
    }

    #[inline]
    fn block_at(&self, cursor: &Cursor) -> Option<&'static mut TraceBlock> {
        (cursor.block != 0).then(|| self.tree.cells.at(cursor.block))
    }

    /// Tells the file of the records before the cursor. A handler may have told it of later ones already.
    #[inline]
    fn announce(&self, cursor: &Cursor) {
        if let Some(block) = self.block_at(cursor) {
            // SAFETY: The field is aligned, and a signal handler's probes are its only other writers.
            let used = unsafe { AtomicU32::from_ptr(&raw mut block.used) };
            // If this fails, a handler has just written.
            let told = used.load(Relaxed);
            used.exchange_in_thread(told, told.max(cursor.used));
        }
    }

    /// The caller has made the writer busy.
    #[inline]
    fn write_unblocked(&mut self, write: impl FnOnce(&Self, &mut Cursor) -> Option<()>) -> Option<()> {
        let turn = self.parallel.trace.turn.load(Relaxed) & 1;
        self.parallel.trace.turn.store(turn | Writer::WRITING, Relaxed);
        compiler_fence(SeqCst);
        let mut cursor = self.parallel.trace.cursors[turn as usize];
        compiler_fence(SeqCst);
        // After a handler has written, the room at the cursor is the next handler's.
        let may_write = self.parallel.trace.turn.load(Relaxed) & Writer::WRITING != 0 && self.is_tracing();
        if !may_write || write(self, &mut cursor).is_none() {
            self.parallel.trace.turn.store(turn, Relaxed);
            return None;
        }
        self.parallel.trace.cursors[turn as usize ^ 1] = cursor;
        self.parallel.trace.turn.exchange_in_thread(turn | Writer::WRITING, turn ^ 1).then(|| self.announce(&cursor))
    }

    fn write_blocked(&mut self, now: u64, write: impl FnOnce(&Self, &mut Cursor) -> Option<()>) -> Option<()> {
        if !self.is_tracing() {
            return None;
        }
        let mut cursor = *self.parallel.trace.cursor();
        let turn = self.parallel.trace.turn.get_mut();
        let is_interrupting = core::mem::replace(turn, *turn & 1) & Writer::WRITING != 0;
        if is_interrupting || self.room_at(&cursor).is_none() {
            self.announce(&cursor);
            (cursor.block, cursor.used) = (self.new_block(&cursor, now)?, 0);
        }
        write(self, &mut cursor)?;
        *self.parallel.trace.cursor() = cursor;
        self.announce(&cursor);
        Some(())
    }

    /// Every thread gets a first block, if only to say that its trace was cut.
    #[cold]
    fn new_block(&mut self, cursor: &Cursor, now: u64) -> Option<u32> {
        const BYTES: usize = size_of::<TraceBlock>();
        let (process, newest) = (self.process, self.block_at(cursor));
        let is_allowed =
            process.parallel.trace_bytes.fetch_add(BYTES as u64, Relaxed) < process.launch.settings.trace_bytes;
        let Some(start) =
            (is_allowed || newest.is_none()).then(|| process.lock().store.take(BYTES, CELL_BYTES as usize)).flatten()
        else {
            self.parallel.trace.is_cut = true;
            newest?.cut_at = now.max(cursor.last);
            return None;
        };
        process.cells.at::<TraceBlock>(start).link = Link { key: Kind::Trace.key(0), owner: self.tree.thread, next: 0 };
        Some(start)
    }
}
