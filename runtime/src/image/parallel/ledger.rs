//! Adds up bytes and messages in a thread's cells. Only making a cell needs signals blocked.

use crate::image::thread::Thread;
use crate::layout::parallel::{Certainty, Quantity, Tally, Traffic};
use crate::layout::process::Kind;

/// Which way a message's data flows, seen from the rank that records it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Out,
    In,
}

impl Thread {
    #[inline]
    fn ledger_cell<T>(&mut self, owner: u32, key: u32) -> Option<&'static mut T> {
        let cell = self.tree.find(owner, key).or_else(|| self.add_ledger_cell(owner, key))?;
        Some(self.tree.cells.at(cell))
    }

    #[cold]
    fn add_ledger_cell(&mut self, owner: u32, key: u32) -> Option<u32> {
        // A handler may have made the cell, or moved it to another chain during the search.
        self.apart_from_program(|thread| {
            thread.tree.find(owner, key).or_else(|| {
                let cell = thread.tree.allocate::<Tally>()?;
                thread.tree.insert(cell, owner, key);
                Some(cell)
            })
        })
    }

    /// Where a node has the part of a quantity that is so certain.
    #[inline]
    pub fn amount(&mut self, node: u32, quantity: Quantity, certainty: Certainty) -> Option<&'static mut u64> {
        let (group, index) = quantity.place();
        Some(&mut self.ledger_cell::<Tally>(node, Kind::Tally.key(certainty.group(group)))?.values[index])
    }

    /// Adds to consecutive quantities of the innermost timed call's path, from `first` on.
    #[inline]
    pub fn tally<const N: usize>(&mut self, first: Quantity, amounts: [u64; N]) {
        let (group, index) = first.place();
        if let Some(tally) = self.ledger_cell::<Tally>(self.frames.top().node, Kind::Tally.key(group)) {
            tally.values[index..].iter_mut().zip(amounts).for_each(|(value, amount)| *value += amount);
        }
    }

    /// Counts a message on the innermost timed call's path.
    #[inline]
    pub fn tally_message(&mut self, flow: Flow, bytes: u64) {
        self.tally(if flow == Flow::Out { Quantity::MessagesSent } else { Quantity::MessagesReceived }, [1, bytes]);
    }

    /// Counts a message in the matrix. The rank whose call caused it does that, and not its peer.
    #[inline]
    pub fn add_traffic(&mut self, flow: Flow, own_rank: u32, peer: u32, bytes: u64) {
        if !self.parallel.phase.is_recorded() {
            return;
        }
        let size_class = u64::BITS - bytes.leading_zeros();
        // The hash takes the key apart better than the owner, so the key has the bits of the peer that differ most.
        let key = Kind::Traffic.key((peer & 0xffff) << 8 | size_class << 1 | flow as u32);
        if let Some(traffic) = self.ledger_cell::<Traffic>((peer >> 16) + 1, key) {
            (traffic.from, traffic.to) = if flow == Flow::Out { (own_rank, peer) } else { (peer, own_rank) };
            traffic.size_class = size_class;
            traffic.bytes += bytes;
            traffic.count += 1;
        }
    }
}
