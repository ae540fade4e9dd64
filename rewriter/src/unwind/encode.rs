//! Assembles the unwind tables of a rewritten file.

use rayon::prelude::*;

use super::draft::Draft;
use super::error::{Result, UnwindError};
use super::frames::{Batch, write_stub_cie};
use super::moves::{Extra, Move};
use super::pointer::Cursor;
use super::records::{Entry, Section};
use super::{Unwind, header};

/// Enough records to outweigh the cost of handing them to a thread.
const BATCH_SIZE: usize = 1024;
const TERMINATOR: [u8; 4] = [0; 4];

/// The new sections, each with its address, in ascending order and with only alignment between them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tables {
    /// The index of all FDEs, for `PT_GNU_EH_FRAME`.
    pub eh_frame_hdr: (u64, Vec<u8>),
    /// All records, the original ones too, since a debugger reads only one section of this name.
    pub eh_frame: (u64, Vec<u8>),
    /// The exception tables of the copies.
    pub except_table: (u64, Vec<u8>),
}

impl Unwind<'_> {
    /// Tables, from address `at` on, that describe the original code, its copies and the extra code.
    ///
    /// `translate` gives the address at which to enter a landing pad, from its original address.
    pub fn encode(
        &self,
        moves: &[Move],
        translate: &(dyn Fn(u64) -> u64 + Sync),
        extra: &Extra,
        at: u64,
    ) -> Result<Tables> {
        let (foreign_bytes, foreign_address) = extra.foreign.unwrap_or_default();
        let (foreign, foreign_entries) = Section::parse(Cursor::new(foreign_bytes, foreign_address, true))?;
        let moves: Vec<_> = moves.iter().filter(|moved| !moved.copy.is_empty()).collect();
        let stubs: Vec<_> = extra.stubs.iter().filter(|stub| !stub.range.is_empty()).collect();
        let fde_count = self.entries.len() + foreign_entries.len() + moves.len() + stubs.len();
        let header_address = at.next_multiple_of(4);
        let frames_address = (header_address + header::size(fde_count)).next_multiple_of(8);

        // With the CIEs first, their addresses are known before any FDE is written.
        let mut common = Batch::default();
        let own_cies = keep_cies(&self.section, &mut common.frames, frames_address);
        let foreign_cies = keep_cies(&foreign, &mut common.frames, frames_address);
        let stub_cie = frames_address + common.frames.offset() as u64;
        write_stub_cie(&mut common.frames, self.abi);

        let mut batches = vec![common];
        batches.extend(keep_fdes(&self.section, &self.entries, &own_cies)?);
        batches.extend(keep_fdes(&foreign, &foreign_entries, &foreign_cies)?);
        batches.extend(in_batches(&moves, |batch, moved| self.add_move(batch, moved, &own_cies, translate))?);
        batches.extend(in_batches(&stubs, |batch, stub| batch.add_stub(stub, stub_cie, self.abi))?);
        place(&batches, header_address, frames_address)
    }

    fn add_move(&self, batch: &mut Batch, moved: &Move, cies: &[u64], translate: &dyn Fn(u64) -> u64) -> Result<()> {
        let entry = (self.entries.get(moved.entry))
            .filter(|entry| entry.range.start <= moved.original.start && moved.original.end <= entry.range.end)
            .ok_or(UnwindError::Inconsistent(moved.original.start))?;
        let (cie, fde) = self.section.records(entry)?;
        let offset = batch.exception_tables.offset();
        if let Some(lsda) = self.lsda(entry, &fde)? {
            lsda.write(moved, translate, &mut batch.exception_tables)?;
        }
        batch.add_move(cie, &fde, cies[entry.cie], moved, entry.has_lsda.then_some(offset))
    }
}

/// Appends a section's CIEs to a draft that will be at `address`, and returns where each will be.
fn keep_cies(section: &Section, draft: &mut Draft, address: u64) -> Vec<u64> {
    let mut addresses = Vec::new();
    for cie in &section.cies {
        addresses.push(address + draft.offset() as u64);
        draft.copy(cie.record.rest(), cie.record.address(), cie.personality);
    }
    addresses
}

fn keep_fdes(section: &Section, entries: &[Entry], cies: &[u64]) -> Result<Vec<Batch>> {
    in_batches(entries, |batch, entry| section.records(entry).map(|(cie, fde)| batch.keep(cie, &fde, cies[entry.cie])))
}

fn in_batches<T: Sync>(items: &[T], add: impl Fn(&mut Batch, &T) -> Result<()> + Sync) -> Result<Vec<Batch>> {
    let write = |items: &[T]| {
        let mut batch = Batch::default();
        items.iter().try_for_each(|item| add(&mut batch, item)).map(|()| batch)
    };
    // Collecting in order makes the error that is reported the same on every run.
    items.par_chunks(BATCH_SIZE).map(write).collect::<Vec<_>>().into_iter().collect()
}

fn place(batches: &[Batch], header_address: u64, frames_address: u64) -> Result<Tables> {
    let frames_size = batches.iter().map(|batch| batch.frames.offset()).sum::<usize>() + TERMINATOR.len();
    let exceptions_address = frames_address + frames_size as u64;
    let (mut frames, mut exceptions, mut index) = (Vec::with_capacity(frames_size), Vec::new(), Vec::new());
    for batch in batches {
        let (own_frames, own_tables) =
            (frames_address + frames.len() as u64, exceptions_address + exceptions.len() as u64);
        index.extend(batch.index.iter().map(|&(code, offset)| (code, own_frames + offset as u64)));
        batch.frames.place(&mut frames, frames_address, own_tables)?;
        batch.exception_tables.place(&mut exceptions, exceptions_address, own_tables)?;
    }
    frames.extend(TERMINATOR);
    Ok(Tables {
        eh_frame_hdr: (header_address, header::write(header_address, frames_address, index)?),
        eh_frame: (frames_address, frames),
        except_table: (exceptions_address, exceptions),
    })
}
