//! The views as CSV.

use std::io::{self, Write};

use instr_profile::Ending;
use serde::Serialize;

use super::numbered_threads;
use super::records::{self, Figures, SpreadRecord};
use crate::Report;
use crate::csv::text;

const SHARES: &str = "compute_ns,mpi_ns,shmem_ns,openmp_ns,io_ns";
const LOCAL_BYTES: &str = "bytes_allocated,bytes_freed,bytes_read,bytes_written";

fn write(out: &mut dyn Write, header: &str, rows: impl Iterator<Item: Serialize>) -> io::Result<()> {
    crate::csv::write(out, &Vec::from_iter(header.split(',')), rows)
}

pub fn ranks(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let header = format!(
        "rank,pid,host,finished,threads,wall_ns,{SHARES},messages_sent,bytes_sent,messages_received,bytes_received,\
         peak_rss_bytes,heap_high_water_bytes,symmetric_high_water_bytes,{LOCAL_BYTES}"
    );
    let figures = Figures::new(report.totals);
    let rows = report.totals.parts.iter().map(|part| {
        let (process, memory, load) = (part.process, part.process.memory, figures.load(part.process));
        let identity = (process.rank, process.pid, text(&process.host), process.ending == Ending::Finished);
        let memory = [memory.peak_rss_bytes, memory.heap_high_water_bytes, memory.symmetric_high_water_bytes];
        let (shares, bytes) = (figures.shares(part.threads), figures.bytes(part.threads));
        (identity, part.threads.len(), process.wall_ns, shares, load, memory, bytes.local)
    });
    write(out, &header, rows)
}

pub fn threads(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let figures = Figures::new(report.totals);
    let rows = numbered_threads(report.totals).map(|(process, number, thread)| {
        let (shares, bytes) = (figures.shares([thread]), figures.bytes([thread]));
        (process.rank, process.pid, number, thread.tid, thread.time_ns, shares, bytes.network, bytes.local)
    });
    write(out, &format!("rank,pid,thread,tid,time_ns,{SHARES},bytes_sent,bytes_received,{LOCAL_BYTES}"), rows)
}

pub fn balance(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let spreads = [("ranks", report.totals.spread_over_ranks()), ("threads", report.totals.spread_over_threads())];
    let functions = report.sorted_functions().into_iter().take(report.options.rows.limit(usize::MAX));
    let rows = functions.flat_map(|entry| {
        let name = report.name(Some(entry.function));
        spreads.each_ref().map(|(over, spreads)| (text(name), *over, SpreadRecord::from(spreads[entry.function.0])))
    });
    write(out, "name,over,min_ns,mean_ns,max_ns,imbalance", rows)
}

pub fn messages(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    write(out, "from,to,count,bytes", report.totals.messages().map(|pair| (pair.from, pair.to, pair.count, pair.bytes)))
}

pub fn steps(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let rows = records::steps(report.totals).flat_map(|steps| {
        let row = move |(step, ns)| (text(steps.function), steps.rank, steps.pid, step, ns);
        steps.durations_ns.iter().enumerate().map(row)
    });
    write(out, "function,rank,pid,step,duration_ns", rows)
}
