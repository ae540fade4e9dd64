//! The cost that measuring adds to one call.

use instr_testkit::{Run, Sandbox};

use crate::statistics::median;
use crate::table::Row;

pub const SOURCE: &str = "bench/calls.c";
const REPEATS: usize = 3;
/// Calls in a round. A multiple of every depth and number of callees.
pub const CALLS: u64 = 1 << 21;
/// Fewer, since uftrace writes 32 bytes a call.
const UFTRACE_CALLS: u64 = 1 << 18;
/// How much dearer a call may get in a larger shape, for noise and caches, and still count as not growing.
const GROWTH_ALLOWED: f64 = 1.25;

/// The fixture's first two arguments.
type Shape = (&'static str, u32);
pub const ONE_THREAD: Shape = ("threads", 1);

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    sandbox.compile_and_rewrite(SOURCE, &[]);
    let clock = nanoseconds(&|| sandbox.program("app"), ("clock", 1), CALLS);
    let timed_run = || sandbox.program("app.inst").env("INSTR_THROTTLE", "off");
    let timed = added(sandbox, &timed_run, ONE_THREAD, CALLS);
    let throttled = added(sandbox, &|| sandbox.program("app.inst"), ONE_THREAD, CALLS);
    let traced = added(sandbox, &|| timed_run().env("INSTR_TRACE", "1"), ONE_THREAD, UFTRACE_CALLS);
    let (xray, uftrace) = (xray(sandbox), uftrace(sandbox));

    let against_clock = |what: &str, cost: f64, limit: f64| {
        Row::new(what, format!("{cost:.1} ns, {:.2} × the clock reads", cost / clock))
            .target(format!("at most {limit} ×"), cost <= limit * clock)
    };
    let mut rows = vec![
        against_clock("Added to a timed call, `INSTR_THROTTLE=off`", timed, 1.25)
            .peer(format!("two `rdtsc` {clock:.1} ns; XRay {xray:.0} ns; uftrace {uftrace:.0} ns")),
        against_clock("Added to a hot, short call by default", throttled, 0.1),
        Row::new("Added to a timed call in a trace", format!("{traced:.1} ns"))
            .peer(format!("uftrace {uftrace:.0} ns")),
    ];
    for (what, kind, few, many) in
        [("threads", "threads", 1, 16), ("levels of recursion", "depth", 8, 4096), ("callees", "callees", 2, 1024)]
    {
        let [small, large] = [few, many].map(|parameter| added(sandbox, &timed_run, (kind, parameter), CALLS));
        let row = Row::new(format!("Added to a timed call with {many} {what}"), format!("{large:.1} ns"));
        let target = format!("at most {GROWTH_ALLOWED} × that");
        rows.push(row.peer(format!("{small:.1} ns with {few}")).target(target, large <= GROWTH_ALLOWED * small));
    }
    rows
}

fn nanoseconds(command: &dyn Fn() -> Run, (kind, parameter): Shape, calls: u64) -> f64 {
    let arguments = [kind.to_owned(), parameter.to_string(), calls.to_string()];
    median((0..REPEATS).map(|_| command().args(&arguments).succeeds().json()))
}

pub fn added(sandbox: &Sandbox, command: &dyn Fn() -> Run, shape: Shape, calls: u64) -> f64 {
    nanoseconds(command, shape, calls) - nanoseconds(&|| sandbox.program("app"), shape, calls)
}

/// The fixture fails unless profiling mode really starts.
fn xray(sandbox: &Sandbox) -> f64 {
    let flags = ["-O2", "-DXRAY", "-fxray-instrument", "-fxray-instruction-threshold=1", "-fxray-modes=xray-profiling"];
    sandbox.compile_with("clang-19", SOURCE, "app.xray", &[&flags[..], &["-pthread", "-lstdc++"]].concat());
    added(sandbox, &|| sandbox.program("app.xray"), ONE_THREAD, CALLS)
}

/// Patches the original at run time, which is uftrace's way of measuring without recompiling.
fn uftrace(sandbox: &Sandbox) -> f64 {
    let record = || sandbox.launched(&["uftrace", "record", "--no-libcall", "--no-event", "-P", "leaf"], "app");
    let cost = added(sandbox, &record, ONE_THREAD, UFTRACE_CALLS);
    let report = sandbox.tool("uftrace").args(["report", "--no-pager"]).succeeds();
    assert!(report.stdout.contains("leaf"), "uftrace did not patch the function: {report}");
    cost
}
