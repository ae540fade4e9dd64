//! Runs call frame instructions, tracking only the frame address and the two registers that locate a caller.

use super::abi::Abi;
use super::error::{Result, UnwindError};
use super::instructions::{Instruction, decode};
use super::records::{Cie, Fde};

/// How to compute the canonical frame address: the caller's stack pointer before its call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cfa {
    /// The stack pointer plus an offset.
    StackPointer(i32),
    /// The frame pointer plus an offset.
    FramePointer(i32),
    /// From another register, by an expression, or at an offset of over 2 GiB.
    Other,
}

/// Where the caller's value of a register is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Saved {
    /// Still in that register.
    InRegister,
    /// In memory, at an offset from the canonical frame address.
    AtCfa(i32),
    /// Nowhere. For the return address, this marks the outermost frame.
    Undefined,
    /// In another register, or given by an expression.
    Other,
}

/// The state of a frame from an address up to the next row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// The first instruction that the row applies to.
    pub address: u64,
    /// The canonical frame address.
    pub cfa: Cfa,
    /// The caller's frame pointer.
    pub frame_pointer: Saved,
    /// The return address.
    pub return_address: Saved,
}

#[derive(Clone, Copy)]
struct State {
    cfa_register: Option<u64>,
    cfa_offset: i64,
    frame_pointer: Saved,
    return_address: Saved,
}

impl State {
    fn row(&self, address: u64, abi: &Abi) -> Row {
        let cfa = match self.cfa_register.zip(self.cfa_offset.try_into().ok()) {
            Some((register, offset)) if register == abi.stack_pointer.into() => Cfa::StackPointer(offset),
            Some((register, offset)) if register == abi.frame_pointer.into() => Cfa::FramePointer(offset),
            _ => Cfa::Other,
        };
        Row { address, cfa, frame_pointer: self.frame_pointer, return_address: self.return_address }
    }

    fn set(&mut self, register: u64, saved: Saved, cie: &Cie, abi: &Abi) {
        if register == cie.return_register {
            self.return_address = saved;
        } else if register == abi.frame_pointer.into() {
            self.frame_pointer = saved;
        }
    }
}

pub(super) fn evaluate(cie: &Cie, fde: &Fde, abi: &Abi) -> Result<Vec<Row>> {
    let (mut location, end) = (fde.start.target, fde.start.target + fde.size);
    let mut state = State {
        cfa_register: None,
        cfa_offset: 0,
        frame_pointer: Saved::InRegister,
        return_address: Saved::InRegister,
    };
    let mut remembered = Vec::new();
    // A row takes an advance and a change, which is three bytes or more.
    let mut rows = Vec::with_capacity(1 + fde.instructions.rest().len() / 3);
    let mut add = |row: Row| {
        if rows.last().is_none_or(|&last| Row { address: row.address, ..last } != row) {
            rows.push(row);
        }
    };
    for program in [cie.instructions, fde.instructions] {
        let initial = state;
        for decoded in decode(program, cie) {
            let (instruction, _) = decoded?;
            if let Some(next) = instruction.moves(location)?.filter(|&next| next > location) {
                if next >= end {
                    break;
                }
                add(state.row(location, abi));
                location = next;
            }
            match instruction {
                Instruction::DefineCfa { register, offset } => {
                    state.cfa_register = register.or(state.cfa_register);
                    state.cfa_offset = offset.unwrap_or(state.cfa_offset);
                }
                Instruction::CfaExpression(_) => state.cfa_register = None,
                Instruction::Rule { register, saved } => state.set(register, saved, cie, abi),
                Instruction::RuleExpression { register, .. } => state.set(register, Saved::Other, cie, abi),
                Instruction::Restore { register } => {
                    let is_return = register == cie.return_register;
                    state.set(
                        register,
                        if is_return { initial.return_address } else { initial.frame_pointer },
                        cie,
                        abi,
                    );
                }
                Instruction::RememberState => remembered.push(state),
                Instruction::RestoreState => state = remembered.pop().ok_or(UnwindError::Corrupt("restored state"))?,
                Instruction::Advance { .. } | Instruction::SetLocation(_) | Instruction::Nop | Instruction::Other => {}
            }
        }
    }
    add(state.row(location, abi));
    Ok(rows)
}
