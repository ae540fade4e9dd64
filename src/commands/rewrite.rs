//! `instr rewrite`

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use instr_report::table::{Column, Table};
use instr_report::text::{shorten, write_wrapped};
use instr_report::{csv, json, units};
use instr_rewriter::{FunctionStatus, Module, Verdict};
use serde::Serialize;

use crate::output::{self, Format, FormatArg, quoted};
use crate::rewriting::{self, RewriteArgs};

/// Write a copy of a program or shared library that measures itself
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program or shared library; it is neither changed nor run
    binary: PathBuf,
    /// The measured copy; copies of libraries go in OUT.libs/
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    rewrite: RewriteArgs,
}

const EXAMPLES: &str = "\
Examples:
  instr rewrite ./app -o app.inst
  instr rewrite /usr/bin/lmp -o lmp.inst --lib 'liblammps*'
  instr rewrite ./app -o app.inst --exclude 'std::*' --min-size 64
  instr rewrite ./app -o app.inst --filter scorep.filt";

/// Skipped functions that the table names for each reason.
const MOST_NAMES: usize = 5;
const WIDEST_NAME: usize = 60;

#[derive(Serialize)]
struct Record<'a> {
    input: Cow<'a, str>,
    output: Cow<'a, str>,
    functions: usize,
    measured: usize,
    filtered: usize,
    skipped: Vec<Skip<'a>>,
}

#[derive(Serialize)]
struct Skip<'a> {
    name: &'a str,
    reason: &'a str,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    crate::interruption::remove_drafts_on_signal(&args.output)?;
    let outcome = args.rewrite.rewrite(&args.binary, &args.output)?;
    let records: Vec<_> = outcome.modules.iter().map(record).collect();
    output::print(|out| match args.format.format {
        Format::Table => write_table(out, &records),
        Format::Json => json::write(out, &BTreeMap::from([("modules", &records)])),
        Format::Csv => write_csv(out, &records),
    })?;
    if args.format.format == Format::Table {
        output::note(next_step(&args.output));
    }
    rewriting::warn_about(&outcome);
    Ok(ExitCode::SUCCESS)
}

fn record<'a>(module: &'a Module) -> Record<'a> {
    let skip = |function: &'a FunctionStatus| match function.verdict {
        Verdict::Skipped(reason) => Some(Skip { name: &function.name, reason }),
        _ => None,
    };
    Record {
        input: module.input.to_string_lossy(),
        output: module.output.to_string_lossy(),
        functions: module.functions.len(),
        measured: rewriting::count(module, rewriting::is_measured),
        filtered: rewriting::count(module, |verdict| verdict == Verdict::Filtered),
        skipped: module.functions.iter().filter_map(skip).collect(),
    }
}

fn write_table(out: &mut dyn Write, records: &[Record]) -> io::Result<()> {
    let [functions, measured, filtered, skipped] = ["functions", "measured", "filtered", "skipped"].map(Column::number);
    let mut table = Table::new([functions, measured, filtered, skipped, Column::name("output")]);
    for record in records {
        let [functions, measured, filtered, skipped] =
            [record.functions, record.measured, record.filtered, record.skipped.len()].map(|n| units::count(n as u64));
        table.push([functions, measured, filtered, skipped, record.output.to_string()]);
    }
    table.write(out, output::width())?;
    for record in records.iter().filter(|record| !record.skipped.is_empty()) {
        writeln!(out)?;
        let is_complete = names_by_reason(record).values().all(|names| names.len() <= MOST_NAMES);
        let hint = if is_complete { "" } else { " (`instr list` names them all)" };
        write_wrapped(out, &format!("Skipped in {}{hint}:", record.input), output::width())?;
        for (reason, names) in names_by_reason(record) {
            write_wrapped(out, &format!("  {reason} ({})", units::count(names.len() as u64)), output::width())?;
            for name in names.iter().take(MOST_NAMES) {
                write_wrapped(out, &format!("    {}", shorten(name, WIDEST_NAME)), None)?;
            }
            if names.len() > MOST_NAMES {
                writeln!(out, "    and {} more", units::count((names.len() - MOST_NAMES) as u64))?;
            }
        }
    }
    Ok(())
}

fn write_csv(out: &mut dyn Write, records: &[Record]) -> io::Result<()> {
    let rows = records.iter().map(|record| {
        let reasons = names_by_reason(record).into_iter().map(|(reason, names)| format!("{reason} ({})", names.len()));
        let counts = [record.functions, record.measured, record.filtered, record.skipped.len()];
        (csv::text(&record.input), csv::text(&record.output), counts, reasons.collect::<Vec<_>>().join("; "))
    });
    csv::write(out, &["input", "output", "functions", "measured", "filtered", "skipped", "reasons"], rows)
}

fn names_by_reason<'a>(record: &Record<'a>) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    record.skipped.iter().for_each(|skip| groups.entry(skip.reason).or_default().push(skip.name));
    groups
}

fn next_step(output: &Path) -> String {
    let name = output.file_name().unwrap_or_default().to_string_lossy();
    if name.split('.').skip(1).any(|part| part == "so") {
        return format!("next, run a program that loads {}, then `instr report`", quoted(output));
    }
    let command = if output.parent() == Some(Path::new("")) { Path::new(".").join(output) } else { output.into() };
    format!("next, run {} as you ran the original, then `instr report`", quoted(command))
}
