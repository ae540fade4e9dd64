//! Events and other metrics in a report: their table, their records, and what is missing from them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use instr_profile::{Amount, Amounts, Cost, Metric, MetricId, Totals, Unit};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::derived::{Basis, Ratio};
use crate::table::{Column, Table};
use crate::text::write_wrapped;
use crate::{Report, csv, units};

const USUAL_ROWS: usize = 15;

/// A function or a path.
pub(crate) struct Row<'a> {
    pub indent: String,
    pub name: &'a str,
    pub cost: Cost,
    pub amounts: &'a Amounts,
}

fn counted<'a>(totals: &Totals<'a>) -> Vec<(MetricId, &'a Metric)> {
    let metrics = totals.profile.metrics.iter().enumerate().map(|(index, metric)| (MetricId(index), metric));
    metrics.filter(|&(id, _)| totals.functions.iter().any(|entry| entry.amounts.get(id).is_some())).collect()
}

/// The metrics that a run has without being asked, in the tables that they get.
const UNASKED: [(&str, &[&str]); 2] = [
    ("messages", &["messages-sent", "bytes-sent", "messages-received", "bytes-received", "collective-bytes"]),
    ("bytes", &["bytes-allocated", "bytes-freed", "symmetric-bytes", "bytes-read", "bytes-written"]),
];

/// Metrics that share a table.
pub(crate) struct Group<'a> {
    noun: &'static str,
    metrics: Vec<(MetricId, &'a Metric)>,
    /// It has the events that the user named, so it shows zeros too.
    is_asked_for: bool,
}

impl<'a> Group<'a> {
    pub fn all(totals: &Totals<'a>) -> Vec<Self> {
        let mut events = counted(totals);
        let occurred =
            |id| totals.functions.iter().any(|entry| entry.amounts.get(id).is_some_and(|it| it.inclusive > 0));
        let unasked = UNASKED.map(|(noun, names)| {
            let own = events.extract_if(.., |(_, metric)| names.contains(&&*metric.name));
            Self { noun, metrics: own.filter(|&(id, _)| occurred(id)).collect(), is_asked_for: false }
        });
        let groups = [Self { noun: "counts", metrics: events, is_asked_for: true }].into_iter().chain(unasked);
        groups.filter(|group| !group.metrics.is_empty()).collect()
    }

    fn occurs_in(&self, amounts: &Amounts) -> bool {
        self.metrics.iter().any(|&(id, _)| amounts.get(id).is_some_and(|amount| amount.inclusive > 0))
    }

    /// Whether a tree shows a path with these amounts.
    pub fn shows(&self, amounts: &Amounts) -> bool {
        self.is_asked_for || self.occurs_in(amounts)
    }
}

/// How to get the bytes of the heap and of I/O, where a run lacks them.
pub(crate) fn how_to_record(totals: &Totals) -> Option<String> {
    let lacks = |name: &str| totals.profile.metrics.iter().all(|metric| metric.name != name);
    let sentence = match (lacks("bytes-allocated"), lacks("bytes-read")) {
        (false, false) => return None,
        (true, false) => "Heap use was not recorded; INSTR_MEMORY=1 adds it.",
        (false, true) => "The bytes of I/O were not recorded; INSTR_IO=1 adds them.",
        (true, true) => {
            "Heap use and the bytes of I/O were not recorded; INSTR_MEMORY=1 and INSTR_IO=1 add them, \
             unless the program is linked statically."
        }
    };
    Some(sentence.to_owned())
}

/// A sum that lacks some threads is no exact figure.
fn amount(amounts: &Amounts, id: MetricId, metric: &Metric) -> Option<Amount> {
    amounts.get(id).map(|amount| Amount { estimated: amount.estimated || metric.missing.is_some(), ..amount })
}

