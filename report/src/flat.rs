//! The table of functions.

use std::io::{self, Write};

use crate::cells::{Cells, per_call_column};
use crate::table::{Column, Table, not_shown};
use crate::{Report, units};

const USUAL_ROWS: usize = 30;

/// Returns a sentence about the functions that were left out.
pub(crate) fn write_table(
    out: &mut dyn Write,
    report: &Report,
    cells: &mut Cells,
    width: Option<usize>,
) -> io::Result<Option<String>> {
    let mut table = Table::new([
        Column::number("self"),
        Column::number("%"),
        Column::number("inclusive"),
        Column::number("%").optional(3),
        Column::number("calls"),
        per_call_column(report.options.sort, 2),
        Column::name("function"),
        Column::text("module").optional(1),
        Column::text("source").optional(0),
    ]);
    let functions = report.sorted_functions();
    let (shown, rest) = functions.split_at(report.options.rows.limit(USUAL_ROWS).min(functions.len()));
    for entry in shown {
        let (function, cost) = (&report.totals.profile.functions[entry.function.0], entry.cost);
        table.push([
            cells.time(cost.self_ns, cost.estimated),
            cells.share(cost.self_ns),
            cells.time(cost.inclusive_ns, cost.estimated),
            cells.share(cost.inclusive_ns),
            cells.calls(function, cost.calls, false),
            cells.per_call(cost),
            function.name.clone(),
            cells.module(function),
            Cells::source(function),
        ]);
    }
    table.write(out, width)?;
    Ok((!rest.is_empty()).then(|| {
        let share = cells.share(rest.iter().map(|entry| entry.cost.self_ns).fold(0, u64::saturating_add));
        let functions = units::counted(rest.len(), "more function");
        not_shown(format_args!("{functions} with {share} of the time"))
    }))
}
