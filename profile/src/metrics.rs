//! Named quantities other than calls and time: hardware events, page faults, bytes moved.

use rustc_hash::FxHashMap;

use crate::{FunctionId, Profile, Thread};

/// An index into [`Profile::metrics`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MetricId(pub usize);

/// A quantity that adds up over calls, paths, threads and processes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metric {
    /// For an event, as the user spelled it.
    pub name: String,
    /// What its values count.
    pub unit: Unit,
    /// Why some or all threads have no values, and the way out.
    pub missing: Option<String>,
    /// How its values depart from what its name promises.
    pub note: Option<String>,
}

/// What a metric's values count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Occurrences.
    Count,
    /// Bytes.
    Bytes,
    /// Nanoseconds.
    Nanoseconds,
}

/// How much of one metric a function or a path has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    /// In the function and all that it called.
    pub inclusive: u64,
    /// In the function and its unmeasured callees.
    pub own: u64,
    /// The values rest on samples, or were scaled up from part of the run.
    pub estimated: bool,
}

/// An [`Amount`] for each metric that was counted. One that was not is absent, which is not the same as 0.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Amounts(Vec<Option<Amount>>);

impl Amounts {
    /// The amount of `metric`, if it was counted.
    pub fn get(&self, metric: MetricId) -> Option<Amount> {
        *self.0.get(metric.0)?
    }

    /// The amount of `metric`, which from now on counts as counted.
    pub fn entry(&mut self, metric: MetricId) -> &mut Amount {
        self.0.resize(self.0.len().max(metric.0 + 1), None);
        self.0[metric.0].get_or_insert_default()
    }

    /// The metrics that were counted, in order.
    pub fn iter(&self) -> impl Iterator<Item = (MetricId, Amount)> {
        self.0.iter().enumerate().filter_map(|(index, amount)| Some((MetricId(index), (*amount)?)))
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.inclusive = self.inclusive.saturating_add(other.inclusive);
        self.own = self.own.saturating_add(other.own);
        self.estimated = self.estimated || other.estimated;
    }
}

impl std::ops::AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(metric, amount)| *self.entry(metric) += amount);
    }
}

impl Profile {
    /// The metric that has this name.
    pub fn metric(&self, name: &str) -> Option<MetricId> {
        self.metrics.iter().position(|metric| metric.name == name).map(MetricId)
    }
}

impl Thread {
    /// Gives every path and function an amount of `metric`, from the self value of each path and whether that is an
    /// estimate. `own` is in the order of [`Thread::paths`].
    pub fn set_metric(&mut self, metric: MetricId, own: impl IntoIterator<Item = (u64, bool)>) {
        let own = own.into_iter().chain(std::iter::repeat((0, false)));
        for (path, (own, estimated)) in self.paths.iter_mut().zip(own) {
            *path.amounts.entry(metric) = Amount { inclusive: own, own, estimated };
        }
        let mut by_function: FxHashMap<FunctionId, Amount> = FxHashMap::default();
        for index in (0..self.paths.len()).rev() {
            let path = &mut self.paths[index];
            let (amount, parent) = (*path.amounts.entry(metric), path.parent);
            if let Some(function) = path.function {
                *by_function.entry(function).or_default() += amount;
            }
            if let Some(parent) = parent {
                *self.paths[parent].amounts.entry(metric) +=
                    Amount { inclusive: amount.inclusive, ..Amount::default() };
            }
        }
        for function in &mut self.functions {
            *function.amounts.entry(metric) = by_function.get(&function.function).copied().unwrap_or_default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Totals;

    #[test]
    fn amounts_add_up_the_tree_and_across_threads_and_stay_absent_where_not_counted() {
        let lines = [("main", 1, 1), ("main;a", 1, 1), ("main;b", 1, 1), ("main;b;a", 1, 1)];
        let profile = Profile::sketch(&lines)
            .with_rank(&[&lines])
            .with_metric("faults", Unit::Count, &[1, 20, 300, 4000])
            .with_missing_metric("cycles", "no PMU");
        let totals = Totals::of(&profile);
        let pair = |amounts: &Amounts| amounts.get(MetricId(0)).map(|amount| (amount.inclusive, amount.own)).unwrap();
        let functions: Vec<_> = totals.functions.iter().map(|function| pair(&function.amounts)).collect();
        assert_eq!(functions, [(8642, 2), (8040, 8040), (8600, 600)]);
        let paths: Vec<_> = totals.call_tree().iter().map(|path| pair(&path.amounts)).collect();
        assert_eq!(paths, [(8642, 2), (40, 40), (8600, 600), (8000, 8000)]);
        assert_eq!(totals.functions[0].amounts.get(MetricId(1)), None);
    }
}
