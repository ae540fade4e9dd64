//! The views as tables. Each returns the lines that go below it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use instr_profile::{Ending, Process, Shares, Spread, Traffic};

use super::numbered_threads;
use super::records::{self, Figures};
use crate::table::{Column, Table, not_shown};
use crate::units::{bytes, count, counted, duration, percent, share};
use crate::{Report, metrics};

type Footnotes = io::Result<Vec<String>>;

const USUAL_ROWS: usize = 64;
const USUAL_FUNCTIONS: usize = 30;
/// Up to this many ranks, the matrix fits a terminal.
const MOST_RANKS_IN_A_GRID: usize = 8;

/// The rows that fit, and a sentence about the rest.
fn first_rows<T>(report: &Report, usual: usize, mut rows: Vec<T>, noun: &str) -> (Vec<T>, Vec<String>) {
    let rest = rows.drain(report.options.rows.limit(usual).min(rows.len())..).count();
    (rows, Vec::from_iter((rest > 0).then(|| not_shown(counted(rest, noun)))))
}

fn rank(process: &Process) -> String {
    process.rank.map(|rank| rank.to_string()).unwrap_or_default()
}

/// A category that the whole run lacks gets empty cells, which hide its column.
fn share_cells(own: Shares, whole: Shares) -> [String; 5] {
    let total = own.iter().copied().fold(0, u64::saturating_add);
    std::array::from_fn(|at| if whole[at] == 0 { String::new() } else { share(own[at], total) })
}

fn bytes_if_any(figure: Option<u64>) -> String {
    figure.filter(|&figure| figure > 0).map(bytes).unwrap_or_default()
}

fn share_columns() -> [Column; 5] {
    instr_profile::Category::ALL.map(|category| Column::number(category.name()))
}

pub fn ranks(out: &mut dyn Write, report: &Report, width: Option<usize>) -> Footnotes {
    let (totals, figures) = (report.totals, Figures::new(report.totals));
    let (whole, [compute, mpi, shmem, openmp, io]) = (figures.shares(totals.threads()), share_columns());
    let mut table = Table::new([
        Column::number("rank"),
        Column::number("pid").optional(0),
        Column::number("wall"),
        compute,
        mpi,
        shmem,
        openmp,
        io,
        Column::number("sent"),
        Column::number("received").optional(2),
        Column::number("peak RSS"),
        Column::number("heap"),
        Column::number("symmetric"),
        Column::number("read").optional(3),
        Column::number("written").optional(3),
        Column::text("host").optional(1),
        Column::text("state"),
    ]);
    let (shown, mut footnotes) = first_rows(report, USUAL_ROWS, totals.parts.iter().collect(), "more process");
    for part in shown {
        let (process, load) = (part.process, figures.load(part.process));
        let [compute, mpi, shmem, openmp, io] = share_cells(figures.shares(part.threads), whole);
        let traffic = |sum| (!totals.profile.messages.is_empty()).then_some(sum);
        let memory = process.memory;
        let [sent, received, resident, heap, symmetric] = [
            traffic(load.bytes_sent),
            traffic(load.bytes_received),
            memory.peak_rss_bytes,
            memory.heap_high_water_bytes,
            memory.symmetric_high_water_bytes,
        ]
        .map(|figure| figure.map(bytes).unwrap_or_default());
        let is_early = process.ending != Ending::Finished && !resident.is_empty();
        let resident = if is_early { format!("≥{resident}") } else { resident };
        let moved = figures.bytes(part.threads).local;
        let [read, written] = [moved.bytes_read, moved.bytes_written].map(bytes_if_any);
        let state = match process.ending {
            Ending::Finished => "",
            Ending::Running => "running",
            Ending::Unfinished => "unfinished",
        };
        let (pid, wall, host) = (process.pid.to_string(), duration(process.wall_ns), process.host.clone());
        table.push([
            rank(process),
            pid,
            wall,
            compute,
            mpi,
            shmem,
            openmp,
            io,
            sent,
            received,
            resident,
            heap,
            symmetric,
            read,
            written,
            host,
            state.into(),
        ]);
    }
    footnotes.extend(metrics::how_to_record(totals));
    table.write(out, width).map(|()| footnotes)
}

pub fn threads(out: &mut dyn Write, report: &Report, width: Option<usize>) -> Footnotes {
    let (totals, figures) = (report.totals, Figures::new(report.totals));
    let (whole, [compute, mpi, shmem, openmp, io]) = (figures.shares(totals.threads()), share_columns());
    let [of_rank, pid, thread, time] = ["rank", "pid", "thread", "time"].map(Column::number);
    let moved = ["sent", "received", "allocated", "read", "written"].map(Column::number);
    let mut table = Table::new([of_rank, pid, thread, time, compute, mpi, shmem, openmp, io].into_iter().chain(moved));
    let (shown, mut footnotes) = first_rows(report, USUAL_ROWS, numbered_threads(totals).collect(), "more thread");
    for (process, number, thread) in shown {
        let identity = [rank(process), process.pid.to_string(), number.to_string(), duration(thread.time_ns)];
        let records::Bytes { network, local } = figures.bytes([thread]);
        let moved =
            [network.bytes_sent, network.bytes_received, local.bytes_allocated, local.bytes_read, local.bytes_written];
        table.push(
            identity.into_iter().chain(share_cells(figures.shares([thread]), whole)).chain(moved.map(bytes_if_any)),
        );
    }
    footnotes.extend(metrics::how_to_record(totals));
    table.write(out, width).map(|()| footnotes)
}

