//! `INSTR_EVENTS` gives known answers, harms no program, and says why when it cannot count.

use instr_testkit::{Amount, Outcome, Report, Sandbox};
use serde_json::Value;

tests![
    each_thread_counts_its_own_faults_and_watchpoints,
    a_child_counts_for_itself,
    recursion_counts_once,
    functions_beside_a_throttled_one_stay_exact,
    throttled_functions_get_their_own_counts,
    cpu_time_and_switches_need_no_perf_events,
    a_time_window_divides_the_counts,
    ended_threads_hold_nothing,
    a_program_keeps_every_descriptor,
    a_reused_descriptor_is_left_alone,
    a_program_may_disable_its_perf_events,
    awkward_programs_behave_as_before,
    an_event_that_cannot_be_counted_is_null_and_explained,
    the_list_agrees_with_perf,
    run_takes_events,
];

const FAULTS: &str = "Page-Faults";
/// The same event through sysfs, which only a descriptor can read.
const FAULTS_BY_READ: &str = "software/config=2/";
const MINOR_FAULTS_BY_READ: &str = "software/config=5/";
const STORES: &str = "mem:0x20000000/8:w";
const ALL: [&str; 4] = [FAULTS, FAULTS_BY_READ, MINOR_FAULTS_BY_READ, STORES];

fn build(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("events/known.c", &["-no-pie", "-Wl,--section-start=.watched=0x20000000"]);
}

fn count(sandbox: &Sandbox, launcher: &[&str], events: &[&str], case: &str) -> (Outcome, Report) {
    let outcome = sandbox.launched(launcher, "app.inst").arg(case).env("INSTR_EVENTS", events.join(",")).succeeds();
    (outcome, sandbox.report("."))
}

#[track_caller]
fn amount(report: &Report, function: &str, event: &str) -> Amount {
    report.function(function).events[event].unwrap_or_else(|| panic!("{event} was not counted"))
}

/// Checks `touch` and `store`, which fault and write as often as each other.
#[track_caller]
fn assert_exactly(report: &Report, events: &[&str], times: u64) {
    for &event in events {
        let (doer, bystander) = if event == STORES { ("store", "touch") } else { ("touch", "store") };
        assert_eq!(amount(report, doer, event), Amount { inclusive: times, own: times, estimated: false }, "{event}");
        assert_eq!(report.path(&["worker", doer]).events[event].map(|amount| amount.own), Some(times), "{event}");
        // The first store to the watched variable may fault.
        assert!(amount(report, bystander, event).own <= report.processes.len() as u64 * 4, "{event}");
    }
}

fn each_thread_counts_its_own_faults_and_watchpoints(sandbox: &Sandbox) {
    build(sandbox);
    let (outcome, report) = count(sandbox, &[], &ALL, "threads");
    assert_eq!(outcome.stderr, "");
    assert_exactly(&report, &ALL, 1000);
    assert_eq!(amount(&report, "worker", STORES), Amount { inclusive: 1000, own: 0, estimated: false });
    let of_thread = |thread| {
        let report: Report = sandbox.instr(&["report", ".", "--thread", thread]).json();
        amount(&report, "touch", FAULTS).own
    };
    let mut faults = ["1", "2", "3", "4"].map(of_thread);
    faults.sort_unstable();
    assert_eq!(faults, [100, 200, 300, 400]);
}

fn a_child_counts_for_itself(sandbox: &Sandbox) {
    build(sandbox);
    let (_, report) = count(sandbox, &[], &ALL, "children");
    assert_eq!(report.processes.len(), 2);
    assert_exactly(&report, &ALL, 357);
    // Had the child of `vfork` taken part, its parent's faults would have been counted twice.
    assert!(amount(&report, "main", FAULTS).inclusive < 357 + 150, "{report:#?}");
}

fn recursion_counts_once(sandbox: &Sandbox) {
    build(sandbox);
    let (_, report) = count(sandbox, &[], &[STORES], "recursion");
    assert_eq!(amount(&report, "ping", STORES), Amount { inclusive: 32, own: 22, estimated: false });
    assert_eq!(amount(&report, "pong", STORES), Amount { inclusive: 30, own: 10, estimated: false });
}

