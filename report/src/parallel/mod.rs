//! A parallel run: its ranks and threads side by side, its messages and its time steps.

pub(crate) mod records;
mod tables;

use std::io::{self, Write};

use instr_profile::{Category, Ending, Spread, Totals};

use self::records::Figures;
use crate::text::write_wrapped;
use crate::{Report, csv, summary, units};

/// A table other than that of functions or paths. The JSON holds them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// Time, network load and memory for each process.
    Ranks,
    /// The same for each thread.
    Threads,
    /// Each function's self time over ranks, and over threads.
    Balance,
    /// The messages between each pair of ranks.
    Messages,
    /// The time of each step on each rank.
    Steps,
}

impl Report<'_> {
    /// Writes a view for people, within `width` columns if there is a limit.
    pub fn write_view_table(&self, view: View, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        self.write_heading(out, width)?;
        let write = match view {
            View::Ranks => tables::ranks,
            View::Threads => tables::threads,
            View::Balance => tables::balance,
            View::Messages => tables::messages,
            View::Steps => tables::steps,
        };
        write(out, self, width)?.iter().try_for_each(|line| write_wrapped(out, line, width))
    }

    /// Writes a view's rows.
    pub fn write_view_csv(&self, view: View, out: &mut dyn Write) -> io::Result<()> {
        const SHARES: &str = "compute_ns,mpi_ns,shmem_ns,openmp_ns,io_ns";
        const LOCAL_BYTES: &str = "bytes_allocated,bytes_freed,bytes_read,bytes_written";
        let (totals, figures) = (self.totals, Figures::new(self.totals));
        fn write(out: &mut dyn Write, header: &str, rows: impl Iterator<Item: serde::Serialize>) -> io::Result<()> {
            csv::write(out, &header.split(',').collect::<Vec<_>>(), rows)
        }
        match view {
            View::Ranks => {
                let header = format!(
                    "rank,pid,host,finished,threads,wall_ns,{SHARES},messages_sent,bytes_sent,messages_received,\
                     bytes_received,peak_rss_bytes,heap_high_water_bytes,symmetric_high_water_bytes,{LOCAL_BYTES}"
                );
                let rows = totals.parts.iter().map(|part| {
                    let (process, memory, load) = (part.process, part.process.memory, figures.load(part.process));
                    let identity =
                        (process.rank, process.pid, csv::text(&process.host), process.ending == Ending::Finished);
                    let memory =
                        [memory.peak_rss_bytes, memory.heap_high_water_bytes, memory.symmetric_high_water_bytes];
                    let (shares, bytes) = (figures.shares(part.threads), figures.bytes(part.threads));
                    (identity, part.threads.len(), process.wall_ns, shares, load, memory, bytes.local)
                });
                write(out, &header, rows)
            }
            View::Threads => {
                let rows = numbered_threads(totals).map(|(process, number, thread)| {
                    let (shares, bytes) = (figures.shares([thread]), figures.bytes([thread]));
                    (process.rank, process.pid, number, thread.tid, thread.time_ns, shares, bytes.network, bytes.local)
                });
                write(
                    out,
                    &format!("rank,pid,thread,tid,time_ns,{SHARES},bytes_sent,bytes_received,{LOCAL_BYTES}"),
                    rows,
                )
            }
            View::Balance => {
                let spreads = [("ranks", totals.spread_over_ranks()), ("threads", totals.spread_over_threads())];
                let functions = self.sorted_functions().into_iter().take(self.options.rows.limit(usize::MAX));
                let rows = functions.flat_map(|entry| {
                    spreads.each_ref().map(|(over, spreads)| {
                        (
                            csv::text(self.name(Some(entry.function))),
                            *over,
                            records::SpreadRecord::from(spreads[entry.function.0]),
                        )
                    })
                });
                write(out, "name,over,min_ns,mean_ns,max_ns,imbalance", rows)
            }
            View::Messages => write(
                out,
                "from,to,count,bytes",
                totals.messages().map(|pair| (pair.from, pair.to, pair.count, pair.bytes)),
            ),
            View::Steps => {
                let rows = records::steps(totals).flat_map(|steps| {
                    let row = move |(step, ns)| (csv::text(steps.function), steps.rank, steps.pid, step, ns);
                    steps.durations_ns.iter().enumerate().map(row)
                });
                write(out, "function,rank,pid,step,duration_ns", rows)
            }
        }
    }

    /// What ran, and what is missing.
    pub(crate) fn write_heading(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        let lines =
            summary::header(self.totals).into_iter().chain(overview(self.totals)).chain(summary::caveats(self.totals));
        lines.into_iter().try_for_each(|line| write_wrapped(out, &line, width))?;
        writeln!(out)
    }
}

/// Each thread in scope with its process, and its number there.
fn numbered_threads<'a>(
    totals: &Totals<'a>,
) -> impl Iterator<Item = (&'a instr_profile::Process, usize, &'a instr_profile::Thread)> {
    totals.parts.iter().flat_map(|part| {
        let first = part
            .threads
            .first()
            .and_then(|first| part.process.threads.iter().position(|other| std::ptr::eq(other, first)));
        part.threads.iter().zip(first.unwrap_or(0)..).map(|(thread, number)| (part.process, number, thread))
    })
}

/// The lines that every table of a parallel run starts with. A run with no MPI, OpenSHMEM or OpenMP has none.
fn overview(totals: &Totals) -> Vec<String> {
    let figures = Figures::new(totals);
    let shares = figures.shares(totals.threads());
    if [Category::Mpi, Category::Shmem, Category::OpenMp].iter().all(|&category| shares[category as usize] == 0) {
        return Vec::new();
    }
    let present = Category::ALL.iter().zip(shares).filter(|&(_, ns)| ns > 0);
    let parts: Vec<_> =
        present.map(|(category, ns)| format!("{} {}", category.name(), units::share(ns, totals.time_ns))).collect();
    let mut lines = vec![format!("Time: {}", parts.join(", "))];
    if totals.ranks().count() > 1 {
        let compute = |parts: &[instr_profile::Part]| {
            figures.shares(parts.iter().flat_map(|part| part.threads))[Category::Compute as usize]
        };
        let spread = Spread::of(totals.ranks().map(compute));
        let [least, mean, most] = [spread.min_ns, spread.mean_ns, spread.max_ns].map(units::duration);
        let imbalance = units::percent(spread.imbalance());
        lines.push(format!(
            "Compute on a rank: {least} to {most}, mean {mean}, imbalance {imbalance} (--show ranks, --show balance)"
        ));
    }
    let sum = |value: fn(&instr_profile::Traffic) -> u64| totals.messages().map(value).fold(0, u64::saturating_add);
    if totals.messages().next().is_some() {
        let (count, bytes) = (units::count(sum(|pair| pair.count)), units::bytes(sum(|pair| pair.bytes)));
        lines.push(format!("Messages: {count}, with {bytes} (--show messages)"));
    }
    let most = |figure: fn(&instr_profile::Memory) -> Option<u64>, name: &str| {
        let most = totals.parts.iter().filter_map(|part| figure(&part.process.memory)).max();
        most.map(|bytes| format!("{} {name}", units::bytes(bytes)))
    };
    let peaks =
        [most(|memory| memory.peak_rss_bytes, "resident"), most(|memory| memory.heap_high_water_bytes, "of heap")];
    let peaks: Vec<String> = peaks.into_iter().flatten().collect();
    if !peaks.is_empty() {
        lines.push(format!("Memory of a process: up to {} (--show ranks)", peaks.join(", ")));
    }
    lines
}
