//! Turns the counts of `INSTR_EVENTS` into metrics.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use instr_runtime::layout::counters::{Count, EventLine};

use super::apportion::share_out;
use super::cells::ThreadCells;
use crate::trace::Sum;
use crate::{FunctionId, Metric, MetricId, Thread, Unit};

/// A hybrid processor's PMUs hand over with a small delay, which is not multiplexing.
const NEGLIGIBLE_WAIT: f64 = 1e-3;
/// A call that has been open this long since the last probe has counts that nobody read.
const NOTABLE_OPEN_NS: f64 = 1e6;

/// A thread's [`Count`] cells.
#[derive(Default)]
pub struct CountCells {
    /// The process's [`EventLine`]s.
    pub events: Arc<str>,
    pub of_thread: Vec<Count>,
    /// Each with its owner's index.
    pub of_nodes: Vec<(usize, Count)>,
    pub of_functions: Vec<(usize, Count)>,
}

/// The events of all processes, each with the reasons for which some thread lacks it.
#[derive(Default)]
pub struct Registry(Mutex<Vec<(Metric, BTreeSet<String>)>>);

impl Registry {
    fn register(&self, event: &EventLine, problem: Option<String>) -> MetricId {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = known.iter().position(|(metric, _)| metric.name == event.name).unwrap_or_else(|| {
            let unit = if event.is_time { Unit::Nanoseconds } else { Unit::Count };
            let note = (!event.note.is_empty()).then(|| event.note.to_owned());
            known.push((Metric { name: event.name.to_owned(), unit, missing: None, note }, BTreeSet::new()));
            known.len() - 1
        });
        known[index].1.extend(problem);
        MetricId(index)
    }

    pub fn finish(self) -> Vec<Metric> {
        let known = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        let explained = |(metric, problems): (Metric, BTreeSet<String>)| {
            let missing = (!problems.is_empty()).then(|| Vec::from_iter(problems).join("; also, "));
            Metric { missing, ..metric }
        };
        known.into_iter().map(explained).collect()
    }
}

/// How a thread's cells became its paths and functions.
pub struct Sources<'a> {
    pub cells: &'a ThreadCells,
    pub path_of_node: &'a [Option<usize>],
    /// For each function cell; `None` if another cell has the same calls.
    pub ids: Vec<Option<FunctionId>>,
    /// The time from the last probe to the thread's end.
    pub open_ns: f64,
}

/// The values of a counter, or of a weighted sum of them.
struct Values {
    /// For each node.
    held: Vec<Held>,
    /// For each function cell, in its outermost timed calls.
    inclusive: Vec<f64>,
    /// Each counter after its weight, which makes up for multiplexing at the thread's rate.
    terms: Vec<(f64, u64)>,
    is_scaled: bool,
    is_interrupted: bool,
}

/// What was counted while a node was the innermost timed call.
#[derive(Clone, Copy, Default)]
struct Held {
    all: f64,
    /// The part that is its own for certain.
    settled: f64,
    /// What its timed calls suggest for the untimed calls that its function's countdown was given.
    represented: f64,
    is_divided: bool,
}

impl Held {
    fn shared(self) -> f64 {
        self.all - self.settled
    }
}

/// Returns how the metrics that it added are made of counters.
pub fn add(thread: &mut Thread, sources: &Sources, registry: &Registry) -> Vec<Sum> {
    let mut sums = Vec::new();
    for event in sources.cells.counts.events.lines().filter_map(EventLine::parse) {
        match sources.values(&event) {
            Ok(values) => {
                let lost = "the program disabled it or closed its descriptor, so some counts were lost";
                let metric = registry.register(&event, values.is_interrupted.then(|| lost.to_owned()));
                sources.place(&event, &values, metric, thread);
                sums.push(Sum { metric, terms: values.terms });
            }
            Err(reason) => _ = registry.register(&event, Some(reason)),
        }
    }
    sums
}

