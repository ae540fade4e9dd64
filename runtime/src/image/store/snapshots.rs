//! Copies the cells that are not mapped from the file to the file: now and then, and at the end.
//!
//! The runtime has no thread and no signal of its own, so a probe does it.

use core::sync::atomic::Ordering;

use super::Store;
use crate::image::arch;
use crate::image::process::Process;
use crate::image::sys::Errno;
use crate::image::thread::Thread;
use crate::layout::process::{FIRST_CELL, gap};

/// A time that has passed.
pub const AT_ONCE: u64 = 1;
/// The pause between snapshots is a quarter of the run so far, within these bounds.
const SHORTEST_PAUSE_NS: u64 = 100_000_000;
const LONGEST_PAUSE_NS: u64 = 20_000_000_000;
/// It is also this many times as long as the last snapshot took.
const PAUSE_PER_COST: u64 = 200;
/// Finalisers go on running after the end has been marked. The first few that are new get a snapshot each.
const MOST_LATE_SNAPSHOTS: u32 = 8;

fn complaint(error: Errno) -> &'static str {
    match error {
        Errno::DELETED => "the profile's folder was deleted while the program ran, so this run is lost",
        _ => "the profile's file cannot grow, so the rest of this run is incomplete; the report says why",
    }
}

impl Store {
    /// The process ends now: has the next probe take a snapshot, and says so if the file has gone.
    pub fn finish(&mut self, process: &Process) {
        self.late_snapshots = 0;
        self.header().snapshot_due = self.header().snapshot_due.min(AT_ONCE);
        if self.file.as_mut().is_some_and(|backing| backing.with_file(|_| Ok(())) == Err(Errno::DELETED)) {
            process.warn(complaint(Errno::DELETED));
        }
    }

    /// No system call may follow.
    pub fn snapshot_for_last_time(&mut self, process: &Process) {
        if self.header().snapshot_due != 0 {
            self.snapshot(process);
        }
    }

    pub(super) fn note_failure(&mut self, error: Errno) {
        self.header().gaps |= gap::FILE_FULL;
        self.header().write_error = error.0;
    }

    fn snapshot(&mut self, process: &Process) {
        let (cells, shared, used, header) = (self.cells, self.shared, self.used, self.header());
        // SAFETY: The range is mapped, and only the kernel reads it.
        let bytes = |from: usize, to: usize| unsafe { core::slice::from_raw_parts((cells.0 + from) as _, to - from) };
        let Some(backing) = &mut self.file else { return };
        let has_ended = header.ended != 0;
        let written = backing.with_file(|file| {
            let start = shared.max(FIRST_CELL as usize);
            let cells = file.write_at(start, bytes(start, used.max(start)));
            match cells {
                // A live header must not vouch for a stale rest.
                Ok(()) if shared > 0 && !has_ended => {}
                Ok(()) => (header.gaps, header.file_bytes) = (header.gaps & !gap::FILE_FULL, used as u32),
                Err(error) => (header.gaps, header.write_error) = (header.gaps | gap::FILE_FULL, error.0),
            }
            // It goes last, so that it never announces an end that the cells lack.
            if shared == 0 { file.write_at(0, bytes(0, start)).and(cells) } else { cells }
        });
        match written {
            Ok(()) => {}
            // Descriptors come free again.
            Err(Errno::TOO_MANY_FILES) if !has_ended => {}
            Err(error) => {
                self.note_failure(error);
                process.warn(complaint(error));
            }
        }
    }

    fn snapshot_if_due(&mut self, process: &Process, random: u32) {
        let before = arch::ticks();
        if before < self.header().snapshot_due {
            return;
        }
        self.snapshot(process);
        let (now, header) = (arch::ticks(), self.header());
        if header.ended != 0 && self.late_snapshots < MOST_LATE_SNAPSHOTS {
            self.late_snapshots += 1;
            return;
        }
        let [shortest, longest] = [SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS].map(|ns| process.calibration.ticks_in(ns));
        let pause = (now.saturating_sub(header.started) / 4).max(shortest).min(longest);
        let pause = pause.max(now.saturating_sub(before) * PAUSE_PER_COST);
        // The ranks of a job start together, and should not all write together.
        header.snapshot_due = now + pause + pause / 512 * u64::from(random % 256);
    }
}

impl Thread {
    /// Takes a snapshot if one is due, and sees to it that a probe comes back here within a second.
    #[cold]
    #[inline(never)]
    pub fn attend_to_snapshots(&mut self) {
        let process = self.process;
        if arch::ticks() >= process.header().snapshot_due && process.is_current() {
            process.lock().store.snapshot_if_due(process, (arch::ticks() >> 8) as u32);
        }
        // A thread that samples has news often enough.
        if self.sampler.is_idle()
            && let Some(seconds) = process.clock_page.coarse_clock().map(|clock| clock.seconds())
        {
            (self.sampler.news, self.sampler.seen) = (seconds.as_ptr(), seconds.load(Ordering::Relaxed));
            self.publish();
        }
    }
}
