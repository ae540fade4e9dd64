//! The instructions that probes are made of.

use super::Aarch64;
use super::word::{BYTES, Form, Register, Word};
use crate::Via;
use crate::draft::{Draft, Link, Origin, Target};

/// A branch, but for its distance.
#[derive(Clone, Copy)]
pub enum Condition {
    Always,
    Equal,
    NotEqual,
    HigherOrSame,
    /// The same as no carry.
    Lower,
    NotZero(Register),
    Negative(Register),
    NotNegative(Register),
    LowHalfNotNegative(Register),
}

impl Condition {
    fn branch(self) -> Word {
        const B_COND: u32 = 0x5400_0000;
        Word(match self {
            Self::Always => Word::B.0,
            Self::Equal => B_COND,
            Self::NotEqual => B_COND | 0x1,
            Self::HigherOrSame => B_COND | 0x2,
            Self::Lower => B_COND | 0x3,
            Self::NotZero(register) => 0xb500_0000 | register.0,
            Self::Negative(register) => 0xb7f8_0000 | register.0,
            Self::NotNegative(register) => 0xb6f8_0000 | register.0,
            Self::LowHalfNotNegative(register) => 0x36f8_0000 | register.0,
        })
    }
}

/// Opcodes of the form `op destination, left, right`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Operation {
    Add = 0x8b00_0000,
    AddAndSetFlags = 0xab00_0000,
    Subtract = 0xcb00_0000,
    /// The left register may be `sp`.
    SubtractAndSetFlags = 0xeb20_6000,
    /// Loads the signed word at the sum.
    LoadSignedWord = 0xb8a0_6800,
}

/// A branch that has yet to learn its target: its offset.
#[must_use]
pub struct Forward(u32);

pub struct Assembler<'a> {
    pub out: &'a mut Draft,
    pub isa: &'a Aarch64,
}

