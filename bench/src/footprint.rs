//! The start-up time and memory that measuring adds.

use instr_testkit::{Installed, Sandbox, Size, Variant, Workload};

use crate::sizes::{PEAK_MEMORY, disk_usage, peak_kib};
use crate::statistics::median_seconds;
use crate::table::Row;

const STARTS: usize = 101;
const THREADS: u32 = 200;

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let compiler = Installed::new(sandbox, Workload::named("cc1plus"));
    let [original, measured] = Variant::BOTH.map(|variant| compiler.program(variant));
    sandbox.write("empty.cpp", "");
    sandbox.compile_and_rewrite("bench/idle_threads.c", &[]);
    vec![
        start_up(sandbox, "a program that exits at once", ["app", "app.inst"], &[], 2.0),
        start_up(sandbox, "`cc1plus`", [&original, &measured], &["-quiet", "empty.cpp"], 10.0),
        compiler_memory(&compiler),
        thread_memory(sandbox),
        growth_with_run_time(sandbox),
    ]
}

fn start_up(sandbox: &Sandbox, what: &str, [original, measured]: [&str; 2], arguments: &[&str], limit_ms: f64) -> Row {
    let start = |program| sandbox.program(program).args(arguments);
    let [before, after] = median_seconds(STARTS, [&|| start(original), &|| start(measured)]).map(|time| time * 1e3);
    Row::new(format!("Start-up added to {what}"), format!("{:.2} ms", after - before))
        .peer(format!("the original takes {before:.2} ms"))
        .target(format!("under {limit_ms} ms"), after - before < limit_ms)
}

fn compiler_memory(compiler: &Installed) -> Row {
    let peak_mib = |variant| peak_kib(compiler.job(variant, Size::Full).command(PEAK_MEMORY)) / 1024.0;
    let [before, after] = Variant::BOTH.map(peak_mib);
    Row::new("Memory added to `cc1plus`", format!("{:.0} MiB", after - before))
        .peer(format!("the original takes {before:.0} MiB"))
        .target("under 64 MiB", after - before < 64.0)
}

fn thread_memory(sandbox: &Sandbox) -> Row {
    let [before, after] = ["app", "app.inst"].map(|program| {
        let peak = |threads: u32| peak_kib(sandbox.launched(PEAK_MEMORY, program).arg(threads.to_string()));
        (peak(1 + THREADS) - peak(1)) / f64::from(THREADS)
    });
    Row::new("Memory added to a thread that runs few functions", format!("{:.0} KiB", after - before))
        .target("under 256 KiB", after - before < 256.0)
}

fn growth_with_run_time(sandbox: &Sandbox) -> Row {
    sandbox.compile_and_rewrite("bench/calls.c", &[]);
    let [short, long] = ["1000000", "100000000"].map(|calls| {
        sandbox.program("app.inst").args(["threads", "1", calls]).env("INSTR_OUT", calls).succeeds();
        disk_usage(sandbox, "-k", calls)
    });
    Row::new("Profile of a run 100 times as long", format!("{long} KiB"))
        .peer(format!("{short} KiB for the short run"))
        .target("no larger", long <= short)
}
