//! Who uses what a probe destroys: `x16`, `x17` and the flags.
//!
//! Linkers put veneers on calls, so compilers count on none of these surviving one. Hand-written code may.

use std::collections::HashSet;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::word::{BYTES, Form, Register, Word};
use crate::Code;

/// The flags take the place of the zero register in a set of registers.
pub const FLAGS: u32 = Register::ZERO.bit();
pub const SCRATCH: u32 = Register::X16.bit() | Register::X17.bit();

/// Sets of [`SCRATCH`] and [`FLAGS`].
#[derive(Default)]
struct Accesses {
    read: u32,
    written: u32,
}

/// The scratch registers that the word may name.
pub fn scratch_named(word: Word) -> u32 {
    const PAC_1716: (u32, u32) = (0xffff_ff3f, 0xd503_211f);
    match in_register_fields(word) {
        _ if word.is(PAC_1716.0, PAC_1716.1) => SCRATCH,
        0 => 0,
        possible => register_accesses(word).map_or(possible, |accesses| accesses.read | accesses.written),
    }
}

/// Most words rule the scratch registers out without being decoded.
fn in_register_fields(word: Word) -> u32 {
    let named = [0, 5, 10, 16].iter().fold(0, |named, &low| named | Register(word.bits(low, 5)).bit());
    // Some instructions name a pair by its first register.
    if named & Register::X16.bit() != 0 { SCRATCH } else { named & SCRATCH }
}

/// `None` for an instruction that the decoder does not know, such as one of SVE.
fn register_accesses(word: Word) -> Option<Accesses> {
    let instruction = InstDecoder::default().decode(&mut U8Reader::new(&word.0.to_le_bytes())).ok()?;
    let bit = |number: u16| Register(number.into()).bit() & SCRATCH;
    let (mut accesses, results) = (Accesses::default(), result_operands(word, instruction.opcode));
    for (index, operand) in instruction.operands.into_iter().enumerate() {
        use Operand::*;
        match operand {
            Register(_, number) | RegisterOrSP(_, number) if results.contains(&index) => {
                accesses.written |= bit(number)
            }
            Register(_, number)
            | RegisterOrSP(_, number)
            | RegShift(_, _, _, number)
            | RegPreIndex(number, ..)
            | RegPostIndex(number, _) => accesses.read |= bit(number),
            RegisterPair(_, first) => accesses.read |= bit(first) | bit((first + 1) % 32),
            RegRegOffset(base, index, ..) | RegPostIndexReg(base, index) => accesses.read |= bit(base) | bit(index),
            _ => {}
        }
    }
    Some(accesses)
}

/// The operands that the instruction replaces without reading them.
fn result_operands(word: Word, opcode: Opcode) -> std::ops::Range<usize> {
    use Opcode::*;
    let is_load_or_store = word.is(0x0a00_0000, 0x0800_0000);
    let is_branch_or_system = word.is(0x1c00_0000, 0x1400_0000);
    match opcode {
        LDP | LDPSW | LDNP | LDXP | LDAXP => 0..2,
        LDR | LDRB | LDRH | LDRSB | LDRSH | LDRSW | LDUR | LDURB | LDURH | LDURSB | LDURSH | LDURSW | LDAR | LDARB
        | LDARH | LDXR | LDXRB | LDXRH | LDAXR | LDAXRB | LDAXRH | STXR | STXRB | STXRH | STLXR | STLXRB | STLXRH
        | STXP | STLXP | MRS => 0..1,
        MOVK | BFM | CCMP | CCMN | PACIA | PACIB | AUTIA | AUTIB | XPACI => 0..0,
        _ if is_load_or_store || is_branch_or_system => 0..0,
        _ => 0..1,
    }
}

/// `cmp`, `cmn` or `tst`.
pub fn only_sets_flags(word: Word) -> bool {
    sets_flags_by_arithmetic(word) && word.destination() == Register::ZERO
}

fn sets_flags_by_arithmetic(word: Word) -> bool {
    word.is(0x3f80_0000, 0x3100_0000) // adds and subs, with a constant
        || word.is(0x3f00_0000, 0x2b00_0000) // with a register
        || word.is(0x7f80_0000, 0x7200_0000) // ands, with a constant
        || word.is(0x7f00_0000, 0x6a00_0000) // ands and bics, with a register
}

fn accesses(word: Word) -> Accesses {
    let reads_flags = word.is(0xff00_0000, 0x5400_0000) // b.cond
        || word.is(0x1fe0_0000, 0x1a80_0000) // csel
        || word.is(0x1fe0_0000, 0x1a40_0000) // ccmp
        || word.is(0x1fe0_fc00, 0x1a00_0000) // adc and sbc
        || word.is(0x5f20_0400, 0x1e20_0400); // fcsel and fccmp
    let sets_flags = sets_flags_by_arithmetic(word)
        || word.is(0x5f20_3c00, 0x1e20_2000) // fcmp
        || word.is(0xffff_ffe0, 0xd51b_4200) // msr nzcv
        || word.is(0xfe00_0000, 0x2400_0000); // SVE's comparisons and operations on predicates
    let registers = if in_register_fields(word) == 0 { None } else { register_accesses(word) }.unwrap_or_default();
    let flags_if = |condition| if condition { FLAGS } else { 0 };
    Accesses { read: registers.read | flags_if(reads_flags), written: registers.written | flags_if(sets_flags) }
}

/// Whether some path from the offset reads one of `open` before it writes it, calls or leaves the code.
pub fn reads_before_writing(code: Code, offset: u32, open: u32) -> bool {
    let (mut pending, mut seen) = (vec![(offset, open)], HashSet::new());
    while let Some((mut offset, mut open)) = pending.pop() {
        while let Some(word) = Word::at(code, offset).filter(|_| open != 0) {
            let Accesses { read, written } = accesses(word);
            if read & open != 0 {
                return true;
            }
            open &= !written;
            let form = word.form();
            if let Form::Jump(distance) | Form::Branch(distance) = form
                && let Ok(target) = u32::try_from(i64::from(offset) + distance)
                && seen.insert((target, open))
            {
                pending.push((target, open));
            }
            if !matches!(form, Form::Other | Form::Branch(_) | Form::Address(_) | Form::Page(_) | Form::Literal(_)) {
                break;
            }
            offset += BYTES;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(words: &[u32]) -> bool {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        reads_before_writing(Code { address: 0, bytes: &bytes }, 0, SCRATCH | FLAGS)
    }

    #[test]
    fn a_scratch_register_must_be_written_on_every_path_before_it_is_read() {
        const MOV_X16_X1: u32 = 0xaa01_03f0;
        const ADD_X0_X0_X16: u32 = 0x8b10_0000;
        const CBZ_X0_OVER_NEXT: u32 = 0xb400_0040;
        assert!(!reads(&[MOV_X16_X1, ADD_X0_X0_X16]));
        assert!(reads(&[CBZ_X0_OVER_NEXT, MOV_X16_X1, ADD_X0_X0_X16]));
        assert!(reads(&[0xf900_0011])); // str x17, [x0]
        assert!(!reads(&[0xa940_4410, ADD_X0_X0_X16])); // ldp x16, x17, [x0]
        assert!(!reads(&[0x1e70_2a00])); // fadd d0, d16, d16
    }

    #[test]
    fn flags_are_live_until_they_are_set() {
        const ADC_X0_X0_X1: u32 = 0x9a01_0000;
        assert!(reads(&[0x8b01_0000, ADC_X0_X0_X1])); // add x0, x0, x1
        assert!(!reads(&[0xab01_0000, ADC_X0_X0_X1])); // adds x0, x0, x1
    }
}
