//! `instr diff`

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use instr_analysis::{Change, Diff, Regression};
use instr_profile::{Cost, Totals};
use instr_report::table::{Column, Table, not_shown};
use instr_report::text::{shorten, write_wrapped};
use instr_report::units::{self, counted, duration};
use instr_report::{OTHER_PATHS, csv, json};
use serde::Serialize;

use crate::output::{self, Format, FormatArg};
use crate::reporting::{RowsArgs, parse_percent, read_profile, warn_of_caveats};

/// Show what got slower or faster between two runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The earlier run's folder, or a folder of runs to take the newest from
    #[arg(value_hint = clap::ValueHint::DirPath)]
    before: PathBuf,
    /// The later run, likewise
    #[arg(value_hint = clap::ValueHint::DirPath)]
    after: PathBuf,
    /// Compare call paths instead of functions
    #[arg(long)]
    tree: bool,
    /// Exit with status 1 if the whole time, or a function's inclusive time, grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Let a function fail the job only if it grew by this share of the earlier run's whole time
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = parse_percent, requires = "fail_above")]
    floor: f64,
    #[command(flatten)]
    rows: RowsArgs,
    #[command(flatten)]
    format: FormatArg,
}

const EXAMPLES: &str = "\
Examples:
  instr diff old/ new/                      the functions whose self time changed most
  instr diff old/ new/ --tree               the same by call path
  instr diff old/ new/ --fail-above 10%     fail a CI job";

const USUAL_ROWS: usize = 20;
const MOST_REGRESSIONS_TOLD: usize = 10;
const CALLER_WIDTH: usize = 32;

/// A function or a path.
struct Row<'a> {
    name: &'a str,
    module: &'a str,
    was: Option<&'a str>,
    /// A path's caller, as an index into [`Diff::paths`].
    parent: Option<usize>,
    change: Change,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let profiles = [read_profile(&args.before)?, read_profile(&args.after)?];
    let runs = profiles.each_ref().map(Totals::of);
    for (label, totals) in ["before: ", "after: "].into_iter().zip(&runs) {
        warn_of_caveats(label, totals);
    }
    let diff = Diff::new(runs.each_ref());
    let regressions = args.fail_above.map(|threshold| diff.regressions(threshold, args.floor)).unwrap_or_default();
    output::print(|out| match args.format.format {
        Format::Table => write_table(out, args, &runs, &diff),
        Format::Json => write_json(out, args, &diff, &regressions),
        Format::Csv => write_csv(out, args, &diff),
    })?;
    for &Regression { function, time_ns: [before, after] } in regressions.iter().take(MOST_REGRESSIONS_TOLD) {
        let (what, growth) = (function.unwrap_or("the whole run"), relative(before, after));
        output::note(format_args!("too slow: {what} went from {} to {} ({growth})", duration(before), duration(after)));
    }
    if let Some(more @ 1..) = regressions.len().checked_sub(MOST_REGRESSIONS_TOLD) {
        output::note(format_args!("too slow: {}, listed in the JSON", counted(more, "more function")));
    }
    Ok(if regressions.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn function_row<'a>(diff: &Diff<'a>, function: Option<usize>) -> Row<'a> {
    match function.map(|index| &diff.functions[index]) {
        Some(it) => Row { name: it.name, module: it.module, was: it.was, parent: None, change: it.change },
        None => Row { name: OTHER_PATHS, module: "", was: None, parent: None, change: Change::default() },
    }
}

/// The functions or the paths, by how much their self time changed.
fn rows<'a>(diff: &Diff<'a>, of_paths: bool, most: usize) -> Vec<Row<'a>> {
    let mut rows: Vec<_> = if of_paths {
        diff.paths
            .iter()
            .map(|it| Row { parent: it.parent, change: it.change, ..function_row(diff, it.function) })
            .collect()
    } else {
        (0..diff.functions.len()).map(|index| function_row(diff, Some(index))).collect()
    };
    rows.sort_by_key(|row| (Reverse(row.change.growth(|cost| cost.self_ns).abs()), row.name));
    rows.truncate(most);
    rows
}

/// The names from the root down.
fn path<'a>(diff: &Diff<'a>, row: &Row<'a>) -> Vec<&'a str> {
    let callers = std::iter::successors(row.parent, |&index| diff.paths[index].parent);
    let mut names: Vec<_> = callers.map(|index| function_row(diff, diff.paths[index].function).name).collect();
    names.reverse();
    names.push(row.name);
    names
}

fn relative(before: u64, after: u64) -> String {
    match after as f64 / before as f64 {
        _ if before == 0 => "-".into(),
        factor @ 10.0.. => format!("×{factor:.0}"),
        factor => format!("{:+.1}%", (factor - 1.0) * 100.0),
    }
}

fn signed(growth: i128, spell: fn(u64) -> String) -> String {
    match growth {
        0 => "0".into(),
        _ => format!("{}{}", if growth > 0 { '+' } else { '-' }, spell(growth.unsigned_abs() as u64)),
    }
}

