//! How much memory a process holds.

use core::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use crate::image::process::Process;
use crate::image::sys::File;
use crate::image::{counters, procfs};
use crate::layout::parallel::Usage;

/// How much of a heap is in use.
#[derive(Default)]
pub struct Level(AtomicI64);

impl Level {
    /// `peak` is in the file's header.
    pub fn change(&self, bytes: i64, peak: &mut u64) {
        raise(peak, self.0.fetch_add(bytes, Relaxed) + bytes);
    }

    /// Keeps small changes in the thread's own `unshared`, so that threads do not fight over one cache line.
    #[inline]
    pub fn change_in_batches(&self, unshared: &mut i64, bytes: i64, peak: &mut u64) {
        const BATCH_BYTES: u64 = 32 << 10;
        *unshared += bytes;
        if unshared.unsigned_abs() > BATCH_BYTES {
            self.change(core::mem::take(unshared), peak);
        } else if bytes > 0 {
            raise(peak, self.0.load(Relaxed) + *unshared);
        }
    }
}

#[inline]
fn raise(peak: &mut u64, level: i64) {
    // SAFETY: The word is aligned, and while the process runs nothing else writes it.
    let (peak, level) = (unsafe { AtomicU64::from_ptr(peak) }, level.max(0) as u64);
    if level > peak.load(Relaxed) {
        peak.fetch_max(level, Relaxed);
    }
}

/// Keeps the peak of resident memory fresh, for a process that is killed.
#[derive(Default)]
pub struct Residence {
    /// `getrusage` includes what the process held before its `exec`, which may be a whole launcher.
    peak_at_start: AtomicU64,
    /// When to look again, in ticks.
    due: AtomicU64,
}

impl Residence {
    fn peak() -> u64 {
        // A thread has the same peak as its process, and asking for the process's may end the time slice.
        counters::usage().map_or(0, |[_, _, _, _, kibibytes, ..]| kibibytes << 10)
    }

    pub fn begin(&self) {
        self.peak_at_start.store(Self::peak(), Relaxed);
    }

    #[inline]
    pub fn refresh(&self, process: &Process, now: u64) {
        const INTERVAL_NS: u64 = 10_000_000;
        if now > self.due.load(Relaxed) {
            self.due.store(now + process.calibration.ticks_in(INTERVAL_NS), Relaxed);
            let peak = Some(Self::peak()).filter(|&peak| peak > self.peak_at_start.load(Relaxed));
            raise(&mut process.header().usage.peak_rss, peak.unwrap_or(0) as i64);
        }
    }
}

/// The exact figure, as the process ends.
pub fn note_peak_rss(usage: &mut Usage) {
    let mut buffer = [const { core::mem::MaybeUninit::uninit() }; 2048];
    // The first thread, which `self` stands for, may have ended.
    let open = |path: &[u8]| File::open_terminated(path, 0);
    let file = open(b"/proc/thread-self/status\0").or_else(|_| open(b"/proc/self/status\0"));
    let status = file.and_then(|file| file.read_once(&mut buffer));
    let line = status.unwrap_or_default().split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"VmHWM:"));
    let kibibytes = line.and_then(|line| procfs::number(line.strip_suffix(b"kB")?.trim_ascii(), 10));
    usage.peak_rss = kibibytes.unwrap_or(0) << 10;
}
