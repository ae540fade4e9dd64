//! What a rank did lately, so that its lateness can be put down to the work that a waiting rank did not have.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

/// Bounds the cost of one comparison, which keeps an analysis linear in the length of the trace.
const MOST_SLICES: usize = 256;
/// A node with less than this part of the time between two calls of MPI is left out.
const LEAST_PART: u64 = 100;

/// A node's part of a stretch of time.
struct Slice {
    stretch: Range<u64>,
    node: usize,
    length_ns: u64,
    /// The rank was waiting for another, which was in this node.
    is_inherited: bool,
}

#[derive(Default)]
pub struct History {
    slices: VecDeque<Slice>,
    /// The time in each node since `closed_ns`.
    open: FxHashMap<usize, u64>,
    closed_ns: u64,
}

/// How much longer a late rank spent in a node than a waiting one did.
#[derive(Default, Clone, Copy)]
pub struct Excess {
    /// With the time for which each waited for that node on other ranks.
    pub all_ns: f64,
    /// Without it.
    pub direct_ns: f64,
    /// The waiting rank ran the node too.
    pub is_common: bool,
}

impl History {
    pub fn add(&mut self, node: usize, length_ns: u64) {
        *self.open.entry(node).or_default() += length_ns;
    }

    /// Gives a callee that the trace leaves out its part of a node's time in the present stretch.
    pub fn transfer(&mut self, from: usize, to: usize, length_ns: u64) {
        self.open.entry(from).and_modify(|own_ns| *own_ns = own_ns.saturating_sub(length_ns));
        self.add(to, length_ns);
    }

    /// Ends the present stretch.
    pub fn close(&mut self, now_ns: u64) {
        let stretch = self.closed_ns..now_ns.max(self.closed_ns);
        let least_ns = (stretch.end - stretch.start) / LEAST_PART;
        let large = self.open.drain().filter(|&(_, length_ns)| length_ns > least_ns);
        let slices =
            large.map(|(node, length_ns)| Slice { stretch: stretch.clone(), node, length_ns, is_inherited: false });
        self.slices.extend(slices);
        self.slices.drain(..self.slices.len().saturating_sub(MOST_SLICES));
        self.closed_ns = stretch.end;
    }

    /// Adds a stretch of waiting for another rank's work in `node`.
    pub fn inherit(&mut self, node: usize, until_ns: u64) {
        let (stretch, length_ns) = (self.closed_ns..until_ns, until_ns.saturating_sub(self.closed_ns));
        self.slices.push_back(Slice { stretch, node, length_ns, is_inherited: true });
        self.closed_ns = self.closed_ns.max(until_ns);
    }

    /// Each slice, with the part of its length that lies in the window.
    fn during(&self, window: Range<u64>) -> impl Iterator<Item = (&Slice, f64)> {
        let recent = self.slices.iter().rev().take_while(move |slice| slice.stretch.end > window.start);
        recent.filter_map(move |slice| {
            let Range { start, end } = slice.stretch;
            let inside_ns = end.min(window.end).checked_sub(start.max(window.start)).filter(|&length| length > 0)?;
            Some((slice, slice.length_ns as f64 * inside_ns as f64 / (end - start) as f64))
        })
    }

    /// Compares this rank up to the end of a wait with the waiting rank up to its start, from when they last met.
    pub fn excess_over(&self, waiter: &Self, met_ns: u64, wait: &Range<u64>) -> FxHashMap<usize, Excess> {
        let mut excesses: FxHashMap<usize, Excess> = FxHashMap::default();
        for (history, until_ns, sign) in [(self, wait.end, 1.0), (waiter, wait.start, -1.0)] {
            for (slice, length_ns) in history.during(met_ns.min(wait.start)..until_ns) {
                let excess = excesses.entry(slice.node).or_default();
                excess.all_ns += sign * length_ns;
                excess.direct_ns += if slice.is_inherited { 0.0 } else { sign * length_ns };
                excess.is_common |= sign < 0.0 && !slice.is_inherited;
            }
        }
        excesses.retain(|_, excess| excess.all_ns > 0.0);
        excesses
    }
}
