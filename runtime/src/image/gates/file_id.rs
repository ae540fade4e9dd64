//! Lets the copy of a library pass for its original.
//!
//! The loader knows the copy by the original's `DT_SONAME`. Asked for the original by a path or through a link, it
//! opens the file and looks for an object with that device and inode. Finding none, it would load a second instance.

use super::loader::Object;
use crate::image::sys::{File, PATH_ONLY};

/// The pair lies in the private part of the `link_map`, so it is found by its value. No `link_map` is shorter.
const SEARCHED_WORDS: usize = 1120 / size_of::<usize>();

fn id_of(path: &[u8]) -> Option<[usize; 2]> {
    let identity = File::open(path, PATH_ONLY).and_then(|file| file.identity()).ok()?;
    Some([identity.device as usize, identity.inode as usize])
}

/// The words to write for `copy` to have the device and the inode of the file at `original`, if there is one.
pub fn words(copy: &Object, original: &[u8]) -> Option<[(usize, usize); 2]> {
    (!original.is_empty()).then_some(())?;
    let ([device, inode], own) = (id_of(original)?, id_of(copy.path())?);
    let mut places = (core::ptr::from_ref(copy) as usize..).step_by(size_of::<usize>()).take(SEARCHED_WORDS - 1);
    // SAFETY: The words are in the `link_map`.
    let place = places.find(|&place| unsafe { *(place as *const [usize; 2]) } == own)?;
    Some([(place, device), (place + size_of::<usize>(), inode)])
}