impl Assembler<'_> {
    pub fn emit(&mut self, Word(bits): Word) {
        self.out.push(&bits.to_le_bytes());
    }

    /// An instruction that [`Word::linked`] will complete.
    pub fn relative(&mut self, word: Word, to: Target) {
        let start = self.out.position();
        self.emit(word);
        self.out.links.push(Link { field: start..start + BYTES, from: Origin::Offset(start), to });
    }

    /// A branch, which a veneer may extend.
    fn extensible(&mut self, word: Word, to: Target) {
        self.out.extensible.push(self.out.position());
        self.relative(word, to);
    }

    pub fn call(&mut self, to: Target) {
        self.extensible(Word::BL, to);
    }

    pub fn jump(&mut self, to: Target) {
        self.extensible(Word::B, to);
    }

    /// The conditional branch `original` to another target. Not every one has an opposite with which to skip.
    pub fn branch(&mut self, original: Word, to: Target, long: bool) {
        if !long {
            return self.relative(original, to);
        }
        let opposite = match original.0 >> 24 {
            0x54 if original.bits(1, 3) != 0b111 => Some(Word(original.0 ^ 1)),
            0x34..=0x37 | 0xb4..=0xb7 => Some(Word(original.0 ^ 1 << 24)),
            _ => None,
        };
        let not_taken = match opposite {
            Some(opposite) => self.ahead(opposite),
            None => {
                let taken = self.ahead(original);
                let not_taken = self.jump_ahead(Condition::Always);
                self.land(taken);
                not_taken
            }
        };
        self.jump(to);
        self.land(not_taken);
    }

    fn ahead(&mut self, branch: Word) -> Forward {
        self.emit(branch);
        Forward(self.out.position() - BYTES)
    }

    pub fn jump_ahead(&mut self, condition: Condition) -> Forward {
        self.ahead(condition.branch())
    }

    pub fn land(&mut self, Forward(branch): Forward) {
        let here = self.out.position();
        let field = &mut self.out.bytes[branch as usize..][..BYTES as usize];
        super::link(field, branch.into(), here.into()).expect("probes are short");
    }

    pub fn jump_back(&mut self, condition: Condition, to: u32) {
        self.emit(condition.branch().linked(self.out.position().into(), to.into()).expect("probes are short"));
    }

    pub fn jump_to_register(&mut self, register: Register) {
        self.emit(Word(0xd61f_0000 | register.0 << 5));
    }

    /// Jumps as a PLT entry does, which tells the lazy resolver the slot in `x16`.
    pub fn jump_via(&mut self, via: Via) {
        match via {
            Via::Address(address) => self.jump(Target::Original(address)),
            Via::Slot(slot) => {
                self.address(Register::X16, Target::Original(slot));
                self.load(Register::X17, Register::X16, 0);
                self.jump_to_register(Register::X17);
            }
        }
    }

    pub fn page(&mut self, register: Register, of: Target) {
        self.relative(Word(0x9000_0000 | register.0), of);
    }

    pub fn address(&mut self, register: Register, of: Target) {
        self.page(register, of);
        self.relative(Word(0x9100_0000 | register.0 << 5 | register.0), of);
    }

    /// The target must be aligned.
    pub fn load_from(&mut self, register: Register, target: Target) {
        self.page(register, target);
        self.relative(Word(0xf940_0000 | register.0 << 5 | register.0), target);
    }

    pub fn load(&mut self, register: Register, base: Register, offset: u32) {
        self.emit(Word(0xf940_0000 | (offset / 8) << 10 | base.0 << 5 | register.0));
    }

    pub fn store(&mut self, register: Register, base: Register, offset: u32) {
        self.emit(Word(0xf900_0000 | (offset / 8) << 10 | base.0 << 5 | register.0));
    }

    /// Lowers the stack pointer by `bytes`, and stores one or two registers there.
    pub fn push(&mut self, registers: &[Register], bytes: u32) {
        self.transfer([0xf800_0c00, 0xa980_0000], registers, bytes.wrapping_neg());
    }

    pub fn pop(&mut self, registers: &[Register], bytes: u32) {
        self.transfer([0xf840_0400, 0xa8c0_0000], registers, bytes);
    }

    fn transfer(&mut self, [single, pair]: [u32; 2], registers: &[Register], step: u32) {
        let base = Register::SP.0 << 5;
        match *registers {
            [only] => self.emit(Word(single | (step & 0x1ff) << 12 | base | only.0)),
            [first, second] => self.emit(Word(pair | (step >> 3 & 0x7f) << 15 | second.0 << 10 | base | first.0)),
            _ => {}
        }
    }

    pub fn operate(&mut self, operation: Operation, destination: Register, left: Register, right: Register) {
        self.emit(Word(operation as u32 | right.0 << 16 | left.0 << 5 | destination.0));
    }

    pub fn compare(&mut self, left: Register, right: Register) {
        self.operate(Operation::SubtractAndSetFlags, Register::ZERO, left, right);
    }

    /// Either register may be `sp`. The constant has at most 24 bits.
    pub fn add_constant(&mut self, destination: Register, mut source: Register, constant: u32) {
        const ADD: u32 = 0x9100_0000;
        const SHIFTED: u32 = 1 << 22;
        if constant >> 12 != 0 {
            self.emit(Word(ADD | SHIFTED | constant >> 12 << 10 | source.0 << 5 | destination.0));
            source = destination;
        }
        if constant & 0xfff != 0 || source != destination {
            self.emit(Word(ADD | (constant & 0xfff) << 10 | source.0 << 5 | destination.0));
        }
    }

    pub fn copy_register(&mut self, destination: Register, source: Register) {
        self.emit(Word(0xaa00_03e0 | source.0 << 16 | destination.0));
    }

    /// An `adr`, an `adrp` or a load of a literal, which still refers to `to`.
    pub fn relocated(&mut self, original: Word, to: Target) {
        let register = original.destination();
        let (is_vector, size) = (original.bits(26, 1) == 1, original.bits(30, 2) as usize);
        match original.form() {
            Form::Page(_) => self.page(register, to),
            Form::Address(_) if register != Register::ZERO => self.address(register, to),
            Form::Literal(_) if size < 3 && (is_vector || register != Register::ZERO) => {
                const GENERAL: [u32; 3] = [0xb940_0000, 0xf940_0000, 0xb980_0000];
                const VECTOR: [u32; 3] = [0xbd40_0000, 0xfd40_0000, 0x3dc0_0000];
                let (load, base) = if is_vector { (VECTOR[size], Register::X16) } else { (GENERAL[size], register) };
                let borrowed = &[base][..is_vector.into()];
                self.push(borrowed, 16);
                self.address(base, to);
                self.emit(Word(load | base.0 << 5 | register.0));
                self.pop(borrowed, 16);
            }
            // A prefetch, or a result that is thrown away.
            _ => self.emit(Word::NOP),
        }
    }
}
