//! Splits an `.eh_frame` section into its common (CIE) and per-function (FDE) records.

use std::ops::Range;

use gimli::DwEhPe;

use super::error::{Result, UnwindError};
use super::pointer::{Cursor, Pointer};

/// The length and the CIE pointer that start each record.
pub(super) const RECORD_HEADER_SIZE: u64 = 8;

/// The unwind information of one range of code: an FDE.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The code that it describes; never empty.
    pub range: Range<u64>,
    /// Its rank in the section, where a function's cold part follows the function.
    pub position: usize,
    /// Whether it describes the return from a signal handler.
    pub signal_frame: bool,
    /// Whether it has an exception table.
    pub has_lsda: bool,
    /// Whether it starts by defining the frame afresh, which a function's entry has no need to.
    pub restates_frame: bool,
    pub(super) cie: usize,
    /// The record's offset in the section.
    offset: u64,
}

pub(super) struct Cie<'a> {
    pub record: Cursor<'a>,
    pub code_alignment: u64,
    pub data_alignment: i64,
    pub return_register: u64,
    pub augmented: bool,
    pub address_encoding: DwEhPe,
    pub lsda_encoding: Option<DwEhPe>,
    pub personality: Option<Pointer>,
    pub signal_frame: bool,
    pub instructions: Cursor<'a>,
}

pub(super) struct Fde<'a> {
    pub record: Cursor<'a>,
    pub start: Pointer,
    pub size: u64,
    /// Never null.
    pub lsda: Option<Pointer>,
    pub instructions: Cursor<'a>,
}

pub(super) struct Section<'a> {
    bytes: Cursor<'a>,
    pub cies: Vec<Cie<'a>>,
}

impl<'a> Section<'a> {
    /// Also returns the FDEs that describe any code, in the section's order.
    pub fn parse(bytes: Cursor<'a>) -> Result<(Self, Vec<Entry>)> {
        let (mut cies, mut entries) = (Vec::<Cie>::new(), Vec::new());
        let mut rest = bytes;
        while rest.rest().len() >= RECORD_HEADER_SIZE as usize {
            let record = next_record(&mut rest)?;
            // Linkers may leave an input's terminator in the middle, and index what follows all the same.
            if record.rest().len() == 4 {
                continue;
            }
            let mut id_field = record.at(4)?;
            let (id_address, distance) = (id_field.address(), id_field.word()?);
            if distance == 0 {
                cies.push(Cie::parse(record)?);
                continue;
            }
            let cie = cies
                .binary_search_by_key(&id_address.wrapping_sub(distance.into()), |cie| cie.record.address())
                .map_err(|_| UnwindError::Corrupt("reference to a CIE"))?;
            let fde = Fde::parse(record, &cies[cie])?;
            let start = fde.start.target;
            let range = start..start.checked_add(fde.size).ok_or(UnwindError::Corrupt("address range"))?;
            // An empty range would hide the function that starts at the same address from a binary search.
            if start != 0 && !range.is_empty() {
                let (signal_frame, has_lsda) = (cies[cie].signal_frame, fde.lsda.is_some());
                let offset = record.address().wrapping_sub(bytes.address());
                let restates_frame = fde.instructions.rest().first() == Some(&gimli::DW_CFA_def_cfa.0);
                entries.push(Entry {
                    range,
                    position: entries.len(),
                    signal_frame,
                    has_lsda,
                    restates_frame,
                    cie,
                    offset,
                });
            }
        }
        Ok((Self { bytes, cies }, entries))
    }

    pub fn records(&self, entry: &Entry) -> Result<(&Cie<'a>, Fde<'a>)> {
        let cie = &self.cies[entry.cie];
        Ok((cie, Fde::parse(next_record(&mut self.bytes.at(entry.offset)?)?, cie)?))
    }
}

/// Splits off a record, its length included.
pub(super) fn next_record<'a>(rest: &mut Cursor<'a>) -> Result<Cursor<'a>> {
    let length = { *rest }.word()?;
    rest.take(4 + u64::from(length))
}

impl<'a> Cie<'a> {
    fn parse(record: Cursor<'a>) -> Result<Self> {
        let mut rest = record.at(RECORD_HEADER_SIZE)?;
        let (version, augmentation) = (rest.byte()?, rest.string()?);
        match version {
            1 | 3 => {}
            // The sizes of an address and of a segment selector.
            4 => rest = rest.at(2)?,
            _ => return Err(UnwindError::Corrupt("CIE version")),
        }
        let mut cie = Self {
            record,
            code_alignment: rest.unsigned()?,
            data_alignment: rest.signed()?,
            return_register: if version == 1 { rest.byte()?.into() } else { rest.unsigned()? },
            augmented: !augmentation.is_empty(),
            address_encoding: gimli::DW_EH_PE_absptr,
            lsda_encoding: None,
            personality: None,
            signal_frame: false,
            instructions: rest,
        };
        if cie.augmented {
            let unknown = UnwindError::Unsupported("an unknown augmentation");
            let mut data = cie.instructions.block()?;
            for letter in augmentation.strip_prefix(b"z").ok_or(unknown)? {
                match letter {
                    b'R' => cie.address_encoding = DwEhPe(data.byte()?),
                    b'L' => cie.lsda_encoding = data.encoding()?,
                    b'P' => cie.personality = data.encoding()?.map(|encoding| data.pointer(encoding)).transpose()?,
                    b'S' => cie.signal_frame = true,
                    // Arm's second signing key and tagged stack frames come without data.
                    b'B' | b'G' => {}
                    _ => return Err(unknown),
                }
            }
        }
        if cie.address_encoding.is_indirect() || cie.lsda_encoding.is_some_and(DwEhPe::is_indirect) {
            return Err(UnwindError::Unsupported("indirect addresses"));
        }
        Ok(cie)
    }
}

impl<'a> Fde<'a> {
    fn parse(record: Cursor<'a>, cie: &Cie) -> Result<Self> {
        let mut rest = record.at(RECORD_HEADER_SIZE)?;
        let (start, size) = (rest.pointer(cie.address_encoding)?, rest.number(cie.address_encoding)?);
        let mut lsda = None;
        if cie.augmented {
            let mut data = rest.block()?;
            if let Some(encoding) = cie.lsda_encoding.filter(|_| !data.is_empty()) {
                lsda = Some(data.pointer(encoding)?).filter(|pointer| pointer.target != 0);
            }
        }
        Ok(Self { record, start, size, lsda, instructions: rest })
    }
}
