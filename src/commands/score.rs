//! `instr score`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use instr_analysis::{Advice, Score, Scored};
use instr_profile::Totals;
use instr_report::table::{Column, Table, not_shown};
use instr_report::text::write_wrapped;
use instr_report::units::{self, counted, fine_percent};
use instr_report::{Rows, csv, json};
use serde::Serialize;

use crate::destination;
use crate::output::{self, Format, FormatArg, quoted};
use crate::reporting::{ProfileArg, RowsArgs, parse_percent, warn_of_caveats};

/// Show what each function costs to measure, and write a filter that meets a budget
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArg,
    /// The slowdown that you accept
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = parse_percent)]
    budget: f64,
    /// Write the filter to this file; - prints it instead of the scores
    #[arg(short, long, value_name = "FILTER")]
    output: Option<PathBuf>,
    #[command(flatten)]
    rows: RowsArgs,
    #[command(flatten)]
    format: FormatArg,
}

const EXAMPLES: &str = "\
Examples:
  instr score                                          the newest run in this folder
  instr score --budget 1% -o app.filter                write a filter,
  instr rewrite ./app -o app.inst --filter app.filter  and use it";

const USUAL_ROWS: usize = 20;

#[derive(Serialize)]
struct Document<'a> {
    budget: f64,
    slowdown: f64,
    filtered_slowdown: f64,
    meets_budget: bool,
    excluded: usize,
    functions: Vec<Record<'a>>,
}

#[derive(Serialize)]
struct Record<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    module: &'a str,
    calls: u64,
    inclusive_ns: u64,
    overhead_ns: u64,
    advice: &'static str,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let profile = args.profile.read()?;
    let totals = Totals::of(&profile);
    warn_of_caveats("", &totals);
    let score = Score::new(&totals, args.budget);
    if let Some(path) = &args.output {
        destination::file(path, |out| write_filter(out, &score))?;
        if destination::is_standard_output(path) {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let rows = args.rows.rows();
    let records = score.functions.iter().take(rows.limit(usize::MAX)).map(record);
    output::print(|out| match args.format.format {
        Format::Table => write_table(out, &score, rows),
        Format::Json => write_json(out, &score, records.collect()),
        Format::Csv => write_csv(out, records),
    })?;
    if args.format.format != Format::Table && !score.meets_budget() {
        output::warn(verdict(&score));
    }
    match &args.output {
        Some(path) => output::note(format_args!("wrote the filter; add --filter {} to your rewrite", quoted(path))),
        None if args.format.format == Format::Table && score.excluded() > 0 => {
            output::note("-o FILE writes the filter")
        }
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn verdict(score: &Score) -> String {
    let budget = format!("budget of {}%", (score.budget * 100.0) as f32);
    let excluded =
        format!("{} of {}", units::count(score.excluded() as u64), counted(score.functions.len(), "function"));
    let filtered = format!("Excluding {excluded} leaves {}", fine_percent(score.filtered_slowdown));
    match (score.meets_budget(), score.excluded()) {
        (true, 0) => format!("That is within the {budget}: no filter is needed."),
        (true, _) => format!("{filtered}, within the {budget}."),
        (false, _) if score.meters_slowdown > score.filtered_slowdown / 2.0 => format!(
            "The {budget} cannot be met by a filter. {filtered}, of which counting bytes takes {}; run with \
             INSTR_IO=off and INSTR_MEMORY=off to save that.",
            fine_percent(score.meters_slowdown)
        ),
        (false, _) => format!(
            "The {budget} cannot be met. {filtered}; the rest is the cost of recording itself and of the essential \
             functions: main, communication, and the paths that lead to it."
        ),
    }
}

fn write_filter(out: &mut dyn Write, score: &Score) -> io::Result<()> {
    writeln!(out, "# Written by `instr score` for a predicted slowdown of {}.", fine_percent(score.slowdown))?;
    writeln!(out, "# {}", verdict(score))?;
    score.rules.iter().try_for_each(|rule| writeln!(out, "{rule}"))
}

fn record<'a>(scored: &Scored<'a>) -> Record<'a> {
    Record {
        name: &scored.function.name,
        symbol: scored.function.symbol.as_deref(),
        module: &scored.function.module,
        calls: scored.cost.calls,
        inclusive_ns: scored.cost.inclusive_ns,
        overhead_ns: scored.overhead_ns,
        advice: match scored.advice {
            Advice::Exclude => "exclude",
            Advice::Keep => "keep",
            Advice::Essential => "essential",
        },
    }
}

fn write_table(out: &mut dyn Write, score: &Score, rows: Rows) -> io::Result<()> {
    let width = output::width();
    write_wrapped(out, &format!("Predicted slowdown as measured: {}", fine_percent(score.slowdown)), width)?;
    write_wrapped(out, &verdict(score), width)?;
    writeln!(out)?;
    let mut table = Table::new([
        Column::number("overhead"),
        Column::number("%"),
        Column::number("calls"),
        Column::number("per call").optional(1),
        Column::text("advice"),
        Column::name("function"),
        Column::text("module").optional(0),
    ]);
    let overhead_ns = |part: &[Scored]| part.iter().map(|scored| scored.overhead_ns).fold(0, u64::saturating_add);
    let total_ns = overhead_ns(&score.functions);
    let (shown, rest) = score.functions.split_at(rows.limit(USUAL_ROWS).min(score.functions.len()));
    for record in shown.iter().map(record) {
        table.push([
            units::duration(record.overhead_ns),
            units::share(record.overhead_ns, total_ns),
            units::count(record.calls),
            units::per_call(record.inclusive_ns, record.calls),
            record.advice.into(),
            record.name.into(),
            record.module.into(),
        ]);
    }
    table.write(out, width)?;
    if !rest.is_empty() {
        let (functions, share) = (counted(rest.len(), "more function"), units::share(overhead_ns(rest), total_ns));
        writeln!(out)?;
        write_wrapped(out, &not_shown(format_args!("{functions} with {share} of the overhead")), width)?;
    }
    Ok(())
}

fn write_json(out: &mut dyn Write, score: &Score, functions: Vec<Record>) -> io::Result<()> {
    let Score { budget, slowdown, filtered_slowdown, .. } = *score;
    let (meets_budget, excluded) = (score.meets_budget(), score.excluded());
    json::write(out, &Document { budget, slowdown, filtered_slowdown, meets_budget, excluded, functions })
}

fn write_csv<'a>(out: &mut dyn Write, records: impl Iterator<Item = Record<'a>>) -> io::Result<()> {
    let rows = records.map(|Record { name, symbol, module, calls, inclusive_ns, overhead_ns, advice }| {
        (csv::text(name), symbol.map(csv::text), csv::text(module), calls, inclusive_ns, overhead_ns, advice)
    });
    csv::write(out, &["name", "symbol", "module", "calls", "inclusive_ns", "overhead_ns", "advice"], rows)
}
