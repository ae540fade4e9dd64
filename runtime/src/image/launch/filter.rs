//! Applies `INSTR_FILTER` to a module.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use instr_filters::{Candidate, Filter, Name};

use super::Launch;
use crate::image::sys;
use crate::layout::catalog::{self, Entry};

/// For each function in the catalog, whether the filter excludes it. Empty if there is no filter.
pub fn excluded(launch: &Launch, catalog: &[u8]) -> Result<Vec<bool>, String> {
    let Some((path, contents)) = launch.filter else { return Ok(Vec::new()) };
    let contents = contents.and_then(|contents| check_room(contents).map(|()| contents));
    apply(path, contents.map_err(|error| format!("{path}: {error}"))?, catalog)
}

/// An allocation that fails while parsing would end the program, so under `ulimit -v` a large filter is refused first.
fn check_room(contents: &[u8]) -> sys::Result<()> {
    const MOST_GROWTH: usize = 256;
    const ENOUGH_FOR_ANY: usize = 2 << 30;
    let bytes = ((contents.len() + 1) * MOST_GROWTH).min(ENOUGH_FOR_ANY);
    // SAFETY: Nothing else knows of the mapping.
    sys::allocate(bytes).map(|start| unsafe { sys::unmap(start, bytes) })
}

/// For each function in the catalog, whether the pattern in an environment variable fails to match it.
pub fn all_but(variable: &str, pattern: &[u8], catalog: &[u8]) -> Result<Vec<bool>, String> {
    apply(variable, &[b"include ", pattern].concat(), catalog)
}

fn apply(path: &str, contents: &[u8], catalog: &[u8]) -> Result<Vec<bool>, String> {
    let mut filter = Filter::default();
    filter.add_file(path, contents).map_err(|error| error.to_string())?;
    let matcher = filter.matcher();
    let (_, lines) = catalog::split(core::str::from_utf8(catalog).unwrap_or_default());
    let excludes = |line| {
        let entry = Entry::parse(line).unwrap_or_default();
        let names: Vec<Name> = entry.names.iter().map(|&(symbol, readable)| Name { symbol, readable }).collect();
        let file = (entry.address.is_some() && !entry.file.is_empty()).then_some(entry.file);
        !matcher.measures(&Candidate { names: &names, file })
    };
    Ok(lines.map(excludes).collect())
}
