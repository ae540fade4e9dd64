//! Reads the numbers and encoded pointers that unwind tables are made of.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

use super::error::{Result, UnwindError};

/// What linkers use wherever they can: four bytes, relative to the field.
pub(super) const RELATIVE_32: DwEhPe = DwEhPe(gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0);

/// The size of a pointer's field. A field of variable size could not be patched in place.
pub(super) fn field_size(encoding: DwEhPe) -> Result<usize> {
    match encoding.format() {
        gimli::DW_EH_PE_udata2 | gimli::DW_EH_PE_sdata2 => Ok(2),
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => Ok(4),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => Ok(8),
        _ => Err(UnwindError::Unsupported("pointers of variable size")),
    }
}

/// A pointer as it was found.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pointer {
    /// The address of the field.
    pub field: u64,
    pub encoding: DwEhPe,
    /// Zero for null. An indirect pointer is not followed.
    pub target: u64,
}

/// Bytes that know their address.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    bytes: EndianSlice<'a, LittleEndian>,
    end: u64,
    position_independent: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], address: u64, position_independent: bool) -> Self {
        let end = address.wrapping_add(bytes.len() as u64);
        Self { bytes: EndianSlice::new(bytes, LittleEndian), end, position_independent }
    }

    pub fn address(&self) -> u64 {
        self.end.wrapping_sub(self.bytes.len() as u64)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes.slice()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Splits off the next bytes.
    pub fn take(&mut self, size: u64) -> Result<Self> {
        let bytes = self.bytes.split(size as usize)?;
        Ok(Self { bytes, end: self.address(), ..*self })
    }

    /// Splits off bytes that are preceded by their number.
    pub fn block(&mut self) -> Result<Self> {
        let size = self.unsigned()?;
        self.take(size)
    }

    /// The same bytes from an offset on.
    pub fn at(mut self, offset: u64) -> Result<Self> {
        self.take(offset)?;
        Ok(self)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes.read_u8()?)
    }

    pub fn word(&mut self) -> Result<u32> {
        Ok(self.bytes.read_u32()?)
    }

    pub fn unsigned(&mut self) -> Result<u64> {
        Ok(self.bytes.read_uleb128()?)
    }

    pub fn signed(&mut self) -> Result<i64> {
        Ok(self.bytes.read_sleb128()?)
    }

    pub fn string(&mut self) -> Result<&'a [u8]> {
        Ok(self.bytes.read_null_terminated_slice()?.slice())
    }

    /// The next byte as an encoding, unless it says that the value is omitted.
    pub fn encoding(&mut self) -> Result<Option<DwEhPe>> {
        Ok(Some(DwEhPe(self.byte()?)).filter(|encoding| !encoding.is_absent()))
    }

    /// A number in the format of an encoding, not relative to anything.
    pub fn number(&mut self, encoding: DwEhPe) -> Result<u64> {
        Ok(match encoding.format() {
            gimli::DW_EH_PE_uleb128 => self.unsigned()?,
            gimli::DW_EH_PE_sleb128 => self.signed()? as u64,
            gimli::DW_EH_PE_udata2 => self.bytes.read_u16()?.into(),
            gimli::DW_EH_PE_sdata2 => self.bytes.read_i16()? as u64,
            gimli::DW_EH_PE_udata4 => self.word()?.into(),
            gimli::DW_EH_PE_sdata4 => self.bytes.read_i32()? as u64,
            gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => self.bytes.read_u64()?,
            _ => return Err(UnwindError::Corrupt("pointer encoding")),
        })
    }

    /// A pointer that would stay right if it were written elsewhere in the same encoding.
    pub fn pointer(&mut self, encoding: DwEhPe) -> Result<Pointer> {
        let field = self.address();
        field_size(encoding)?;
        let value = self.number(encoding)?;
        let target = match encoding.application() {
            gimli::DW_EH_PE_pcrel if value == 0 => 0,
            gimli::DW_EH_PE_pcrel => field.wrapping_add(value),
            // Even a zero may be waiting for a dynamic relocation, which a copy would not get.
            gimli::DW_EH_PE_absptr if self.position_independent => {
                return Err(UnwindError::Unsupported("absolute pointers in position-independent code"));
            }
            gimli::DW_EH_PE_absptr => value,
            _ => return Err(UnwindError::Unsupported("pointers relative to a section or a function")),
        };
        Ok(Pointer { field, encoding, target })
    }
}
