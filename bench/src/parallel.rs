//! What measuring costs an MPI job, and how the report copes with many ranks.

use std::fs;

use instr_report::units::percent;
use instr_runtime::layout::parallel::Traffic;
use instr_runtime::layout::process::{CELL_BYTES, FIRST_CELL, Header, Kind};
use instr_runtime::layout::run::HOSTS_FOLDER;
use instr_testkit::{Installed, Mpi, Sandbox, Size, Variant, Workload};
use zerocopy::{FromBytes, IntoBytes};

use crate::sizes::{PEAK_MEMORY, kib_printed};
use crate::statistics::median;
use crate::table::Row;

const PAIRS: usize = 9;
const MANY_RANKS: u32 = 10_000;
const RANKS_ON_A_HOST: u32 = 100;

pub fn messages(sandbox: &Sandbox) -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, mpi) in [("Open MPI", Mpi::OPEN_MPI), ("MPICH", Mpi::MPICH)] {
        sandbox.compile_with(mpi.c, "bench/messages.c", "app", &["-O2"]);
        sandbox.rewrite("app", "app.inst", &[]);
        for (argument, communicator) in [("world", "`MPI_COMM_WORLD`"), ("split", "another communicator")] {
            let time =
                |program| median((0..3).map(|_| mpi.launch(sandbox, 1, program).arg(argument).succeeds().json()));
            let (original, measured) = (time("app"), time("app.inst"));
            assert!(!sandbox.report(".").messages.is_empty(), "the messages were not recorded");
            let row = Row::new(
                format!("Added to a send or a receive, {name}, {communicator}"),
                format!("{:.0} ns", measured - original),
            );
            rows.push(
                row.peer(format!("{original:.0} ns unmeasured")).target("at most 100 ns", measured - original <= 100.0),
            );
        }
    }
    rows
}

pub fn heap(sandbox: &Sandbox) -> Vec<Row> {
    const CALLS: f64 = 16e6;
    sandbox.compile_and_rewrite("parallel/throttled_heap.cpp", &[]);
    let [with, without] = ["1", "off"].map(|setting| {
        let run = |_| sandbox.program("app.inst").env("INSTR_MEMORY", setting).succeeds().cpu.as_secs_f64();
        median((0..PAIRS).map(run)) * 1e9 / CALLS
    });
    let row = Row::new("Added to a `malloc` or a `free` whose bytes are counted", format!("{:.1} ns", with - without));
    vec![row.peer(format!("{without:.1} ns without"))]
}

/// Needs two idle cores: ranks that share one with anything else spend their time waiting for each other. The jobs
/// take turns, and the quickest run of each is the one that met the least noise.
pub fn slowdown(sandbox: &Sandbox) -> Vec<Row> {
    let installed = Installed::new(sandbox, Workload::named("lmp-melt"));
    let row = |(what, trace, limit): (&str, &str, f64)| {
        let pairs = (0..PAIRS).map(|_| seconds_on_two_ranks(&installed, trace));
        let quickest = pairs.fold([f64::INFINITY; 2], |least, pair| [0, 1].map(|at| least[at].min(pair[at])));
        let slowdown = quickest[1] / quickest[0] - 1.0;
        Row::new(format!("Slowdown of `lmp-melt` on 2 ranks{what}"), percent(slowdown))
            .target(format!("at most {}", percent(limit)), slowdown <= limit)
    };
    [("", "0", 0.03), (", traced", "1", 0.05)].map(row).into()
}

/// The wall time of one run of the original and one of the rewritten program, whose `INSTR_TRACE` is `trace`.
pub fn seconds_on_two_ranks(installed: &Installed, trace: &str) -> [f64; 2] {
    let launcher = [Mpi::OPEN_MPI.launcher, &["-n", "2"]].concat();
    let jobs = Variant::BOTH.map(|variant| installed.job(variant, Size::Full));
    let runs = jobs.each_ref().map(|job| job.command(&launcher).env("INSTR_TRACE", trace).succeeds());
    assert!(jobs[0].results(&runs[0]) == jobs[1].results(&runs[1]), "the results changed: {}", runs[1]);
    runs.map(|run| run.wall.as_secs_f64())
}

/// The ranks are copies of one of a real run of `lmp`, each sending to the next.
pub fn many_ranks(sandbox: &Sandbox) -> Vec<Row> {
    sandbox.rewrite("/usr/bin/lmp", "lmp.inst", &[]);
    let input = instr_testkit::repository().join("bench/workloads/melt.lmp");
    Mpi::OPEN_MPI.launch(sandbox, 2, "lmp.inst").arg("-in").arg(input).args(["-var", "steps", "20"]).succeeds();
    let hosts = std::path::Path::new(&sandbox.runs(".")[0]).join(HOSTS_FOLDER);
    let host = hosts.join(&sandbox.entries(&hosts)[0]);
    let model = fs::read(sandbox.path(host.join(&sandbox.entries(&host)[0]))).expect("a process's file");
    fs::remove_dir_all(sandbox.path(host)).expect("the sandbox is writable");

    let mut made = 0;
    let [(tenth_seconds, _), (seconds, mebibytes)] = [MANY_RANKS / 10, MANY_RANKS].map(|ranks| {
        for rank in std::mem::replace(&mut made, ranks)..ranks {
            let folder = sandbox.path(hosts.join(format!("node{}", rank / RANKS_ON_A_HOST)));
            let written = fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(format!("{rank}-0.process")), as_rank(&model, rank)));
            written.expect("room for the generated run");
        }
        let report = sandbox.launched_instr(PEAK_MEMORY).args(["report", "--format", "json"]).succeeds();
        assert_eq!(report.json::<instr_testkit::Report>().messages.len(), ranks as usize);
        (report.wall.as_secs_f64(), kib_printed(&report) / 1024.0)
    });
    vec![
        Row::new(format!("`instr report` on {MANY_RANKS} ranks"), format!("{seconds:.2} s, {mebibytes:.0} MiB"))
            .target("under 10 s and 1 GiB", seconds < 10.0 && mebibytes < 1024.0),
        Row::new("The same, against a tenth of the ranks", format!("{:.1} ×", seconds / tenth_seconds))
            .peer(format!("{tenth_seconds:.2} s"))
            .target("at most 12 ×", seconds <= 12.0 * tenth_seconds),
    ]
}

fn as_rank(model: &[u8], rank: u32) -> Vec<u8> {
    let mut file = model.to_vec();
    let (mut header, _) = Header::read_from_prefix(&file).expect("a header");
    header.rank_plus_one = rank + 1;
    header.write_to_prefix(&mut file).expect("the same room");
    for cell in file[FIRST_CELL as usize..].chunks_exact_mut(CELL_BYTES as usize) {
        let (traffic, _) = Traffic::read_from_prefix(cell).expect("a cell holds one");
        if traffic.link.kind() == Some(Kind::Traffic) {
            Traffic { from: rank, to: (rank + 1) % MANY_RANKS, ..traffic }
                .write_to_prefix(cell)
                .expect("the same room");
        }
    }
    file
}
