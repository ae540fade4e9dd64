//! The instructions that measuring adds to one call on aarch64, counted in an emulator's trace.

use std::collections::BTreeMap;

use instr_testkit::{Arch, EACH_INSTRUCTION, Sandbox};

use crate::statistics::median;
use crate::table::Row;

/// No other loop of the run is likely to turn just so often.
const ROUNDS: usize = 2003;

pub fn measure(host: &Sandbox) -> Vec<Row> {
    let sandbox = host.for_arch(Arch::Aarch64);
    sandbox.compile("bench/rounds.c", "app", &["-O2", &format!("-DROUNDS={ROUNDS}")]);
    sandbox.rewrite("app", "app.inst", &[]);
    // The emulator has no perf events. A function that is filtered at run time takes the path that one takes which is
    // throttled where there are some.
    sandbox.write("filter", "exclude leaf\n");
    let added = |arguments, environment| {
        in_a_round(&sandbox, "app.inst", arguments, environment) - in_a_round(&sandbox, "app", arguments, &[])
    };
    let row = |what: &str, count: f64, limit: f64| {
        Row::new(format!("aarch64: instructions added to {what}"), count.to_string())
            .target(format!("at most {limit}"), count <= limit)
    };
    vec![
        row("a counted call", added(&[], &[("INSTR_THROTTLE", "off"), ("INSTR_FILTER", "filter")]), 24.0),
        row("a timed call", added(&[], &[("INSTR_THROTTLE", "off")]), 80.0),
        row("a timed call, in turn with another", added(&["in turn"], &[("INSTR_THROTTLE", "off")]) / 2.0, 80.0),
    ]
}

/// The usual number of instructions between two passes of an address that runs once in each round.
fn in_a_round(sandbox: &Sandbox, program: &str, arguments: &[&str], environment: &[(&str, &str)]) -> f64 {
    let tracing = [("QEMU_LOG", "exec,nochain"), ("QEMU_LOG_FILENAME", "trace")];
    sandbox.program(program).args(arguments).envs(EACH_INSTRUCTION).envs(&tracing).envs(environment).succeeds();
    let trace = String::from_utf8_lossy(&sandbox.read("trace")).into_owned();
    let mut passes: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    // A line reads `Trace 0: 0x7f1c [00000000/00000000004a2b10/...]`.
    for (at, address) in trace.lines().filter_map(|line| line.split('/').nth(1)).enumerate() {
        passes.entry(address).or_default().push(at);
    }
    let marks = passes.into_values().find(|marks| marks.len() == ROUNDS).expect("the loop is in the emulator's trace");
    median(marks.windows(2).map(|pair| (pair[1] - pair[0]) as f64))
}
