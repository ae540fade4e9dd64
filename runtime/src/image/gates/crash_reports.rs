//! Keeps the names and lines in gfortran's backtraces. They come from debug information, which knows only originals.
//!
//! Only that library's own slot is changed: exceptions ask the same function, and need the addresses of the copies.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::loader::Symbols;
use crate::image::attach;
use crate::image::parallel::ask;

const ADDRESS_OF_FRAME: &str = "_Unwind_GetIPInfo";
/// Where the unwinder has that function.
static TARGET: AtomicUsize = AtomicUsize::new(0);

/// The word to write, and its address. `objects` starts with the program. This module must never be unloaded.
pub fn word(mut objects: impl Iterator<Item = Symbols> + Clone) -> Option<(usize, usize)> {
    // A program that has the library inside it may have the code for exceptions too.
    let library = objects.clone().skip(1).find(|object| object.find("_gfortran_set_options").is_some())?;
    TARGET.store(objects.find_map(|object| object.find(ADDRESS_OF_FRAME))?, Relaxed);
    let mut slots = library.object.relocations();
    let slot = slots.find(|slot| library.name(library.at(slot.symbol)) == ADDRESS_OF_FRAME.as_bytes())?;
    Some((library.object.bias.wrapping_add(slot.offset), address_of_frame as *const () as usize))
}

extern "C" fn address_of_frame(context: usize, is_interrupted: usize) -> usize {
    // SAFETY: These are the arguments of the function that this one stands for.
    attach::in_original(unsafe { ask(TARGET.load(Relaxed), [context, is_interrupted]) })
}
