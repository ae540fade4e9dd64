//! Builds one thread's totals and call tree from its cells.

use instr_runtime::layout::module::Traits;
use instr_runtime::layout::process::{Kind, METERED_UNIT, sampling};
use rustc_hash::FxHashMap;

use super::apportion::{Apportioned, apportion};
use super::cells::ThreadCells;
use super::counted::CountedCall;
use super::events::{self, Registry};
use super::names::Names;
use super::parallel::ThreadExtras;
use crate::{Amounts, CallPath, Cost, FunctionCost, FunctionId, Placement, Thread};

/// `ids` identifies the thread's function cells. Calls that are still open last until `end`.
pub fn read(
    cells: &ThreadCells,
    mut ids: Vec<FunctionId>,
    names: &Names,
    registry: &Registry,
    tick_ns: f64,
    end: u64,
) -> (Thread, ThreadExtras) {
    let open_ticks = end.saturating_sub(cells.last) as f64;
    let times = apportion(cells, open_ticks);
    let doubled = merge_imports_with_definitions(cells, &mut ids, names);
    let reader = Reader { cells, ids, doubled, times, tick_ns };
    let (mut paths, path_of_node) = reader.paths();
    let mut functions = reader.functions(open_ticks);
    let timed_calls: Vec<u64> = paths.iter().map(|path| path.cost.calls).collect();
    reader.place_untimed_calls(&mut paths, &path_of_node);
    CountedCall::of(cells, tick_ns).subtract(tick_ns, &timed_calls, &mut paths, &mut functions);

    add_up_inclusive_times(&mut paths);
    let mut in_tree: FxHashMap<FunctionId, Cost> = FxHashMap::default();
    paths
        .iter()
        .filter_map(|path| Some((path.function?, path.cost)))
        .for_each(|(id, cost)| *in_tree.entry(id).or_default() += cost);
    functions.retain_mut(|function| {
        let Some(in_tree) = in_tree.get(&function.function) else { return false };
        function.cost.self_ns = in_tree.self_ns;
        // The tree lacks the time of a recursion's inner calls, but its self times have been raised to zero.
        function.cost.inclusive_ns = function.cost.inclusive_ns.max(in_tree.inclusive_ns);
        true
    });
    let mut thread = Thread {
        tid: cells.cell.tid,
        time_ns: functions.iter().fold(0, |sum, function| function.cost.self_ns.saturating_add(sum)),
        overhead_ns: functions.iter().fold(0, |sum, function| function.overhead_ns.saturating_add(sum)),
        metered_calls: u64::from(cells.cell.metered) * u64::from(METERED_UNIT),
        placement: match cells.cell.sampling {
            _ if cells.functions.iter().all(|function| function.untimed_calls == 0) => Placement::AllTimed,
            sampling::TICK => Placement::Ticked,
            _ => Placement::Sampled,
        },
        functions,
        paths,
    };
    let ids = reader.ids.iter().zip(&reader.doubled).map(|(&id, &doubled)| (!doubled).then_some(id)).collect();
    let sources = events::Sources { cells, path_of_node: &path_of_node, ids, open_ns: open_ticks * tick_ns };
    let sums = events::add(&mut thread, &sources, registry);
    (thread, ThreadExtras::new(cells, &path_of_node, sums, end))
}

/// Fills in the inclusive times, which must be zero, from the self times.
pub fn add_up_inclusive_times(paths: &mut [CallPath]) {
    for index in (0..paths.len()).rev() {
        let CallPath { parent, cost, .. } = paths[index];
        paths[index].cost.inclusive_ns = cost.inclusive_ns.saturating_add(cost.self_ns);
        if let Some(parent) = parent {
            paths[parent].cost.inclusive_ns =
                paths[parent].cost.inclusive_ns.saturating_add(paths[index].cost.inclusive_ns);
        }
    }
}

/// A call into a library that was rewritten on its own is seen twice: at the call site and in the library.
/// Gives the import the definition's identity, and returns for each function cell whether its calls are such doubles.
fn merge_imports_with_definitions(cells: &ThreadCells, ids: &mut [FunctionId], names: &Names) -> Vec<bool> {
    let mut doubled = vec![false; ids.len()];
    let calls = cells.nodes.iter().filter_map(|node| Some((cells.nodes[node.parent?].function?, node.function?)));
    for (caller, callee) in calls.filter(|&(caller, _)| cells.functions[caller].cell.review.traits.has(Traits::IMPORT))
    {
        if names.is_import_of(ids[caller], ids[callee]) {
            (ids[caller], doubled[caller]) = (ids[callee], true);
        }
    }
    doubled
}

struct Reader<'a> {
    cells: &'a ThreadCells,
    ids: Vec<FunctionId>,
    doubled: Vec<bool>,
    times: Apportioned,
    tick_ns: f64,
}

