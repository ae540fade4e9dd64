//! The size and speed of the web page and the other exports, on the largest runs.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use instr_profile::{Profile, SizeClass, Totals, Traffic};
use instr_testkit::{Installed, Mpi, Run, Sandbox, Workload};

use crate::sizes::{PEAK_MEMORY, disk_usage, millions_of_events, peak_kib, read_run};
use crate::statistics::median_seconds;
use crate::table::Row;

const RANKS: u32 = 1000;
const SHORT_TRACE_ROUNDS: u64 = 100_000;
const LONG_TRACE_ROUNDS: u64 = 10 * SHORT_TRACE_ROUNDS;

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let compiler = Installed::new(sandbox, Workload::named("cc1plus")).profiled(&[]).folder;
    let mut rows = Vec::new();
    for format in ["html", "cube", "tau", "callgrind", "folded"] {
        let [seconds] = median_seconds(3, [&|| sandbox.instr(&["export", &compiler, "--to", format, "-o", format])]);
        let bytes = disk_usage(sandbox, "-b", format) as f64;
        rows.push(Row::new(format!("`--to {format}` on `cc1plus`"), format!("{seconds:.2} s, {:.1} MB", bytes / 1e6)));
    }
    let [seconds] = median_seconds(3, [&|| sandbox.instr(&["diff", &compiler, &compiler, "--tree"])]);
    rows.push(Row::new("`instr diff --tree` on `cc1plus`", format!("{seconds:.2} s")));
    rows.extend(page(sandbox, "html", "`cc1plus`"));

    // The next workload numbers its jobs afresh.
    fs::remove_dir_all(sandbox.path(&compiler)).expect("the job's folder is removable");
    let lammps = Installed::new(sandbox, Workload::named("lmp-peptide"))
        .profiled(&[Mpi::OPEN_MPI.launcher, &["-n", "4"]].concat())
        .folder;
    let profile = multiply(read_run(sandbox, &lammps));
    let mut out = BufWriter::new(File::create(sandbox.path("ranks")).expect("the sandbox is writable"));
    instr_report::export::html::write(&mut out, &Totals::of(&profile), &[(); 0])
        .and_then(|()| out.flush())
        .expect("a page");
    rows.extend(page(sandbox, "ranks", "1,000 ranks generated from `lmp`, with messages between all pairs"));

    sandbox.compile_and_rewrite("bench/calls.c", &[]);
    rows.extend(traces(sandbox, "calls", |rounds| sandbox.program("app.inst").args(["threads", "1", rounds])));
    sandbox.compile_with(Mpi::OPEN_MPI.c, "bench/exchanges.c", "exchanges", &["-O2"]);
    sandbox.rewrite("exchanges", "exchanges.inst", &[]);
    rows.extend(traces(sandbox, "messages", |rounds| {
        Mpi::OPEN_MPI.launch(sandbox, 2, "exchanges.inst").args([rounds])
    }));
    rows
}

/// The whole command is timed, with reading the run.
fn traces(sandbox: &Sandbox, what: &str, program: impl Fn(&str) -> Run) -> Vec<Row> {
    let folder = |rounds: u64| format!("{what}-{rounds}");
    for rounds in [SHORT_TRACE_ROUNDS, LONG_TRACE_ROUNDS] {
        let tracing = [("INSTR_TRACE", "1"), ("INSTR_TRACE_MB", "256"), ("INSTR_THROTTLE", "off")];
        program(&rounds.to_string()).envs(&tracing).env("INSTR_OUT", folder(rounds)).succeeds();
    }
    let millions = millions_of_events(sandbox, &folder(LONG_TRACE_ROUNDS));
    let rows = |format| {
        let export = |rounds: u64| {
            sandbox.launched_instr(PEAK_MEMORY).args(["export", &folder(rounds), "--to", format, "-o", format])
        };
        let [seconds] = median_seconds(3, [&|| export(LONG_TRACE_ROUNDS)]);
        let [short, long] = [SHORT_TRACE_ROUNDS, LONG_TRACE_ROUNDS].map(|rounds| peak_kib(export(rounds)) / 1024.0);
        [
            Row::new(
                format!("`--to {format}`, {millions:.0} million events of {what}"),
                format!("{:.1} million a second", millions / seconds),
            )
            .target("at least 5 million", millions / seconds >= 5.0),
            Row::new("The same, peak memory", format!("{long:.0} MiB"))
                .peer(format!("{short:.0} MiB for a tenth of the events"))
                .target("does not grow", long < 1.25 * short),
        ]
    };
    ["otf2", "perfetto"].into_iter().flat_map(rows).collect()
}

fn page(sandbox: &Sandbox, file: &str, what: &str) -> [Row; 2] {
    fs::rename(sandbox.path(file), sandbox.path("page.html")).expect("the page was written");
    let megabytes = sandbox.read("page.html").len() as f64 / 1e6;
    let [loaded, slowest]: [f64; 2] = sandbox.reader("page.py").args(["speed", "page.html"]).succeeds().json();
    [
        Row::new(format!("The page for {what}"), format!("{megabytes:.1} MB")).target("under 10 MB", megabytes < 10.0),
        Row::new("The same, until it is interactive", format!("{loaded:.2} s; the slowest view takes {slowest:.2} s"))
            .target("within 2 s", loaded.max(slowest) < 2.0),
    ]
}

/// Repeats the ranks of a run. The numbers are varied, since equal ones would compress too well.
fn multiply(mut profile: Profile) -> Profile {
    let mut state = 1u64;
    let mut vary = |value: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        value + (state >> 33) % (value / 4 + 1)
    };
    profile.processes = profile.processes.iter().cycle().take(RANKS as usize).cloned().collect();
    for (process, rank) in profile.processes.iter_mut().zip(0..) {
        (process.rank, process.host) = (Some(rank), format!("node{}", rank / 100));
        for entry in process.threads.iter_mut().flat_map(|thread| &mut thread.functions) {
            entry.cost.self_ns = vary(entry.cost.self_ns);
        }
    }
    let traffic = |pair| {
        let count = vary(10_000);
        let sizes = vec![SizeClass { least_bytes: 4096, count }];
        Traffic { from: pair / RANKS, to: pair % RANKS, count, bytes: count * vary(4096), sizes }
    };
    profile.messages = (0..RANKS * RANKS).map(traffic).collect();
    profile
}
