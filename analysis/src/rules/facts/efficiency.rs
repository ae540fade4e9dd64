//! The efficiencies that the POP centre defines.

use serde::Serialize;

use super::team::{Over, Team};
use super::tree::{ROOT, Tree};
use crate::rules::statistics::{best, mean, most};

/// Fractions of 1. Useful time is that outside MPI and OpenSHMEM, or for threads outside the OpenMP runtime.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Efficiency {
    /// Whether it compares ranks, or the threads of a run with one rank.
    pub over: Over,
    /// The mean useful time over the greatest.
    pub load_balance: f64,
    /// The greatest useful time over the run's.
    pub communication: f64,
    /// The product of those two.
    pub parallel: f64,
}

impl Efficiency {
    pub(super) fn of(tree: &Tree, ranks: &Team, regions: &[Team]) -> Option<Self> {
        let team = if ranks.members.len() > 1 { ranks } else { best(regions, |team| team.members.len() as f64)? };
        let useful = team.work(tree, ROOT);
        let longest = most(useful.iter().copied()).max(1.0);
        let (load_balance, communication) = (mean(&useful) / longest, longest / ranks.span_ns.max(longest));
        Some(Self { over: team.over, load_balance, communication, parallel: load_balance * communication })
    }
}
