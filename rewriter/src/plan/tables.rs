//! The tables with which the runtime names and unwinds the module's code.

use instr_runtime::layout::module::{Region, Row, Shift};
use instr_trampolines::{Draft, OutOfReach};

use super::pieces::Piece;
use crate::unwind::{self, Cfa, Saved};

/// Regions and their rows, added in order of address.
pub struct Regions {
    descriptor: u64,
    call_push: u32,
    pub regions: Vec<Region>,
    pub rows: Vec<Row>,
    pub shifts: Vec<Shift>,
}

impl Regions {
    pub fn new(descriptor: u64, call_push: u64) -> Self {
        Self { descriptor, call_push: call_push as u32, regions: Vec::new(), rows: Vec::new(), shifts: Vec::new() }
    }

    fn place(descriptor: u64, address: u64) -> Result<i32, OutOfReach> {
        i32::try_from(address.wrapping_sub(descriptor) as i64).map_err(|_| OutOfReach)
    }

    fn start(&mut self, address: u64, size: usize, function: u32, probe: [u32; 2]) -> Result<(), OutOfReach> {
        let start = Self::place(self.descriptor, address)?;
        let (first_row, probe) = (self.rows.len() as u32, probe.map(|offset| offset as u16));
        self.regions.push(Region { start, size: size as u32, function, first_row, probe });
        Ok(())
    }

    pub fn add_runtime(&mut self, address: u64, size: usize) -> Result<(), OutOfReach> {
        self.start(address, size, Region::RUNTIME, [0; 2])
    }

    pub fn add_original(&mut self, piece: &Piece) -> Result<(), OutOfReach> {
        self.start(piece.start(), piece.scan.length as usize, Region::UNMEASURED, [0; 2])?;
        self.add_rows(piece, |offset| offset);
        Ok(())
    }

    pub fn add_copy(
        &mut self,
        piece: &Piece,
        draft: &Draft,
        address: u64,
        function: Option<u32>,
    ) -> Result<(), OutOfReach> {
        self.start(
            address,
            draft.bytes.len(),
            function.unwrap_or(Region::UNMEASURED),
            [draft.entry, draft.offset_of(0)],
        )?;
        self.add_rows(piece, |offset| draft.offset_of(offset));
        let [copy, original] = [address, piece.start()].map(|address| Self::place(self.descriptor, address));
        let (copy, original) = (copy?, original?);
        let shift = |&(from, to): &(u32, u32)| Shift { start: copy + to as i32, original: original + from as i32 };
        self.shifts.extend(draft.shifts.iter().map(shift));
        Ok(())
    }

    pub fn add_stub(&mut self, draft: &Draft, address: u64, import: Option<u32>) -> Result<(), OutOfReach> {
        let size = draft.bytes.len();
        self.start(address, size, import.unwrap_or(Region::UNMEASURED), [draft.entry, size as u32])?;
        let push = self.call_push;
        let row = |&(offset, growth): &(u32, u32)| Row {
            offset,
            frame: push + growth,
            frame_pointer_slot: 0,
            return_address_slot: if push == 0 { growth } else { push } as u16,
        };
        self.rows.extend([(0, 0)].iter().chain(&draft.stack_growth).map(row));
        Ok(())
    }

    fn add_rows(&mut self, piece: &Piece, translate: impl Fn(u32) -> u32) {
        // The function can still be named; only its caller is unknown.
        let dead_end = Row { offset: 0, frame: self.call_push, frame_pointer_slot: 0, return_address_slot: 0 };
        let row = |row: &unwind::Row| {
            let offset = if row.address > piece.start() { translate((row.address - piece.start()) as u32) } else { 0 };
            Row { offset, ..compact(row).unwrap_or(dead_end) }
        };
        self.rows.extend(piece.rows.iter().map(row).chain(piece.rows.is_empty().then_some(dead_end)));
    }
}

fn compact(row: &unwind::Row) -> Option<Row> {
    let distance = |distance: i32| u32::try_from(distance).ok();
    let slot = |saved| match saved {
        Saved::AtCfa(offset) => u16::try_from(offset.checked_neg()?).ok(),
        _ => Some(0),
    };
    let frame = match row.cfa {
        Cfa::StackPointer(offset) => distance(offset)?,
        Cfa::FramePointer(offset) => distance(offset)? | Row::FROM_FRAME_POINTER,
        Cfa::Other => return None,
    };
    Some(Row {
        offset: 0,
        frame,
        frame_pointer_slot: slot(row.frame_pointer)?,
        return_address_slot: slot(row.return_address)?,
    })
}
