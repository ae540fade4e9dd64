//! Reads `ld.so.cache`, the loader's index of installed libraries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use zerocopy::FromBytes;

use crate::headers::{records, string_at};

const MAGIC: [u8; 20] = *b"glibc-ld.so.cache1.1";

/// Before glibc 2.32, a table in this older format precedes the current one.
const OLD_MAGIC: &[u8; 12] = b"ld.so-1.7.0\0";
const OLD_HEADER_SIZE: usize = 16;
const OLD_ENTRY_SIZE: usize = 12;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    magic: [u8; 20],
    entry_count: u32,
    _rest: [u8; 24],
}

#[derive(FromBytes)]
#[repr(C)]
struct Entry {
    _architecture: u32,
    name: u32,
    path: u32,
    _kernel_version: u32,
    capabilities: u64,
}

/// The libraries called `name` in a cache, of every architecture: first those in `tuned` folders, in that order,
/// then the plain ones. A damaged cache holds nothing, as for the loader.
pub fn lookup<'a>(cache: &'a [u8], name: &OsStr, tuned: &[impl AsRef<Path>]) -> Vec<&'a Path> {
    let table = current_table(cache).unwrap_or_default();
    let Ok((Header { magic: MAGIC, entry_count, .. }, entries)) = Header::read_from_prefix(table) else {
        return Vec::new();
    };
    let entries = records::<Entry>(entries).take(entry_count as usize);
    let named = entries.filter(|entry| string_at(table, entry.name.into()) == Some(name.as_bytes()));
    let mut ranked: Vec<(usize, &Path)> = named
        .filter_map(|entry| {
            let path = Path::new(OsStr::from_bytes(string_at(table, entry.path.into())?));
            let rank = match entry.capabilities {
                0 => tuned.len(),
                _ => tuned.iter().position(|tuned| path.parent().is_some_and(|folder| folder.ends_with(tuned)))?,
            };
            Some((rank, path))
        })
        .collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, path)| path).collect()
}

fn current_table(cache: &[u8]) -> Option<&[u8]> {
    let Some(rest) = cache.strip_prefix(OLD_MAGIC) else { return Some(cache) };
    let old_count = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    cache.get((OLD_HEADER_SIZE + old_count * OLD_ENTRY_SIZE).next_multiple_of(align_of::<Entry>())..)
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;
    use crate::headers::push_string;

    const IN_HWCAPS_FOLDER: u64 = 1 << 62;

    fn cache(libraries: &[(&str, u64)]) -> Vec<u8> {
        let strings_start = (size_of::<Header>() + libraries.len() * size_of::<Entry>()) as u32;
        let mut bytes = [&MAGIC[..], &(libraries.len() as u32).to_le_bytes(), &[0; 24]].concat();
        let mut strings = Vec::new();
        for (path, capabilities) in libraries {
            let path_offset = strings_start + push_string(&mut strings, path.as_bytes());
            let name_offset = path_offset + path.rfind('/').unwrap() as u32 + 1;
            bytes.extend_from_slice([0, name_offset, path_offset, 0].as_bytes());
            bytes.extend_from_slice(capabilities.as_bytes());
        }
        [bytes, strings].concat()
    }

    #[test]
    fn the_best_supported_build_comes_first() {
        let cache = cache(&[
            ("/lib/glibc-hwcaps/x86-64-v2/liba.so", IN_HWCAPS_FOLDER),
            ("/lib/glibc-hwcaps/x86-64-v3/liba.so", IN_HWCAPS_FOLDER | 1),
            ("/lib/glibc-hwcaps/x86-64-v4/liba.so", IN_HWCAPS_FOLDER | 2),
            ("/lib/liba.so", 0),
            ("/lib/libb.so", 0),
        ]);
        assert_eq!(
            lookup(&cache, "liba.so".as_ref(), &["x86-64-v3", "x86-64-v2"]),
            ["/lib/glibc-hwcaps/x86-64-v3/liba.so", "/lib/glibc-hwcaps/x86-64-v2/liba.so", "/lib/liba.so"]
                .map(Path::new)
        );
    }

    #[test]
    fn an_old_table_is_skipped() {
        let cache = [&OLD_MAGIC[..], &1u32.to_le_bytes(), &[0; 16], &cache(&[("/lib/liba.so", 0)])].concat();
        assert_eq!(lookup(&cache, "liba.so".as_ref(), &[""; 0]), [Path::new("/lib/liba.so")]);
    }

    #[test]
    fn a_truncated_cache_holds_nothing() {
        let cache = cache(&[("/lib/liba.so", 0)]);
        for size in 0..cache.len() {
            assert!(lookup(&cache[..size], "liba.so".as_ref(), &[""; 0]).is_empty());
        }
    }
}
