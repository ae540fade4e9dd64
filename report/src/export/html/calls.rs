//! The page's functions, call paths and call graph. Tables are stored by column, which compresses and parses best.

use std::borrow::Cow;
use std::collections::HashMap;

use instr_profile::{Amount, Amounts, CallPath, Cost, FunctionId, Totals};
use serde::Serialize;

use crate::OTHER_PATHS;
use crate::export::Measure;
use crate::export::forest::Forest;
use crate::text::{printable, shorten};

/// Over all measures. A flame graph shows a few thousand at a time, and these allow a deep zoom.
const MOST_PATH_VALUES: usize = 100_000;
const SHORT_NAME_WIDTH: usize = 60;
const SMALLER_PATHS: &str = "(smaller paths)";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Calls<'a> {
    /// By id, and then the two names that stand for many paths.
    functions: Functions<'a>,
    paths: Paths,
    /// How many paths are summed under [`SMALLER_PATHS`].
    merged_paths: usize,
    /// From the whole tree, so that callers and callees are complete.
    edges: Edges,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Functions<'a> {
    name: Vec<Cow<'a, str>>,
    /// Empty where the name is short already.
    short: Vec<String>,
    module: Vec<Cow<'a, str>>,
    source: Vec<String>,
    category: Vec<u8>,
    lower_bound: Vec<u8>,
    #[serde(flatten)]
    costs: Costs,
}

#[derive(Default, Serialize)]
struct Paths {
    /// The first path is a root above all others, and its own parent.
    parent: Vec<usize>,
    function: Vec<usize>,
    #[serde(flatten)]
    costs: Costs,
}

#[derive(Default, Serialize)]
struct Edges {
    caller: Vec<usize>,
    callee: Vec<usize>,
    #[serde(flatten)]
    costs: Costs,
}

#[derive(Default, Serialize)]
struct Costs {
    calls: Vec<u64>,
    values: Vec<Values>,
}

#[derive(Clone, Default, Serialize)]
struct Values {
    own: Vec<u64>,
    inclusive: Vec<u64>,
    estimated: Vec<u8>,
}

impl Costs {
    fn new<'a>(measures: &[Measure], rows: impl Iterator<Item = (Cost, &'a Amounts)>) -> Self {
        let mut costs = Self { calls: Vec::new(), values: vec![Values::default(); measures.len()] };
        for (cost, amounts) in rows {
            costs.calls.push(cost.calls);
            for (measure, values) in measures.iter().zip(&mut costs.values) {
                let amount = measure.of(cost, amounts);
                values.own.push(amount.own);
                values.inclusive.push(amount.inclusive);
                values.estimated.push(amount.estimated.into());
            }
        }
        costs
    }
}

impl<'a> Calls<'a> {
    pub fn new(totals: &Totals<'a>, measures: &[Measure]) -> Self {
        let tree = totals.call_tree();
        let other_paths = totals.profile.functions.len();
        let number = |function: Option<FunctionId>| function.map_or(other_paths, |id| id.0);

        let kept = significant(&tree, measures, MOST_PATH_VALUES / measures.len());
        let shown = prune(&tree, &kept);
        let paths = Paths {
            parent: shown.iter().map(|it| it.path.parent.unwrap_or(0)).collect(),
            function: shown
                .iter()
                .map(|it| if it.is_sum { other_paths + 1 } else { number(it.path.function) })
                .collect(),
            costs: Costs::new(measures, shown.iter().map(|it| (it.path.cost, &it.path.amounts))),
        };
        let edges = Forest::new(&tree).edges();
        let edges = Edges {
            caller: edges.keys().map(|&(caller, _)| number(caller)).collect(),
            callee: edges.keys().map(|&(_, callee)| number(callee)).collect(),
            costs: Costs::new(measures, edges.values().map(|edge| (edge.cost, &edge.amounts))),
        };
        let merged_paths = kept.iter().filter(|&&kept| !kept).count();
        Self { functions: Functions::new(totals, measures, &tree), paths, merged_paths, edges }
    }
}

