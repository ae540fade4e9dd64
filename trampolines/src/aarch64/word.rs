//! An instruction, and the forms of it that depend on where it is.
//!
//! These are told by their bits, not by a decoder: the architecture has few of them, and any other word can be
//! copied as it is, also one from an extension that no decoder knows yet.

use crate::{Code, OutOfReach};

pub const BYTES: u32 = 4;
/// What `adrp` counts in, whatever the size of real pages.
pub const PAGE: u64 = 1 << 12;

/// A general register, by its number in encodings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register(pub u32);

impl Register {
    pub const X0: Self = Self(0);
    pub const X15: Self = Self(15);
    pub const X16: Self = Self(16);
    pub const X17: Self = Self(17);
    pub const FRAME: Self = Self(29);
    pub const LINK: Self = Self(30);
    /// The zero register has the same number; the instruction says which is meant.
    pub const SP: Self = Self(31);
    pub const ZERO: Self = Self(31);

    pub const fn bit(self) -> u32 {
        1 << self.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Word(pub u32);

/// What a word does with the program counter. Distances are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `b`.
    Jump(i64),
    /// `bl`.
    Call(i64),
    /// `b.cond`, `bc.cond`, `cbz`, `tbz` and their opposites, and the compare-and-branch instructions of Armv9.6.
    Branch(i64),
    /// `adr`.
    Address(i64),
    /// `adrp`; the distance counts from the start of its own page.
    Page(i64),
    /// A load or a prefetch of a literal.
    Literal(i64),
    /// `br` and the forms that authenticate.
    JumpIndirect,
    /// `blr` and the forms that authenticate.
    CallIndirect,
    /// `ret` and the forms that authenticate.
    Return,
    /// `brk`, `hlt` and `udf`.
    Trap,
    /// It signs or authenticates with its own address, or one near it, so it only works where it is.
    Anchored,
    Other,
}

/// Where an instruction keeps a distance, in words.
#[derive(Clone, Copy)]
struct Field {
    low: u32,
    bits: u32,
}

impl Word {
    pub const NOP: Self = Self(0xd503_201f);
    pub const BTI_C: Self = Self(0xd503_245f);
    pub const BTI_J: Self = Self(0xd503_249f);
    pub const RET: Self = Self(0xd65f_03c0);
    pub const B: Self = Self(0x1400_0000);
    pub const BL: Self = Self(0x9400_0000);

    /// The words of some code, each with its address.
    pub fn all(code: Code<'_>) -> impl Iterator<Item = (u64, Self)> {
        let words = code.bytes.as_chunks().0.iter().map(|&bytes| Self(u32::from_le_bytes(bytes)));
        (code.address..).step_by(BYTES as usize).zip(words)
    }

    pub fn at(code: Code, offset: u32) -> Option<Self> {
        Some(Self(u32::from_le_bytes(*code.bytes.get(offset as usize..)?.first_chunk()?)))
    }

    /// The words before an offset, the nearest first, each with its offset.
    pub fn before(code: Code<'_>, offset: u32) -> impl Iterator<Item = (u32, Self)> {
        (0..offset / BYTES).rev().filter_map(move |index| Some((index * BYTES, Self::at(code, index * BYTES)?)))
    }

    pub const fn is(self, mask: u32, bits: u32) -> bool {
        self.0 & mask == bits
    }

    pub const fn bits(self, low: u32, count: u32) -> u32 {
        self.0 >> low & ((1 << count) - 1)
    }

    /// `Rd` or `Rt`.
    pub const fn destination(self) -> Register {
        Register(self.bits(0, 5))
    }

    /// `Rn`.
    pub const fn source(self) -> Register {
        Register(self.bits(5, 5))
    }

    /// The constant of a 64-bit `add` with no shift.
    pub fn added_constant(self) -> Option<u64> {
        self.is(0xffc0_0000, 0x9100_0000).then(|| self.bits(10, 12).into())
    }

    /// The offset of a 64-bit `ldr` from a register plus a constant.
    pub fn load_offset(self) -> Option<u64> {
        self.is(0xffc0_0000, 0xf940_0000).then(|| 8 * u64::from(self.bits(10, 12)))
    }

    /// The source of a 64-bit `mov` between registers.
    pub fn moved_register(self) -> Option<Register> {
        self.is(0xffe0_ffe0, 0xaa00_03e0).then(|| Register(self.bits(16, 5)))
    }

    pub const fn is_load(self) -> bool {
        self.is(0x0a40_0000, 0x0840_0000)
    }

    pub const fn is_store(self) -> bool {
        self.is(0x0a40_0000, 0x0800_0000)
    }

    pub const fn is_bti(self) -> bool {
        self.is(0xffff_ff3f, 0xd503_241f)
    }

    /// `paciasp` or `pacibsp`, on which a call may land too.
    pub const fn signs_return_address(self) -> bool {
        self.is(0xffff_ffbf, 0xd503_233f)
    }

    /// A `br`, `blr` or `ret` that authenticates nothing.
    pub const fn is_plain_indirect(self) -> bool {
        self.is(0xff9f_fc1f, 0xd61f_0000)
    }

    fn distance_field(self) -> Option<Field> {
        let (low, bits) = match self.0 >> 24 {
            0x14..=0x17 | 0x94..=0x97 => (0, 26),
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => (5, 19),
            0x36 | 0x37 | 0xb6 | 0xb7 => (5, 14),
            0x74 | 0x75 | 0xf4 | 0xf5 => (5, 9),
            _ => return None,
        };
        Some(Field { low, bits })
    }

