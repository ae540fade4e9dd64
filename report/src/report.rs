//! What a report shows, and in which order.

use std::cmp::Ordering;
use std::io::{self, Write};

use instr_profile::{Cost, FunctionCost, FunctionId, Totals};

use crate::cells::Cells;
use crate::text::write_wrapped;
use crate::{flat, metrics, parallel, records, summary, tree};

/// The name of the path that gathers calls past the call tree's size limit.
pub const OTHER_PATHS: &str = "(other paths)";

/// The order of functions, or of the callees of one caller. Numbers go from large to small.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    /// By time in the function itself.
    SelfTime,
    /// By time in the function and its callees.
    Inclusive,
    /// By the number of calls.
    Calls,
    /// By inclusive time a call.
    PerCall,
    /// By name.
    Name,
}

/// How many functions or paths to show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rows {
    /// What matters in a table; everything in JSON and CSV.
    #[default]
    Usual,
    /// The first functions in the order of sorting, or the paths with the most inclusive time.
    Top(usize),
    /// Everything.
    All,
}

impl Rows {
    /// The most rows to show, given the number that is usual in this format.
    pub fn limit(self, usual: usize) -> usize {
        match self {
            Self::Usual => usual,
            Self::Top(rows) => rows,
            Self::All => usize::MAX,
        }
    }
}

/// The user's choices.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Show call paths.
    pub tree: bool,
    /// By default, self time for functions and inclusive time for paths.
    pub sort: Option<Sort>,
    /// How much to show.
    pub rows: Rows,
}

/// Where the time of a run went.
pub struct Report<'a> {
    /// The sums to show.
    pub totals: &'a Totals<'a>,
    /// How to show them.
    pub options: Options,
}

impl<'a> Report<'a> {
    /// Writes the report for people, within `width` columns if there is a limit.
    pub fn write_table(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        self.write_heading(out, width)?;
        if self.totals.functions.is_empty() {
            return write_wrapped(out, "No measured function ran; `instr list` shows what a filter selects.", width);
        }
        let mut cells = Cells::new(self.totals);
        let write_rows = if self.options.tree { tree::write_table } else { flat::write_table };
        let left_out = write_rows(out, self, &mut cells, width)?;
        let footnotes: Vec<_> = left_out.into_iter().chain(cells.legend()).collect();
        if !footnotes.is_empty() {
            writeln!(out)?;
        }
        footnotes.iter().try_for_each(|line| write_wrapped(out, line, width))?;
        let write_metrics = if self.options.tree { tree::write_metrics } else { metrics::tables::write_functions };
        write_metrics(out, self, width)
    }

    /// Writes the report as one JSON object.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        records::write_json(out, self)
    }

    /// Writes a row for each function or, for a tree, each path.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.options.tree { records::write_paths_csv(out, self) } else { records::write_functions_csv(out, self) }
    }

    /// What ran, and what is missing.
    pub(crate) fn write_heading(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        let lines = summary::header(self.totals)
            .into_iter()
            .chain(parallel::overview(self.totals))
            .chain(summary::caveats(self.totals));
        lines.into_iter().try_for_each(|line| write_wrapped(out, &line, width))?;
        writeln!(out)
    }

    pub(crate) fn name(&self, function: Option<FunctionId>) -> &'a str {
        function.map_or(OTHER_PATHS, |id| &self.totals.profile.functions[id.0].name)
    }

    pub(crate) fn sorted_functions(&self) -> Vec<&'a FunctionCost> {
        let sort = self.options.sort.unwrap_or(Sort::SelfTime);
        let mut functions: Vec<_> = self.totals.functions.iter().collect();
        functions.sort_by(|a, b| self.compare(sort, (Some(a.function), a.cost), (Some(b.function), b.cost)));
        functions
    }

    pub(crate) fn compare(&self, sort: Sort, a: (Option<FunctionId>, Cost), b: (Option<FunctionId>, Cost)) -> Ordering {
        let key = |cost: Cost| match sort {
            Sort::SelfTime => cost.self_ns,
            Sort::Inclusive => cost.inclusive_ns,
            Sort::Calls => cost.calls,
            Sort::PerCall => cost.inclusive_ns.checked_div(cost.calls).unwrap_or(0),
            Sort::Name => 0,
        };
        key(b.1).cmp(&key(a.1)).then_with(|| self.name(a.0).cmp(self.name(b.0)))
    }
}

#[cfg(test)]
mod tests;
