//! Notices the libraries that `dlopen` loads, before any of their code runs.
//!
//! `dlopen` itself cannot be wrapped: it searches by its caller's address. But the start-up files of every library
//! refer to `__cxa_finalize`. Once that symbol is an indirect function, the loader calls its resolver while it
//! relocates each new library, with all of them mapped and its own lock held.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::loader::{Symbol, Symbols};
use crate::image::{attach, sys};

/// The real function, while this module's resolver stands for it.
static FINALIZE: AtomicUsize = AtomicUsize::new(0);

extern "C" fn resolve() -> usize {
    if let Some(process) = attach::process() {
        let _signals = sys::SignalsBlocked::new();
        super::install::install_for_arrivals(process);
    }
    FINALIZE.load(Relaxed)
}

fn definition(mut objects: impl Iterator<Item = Symbols>) -> Option<(Symbols, &'static Symbol)> {
    objects.find_map(|library| Some((library, library.symbol("__cxa_finalize")?)))
}

/// The words to write so as to be told. None if another module is.
pub fn watch(objects: impl Iterator<Item = Symbols>) -> Vec<(usize, usize)> {
    let Some((library, symbol)) = definition(objects).filter(|(_, symbol)| symbol.is_defined_function()) else {
        return Vec::new();
    };
    FINALIZE.store(library.address(symbol), Relaxed);
    let resolver: extern "C" fn() -> usize = resolve;
    [symbol.word_for_kind(Symbol::INDIRECT_FUNCTION), library.word_for_address(symbol, resolver as usize)].into()
}

/// The words to write before this module is unmapped. None unless it is the one that is told.
pub fn stop_watching(objects: impl Iterator<Item = Symbols>) -> Vec<(usize, usize)> {
    let function = FINALIZE.load(Relaxed);
    let undo = |(library, symbol): (Symbols, &Symbol)| {
        [library.word_for_address(symbol, function), symbol.word_for_kind(Symbol::FUNCTION)].into()
    };
    definition(objects).filter(|_| function != 0).map(undo).unwrap_or_default()
}
