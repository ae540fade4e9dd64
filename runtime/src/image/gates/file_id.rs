//! Lets the copy of a library pass for its original.
//!
//! The loader knows the copy by the original's `DT_SONAME`. Asked for the original by a path or through a link, it
//! opens the file and looks for an object with that device and inode. Finding none, it would load a second instance.
//!
//! A hook on `dlopen` could not stand in for this. It would miss the `DT_NEEDED` entries of what is opened, and would
//! have to repeat the loader's search in order to know which file a name means.

use super::loader::Object;
use crate::image::arch::LARGEST_PAGE;
use crate::image::procfs;
use crate::image::sys::{self, File};

/// The pair lies in the private part of the `link_map`, so it is found by its value. No `link_map` is shorter.
const SEARCHED_WORDS: usize = 1120 / size_of::<usize>();
/// Where it has `l_real`, which points back to it, and `l_libname`.
const ITSELF: usize = 5;
const NAMES: usize = 7;

/// The loader's `libname_list`: the names by which it finds an object without opening a file.
#[repr(C)]
struct Name {
    text: *const u8,
    next: usize,
    is_kept: i32,
}

fn id_of(file: &File) -> Option<[usize; 2]> {
    file.identity().ok().map(|identity| [identity.device as usize, identity.inode as usize])
}

/// The words to write for `copy` to have the device and the inode of the file at `original`, if there is one.
/// Nothing undoes this, so the copy must be one that is never unloaded.
pub fn words(copy: &Object, original: &[u8]) -> Option<[(usize, usize); 3]> {
    (!original.is_empty()).then_some(())?;
    let [original, own] = [original, copy.path()].map(|path| File::open(path, sys::NONBLOCKING).ok());
    let (original, own) = (original?, own?);
    let start = core::ptr::from_ref(copy) as usize;
    // SAFETY: The words are in the `link_map`.
    let link_map = unsafe { core::slice::from_raw_parts(start as *const usize, SEARCHED_WORDS) };
    let ([device, inode], own_id) = (id_of(&original)?, id_of(&own)?);
    let index = link_map.windows(2).position(|pair| pair == own_id).filter(|_| link_map[ITSELF] == start)?;
    let place = start + index * size_of::<usize>();
    hold(&original)?;
    // With its own id gone, the copy is known only by its names.
    let name = add_name(link_map[NAMES] as *mut Name, &procfs::path_of(&own).ok()?)?;
    Some([(place, device), (place + size_of::<usize>(), inode), name])
}

/// Keeps the inode from going to another file if this one is deleted.
fn hold(file: &File) -> Option<()> {
    const NO_ACCESS: usize = 0;
    // Programs that look for a library among their mappings want the one that has its start.
    // SAFETY: The kernel picks an unused place, which nothing reads.
    unsafe { sys::protect(file.map(0, 1, sys::PRIVATE, LARGEST_PAGE).ok()?, 1, NO_ACCESS).ok() }
}

/// The word to write for `text` to follow the first of an object's names.
fn add_name(first: *mut Name, text: &[u8]) -> Option<(usize, usize)> {
    let name = sys::allocate(size_of::<Name>() + text.len() + 1).ok()? as *mut Name;
    // SAFETY: Every object has a first name. The memory is fresh, so a zero ends the text.
    unsafe {
        name.add(1).cast::<u8>().copy_from(text.as_ptr(), text.len());
        name.write(Name { text: name.add(1).cast(), next: (*first).next, is_kept: 1 });
        Some((&raw mut (*first).next as usize, name as usize))
    }
}
