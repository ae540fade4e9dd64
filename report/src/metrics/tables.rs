//! The tables of metrics, which follow that of times.

use std::cmp::Reverse;
use std::io::{self, Write};

use instr_profile::{Amounts, Cost, Metric, MetricId, Totals, Unit};

use super::derived::{Basis, Ratio};
use super::{amount, counted, how_to_record};
use crate::table::{Column, Table, not_shown};
use crate::text::write_wrapped;
use crate::{Report, units};

const USUAL_ROWS: usize = 15;

/// A function or a path.
pub(crate) struct Row<'a> {
    pub indent: String,
    pub name: &'a str,
    pub cost: Cost,
    pub amounts: &'a Amounts,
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
    write_table(out, report, group, rows, functions.len(), width)
}

/// In a tree, inclusive values lead; in a list of functions, self values do. The others fill what room is left.
/// `rows` are the first of `all_rows`.
pub(crate) fn write_table<'a>(
    out: &mut dyn Write,
    report: &Report,
    group: &Group,
    rows: impl ExactSizeIterator<Item = Row<'a>>,
    all_rows: usize,
    width: Option<usize>,
) -> io::Result<()> {
    let (Group { noun, metrics, is_asked_for }, is_tree) = (group, report.options.tree);
    let ratios = if *is_asked_for { Ratio::all(&report.totals.profile.metrics) } else { Vec::new() };
    let (lead, other) = if is_tree { ("Inclusive", "self") } else { ("Self", "incl.") };
    let columns =
        metrics.iter().flat_map(|(_, metric)| [Column::number(metric.name.clone()), Column::number(other).optional(0)]);
    let columns = columns.chain(ratios.iter().map(|ratio| Column::number(ratio.title)));
    let mut table = Table::new(columns.chain([Column::name(if is_tree { "call path" } else { "function" })]));
    let (any_row, rest, mut any_estimate) = (rows.len() > 0, all_rows - rows.len(), false);
    let mut mark = |text: String, estimated: bool| {
        any_estimate |= estimated;
        units::marked(text, estimated)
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
    let left_out =
        (rest > 0).then(|| not_shown(units::counted(rest, if is_tree { "more path" } else { "more function" })));
    left_out
        .into_iter()
        .chain(notes)
        .chain(any_estimate.then(|| estimate.to_owned()))
        .chain(advice)
        .try_for_each(|line| write_wrapped(out, &line, width))
}
