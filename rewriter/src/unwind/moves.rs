//! Describes the code that a rewrite adds.

use std::ops::Range;

/// A copy of some or all of the code of one unwind entry.
#[derive(Debug, Clone)]
pub struct Move<'m> {
    /// An index into [`super::Unwind::entries`].
    pub entry: usize,
    /// The code that was copied, within the entry's range.
    pub original: Range<u64>,
    /// The copy. It may start before its first instruction, in the same frame state.
    pub copy: Range<u64>,
    /// Pairs of an offset in `original` and one in `copy`, both ascending. An offset between pairs keeps the
    /// distance of the pair before it. An instruction maps to the start of any code inserted before it.
    pub shifts: &'m [(u32, u32)],
}

impl Move<'_> {
    /// The offset in the copy at which something that starts or ends at an original address does so.
    ///
    /// What reaches an edge of the original reaches the same edge of the copy, unless a pair places the end.
    pub(super) fn offset_of(&self, address: u64) -> u64 {
        let size = self.copy.end - self.copy.start;
        if address <= self.original.start {
            return 0;
        }
        let offset = address - self.original.start;
        let before = &self.shifts[..self.shifts.partition_point(|&(from, _)| u64::from(from) <= offset)];
        let (from, to) = before.last().map_or((0, 0), |&(from, to)| (u64::from(from), u64::from(to)));
        if address >= self.original.end && from != offset { size } else { (to + (offset - from)).min(size) }
    }
}

/// Generated code that is entered like a function, and leaves the return address where the call put it.
/// If that is a register, it is on top of the stack for as long as the stack has grown.
#[derive(Debug, Clone)]
pub struct Stub {
    /// Its addresses.
    pub range: Range<u64>,
    /// Ascending offsets, each with how far the stack pointer is below its value at entry from there on.
    pub stack_growth: Vec<(u32, u32)>,
}

/// Added code that is not a copy.
#[derive(Debug, Clone, Default)]
pub struct Extra<'e> {
    /// The generated code.
    pub stubs: Vec<Stub>,
    /// The embedded runtime's `.eh_frame`, and the address at which its relative pointers lead to the right code.
    pub foreign: Option<(&'e [u8], u64)>,
}
