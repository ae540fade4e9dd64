//! The program header table of the output: the original's segments, and new ones above or below them.

use std::borrow::Cow;
use std::ops::Range;

use object::elf;

use super::image::Image;
use super::{Access, OutputError};
use crate::headers::{Headers, ProgramHeader};

/// Where some bytes are, in memory and in the output file.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

/// Bytes of the original that load at another address in the output.
pub struct Move {
    pub from: Range<u64>,
    pub to: Place,
}

impl Move {
    /// The new place of `size` bytes at `address`, if they are among those that moved.
    pub fn apply(&self, address: u64, size: u64) -> Option<Place> {
        self.from.contains(&address).then(|| {
            let distance = address - self.from.start;
            Place { address: self.to.address + distance, offset: self.to.offset + distance, size }
        })
    }
}

pub struct Segments {
    table: Vec<ProgramHeader>,
    page_size: u64,
    /// The end of the highest segment.
    free_address: u64,
    /// The index and access of the newest segment, which more bytes may join.
    open: Option<(usize, Access)>,
    /// Whether read-only bytes join the code before them, to save a header.
    is_thrifty: bool,
}

impl Segments {
    pub fn of(original: &Headers) -> Self {
        let free_address = original.loads().map(|load| load.address + load.memory_size).max().unwrap_or_default();
        Self {
            table: original.segments.clone(),
            page_size: original.page_size(),
            free_address,
            open: None,
            is_thrifty: false,
        }
    }

    pub fn table(&self) -> &[ProgramHeader] {
        &self.table
    }

    /// The first address on a page that no segment touches.
    pub fn free_page(&self) -> u64 {
        self.free_address.next_multiple_of(self.page_size)
    }

    /// Starts the first segment `size` bytes earlier in memory, for bytes that go before the whole original file.
    pub fn grow_downwards(&mut self, size: u64) {
        self.shift_in_file(size);
        if let Some(first) = self.table.iter_mut().find(|segment| segment.is_load()) {
            (first.offset, first.address) = (0, first.address - size);
            first.physical_address = first.address;
            first.file_size += size;
            first.memory_size += size;
        }
    }

    /// Lets the original start `size` bytes later in the file.
    pub fn shift_in_file(&mut self, size: u64) {
        for segment in self.table.iter_mut().filter(|segment| segment.is_load() || segment.offset != 0) {
            segment.offset += size;
            // Offsets and addresses may now agree only modulo the page, and at fixed addresses nothing more matters.
            if segment.is_load() && !size.is_multiple_of(segment.alignment) {
                segment.alignment = segment.alignment.min(self.page_size);
            }
        }
    }

    /// Loads a part of the file below the original and above all that was loaded there before.
    pub fn load_below(&mut self, place: Place, access: Access) {
        let is_above = |segment: &ProgramHeader| segment.is_load() && segment.address >= place.address;
        let index = self.table.iter().position(is_above).unwrap_or(self.table.len());
        let mut segment = self.new_segment(place, access);
        // The loader aligns the whole file as its first segment asks.
        if place.offset == 0 {
            segment.alignment = self.table.get(index).map_or(0, |first| first.alignment).max(self.page_size);
        }
        match self.table[..index].last_mut() {
            Some(before) if before.is_load() && before.flags == segment.flags && before.offset != 0 => {
                before.file_size = place.address + place.size - before.address;
                before.memory_size = before.file_size;
            }
            _ => self.table.insert(index, segment),
        }
    }

    /// Does with fewer headers: one for the new code and read-only data, and none at the indices in `dropped`.
    pub fn economise(&mut self, dropped: &[usize]) {
        self.is_thrifty = true;
        let kept = self.table.iter().enumerate().filter(|(index, _)| !dropped.contains(index));
        self.table = kept.map(|(_, &segment)| segment).collect();
    }

