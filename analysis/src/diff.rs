//! What changed between two runs, by function and by call path.

mod identity;

use std::cmp::Reverse;
use std::collections::HashMap;

use instr_profile::{CallPath, Cost, Function, Totals};

use identity::Identities;

/// One function's or path's costs in both runs. `None` means that it did not run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Change {
    /// In the first run.
    pub before: Option<Cost>,
    /// In the second run.
    pub after: Option<Cost>,
}

impl Change {
    /// How much `value` grew.
    pub fn growth(&self, value: impl Fn(Cost) -> u64) -> i128 {
        i128::from(self.after.map_or(0, &value)) - i128::from(self.before.map_or(0, &value))
    }

    fn add(&mut self, run: usize, cost: Cost) {
        *[&mut self.before, &mut self.after][run].get_or_insert_default() += cost;
    }
}

/// A function of either run. Functions that share a name, and the compiler's clones of one, are summed.
#[derive(Debug)]
pub struct FunctionChange<'a> {
    /// The name, without the suffix of a clone.
    pub name: &'a str,
    /// The module in the second run, or in the only run that has the function.
    pub module: &'a str,
    /// For a function with no symbol that was recognised by its place in the call graph: its name in the first run.
    pub was: Option<&'a str>,
    /// Its costs.
    pub change: Change,
}

/// A call path of either run.
#[derive(Debug)]
pub struct PathChange {
    /// An index into [`Diff::paths`].
    pub parent: Option<usize>,
    /// An index into [`Diff::functions`]; `None` for the paths past the tree's size limit.
    pub function: Option<usize>,
    /// Its costs.
    pub change: Change,
}

/// Two runs, side by side.
#[derive(Debug)]
pub struct Diff<'a> {
    /// Time in measured functions over all threads, before and after.
    pub time_ns: [u64; 2],
    /// Every function that ran.
    pub functions: Vec<FunctionChange<'a>>,
    /// Every path. A parent comes before its children.
    pub paths: Vec<PathChange>,
}

/// Something that grew past a threshold.
#[derive(Debug, PartialEq, Eq)]
pub struct Regression<'a> {
    /// `None` for the run as a whole.
    pub function: Option<&'a str>,
    /// Inclusive time, before and after.
    pub time_ns: [u64; 2],
}

impl<'a> Diff<'a> {
    /// Pairs the functions and paths of two runs.
    pub fn new(runs: [&Totals<'a>; 2]) -> Self {
        let trees = runs.map(Totals::call_tree);
        let identities = Identities::new(runs, &trees);
        let mut diff = Self { time_ns: runs.map(|run| run.time_ns), functions: Vec::new(), paths: Vec::new() };
        let mut known_functions = HashMap::new();
        let mut known_paths = HashMap::new();
        for (run, (totals, tree)) in runs.into_iter().zip(&trees).enumerate() {
            let mut places = vec![None; totals.profile.functions.len()];
            for entry in &totals.functions {
                let (function, identity) =
                    (&totals.profile.functions[entry.function.0], identities.of(run, entry.function));
                let place = *known_functions.entry(identity).or_insert(diff.functions.len());
                diff.add_function(run, place, function, entry.cost);
                places[entry.function.0] = Some(place);
            }
            diff.add_tree(run, tree, &places, &mut known_paths);
        }
        diff
    }

    fn add_function(&mut self, run: usize, place: usize, function: &'a Function, cost: Cost) {
        let (name, module) = (identity::source_name(&function.name), &function.module[..]);
        if place == self.functions.len() {
            self.functions.push(FunctionChange { name, module, was: None, change: Change::default() });
        }
        let entry = &mut self.functions[place];
        if entry.name != name {
            entry.was = Some(entry.name);
        }
        (entry.name, entry.module) = (name, module);
        entry.change.add(run, cost);
    }

    fn add_tree(
        &mut self,
        run: usize,
        tree: &[CallPath],
        function_places: &[Option<usize>],
        known: &mut HashMap<(Option<usize>, Option<usize>), usize>,
    ) {
        let mut places: Vec<usize> = Vec::new();
        for path in tree {
            let parent = path.parent.map(|parent| places[parent]);
            let function = path.function.and_then(|id| function_places[id.0]);
            // A function that calls its own clone or namesake is one frame, or its time would count twice.
            if let Some(caller) = parent.filter(|&parent| self.paths[parent].function == function) {
                self.paths[caller].change.add(run, Cost { calls: 0, inclusive_ns: 0, ..path.cost });
                if let Some(function) = function {
                    let change = &mut self.functions[function].change;
                    let cost = [&mut change.before, &mut change.after][run].get_or_insert_default();
                    cost.inclusive_ns = cost.inclusive_ns.saturating_sub(path.cost.inclusive_ns).max(cost.self_ns);
                    cost.calls = cost.calls.saturating_sub(path.cost.calls);
                }
                places.push(caller);
                continue;
            }
            let place = *known.entry((parent, function)).or_insert_with(|| {
                self.paths.push(PathChange { parent, function, change: Change::default() });
                self.paths.len() - 1
            });
            self.paths[place].change.add(run, path.cost);
            places.push(place);
        }
    }

    /// The whole run and the functions of both runs whose inclusive time grew by more than `threshold` of what it was,
    /// and by at least `floor` of the first run's whole time. Both are fractions.
    /// Self time would not do: it moves between functions whenever the compiler inlines differently. But it gives the
    /// order, after the whole run, so that a culprit comes before its callers.
    pub fn regressions(&self, threshold: f64, floor: f64) -> Vec<Regression<'a>> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|entry| Reverse(entry.change.growth(|cost| cost.self_ns)));
        let functions = functions.into_iter().filter_map(|entry| {
            let time_ns = [entry.change.before?.inclusive_ns, entry.change.after?.inclusive_ns];
            Some(Regression { function: Some(entry.name), time_ns })
        });
        let growth = |candidate: &Regression| candidate.time_ns[1].saturating_sub(candidate.time_ns[0]);
        [Regression { function: None, time_ns: self.time_ns }]
            .into_iter()
            .chain(functions.filter(|it| growth(it) as f64 >= floor * self.time_ns[0] as f64))
            .filter(|it| growth(it) as f64 > threshold * it.time_ns[0] as f64)
            .collect()
    }
}

#[cfg(test)]
mod tests;