impl Reader<'_> {
    fn nanoseconds(&self, ticks: f64) -> u64 {
        (ticks * self.tick_ns).round() as u64
    }

    fn is_estimated(&self, function: usize) -> bool {
        self.times.estimated[function] || self.cells.functions[function].cell.cut_short != 0
    }

    /// The tree with timed calls and self times, and the path that each node belongs to.
    fn paths(&self) -> (Vec<CallPath>, Vec<Option<usize>>) {
        let (mut paths, mut ticks): (Vec<CallPath>, Vec<f64>) = Default::default();
        let mut path_of_node: Vec<Option<usize>> = Vec::with_capacity(self.cells.nodes.len());
        let mut children = FxHashMap::default();
        for (index, node) in self.cells.nodes.iter().enumerate() {
            let (parent, function) =
                (node.parent.and_then(|parent| path_of_node[parent]), node.function.map(|cell| self.ids[cell]));
            // The runtime has folded the timed recursions already.
            let generations = if node.kind == Kind::Sample { usize::MAX } else { 1 };
            let mut ancestors = std::iter::successors(parent, |&path| paths[path].parent).take(generations);
            let recursion = if node.target == index {
                ancestors.find(|&path| paths[path].function == function)
            } else {
                path_of_node[node.target]
            };
            let path = (node.kind != Kind::Root).then(|| {
                recursion.unwrap_or_else(|| {
                    *children.entry((parent, function)).or_insert_with(|| {
                        paths.push(CallPath { parent, function, ..CallPath::default() });
                        ticks.push(0.0);
                        paths.len() - 1
                    })
                })
            });
            path_of_node.push(path);
            if let (Some(path), Some(function)) = (path, node.function) {
                let calls = if self.doubled[function] { 0 } else { node.cell.calls };
                paths[path].cost += Cost { calls, estimated: self.is_estimated(function), ..Cost::default() };
                ticks[path] += self.times.self_ticks[index];
            }
        }
        paths.iter_mut().zip(ticks).for_each(|(path, ticks)| path.cost.self_ns = self.nanoseconds(ticks));
        (paths, path_of_node)
    }

    /// Divides each function's untimed calls among its paths as its timed calls were, so that they add up exactly.
    fn place_untimed_calls(&self, paths: &mut [CallPath], path_of_node: &[Option<usize>]) {
        let mut shares: Vec<Vec<(usize, u128)>> = vec![Vec::new(); self.ids.len()];
        for (node, &path) in self.cells.nodes.iter().zip(path_of_node) {
            if let (Some(function), Some(path)) = (node.function, path) {
                shares[function].push((path, node.cell.represented_calls.into()));
            }
        }
        let has_phase = self.cells.functions.iter().any(|function| function.cell.review.traits.has(Traits::PHASE));
        for ((function, mut shares), _) in
            self.cells.functions.iter().zip(shares).zip(&self.doubled).filter(|(_, doubled)| !**doubled)
        {
            let mut left = function.untimed_calls;
            // The last untimed calls were on the same side of a phase's edge as the last timed one, or at its site.
            let follows_last = has_phase || function.cell.review.traits.has(Traits::POLLS);
            if let Some(path) = function.last_node.filter(|_| follows_last).and_then(|node| path_of_node[node]) {
                shares.push((path, u128::from(left).saturating_sub(shares.iter().map(|&(_, weight)| weight).sum())));
            }
            // A path that was seen at all was taken at least once.
            for &(path, _) in &shares {
                if left > 0 && paths[path].cost.calls == 0 {
                    (paths[path].cost.calls, left) = (1, left - 1);
                }
            }
            // The calls since the last timed one have no representative; they are taken to go as the timed ones did.
            let unrepresented = u128::from(left).saturating_sub(shares.iter().map(|&(_, weight)| weight).sum());
            let seen: u128 = shares.iter().map(|&(path, _)| u128::from(paths[path].cost.calls)).sum();
            for (path, weight) in &mut shares {
                *weight += (unrepresented * u128::from(paths[*path].cost.calls)).div_ceil(seen.max(1));
            }
            let mut weight_left: u128 = shares.iter().map(|&(_, weight)| weight).sum();
            for (path, weight) in shares.into_iter().filter(|&(_, weight)| weight > 0) {
                let calls = (u128::from(left).saturating_mul(weight) / weight_left).min(left.into()) as u64;
                paths[path].cost.calls = paths[path].cost.calls.saturating_add(calls);
                (left, weight_left) = (left - calls, weight_left - weight);
            }
        }
    }

    /// Each function's calls, inclusive time and cost of measuring.
    fn functions(&self, open_ticks: f64) -> Vec<FunctionCost> {
        let thread = &self.cells.cell;
        let mut timed = vec![0u64; self.ids.len()];
        for (function, node) in self.cells.nodes.iter().filter_map(|node| Some((node.function?, node))) {
            timed[function] = timed[function].saturating_add(node.cell.calls);
        }
        let in_runtime = (self.cells.last.saturating_sub(thread.started) as f64 - thread.clock as f64).max(0.0);
        let timed_call_ticks = in_runtime / timed.iter().map(|&calls| calls as f64).sum::<f64>().max(1.0);
        let untimed_call_ticks = CountedCall::of(self.cells, self.tick_ns).ticks();

        let (mut functions, mut places) = (Vec::new(), FxHashMap::default());
        for (index, function) in self.cells.functions.iter().enumerate() {
            let cell = &function.cell;
            let open = if cell.opener != 0 { thread.clock as f64 + open_ticks - cell.opened_at as f64 } else { 0.0 };
            let inclusive = cell.inclusive as f64 + open + f64::from(cell.samples) * self.times.ticks_per_sample;
            let overhead = timed[index] as f64 * timed_call_ticks + function.untimed_calls as f64 * untimed_call_ticks;
            let place = *places.entry(self.ids[index]).or_insert_with(|| {
                functions.push(FunctionCost {
                    function: self.ids[index],
                    cost: Cost::default(),
                    amounts: Amounts::default(),
                    timed_calls: 0,
                    overhead_ns: 0,
                });
                functions.len() - 1
            });
            let total = &mut functions[place];
            total.overhead_ns = total.overhead_ns.saturating_add(self.nanoseconds(overhead));
            if !self.doubled[index] {
                total.timed_calls = total.timed_calls.saturating_add(timed[index]);
                let calls = timed[index].saturating_add(function.untimed_calls);
                total.cost += Cost {
                    calls,
                    inclusive_ns: self.nanoseconds(inclusive),
                    self_ns: 0,
                    estimated: self.is_estimated(index),
                };
            }
        }
        functions
    }
}
