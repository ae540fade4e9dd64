//! The allocator, and what happens when it has nothing left.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use mimalloc::MiMalloc;
use nix::libc;

use crate::interruption;

/// A large rewrite spends a fifth of its time in the C library's allocator, and in the page faults that it causes.
#[global_allocator]
static ALLOCATOR: FailingPolitely = FailingPolitely;

struct FailingPolitely;

// SAFETY: Every call is passed on unchanged.
unsafe impl GlobalAlloc for FailingPolitely {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The same contract.
        checked(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The same contract.
        checked(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The same contract.
        checked(unsafe { MiMalloc.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The same contract.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() { give_up() } else { block }
}

/// Login nodes often cap memory, and Rust would abort with a core file and a number of bytes.
#[cold]
fn give_up() -> ! {
    static IS_GIVING_UP: AtomicBool = AtomicBool::new(false);
    if IS_GIVING_UP.swap(true, Ordering::Relaxed) {
        // This is another thread, or the cleaning up has run out too.
        std::thread::sleep(std::time::Duration::from_secs(1));
    } else {
        let _ =
            std::io::stderr().write_all(b"instr: error: out of memory; raise `ulimit -v`, or use a larger machine\n");
        interruption::remove_all_drafts();
    }
    // SAFETY: It only ends the process.
    unsafe { libc::_exit(1) }
}
