//! Recognises the basic blocks that LLVM puts in sections of their own, with `-fbasic-block-sections` and
//! `-fsplit-machine-functions`. Once stripped, such a block of a function with no frame looks just like a function.
//!
//! What gives it away is its unwind entry, which follows its function's and restates the frame.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::{EdgeKind, Pieces};
use crate::input::{Binary, names};
use crate::unwind::Unwind;

/// For each such block, and for the first piece of its function, that first piece.
#[derive(Default)]
pub struct BlockSections(FxHashMap<usize, usize>);

impl BlockSections {
    /// `ordered` has the pieces that start an unwind entry, in the order of those entries.
    pub fn find(binary: &Binary, unwind: &Unwind, pieces: &Pieces, ordered: &[usize]) -> Self {
        let may_be_block = |&index: &usize| {
            let piece = &pieces.list[index];
            piece.unwind_entry.is_some_and(|entry| unwind.entries[entry].restates_frame)
                && piece.symbol.is_none_or(|symbol| names::is_part(&binary.symbols[symbol].names[0]))
        };
        let mut blocks: FxHashSet<usize> = ordered.iter().copied().filter(may_be_block).collect();
        if blocks.is_empty() {
            return Self::default();
        }
        let calls = pieces.list.iter().flat_map(|piece| &piece.edges).filter(|edge| edge.kind == EdgeKind::Call);
        let called = calls.filter(|call| call.to.offset == 0 && blocks.remove(&call.to.piece)).count();
        // Then it is only the habit of some other compiler or of a person.
        if called * 4 > blocks.len() {
            return Self::default();
        }
        let mut first_pieces = FxHashMap::default();
        for run in ordered.chunk_by(|_, next| blocks.contains(next)).filter(|run| run.len() > 1) {
            first_pieces.extend(run.iter().map(|&piece| (piece, run[0])));
        }
        Self(first_pieces)
    }

    /// The first piece of the function, if this one is a later block of it.
    pub fn first_piece(&self, block: usize) -> Option<usize> {
        self.0.get(&block).copied().filter(|&first| first != block)
    }

    /// Whether both pieces belong to one function that has such blocks.
    pub fn are_together(&self, one: usize, other: usize) -> bool {
        self.0.get(&one).is_some_and(|first| self.0.get(&other) == Some(first))
    }
}
