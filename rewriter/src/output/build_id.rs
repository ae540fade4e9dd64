//! Gives the output a build id of its own.
//!
//! `perf` and debuggers fetch symbols by build id, and the original's know nothing of the added code.

use std::ops::Range;

use object::LittleEndian;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;
use twox_hash::XxHash3_64;

use super::Additions;
use crate::headers::{Headers, indices};

/// Replaces the id in `loaded`, a copy of the start of the original, by a hash of that id and of the additions.
pub fn renew(original: &Headers, additions: &Additions, loaded: &mut [u8]) {
    let Some(id) = find(original).and_then(|range| loaded.get_mut(range)) else { return };
    let mut hash = XxHash3_64::oneshot(id);
    for section in &additions.sections {
        hash = XxHash3_64::oneshot_with_seed(hash, &section.bytes);
    }
    for chunk in id.chunks_mut(size_of::<u64>()) {
        hash = XxHash3_64::oneshot_with_seed(hash, chunk);
        chunk.copy_from_slice(&hash.to_le_bytes()[..chunk.len()]);
    }
}

/// Where in the file the id is.
pub fn find(original: &Headers) -> Option<Range<usize>> {
    // Sections come first because mold puts notes of different alignments in one segment.
    let sections = original.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
    let in_sections = sections.map(|section| (original.contents(section), section.alignment));
    let segments = original.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE && segment.file_size > 0);
    let in_segments = segments.map(|segment| (&original.bytes[indices(segment.file_range())], segment.alignment));

    let id = in_sections.chain(in_segments).find_map(|(bytes, alignment)| {
        let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, alignment, bytes).ok()?;
        let mut notes = notes.map_while(Result::ok);
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LittleEndian) == elf::NT_GNU_BUILD_ID)
    })?;
    let start = id.desc().as_ptr().addr().checked_sub(original.bytes.as_ptr().addr())?;
    Some(start..start + id.desc().len())
}