fn functions_beside_a_throttled_one_stay_exact(sandbox: &Sandbox) {
    build(sandbox);
    let (_, report) = count(sandbox, &[], &[FAULTS, STORES], "hot");
    assert_eq!(report.calls("idle"), 20_000_000);
    assert!(amount(&report, "idle", FAULTS).estimated);
    assert_exactly(&report, &[FAULTS, STORES], 20_000);
}

fn throttled_functions_get_their_own_counts(sandbox: &Sandbox) {
    build(sandbox);
    let (_, report) = count(sandbox, &[], &[FAULTS, STORES], "mixed");
    assert!(report.function("touch").estimated && report.function("idle").estimated);
    let known = [
        ("touch", FAULTS, 20_000),
        ("idle", FAULTS, 0),
        ("store", STORES, 20_000),
        ("mixed", STORES, 20_000),
        ("idle", STORES, 0),
    ];
    for (function, event, expected) in known {
        let found = amount(&report, function, event);
        assert!(found.own.abs_diff(expected) <= 400, "{function} has {found:?} of {event}, not {expected}");
    }
}

fn cpu_time_and_switches_need_no_perf_events(sandbox: &Sandbox) {
    build(sandbox);
    let (outcome, report) = count(sandbox, &[&sandbox.perf_denier()], &["task-clock", "cs"], "clocks");
    assert_eq!(outcome.stderr, "");
    let milliseconds = |function| amount(&report, function, "task-clock").inclusive / 1_000_000;
    assert!((49..80).contains(&milliseconds("spin")) && milliseconds("nap") < 20, "{report:#?}");
    assert!(amount(&report, "nap", "cs").inclusive >= 10);
}

fn a_time_window_divides_the_counts(sandbox: &Sandbox) {
    build(sandbox);
    let (outcome, report) = count(sandbox, &["env", "INSTR_WINDOW=1-1.2"], &["task-clock", STORES], "window");
    assert_eq!(outcome.stderr, "");
    let (function, cpu) = (report.function("busy"), amount(&report, "busy", "task-clock"));
    assert!(cpu.estimated && (1_000_000..=function.self_ns * 11 / 10).contains(&cpu.own), "{function:#?}");
    assert_eq!(amount(&report, "busy", STORES).own, 0);
}

fn ended_threads_hold_nothing(sandbox: &Sandbox) {
    build(sandbox);
    let launcher = ["env", "INSTR_THROTTLE=off"];
    // What is left is the main thread's: one descriptor for the group of two, and a mapping for each perf event.
    assert_eq!(count(sandbox, &launcher, &ALL, "churn").0.json::<[u32; 2]>(), [1, 3]);
    assert_eq!(count(sandbox, &launcher, &[FAULTS, STORES], "churn").0.json::<[u32; 2]>(), [0, 1]);
}

fn a_program_keeps_every_descriptor(sandbox: &Sandbox) {
    build(sandbox);
    let with_room = ["prlimit", "--nofile=64:128"];
    let original = sandbox.launched(&with_room, "app").arg("hoard").succeeds();
    let (outcome, report) = count(sandbox, &with_room, &ALL, "hoard");
    outcome.expect_same_as(&original);
    assert_exactly(&report, &ALL, 40);

    let (outcome, report) = count(sandbox, &["prlimit", "--nofile=64:64"], &ALL, "hoard");
    outcome.expect_one_complaint_more_than(&original);
    assert_exactly(&report, &[FAULTS, STORES], 40);
    assert_eq!(report.function("touch").events[FAULTS_BY_READ], None);
}

fn a_reused_descriptor_is_left_alone(sandbox: &Sandbox) {
    build(sandbox);
    let launcher = ["prlimit", "--nofile=300:400"];
    let original = sandbox.launched(&launcher, "app").arg("reuse").succeeds();
    let (outcome, report) = count(sandbox, &launcher, &ALL, "reuse");
    assert_eq!(outcome.stdout, original.stdout);
    assert_exactly(&report, &[FAULTS, STORES], 40);
    assert!(report.function("touch").events[FAULTS_BY_READ].is_none_or(|amount| amount.estimated));
}

