//! Lays out the output: the original, the plan's sections, what had to move or grow, and the tables for tools.

use std::ops::Range;

use object::elf;
use zerocopy::IntoBytes;

use super::dynamic::Dynamic;
use super::image::Image;
use super::room::{self, Room, TABLE_OFFSET};
use super::sections::Sections;
use super::segments::{Move, Place, Segments};
use super::{Access, Additions, OutputError, Section, build_id, symbols};
use crate::headers::{DynamicEntry, FileHeader, Headers, Linking, ProgramHeader, SectionHeader, indices};

const UNWIND_INDEX: &str = ".eh_frame_hdr";

/// Moved tables keep their address modulo this, and with it their alignment.
const MOVE_ALIGNMENT: u64 = 64;

/// Lays out `original` with the additions, and with `linking` in the place of its own.
pub fn assemble<'a>(
    original: &Headers<'a>,
    is_program: bool,
    additions: &'a Additions,
    linking: &Linking,
) -> Result<Image<'a>, OutputError> {
    let mut dynamic = Dynamic::edit(original, additions, linking)?;
    let mut segments = Segments::of(original);
    let room = make_room(original, &mut segments, additions, dynamic.as_ref());
    let loaded = patched_copy(original, additions)?;
    let displaced = match &room {
        Room::Vacated(range) if !range.is_empty() => Some((range.start, loaded[indices(range.clone())].to_vec())),
        _ => None,
    };

    let mut writer = Writer::start(original, segments, &room, loaded);
    writer.add_sections(additions)?;
    let moved = displaced.map(|(offset, bytes)| writer.move_tables(offset, bytes)).transpose()?;
    if let Some(dynamic) = &mut dynamic {
        writer.write_dynamic(dynamic, moved.as_ref())?;
    }
    let table = writer.write_program_headers(&room, is_program);
    writer.finish(additions, table)
}

/// Decides where the program headers go, and gives some of them up if only then they fit at the start.
fn make_room(original: &Headers, segments: &mut Segments, additions: &Additions, dynamic: Option<&Dynamic>) -> Room {
    let base = room::base_address(original);
    if let Some(lowest) = additions.sections.first().filter(|section| section.address < base) {
        // Offsets and addresses stay congruent, as far as there are addresses.
        let alignment = if original.file.kind == elf::ET_DYN { original.alignment() } else { original.page_size() };
        let size = (base - lowest.address + original.page_size()).next_multiple_of(alignment);
        return Room::BeforeAdditions(size.min(base));
    }
    let mut loads: Vec<Access> = additions.sections.iter().map(|section| section.access).collect();
    loads.push(Access::Read);
    loads.extend(dynamic.filter(|dynamic| !dynamic.fits()).map(|_| Access::ReadWrite));
    loads.dedup();
    let has_unwind_index = additions.sections.iter().any(|section| section.name == UNWIND_INDEX);
    let adds_unwind_segment = has_unwind_index && original.segment(elf::PT_GNU_EH_FRAME).is_none();
    let count = original.segments.len() + loads.len() + usize::from(adds_unwind_segment);
    if let Some(room) = Room::at_start(original, count) {
        return room;
    }

    // GNU ld's `--rosegment`, the default on Fedora, leaves only a note or two between the headers and the code.
    let joined = loads.windows(2).filter(|pair| pair == &[Access::Execute, Access::Read]).count();
    let notes = dispensable_notes(original);
    for dropped in 0..=notes.len() {
        if let Some(room) = Room::at_start(original, count - joined - dropped) {
            segments.economise(&notes[..dropped]);
            return room;
        }
    }
    Room::Appended
}

/// The indices of the note segments that a file can run without, the last first. Tools read the sections, and the
/// properties have a segment of their own. But programs such as Mesa's drivers look for their build id in memory.
fn dispensable_notes(original: &Headers) -> Vec<usize> {
    let id = build_id::find(original);
    let holds_id =
        |segment: &ProgramHeader| id.as_ref().is_some_and(|id| indices(segment.file_range()).contains(&id.start));
    let notes = original.segments.iter().enumerate().filter(|(_, segment)| segment.kind == elf::PT_NOTE);
    notes.filter(|(_, segment)| !holds_id(segment)).map(|(index, _)| index).rev().collect()
}