/// Each reason once, with the metrics that it holds for.
pub(crate) fn gaps(totals: &Totals) -> Vec<String> {
    let counted = counted(totals);
    let mut affected: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
    for (index, metric) in totals.profile.metrics.iter().enumerate() {
        let extent = if counted.iter().any(|(id, _)| id.0 == index) { "counted in part" } else { "not counted" };
        metric.missing.iter().for_each(|reason| affected.entry((extent, reason)).or_default().push(&metric.name));
    }
    affected.iter().map(|((extent, reason), names)| format!("{} {extent}: {reason}", names.join(", "))).collect()
}

/// Writes, for each group of metrics, the table of the functions that have the most of any.
pub(crate) fn write_functions(out: &mut dyn Write, report: &Report, width: Option<usize>) -> io::Result<()> {
    Group::all(report.totals).iter().try_for_each(|group| write_functions_of(out, report, group, width))
}

fn write_functions_of(out: &mut dyn Write, report: &Report, group: &Group, width: Option<usize>) -> io::Result<()> {
    let metrics = &group.metrics;
    let own = |amounts: &Amounts, id| amounts.get(id).map_or(0, |amount| amount.own) as f64;
    let sum = |id| report.totals.functions.iter().map(|entry| own(&entry.amounts, id)).sum::<f64>().max(1.0);
    let sums: Vec<_> = metrics.iter().map(|&(id, _)| (id, sum(id))).collect();
    let mut functions = report.sorted_functions();
    functions.retain(|entry| group.occurs_in(&entry.amounts));
    if report.options.sort.is_none() {
        // The bits of a float that is not negative sort as it does.
        let shares = |amounts: &Amounts| sums.iter().map(|&(id, sum)| (own(amounts, id) / sum).to_bits()).max();
        functions.sort_by_cached_key(|entry| Reverse(shares(&entry.amounts)));
    }
    let rows = functions.iter().take(report.options.rows.limit(USUAL_ROWS)).map(|entry| Row {
        indent: String::new(),
        name: report.name(Some(entry.function)),
        cost: entry.cost,
        amounts: &entry.amounts,
    });
    write_table(out, report, group, rows, width)
}

/// In a tree, inclusive values lead; in a list of functions, self values do. The others fill what room is left.
pub(crate) fn write_table<'a>(
    out: &mut dyn Write,
    report: &Report,
    group: &Group,
    rows: impl Iterator<Item = Row<'a>>,
    width: Option<usize>,
) -> io::Result<()> {
    let (Group { noun, metrics, is_asked_for }, is_tree) = (group, report.options.tree);
    let ratios = if *is_asked_for { Ratio::all(&report.totals.profile.metrics) } else { Vec::new() };
    let (lead, other) = if is_tree { ("Inclusive", "self") } else { ("Self", "incl.") };
    let columns =
        metrics.iter().flat_map(|(_, metric)| [Column::number(metric.name.clone()), Column::number(other).optional(0)]);
    let columns = columns.chain(ratios.iter().map(|ratio| Column::number(ratio.title)));
    let mut table = Table::new(columns.chain([Column::name(if is_tree { "call path" } else { "function" })]));
    let (mut any_row, mut any_estimate) = (false, false);
    let mut mark = |text: String, estimated: bool| {
        any_estimate |= estimated;
        if estimated { format!("~{text}") } else { text }
    };
    for Row { indent, name, cost, amounts } in rows {
        let mut cells = Vec::new();
        for &(id, metric) in metrics {
            let spell = match metric.unit {
                Unit::Count => units::count,
                Unit::Bytes => units::bytes,
                Unit::Nanoseconds => units::duration,
            };
            cells.extend(amount(amounts, id, metric).map_or(["-".into(), "-".into()], |amount| {
                let values = if is_tree { [amount.inclusive, amount.own] } else { [amount.own, amount.inclusive] };
                values.map(|value| mark(spell(value), amount.estimated))
            }));
        }
        let basis = if is_tree {
            Basis::Inclusive { nanoseconds: cost.inclusive_ns }
        } else {
            Basis::Own { nanoseconds: cost.self_ns }
        };
        let ratio =
            |ratio: &Ratio| ratio.of(amounts, basis).map(|(value, estimated)| mark(ratio.spell(value), estimated));
        cells.extend(ratios.iter().map(ratio).map(Option::unwrap_or_default).chain([name.to_owned()]));
        table.push_indented(indent, cells);
        any_row = true;
    }
    if !any_row && !is_asked_for {
        return Ok(());
    }
    let names = metrics.iter().map(|(_, metric)| &metric.name[..]).collect::<Vec<_>>().join(", ");
    writeln!(out)?;
    write_wrapped(
        out,
        &if any_row { format!("{lead} {noun}:") } else { format!("Counted, and none occurred: {names}.") },
        width,
    )?;
    table.write(out, width)?;
    let estimate = "~ estimate: shared out among untimed calls, scaled up from a multiplexed counter, or incomplete.";
    let notes = metrics.iter().filter_map(|(_, metric)| Some(format!("{}: {}.", metric.name, metric.note.as_ref()?)));
    let advice = how_to_record(report.totals).filter(|_| *noun == "bytes");
    notes
        .chain(any_estimate.then(|| estimate.to_owned()))
        .chain(advice)
        .try_for_each(|line| write_wrapped(out, &line, width))
}

