//! What differs between aarch64 machines.

use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{LARGEST_PAGE, address_of, call};
use crate::image::procfs::Auxiliary;
use crate::image::sys;

const SMALLEST_PAGE: usize = 1 << 12;

static PAGE_BYTES: AtomicUsize = AtomicUsize::new(LARGEST_PAGE);

/// A module that has its indirect branches checked gets that for all its code, but Rust's library has no marks.
/// Gives the line to print if the checks stay, as they do under systemd's `MemoryDenyWriteExecute=`.
pub fn allow_indirect_branches() -> Result<(), &'static str> {
    let start = address_of!("instr_attachment") + LARGEST_PAGE;
    let bytes = address_of!("instr_relocations") - start;
    let features: u64;
    // SAFETY: These pages are code, and stay so. Linux answers reads of the identification registers since 4.11.
    unsafe {
        if sys::protect(start, bytes, sys::READ_EXECUTE).is_ok() {
            return Ok(());
        }
        asm!("mrs {}, id_aa64pfr1_el1", out(reg) features, options(nomem, nostack, preserves_flags));
    }
    let can_check_branches = features & 0xf != 0;
    if can_check_branches { Err("cannot record: a security policy forbids mprotect with PROT_EXEC") } else { Ok(()) }
}

/// Learns the page size, and says why this machine cannot run the probes, if it cannot. It must run before any
/// atomic update does.
pub fn check_processor() -> Result<(), &'static str> {
    const AT_PAGESZ: u64 = 6;
    PAGE_BYTES.store(Auxiliary::read().get(AT_PAGESZ).unwrap_or_else(least_accepted_alignment), Relaxed);
    let features: u64;
    // SAFETY: Linux answers reads of the identification registers since version 4.11.
    unsafe { asm!("mrs {}, id_aa64isar0_el1", out(reg) features, options(nomem, nostack, preserves_flags)) };
    if features >> 20 & 0xf == 0 {
        return Err("cannot record: this processor lacks the atomic instructions of Armv8.1");
    }
    Ok(())
}

pub fn page_bytes() -> usize {
    PAGE_BYTES.load(Relaxed)
}

/// The kernel rejects advice about an address that does not start a page.
fn least_accepted_alignment() -> usize {
    // SAFETY: The advice is about no bytes.
    let starts_page = |&address: &usize| unsafe { sys::syscall(call::MADVISE, [address, 0, 0]) }.is_ok();
    [SMALLEST_PAGE, 4 * SMALLEST_PAGE].into_iter().find(starts_page).unwrap_or(LARGEST_PAGE)
}
