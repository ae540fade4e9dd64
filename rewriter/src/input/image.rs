//! The file as the loader maps it.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::ProgramHeader;

use super::InputError;
use super::elf::Elf;

/// No machine maps anything this high, and below it sums of addresses cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 57;

/// One `PT_LOAD` segment.
#[derive(Clone)]
pub(super) struct Load<'a> {
    pub memory: Range<u64>,
    pub bytes: &'a [u8],
    pub executable: bool,
    pub writable: bool,
}

impl Load<'_> {
    /// The addresses whose contents come from the file.
    pub fn stored(&self) -> Range<u64> {
        self.memory.start..self.memory.start + self.bytes.len() as u64
    }
}

/// The loaded segments, sorted and disjoint.
#[derive(Clone)]
pub struct Image<'a> {
    pub(super) loads: Vec<Load<'a>>,
}

impl<'a> Image<'a> {
    pub(super) fn parse(file: &Elf<'a>) -> Result<Self, InputError> {
        let mut loads = Vec::new();
        for segment in file.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD) {
            let bytes = segment.data(LE, file.bytes).map_err(|()| InputError::Truncated("code and data"))?;
            let memory = segment.p_vaddr(LE)..segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE));
            if memory.end > ADDRESS_LIMIT || segment.p_filesz(LE) > segment.p_memsz(LE) {
                return Err(InputError::Corrupt("segment size"));
            }
            let flags = segment.p_flags(LE);
            if !memory.is_empty() {
                loads.push(Load {
                    memory,
                    bytes,
                    executable: flags & elf::PF_X != 0,
                    writable: flags & elf::PF_W != 0,
                });
            }
        }
        loads.sort_by_key(|load| load.memory.start);
        if loads.is_empty() || !loads.is_sorted_by(|lower, upper| lower.memory.end <= upper.memory.start) {
            return Err(InputError::Corrupt("layout of segments"));
        }
        Ok(Self { loads })
    }

    /// The distance from the lowest address to the highest.
    pub fn span(&self) -> u64 {
        self.loads.first().zip(self.loads.last()).map_or(0, |(first, last)| last.memory.end - first.memory.start)
    }

    pub(super) fn load_at(&self, address: u64) -> Option<&Load<'a>> {
        let load = self.loads.get(self.loads.partition_point(|load| load.memory.end <= address))?;
        load.stored().contains(&address).then_some(load)
    }

    /// Whether an address is in an executable segment.
    pub fn is_executable(&self, address: u64) -> bool {
        self.load_at(address).is_some_and(|load| load.executable)
    }

    /// The bytes from an address to the end of what the file holds of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.load_at(address).map(|load| &load.bytes[(address - load.memory.start) as usize..])
    }

    /// The same, if the program cannot write to them.
    pub fn constant_bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.bytes_from(address).filter(|_| self.load_at(address).is_some_and(|load| !load.writable))
    }

    pub(super) fn bytes_at(&self, address: u64, size: u64) -> Option<&'a [u8]> {
        self.bytes_from(address)?.get(..usize::try_from(size).ok()?)
    }

    pub(super) fn stored_word(&self, address: u64) -> Option<u64> {
        self.bytes_from(address)?.first_chunk().copied().map(u64::from_le_bytes)
    }
}

/// The one of some sorted, disjoint ranges that holds an address.
pub(super) fn range_holding(ranges: &[Range<u64>], address: u64) -> Option<&Range<u64>> {
    ranges.get(ranges.partition_point(|range| range.end <= address)).filter(|range| range.contains(&address))
}
