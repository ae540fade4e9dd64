//! Metrics as JSON and CSV have them.

use std::borrow::Cow;

use instr_profile::{Amount, Amounts, Metric, MetricId};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::amount;
use crate::{csv, units};

/// An entry of the JSON's `metrics`.
#[derive(Serialize)]
pub(crate) struct MetricRecord<'a> {
    name: &'a str,
    unit: &'static str,
    missing: Option<&'a str>,
    note: Option<&'a str>,
}

pub(crate) fn records(metrics: &[Metric]) -> Vec<MetricRecord<'_>> {
    let records = metrics.iter().map(|Metric { name, unit, missing, note }| MetricRecord {
        name,
        unit: units::name(*unit),
        missing: missing.as_deref(),
        note: note.as_deref(),
    });
    records.collect()
}

/// A record's `events`: every metric by name, with null for one that was not counted.
#[derive(Clone, Copy)]
pub(crate) struct Events<'a> {
    pub metrics: &'a [Metric],
    pub amounts: &'a Amounts,
}

#[derive(Serialize)]
struct AmountRecord {
    inclusive: u64,
    #[serde(rename = "self")]
    own: u64,
    estimated: bool,
}

impl Events<'_> {
    fn each(&self) -> impl Iterator<Item = (&str, Option<Amount>)> {
        let metrics = self.metrics.iter().enumerate();
        metrics.map(|(index, metric)| (&metric.name[..], amount(self.amounts, MetricId(index), metric)))
    }

    /// The cells under [`csv_header`]'s last columns; empty for a metric that was not counted.
    pub fn csv_cells(&self) -> Vec<(Option<u64>, Option<u64>, Option<bool>)> {
        let cells = |amount: Option<Amount>| {
            (amount.map(|it| it.inclusive), amount.map(|it| it.own), amount.map(|it| it.estimated))
        };
        self.each().map(|(_, amount)| cells(amount)).collect()
    }
}

impl Serialize for Events<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.metrics.len()))?;
        for (name, amount) in self.each() {
            let record = amount.map(|Amount { inclusive, own, estimated }| AmountRecord { inclusive, own, estimated });
            map.serialize_entry(name, &record)?;
        }
        map.end()
    }
}

/// The comma-separated `fixed` columns, then three for each metric.
pub(crate) fn csv_header<'a>(fixed: &'a str, metrics: &[Metric]) -> Vec<Cow<'a, str>> {
    let titles = |metric: &Metric| {
        ["inclusive", "self", "estimated"].map(|part| format!("{}_{part}", csv::text(&metric.name)).into())
    };
    fixed.split(',').map(Cow::from).chain(metrics.iter().flat_map(titles)).collect()
}
