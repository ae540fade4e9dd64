//! What scripts know about each function.

use std::collections::BTreeMap;

use instr_profile::{Amounts, Totals};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::roles::Role;
use super::tree::Tree;

/// Times are sums over threads, but for `wall_ns`.
#[derive(Debug, Default, Serialize)]
pub struct FunctionFacts {
    pub id: usize,
    pub name: String,
    pub module: String,
    pub category: &'static str,
    /// It is the program's own.
    pub own: bool,
    pub calls: u64,
    pub self_ns: u64,
    pub inclusive_ns: u64,
    /// Its self time with that of its OpenMP regions and of the libraries that it calls, without waiting.
    pub work_ns: u64,
    /// The most of that on one thread.
    pub wall_ns: u64,
    /// What each event counted during that work.
    pub events: BTreeMap<String, u64>,
}

/// The events that some thread counted.
pub fn counted(tree: &Tree) -> Vec<String> {
    let first_paths = || tree.threads.iter().filter_map(|(_, thread)| thread.paths.first());
    let metrics = tree.profile.metrics.iter().enumerate();
    let counted =
        metrics.filter(|&(id, _)| first_paths().any(|it| it.amounts.iter().any(|(metric, _)| metric.0 == id)));
    counted.map(|(_, metric)| metric.name.clone()).collect()
}

/// One for each function, by its id.
pub fn functions(tree: &mut Tree, events: &[String]) -> Vec<FunctionFacts> {
    let profile = tree.profile;
    let describe = |(id, function): (usize, &instr_profile::Function)| FunctionFacts {
        id,
        name: function.name.clone(),
        module: function.module.clone(),
        category: function.category().name(),
        own: tree.roles[id] == Role::Own,
        events: events.iter().map(|name| (name.clone(), 0)).collect(),
        ..FunctionFacts::default()
    };
    let mut facts: Vec<_> = profile.functions.iter().enumerate().map(describe).collect();
    for total in Totals::of(profile).functions {
        let (function, cost) = (&mut facts[total.function.0], total.cost);
        (function.calls, function.self_ns, function.inclusive_ns) = (cost.calls, cost.self_ns, cost.inclusive_ns);
    }
    let worker = |node: usize| tree.id(tree.owner(node).filter(|_| tree.nodes[node].role == Role::Own)?);
    let workers: Vec<Option<usize>> = (0..tree.nodes.len()).map(worker).collect();
    let mut amounts = vec![Amounts::default(); facts.len()];
    for (_, thread) in tree.threads.clone() {
        let mut times: FxHashMap<usize, u64> = FxHashMap::default();
        for (path, node) in thread.paths.iter().zip(tree.nodes_of(thread)) {
            let Some(id) = workers[node] else { continue };
            let time = times.entry(id).or_default();
            *time = time.saturating_add(path.cost.self_ns);
            amounts[id] += &path.amounts;
        }
        for (id, time) in times {
            (facts[id].work_ns, facts[id].wall_ns) =
                (facts[id].work_ns.saturating_add(time), facts[id].wall_ns.max(time));
        }
    }
    for (function, amounts) in facts.iter_mut().zip(amounts) {
        function
            .events
            .extend(amounts.iter().map(|(metric, amount)| (profile.metrics[metric.0].name.clone(), amount.own)));
    }
    facts
}
