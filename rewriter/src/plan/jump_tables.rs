//! Guesses where a piece's indirect jumps may land, by reading what look like its tables.
//!
//! No jump depends on a guess: copies translate their targets as they run. Guesses only make the plan more careful.

use instr_trampolines::Kind;

use super::block_sections::BlockSections;
use super::pieces::{Pieces, Place};
use crate::input::Binary;

const LONGEST_TABLE: u64 = 1 << 16;

/// The likely targets, in the piece itself, its function's `blocks` and the piece `other`. Only a table that leads
/// into the first two counts, which sets it apart from a table of functions.
pub fn likely_targets(
    binary: &Binary,
    pieces: &Pieces,
    blocks: &BlockSections,
    index: usize,
    other: Option<usize>,
) -> Vec<Place> {
    let piece = &pieces.list[index];
    // One block may load the address of a table for another's jump.
    let has_blocks = blocks.are_together(index, index);
    if !has_blocks && !piece.scan.has(Kind::JumpIndirect) {
        return Vec::new();
    }
    let references = piece.scan.sites.iter().filter(|site| matches!(site.kind, Kind::Reference | Kind::JumpIndirect));
    let references = references.map(|site| site.target);
    let mut tables: Vec<u64> = references.chain(piece.scan.facts.tables.iter().copied()).collect();
    tables.sort_unstable();
    tables.dedup();

    let is_own_block = |piece: usize| blocks.first_piece(piece).is_some() && blocks.are_together(piece, index);
    let place = |target: u64| {
        let block = has_blocks.then(|| pieces.place(target)).flatten().map(|place| place.piece);
        let candidates = [block.filter(|&piece| is_own_block(piece)), Some(index), other].into_iter().flatten();
        candidates.map(|piece| (piece, target.wrapping_sub(pieces.list[piece].start()))).find_map(|(piece, offset)| {
            let scan = &pieces.list[piece].scan;
            // A case that cannot happen may point just past the end.
            (scan.starts_at(offset) || offset == scan.length.into()).then_some(Place { piece, offset: offset as u32 })
        })
    };
    let mut targets = Vec::new();
    for (&table, next) in tables.iter().zip(tables.iter().skip(1).chain([&u64::MAX])) {
        let entries = table..(*next).min(table.saturating_add(LONGEST_TABLE));
        let relative = entries.clone().step_by(4).map_while(|entry| {
            let distance = i32::from_le_bytes(*binary.bytes_from(entry)?.first_chunk()?);
            place(table.wrapping_add_signed(distance.into()))
        });
        let absolute = entries.step_by(8).map_while(|entry| place(binary.word_at(entry)?));
        for found in [relative.collect::<Vec<_>>(), absolute.collect()] {
            if found.iter().any(|target| (target.piece == index && target.offset != 0) || is_own_block(target.piece)) {
                targets.extend(found);
            }
        }
    }
    targets.retain(|target| target.offset < pieces.list[target.piece].scan.length);
    targets.sort_unstable_by_key(|target| (target.piece, target.offset));
    targets.dedup();
    targets
}
