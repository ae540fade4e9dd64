//! glibc's thread control block: two words at the thread pointer, and `struct pthread` below it.

use core::arch::asm;
use core::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use crate::image::sys;
use crate::layout::aarch64::THREAD_WORD;

/// The offset of the thread id from the thread pointer, which depends on the version of glibc. Until it is known,
/// it is 0, and the address of the thread's table of TLS blocks stands in for the id.
pub(super) static THREAD_ID: AtomicIsize = AtomicIsize::new(0);

pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: It only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The thread id as glibc has it. It changes when a new thread reuses a stack and in a forked child.
pub fn library_thread_id() -> u32 {
    if THREAD_ID.load(Relaxed) == 0
        && let Some(offset) = find_thread_id()
    {
        THREAD_ID.store(offset, Relaxed);
    }
    // SAFETY: The thread has a control block, and all of a process's have one layout.
    unsafe { (thread_id_place() as *const u32).read_volatile() }
}

pub(super) fn thread_id_place() -> usize {
    thread_pointer().wrapping_add_signed(THREAD_ID.load(Relaxed))
}

/// In every version, the head of the robust list follows the id, and holds a constant that confirms the find.
#[cold]
fn find_thread_id() -> Option<isize> {
    const DISTANCES: core::ops::Range<usize> = 0x400..0x1000;
    const FUTEX_OFFSET: (usize, isize) = (24, -32);
    let (pointer, tid) = (thread_pointer(), sys::tid());
    if pointer == stand_in() {
        return None;
    }
    let places = DISTANCES.step_by(8).map(|distance| pointer - distance);
    let is_new_page = |place: usize| place == pointer - DISTANCES.start || (place + 8).is_multiple_of(4096);
    let mut readable = places.take_while(|&place| !is_new_page(place) || sys::is_readable(place));
    // SAFETY: The page is readable, and so is all from there up to the thread pointer.
    let holds_id = |&at: &usize| unsafe {
        *(at as *const u32) == tid && *((at + FUTEX_OFFSET.0) as *const isize) == FUTEX_OFFSET.1
    };
    readable.find(holds_id).map(|place| place.wrapping_sub(pointer) as isize)
}

pub fn thread_word_place() -> *mut usize {
    (thread_pointer() + THREAD_WORD as usize) as *mut usize
}

pub fn thread_word() -> usize {
    // SAFETY: The thread has a control block, glibc's or the stand-in.
    unsafe { thread_word_place().read_volatile() }
}

pub fn set_thread_word(word: usize) {
    // SAFETY: As for reading; glibc leaves the word unused.
    unsafe { thread_word_place().write_volatile(word) };
}

fn stand_in() -> usize {
    static mut STAND_IN: [usize; 2] = [0; 2];
    &raw mut STAND_IN as usize
}

/// Gives a static program a control block for the probes that run before it sets up its own.
pub fn set_stand_in_thread_pointer() {
    // SAFETY: The program has one thread, which has run nothing yet.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) stand_in(), options(nostack, preserves_flags)) };
}
