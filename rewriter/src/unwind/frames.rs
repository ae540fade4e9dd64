//! Writes the records of the new `.eh_frame`: kept ones, those of copies and those of stubs.

use std::ops::Range;

use gimli::{DwEhPe, EndianSlice, LittleEndian, Operation};

use super::abi::Abi;
use super::draft::{Draft, Target};
use super::error::{Result, UnwindError};
use super::instructions::{INLINE_OPERAND, Instruction, decode};
use super::moves::{Move, Stub};
use super::pointer::{RELATIVE_32, field_size};
use super::records::{Cie, Fde};

/// Some FDEs, with the exception tables that they refer to.
#[derive(Default)]
pub(super) struct Batch {
    pub frames: Draft,
    pub exception_tables: Draft,
    /// The first address that each FDE describes, and its offset in `frames`.
    pub index: Vec<(u64, usize)>,
}

impl Batch {
    /// Adds an FDE as it is, with its CIE now at `cie_address`.
    pub fn keep(&mut self, cie: &Cie, fde: &Fde, cie_address: u64) {
        let offset = self.frames.offset();
        self.index.push((fde.start.target, offset));
        self.frames.refer(offset + 4, gimli::DW_EH_PE_udata4, Target::Cie(cie_address));
        // Only compilers of long ago set locations, so most instructions need not be decoded to rule that out.
        let may_set_location = fde.instructions.rest().contains(&gimli::DW_CFA_set_loc.0);
        let decoded = decode(fde.instructions, cie).take_while(|_| may_set_location).map_while(Result::ok);
        let locations = decoded.filter_map(|(instruction, _)| match instruction {
            Instruction::SetLocation(pointer) => Some(pointer),
            _ => None,
        });
        self.frames.copy(
            fde.record.rest(),
            fde.record.address(),
            fde.lsda.into_iter().chain([fde.start]).chain(locations),
        );
    }

    /// Adds the FDE of a copy, whose exception table, if any, is at an offset in this batch's.
    pub fn add_move(
        &mut self,
        cie: &Cie,
        fde: &Fde,
        cie_address: u64,
        moved: &Move,
        lsda: Option<usize>,
    ) -> Result<()> {
        let start = self.begin(cie_address, cie.address_encoding, &moved.copy)?;
        if let Some(encoding) = cie.lsda_encoding {
            self.frames.unsigned(field_size(encoding)? as u64);
            self.frames.pointer(encoding, lsda.map_or(Target::Address(0), Target::ExceptionTable))?;
        } else if cie.augmented {
            self.frames.unsigned(0);
        }
        let (mut location, mut written) = (fde.start.target, 0);
        for decoded in decode(fde.instructions, cie) {
            let (instruction, bytes) = decoded?;
            if let Some(next) = instruction.moves(location)? {
                let offset = moved.offset_of(next);
                if offset == moved.copy.end - moved.copy.start {
                    break;
                }
                let distance =
                    offset.checked_sub(written).filter(|bytes| bytes.checked_rem(cie.code_alignment) == Some(0));
                let distance = distance.ok_or(UnwindError::Inconsistent(moved.original.start))?;
                advance(&mut self.frames, distance / cie.code_alignment)?;
                (location, written) = (next, offset);
            } else if !matches!(instruction, Instruction::Nop) {
                self.frames.bytes.extend_from_slice(bytes);
            }
        }
        finish_record(&mut self.frames, start);
        Ok(())
    }

    /// Adds the FDE of a stub, given the address of what [`write_stub_cie`] wrote.
    pub fn add_stub(&mut self, stub: &Stub, cie_address: u64, abi: &Abi) -> Result<()> {
        let start = self.begin(cie_address, RELATIVE_32, &stub.range)?;
        self.frames.unsigned(0);
        let mut written = 0;
        for &(offset, growth) in &stub.stack_growth {
            let distance = offset.checked_sub(written).ok_or(UnwindError::Inconsistent(stub.range.start))?;
            advance(&mut self.frames, distance.into())?;
            self.frames.bytes.push(gimli::DW_CFA_def_cfa_offset.0);
            self.frames.unsigned(u64::from(growth) + u64::from(abi.pushed_by_call));
            match growth {
                _ if abi.pushed_by_call != 0 => {}
                0 => self.frames.bytes.push(gimli::DW_CFA_restore.0 | abi.return_address),
                _ => {
                    self.frames.bytes.push(gimli::DW_CFA_offset.0 | abi.return_address);
                    self.frames.unsigned(u64::from(growth) / 8);
                }
            }
            written = offset;
        }
        finish_record(&mut self.frames, start);
        Ok(())
    }

