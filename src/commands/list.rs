//! `instr list`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use instr_report::json::{self, Stream};
use instr_report::table::{Column, Table};
use instr_report::text::write_wrapped;
use instr_report::{csv, units};
use instr_rewriter::{FunctionStatus, Verdict};
use serde::Serialize;

use crate::output::{self, Format, FormatArg};
use crate::rewriting::is_measured;
use crate::select::{self, Select};

/// List a binary's functions, and what a rewrite would do with each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program or shared library
    binary: PathBuf,
    /// Its separate debug file, if that is not in a standard place
    #[arg(long, value_name = "FILE")]
    debug_file: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    select: Select,
}

const EXAMPLES: &str = "\
Examples:
  instr list ./app
  instr list ./app --filter tau.select | grep measured
  instr list libsolver.so --include 'solver::*' --format csv";

#[derive(Serialize)]
struct Record<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    address: u64,
    size: u64,
    measured: bool,
    status: &'static str,
    reason: Option<&'static str>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let listing = instr_rewriter::list(&args.binary, &args.select.load()?, args.debug_file.as_deref())?;
    let records = || listing.functions.iter().map(record);
    output::print(|out| match args.format.format {
        Format::Table => write_table(out, &records().collect::<Vec<_>>()),
        Format::Json => json::write(out, &BTreeMap::from([("functions", Stream(records))])),
        Format::Csv => write_csv(out, records()),
    })?;
    if args.format.format == Format::Table {
        let count = |status| units::count(records().filter(|record| record.status == status).count() as u64);
        let counts = ["measured", "filtered", "skipped"].map(|status| format!("{} {status}", count(status)));
        output::note(format_args!("{}: {}", units::counted(listing.functions.len(), "function"), counts.join(", ")));
    }
    select::warn_of_unmatched(&listing.unmatched_patterns);
    Ok(ExitCode::SUCCESS)
}

fn record(function: &FunctionStatus) -> Record<'_> {
    let (status, reason) = match function.verdict {
        Verdict::Measured => ("measured", None),
        Verdict::MeasuredFromDirectCalls => ("measured", Some("direct calls only: the entry has no room for a probe")),
        Verdict::Filtered => ("filtered", None),
        Verdict::Skipped(reason) => ("skipped", Some(reason)),
    };
    Record {
        name: &function.name,
        symbol: function.symbol.as_deref(),
        address: function.address,
        size: function.size,
        measured: is_measured(function.verdict),
        status,
        reason,
    }
}

/// Reasons are few and long, so they are numbered footnotes.
fn write_table(out: &mut dyn Write, records: &[Record]) -> io::Result<()> {
    let mut reasons: Vec<_> = records.iter().filter_map(|record| record.reason).collect();
    reasons.sort_unstable();
    reasons.dedup();
    let columns = [Column::number("address"), Column::number("size"), Column::text("status"), Column::name("function")];
    let mut table = Table::new(columns);
    for record in records {
        let status = match reasons.iter().position(|&reason| Some(reason) == record.reason) {
            Some(index) => format!("{} [{}]", record.status, index + 1),
            None => record.status.into(),
        };
        table.push([format!("{:#x}", record.address), units::count(record.size), status, record.name.into()]);
    }
    table.write(out, output::width())?;
    if !reasons.is_empty() {
        writeln!(out)?;
    }
    let width = output::width();
    reasons.iter().zip(1..).try_for_each(|(reason, number)| write_wrapped(out, &format!("[{number}] {reason}"), width))
}

fn write_csv<'a>(out: &mut dyn Write, records: impl Iterator<Item = Record<'a>>) -> io::Result<()> {
    let rows = records.map(|Record { name, symbol, address, size, measured, status, reason }| {
        (csv::text(name), symbol.map(csv::text), address, size, measured, status, reason)
    });
    csv::write(out, &["name", "symbol", "address", "size", "measured", "status", "reason"], rows)
}
