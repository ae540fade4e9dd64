//! What each function costs to measure, and a filter that brings the sum within a budget.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use instr_filters::{Candidate, Filter, Name, escape};
use instr_profile::{Cost, Function, FunctionCost, FunctionId, Totals};

use crate::essential::essential_functions;

/// Beyond this inclusive time a call, the longer a function is the more the profile loses with it.
const SHORT_CALL_NS: u64 = 1_000;
/// When the budget is out of reach, the last few percent of the gain are not worth the loss of every other function.
const CLOSE_ENOUGH: f64 = 1.05;

/// What to do with a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Advice {
    /// The filter leaves it out.
    Exclude,
    /// The budget has room for it.
    Keep,
    /// It is `main`, communicates or leads to communication, and is kept at any cost.
    Essential,
}

/// A function's measuring cost, and the advice on it.
#[derive(Debug)]
pub struct Scored<'a> {
    /// The function.
    pub function: &'a Function,
    /// Its calls and times over the whole run.
    pub cost: Cost,
    /// The time that measuring it added, over all threads.
    pub overhead_ns: u64,
    /// What the filter does with it.
    pub advice: Advice,
}

/// The cost of measuring a run, with and without a filter. Slowdowns are fractions: 0.02 is 2%.
#[derive(Debug)]
pub struct Score<'a> {
    /// Every function that ran, costliest first.
    pub functions: Vec<Scored<'a>>,
    /// The slowdown to stay within.
    pub budget: f64,
    /// The predicted slowdown as the run was measured.
    pub slowdown: f64,
    /// The predicted slowdown with the filter.
    pub filtered_slowdown: f64,
    /// The part of both that comes from counting bytes.
    pub meters_slowdown: f64,
    /// The rules of a plain filter file, a line each.
    pub rules: Vec<String>,
}

impl<'a> Score<'a> {
    /// Excludes as few functions as the budget allows, the costliest short ones first.
    pub fn new(totals: &Totals<'a>, budget: f64) -> Self {
        let functions = &totals.profile.functions;
        let essential = essential_functions(totals);
        let order = exclusion_order(totals, &essential);
        let mut turn = vec![usize::MAX; functions.len()];
        for (position, namesakes) in order.iter().enumerate() {
            namesakes.ids.iter().for_each(|id| turn[id.0] = position);
        }
        let slowdown_after = |exclusions: usize| totals.slowdown_without(|id| turn[id.0] < exclusions);
        let least = slowdown_after(order.len());
        let target = if least <= budget { budget } else { least * CLOSE_ENOUGH };
        let exclusions = Vec::from_iter(0..order.len()).partition_point(|&count| slowdown_after(count) > target);

        let mut rules = Rules::default();
        order[..exclusions].iter().for_each(|namesakes| rules.exclude(namesakes.symbol));
        // A pattern also matches other spellings: `f` takes in `f(int)` and the OpenMP region `f._omp_fn.0`.
        for (id, measured) in rules.verdicts(functions).into_iter().enumerate() {
            if !measured && turn[id] >= exclusions {
                rules.include(symbol_or_name(&functions[id]));
            }
        }
        let measured = rules.verdicts(functions);

        let score = |entry: &FunctionCost| {
            let FunctionId(id) = entry.function;
            let kept = if essential[id] { Advice::Essential } else { Advice::Keep };
            let advice = if measured[id] { kept } else { Advice::Exclude };
            Scored { function: &functions[id], cost: entry.cost, overhead_ns: entry.overhead_ns, advice }
        };
        let mut scored: Vec<_> = totals.functions.iter().map(score).collect();
        scored.sort_by_key(|scored| (Reverse(scored.overhead_ns), &scored.function.name));
        Self {
            functions: scored,
            budget,
            slowdown: totals.slowdown(),
            filtered_slowdown: totals.slowdown_without(|id| !measured[id.0]),
            meters_slowdown: totals.slowdown_by_meters(),
            rules: rules.lines,
        }
    }

    /// Whether the predicted slowdown with the filter is within the budget.
    pub fn meets_budget(&self) -> bool {
        self.filtered_slowdown <= self.budget
    }

    /// The number of functions that the filter leaves out.
    pub fn excluded(&self) -> usize {
        self.functions.iter().filter(|scored| scored.advice == Advice::Exclude).count()
    }
}

/// Functions that share a symbol, which no pattern can tell apart.
#[derive(Default)]
struct Namesakes<'a> {
    symbol: &'a str,
    ids: Vec<FunctionId>,
    cost: Cost,
    overhead_ns: u64,
}

fn exclusion_order<'a>(totals: &Totals<'a>, essential: &[bool]) -> Vec<Namesakes<'a>> {
    let mut by_symbol = BTreeMap::new();
    for entry in &totals.functions {
        let symbol = symbol_or_name(&totals.profile.functions[entry.function.0]);
        let namesakes = by_symbol.entry(symbol).or_insert_with(|| Namesakes { symbol, ..Namesakes::default() });
        namesakes.ids.push(entry.function);
        namesakes.cost += entry.cost;
        namesakes.overhead_ns = namesakes.overhead_ns.saturating_add(entry.overhead_ns);
    }
    let mut order: Vec<_> = by_symbol.into_values().collect();
    order.retain(|namesakes| {
        // A line break in a symbol would end its rule and start another.
        let fits_a_line = !namesakes.symbol.is_empty() && !namesakes.symbol.contains(char::is_control);
        fits_a_line && namesakes.overhead_ns > 0 && !namesakes.ids.iter().any(|id| essential[id.0])
    });
    // Short functions are favoured, not put first outright: thousands that cost nothing must not go to spare one that
    // costs everything.
    order.sort_by_key(|namesakes| {
        let per_call_ns = namesakes.cost.inclusive_ns / namesakes.cost.calls.max(1);
        Reverse(
            u128::from(namesakes.overhead_ns) * u128::from(SHORT_CALL_NS) / u128::from(per_call_ns.max(SHORT_CALL_NS)),
        )
    });
    order
}

fn symbol_or_name(function: &Function) -> &str {
    function.symbol.as_deref().unwrap_or(&function.name)
}

/// A filter and its text, kept in step so that the prediction is about what the file really selects.
#[derive(Default)]
struct Rules {
    filter: Filter,
    lines: Vec<String>,
}

impl Rules {
    fn exclude(&mut self, symbol: &str) {
        let pattern = escape(symbol);
        self.filter.exclude(&pattern);
        self.lines.push(format!("exclude {pattern}"));
    }

    fn include(&mut self, symbol: &str) {
        let pattern = escape(symbol).replace(char::is_control, "?");
        self.filter.include(&pattern);
        self.lines.push(format!("include {pattern}"));
    }

    /// For each function, whether it is measured.
    fn verdicts(&self, functions: &[Function]) -> Vec<bool> {
        let matcher = self.filter.matcher();
        let measures = |function: &Function| {
            let name = Name { symbol: function.symbol.as_deref().unwrap_or_default(), readable: &function.name };
            matcher.measures(&Candidate { names: &[name], file: function.file.as_deref() })
        };
        functions.iter().map(measures).collect()
    }
}

#[cfg(test)]
mod tests;