/// A spread's cells end with the name of the slowest member.
fn spread_table(last: Column) -> Table {
    let [least, mean, most, imbalance, slowest] = ["min", "mean", "max", "imbalance", "slowest"].map(Column::number);
    Table::new([least, mean, most, imbalance, slowest, last])
}

fn spread_cells(spread: Spread, members: &[String], last: String) -> [String; 6] {
    let [least, mean, most] = [spread.min_ns, spread.mean_ns, spread.max_ns].map(duration);
    [least, mean, most, percent(spread.imbalance()), members[spread.slowest].clone(), last]
}

fn rank_or_process(rank: Option<u32>, pid: u32) -> String {
    rank.map_or_else(|| format!("pid {pid}"), |rank| format!("rank {rank}"))
}

pub fn balance(out: &mut dyn Write, report: &Report, width: Option<usize>) -> Footnotes {
    let totals = report.totals;
    let (over, spreads, members): (_, _, Vec<_>) = if totals.ranks().count() > 1 {
        let names = totals.ranks().map(|parts| rank_or_process(parts[0].process.rank, parts[0].process.pid));
        ("rank", totals.spread_over_ranks(), names.collect())
    } else {
        let names = numbered_threads(totals).map(|(_, number, _)| format!("thread {number}"));
        ("thread", totals.spread_over_threads(), names.collect())
    };
    let mut functions = report.sorted_functions();
    if report.options.sort.is_none() {
        functions.sort_by_key(|entry| Reverse(spreads[entry.function.0].max_ns - spreads[entry.function.0].mean_ns));
    }
    let (shown, mut footnotes) = first_rows(report, USUAL_FUNCTIONS, functions, "more function");
    let mut table = spread_table(Column::name("function"));
    for entry in shown {
        table.push(spread_cells(spreads[entry.function.0], &members, report.name(Some(entry.function)).into()));
    }
    footnotes.push(format!("Self times over {}. Imbalance is max / mean - 1.", counted(members.len(), over)));
    table.write(out, width).map(|()| footnotes)
}

pub fn steps(out: &mut dyn Write, report: &Report, width: Option<usize>) -> Footnotes {
    let all: Vec<_> = records::steps(report.totals).collect();
    let Some(most) = all.iter().map(|steps| steps.durations_ns.len()).max() else {
        return Ok(vec![
            "No steps were recorded. Run with INSTR_STEP=FUNCTION, the function that makes one step.".into(),
        ]);
    };
    let (shown, mut footnotes) = first_rows(report, USUAL_ROWS, (0..most).collect(), "more step");
    let mut table = spread_table(Column::number("step"));
    for step in shown {
        let took = all
            .iter()
            .filter_map(|steps| Some((rank_or_process(steps.rank, steps.pid), *steps.durations_ns.get(step)?)));
        let (members, durations): (Vec<_>, Vec<_>) = took.unzip();
        table.push(spread_cells(Spread::of(durations), &members, step.to_string()));
    }
    footnotes
        .push(format!("Wall time of each call of {}. --rank N or --format csv gives each rank's.", all[0].function));
    table.write(out, width).map(|()| footnotes)
}

pub fn messages(out: &mut dyn Write, report: &Report, width: Option<usize>) -> Footnotes {
    let mut pairs: Vec<&Traffic> = report.totals.messages().collect();
    if pairs.is_empty() {
        return Ok(vec!["No point-to-point or one-sided messages were recorded.".into()]);
    }
    let ranks: BTreeSet<u32> = pairs.iter().flat_map(|pair| [pair.from, pair.to]).collect();
    if ranks.len() <= MOST_RANKS_IN_A_GRID {
        write_grid(out, &ranks, &pairs)?;
    }
    let mut sizes: BTreeMap<u64, u64> = BTreeMap::new();
    for class in pairs.iter().flat_map(|pair| &pair.sizes) {
        sizes.entry(class.least_bytes).and_modify(|sum| *sum = sum.saturating_add(class.count)).or_insert(class.count);
    }
    let total = sizes.values().copied().fold(0, u64::saturating_add);
    let mut histogram = Table::new(["size from", "messages", "%"].map(Column::number));
    sizes
        .into_iter()
        .for_each(|(least, messages)| histogram.push([bytes(least), count(messages), share(messages, total)]));
    histogram.write(out, width)?;
    writeln!(out)?;

    pairs.sort_by_key(|pair| Reverse(pair.bytes));
    let (shown, footnotes) = first_rows(report, USUAL_FUNCTIONS, pairs, "more pair");
    let mut table = Table::new(["from", "to", "messages", "bytes", "mean size"].map(Column::number));
    for pair in shown {
        let mean = bytes(pair.bytes / pair.count.max(1));
        table.push([pair.from.to_string(), pair.to.to_string(), count(pair.count), bytes(pair.bytes), mean]);
    }
    table.write(out, width).map(|()| footnotes)
}

fn write_grid(out: &mut dyn Write, ranks: &BTreeSet<u32>, pairs: &[&Traffic]) -> io::Result<()> {
    let line = |cells: &mut dyn Iterator<Item = String>| cells.map(|cell| format!("{cell:>9}")).collect::<String>();
    writeln!(out, "from\\to{}", line(&mut ranks.iter().map(u32::to_string)))?;
    for &from in ranks {
        let cell = |&to: &u32| {
            pairs.iter().find(|pair| (pair.from, pair.to) == (from, to)).map_or("-".into(), |pair| bytes(pair.bytes))
        };
        writeln!(out, "{from:>7}{}", line(&mut ranks.iter().map(cell)))?;
    }
    writeln!(out)
}
