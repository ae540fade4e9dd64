//! The speed of `instr analyze` on a long trace.

use instr_testkit::{Mpi, Run, Sandbox};

use crate::sizes::millions_of_events;
use crate::statistics::median_seconds;
use crate::table::Row;

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "bench/steps.c", "app", &["-O2", "-g"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let tracing = [("INSTR_TRACE", "1"), ("INSTR_THROTTLE", "off")];
    speed(sandbox, 360_000, |steps| Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").arg(steps).envs(&tracing)).into()
}

/// `job` traces a number of steps, of which `steps` make 10 million events. The whole command is timed, with reading
/// the run.
pub fn speed(sandbox: &Sandbox, steps: u64, job: impl Fn(&str) -> Run) -> [Row; 2] {
    let [(few, short), (many, long)] = [steps / 10, steps].map(|steps| {
        let steps = steps.to_string();
        job(&steps).envs(&[("INSTR_TRACE_MB", "512"), ("INSTR_OUT", &steps)]).succeeds();
        let [seconds] = median_seconds(3, [&|| sandbox.instr(&["analyze", &steps])]);
        (millions_of_events(sandbox, &steps), seconds)
    });
    [
        Row::new(format!("`instr analyze` on {many:.1} million events"), format!("{long:.2} s"))
            .target("10 million in under 10 s", many >= 10.0 && long < 10.0),
        Row::new("The same, against a tenth of the events", format!("{:.1} ×", long / short))
            .peer(format!("{short:.2} s for {few:.1} million"))
            .target("at most 12 ×", long <= 12.0 * short),
    ]
}
