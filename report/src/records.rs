//! The report for scripts: JSON and CSV, written a record at a time.

use std::io::{self, Write};
use std::iter::successors;

use instr_profile::{CallPath, Ending, FunctionCost, Process};
use serde::Serialize;

use crate::json::{self, Stream};
use crate::metrics::records::{self as metrics, Events, MetricRecord};
use crate::parallel::records::{self as parallel, Figures, ProcessFigures, SharesRecord, SpreadRecord};
use crate::{Report, csv, summary, tree};

#[derive(Serialize)]
struct Document<'a, Functions, Paths, Processes, Messages, Steps> {
    profile: String,
    wall_ns: u64,
    time_ns: u64,
    overhead_ns: u64,
    slowdown: f64,
    gaps: Vec<String>,
    metrics: Vec<MetricRecord<'a>>,
    shares: SharesRecord,
    functions: Functions,
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<Paths>,
    processes: Processes,
    messages: Messages,
    steps: Steps,
}

#[derive(Serialize)]
struct FunctionRecord<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    module: &'a str,
    address: Option<u64>,
    file: Option<&'a str>,
    line: Option<u32>,
    calls: u64,
    inclusive_ns: u64,
    self_ns: u64,
    estimated: bool,
    calls_are_lower_bound: bool,
    timed_calls: u64,
    overhead_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_over_ranks: Option<SpreadRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_over_threads: Option<SpreadRecord>,
    events: Events<'a>,
}

#[derive(Serialize)]
struct PathRecord<'a> {
    path: Vec<&'a str>,
    calls: u64,
    inclusive_ns: u64,
    self_ns: u64,
    estimated: bool,
    events: Events<'a>,
}

#[derive(Serialize)]
struct ProcessRecord<'a> {
    pid: u32,
    rank: Option<u32>,
    host: &'a str,
    program: &'a str,
    threads: usize,
    thread_ids: Vec<u32>,
    finished: bool,
    running: bool,
    wall_ns: u64,
    #[serde(flatten)]
    figures: ProcessFigures,
}

pub(crate) fn write_json(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let totals = report.totals;
    let tree = report.options.tree.then(|| totals.call_tree());
    let figures = Figures::new(totals);
    let document = Document {
        profile: totals.profile.folder.display().to_string(),
        wall_ns: totals.wall_ns,
        time_ns: totals.time_ns,
        overhead_ns: totals.overhead_ns,
        slowdown: totals.slowdown(),
        gaps: summary::gaps(totals),
        metrics: metrics::records(&totals.profile.metrics),
        shares: figures.shares(totals.threads()).into(),
        functions: Stream(|| function_records(report)),
        paths: tree.as_deref().map(|paths| Stream(move || path_records(report, paths))),
        processes: Stream(|| totals.parts.iter().map(|part| process_record(part.process, figures.of_process(part)))),
        messages: Stream(|| parallel::messages(totals)),
        steps: Stream(|| parallel::steps(totals)),
    };
    json::write(out, &document)
}

pub(crate) fn write_functions_csv(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let header = "name,symbol,module,address,file,line,calls,inclusive_ns,self_ns,estimated,\
                  calls_are_lower_bound,timed_calls,overhead_ns";
    let rows = function_records(report).map(|record| {
        let names = (csv::text(record.name), record.symbol.map(csv::text), csv::text(record.module));
        let place = (record.address, record.file.map(csv::text), record.line);
        let cost = (record.calls, record.inclusive_ns, record.self_ns, record.estimated);
        (
            names,
            place,
            cost,
            record.calls_are_lower_bound,
            record.timed_calls,
            record.overhead_ns,
            record.events.csv_cells(),
        )
    });
    csv::write(out, &metrics::csv_header(header, &report.totals.profile.metrics), rows)
}

pub(crate) fn write_paths_csv(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let paths = report.totals.call_tree();
    let rows = path_records(report, &paths).map(|record| {
        let path = csv::text(&record.path.join(";")).into_owned();
        (path, record.calls, record.inclusive_ns, record.self_ns, record.estimated, record.events.csv_cells())
    });
    csv::write(
        out,
        &metrics::csv_header("path,calls,inclusive_ns,self_ns,estimated", &report.totals.profile.metrics),
        rows,
    )
}

fn function_records<'a>(report: &Report<'a>) -> impl Iterator<Item = FunctionRecord<'a>> {
    let over_ranks = report.totals.ranks().nth(1).map(|_| report.totals.spread_over_ranks());
    let over_threads = report.totals.threads().nth(1).map(|_| report.totals.spread_over_threads());
    let record = move |entry: &'a FunctionCost| {
        let function = &report.totals.profile.functions[entry.function.0];
        FunctionRecord {
            name: &function.name,
            symbol: function.symbol.as_deref(),
            module: &function.module,
            address: function.address,
            file: function.file.as_deref(),
            line: function.line,
            calls: entry.cost.calls,
            inclusive_ns: entry.cost.inclusive_ns,
            self_ns: entry.cost.self_ns,
            estimated: entry.cost.estimated,
            calls_are_lower_bound: function.calls_are_lower_bound,
            timed_calls: entry.timed_calls,
            overhead_ns: entry.overhead_ns,
            self_over_ranks: over_ranks.as_ref().map(|spreads| spreads[entry.function.0].into()),
            self_over_threads: over_threads.as_ref().map(|spreads| spreads[entry.function.0].into()),
            events: Events { metrics: &report.totals.profile.metrics, amounts: &entry.amounts },
        }
    };
    report.sorted_functions().into_iter().take(report.options.rows.limit(usize::MAX)).map(record)
}

fn path_records<'a>(report: &Report<'a>, paths: &'a [CallPath]) -> impl Iterator<Item = PathRecord<'a>> {
    tree::walk(report, paths, report.options.rows.limit(usize::MAX)).into_iter().map(|visit| {
        let leaf = &paths[visit.index];
        let upwards = successors(Some(leaf), |path| path.parent.map(|parent| &paths[parent]));
        let mut path: Vec<_> = upwards.map(|path| report.name(path.function)).collect();
        path.reverse();
        let cost = leaf.cost;
        PathRecord {
            path,
            calls: cost.calls,
            inclusive_ns: cost.inclusive_ns,
            self_ns: cost.self_ns,
            estimated: cost.estimated,
            events: Events { metrics: &report.totals.profile.metrics, amounts: &leaf.amounts },
        }
    })
}

fn process_record(process: &Process, figures: ProcessFigures) -> ProcessRecord<'_> {
    ProcessRecord {
        pid: process.pid,
        rank: process.rank,
        host: &process.host,
        program: &process.program,
        threads: process.threads.len(),
        thread_ids: process.threads.iter().map(|thread| thread.tid).collect(),
        finished: process.ending == Ending::Finished,
        running: process.ending == Ending::Running,
        wall_ns: process.wall_ns,
        figures,
    }
}
