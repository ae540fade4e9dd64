//! The instructions that probes are made of.

use instr_runtime::Image;

use crate::Via;
use crate::draft::{Draft, Link, Origin, Target};

/// A general register, by its number in encodings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    pub const RAX: Self = Self(0);
    pub const RCX: Self = Self(1);
    pub const RDX: Self = Self(2);
    pub const RSP: Self = Self(4);
    pub const R11: Self = Self(11);

    pub fn of(register: iced_x86::Register) -> Self {
        Self(register.full_register().number() as u8)
    }

    pub fn bit(self) -> u16 {
        1 << self.0
    }

    pub fn low(self) -> u8 {
        self.0 & 7
    }

    pub fn high(self) -> u8 {
        self.0 >> 3
    }
}

/// The low bits of a conditional jump's opcode.
#[derive(Clone, Copy)]
pub enum Condition {
    NoCarry = 0x3,
    Equal = 0x4,
    NotEqual = 0x5,
    BelowOrEqual = 0x6,
    Greater = 0xf,
}

impl Condition {
    pub const ABOVE_OR_EQUAL: Self = Self::NoCarry;
}

/// Opcodes of the form `op register, register or memory`.
#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x03,
    Subtract = 0x2b,
    Compare = 0x3b,
    Store = 0x89,
    Load = 0x8b,
    Address = 0x8d,
}

/// A short jump that has yet to learn its target: the offset after it.
#[must_use]
pub struct Forward(u32);

pub struct Assembler<'a> {
    pub out: &'a mut Draft,
    pub image: &'static Image,
}

impl Assembler<'_> {
    /// An instruction that ends in the distance to `to`.
    fn relative(&mut self, opcode: &[u8], distance_bytes: u32, to: Target) {
        self.out.push(opcode);
        self.out.push(&[0; 4][..distance_bytes as usize]);
        let end = self.out.position();
        self.out.links.push(Link { field: end - distance_bytes..end, from: Origin::Offset(end), to });
    }

    pub fn call(&mut self, to: Target) {
        self.relative(&[0xe8], 4, to);
    }

    pub fn jump(&mut self, to: Target, long: bool) {
        if long { self.relative(&[0xe9], 4, to) } else { self.relative(&[0xeb], 1, to) }
    }

    pub fn call_via(&mut self, via: Via) {
        match via {
            Via::Address(address) => self.call(Target::Original(address)),
            Via::Slot(slot) => self.relative(&[0xff, 0x15], 4, Target::Original(slot)),
        }
    }

    pub fn jump_via(&mut self, via: Via) {
        match via {
            Via::Address(address) => self.jump(Target::Original(address), true),
            Via::Slot(slot) => self.relative(&[0xff, 0x25], 4, Target::Original(slot)),
        }
    }

    /// The conditional branch `original`, whose distance is at `operand_at`, to another target.
    pub fn branch(&mut self, original: &[u8], operand_at: usize, to: Target, long: bool) {
        let (opcode, distance) = original.split_at(operand_at);
        match (opcode, long) {
            ([.., 0xc7, 0xf8], _) => self.relative(&[0xc7, 0xf8], 4, to), // xbegin
            // loop and jrcxz have no long form.
            ([.., 0xe0..=0xe3], true) if distance.len() == 1 => {
                self.out.push(opcode);
                self.out.push(&[2, 0xeb, 5]);
                self.jump(to, true);
            }
            ([.., 0xe0..=0xe3], false) => self.relative(opcode, 1, to),
            ([.., last], true) => self.relative(&[0x0f, 0x80 | last & 0xf], 4, to),
            ([.., last], false) => self.relative(&[0x70 | last & 0xf], 1, to),
            ([], _) => self.out.push(original),
        }
    }

    /// The instruction `original`, with its RIP-relative operand still leading to `to`.
    pub fn relocated(&mut self, original: &[u8], operand_at: u32, to: Target) {
        let field = self.out.position() + operand_at;
        self.out.push(original);
        self.out.links.push(Link { field: field..field + 4, from: Origin::Offset(self.out.position()), to });
    }

    pub fn jump_ahead(&mut self, condition: Option<Condition>) -> Forward {
        self.out.push(&[condition.map_or(0xeb, |condition| 0x70 | condition as u8), 0]);
        Forward(self.out.position())
    }

    pub fn land(&mut self, Forward(after): Forward) {
        let distance = i8::try_from(self.out.position() - after).expect("probes are short");
        self.out.bytes[after as usize - 1] = distance as u8;
    }

    pub fn jump_back(&mut self, condition: Condition, to: u32) {
        self.out.push(&[0x70 | condition as u8, to.wrapping_sub(self.out.position() + 2) as u8]);
    }

    fn prefix_and_opcode(&mut self, operation: Operation, register: Register, other: Register) {
        self.out.push(&[0x48 | register.high() << 2 | other.high(), operation as u8]);
    }

    pub fn with_register(&mut self, operation: Operation, register: Register, other: Register) {
        self.prefix_and_opcode(operation, register, other);
        self.out.push(&[0xc0 | register.low() << 3 | other.low()]);
    }

    pub fn compare_with_number(&mut self, register: Register, number: u32) {
        match i8::try_from(number) {
            Ok(small) => self.out.push(&[0x48 | register.high(), 0x83, 0xf8 | register.low(), small as u8]),
            Err(_) => {
                self.out.push(&[0x48 | register.high(), 0x81, 0xf8 | register.low()]);
                self.out.push(&number.to_le_bytes());
            }
        }
    }

    pub fn with_target(&mut self, operation: Operation, register: Register, target: Target) {
        self.prefix_and_opcode(operation, register, Register::RAX);
        self.relative(&[register.low() << 3 | 5], 4, target);
    }

    pub fn with_stack(&mut self, operation: Operation, register: Register, offset: i8) {
        self.prefix_and_opcode(operation, register, Register::RSP);
        self.out.push(&[0x44 | register.low() << 3, 0x24, offset as u8]);
    }

    /// Changes `rsp` and leaves the flags alone.
    pub fn move_stack_pointer(&mut self, by: i32) {
        self.out.push(&[0x48, 0x8d, 0xa4, 0x24]);
        self.out.push(&by.to_le_bytes());
    }

    pub fn padding(&mut self, mut bytes: usize) {
        /// The forms that Intel's and AMD's optimisation manuals recommend.
        const NOPS: [&[u8]; 9] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0x00],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        while bytes > 0 {
            let nop = NOPS[bytes.min(NOPS.len()) - 1];
            self.out.push(nop);
            bytes -= nop.len();
        }
    }
}
