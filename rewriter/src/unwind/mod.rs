//! Reads a file's unwind and exception tables, and writes ones that also describe the code that a rewrite adds.
//!
//! Records are copied and patched rather than encoded anew, which keeps whatever a compiler or a person put in them.

mod abi;
mod draft;
mod encode;
mod error;
mod frames;
mod header;
mod instructions;
mod lsda;
mod moves;
mod pointer;
mod records;
mod rows;
#[cfg(test)]
mod tests;

use self::abi::Abi;
pub use self::encode::Tables;
use self::error::Result;
pub use self::error::UnwindError;
use self::lsda::Lsda;
pub use self::moves::{Extra, Move, Stub};
use self::pointer::Cursor;
pub use self::records::Entry;
use self::records::{Fde, Section};
pub use self::rows::{Cfa, Row, Saved};
use crate::input::{Binary, Image};

/// The unwind tables of a file.
pub struct Unwind<'a> {
    /// The entries that describe any code, sorted by address.
    pub entries: Vec<Entry>,
    section: Section<'a>,
    abi: &'static Abi,
    image: Image<'a>,
    position_independent: bool,
}

impl<'a> Unwind<'a> {
    /// Reads `.eh_frame`. A file without one has no entries.
    pub fn parse(binary: &Binary<'a>) -> Result<Self> {
        let (image, position_independent) = (binary.image.clone(), binary.position_independent);
        let bytes_from = |address| cursor(&image, address, position_independent);
        let section = binary.section(".eh_frame").filter(|range| !range.is_empty());
        let bytes = match (section, binary.segment_address(object::elf::PT_GNU_EH_FRAME)) {
            (Some(range), _) => bytes_from(range.start)?.take(range.end - range.start)?,
            (None, Some(address)) => header::find_frames(address, bytes_from)?,
            (None, None) => Cursor::new(&[], 0, position_independent),
        };
        let (section, mut entries) = Section::parse(bytes)?;
        entries.sort_by_key(|entry| entry.range.start);
        Ok(Self { entries, section, abi: Abi::of(binary.machine), image, position_independent })
    }

    /// The index of the entry that an unwinder would use at an address.
    pub fn entry_at(&self, address: u64) -> Option<usize> {
        let index = self.entries.partition_point(|entry| entry.range.start <= address).checked_sub(1)?;
        self.entries[index].range.contains(&address).then_some(index)
    }

    /// The states of an entry's frame. The first starts with the entry, and each differs from the one before.
    pub fn rows(&self, entry: usize) -> Result<Vec<Row>> {
        let (cie, fde) = self.section.records(&self.entries[entry])?;
        rows::evaluate(cie, &fde, self.abi)
    }

    /// The sorted addresses at which exceptions from an entry's code land; an error if that code cannot be moved.
    pub fn landing_pads(&self, entry: usize) -> Result<Vec<u64>> {
        let entry = &self.entries[entry];
        let (cie, fde) = self.section.records(entry)?;
        frames::check_movable(cie, &fde, self.abi)?;
        let call_sites = self.lsda(entry, &fde)?.map(|lsda| lsda.call_sites).unwrap_or_default();
        let mut pads: Vec<_> = call_sites.iter().filter_map(|site| site.landing_pad).collect();
        pads.sort_unstable();
        pads.dedup();
        Ok(pads)
    }

    fn lsda(&self, entry: &Entry, fde: &Fde) -> Result<Option<Lsda<'a>>> {
        let Some(pointer) = fde.lsda else { return Ok(None) };
        let is_code = |address| self.image.is_executable(address);
        Lsda::parse(cursor(&self.image, pointer.target, self.position_independent)?, &entry.range, is_code).map(Some)
    }
}

fn cursor<'a>(image: &Image<'a>, address: u64, position_independent: bool) -> Result<Cursor<'a>> {
    let bytes = image.bytes_from(address).ok_or(UnwindError::Corrupt("address of a table"))?;
    Ok(Cursor::new(bytes, address, position_independent))
}
