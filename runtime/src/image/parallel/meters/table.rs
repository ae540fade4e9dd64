//! The functions that get meters, and how each shows what it used.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::{FIRST_FIXED, METERS, MOST_METERS, Meter, USABLE_SIZE, entry, length};
use crate::image::gates::loader::Symbols;
use crate::image::gates::patch::Redirection;
use crate::image::launch::Settings;
use crate::layout::module::Traits;
use crate::layout::parallel::Quantity::{self, BytesRead, BytesWritten};
use crate::layout::parallel::watching;

#[derive(Clone, Copy)]
pub enum Use {
    Heap(HeapUse),
    Move(Quantity, Measure),
    /// It is carried out by its relative that takes a `va_list` after this many arguments.
    Print {
        fixed_arguments: u8,
    },
    /// It tells which function an address is in. `dladdr1` has two more arguments.
    Describe {
        has_extra: bool,
    },
    Backtrace,
    /// It names the addresses of a backtrace, in strings or in a file.
    NameFrames,
    /// The runtime may have to prepare for it.
    Announce(Traits),
}

#[derive(Clone, Copy)]
pub enum HeapUse {
    /// It returns a new block.
    Allocate,
    /// It stores a new block through its first argument, and returns 0.
    AllocateInPlace,
    Reallocate,
    Free,
}

/// How a function tells the bytes that it moved.
#[derive(Clone, Copy)]
pub enum Measure {
    /// It returns them, as a `ssize_t` or as an `int`.
    Long,
    Int,
    /// It returns a number of items, and the argument with this index is their size.
    Items(u8),
    /// It returns the string that it read, or null.
    Line,
    /// It writes its first argument and this many bytes more, or returns `EOF`.
    Text(u8),
}

impl Measure {
    /// # Safety
    /// A function that measures so must have just been called with these arguments.
    #[inline]
    pub unsafe fn bytes(self, arguments: [usize; 5], result: usize) -> u64 {
        match self {
            Self::Long => (result as i64).max(0) as u64,
            Self::Int => (result as i32).max(0) as u64,
            Self::Items(size) => result.wrapping_mul(arguments[usize::from(size)]) as u64,
            // SAFETY: The call succeeded, so its string is terminated.
            Self::Line if result != 0 => unsafe { length(result) },
            // SAFETY: The same.
            Self::Text(more) if result as i32 >= 0 => u64::from(more) + unsafe { length(arguments[0]) },
            _ => 0,
        }
    }
}

/// Fortran's `allocate` ends up in these, and so does `new` unless the allocator has its own.
const HEAP: [(&str, HeapUse); 4] = [
    (
        "malloc calloc aligned_alloc memalign valloc pvalloc _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t \
         _ZnwmSt11align_val_t _ZnamSt11align_val_t",
        HeapUse::Allocate,
    ),
    ("posix_memalign", HeapUse::AllocateInPlace),
    ("realloc", HeapUse::Reallocate),
    (
        "free free_sized free_aligned_sized _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t \
         _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t",
        HeapUse::Free,
    ),
];

/// C++ streams and Fortran's units end up in these. The C library's own streams call the kernel without them.
/// `getc` and `putc` would take several times as long with a meter; the reader counts their calls instead.
const MOVES: [(&str, Quantity, Measure); 9] = [
    (
        "read pread pread64 readv preadv preadv64 preadv2 preadv64v2 __read_chk __pread_chk __pread64_chk getline \
         getdelim __getdelim",
        BytesRead,
        Measure::Long,
    ),
    ("fread fread_unlocked", BytesRead, Measure::Items(1)),
    ("__fread_chk __fread_unlocked_chk", BytesRead, Measure::Items(2)),
    ("fgets fgets_unlocked __fgets_chk __fgets_unlocked_chk", BytesRead, Measure::Line),
    ("write pwrite pwrite64 writev pwritev pwritev64 pwritev2 pwritev64v2", BytesWritten, Measure::Long),
    ("vprintf vfprintf vdprintf __vprintf_chk __vfprintf_chk __vdprintf_chk", BytesWritten, Measure::Int),
    ("fwrite fwrite_unlocked", BytesWritten, Measure::Items(1)),
    ("fputs fputs_unlocked", BytesWritten, Measure::Text(0)),
    ("puts", BytesWritten, Measure::Text(1)),
];

const PRINTS: [(&str, &str, u8); FIRST_FIXED] = [
    ("printf", "vprintf", 1),
    ("fprintf", "vfprintf", 2),
    ("dprintf", "vdprintf", 2),
    ("__printf_chk", "__vprintf_chk", 2),
    ("__fprintf_chk", "__vfprintf_chk", 3),
    ("__dprintf_chk", "__vdprintf_chk", 3),
];

