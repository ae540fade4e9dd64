//! Whether communication advice keeps its promises, and what it costs to get.

use instr_profile::Profile;
use instr_testkit::{Installed, Mpi, Sandbox, Size, Variant, Workload, repository};
use serde::Deserialize;

use crate::statistics::{median, median_seconds};
use crate::table::Row;

const RUNS: usize = 7;

/// What an example prints.
#[derive(Deserialize)]
struct Timing {
    result: f64,
    seconds: f64,
}

/// Needs two idle cores.
pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let examples = [("overlap", 2), ("aggregate-messages", 2), ("use-collective", 4)];
    let mut rows = Vec::from(examples.map(|(rule, ranks)| gain(sandbox, rule, ranks)));
    rows.extend(analysis(sandbox));
    rows.push(slowdown(sandbox));
    rows
}

fn build(sandbox: &Sandbox, example: &str, output: &str, flags: &[&str]) {
    let source = repository().join(format!("examples/advice/{example}.c"));
    sandbox.compile_with(Mpi::OPEN_MPI.c, source, output, &[&["-O2", "-g", "-lm"], flags].concat());
}

fn gain(sandbox: &Sandbox, rule: &str, ranks: u32) -> Row {
    build(sandbox, rule, "plain", &[]);
    build(sandbox, rule, "advised", &["-DADVISED"]);
    sandbox.rewrite("plain", "plain.inst", &[]);
    let launch = |program| Mpi::OPEN_MPI.launch(sandbox, ranks, program);
    let measured = median((0..RUNS).map(|_| {
        let [original, advised]: [Timing; 2] = ["plain", "advised"].map(|program| launch(program).succeeds().json());
        assert_eq!(original.result, advised.result, "the advice changed the result");
        original.seconds - advised.seconds
    }));
    let predicted = median((0..3).map(|_| {
        launch("plain.inst").envs(&[("INSTR_TRACE", "deps"), ("INSTR_OUT", rule)]).succeeds();
        let findings = sandbox.findings(&[rule]);
        findings.iter().find(|finding| finding.rule == rule).map_or(0.0, |finding| finding.saving_ns as f64 / 1e9)
    }));
    Row::new(format!("Predicted gain of `{rule}` on {ranks} ranks"), format!("{:.0} ms", 1e3 * predicted))
        .peer(format!("{:.0} ms measured", 1e3 * measured))
        .target("within a factor of 2", (0.5..=2.0).contains(&(predicted / measured)))
}

/// The whole command is timed, on traces that hold nothing but communication.
fn analysis(sandbox: &Sandbox) -> [Row; 2] {
    let [(_, tenth), (events, whole)] = ["1200", "12000"].map(|steps| {
        build(sandbox, "aggregate-messages", "app", &[&format!("-DSTEPS={steps}")]);
        sandbox.rewrite("app", "app.inst", &[]);
        let tracing = [("INSTR_TRACE", "deps"), ("INSTR_TRACE_MB", "512"), ("INSTR_OUT", steps)];
        Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").envs(&tracing).succeeds();
        let run = instr_profile::locate(&sandbox.path(steps)).expect("the program left a run");
        let events = Profile::read(&run.folder).expect("the run is readable").replay().count();
        let [seconds] = median_seconds(3, [&|| sandbox.instr(&["analyze", steps])]);
        (events, seconds)
    });
    [
        Row::new(format!("`instr analyze` on {:.1} million events", events as f64 / 1e6), format!("{whole:.2} s"))
            .target("10 million in under 10 s", events >= 10_000_000 && whole < 10.0),
        Row::new("The same, against a tenth of the events", format!("{:.1} ×", whole / tenth))
            .peer(format!("{tenth:.2} s"))
            .target("at most 12 ×", whole <= 12.0 * tenth),
    ]
}

fn slowdown(sandbox: &Sandbox) -> Row {
    let installed = Installed::new(sandbox, Workload::named("lmp-melt"));
    let launcher = [Mpi::OPEN_MPI.launcher, &["-n", "2"]].concat();
    let ratio = median((0..3).map(|_| {
        let jobs = Variant::BOTH.map(|variant| installed.job(variant, Size::Full));
        let runs = jobs.each_ref().map(|job| job.command(&launcher).env("INSTR_TRACE", "deps").succeeds());
        assert!(jobs[0].results(&runs[0]) == jobs[1].results(&runs[1]), "the results changed: {}", runs[1]);
        runs[1].wall.as_secs_f64() / runs[0].wall.as_secs_f64()
    }));
    Row::new("`lmp-melt` on 2 ranks with `INSTR_TRACE=deps`, against the original", format!("{ratio:.2} ×"))
        .target("at most 2 ×", ratio <= 2.0)
}
