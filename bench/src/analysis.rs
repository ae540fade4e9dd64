//! The speed of `instr analyze` on a long trace.

use instr_profile::Profile;
use instr_testkit::{Mpi, Sandbox};

use crate::statistics::median_seconds;
use crate::table::Row;

/// Enough for 10 million events.
const STEPS: u64 = 360_000;

/// The whole command is timed, with reading the run.
pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "bench/steps.c", "app", &["-O2", "-g"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let [(few, short), (many, long)] = [STEPS / 10, STEPS].map(|steps| {
        let steps = steps.to_string();
        let tracing =
            [("INSTR_TRACE", "1"), ("INSTR_TRACE_MB", "512"), ("INSTR_THROTTLE", "off"), ("INSTR_OUT", &steps)];
        Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").arg(&steps).envs(&tracing).succeeds();
        let run = instr_profile::locate(&sandbox.path(&steps)).expect("the job left a run");
        let timelines = Profile::read(&run.folder).expect("the run is readable").timelines;
        let events: usize = timelines.iter().map(|timeline| timeline.events().count()).sum();
        let [seconds] = median_seconds(3, [&|| sandbox.instr(&["analyze", &steps])]);
        (events as f64 / 1e6, seconds)
    });
    let growth = (long / many) / (short / few);
    vec![
        Row::new(format!("`instr analyze`, {many:.1} million events"), format!("{long:.2} s"))
            .target("10 million in under 10 s", many >= 10.0 && long < 10.0),
        Row::new("The same, time for each event", format!("{growth:.2} x that of a tenth of the events"))
            .peer(format!("{short:.2} s for {few:.1} million"))
            .target("linear: at most 1.2 x", growth <= 1.2),
    ]
}
