//! What a rank did lately, so that its lateness can be put down to the work that a waiting rank did not have.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::tree::{ROOT, Tree};

/// Bounds the cost of one comparison, which keeps an analysis linear in the length of the trace.
const MOST_SLICES: usize = 512;
/// A node with less than this part of the time between two calls of MPI is left out.
const LEAST_PART: u64 = 100;
/// Unless such nodes have this part of it together.
const MOST_PART_LEFT_OUT: u64 = 20;
/// Old stretches are joined into ones that are this many times as far back as they are long.
const AGE_TO_LENGTH: u64 = 4;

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
    pub fn close(&mut self, tree: &Tree, now_ns: u64) {
        let stretch = self.closed_ns..now_ns.max(self.closed_ns);
        let least_ns = (stretch.end - stretch.start) / LEAST_PART;
        let left_out_ns: u64 = self.open.values().filter(|&&length_ns| length_ns <= least_ns).sum();
        if left_out_ns > (stretch.end - stretch.start) / MOST_PART_LEFT_OUT {
            self.give_small_parts_to_callers(tree, least_ns);
        }
        let large = self.open.drain().filter(|&(_, length_ns)| length_ns > least_ns);
        let slices =
            large.map(|(node, length_ns)| Slice { stretch: stretch.clone(), node, length_ns, is_inherited: false });
        self.slices.extend(slices);
        self.closed_ns = stretch.end;
        if self.slices.len() > MOST_SLICES {
            self.join_old_stretches();
            // The room that this leaves pays for the next time.
            self.slices.drain(..self.slices.len().saturating_sub(MOST_SLICES / 2));
        }
    }

    fn give_small_parts_to_callers(&mut self, tree: &Tree, least_ns: u64) {
        // A caller has a lower number than its callees.
        let mut parts = BTreeMap::from_iter(self.open.drain());
        while let Some((node, length_ns)) = parts.pop_last() {
            match tree.nodes[node].parent {
                parent if parent != ROOT && length_ns <= least_ns => *parts.entry(parent).or_default() += length_ns,
                _ => self.add(node, length_ns),
            }
        }
    }

    /// Keeps a burst of short calls from pushing out the work before it.
    fn join_old_stretches(&mut self) {
        let mut joined: Vec<Slice> = Vec::new();
        let mut first = 0;
        for slice in self.slices.drain(..) {
            let (end, longest_ns) =
                (slice.stretch.end, self.closed_ns.saturating_sub(slice.stretch.end) / AGE_TO_LENGTH);
            let fits =
                |old: &Slice| old.stretch == slice.stretch || end.saturating_sub(old.stretch.start) <= longest_ns;
            first = if joined.get(first).is_some_and(fits) { first } else { joined.len() };
            let (group, start) = (first..joined.len(), joined.get(first).unwrap_or(&slice).stretch.start);
            joined[group.clone()].iter_mut().for_each(|old| old.stretch.end = end);
            match joined[group].iter_mut().find(|old| (old.node, old.is_inherited) == (slice.node, slice.is_inherited))
            {
                Some(old) => old.length_ns += slice.length_ns,
                None => joined.push(Slice { stretch: start..end, ..slice }),
            }
        }
        self.slices.extend(joined);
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