    /// Loads `bytes` at `address`, in the newest segment if that has the same access.
    pub fn load_at<'a>(
        &mut self,
        image: &mut Image<'a>,
        address: u64,
        access: Access,
        bytes: impl Into<Cow<'a, [u8]>>,
    ) -> Result<Place, OutputError> {
        if address < self.next_address(access) {
            return Err(OutputError::Misplaced { address });
        }
        let index = self.joinable(access).unwrap_or_else(|| {
            let offset = image.end().next_multiple_of(self.page_size) + address % self.page_size;
            self.start(address, offset, access)
        });
        Ok(self.extend(index, image, address, bytes.into()))
    }

    /// The lowest address at which more bytes with this access can load.
    pub fn next_address(&self, access: Access) -> u64 {
        if self.joinable(access).is_some() { self.free_address } else { self.free_page() }
    }

    /// Adds a segment for the program header table itself and returns its place. With `base`, the offset equals
    /// the distance from that address, whatever hole this leaves in the file.
    pub fn load_own_table(&mut self, image: &mut Image, base: Option<u64>) -> Place {
        let (mut address, mut offset) = (self.free_page(), image.end().next_multiple_of(self.page_size));
        if let Some(base) = base {
            address = address.max(base + offset);
            offset = address - base;
        }
        let index = self.start(address, offset, Access::Read);
        self.extend(index, image, address, vec![0; size_of_val(self.table.as_slice())].into())
    }

    /// Points the segments of a kind at `place`, and says whether there was one.
    pub fn point(&mut self, kind: u32, place: Place) -> bool {
        let segments = self.table.iter_mut().filter(|segment| segment.kind == kind);
        segments.map(|segment| set_place(segment, place)).count() > 0
    }

    pub fn point_or_add(&mut self, kind: u32, alignment: u64, place: Place) {
        if !self.point(kind, place) {
            let mut segment = ProgramHeader { kind, flags: elf::PF_R, alignment, ..Default::default() };
            set_place(&mut segment, place);
            self.table.push(segment);
        }
    }

    /// Lets the segments that describe moved bytes follow them.
    pub fn follow(&mut self, moved: &Move) {
        for segment in self.table.iter_mut().filter(|segment| !segment.is_load() && segment.file_size > 0) {
            if let Some(place) = moved.apply(segment.address, segment.file_size) {
                set_place(segment, place);
            }
        }
    }

    /// The index of the newest segment, if bytes with this access can join it.
    fn joinable(&self, access: Access) -> Option<usize> {
        let (index, open) = self.open?;
        (open == access || (self.is_thrifty && (open, access) == (Access::Execute, Access::Read))).then_some(index)
    }

    /// Loaders take the extent of the image from the first and the last loadable segment, so these stay in order.
    fn start(&mut self, address: u64, offset: u64, access: Access) -> usize {
        let index = self.table.iter().rposition(ProgramHeader::is_load).map_or(0, |last| last + 1);
        self.table.insert(index, self.new_segment(Place { address, offset, size: 0 }, access));
        self.open = Some((index, access));
        index
    }

    fn new_segment(&self, place: Place, access: Access) -> ProgramHeader {
        let flags = match access {
            Access::ReadWrite => elf::PF_R | elf::PF_W,
            Access::Execute => elf::PF_R | elf::PF_X,
            Access::Read => elf::PF_R,
        };
        let mut segment = ProgramHeader { kind: elf::PT_LOAD, flags, alignment: self.page_size, ..Default::default() };
        set_place(&mut segment, place);
        segment
    }

    fn extend<'a>(&mut self, index: usize, image: &mut Image<'a>, address: u64, bytes: Cow<'a, [u8]>) -> Place {
        let segment = &mut self.table[index];
        let place = Place { address, offset: segment.offset + (address - segment.address), size: bytes.len() as u64 };
        self.free_address = address + place.size;
        segment.file_size = self.free_address - segment.address;
        segment.memory_size = segment.file_size;
        image.put(place.offset, bytes);
        place
    }
}

fn set_place(segment: &mut ProgramHeader, place: Place) {
    segment.offset = place.offset;
    segment.address = place.address;
    segment.physical_address = place.address;
    segment.file_size = place.size;
    segment.memory_size = place.size;
}
