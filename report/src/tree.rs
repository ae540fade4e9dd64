//! The call tree: which paths are shown, their order, and the table of them.

use std::cmp::Reverse;
use std::io::{self, Write};

use instr_profile::{CallPath, Function};

use crate::cells::{Cells, per_call_column};
use crate::metrics::tables as metrics;
use crate::table::{Column, Table, not_shown};
use crate::{Report, Sort, units};

/// The table shows this many paths however small they are, and beyond them those that are not negligible.
const USUAL_ROWS: usize = 40;
const NEGLIGIBLE_SHARE: f64 = 0.005;
/// Indentation starts again after this many levels, or fewer on a terminal.
const MOST_LEVELS: usize = 100;

/// A path's place in the printed tree.
pub(crate) struct Visit {
    pub index: usize,
    pub depth: usize,
    is_last_sibling: bool,
}

/// The `limit` paths with the most inclusive time, depth first, siblings sorted.
pub(crate) fn walk(report: &Report, paths: &[CallPath], limit: usize) -> Vec<Visit> {
    walk_among(report, paths, (0..paths.len()).collect(), limit)
}

fn walk_among(report: &Report, paths: &[CallPath], mut kept: Vec<usize>, limit: usize) -> Vec<Visit> {
    if limit < kept.len() {
        // A parent has at least its child's time and a lower index, so it is kept whenever the child is.
        kept.select_nth_unstable_by_key(limit, |&index| (Reverse(paths[index].cost.inclusive_ns), index));
        kept.truncate(limit);
    }
    let sort = report.options.sort.unwrap_or(Sort::Inclusive);
    kept.sort_unstable_by(|&left, &right| {
        let (a, b) = (&paths[left], &paths[right]);
        let among_siblings = || report.compare(sort, (a.function, a.cost), (b.function, b.cost));
        a.parent.cmp(&b.parent).then_with(among_siblings).then(left.cmp(&right))
    });
    let children_last_first = |parent: Option<usize>, depth| {
        let start = kept.partition_point(|&index| paths[index].parent < parent);
        let count = kept[start..].iter().take_while(|&&index| paths[index].parent == parent).count();
        let siblings = kept[start..start + count].iter().rev().enumerate();
        siblings.map(move |(from_last, &index)| Visit { index, depth, is_last_sibling: from_last == 0 })
    };
    let mut pending: Vec<_> = children_last_first(None, 0).collect();
    let mut visits = Vec::with_capacity(kept.len());
    while let Some(visit) = pending.pop() {
        pending.extend(children_last_first(Some(visit.index), visit.depth + 1));
        visits.push(visit);
    }
    visits
}

/// `is_wanted` must hold for the parent of each path that it holds for.
fn shown(report: &Report, paths: &[CallPath], is_wanted: impl Fn(&CallPath) -> bool) -> Vec<Visit> {
    let negligible_ns = (report.totals.time_ns as f64 * NEGLIGIBLE_SHARE) as u64;
    let notable = paths.iter().filter(|path| path.cost.inclusive_ns > negligible_ns).count();
    let wanted = (0..paths.len()).filter(|&index| is_wanted(&paths[index])).collect();
    walk_among(report, paths, wanted, report.options.rows.limit(notable.max(USUAL_ROWS)))
}

/// Writes a tree for each group of metrics.
pub(crate) fn write_metrics(out: &mut dyn Write, report: &Report, width: Option<usize>) -> io::Result<()> {
    let groups = metrics::Group::all(report.totals);
    let paths = if groups.is_empty() { Vec::new() } else { report.totals.call_tree() };
    groups.iter().try_for_each(|group| {
        let (mut guides, visits) = (Guides::new(width), shown(report, &paths, |path| group.shows(&path.amounts)));
        let rows = visits.into_iter().map(|visit| {
            let CallPath { function, cost, amounts, .. } = &paths[visit.index];
            metrics::Row { indent: guides.indent(&visit), name: report.name(*function), cost: *cost, amounts }
        });
        let all_rows = paths.iter().filter(|path| group.shows(&path.amounts)).count();
        metrics::write_table(out, report, group, rows, all_rows, width)
    })
}

/// Returns a sentence about the paths that were left out.
pub(crate) fn write_table(
    out: &mut dyn Write,
    report: &Report,
    cells: &mut Cells,
    width: Option<usize>,
) -> io::Result<Option<String>> {
    let paths = report.totals.call_tree();
    let visits = shown(report, &paths, |_| true);

    let mut table = Table::new([
        Column::number("inclusive"),
        Column::number("%"),
        Column::number("self"),
        Column::number("%").optional(2),
        Column::number("calls"),
        per_call_column(report.options.sort, 1),
        Column::name("call path"),
        Column::text("module").optional(3),
        Column::text("source").optional(0),
    ]);
    let mut guides = Guides::new(width);
    let no_function = Function::default();
    let mut is_shown = vec![false; paths.len()];
    for visit in &visits {
        let CallPath { function: id, cost, .. } = paths[visit.index];
        let function = id.map_or(&no_function, |id| &report.totals.profile.functions[id.0]);
        is_shown[visit.index] = true;
        let row = [
            cells.time(cost.inclusive_ns, cost.estimated),
            cells.share(cost.inclusive_ns),
            cells.time(cost.self_ns, cost.estimated),
            cells.share(cost.self_ns),
            cells.calls(function, cost.calls, cost.estimated),
            cells.per_call(cost),
            report.name(id).into(),
            cells.module(function),
            Cells::source(function),
        ];
        table.push_indented(guides.indent(visit), row);
    }
    table.write(out, width)?;

    let rest = || paths.iter().zip(&is_shown).filter(|(_, is_shown)| !**is_shown).map(|(path, _)| path.cost);
    Ok(rest().map(|cost| cost.inclusive_ns).max().map(|largest_ns| {
        let count = units::counted(paths.len() - visits.len(), "more path");
        let together = cells.share(rest().map(|cost| cost.self_ns).fold(0, u64::saturating_add));
        not_shown(format_args!("{count} with {together} of the time, none over {}", cells.share(largest_ns)))
    }))
}

/// Draws the lines that join callers and callees.
struct Guides {
    levels: usize,
    /// For each depth down to the latest row, whether more siblings follow.
    continues: Vec<bool>,
}

impl Guides {
    fn new(width: Option<usize>) -> Self {
        const WIDTH_OF_NUMBERS: usize = 44;
        // Half of the remaining width, at two columns a level.
        let levels = width.map_or(MOST_LEVELS, |width| width.saturating_sub(WIDTH_OF_NUMBERS) / 4);
        Self { levels: levels.clamp(2, MOST_LEVELS), continues: Vec::new() }
    }

    /// A row too deep for the width starts with the number of levels that are not drawn, such as `+20`.
    fn indent(&mut self, visit: &Visit) -> String {
        self.continues.truncate(visit.depth);
        self.continues.push(!visit.is_last_sibling);
        let Some(ancestors) = visit.depth.checked_sub(1) else { return String::new() };
        let undrawn = ancestors - ancestors % self.levels;
        let mut indent = if undrawn > 0 { format!("+{undrawn} ") } else { String::new() };
        indent.extend(self.continues[undrawn + 1..visit.depth].iter().map(|&more| if more { "│ " } else { "  " }));
        indent + if visit.is_last_sibling { "└ " } else { "├ " }
    }
}
