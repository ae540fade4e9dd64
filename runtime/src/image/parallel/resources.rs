//! The heap, input and output, and resident memory.

use core::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::ask;
use crate::image::gates::loader::Symbols;
use crate::image::gates::{Call, Gate};
use crate::image::procfs;
use crate::image::sys::File;
use crate::image::thread::Thread;
use crate::layout::parallel::{Quantity, Usage};

/// How a function of the C library shows what it used.
#[derive(Clone, Copy)]
pub enum Use {
    /// It returns a new block.
    Allocate,
    /// It stores a new block through its first argument, and returns 0.
    AllocateInPlace,
    Reallocate,
    Free,
    /// It returns how many bytes it moved.
    Bytes(Quantity),
    /// It returns how many items it moved, and the argument with this index is their size.
    Items(Quantity, usize),
    /// It moves the string that is its first argument, and then this many bytes more. It fails with 0 or -1.
    Line(Quantity, u64),
    /// It moves one byte, or returns `EOF`.
    Character(Quantity),
}

/// `new` and Fortran's `allocate` end up in these.
pub fn heap_use(name: &str) -> Option<Use> {
    Some(match name {
        "malloc" | "calloc" | "aligned_alloc" | "memalign" | "valloc" | "pvalloc" => Use::Allocate,
        "posix_memalign" => Use::AllocateInPlace,
        "realloc" => Use::Reallocate,
        "free" | "free_sized" | "free_aligned_sized" => Use::Free,
        _ => return None,
    })
}

/// C++ streams and Fortran's units end up in these. The C library's own streams call the kernel without them.
pub fn io_use(name: &str) -> Option<Use> {
    use Quantity::{BytesRead, BytesWritten};
    let plain = name.strip_prefix("__").and_then(|name| name.strip_suffix("_chk"));
    Some(match plain.unwrap_or(name).trim_end_matches("_unlocked").trim_end_matches("64") {
        "read" | "pread" | "readv" | "preadv" | "getline" | "getdelim" | "__getdelim" => Use::Bytes(BytesRead),
        "write" | "pwrite" | "writev" | "pwritev" => Use::Bytes(BytesWritten),
        "fread" => Use::Items(BytesRead, if plain.is_some() { 2 } else { 1 }),
        "fwrite" => Use::Items(BytesWritten, 1),
        "fgetc" | "getc" | "getchar" => Use::Character(BytesRead),
        "fputc" | "putc" | "putchar" => Use::Character(BytesWritten),
        "fgets" => Use::Line(BytesRead, 0),
        "fputs" => Use::Line(BytesWritten, 0),
        "puts" => Use::Line(BytesWritten, 1),
        _ => return None,
    })
}

/// How much of a heap is in use.
#[derive(Default)]
pub struct Level(AtomicI64);

impl Level {
    /// `peak` is in the file's header.
    pub fn change(&self, bytes: i64, peak: &mut u64) {
        let level = (self.0.fetch_add(bytes, Relaxed) + bytes).max(0) as u64;
        // SAFETY: The word is aligned, and this is the only code that writes it.
        let peak = unsafe { AtomicU64::from_ptr(peak) };
        if level > peak.load(Relaxed) {
            peak.fetch_max(level, Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Heap {
    /// The allocator's `malloc_usable_size`, or 0.
    usable_size: AtomicUsize,
    level: Level,
}

impl Heap {
    pub fn prepare(&self, allocator: Symbols) -> bool {
        allocator.find("malloc_usable_size").map(|function| self.usable_size.store(function, Relaxed)).is_some()
    }

    fn size_of(&self, block: usize) -> u64 {
        let function = self.usable_size.load(Relaxed);
        // SAFETY: The block is one that the allocator handed out and that has not been freed.
        if block == 0 || function == 0 { 0 } else { unsafe { ask(function, [block]) as u64 } }
    }
}

pub fn observe(how: Use, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    let (process, first) = (thread.process, call.argument(0));
    let heap = &process.parallel.heap;
    let old = if matches!(how, Use::Free | Use::Reallocate) { heap.size_of(first) } else { 0 };
    call.forward(gate, thread);
    let result = call.result;
    let (allocated, freed) = match how {
        Use::Allocate => (heap.size_of(result), 0),
        // SAFETY: It has just stored the block there.
        Use::AllocateInPlace if result as i32 == 0 => (heap.size_of(unsafe { *(first as *const usize) }), 0),
        Use::Reallocate if result != 0 || call.argument(1) == 0 => (heap.size_of(result), old),
        Use::Free => (0, old),
        Use::Bytes(quantity) => return thread.tally(quantity, [(result as i64).max(0) as u64]),
        Use::Items(quantity, size) => return thread.tally(quantity, [(result * call.argument(size)) as u64]),
        Use::Character(quantity) => return thread.tally(quantity, [u64::from(result as i32 >= 0)]),
        Use::Line(quantity, more) if if quantity == Quantity::BytesRead { result != 0 } else { result as i32 >= 0 } => {
            // SAFETY: The call succeeded, so its string is terminated.
            let length = unsafe { core::ffi::CStr::from_ptr(first as _) }.count_bytes();
            return thread.tally(quantity, [length as u64 + more]);
        }
        _ => return,
    };
    thread.tally(Quantity::BytesAllocated, [allocated, freed]);
    heap.level.change(allocated as i64 - freed as i64, &mut process.header().usage.heap_peak);
}

/// `getrusage` would include what the process held before its `exec`, which may be a whole launcher.
pub fn note_peak_rss(usage: &mut Usage) {
    let mut buffer = [const { core::mem::MaybeUninit::uninit() }; 2048];
    let status = File::open_terminated(b"/proc/self/status\0", 0).and_then(|file| file.read_once(&mut buffer));
    let line = status.unwrap_or_default().split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"VmHWM:"));
    let kibibytes = line.and_then(|line| procfs::number(line.strip_suffix(b"kB")?.trim_ascii(), 10));
    usage.peak_rss = kibibytes.unwrap_or(0) << 10;
}
