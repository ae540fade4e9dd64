//! Table bytes that are written before their address is known, so that many can be written at once.

use gimli::DwEhPe;

use super::error::{Result, UnwindError};
use super::pointer::{Pointer, field_size};

/// What a field refers to.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Address(u64),
    /// An offset in the exception tables that were drafted along with these bytes.
    ExceptionTable(usize),
    /// The address of a CIE, to which an FDE gives the distance backwards.
    Cie(u64),
}

struct Fixup {
    offset: usize,
    encoding: DwEhPe,
    target: Target,
}

#[derive(Default)]
pub(super) struct Draft {
    pub bytes: Vec<u8>,
    fixups: Vec<Fixup>,
}

impl Draft {
    pub fn offset(&self) -> usize {
        self.bytes.len()
    }

    pub fn unsigned(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    /// Appends a number in the format of an encoding.
    pub fn number(&mut self, encoding: DwEhPe, value: u64) -> Result<()> {
        let start = self.offset();
        self.bytes.resize(start + field_size(encoding)?, 0);
        store(&mut self.bytes[start..], encoding, value).ok_or(UnwindError::OutOfReach(value))
    }

    /// Appends a pointer.
    pub fn pointer(&mut self, encoding: DwEhPe, target: Target) -> Result<()> {
        self.refer(self.offset(), encoding, target);
        self.number(encoding, 0)
    }

    /// Makes a field that is already written refer to a target.
    pub fn refer(&mut self, offset: usize, encoding: DwEhPe, target: Target) {
        if !matches!(target, Target::Address(0)) {
            self.fixups.push(Fixup { offset, encoding, target });
        }
    }

    /// Appends bytes from an address, keeping the targets of the pointers among them.
    pub fn copy(&mut self, bytes: &[u8], address: u64, pointers: impl IntoIterator<Item = Pointer>) {
        for Pointer { field, encoding, target } in pointers {
            self.refer(self.offset() + field.wrapping_sub(address) as usize, encoding, Target::Address(target));
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends the finished bytes to a section that starts at `section_address`.
    pub fn place(&self, section: &mut Vec<u8>, section_address: u64, exception_tables: u64) -> Result<()> {
        let start = section.len();
        section.extend_from_slice(&self.bytes);
        for &Fixup { offset, encoding, target } in &self.fixups {
            let field = section_address + (start + offset) as u64;
            let target = match target {
                Target::Address(address) => address,
                Target::ExceptionTable(offset) => exception_tables + offset as u64,
                Target::Cie(address) => field - address,
            };
            let value =
                if encoding.application() == gimli::DW_EH_PE_pcrel { target.wrapping_sub(field) } else { target };
            store(&mut section[start + offset..], encoding, value).ok_or(UnwindError::OutOfReach(target))?;
        }
        Ok(())
    }
}

/// Overwrites the start of `field`, unless the value does not fit.
fn store(field: &mut [u8], encoding: DwEhPe, value: u64) -> Option<()> {
    let size = field_size(encoding).ok()?;
    let spare_bits = 64 - 8 * size;
    let signed = matches!(encoding.format(), gimli::DW_EH_PE_sdata2 | gimli::DW_EH_PE_sdata4);
    let shifted = value << spare_bits;
    let read_back = if signed { (shifted as i64 >> spare_bits) as u64 } else { shifted >> spare_bits };
    (read_back == value).then(|| field[..size].copy_from_slice(&value.to_le_bytes()[..size]))
}