    fn begin(&mut self, cie_address: u64, encoding: DwEhPe, code: &Range<u64>) -> Result<usize> {
        let start = self.frames.offset();
        self.index.push((code.start, start));
        self.frames.bytes.extend([0; 4]);
        self.frames.pointer(gimli::DW_EH_PE_udata4, Target::Cie(cie_address))?;
        self.frames.pointer(encoding, Target::Address(code.start))?;
        self.frames.number(encoding, code.end - code.start)?;
        Ok(start)
    }
}

/// Appends a CIE for the state in which a call leaves the frame.
pub(super) fn write_stub_cie(draft: &mut Draft, abi: &Abi) {
    const VERSION: u8 = 1;
    const CODE_ALIGNMENT: u8 = 1;
    const DATA_ALIGNMENT_MINUS_8: u8 = 0x78;
    let start = draft.offset();
    draft.bytes.extend([0; 8]);
    draft.bytes.extend([VERSION, b'z', b'R', 0, CODE_ALIGNMENT, DATA_ALIGNMENT_MINUS_8, abi.return_address]);
    draft.unsigned(1);
    draft.bytes.extend([RELATIVE_32.0, gimli::DW_CFA_def_cfa.0, abi.stack_pointer, abi.pushed_by_call]);
    if abi.pushed_by_call != 0 {
        draft.bytes.extend([gimli::DW_CFA_offset.0 | abi.return_address, abi.pushed_by_call / 8]);
    }
    finish_record(draft, start);
}

/// Pads the record that starts at an offset, and fills in its length.
fn finish_record(draft: &mut Draft, start: usize) {
    let size = (draft.offset() - start).next_multiple_of(4);
    draft.bytes.resize(start + size, gimli::DW_CFA_nop.0);
    draft.bytes[start..start + 4].copy_from_slice(&(size as u32 - 4).to_le_bytes());
}

fn advance(draft: &mut Draft, units: u64) -> Result<()> {
    const LARGEST_INLINE: u64 = INLINE_OPERAND as u64;
    match units {
        0 => {}
        1..=LARGEST_INLINE => draft.bytes.push(gimli::DW_CFA_advance_loc.0 | units as u8),
        _ if units <= u8::MAX.into() => draft.bytes.extend([gimli::DW_CFA_advance_loc1.0, units as u8]),
        _ if units <= u16::MAX.into() => {
            draft.bytes.push(gimli::DW_CFA_advance_loc2.0);
            draft.number(gimli::DW_EH_PE_udata2, units)?;
        }
        _ => {
            draft.bytes.push(gimli::DW_CFA_advance_loc4.0);
            draft.number(gimli::DW_EH_PE_udata4, units)?;
        }
    }
    Ok(())
}

/// Fails if the instructions would not describe a copy of the code, however their locations were translated.
pub(super) fn check_movable(cie: &Cie, fde: &Fde, abi: &Abi) -> Result<()> {
    if abi.instruction_alignment.checked_rem(cie.code_alignment) != Some(0) {
        return Err(UnwindError::Unsupported("a code alignment coarser than instructions"));
    }
    let mut location = fde.start.target;
    for (program, is_shared) in [(cie.instructions, true), (fde.instructions, false)] {
        for decoded in decode(program, cie) {
            let (instruction, _) = decoded?;
            if let Instruction::CfaExpression(expression) | Instruction::RuleExpression { expression, .. } = instruction
                && depends_on_location(expression, abi)
            {
                return Err(UnwindError::Unsupported("an expression of the code's address"));
            }
            match instruction.moves(location)? {
                Some(_) if is_shared => return Err(UnwindError::Unsupported("locations in a CIE")),
                Some(next) if next % abi.instruction_alignment != 0 => return Err(UnwindError::Corrupt("location")),
                Some(next) => location = next,
                None => {}
            }
        }
    }
    Ok(())
}

fn depends_on_location(expression: &[u8], abi: &Abi) -> bool {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = gimli::Expression(EndianSlice::new(expression, LittleEndian)).operations(encoding);
    std::iter::from_fn(|| operations.next().transpose()).any(|operation| match operation {
        Ok(Operation::Register { register } | Operation::RegisterOffset { register, .. }) => {
            register.0 == abi.program_counter.into()
        }
        Ok(_) => false,
        Err(_) => true,
    })
}
