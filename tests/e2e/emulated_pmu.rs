//! Hardware counters on a whole emulated aarch64 machine, whose PMU counts instructions exactly.

use instr_testkit::{Report, Sandbox};

tests![read_in_user_space, read_by_system_call, multiplexed_in_user_space, multiplexed_by_system_call];

const LOOPS: [(&str, u64); 3] = [("in_main", 200_000_000), ("in_thread", 100_000_000), ("in_child", 150_000_000)];
/// They take more than the six counters that the machine has.
const TOO_MANY: &str = "PAPI_TOT_INS,r8,r23,r24,r3c,stalled-cycles-frontend,stalled-cycles-backend,PAPI_RES_STL,\
                        cpu-migrations,armv8_pmuv3/inst_retired/";

/// Returns how many descriptors the runtime held, and the report.
fn boot(sandbox: &Sandbox, user_access: bool, events: &str) -> (u32, Report) {
    sandbox.compile_and_rewrite("events/loops.c", &["-static"]);
    let access = format!("sysctl.kernel.perf_user_access={}", u8::from(user_access));
    let settings = [("ARM64_SETTINGS", &*access), ("INSTR_THROTTLE", "off"), ("INSTR_EVENTS", events)];
    let run = sandbox.program("app.inst").envs(&settings).succeeds();
    assert_eq!(run.stderr, "");
    let descriptors = run.stdout.lines().find_map(|line| line.strip_prefix("descriptors ")?.trim().parse().ok());
    (descriptors.expect("the program's line"), sandbox.report("."))
}

#[track_caller]
fn assert_within(percent: u64, report: &Report, event: &str, (function, expected): (&str, u64), estimated: bool) {
    let amount = report.function(function).events[event].expect("a count");
    println!("{function}: {event} is {} for {expected}", amount.own);
    assert!(amount.own.abs_diff(expected) * 100 <= expected * percent, "{function}: {amount:?}, not {expected}");
    assert_eq!(amount.estimated, estimated, "{function}");
}

/// The emulated processor takes one cycle for each instruction.
fn verify_exact(sandbox: &Sandbox, user_access: bool) {
    let (descriptors, report) = boot(sandbox, user_access, "PAPI_TOT_INS,PAPI_TOT_CYC");
    assert_eq!(descriptors == 0, user_access, "only the system call needs a descriptor");
    for known in LOOPS.into_iter().chain([("short_loop", 4_000_000)]) {
        assert_within(1, &report, "PAPI_TOT_INS", known, false);
    }
    assert_within(1, &report, "PAPI_TOT_CYC", LOOPS[0], false);
}

fn verify_scaled(sandbox: &Sandbox, user_access: bool) {
    let (_, report) = boot(sandbox, user_access, TOO_MANY);
    for event in ["PAPI_TOT_INS", "r8", "armv8_pmuv3/inst_retired/"] {
        LOOPS.into_iter().for_each(|known| assert_within(5, &report, event, known, true));
    }
}

fn read_in_user_space(sandbox: &Sandbox) {
    verify_exact(sandbox, true);
}

fn read_by_system_call(sandbox: &Sandbox) {
    verify_exact(sandbox, false);
}

fn multiplexed_in_user_space(sandbox: &Sandbox) {
    verify_scaled(sandbox, true);
}

fn multiplexed_by_system_call(sandbox: &Sandbox) {
    verify_scaled(sandbox, false);
}
