//! What counting two events costs.

use instr_report::units::percent;
use instr_testkit::{Installed, Sandbox};

use crate::calls::{CALLS, ONE_THREAD, SOURCE, added};
use crate::slowdown::{limit, measured_slowdown};
use crate::table::Row;

const HARDWARE: &str = "PAPI_TOT_INS,PAPI_TOT_CYC";
const SOFTWARE: &str = "page-faults,task-clock";
/// What two events may add to the slowdown that is allowed without them.
const ALLOWANCE: f64 = 0.02;

fn two_events(sandbox: &Sandbox) -> &'static str {
    if sandbox.instr(&["events", HARDWARE]).run().status == 0 { HARDWARE } else { SOFTWARE }
}

pub fn calls(sandbox: &Sandbox) -> Vec<Row> {
    sandbox.compile_and_rewrite(SOURCE, &[]);
    let events = two_events(sandbox);
    let cost = |what, throttle, calls| {
        let run = || sandbox.program("app.inst").envs(&[("INSTR_EVENTS", events), ("INSTR_THROTTLE", throttle)]);
        Row::new(
            format!("Added to {what} with `{events}`"),
            format!("{:.1} ns", added(sandbox, &run, ONE_THREAD, calls)),
        )
    };
    vec![cost("a timed call", "off", CALLS / 32), cost("a hot, short call", "on", CALLS)]
}

pub fn slowdown(installed: &Installed) -> Vec<Row> {
    let (events, limit) = (two_events(installed.sandbox), limit(installed) + ALLOWANCE);
    let [with, without] = [&[("INSTR_EVENTS", events)][..], &[]].map(|settings| measured_slowdown(installed, settings));
    let row = Row::new(format!("Slowdown of `{}` with `{events}`", installed.workload.name), percent(with));
    vec![row.peer(format!("{} without", percent(without))).target(format!("at most {}", percent(limit)), with <= limit)]
}