fn write_table(out: &mut dyn Write, args: &Args, runs: &[Totals; 2], diff: &Diff) -> io::Result<()> {
    let width = output::width();
    for (what, [before, after]) in [("Wall time", [0, 1].map(|run| runs[run].wall_ns)), ("In functions", diff.time_ns)]
    {
        writeln!(out, "{what}: {} → {} ({})", duration(before), duration(after), relative(before, after))?;
    }
    let [before, after] = runs.each_ref().map(|run| run.threads().count());
    if before != after {
        write_wrapped(
            out,
            &format!("Times are sums over {} before and {after} after.", counted(before, "thread")),
            width,
        )?;
    }
    writeln!(out)?;
    let mut table = Table::new([
        Column::number("self"),
        Column::number("%"),
        Column::number("before"),
        Column::number("after"),
        Column::number("inclusive").optional(2),
        Column::number("calls").optional(1),
        Column::name(if args.tree { "path" } else { "function" }),
        Column::text("was").optional(3),
        Column::text("module").optional(0),
    ]);
    let shown = rows(diff, args.tree, args.rows.rows().limit(USUAL_ROWS));
    for row in &shown {
        let time = |cost: Option<Cost>| cost.map_or("-".into(), |it| units::marked(duration(it.self_ns), it.estimated));
        let names = path(diff, row);
        let callers = names[..names.len() - 1].iter().map(|caller| shorten(caller, CALLER_WIDTH) + " > ");
        let label = callers.collect::<String>() + row.name;
        table.push([
            signed(row.change.growth(|cost| cost.self_ns), duration),
            match (row.change.before, row.change.after) {
                (Some(before), Some(after)) => relative(before.self_ns, after.self_ns),
                (None, _) => "new".into(),
                (_, None) => "gone".into(),
            },
            time(row.change.before),
            time(row.change.after),
            signed(row.change.growth(|cost| cost.inclusive_ns), duration),
            signed(row.change.growth(|cost| cost.calls), units::count),
            label,
            row.was.unwrap_or_default().into(),
            row.module.into(),
        ]);
    }
    table.write(out, width)?;
    let (all, noun) = if args.tree { (diff.paths.len(), "more path") } else { (diff.functions.len(), "more function") };
    if all > shown.len() {
        let rest = counted(all - shown.len(), noun);
        writeln!(out)?;
        write_wrapped(out, &not_shown(format_args!("{rest} that changed less")), width)?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<Vec<&'a str>>,
    name: &'a str,
    module: &'a str,
    was: Option<&'a str>,
    before: Option<CostRecord>,
    after: Option<CostRecord>,
}

#[derive(Serialize)]
struct CostRecord {
    calls: u64,
    inclusive_ns: u64,
    self_ns: u64,
    estimated: bool,
}

fn write_json(out: &mut dyn Write, args: &Args, diff: &Diff, regressions: &[Regression]) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<R, S> {
        before_ns: u64,
        after_ns: u64,
        regressions: R,
        functions: S,
        #[serde(skip_serializing_if = "Option::is_none")]
        paths: Option<S>,
    }
    let cost =
        |Cost { calls, inclusive_ns, self_ns, estimated }| CostRecord { calls, inclusive_ns, self_ns, estimated };
    let records = |of_paths: bool| {
        json::Stream(move || {
            rows(diff, of_paths, args.rows.rows().limit(usize::MAX)).into_iter().map(move |row| Record {
                path: of_paths.then(|| path(diff, &row)),
                name: row.name,
                module: row.module,
                was: row.was,
                before: row.change.before.map(cost),
                after: row.change.after.map(cost),
            })
        })
    };
    let regressions: Vec<_> = regressions
        .iter()
        .map(|it| serde_json::json!({"function": it.function, "before_ns": it.time_ns[0], "after_ns": it.time_ns[1]}))
        .collect();
    let ([before_ns, after_ns], paths) = (diff.time_ns, args.tree.then(|| records(true)));
    json::write(out, &Document { before_ns, after_ns, regressions, functions: records(false), paths })
}

fn write_csv(out: &mut dyn Write, args: &Args, diff: &Diff) -> io::Result<()> {
    let values = ["calls", "inclusive_ns", "self_ns"];
    let values = ["before", "after"].map(|run| values.map(|value| format!("{run}_{value}"))).concat();
    let mut header = vec![if args.tree { "path" } else { "name" }, "module", "was"];
    header.extend(values.iter().map(String::as_str));
    let cells = |it: Option<Cost>| (it.map(|it| it.calls), it.map(|it| it.inclusive_ns), it.map(|it| it.self_ns));
    let rows = rows(diff, args.tree, args.rows.rows().limit(usize::MAX)).into_iter().map(|row| {
        let name = csv::text(&path(diff, &row).join(";")).into_owned();
        (name, csv::text(row.module), row.was.map(csv::text), cells(row.change.before), cells(row.change.after))
    });
    csv::write(out, &header, rows)
}