    fn signed(self, low: u32, bits: u32) -> i64 {
        ((self.0 << (32 - low - bits)) as i32 >> (32 - bits)).into()
    }

    pub fn form(self) -> Form {
        const PACM: u32 = 0xd503_24ff;
        if let Some(Field { low, bits }) = self.distance_field() {
            let distance = 4 * self.signed(low, bits);
            return match self.0 & 0xfc00_0000 {
                opcode if opcode == Self::B.0 => Form::Jump(distance),
                opcode if opcode == Self::BL.0 => Form::Call(distance),
                _ => Form::Branch(distance),
            };
        }
        let split_distance = || self.signed(5, 19) << 2 | i64::from(self.bits(29, 2));
        match () {
            _ if self.is(0x9f00_0000, 0x1000_0000) => Form::Address(split_distance()),
            _ if self.is(0x9f00_0000, 0x9000_0000) => Form::Page(split_distance() << 12),
            _ if self.is(0x3b00_0000, 0x1800_0000) => Form::Literal(4 * self.signed(5, 19)),
            _ if self.is(0xfeff_f000, 0xd61f_0000) => Form::JumpIndirect,
            _ if self.is(0xfeff_f000, 0xd63f_0000) => Form::CallIndirect,
            _ if self.is(0xffff_f000, 0xd65f_0000) => Form::Return,
            _ if self.is(0xffff_0000, 0) || self.is(0xffe0_001f, 0xd420_0000) || self.is(0xffe0_001f, 0xd440_0000) => {
                Form::Trap
            }
            // pacm, paciasppc and pacibsppc, one of which starts every function that uses its own address so.
            _ if self.0 == PACM || self.is(0xffff_fbff, 0xdac1_a3fe) => Form::Anchored,
            _ => Form::Other,
        }
    }

    /// The address that the word refers to when it lies at `address`.
    pub fn target(self, address: u64) -> Option<u64> {
        match self.form() {
            Form::Page(distance) => Some((address & !(PAGE - 1)).wrapping_add_signed(distance)),
            Form::Jump(distance)
            | Form::Call(distance)
            | Form::Branch(distance)
            | Form::Address(distance)
            | Form::Literal(distance) => Some(address.wrapping_add_signed(distance)),
            _ => None,
        }
    }

    /// The word, at `from`, made to refer to `to`. It is a branch, an `adrp`, or an `add` or a 64-bit `ldr` that
    /// takes the offset in the page.
    pub fn linked(self, from: u64, to: u64) -> Result<Self, OutOfReach> {
        let with = |word: Self, low: u32, bits: u32, value: i64| {
            let mask = (1 << bits) - 1;
            Self(word.0 & !(mask << low) | (value as u32 & mask) << low)
        };
        let fitting =
            |value: i64, bits: u32| if matches!(value >> (bits - 1), 0 | -1) { Ok(value) } else { Err(OutOfReach) };
        let in_page = (to % PAGE) as i64;
        Ok(if let Some(Field { low, bits }) = self.distance_field() {
            with(self, low, bits, fitting(to.wrapping_sub(from) as i64 >> 2, bits)?)
        } else if matches!(self.form(), Form::Page(_)) {
            let pages = fitting((to as i64 >> 12) - (from as i64 >> 12), 21)?;
            with(with(self, 29, 2, pages), 5, 19, pages >> 2)
        } else {
            with(self, 10, 12, if self.load_offset().is_some() { in_page / 8 } else { in_page })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_relative_form_reaches_as_far_as_its_field_and_no_further() {
        const FROM: u64 = 1 << 40;
        let forms = [
            (0x1400_0000, 1 << 27, 4),    // b
            (0x9400_0000, 1 << 27, 4),    // bl
            (0x5400_0001, 1 << 20, 4),    // b.ne
            (0x5400_0011, 1 << 20, 4),    // bc.ne
            (0xb500_0003, 1 << 20, 4),    // cbnz x3
            (0xb6f8_0003, 1 << 15, 4),    // tbz x3, 63
            (0x9000_0005, 1 << 32, PAGE), // adrp x5
        ];
        for (bits, reach, step) in forms {
            for to in [FROM - reach, FROM - step, FROM + reach - step] {
                let linked = Word(bits).linked(FROM, to).unwrap();
                assert_eq!(linked.target(FROM), Some(to));
                assert_eq!(linked.linked(FROM, FROM), Ok(Word(bits)));
            }
            assert_eq!(Word(bits).linked(FROM, FROM + reach), Err(OutOfReach));
            assert_eq!(Word(bits).linked(FROM, FROM - reach - step), Err(OutOfReach));
        }
    }

    #[test]
    fn signed_branches_are_known_and_vector_code_is_plain() {
        assert_eq!(Word(0xd65f_0bff).form(), Form::Return); // retaa
        assert_eq!(Word(0xd65f_0fff).form(), Form::Return); // retab
        assert_eq!(Word(0xd71f_0822).form(), Form::JumpIndirect); // braa x1, x2
        assert_eq!(Word(0xd63f_083f).form(), Form::CallIndirect); // blraaz x1
        assert_eq!(Word(0x2518_e3e0).form(), Form::Other); // ptrue p0.b
        assert_eq!(Word(0x1901_0440).form(), Form::Other); // cpyfp [x0]!, [x1]!, x2!
    }
}
