//! What the commands that read a run share: options, finding the run, and choosing a format.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use instr_profile::{Profile, Scope, Totals};
use instr_report::units::counted;
use instr_report::{Options, Report, Rows, Sort, View};

use crate::output::{self, Format, FormatArg};

#[derive(clap::Args)]
pub struct ProfileArg {
    /// A run's folder, or a folder of runs to take the newest from
    #[arg(default_value = ".", value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
}

impl ProfileArg {
    pub fn read(&self) -> anyhow::Result<Profile> {
        read_profile(&self.profile)
    }
}

pub fn read_profile(path: &Path) -> anyhow::Result<Profile> {
    Ok(Profile::read(&find_run(path)?)?)
}

/// Finds the run that `path` means, and says which if that was a choice.
fn find_run(path: &Path) -> anyhow::Result<PathBuf> {
    let run = instr_profile::locate(path)?;
    let folder = run.folder.strip_prefix(".").unwrap_or(&run.folder).display();
    match run.newest_of {
        Some(1) => output::note(format_args!("reading {folder}")),
        Some(runs) => output::note(format_args!("reading {folder}, the newest of {}", counted(runs, "run"))),
        None => {}
    }
    Ok(run.folder)
}

/// Says what is missing from a run, where the results will not. `label` tells it from other runs.
pub fn warn_of_caveats(label: &str, totals: &Totals) {
    instr_report::caveats(totals).iter().for_each(|caveat| output::warn(format_args!("{label}{caveat}")));
}

#[derive(clap::Args)]
pub struct ScopeArgs {
    /// Only this MPI rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Only this process
    #[arg(long, value_name = "PID")]
    process: Option<u32>,
    /// Only this thread of each process: its number, counting from 0, or its kernel id
    #[arg(long, value_name = "N")]
    thread: Option<u32>,
}

impl ScopeArgs {
    pub fn scope(&self) -> Scope {
        Scope { pid: self.process, rank: self.rank, thread: self.thread }
    }
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number / 100.0),
        _ => Err("expected a percentage, such as 2% or 0.5%"),
    }
}

#[derive(clap::Args)]
pub struct RowsArgs {
    /// Show only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Show every row in a table too, as JSON and CSV do
    #[arg(long, conflicts_with = "top")]
    all: bool,
}

impl RowsArgs {
    pub fn rows(&self) -> Rows {
        match self.top {
            Some(rows) => Rows::Top(rows.get()),
            None if self.all => Rows::All,
            None => Rows::Usual,
        }
    }
}

#[derive(clap::Args)]
pub struct ViewArgs {
    /// Show the call tree instead of a list of functions
    #[arg(long)]
    tree: bool,
    /// Show one side of a parallel run instead; the JSON has them all
    #[arg(long, value_enum, value_name = "WHAT", conflicts_with = "tree")]
    show: Option<Show>,
    /// The order of functions, or of one caller's callees [default: self; inclusive in a tree]
    #[arg(long, value_enum, value_name = "KEY")]
    sort: Option<SortKey>,
    #[command(flatten)]
    rows: RowsArgs,
    #[command(flatten)]
    format: FormatArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    #[value(name = "self")]
    SelfTime,
    Inclusive,
    Calls,
    PerCall,
    Name,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Show {
    /// Time, network load and memory for each process
    Ranks,
    /// Time, network load and memory for each thread
    Threads,
    /// Each function's least, mean and greatest time over ranks or threads
    Balance,
    /// The communication matrix, and the sizes of messages
    Messages,
    /// The time of each call of the function that INSTR_STEP named
    Steps,
}

impl ViewArgs {
    pub fn write(&self, out: &mut dyn Write, totals: &Totals, width: Option<usize>) -> io::Result<()> {
        let sort = self.sort.map(|key| match key {
            SortKey::SelfTime => Sort::SelfTime,
            SortKey::Inclusive => Sort::Inclusive,
            SortKey::Calls => Sort::Calls,
            SortKey::PerCall => Sort::PerCall,
            SortKey::Name => Sort::Name,
        });
        let report = Report { totals, options: Options { tree: self.tree, sort, rows: self.rows.rows() } };
        if self.format.format != Format::Table {
            warn_of_caveats("", totals);
        }
        let view = self.show.map(|show| match show {
            Show::Ranks => View::Ranks,
            Show::Threads => View::Threads,
            Show::Balance => View::Balance,
            Show::Messages => View::Messages,
            Show::Steps => View::Steps,
        });
        match (self.format.format, view) {
            (Format::Table, None) => report.write_table(out, width),
            (Format::Table, Some(view)) => report.write_view_table(view, out, width),
            (Format::Json, _) => report.write_json(out),
            (Format::Csv, None) => report.write_csv(out),
            (Format::Csv, Some(view)) => report.write_view_csv(view, out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_percentage_with_or_without_its_sign() {
        assert_eq!(["2%", "50", "0"].map(parse_percent), [Ok(0.02), Ok(0.5), Ok(0.0)]);
        assert!(["", "-1%", "NaN", "inf%", "two"].map(parse_percent).iter().all(Result::is_err));
    }
}