/// Measured code's own calls of the announced ones are seen in any case. This is for everyone else's.
const ALWAYS: &[(&str, Use)] = &[
    ("dladdr", Use::Describe { has_extra: false }),
    ("dladdr1", Use::Describe { has_extra: true }),
    ("backtrace", Use::Backtrace),
    ("backtrace_symbols", Use::NameFrames),
    ("backtrace_symbols_fd", Use::NameFrames),
    #[cfg(target_arch = "aarch64")]
    ("_dl_allocate_tls", Use::Announce(Traits::PREPARES_THREAD)),
    ("clone", Use::Announce(Traits::CLONE)),
    ("prctl", Use::Announce(Traits::PRCTL)),
    ("syscall", Use::Announce(Traits::SYSCALL)),
];

/// A library that defines one of these makes a program parallel.
const PARALLEL: [&str; 4] = ["MPI_Init", "shmem_init", "GOMP_barrier", "__kmpc_fork_call"];

/// Sets up the meters that are wanted. Returns what will lead to them, and their bits of [`watching`].
/// `objects` starts with the program, and `is_measured` tells the library that this runtime is part of.
pub fn prepare(
    settings: &Settings,
    objects: impl Iterator<Item = Symbols> + Clone,
    is_measured: impl Fn(Symbols) -> bool,
) -> (Vec<Redirection>, u32) {
    // What the program itself defines, it calls directly.
    let provider = |name: &str| {
        let first = objects.clone().enumerate().find(|(_, object)| object.find(name).is_some());
        first.filter(|&(place, _)| place > 0).map(|(_, library)| library)
    };
    let mut added: Vec<(usize, Meter)> = Vec::new();
    let mut add = |index: usize, library: Symbols, name: &str, target: Option<usize>, how| {
        let symbol = library.symbol(name).filter(|symbol| symbol.is_defined_function() && index < MOST_METERS)?;
        let function = library.address(symbol);
        let meter = Meter { function, target: target.unwrap_or(function), library, size: symbol.size, how };
        added.iter().all(|(_, other)| other.function != function).then(|| added.push((index, meter)))
    };
    let (mut fixed, mut bits): (Vec<(Symbols, &str, Use)>, u32) = (Vec::new(), 0);

    // Programs that are not parallel include those that allocate most often.
    let is_parallel = || objects.clone().any(|object| PARALLEL.iter().any(|name| object.find(name).is_some()));
    if let Some(allocator) = provider("malloc").filter(|_| settings.memory.unwrap_or_else(is_parallel))
        && let Some(usable_size) = allocator.find("malloc_usable_size")
    {
        USABLE_SIZE.store(usable_size, Relaxed);
        for (names, how) in HEAP {
            fixed.extend(names.split(' ').map(|name| (allocator, name, Use::Heap(how))));
        }
        bits |= watching::HEAP;
    }
    if settings.io != Some(false) && provider("write").is_some() {
        for (names, quantity, measure) in MOVES {
            let how = Use::Move(quantity, measure);
            fixed.extend(names.split(' ').filter_map(|name| Some((provider(name)?, name, how))));
        }
        for (index, (name, relative, fixed_arguments)) in PRINTS.into_iter().enumerate() {
            // Only glibc's relative is known to do the same. If that is measured, it is to see the program's own calls.
            let is_plain_glibc =
                |&library: &Symbols| library.find("gnu_get_libc_version").is_some() && !is_measured(library);
            if let Some(library) = provider(name).filter(is_plain_glibc)
                && let Some(target) = library.find(relative)
            {
                add(index, library, name, Some(target), Use::Print { fixed_arguments });
            }
        }
        bits |= watching::IO;
    }
    fixed.extend(ALWAYS.iter().filter_map(|&(name, how)| Some((provider(name)?, name, how))));
    fixed.into_iter().fold(FIRST_FIXED, |index, (library, name, how)| {
        add(index, library, name, None, how).map_or(index, |()| index + 1)
    });
    // SAFETY: Nothing leads to the meters yet.
    added.iter().for_each(|&(index, meter)| unsafe { (*METERS.0.get())[index] = Some(meter) });
    (redirections(added), bits)
}

/// Every name of a function leads to its one meter, so that pointers to them stay equal.
fn redirections(mut meters: Vec<(usize, Meter)>) -> Vec<Redirection> {
    meters.sort_unstable_by_key(|(_, meter)| meter.function);
    let mut all = Vec::new();
    for own in meters.chunk_by(|(_, one), (_, other)| core::ptr::eq(one.library.object, other.library.object)) {
        let library = own[0].1.library;
        all.extend(library.all().filter(|symbol| symbol.is_defined_function()).filter_map(|symbol| {
            let place = own.binary_search_by_key(&library.address(symbol), |(_, meter)| meter.function).ok()?;
            Some(Redirection { library, symbol, replacement: entry(own[place].0) })
        }));
    }
    all
}
