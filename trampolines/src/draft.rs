//! Machine code that is complete but for the addresses of what it refers to.

use std::ops::Range;

use crate::Isa;

/// Something that generated code refers to. The caller numbers the copies, the stubs and the veneers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    /// An address in the original file.
    Original(u64),
    /// An offset in the runtime's image.
    Runtime(u64),
    /// A copy's entry probe.
    Entry(u32),
    /// A copy's [`Shortcut`](crate::Shortcut).
    Shortcut(u32),
    /// The instruction at an original offset, in a copy.
    Inside(u32, u32),
    /// A copy's table from original offsets to copied instructions.
    Table(u32),
    /// The twin of the table at an original address, for the function that a copy is part of.
    Cases(u32, u64),
    /// A stub's entry.
    Stub(u32),
    /// A veneer, which leads on to what a branch cannot reach.
    Veneer(u32),
}

/// A distance does not fit in its instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutOfReach;

#[derive(Debug, Clone)]
pub(crate) struct Link {
    /// The bytes that hold the distance.
    pub field: Range<u32>,
    /// What the distance counts from: an offset in the draft, or an original address.
    pub from: Origin,
    pub to: Target,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Origin {
    Offset(u32),
    Original(u64),
}

/// Generated code.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    /// The code, with zeros for the distances.
    pub bytes: Vec<u8>,
    /// Where calls enter.
    pub entry: u32,
    /// The offset in a cache line at which the code must start, if aligning its entry is not enough.
    pub(crate) line_offset: Option<u32>,
    /// Where the [`Shortcut`](crate::Shortcut) before the entry starts, if there is one.
    pub shortcut: Option<u32>,
    /// For a copy, pairs of an original offset and its offset here. One between pairs keeps the earlier's distance.
    pub shifts: Vec<(u32, u32)>,
    /// For a stub, offsets from which the stack pointer is this much lower than at the entry.
    /// Where a call pushes nothing, the return address is then on top of the stack.
    pub stack_growth: Vec<(u32, u32)>,
    pub(crate) links: Vec<Link>,
    /// The offsets of the calls and jumps that may need a veneer.
    pub(crate) extensible: Vec<u32>,
    /// Translations of indirect jumps that others of the same bytes and kind can share, with their offsets.
    pub(crate) rare_jumps: Vec<((Vec<u8>, bool), u32)>,
}

impl Draft {
    /// What entries and loops are aligned to.
    pub(crate) const ALIGNMENT: u32 = 16;
    /// The size of a cache line, and so the most that [`Draft::place`] skips.
    pub const LINE: u32 = 64;

    /// The first address from `lowest` on at which the code is aligned as it expects.
    pub fn place(&self, lowest: u64) -> u64 {
        let modulus = if self.line_offset.is_some() { Self::LINE } else { Self::ALIGNMENT };
        lowest + u64::from(self.start().wrapping_sub(lowest as u32) % modulus)
    }

    /// The low bits of the address that [`Draft::place`] will give.
    pub(crate) fn start(&self) -> u32 {
        self.line_offset.unwrap_or(self.entry.wrapping_neg())
    }

    pub(crate) fn position(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// The offset here of the instruction at an original offset, or of the probe before it.
    pub fn offset_of(&self, original: u32) -> u32 {
        let (from, to) = self.shifts[self.shifts.partition_point(|&(from, _)| from <= original) - 1];
        to + (original - from)
    }

    /// Links the branches within the copy of this number, and gives back the memory that is then spare.
    pub(crate) fn finished(mut self, isa: &dyn Isa, number: u32) -> Self {
        let mut links = std::mem::take(&mut self.links);
        links.retain(|link| {
            let (Origin::Offset(from), Target::Inside(piece, offset)) = (link.from, link.to) else { return true };
            piece != number || {
                let (to, field) = (self.offset_of(offset), link.field.start as usize..link.field.end as usize);
                isa.link(&mut self.bytes[field], from.into(), to.into()).is_err()
            }
        });
        Self { bytes: self.bytes.to_vec(), shifts: self.shifts.to_vec(), links: links.to_vec(), ..self }
    }

    /// Lets the calls and jumps that may not reach their targets aim elsewhere.
    pub fn redirect_branches(&mut self, mut instead_of: impl FnMut(Target) -> Target) {
        for link in self.links.iter_mut().filter(|link| self.extensible.binary_search(&link.field.start).is_ok()) {
            link.to = instead_of(link.to);
        }
    }

    /// Writes the finished code for `address` into `out`, which is as long as [`Self::bytes`].
    pub fn link(
        &self,
        isa: &dyn Isa,
        address: u64,
        resolve: impl Fn(Target) -> u64,
        out: &mut [u8],
    ) -> Result<(), OutOfReach> {
        out.copy_from_slice(&self.bytes);
        self.links.iter().try_for_each(|link| {
            let from = match link.from {
                Origin::Offset(offset) => address + u64::from(offset),
                Origin::Original(address) => address,
            };
            isa.link(&mut out[link.field.start as usize..link.field.end as usize], from, resolve(link.to))
        })
    }
}