/// An entry of the JSON's `metrics`.
#[derive(Serialize)]
pub(crate) struct MetricRecord<'a> {
    name: &'a str,
    unit: &'static str,
    missing: Option<&'a str>,
    note: Option<&'a str>,
}

pub(crate) fn records(metrics: &[Metric]) -> Vec<MetricRecord<'_>> {
    let unit = |unit| match unit {
        Unit::Count => "count",
        Unit::Bytes => "bytes",
        Unit::Nanoseconds => "ns",
    };
    let records = metrics.iter().map(|Metric { name, unit: of_metric, missing, note }| MetricRecord {
        name,
        unit: unit(*of_metric),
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

#[cfg(test)]
mod tests {
    use instr_profile::Profile;

    use super::*;
    use crate::Options;

    fn render(tree: bool, write: impl Fn(&Report, &mut Vec<u8>) -> io::Result<()>) -> String {
        let mut profile = Profile::sketch(&[("main", 1, 1000), ("main;solve", 1, 2000)])
            .with_metric("papi_tot_ins", Unit::Count, &[100, 6000])
            .with_metric("cycles", Unit::Count, &[200, 2000])
            .with_metric("PAPI_FP_OPS", Unit::Count, &[0, 5000])
            .with_missing_metric("=r1", "no PMU");
        profile.metrics[2].note = Some("speculative".into());
        let mut out = Vec::new();
        write(&Report { totals: &Totals::of(&profile), options: Options { tree, ..Options::default() } }, &mut out)
            .unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_table_has_counts_ratios_notes_and_the_reason_for_what_is_missing() {
        let table = render(false, |report, out| report.write_table(out, None));
        let expected = "Self counts:\n\
            papi_tot_ins  incl.  cycles  incl.  PAPI_FP_OPS  incl.   IPC  FLOP/s  function\n       \
            6,000  6,000   2,000  2,000        5,000  5,000  3.00  2.50 G  solve\n         \
            100  6,100     200  2,200            0  5,000  0.50    0.00  main\n\
            PAPI_FP_OPS: speculative.\n";
        assert!(table.contains(expected) && table.contains("=r1 not counted: no PMU"), "{table}");
        let tree = render(true, |report, out| report.write_table(out, None));
        assert!(tree.contains("2.77  1.67 G  main\n"), "{tree}");
    }

    #[test]
    fn what_was_not_counted_is_null_or_empty() {
        let json = render(true, |report, out| report.write_json(out));
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        for record in [&json["functions"][1], &json["paths"][0]] {
            assert_eq!(
                record["events"]["cycles"],
                serde_json::json!({"inclusive": 2200, "self": 200, "estimated": false})
            );
            assert_eq!(record["events"].get("=r1"), Some(&serde_json::Value::Null));
        }
        for tree in [false, true] {
            let csv = render(tree, |report, out| report.write_csv(out));
            assert!(csv.contains(",'=r1_estimated\n") && csv.contains(",5000,0,false,,,\n"), "{csv}");
        }
    }
}