impl Sources<'_> {
    fn values(&self, event: &EventLine) -> Result<Values, String> {
        if event.terms.is_empty() {
            return Err(event.refusal.to_owned());
        }
        let mut values = Values {
            held: vec![Held::default(); self.cells.nodes.len()],
            inclusive: vec![0.0; self.cells.functions.len()],
            terms: Vec::new(),
            is_scaled: false,
            is_interrupted: false,
        };
        event.terms.iter().try_for_each(|&(weight, counter)| self.add_term(weight as f64, counter, &mut values))?;
        Ok(values)
    }

    fn add_term(&self, weight: f64, counter: usize, values: &mut Values) -> Result<(), String> {
        let counts = &self.cells.counts;
        let is_it = |cell: &Count| cell.link.number() as usize == counter;
        let total = counts.of_thread.iter().find(|cell| is_it(cell)).ok_or("a thread ended before it could count")?;
        if !matches!(total.error, 0 | Count::INTERRUPTED) {
            let cause = std::io::Error::from_raw_os_error(total.error as i32);
            return Err(format!("a thread could not open it: {cause}; raise ulimit -n and ulimit -l"));
        }
        let waited = total.waiting as f64 > NEGLIGIBLE_WAIT * total.running as f64;
        if waited && total.running <= 0 {
            return Err("a thread never got a hardware counter for it; ask for fewer events at a time".to_owned());
        }
        let scale = if waited { 1.0 + total.waiting as f64 / total.running as f64 } else { 1.0 };
        values.terms.push((weight * scale, counter as u64));
        values.is_scaled |= waited;
        values.is_interrupted |= total.error == Count::INTERRUPTED;
        for (node, cell) in counts.of_nodes.iter().filter(|(_, cell)| is_it(cell)) {
            let held = &mut values.held[*node];
            held.all += weight * (cell.count as f64 + if waited { missed(cell, total) } else { 0.0 });
            held.is_divided |= cell.error == Count::DIVIDED;
            held.settled += weight * cell.settled as f64;
            held.represented += weight * cell.represented as f64 * scale;
        }
        let open = self.cells.functions.iter().map(|function| if function.cell.opener == 0 { 0 } else { total.count });
        let mut inclusive: Vec<i64> = open.collect();
        for (function, cell) in counts.of_functions.iter().filter(|(_, cell)| is_it(cell)) {
            inclusive[*function] = inclusive[*function].saturating_add(cell.count);
        }
        for (sum, count) in values.inclusive.iter_mut().zip(inclusive) {
            *sum += weight * count.min(total.count) as f64;
        }
        Ok(())
    }

    fn place(&self, event: &EventLine, values: &Values, metric: MetricId, thread: &mut Thread) {
        let held = &values.held;
        let of_nodes = if event.is_repeatable {
            share_by_calls(self.cells, held)
        } else {
            share_out(self.cells, |node| held[node].shared(), |node| held[node].settled).self_ticks
        };
        let mut own = vec![0.0; thread.paths.len()];
        for (path, value) in self.path_of_node.iter().zip(of_nodes) {
            path.iter().for_each(|&path| own[path] += value);
        }
        let is_rough = values.is_scaled || values.is_interrupted;
        let mut estimated: Vec<bool> = thread.paths.iter().map(|path| is_rough || path.cost.estimated).collect();
        let unread = self.cells.current.filter(|_| self.open_ns > NOTABLE_OPEN_NS);
        for node in (0..held.len()).filter(|&node| held[node].is_divided).chain(unread) {
            let upwards = std::iter::successors(self.path_of_node[node], |&path| thread.paths[path].parent);
            upwards.for_each(|path| estimated[path] = true);
        }
        thread.set_metric(metric, own.into_iter().map(|own| own.round() as u64).zip(estimated));

        // The tree lacks what a function's callees counted after they had recursed to one of its callers.
        let mut recorded = rustc_hash::FxHashMap::<FunctionId, f64>::default();
        for (id, inclusive) in self.ids.iter().zip(&values.inclusive).filter(|_| !values.is_scaled) {
            id.iter().for_each(|&id| *recorded.entry(id).or_default() += inclusive);
        }
        for function in &mut thread.functions {
            let amount = function.amounts.entry(metric);
            amount.inclusive = amount.inclusive.max(recorded.get(&function.function).map_or(0, |&count| count as u64));
        }
    }
}

/// Gives each node what its timed calls say that its untimed ones had, as far as its caller holds that much.
/// Samples of the time would hand the page faults of a caller to a callee that only computes.
fn share_by_calls(cells: &ThreadCells, held: &[Held]) -> Vec<f64> {
    let (mut claims, mut callees_claim) = (vec![0.0; held.len()], vec![0.0; held.len()]);
    for (index, node) in cells.nodes.iter().enumerate().rev() {
        let function = node.function.map(|function| &cells.functions[function]);
        let (Some(parent), Some(function)) = (node.parent, function.filter(|function| function.untimed_calls > 0))
        else {
            continue;
        };
        let used = function.untimed_calls as f64 / (function.cell.credit / 2).max(1) as f64;
        // An untimed caller also claims what its callees need and it does not hold.
        claims[index] = f64::max(held[index].represented * used, callees_claim[index] - held[index].shared()).max(0.0);
        callees_claim[parent] += claims[index];
    }
    let (mut own, mut granted) = (Vec::with_capacity(held.len()), vec![0.0; held.len()]);
    for (index, node) in cells.nodes.iter().enumerate() {
        let received = node.parent.map_or(0.0, |parent| claims[index] * granted[parent]);
        let given = callees_claim[index].min(held[index].shared() + received).max(0.0);
        granted[index] = if given > 0.0 { given / callees_claim[index] } else { 0.0 };
        own.push(held[index].all + received - given);
    }
    own
}

/// What a node would have counted while its event waited for a counter: at its own rate, if it had a fair look.
fn missed(node: &Count, thread: &Count) -> f64 {
    const LEAST_SHARE: i64 = 100;
    let basis = if node.running > node.waiting.max(0) / LEAST_SHARE { node } else { thread };
    node.waiting.max(0) as f64 * basis.count as f64 / basis.running as f64
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_multiplexed_count_is_scaled_by_the_nodes_own_rate_or_else_the_threads() {
        let cell = |count, running, waiting| Count { count, running, waiting, ..Count::new_zeroed() };
        let thread = cell(1000, 100, 300);
        assert_eq!(missed(&cell(50, 10, 30), &thread), 150.0);
        assert_eq!(missed(&cell(0, 0, 30), &thread), 300.0);
        assert_eq!(missed(&cell(50, 10, 0), &thread), 0.0);
    }
}
