//! Puts the work of OpenMP's worker threads under the call paths that opened their regions.
//!
//! The thread that opens a region also runs it, so its tree shows where that was and how long the region lasted.
//! What a worker did not spend in the region of that time, it spent waiting at the region's start or end.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::reshape::{NewTree, Part};
use crate::{Cost, Function, FunctionId, Profile, Thread};

/// A call path that ends in a call that opens regions.
struct Opening {
    path: Vec<Option<FunctionId>>,
    inclusive_ns: u64,
    /// How often the opening thread ran a region or a task there.
    runs: u64,
}

#[derive(Default)]
struct Openings {
    all: Vec<Opening>,
    /// For each region: its openings, with what the opening thread spent in it there.
    of_region: FxHashMap<FunctionId, Vec<(usize, Cost)>>,
}

fn opens_regions(function: &Function) -> bool {
    let is_entry = |symbol: &str| symbol.starts_with("GOMP_parallel") || symbol.starts_with("__kmpc_fork_");
    function.address.is_none() && function.symbol.as_deref().is_some_and(is_entry)
}

pub fn join_threads(profile: &mut Profile) {
    let opens: Vec<bool> = profile.functions.iter().map(opens_regions).collect();
    if !opens.contains(&true) {
        return;
    }
    let callers = profile.processes.par_iter_mut().flat_map_iter(|process| {
        let mut openings = Openings::default();
        // A worker starts after the thread that opened its region, which may itself be a worker.
        for thread in &mut process.threads {
            openings.adopt(thread);
            openings.learn(thread, &opens);
        }
        let Openings { all, of_region } = openings;
        of_region
            .into_iter()
            .filter_map(move |(region, places)| Some((region, (*all[places[0].0].path.iter().nth_back(1)?)?)))
    });
    let callers: FxHashMap<FunctionId, FunctionId> = callers.collect();
    for (region, caller) in callers {
        // Compilers that name a region after its function leave nothing to add.
        let Function { name, symbol, .. } = &profile.functions[region.0];
        if symbol.as_ref().is_none_or(|symbol| symbol.starts_with(".omp")) {
            profile.functions[region.0].name = format!("{} [OpenMP region {name}]", profile.functions[caller.0].name);
        }
    }
}

impl Openings {
    fn learn(&mut self, thread: &Thread, opens: &[bool]) {
        let mut known: FxHashMap<usize, usize> = FxHashMap::default();
        for path in &thread.paths {
            let (Some(parent), Some(region)) = (path.parent, path.function) else { continue };
            // An opening with no calls is one that `adopt` has copied.
            if !thread.paths[parent].function.is_some_and(|function| opens[function.0])
                || thread.paths[parent].cost.calls == 0
            {
                continue;
            }
            let opening = *known.entry(parent).or_insert_with(|| {
                let upwards = std::iter::successors(Some(parent), |&index| thread.paths[index].parent);
                let mut path: Vec<_> = upwards.map(|index| thread.paths[index].function).collect();
                path.reverse();
                self.all.push(Opening { path, inclusive_ns: thread.paths[parent].cost.inclusive_ns, runs: 0 });
                self.all.len() - 1
            });
            self.all[opening].runs = self.all[opening].runs.saturating_add(path.cost.calls);
            self.of_region.entry(region).or_default().push((opening, path.cost));
        }
    }

    /// Moves each root that is a region under its openings. Several share it as their own thread's time did.
    fn adopt(&self, thread: &mut Thread) {
        let openings_of = |root: usize| self.of_region.get(&thread.paths[root].function?);
        let mut roots: Vec<usize> = Vec::with_capacity(thread.paths.len());
        for (index, path) in thread.paths.iter().enumerate() {
            roots.push(path.parent.map_or(index, |parent| roots[parent]));
        }
        if roots.iter().all(|&root| openings_of(root).is_none()) {
            return;
        }
        let mut tree = NewTree::default();
        // For each opening: its new path, and the worker's runs and time under it.
        let mut joined: FxHashMap<usize, (usize, Cost)> = FxHashMap::default();
        // For each old path, its new one under each of its root's openings.
        let mut places: Vec<Vec<usize>> = Vec::new();
        for (path, &root) in thread.paths.iter().zip(&roots) {
            let Some(openings) = openings_of(root) else {
                places.push(vec![tree.add(path.parent.map(|parent| places[parent][0]), path, [Part::WHOLE; 2])]);
                continue;
            };
            let parts = |weight: fn(&Cost) -> u64| Part::all(openings.iter().map(move |(_, cost)| weight(cost)));
            let parts = parts(|cost| cost.calls).zip(parts(|cost| cost.inclusive_ns));
            let new = openings.iter().zip(parts).enumerate().map(|(nth, ((opening, _), (of_calls, of_time)))| {
                let parent = path.parent.map(|parent| places[parent][nth]).unwrap_or_else(|| {
                    let callers = self.all[*opening].path.iter();
                    let end = callers.fold(None, |parent, &function| Some(tree.child(parent, function))).unwrap_or(0);
                    let (calls, inclusive_ns) = (of_calls.of(path.cost.calls), of_time.of(path.cost.inclusive_ns));
                    joined.entry(*opening).or_insert((end, Cost::default())).1 +=
                        Cost { calls, inclusive_ns, ..Cost::default() };
                    end
                });
                let index = tree.add(Some(parent), path, [of_calls, of_time]);
                tree.paths[index].cost.estimated |= openings.len() > 1;
                index
            });
            let new = new.collect();
            places.push(new);
        }
        for (opening, (path, work)) in joined {
            let Opening { inclusive_ns, runs, .. } = self.all[opening];
            let attended_ns = u128::from(inclusive_ns) * u128::from(work.calls.min(runs)) / u128::from(runs.max(1));
            let self_ns = (attended_ns as u64).saturating_sub(work.inclusive_ns);
            tree.paths[path].cost += Cost { self_ns, estimated: true, ..Cost::default() };
        }
        tree.replace_in(thread);
    }
}
