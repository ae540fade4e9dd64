//! `instr events`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::ExitCode;
use std::{fs, ptr};

use instr_events::{Attributes, Known, Machine, Plan, System};
use instr_report::table::{Column, Table};
use instr_report::text::write_wrapped;
use instr_report::{csv, json};
use nix::errno::Errno;
use nix::libc;
use serde::Serialize;

use crate::output::{self, Format, FormatArg};

/// List what this machine can count, and why not the rest
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Try only these, written as for INSTR_EVENTS; the exit status is 1 unless all can be counted
    events: Vec<String>,
    #[command(flatten)]
    format: FormatArg,
}

const EXAMPLES: &str = "\
Examples:
  instr events
  instr events PAPI_DP_OPS,cache 'cpu/event=0xc7,umask=1/'
  instr run --events cpu -- ./app

Each event is really opened, so run this where the program will run.";

#[derive(Serialize)]
struct Record {
    name: String,
    family: &'static str,
    available: bool,
    reason: Option<String>,
    definition: Option<&'static str>,
    note: Option<&'static str>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let machine = Machine::new(&Kernel);
    let mut known = machine.known();
    if !args.events.is_empty() {
        let describe = |name: &str| {
            let listed = known.iter().find(|known| known.name.eq_ignore_ascii_case(name));
            let (family, definition) = listed.map_or(("other", None), |known| (known.family, known.definition));
            Known { name: name.to_owned(), family, definition }
        };
        known = machine.expand(&args.events.join(",")).into_iter().map(describe).collect();
    }
    let records: Vec<_> = known.into_iter().map(|known| try_out(known, &machine)).collect();
    output::print(|out| match args.format.format {
        Format::Table => write_table(out, &machine, &records),
        Format::Json => json::write(out, &BTreeMap::from([("events", &records)])),
        Format::Csv => {
            let rows = records.iter().map(|Record { name, family, available, reason, definition, note }| {
                (csv::text(name), family, available, reason.as_deref().map(csv::text), definition, note)
            });
            csv::write(out, &["name", "family", "available", "reason", "definition", "note"], rows)
        }
    })?;
    let satisfied = args.events.is_empty() || records.iter().all(|record| record.available);
    Ok(if satisfied { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn try_out(Known { name, family, definition }: Known, machine: &Machine) -> Record {
    let events = Plan::new(&name, machine).events;
    let reason = events.iter().find_map(|event| event.terms.clone().err());
    let note = events.first().and_then(|event| event.note).filter(|_| family != "group");
    Record { name, family, available: reason.is_none(), reason, definition, note }
}

fn write_table(out: &mut dyn Write, machine: &Machine, records: &[Record]) -> io::Result<()> {
    let width = output::width();
    let model = machine.model.unwrap_or("not in the table of presets");
    let pmu = if machine.core_pmus.is_empty() { "no PMU" } else { "with a PMU" };
    let paranoia = machine.paranoia().map(|level| format!("; kernel.perf_event_paranoid is {level}"));
    write_wrapped(out, &format!("Processor: {model}, {pmu}{}", paranoia.unwrap_or_default()), width)?;
    if records.iter().any(|record| record.available) {
        writeln!(out)?;
    }
    let mut table = Table::new([Column::text("can count"), Column::text("family"), Column::name("made of")]);
    let mut refused: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for record in records {
        let note = record.note.map(|note| format!(" ({note})")).unwrap_or_default();
        match &record.reason {
            Some(reason) => refused.entry(reason).or_default().push(&record.name),
            None => table.push([
                record.name.clone(),
                record.family.into(),
                format!("{}{note}", record.definition.unwrap_or("")),
            ]),
        }
    }
    table.write(out, None)?;
    for (reason, names) in refused {
        writeln!(out)?;
        write_wrapped(out, &format!("Unavailable: {reason}"), width)?;
        write_wrapped(out, &names.join(" "), width)?;
    }
    Ok(())
}

struct Kernel;

impl System for Kernel {
    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(path).ok()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    fn try_open(&self, attributes: &Attributes) -> Result<(), u32> {
        let (this_thread, any_cpu, no_group, no_flags): (i64, i64, i64, u64) = (0, -1, -1, 0);
        // SAFETY: The kernel reads the attributes, which give their own size, and the descriptor is new.
        unsafe {
            let opened = libc::syscall(
                libc::SYS_perf_event_open,
                ptr::from_ref(attributes),
                this_thread,
                any_cpu,
                no_group,
                no_flags,
            );
            Errno::result(opened)
                .map(|descriptor| drop(OwnedFd::from_raw_fd(descriptor as i32)))
                .map_err(|errno| errno as u32)
        }
    }
}