impl<'a> Functions<'a> {
    fn new(totals: &Totals<'a>, measures: &[Measure], tree: &[CallPath]) -> Self {
        let mut table = Self::default();
        for function in &totals.profile.functions {
            let name = printable(&function.name);
            let short = shorten(&name, SHORT_NAME_WIDTH);
            table.short.push(if short == name { String::new() } else { short.into_owned() });
            table.name.push(name);
            table.module.push(printable(&function.module));
            let line = function.line.map(|line| format!(":{line}")).unwrap_or_default();
            table
                .source
                .push(function.file.as_ref().map(|file| printable(file).into_owned() + &line).unwrap_or_default());
            table.category.push(function.category() as u8);
            table.lower_bound.push(function.calls_are_lower_bound.into());
        }
        for name in [OTHER_PATHS, SMALLER_PATHS] {
            table.name.push(name.into());
            table.short.push(String::new());
            table.module.push("".into());
            table.source.push(String::new());
            table.category.push(0);
            table.lower_bound.push(0);
        }
        let nothing = Amounts::default();
        let mut rows = vec![(Cost::default(), &nothing); table.name.len()];
        totals.functions.iter().for_each(|entry| rows[entry.function.0] = (entry.cost, &entry.amounts));
        if let Some(other) = tree.iter().find(|path| path.function.is_none()) {
            rows[totals.profile.functions.len()] = (other.cost, &other.amounts);
        }
        Self { costs: Costs::new(measures, rows.into_iter()), ..table }
    }
}

/// Marks the `most` paths with the largest share of any measure. That marks their parents, whose shares are no less.
fn significant(tree: &[CallPath], measures: &[Measure], most: usize) -> Vec<bool> {
    let wholes: Vec<_> = measures.iter().map(|measure| measure.total(tree).max(1) as f64).collect();
    let share = |path| {
        measures.iter().zip(&wholes).map(|(it, whole)| it.of_path(path).inclusive as f64 / whole).fold(0.0, f64::max)
    };
    let mut ranked: Vec<(f64, usize)> = tree.iter().map(share).zip(0..).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut kept = vec![false; tree.len()];
    ranked.iter().take(most).for_each(|&(_, index)| kept[index] = true);
    kept
}

struct Shown {
    path: CallPath,
    /// It stands for its parent's children that were not kept.
    is_sum: bool,
}

/// The kept paths under one root, with the rest summed so that no time is lost.
fn prune(tree: &[CallPath], kept: &[bool]) -> Vec<Shown> {
    let mut shown = vec![Shown { path: CallPath::default(), is_sum: false }];
    let mut places: Vec<Option<usize>> = Vec::with_capacity(tree.len());
    let mut sums = HashMap::new();
    for (path, &kept) in tree.iter().zip(kept) {
        let parent = path.parent.map_or(Some(0), |parent| places[parent]);
        places.push(parent.filter(|_| kept).map(|_| shown.len()));
        let Some(parent) = parent else { continue };
        if parent == 0 {
            add(&mut shown[0].path, path, |_| 0);
        }
        if kept {
            shown.push(Shown { path: CallPath { parent: Some(parent), ..path.clone() }, is_sum: false });
        } else {
            let sum = *sums.entry(parent).or_insert_with(|| {
                shown.push(Shown { path: CallPath { parent: Some(parent), ..CallPath::default() }, is_sum: true });
                shown.len() - 1
            });
            add(&mut shown[sum].path, path, |inclusive| inclusive);
        }
    }
    shown
}

/// Adds a subtree to `sum`, whose self values grow by `own` of the subtree's inclusive ones.
fn add(sum: &mut CallPath, subtree: &CallPath, own: fn(u64) -> u64) {
    sum.cost += Cost { self_ns: own(subtree.cost.inclusive_ns), ..subtree.cost };
    for (metric, amount) in subtree.amounts.iter() {
        *sum.amounts.entry(metric) += Amount { own: own(amount.inclusive), ..amount };
    }
}

#[cfg(test)]
mod tests {
    use instr_profile::{Profile, Unit};

    use super::*;

    #[test]
    fn pruning_keeps_what_matters_in_any_measure_and_loses_no_time() {
        let lines = [("main", 1, 1), ("main;slow", 1, 90), ("main;a", 1, 2), ("main;a;b", 1, 3), ("main;c", 2, 4)];
        let lines = [&lines[..], &[("main;faulty", 1, 0)]].concat();
        let profile = Profile::sketch(&lines).with_metric("faults", Unit::Count, &[0, 0, 1, 0, 0, 99]);
        let totals = Totals::of(&profile);
        let (tree, measures) = (totals.call_tree(), Measure::all(&totals));
        let shown = prune(&tree, &significant(&tree, &measures, 3));
        let summary = |it: &Shown| {
            (it.is_sum, it.path.cost.self_ns, it.path.cost.inclusive_ns, measures[1].of_path(&it.path).inclusive)
        };
        let expected =
            [(false, 0, 100, 100), (false, 1, 100, 100), (false, 90, 90, 0), (true, 9, 9, 1), (false, 0, 0, 99)];
        assert_eq!(shown.iter().map(summary).collect::<Vec<_>>(), expected);
    }
}
