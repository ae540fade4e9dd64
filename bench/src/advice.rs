//! Whether communication advice keeps its promises, and what it costs to get.

use instr_testkit::{Installed, Mpi, Sandbox, Workload, repository};
use serde::Deserialize;

use crate::analysis::speed;
use crate::parallel::seconds_on_two_ranks;
use crate::statistics::median;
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

/// On traces that hold nothing but communication.
fn analysis(sandbox: &Sandbox) -> [Row; 2] {
    speed(sandbox, 12_000, |steps| {
        build(sandbox, "aggregate-messages", "app", &[&format!("-DSTEPS={steps}")]);
        sandbox.rewrite("app", "app.inst", &[]);
        Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").env("INSTR_TRACE", "deps")
    })
}

fn slowdown(sandbox: &Sandbox) -> Row {
    let installed = Installed::new(sandbox, Workload::named("lmp-melt"));
    let pairs = (0..3).map(|_| seconds_on_two_ranks(&installed, "deps"));
    let ratio = median(pairs.map(|[original, measured]| measured / original));
    Row::new("`lmp-melt` on 2 ranks with `INSTR_TRACE=deps`, against the original", format!("{ratio:.2} ×"))
        .target("at most 2 ×", ratio <= 2.0)
}
