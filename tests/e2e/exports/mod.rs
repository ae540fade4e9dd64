//! Each export, read back by a reader that we did not write, agrees with `instr report`.

pub mod destinations;
pub mod diff;
pub mod page;
pub mod profiles;
pub mod traces;

use instr_testkit::{Mpi, Run, Sandbox};

const RANKS: u32 = 3;
const COUNTER: &str = "page-faults";
/// With every call timed, the inclusive times of a function and of its paths agree exactly.
const COUNTING: &[(&str, &str)] = &[("INSTR_EVENTS", COUNTER), ("INSTR_THROTTLE", "off")];
const MARKUP: &str = "</script><svg onload=alert(1)>&amp;";
const FORMULA: &str = "=cmd()";
const SEPARATORS: &str = "a;b => \"c\"";

/// Runs `exports/ring.c` on [`RANKS`] ranks, which leaves the sandbox's newest run.
fn record_ring(sandbox: &Sandbox, environment: &[(&str, &str)]) {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "exports/ring.c", "ring", &["-O1", "-g", "-pthread"]);
    for (old, new) in [("markup", MARKUP), ("formula", FORMULA), ("separators", SEPARATORS)] {
        sandbox.tool(sandbox.arch.tool("objcopy")).args(["--redefine-sym", &format!("{old}={new}"), "ring"]).succeeds();
    }
    sandbox.rewrite("ring", "ring.inst", &[]);
    Mpi::OPEN_MPI.launch(sandbox, RANKS, "ring.inst").envs(environment).succeeds();
}

fn export(sandbox: &Sandbox, format: &str, output: &str) -> Run {
    sandbox.instr(&["export", ".", "--to", format, "-o", output])
}
