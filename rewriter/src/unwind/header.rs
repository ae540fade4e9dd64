//! Reads and writes `.eh_frame_hdr`, the sorted index through which unwinders find FDEs.

use gimli::DwEhPe;
use rayon::slice::ParallelSliceMut;

use super::error::{Result, UnwindError};
use super::pointer::{Cursor, RELATIVE_32};
use super::records::next_record;

const VERSION: u8 = 1;
/// Four bytes, relative to the header: the only form of table that libgcc searches by bisection.
const TABLE_ENCODING: DwEhPe = DwEhPe(gimli::DW_EH_PE_datarel.0 | gimli::DW_EH_PE_sdata4.0);

/// The `.eh_frame` that a header points to. `bytes_from` reads to the end of a segment.
pub(super) fn find_frames<'a>(address: u64, bytes_from: impl Fn(u64) -> Result<Cursor<'a>>) -> Result<Cursor<'a>> {
    let mut header = bytes_from(address)?;
    let (VERSION, Some(encoding)) = (header.byte()?, header.encoding()?) else {
        return Err(UnwindError::Corrupt(".eh_frame_hdr"));
    };
    let (count_encoding, table_encoding) = (header.encoding()?, header.encoding()?);
    let mut frames = bytes_from(header.pointer(encoding)?.target)?;
    // The terminator comes from a start file, so files linked without them end at the last indexed record.
    let mut last_record = u64::MAX;
    if let (Some(encoding), Some(TABLE_ENCODING)) = (count_encoding, table_encoding) {
        last_record = 0;
        for _ in 0..header.number(encoding)? {
            let (_code, record) = (header.word()?, header.number(TABLE_ENCODING)?);
            last_record = last_record.max(address.wrapping_add(record));
        }
    }
    let mut rest = frames;
    while !rest.is_empty() && rest.address() <= last_record {
        if next_record(&mut rest)?.rest().len() == 4 && last_record == u64::MAX {
            break;
        }
    }
    frames.take(rest.address() - frames.address())
}

pub(super) fn size(fde_count: usize) -> u64 {
    12 + 8 * fde_count as u64
}

/// The header at `address`, from pairs of the first address that an FDE describes and the FDE's own.
pub(super) fn write(address: u64, eh_frame: u64, mut index: Vec<(u64, u64)>) -> Result<Vec<u8>> {
    let distance = |target: u64, base: u64| {
        i32::try_from(target.wrapping_sub(base) as i64)
            .map(i32::to_le_bytes)
            .map_err(|_| UnwindError::OutOfReach(target))
    };
    // Additions below a file at address zero have addresses that wrap.
    index.par_sort_by_key(|&(code, record)| (code as i64, record));
    let mut bytes = Vec::with_capacity(size(index.len()) as usize);
    bytes.extend([VERSION, RELATIVE_32.0, gimli::DW_EH_PE_udata4.0, TABLE_ENCODING.0]);
    bytes.extend(distance(eh_frame, address + 4)?);
    bytes.extend((index.len() as u32).to_le_bytes());
    for (code, record) in index {
        bytes.extend(distance(code, address)?);
        bytes.extend(distance(record, address)?);
    }
    Ok(bytes)
}
