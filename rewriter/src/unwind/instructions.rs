//! Decodes call frame instructions, keeping their bytes so that they can be copied.
//!
//! gimli's decoder gives neither the bytes nor the place of a pointer.

use gimli::DwCfa;

use super::error::{Result, UnwindError};
use super::pointer::{Cursor, Pointer};
use super::records::Cie;
use super::rows::Saved;

/// The three commonest instructions keep an operand in the low bits of their opcode.
pub(super) const INLINE_OPERAND: u8 = 0x3f;

#[derive(Clone, Copy)]
pub(super) enum Instruction<'a> {
    Advance {
        bytes: u64,
    },
    SetLocation(Pointer),
    DefineCfa {
        register: Option<u64>,
        offset: Option<i64>,
    },
    CfaExpression(&'a [u8]),
    Rule {
        register: u64,
        saved: Saved,
    },
    RuleExpression {
        register: u64,
        expression: &'a [u8],
    },
    Restore {
        register: u64,
    },
    RememberState,
    RestoreState,
    Nop,
    /// It changes nothing that a [`super::Row`] shows.
    Other,
}

impl Instruction<'_> {
    /// The location from which the following instructions apply, if this one changes it.
    pub fn moves(&self, location: u64) -> Result<Option<u64>> {
        match *self {
            Self::Advance { bytes } => Ok(Some(location.saturating_add(bytes))),
            Self::SetLocation(pointer) if pointer.target >= location => Ok(Some(pointer.target)),
            Self::SetLocation(_) => Err(UnwindError::Corrupt("order of locations")),
            _ => Ok(None),
        }
    }
}

/// Each instruction with its bytes.
pub(super) fn decode<'a>(mut rest: Cursor<'a>, cie: &Cie) -> impl Iterator<Item = Result<(Instruction<'a>, &'a [u8])>> {
    std::iter::from_fn(move || {
        let before = rest.rest();
        (!before.is_empty()).then(|| Ok((next(&mut rest, cie)?, &before[..before.len() - rest.rest().len()])))
    })
}

#[inline]
fn next<'a>(rest: &mut Cursor<'a>, cie: &Cie) -> Result<Instruction<'a>> {
    use Instruction::{CfaExpression, DefineCfa, Restore, Rule, RuleExpression};
    let advance = |units: u64| Instruction::Advance { bytes: units.saturating_mul(cie.code_alignment) };
    let scaled = |units: i64| units.wrapping_mul(cie.data_alignment);
    let at_cfa =
        |register, units| Rule { register, saved: i32::try_from(scaled(units)).map_or(Saved::Other, Saved::AtCfa) };
    let byte = rest.byte()?;
    let operand = u64::from(byte & INLINE_OPERAND);
    Ok(match DwCfa(if byte > INLINE_OPERAND { byte & !INLINE_OPERAND } else { byte }) {
        gimli::DW_CFA_advance_loc => advance(operand),
        gimli::DW_CFA_advance_loc1 => advance(rest.byte()?.into()),
        gimli::DW_CFA_advance_loc2 => advance(rest.number(gimli::DW_EH_PE_udata2)?),
        gimli::DW_CFA_advance_loc4 => advance(rest.word()?.into()),
        gimli::DW_CFA_set_loc => Instruction::SetLocation(rest.pointer(cie.address_encoding)?),
        gimli::DW_CFA_def_cfa => DefineCfa { register: Some(rest.unsigned()?), offset: Some(rest.unsigned()? as i64) },
        gimli::DW_CFA_def_cfa_sf => {
            DefineCfa { register: Some(rest.unsigned()?), offset: Some(scaled(rest.signed()?)) }
        }
        gimli::DW_CFA_def_cfa_register => DefineCfa { register: Some(rest.unsigned()?), offset: None },
        gimli::DW_CFA_def_cfa_offset => DefineCfa { register: None, offset: Some(rest.unsigned()? as i64) },
        gimli::DW_CFA_def_cfa_offset_sf => DefineCfa { register: None, offset: Some(scaled(rest.signed()?)) },
        gimli::DW_CFA_def_cfa_expression => CfaExpression(rest.block()?.rest()),
        gimli::DW_CFA_offset => at_cfa(operand, rest.unsigned()? as i64),
        gimli::DW_CFA_offset_extended => at_cfa(rest.unsigned()?, rest.unsigned()? as i64),
        gimli::DW_CFA_offset_extended_sf => at_cfa(rest.unsigned()?, rest.signed()?),
        gimli::DW_CFA_GNU_negative_offset_extended => {
            at_cfa(rest.unsigned()?, (rest.unsigned()? as i64).wrapping_neg())
        }
        gimli::DW_CFA_undefined => Rule { register: rest.unsigned()?, saved: Saved::Undefined },
        gimli::DW_CFA_same_value => Rule { register: rest.unsigned()?, saved: Saved::InRegister },
        gimli::DW_CFA_register => {
            let (register, holder) = (rest.unsigned()?, rest.unsigned()?);
            Rule { register, saved: if holder == register { Saved::InRegister } else { Saved::Other } }
        }
        gimli::DW_CFA_val_offset | gimli::DW_CFA_val_offset_sf => {
            let (register, _offset) = (rest.unsigned()?, rest.signed()?);
            Rule { register, saved: Saved::Other }
        }
        gimli::DW_CFA_expression | gimli::DW_CFA_val_expression => {
            RuleExpression { register: rest.unsigned()?, expression: rest.block()?.rest() }
        }
        gimli::DW_CFA_restore => Restore { register: operand },
        gimli::DW_CFA_restore_extended => Restore { register: rest.unsigned()? },
        gimli::DW_CFA_remember_state => Instruction::RememberState,
        gimli::DW_CFA_restore_state => Instruction::RestoreState,
        gimli::DW_CFA_nop => Instruction::Nop,
        gimli::DW_CFA_GNU_args_size => rest.unsigned().map(|_| Instruction::Other)?,
        gimli::DW_CFA_AARCH64_negate_ra_state => Instruction::Other,
        _ => return Err(UnwindError::Unsupported("an unknown call frame instruction")),
    })
}
