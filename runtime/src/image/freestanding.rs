//! What compiled Rust expects from a C library and a loader.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use super::process::Lock;
use super::{arch, sys};

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: usize,
    addend: usize,
}

/// Applies the image's own relocations, which the loader does not know of. It must run before any other Rust code.
#[inline(always)]
pub fn relocate() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.load(Ordering::Acquire) {
        return;
    }
    let base = arch::address_of!("instr_image");
    let mut next = arch::address_of!("instr_relocations");
    while next < arch::address_of!("instr_relocations_end") {
        // SAFETY: The linker wrote the table. With nothing imported, each entry is relative and points into the
        // image's data. Threads that race here write the same values.
        unsafe {
            let relocation = &*(next as *const Relocation);
            ((base + relocation.offset) as *mut usize).write_volatile(base + relocation.addend);
        }
        next += size_of::<Relocation>();
    }
    DONE.store(true, Ordering::Release);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::warn("internal error in the runtime; please report it");
    sys::exit(70)
}

/// Free lists for sizes that are powers of two. Only set-up allocates, and only one thread sets up at a time.
struct Heap(UnsafeCell<Lists>);

struct Lists {
    free: [*mut u8; Heap::CLASSES],
    unused: core::ops::Range<usize>,
    /// The newest chunk, or 0. Each starts with the address of the one before.
    chunks: usize,
    blocks_in_use: usize,
}

impl Lists {
    const EMPTY: Self = Self { free: [ptr::null_mut(); Heap::CLASSES], unused: 0..0, chunks: 0, blocks_in_use: 0 };
}

/// Gives the heap's memory back unless something is kept in it. A library may be loaded again any number of times.
pub fn release_heap(_lock: &Lock) {
    // SAFETY: See `Sync` below. No block of the chunks is in use.
    unsafe {
        let lists = &mut *HEAP.0.get();
        if lists.blocks_in_use == 0 {
            let mut chunk = core::mem::replace(lists, Lists::EMPTY).chunks;
            while chunk != 0 {
                let older = *(chunk as *const usize);
                sys::unmap(core::mem::replace(&mut chunk, older), Heap::CHUNK);
            }
        }
    }
}

#[global_allocator]
static HEAP: Heap = Heap(UnsafeCell::new(Lists::EMPTY));

// SAFETY: A module is set up while it is being loaded, and all else allocates under the process's lock.
unsafe impl Sync for Heap {}

impl Heap {
    const CLASSES: usize = 17;
    const CHUNK: usize = 1 << 17;

    fn class(layout: Layout) -> usize {
        layout.size().max(16).next_power_of_two().trailing_zeros() as usize
    }
}

// SAFETY: Blocks are disjoint, and aligned to 16 bytes, which is the most that the image's types ask for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = Self::class(layout);
        if class >= Self::CLASSES {
            return sys::allocate(layout.size()).unwrap_or(0) as *mut u8;
        }
        // SAFETY: See `Sync` above.
        let lists = unsafe { &mut *self.0.get() };
        lists.blocks_in_use += 1;
        let block = lists.free[class];
        if !block.is_null() {
            // SAFETY: `dealloc` stored the next free block in this one.
            lists.free[class] = unsafe { *block.cast() };
            return block;
        }
        if lists.unused.len() < 1 << class {
            let Ok(chunk) = sys::allocate(Self::CHUNK) else { return ptr::null_mut() };
            // SAFETY: The chunk is fresh.
            unsafe { *(chunk as *mut usize) = core::mem::replace(&mut lists.chunks, chunk) };
            lists.unused = chunk + 16..chunk + Self::CHUNK;
        }
        lists.unused.start += 1 << class;
        (lists.unused.start - (1 << class)) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: See `Sync` above; the caller is done with the block, which has room for a pointer.
        unsafe {
            let lists = &mut *self.0.get();
            match lists.free.get_mut(Self::class(layout)) {
                Some(list) => {
                    *block.cast() = core::mem::replace(list, block);
                    lists.blocks_in_use -= 1;
                }
                None => sys::unmap(block as usize, layout.size()),
            }
        }
    }
}

// The accesses below are volatile so that the compiler does not turn each loop into a call of itself.

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: The caller vouches for both ranges, as in C.
    let copy = |index| unsafe { to.add(index).write_volatile(from.add(index).read_volatile()) };
    if (to as usize) < from as usize {
        (0..length).for_each(copy)
    } else {
        (0..length).rev().for_each(copy)
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: The same contract, only stricter.
    unsafe { memmove(to, from, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: The caller vouches for the range, as in C.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    // SAFETY: The caller vouches for both ranges, as in C.
    let byte = |of: *const u8, index| i32::from(unsafe { of.add(index).read_volatile() });
    (0..length).map(|index| byte(left, index) - byte(right, index)).find(|&difference| difference != 0).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    // SAFETY: The same contract.
    unsafe { memcmp(left, right, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    // SAFETY: The caller vouches that the text is terminated, as in C.
    (0..).take_while(|&index| unsafe { text.add(index).read_volatile() } != 0).count()
}

// The precompiled `alloc` names these two. Only the program's own exceptions unwind the image, through a gate.

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> i32 {
    const CONTINUE_UNWINDING: i32 = 8;
    CONTINUE_UNWINDING
}

#[unsafe(no_mangle)]
extern "C" fn _Unwind_Resume() {}
