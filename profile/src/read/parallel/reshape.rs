//! Builds a thread's call tree anew from parts of the old one.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Amount, CallPath, Cost, FunctionCost, FunctionId, Profile, Thread};

/// One of the parts into which weights divide a number. However they are rounded, they add up to it.
#[derive(Clone, Copy)]
pub struct Part {
    before: u64,
    weight: u64,
    total: u64,
}

impl Part {
    pub const WHOLE: Self = Self { before: 0, weight: 1, total: 1 };

    pub fn all(weights: impl Iterator<Item = u64> + Clone) -> impl Iterator<Item = Self> {
        let weights = weights.map(|weight| weight.max(1));
        let total = weights.clone().fold(0, u64::saturating_add);
        weights.scan(0, move |sum: &mut u64, weight| {
            let before = std::mem::replace(sum, sum.saturating_add(weight));
            Some(Self { before, weight: *sum - before, total })
        })
    }

    pub fn of(self, whole: u64) -> u64 {
        let up_to = |weight: u64| (u128::from(whole) * u128::from(weight) / u128::from(self.total)) as u64;
        up_to(self.before + self.weight) - up_to(self.before)
    }
}

/// Paths with their own calls, times and amounts. Inclusive ones are added up at the end.
#[derive(Default)]
pub struct NewTree {
    pub paths: Vec<CallPath>,
    children: FxHashMap<(Option<usize>, Option<FunctionId>), usize>,
}

impl NewTree {
    /// The path for a call from `parent`. A recursion folds into the outer call.
    pub fn child(&mut self, parent: Option<usize>, function: Option<FunctionId>) -> usize {
        let paths = &mut self.paths;
        *self.children.entry((parent, function)).or_insert_with(|| {
            let outer = std::iter::successors(parent, |&path| paths[path].parent)
                .find(|&path| paths[path].function == function);
            outer.unwrap_or_else(|| {
                paths.push(CallPath { parent, function, ..CallPath::default() });
                paths.len() - 1
            })
        })
    }

    /// Adds a part of an old path's calls, and a part of its time and amounts, under `parent`.
    pub fn add(&mut self, parent: Option<usize>, old: &CallPath, [of_calls, of_time]: [Part; 2]) -> usize {
        let index = self.child(parent, old.function);
        let new = &mut self.paths[index];
        new.cost += Cost {
            calls: of_calls.of(old.cost.calls),
            self_ns: of_time.of(old.cost.self_ns),
            inclusive_ns: 0,
            ..old.cost
        };
        for (metric, amount) in old.amounts.iter() {
            *new.amounts.entry(metric) += Amount { own: of_time.of(amount.own), inclusive: 0, ..amount };
        }
        index
    }

    /// Makes this the thread's tree, and the sums of its paths the thread's functions.
    pub fn replace_in(self, thread: &mut Thread) {
        let mut paths = self.paths;
        crate::read::thread::add_up_inclusive_times(&mut paths);
        let old: FxHashMap<_, _> = thread.functions.drain(..).map(|cost| (cost.function, cost)).collect();
        let mut places = FxHashMap::default();
        for (function, path) in paths.iter().filter_map(|path| Some((path.function?, path))) {
            let place = *places.entry(function).or_insert_with(|| {
                let (cost, amounts) = Default::default();
                thread.functions.push(FunctionCost { function, cost, amounts, timed_calls: 0, overhead_ns: 0 });
                thread.functions.len() - 1
            });
            thread.functions[place].cost += path.cost;
        }
        for (new, old) in thread.functions.iter_mut().filter_map(|new| old.get(&new.function).map(|old| (new, old))) {
            let part = |whole: u64| {
                (u128::from(whole) * u128::from(new.cost.calls) / u128::from(old.cost.calls.max(1))) as u64
            };
            (new.timed_calls, new.overhead_ns) = (part(old.timed_calls), part(old.overhead_ns));
            // With all its calls, a function keeps the time that a folded recursion hides from the tree.
            if new.cost.calls == old.cost.calls {
                new.cost.inclusive_ns = new.cost.inclusive_ns.max(old.cost.inclusive_ns);
            }
        }
        thread.time_ns = paths.iter().map(|path| path.cost.self_ns).fold(0, u64::saturating_add);
        thread.overhead_ns = thread.functions.iter().map(|cost| cost.overhead_ns).fold(0, u64::saturating_add);
        let metrics: FxHashSet<_> =
            paths.iter().flat_map(|path| path.amounts.iter()).map(|(metric, _)| metric).collect();
        thread.paths = paths;
        for metric in metrics {
            let amounts = thread.paths.iter().map(|path| path.amounts.get(metric).unwrap_or_default());
            thread.set_metric(metric, amounts.map(|amount| (amount.own, amount.estimated)).collect::<Vec<_>>());
        }
    }
}

/// Keeps the calls of the `roots` and all under them, and the threads that have any.
pub fn keep_under(profile: &mut Profile, roots: &FxHashSet<FunctionId>) {
    profile.processes.par_iter_mut().flat_map_iter(|process| &mut process.threads).for_each(|thread| {
        let (mut tree, mut places) = (NewTree::default(), Vec::<Option<usize>>::new());
        for path in &thread.paths {
            let parent = path.parent.and_then(|parent| places[parent]);
            let is_kept = parent.is_some() || path.function.is_some_and(|function| roots.contains(&function));
            places.push(is_kept.then(|| tree.add(parent, path, [Part::WHOLE; 2])));
        }
        tree.replace_in(thread);
    });
    let is_kept = |thread: &Thread| !thread.paths.is_empty();
    profile.timelines.retain_mut(|timeline| {
        let threads = &profile.processes[timeline.process].threads;
        let old = timeline.thread;
        timeline.thread = threads[..old].iter().filter(|thread| is_kept(thread)).count();
        is_kept(&threads[old])
    });
    profile.processes.iter_mut().for_each(|process| process.threads.retain(is_kept));
}