fn a_program_may_disable_its_perf_events(sandbox: &Sandbox) {
    build(sandbox);
    let (_, report) = count(sandbox, &[], &ALL, "disable");
    assert_exactly(&report, &ALL, 80);
    let (_, report) = count(sandbox, &[], &[], "disable_hot");
    for function in ["after_once", "after_often"] {
        // With no samples, all its time would be its caller's.
        assert!(report.function(function).self_ns > report.function("disable").inclusive_ns / 50, "{report:#?}");
    }
}

fn awkward_programs_behave_as_before(sandbox: &Sandbox) {
    let programs = "abi_args ambient_state close_fds fork_exec ifunc many_threads migrating_fibers raw_fork \
                    signal_escape small_stacks spawning timer_signals";
    let programs = Vec::from_iter(programs.split(' '));
    for program in &programs {
        sandbox.compile(format!("programs/{program}.c"), program, &["-O2", "-pthread", "-lm"]);
        sandbox.rewrite(program, &format!("{program}.inst"), &[]);
    }
    // One command runs them all, since each command may have to boot a machine.
    let [original, counted] = ["", ".inst"].map(|suffix| {
        let script = format!("for program; do \"$0/$program{suffix}\"; echo $program $?; done");
        let run = sandbox.launched(&["sh", "-c", &script], ".").args(&programs);
        run.env("INSTR_EVENTS", format!("task-clock,cs,{STORES}")).succeeds()
    });
    counted.expect_same_as(&original);
}

fn an_event_that_cannot_be_counted_is_null_and_explained(sandbox: &Sandbox) {
    build(sandbox);
    let original = sandbox.program("app").arg("threads").succeeds();
    let (outcome, report) =
        count(sandbox, &[&sandbox.perf_denier()], &["PAPI_TOT_INS", "page-falts", FAULTS], "threads");
    let table = sandbox.instr(&["report"]).succeeds().stdout;
    for text in [&outcome.expect_one_complaint_more_than(&original).stderr, &table] {
        assert!(text.contains("seccomp") && text.contains("the nearest known one is page-faults"), "{text}");
    }
    let events = &report.function("touch").events;
    assert_eq!((events["PAPI_TOT_INS"], events["page-falts"]), (None, None));
    assert_exactly(&report, &[FAULTS], 1000);
}

/// Where there is a PMU, this also checks the user-space read against `perf stat`.
fn the_list_agrees_with_perf(sandbox: &Sandbox) {
    build(sandbox);
    let listing: Value = sandbox.instr(&["events"]).json();
    let entry = |name: &str| listing["events"].as_array().unwrap().iter().find(|event| event["name"] == name).unwrap();
    assert_eq!(entry("page-faults")["available"], true);
    let perf = ["perf", "stat", "-x,", "-e", "instructions:u"];
    let by_perf = sandbox.launched(&perf, "app").arg("instructions").run().stderr;
    let by_perf: Vec<u64> = by_perf.lines().filter_map(|line| line.split(',').next()?.parse().ok()).collect();
    assert_eq!(entry("PAPI_TOT_INS")["available"], !by_perf.is_empty());
    assert_eq!(entry("PAPI_TOT_INS")["reason"].is_null(), !by_perf.is_empty());
    sandbox.instr(&["events", "cs,PAPI_TOT_INS"]).run().expect_status(by_perf.is_empty().into());
    let ours = count(sandbox, &[], &["PAPI_TOT_INS"], "instructions").1.function("main").events["PAPI_TOT_INS"];
    match by_perf[..] {
        [] => assert_eq!(ours, None),
        [expected] => assert!(ours.unwrap().inclusive.abs_diff(expected) < expected / 100, "{ours:?}, not {expected}"),
        // For a hybrid processor, perf scales each kind of core's count up to the whole run.
        _ => assert!(ours.unwrap().inclusive > 0),
    }
}

fn run_takes_events(sandbox: &Sandbox) {
    build(sandbox);
    let arguments = ["--tree", "--format", "json", "--events", FAULTS, "--events", STORES, "--", "./app", "threads"];
    assert_exactly(&sandbox.instr_launching("run", "").args(arguments).succeeds().json(), &[FAULTS, STORES], 1000);
}
