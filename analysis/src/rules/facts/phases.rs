//! A run's wall time, divided among the functions that answer for it, in a form that runs can be compared by.

use std::collections::{BTreeMap, BTreeSet};

use instr_profile::Profile;

use super::actors::{actor, helpers};
use super::roles::{Exchange, Role};
use super::team::Team;
use super::tree::Tree;
use crate::rules::places::Place;
use crate::rules::statistics::most;

/// A function's name, and that of the MPI call if it is the function's communication that is meant.
pub type PhaseName<'a> = (&'a str, Option<&'a str>);

/// What one function adds to a run's wall time.
pub struct Phase {
    pub place: Place,
    /// Work on the slowest rank. Communication on the quickest, which waits least.
    pub time_ns: f64,
    pub is_paced: bool,
}

/// One run of a study.
pub struct Phases<'a> {
    pub span_ns: f64,
    pub contention: f64,
    pub by_name: BTreeMap<PhaseName<'a>, Phase>,
}

impl<'a> Phases<'a> {
    /// One for each run. A function that is a helper in any is one in all, or its time would move between names.
    pub fn of(profiles: &[&'a Profile]) -> Vec<Self> {
        let trees: Vec<Tree> = profiles.iter().map(|profile| Tree::new(profile)).collect();
        let call = |tree: &Tree<'a>, node: usize| (tree.name(tree.nodes[node].parent), tree.name(node));
        let mut helping = BTreeSet::new();
        for tree in &trees {
            helping.extend(helpers(tree).iter().enumerate().filter(|(_, is)| **is).map(|(node, _)| call(tree, node)));
        }
        let phases = |tree: &Tree<'a>| {
            let helpers: Vec<bool> = (0..tree.nodes.len()).map(|node| helping.contains(&call(tree, node))).collect();
            Self::new(tree, &helpers)
        };
        trees.iter().map(phases).collect()
    }

    fn new(tree: &Tree<'a>, helpers: &[bool]) -> Self {
        let team = Team::of_ranks(tree);
        // With each rank's time, and the sum of what was paced.
        let mut sums: BTreeMap<PhaseName, (Place, Vec<f64>, f64)> = BTreeMap::new();
        for (index, node) in tree.nodes.iter().enumerate() {
            let (answering, call) = match node.role {
                Role::Start | Role::Communication(Exchange::Finish) => continue,
                Role::Communication(_) => (Some(index), Some(tree.name(index))),
                _ => (actor(tree, helpers, index).and_then(|node| tree.owner(node)), None),
            };
            let Some(place) = answering.and_then(|node| tree.place(node)) else { continue };
            let name = (&*tree.profile.functions[place.function].name, call);
            let (_, times, paced_ns) = sums.entry(name).or_insert_with(|| (place, vec![0.0; team.members.len()], 0.0));
            let own = team.values(tree, index, |share| share.self_ns);
            *paced_ns += if node.is_paced() { own.iter().sum() } else { 0.0 };
            times.iter_mut().zip(own).for_each(|(sum, time)| *sum += time);
        }
        let phase = |(name, (place, times, paced_ns)): (PhaseName<'a>, (Place, Vec<f64>, f64))| {
            let (longest, is_paced) = (most(times.iter().copied()), paced_ns > 0.5 * times.iter().sum::<f64>());
            let time_ns = if name.1.is_some() { times.into_iter().fold(longest, f64::min) } else { longest };
            (name, Phase { place, time_ns, is_paced })
        };
        Self { span_ns: team.span_ns, contention: team.contention(), by_name: sums.into_iter().map(phase).collect() }
    }
}
