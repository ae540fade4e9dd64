//! Measures `instr` against its targets and its peers, and prints a Markdown table. Start it with `bench/run`.

mod aarch64_programs;
mod advice;
mod analysis;
mod calls;
mod commands;
mod counts;
mod events;
mod exports;
mod footprint;
mod instructions;
mod parallel;
mod perf;
mod programs;
mod python_suite;
mod scaling;
mod shares;
mod sizes;
mod slowdown;
mod statistics;
mod sweep;
mod table;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use instr_testkit::{Arch, Installed, Sandbox, WORKLOADS, Workload};

use table::{Row, Table};

enum Measure {
    Once(fn(&Sandbox) -> Vec<Row>),
    EachWorkload(fn(&Installed) -> Vec<Row>),
}

struct Section {
    name: &'static str,
    about: &'static str,
    measure: Measure,
}

const fn section(name: &'static str, measure: Measure, about: &'static str) -> Section {
    Section { name, about, measure }
}

const USUAL_SECTIONS: &[Section] = &[
    section("calls", Measure::Once(calls::measure), "the cost of one call, beside XRay and uftrace"),
    section("instructions", Measure::Once(instructions::measure), "the instructions added to a call on aarch64"),
    section("slowdown", Measure::EachWorkload(slowdown::unfiltered), "with no filter, and the report's own estimate"),
    section("shares", Measure::EachWorkload(shares::measure), "self times against perf, with and without perf events"),
    section("score", Measure::EachWorkload(slowdown::with_budget), "the predicted slowdown with score's filter"),
    section("event-calls", Measure::Once(events::calls), "the cost of one call with two events counted"),
    section("events", Measure::EachWorkload(events::slowdown), "the slowdown with two events counted"),
    section("commands", Measure::Once(commands::measure), "rewrite, list, report and score on cc1plus"),
    section("exports", Measure::Once(exports::measure), "the web page and the other exports, on the largest runs"),
    section("messages", Measure::Once(parallel::messages), "the cost of one send or receive"),
    section("heap", Measure::Once(parallel::heap), "what counting its bytes adds to a malloc or a free"),
    section("mpi-slowdown", Measure::Once(parallel::slowdown), "lmp on 2 ranks, with and without a trace"),
    section("advice", Measure::Once(advice::measure), "predicted and measured gains, and the cost of INSTR_TRACE=deps"),
    section("many-ranks", Measure::Once(parallel::many_ranks), "a report on 10,000 generated ranks"),
    section("analysis", Measure::Once(analysis::measure), "analyze on a trace of 10 million events"),
    section("scaling", Measure::Once(scaling::measure), "CPU time and memory for ten times the input"),
    section("footprint", Measure::Once(footprint::measure), "start-up time and memory"),
];

/// These take many minutes, and run only when named.
const SLOW_SECTIONS: &[Section] = &[
    section("counts", Measure::EachWorkload(counts::measure), "call counts against callgrind"),
    section("arm-programs", Measure::Once(aarch64_programs::measure), "Debian's arm64 programs"),
    section("python-suite", Measure::Once(python_suite::measure), "python3.11's own tests"),
    section("programs", Measure::Once(programs::measure), "the results of real programs"),
    section("sweep", Measure::Once(sweep::host), "rewrites all of /usr/bin and /usr/lib"),
    section("sweep-arm64", Measure::Once(sweep::arm64), "the same for Debian's arm64 packages"),
    section("sweep-conda", Measure::Once(sweep::conda), "the same for conda-forge's packages"),
];

fn all_sections() -> impl Iterator<Item = &'static Section> {
    USUAL_SECTIONS.iter().chain(SLOW_SECTIONS)
}

fn usage() -> String {
    let line = |section: &Section| format!("  {:14}{}\n", section.name, section.about);
    let [usual, slow] = [USUAL_SECTIONS, SLOW_SECTIONS].map(|sections| sections.iter().map(line).collect::<String>());
    let workloads = WORKLOADS.iter().map(|workload| workload.name).collect::<Vec<_>>().join(" ");
    format!(
        "usage: bench/run [SECTION|WORKLOAD]...\n\nSections:\n{usual}\nOnly when named:\n{slow}\n\
         Workloads:\n  {workloads}\n\nThe exit status is 1 if a target is missed or a measurement fails."
    )
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_named = |name: &str| words.iter().any(|word| word == name);
    if is_named("--help") {
        println!("{}", usage());
        return ExitCode::SUCCESS;
    }
    let mut sections: Vec<_> = all_sections().filter(|section| is_named(section.name)).collect();
    let mut workloads: Vec<_> = WORKLOADS.iter().filter(|workload| is_named(workload.name)).collect();
    if sections.len() + workloads.len() != words.len() {
        eprintln!("{}", usage());
        return ExitCode::from(2);
    }
    if sections.is_empty() {
        let applies = |section: &&Section| words.is_empty() || matches!(section.measure, Measure::EachWorkload(_));
        sections.extend(USUAL_SECTIONS.iter().filter(applies));
    }
    if workloads.is_empty() {
        workloads.extend(WORKLOADS);
    }

    let mut table = Table::start();
    for section in sections {
        match section.measure {
            Measure::Once(measure) => table.extend(attempt(&format!("`bench/run {}`", section.name), measure)),
            Measure::EachWorkload(measure) => {
                for &workload in &workloads {
                    table.extend(attempt_workload(section, workload, measure));
                }
            }
        }
    }
    if table.all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn attempt_workload(section: &Section, workload: &Workload, measure: fn(&Installed) -> Vec<Row>) -> Vec<Row> {
    let command = format!("`bench/run {} {}`", section.name, workload.name);
    attempt(&command, |sandbox| measure(&Installed::new(sandbox, workload)))
}

fn instr() -> std::path::PathBuf {
    std::env::current_exe().expect("this program has a path").with_file_name("instr")
}

/// A failed step panics and prints why. It costs its own rows, not the rest of a long run.
fn attempt(what: &str, measure: impl FnOnce(&Sandbox) -> Vec<Row>) -> Vec<Row> {
    let sandbox = Sandbox::new(instr(), Arch::HOST);
    catch_unwind(AssertUnwindSafe(|| measure(&sandbox)))
        .unwrap_or_else(|_| vec![Row::new(what, "failed").target("completes", false)])
}
