//! Finds where imports come from when no symbol version names their library.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::closure::Closure;
use crate::input::{Binary, exported_names};
use crate::mapped::MappedFile;

/// For each such import of the binaries, the module name of the first file in the closure that defines it.
pub fn providers<'a>(closure: &Closure, binaries: impl Iterator<Item = &'a Binary<'a>>) -> FxHashMap<String, String> {
    let slots = binaries.flat_map(|binary| binary.slots.values());
    let mut wanted: FxHashSet<&str> =
        slots.filter(|slot| !slot.defined_here && slot.provider.is_none()).map(|slot| slot.symbol).collect();
    let mut found = FxHashMap::default();
    for object in &closure.objects {
        let Ok(file) = MappedFile::open(&object.path) else { continue };
        let soname = object.linking.soname.as_ref().and_then(|name| Path::new(name).file_name());
        let module = soname.unwrap_or(object.file_name()).to_string_lossy();
        let names = exported_names(&file.bytes).into_iter().flatten().filter(|name| wanted.remove(*name));
        found.extend(names.map(|name| (name.to_owned(), module.to_string())));
    }
    found
}
