//! Time and the counted metrics behind one interface, since every format treats them alike.

use instr_profile::{Amount, Amounts, CallPath, Cost, FunctionCost, MetricId, Totals, Unit};

/// Time, or a metric that at least one thread counted.
#[derive(Debug, Clone, Copy)]
pub struct Measure<'a> {
    /// `time`, or the metric's name.
    pub name: &'a str,
    pub(crate) unit: Unit,
    metric: Option<MetricId>,
}

impl<'a> Measure<'a> {
    /// Time, in nanoseconds.
    pub const TIME: Self = Self { name: "time", unit: Unit::Nanoseconds, metric: None };

    /// Time, and then each metric that has values.
    pub fn all(totals: &Totals<'a>) -> Vec<Self> {
        let metrics = totals.profile.metrics.iter().enumerate();
        let metrics = metrics.map(|(id, it)| Self { name: &it.name, unit: it.unit, metric: Some(MetricId(id)) });
        let counted = metrics.filter(|measure| totals.functions.iter().any(|entry| measure.is_counted_in(entry)));
        [Self::TIME].into_iter().chain(counted).collect()
    }

    pub(crate) fn is_time(self) -> bool {
        self.metric.is_none()
    }

    pub(crate) fn is_counted_in(self, entry: &FunctionCost) -> bool {
        self.metric.is_none_or(|metric| entry.amounts.get(metric).is_some())
    }

    pub(crate) fn of_path(self, path: &CallPath) -> Amount {
        self.of(path.cost, &path.amounts)
    }

    pub(crate) fn of_function(self, entry: &FunctionCost) -> Amount {
        self.of(entry.cost, &entry.amounts)
    }

    /// The whole of a call tree.
    pub(crate) fn total(self, paths: &[CallPath]) -> u64 {
        paths.iter().map(|path| self.of_path(path).own).fold(0, u64::saturating_add)
    }

    pub(crate) fn of(self, cost: Cost, amounts: &Amounts) -> Amount {
        match self.metric {
            Some(metric) => amounts.get(metric).unwrap_or_default(),
            None => Amount { inclusive: cost.inclusive_ns, own: cost.self_ns, estimated: cost.estimated },
        }
    }
}