/// The original up to the end of its last segment, patched. Debug information beyond that is never copied.
fn patched_copy(original: &Headers, additions: &Additions) -> Result<Vec<u8>, OutputError> {
    let ends = original.segments.iter().filter(|segment| segment.file_size > 0).map(|segment| segment.file_range().end);
    let mut loaded = original.bytes[indices(0..ends.fold(TABLE_OFFSET, u64::max))].to_vec();
    for (address, bytes) in &additions.patches {
        let range = original.file_range_of(*address, bytes.len() as u64);
        let old = range.and_then(|range| loaded.get_mut(indices(range)));
        old.ok_or(OutputError::Misplaced { address: *address })?.copy_from_slice(bytes);
    }
    build_id::renew(original, additions, &mut loaded);
    Ok(loaded)
}

struct Writer<'a, 'h> {
    original: &'h Headers<'a>,
    image: Image<'a>,
    segments: Segments,
    sections: Sections,
    /// The number of new bytes before the original's first.
    shift: u64,
    /// The address at which the output's first byte loads.
    base: u64,
    /// What follows the ELF image, such as the archive of a self-extracting program.
    trailer: &'a [u8],
}

impl<'a, 'h> Writer<'a, 'h> {
    fn start(original: &'h Headers<'a>, mut segments: Segments, room: &Room, loaded: Vec<u8>) -> Self {
        let shift = if let Room::Prepended(size) | Room::BeforeAdditions(size) = *room { size } else { 0 };
        let base = room::base_address(original) - shift;
        match room {
            Room::Prepended(_) => segments.grow_downwards(shift),
            Room::BeforeAdditions(_) => {
                segments.shift_in_file(shift);
                segments.load_below(Place { address: base, offset: 0, size: original.page_size() }, Access::Read);
            }
            Room::Vacated(_) | Room::Appended => {}
        }

        let (kept, trailer) = unloaded_parts(original, loaded.len() as u64);
        let mut image = Image::default();
        image.put(shift, loaded);
        image.put(shift + kept.start, &original.bytes[indices(kept)]);
        Self { original, image, segments, sections: Sections::of(original, shift), shift, base, trailer }
    }

    fn add_sections(&mut self, additions: &'a Additions) -> Result<(), OutputError> {
        for section in additions.sections.iter().filter(|section| !section.bytes.is_empty()) {
            let place = if section.address < self.base + self.shift {
                self.load_below(section)
            } else {
                self.segments.load_at(&mut self.image, section.address, section.access, &section.bytes)?
            };
            self.sections.add_loaded(section.name, section.access, place);
            if section.name == UNWIND_INDEX {
                self.segments.point_or_add(elf::PT_GNU_EH_FRAME, align_of::<u32>() as u64, place);
            }
        }
        Ok(())
    }

    fn load_below(&mut self, Section { address, access, bytes, .. }: &'a Section) -> Place {
        let place = Place { address: *address, offset: address - self.base, size: bytes.len() as u64 };
        self.segments.load_below(place, *access);
        self.image.put(place.offset, bytes);
        place
    }

    /// Loads the tables that were at `offset` of the first segment after everything else.
    fn move_tables(&mut self, offset: u64, bytes: Vec<u8>) -> Result<Move, OutputError> {
        let from = self.base + offset..self.base + offset + bytes.len() as u64;
        let aligned = self.segments.next_address(Access::Read).next_multiple_of(MOVE_ALIGNMENT);
        let to = self.segments.load_at(&mut self.image, aligned + from.start % MOVE_ALIGNMENT, Access::Read, bytes)?;
        let moved = Move { from, to };
        self.segments.follow(&moved);
        self.sections.follow(&moved);
        Ok(moved)
    }

    fn write_dynamic(&mut self, dynamic: &mut Dynamic, moved: Option<&Move>) -> Result<(), OutputError> {
        if let Some(moved) = moved {
            dynamic.follow(moved);
        }
        if let Some(strings) = dynamic.strings.take() {
            let old_address = dynamic.strings_address();
            let place = self.load_next(Access::Read, 1, strings)?;
            dynamic.point_at_strings(place);
            if let Some(old) = self.sections.repoint(elf::SHT_STRTAB, old_address, place) {
                self.sections.cover(".dynstr", old);
            }
        }
        let mut bytes = dynamic.to_bytes();
        if dynamic.fits() {
            bytes.resize(dynamic.old_place.size as usize, 0);
            self.image.put(self.shift + dynamic.old_place.offset, bytes);
        } else {
            // Writable, because the loader stores `DT_DEBUG` and relocated addresses in it.
            let place = self.load_next(Access::ReadWrite, size_of::<DynamicEntry>() as u64, bytes)?;
            self.segments.point(elf::PT_DYNAMIC, place);
            if let Some(old) = self.sections.repoint(elf::SHT_DYNAMIC, dynamic.old_place.address, place) {
                self.sections.cover(".dynamic", old);
            }
        }
        Ok(())
    }

    fn load_next(&mut self, access: Access, alignment: u64, bytes: Vec<u8>) -> Result<Place, OutputError> {
        let address = self.segments.next_address(access).next_multiple_of(alignment);
        self.segments.load_at(&mut self.image, address, access, bytes)
    }

    fn write_program_headers(&mut self, room: &Room, is_program: bool) -> Place {
        let size = size_of_val(self.segments.table()) as u64;
        let after_header = Place { address: self.base + TABLE_OFFSET, offset: TABLE_OFFSET, size };
        let (place, unused_end) = match room {
            Room::Vacated(range) => (after_header, range.end),
            Room::Prepended(size) => (after_header, size + room::old_table_end(self.original)),
            Room::BeforeAdditions(size) => {
                self.sections.cover_after_headers(self.base, *size..size + room::old_table_end(self.original));
                (after_header, self.original.page_size())
            }
            // Only the kernel mistakes the offset for a distance in memory, and it does not load libraries.
            Room::Appended => (self.segments.load_own_table(&mut self.image, is_program.then_some(self.base)), 0),
        };
        self.sections.cover_after_headers(self.base, place.offset + place.size..unused_end);
        self.segments.point(elf::PT_PHDR, place);
        self.image.put(place.offset, self.segments.table().as_bytes().to_vec());
        place
    }

    fn finish(mut self, additions: &Additions, table: Place) -> Result<Image<'a>, OutputError> {
        let mut file = self.original.file;
        file.entry = additions.entry.unwrap_or(file.entry);
        file.segments_offset = table.offset;
        let count = u16::try_from(self.segments.table().len()).ok().filter(|&count| count < elf::PN_XNUM);
        file.segment_count = count.ok_or(OutputError::TooManyHeaders)?;
        if self.original.sections.is_empty() {
            // A table of the new sections alone would make `strip` discard the whole original.
            (file.sections_offset, file.section_count, file.section_names_index) = (0, 0, 0);
        } else {
            self.sections.retire_debug_link();
            symbols::write(self.original, &additions.symbols, &mut self.sections, &mut self.image);
            self.sections.finish(&mut self.image, &mut file)?;
        }
        self.image.push(1, self.trailer);
        self.image.put(0, file.as_bytes().to_vec());
        if self.shift > 0 {
            // The program knows the displaced header as `__ehdr_start`, and may look for its segments from there.
            let displaced = FileHeader { segments_offset: table.offset.wrapping_sub(self.shift), ..file };
            self.image.put(self.shift, displaced.as_bytes().to_vec());
        }
        self.image.survives_strip = table.offset == TABLE_OFFSET;
        Ok(self.image)
    }
}

/// The range after `loaded_end` that keeps its place in the file, and the trailer.
///
/// Programs find a trailer from the end of the file, from the end of the section table or by its offset, so it
/// both stays where it is and comes last again. Without one, the tables that get new versions can be cut off.
fn unloaded_parts<'a>(original: &Headers<'a>, loaded_end: u64) -> (Range<u64>, &'a [u8]) {
    let end_of = |section: &SectionHeader| section.file_range().map_or(0, |range| range.end);
    let mut image_end = original.sections.iter().map(end_of).fold(loaded_end, u64::max);
    if !original.sections.is_empty() {
        image_end = image_end.max(original.file.sections_offset + size_of_val(original.sections.as_slice()) as u64);
    }
    let trailer = &original.bytes[image_end as usize..];
    if !trailer.is_empty() {
        return (loaded_end..original.bytes.len() as u64, trailer);
    }
    let symbols = original.sections.iter().position(|section| section.kind == elf::SHT_SYMTAB);
    let strings = symbols.and_then(|index| symbols::own_strings_index(original, index));
    let rewritten = [symbols, strings, Some(original.file.section_names_index.into())];
    let kept = original.sections.iter().enumerate().filter(|(index, _)| !rewritten.contains(&Some(*index)));
    (loaded_end..kept.map(|(_, section)| end_of(section)).fold(loaded_end, u64::max), trailer)
}
