//! Time lands on the right function and path when only some calls are timed, with perf events and without.

use instr_testkit::{Report, Sandbox};
use serde::Deserialize;

tests![
    short_then_slow,
    short_then_slow_without_perf,
    cheap_and_dear_callers,
    cheap_and_dear_callers_without_perf,
    every_64th_call_long,
    every_64th_call_long_without_perf,
    blocking_call_among_fast_ones,
    blocking_call_among_fast_ones_without_perf,
    wrapper_of_a_rare_long_callee,
    wrapper_of_a_rare_long_callee_without_perf,
    only_throttled_functions_are_marked_as_estimates,
    under_a_large_frame,
    under_a_large_frame_of_two_callers,
    asleep_behind_a_pointer,
    a_phase_keeps_its_own_calls_of_a_hot_function,
    in_an_import_with_deep_frames,
    in_a_callback_from_a_hot_import,
    asleep_in_a_hot_import,
    asleep_in_a_hot_buffered_read,
    asleep_in_a_hot_lock,
    asleep_in_a_hot_lock_that_a_timed_call_jumps_to,
    in_the_kernel_where_samples_cannot_see_it,
    the_callers_of_a_call_that_is_always_timed_are_timed,
    in_an_import_that_a_pointer_and_a_jump_reach,
    after_a_jump_that_unmeasured_code_catches,
    after_a_jump_that_a_library_catches,
    after_a_throttled_jump_that_a_library_catches,
    after_an_exception_that_a_library_catches,
    after_early_returns_by_a_throttled_jump,
    on_a_fiber_that_a_throttled_jump_reaches,
    on_a_fiber_that_is_carved_from_the_stack,
    threads_on_both_sides_of_a_fork_without_perf,
];

/// As a share of the run. Wide enough for a loaded machine; blaming the wrong function is off by about a half.
const MARGIN: f64 = 0.2;

/// A pattern in `fixtures/accuracy/hard_cases.c`.
struct Case {
    argument: &'static str,
    /// The path that holds the long calls. Its last function has their self time.
    long_calls: &'static [&'static str],
    hot_function: &'static str,
    hot_calls: u64,
}

const SHORT_THEN_SLOW: Case = Case {
    argument: "short_then_slow",
    long_calls: &["short_then_slow", "work"],
    hot_function: "work",
    hot_calls: 1_000_020,
};
const CHEAP_AND_DEAR: Case = Case {
    argument: "cheap_and_dear",
    long_calls: &["dear_caller", "work"],
    hot_function: "work",
    hot_calls: 1_000_020,
};
const EVERY_64TH: Case =
    Case { argument: "every_64th", long_calls: &["every_64th", "work"], hot_function: "work", hot_calls: 640_000 };
const BLOCKING: Case = Case {
    argument: "blocking",
    long_calls: &["blocking", "fetch", "nanosleep"],
    hot_function: "fetch",
    hot_calls: 1_000_020,
};
const RARE_CALLEE: Case = Case {
    argument: "rare_callee",
    long_calls: &["rare_callee", "wrapper", "refill"],
    hot_function: "wrapper",
    hot_calls: 1_000_020,
};

/// What the program timed for itself, in the same run.
#[derive(Deserialize)]
struct Truth {
    long_calls_ns: u64,
    ballast_ns: u64,
    total_ns: u64,
}

fn measure(sandbox: &Sandbox, launcher: &[&str], case: &Case) -> (Truth, Report) {
    sandbox.compile_and_rewrite("accuracy/hard_cases.c", &[]);
    let outcome = sandbox.launched(launcher, "app.inst").arg(case.argument).succeeds();
    let report = sandbox.report(".");
    report.assert_consistent(outcome.wall);
    (outcome.json(), report)
}

fn verify(sandbox: &Sandbox, launcher: &[&str], case: &Case) {
    let (truth, report) = measure(sandbox, launcher, case);
    let assert_near = |what: &str, found_ns: u64, true_ns: u64| {
        let (found, expected) = (found_ns as f64 / truth.total_ns as f64, true_ns as f64 / truth.total_ns as f64);
        assert!((found - expected).abs() <= MARGIN, "{what} is {found:.2} of the run, not {expected:.2}\n{report:#?}");
    };
    assert_eq!(report.calls(case.hot_function), case.hot_calls);
    assert_near("the sum of self times", report.total_ns(), truth.total_ns);
    assert_near("ballast's self time", report.function("ballast").self_ns, truth.ballast_ns);
    assert_near("the long calls' self time", report.path(case.long_calls).self_ns, truth.long_calls_ns);
    for depth in 1..=case.long_calls.len() {
        let path = &case.long_calls[..depth];
        assert_near(&format!("the inclusive time of {path:?}"), report.path(path).inclusive_ns, truth.long_calls_ns);
    }
}

fn verify_without_perf(sandbox: &Sandbox, case: &Case) {
    verify(sandbox, &[&sandbox.perf_denier()], case);
}

fn short_then_slow(sandbox: &Sandbox) {
    verify(sandbox, &[], &SHORT_THEN_SLOW);
}

fn short_then_slow_without_perf(sandbox: &Sandbox) {
    verify_without_perf(sandbox, &SHORT_THEN_SLOW);
}

fn cheap_and_dear_callers(sandbox: &Sandbox) {
    verify(sandbox, &[], &CHEAP_AND_DEAR);
}

fn cheap_and_dear_callers_without_perf(sandbox: &Sandbox) {
    verify_without_perf(sandbox, &CHEAP_AND_DEAR);
}

fn every_64th_call_long(sandbox: &Sandbox) {
    verify(sandbox, &[], &EVERY_64TH);
}

fn every_64th_call_long_without_perf(sandbox: &Sandbox) {
    verify_without_perf(sandbox, &EVERY_64TH);
}

fn blocking_call_among_fast_ones(sandbox: &Sandbox) {
    verify(sandbox, &[], &BLOCKING);
}

fn blocking_call_among_fast_ones_without_perf(sandbox: &Sandbox) {
    verify_without_perf(sandbox, &BLOCKING);
}

fn wrapper_of_a_rare_long_callee(sandbox: &Sandbox) {
    verify(sandbox, &[], &RARE_CALLEE);
}

fn wrapper_of_a_rare_long_callee_without_perf(sandbox: &Sandbox) {
    verify_without_perf(sandbox, &RARE_CALLEE);
}

fn only_throttled_functions_are_marked_as_estimates(sandbox: &Sandbox) {
    // Its calls come at once. Spread over a run that a loaded machine draws out, they would fit in the budget.
    let (_, throttled) = measure(sandbox, &[], &SHORT_THEN_SLOW);
    assert!(throttled.function("work").estimated);
    assert!(!throttled.function("ballast").estimated);
    let (_, exact) = measure(sandbox, &["env", "INSTR_THROTTLE=off"], &RARE_CALLEE);
    assert!(exact.functions.iter().all(|function| !function.estimated), "{exact:#?}");
}

fn build_hidden(sandbox: &Sandbox, select: &[&str]) {
    let calls = format!("-DCALLS={}", sandbox.affordable(1_500_000));
    sandbox.compile("accuracy/hidden_callers.c", "app", &["-O2", "-pthread", &calls]);
    sandbox.rewrite("app", "app.inst", select);
}

/// Runs a case of `fixtures/accuracy/hidden_callers.c`, in which samples show only part of the stack.
fn hidden_case(sandbox: &Sandbox, launcher: &[&str], case: &str) -> Report {
    sandbox.launched(launcher, "app.inst").arg(case).succeeds();
    sandbox.report(".")
}

fn assert_most_time_in(sandbox: &Sandbox, select: &[&str], case: &str, path: &[&str]) {
    build_hidden(sandbox, select);
    let report = hidden_case(sandbox, &[], case);
    let share = report.path(path).self_ns as f64 / report.total_ns() as f64;
    assert!(share > 0.5, "{path:?} has {share:.2} of the time\n{report:#?}");
}

fn under_a_large_frame(sandbox: &Sandbox) {
    assert_most_time_in(sandbox, &[], "large_frame", &["main", "above_large_frame", "large_frame", "spin"]);
}

fn under_a_large_frame_of_two_callers(sandbox: &Sandbox) {
    assert_most_time_in(sandbox, &[], "large_frame_of_two", &["main", "dear_caller", "large_frame_of_two", "spin"]);
}

fn asleep_behind_a_pointer(sandbox: &Sandbox) {
    assert_most_time_in(sandbox, &[], "sleeping_pointer", &["main", "maybe_sleep"]);
}

fn a_phase_keeps_its_own_calls_of_a_hot_function(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    sandbox.program("app.inst").arg("phase").env("INSTR_UNDER", "phase").succeeds();
    assert_eq!(sandbox.report(".").calls("spin"), 1001);
}

fn in_an_import_with_deep_frames(sandbox: &Sandbox) {
    assert_most_time_in(sandbox, &[], "deep_import", &["main", "format", "snprintf"]);
}

fn in_a_callback_from_a_hot_import(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    let report = hidden_case(sandbox, &[], "callback");
    assert_eq!(report.path(&["main", "sort", "qsort", "compare"]).calls, report.calls("compare"));
}

fn in_an_import_that_a_pointer_and_a_jump_reach(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    let report = hidden_case(sandbox, &[], "jumped_import");
    assert!(report.function("strstr").self_ns > report.total_ns() / 2, "{report:#?}");
}

fn asleep_in_a_hot_import(sandbox: &Sandbox) {
    assert_most_time_in(sandbox, &[], "sleeping_import", &["main", "read_bursts", "fgetc"]);
}

fn asleep_in_a_hot_buffered_read(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    let report = hidden_case(sandbox, &[], "sleeping_reader");
    let reads = report.path(&["main", "read_lines", "read_line", "fgets"]);
    // The last sleep begins when no more than a pipe's worth of lines is unread.
    assert!(reads.calls == 600_001 && reads.self_ns > 1_000_000_000, "{report:#?}");
}

fn asleep_in_a_hot_lock(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    let report = hidden_case(sandbox, &[], "contended_lock");
    let locks = report.path(&["main", "take_often", "take", "pthread_mutex_lock"]);
    assert!(locks.self_ns > 700_000_000 && report.function("take").inclusive_ns > 700_000_000, "{report:#?}");
    assert!(report.function("pthread_mutex_lock").timed_calls < 1_000_000, "{report:#?}");
}

fn asleep_in_a_hot_lock_that_a_timed_call_jumps_to(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    for launcher in [&[][..], &[&sandbox.perf_denier()[..]]] {
        let report = hidden_case(sandbox, launcher, "contended_lock_by_a_jump");
        let lock = report.path(&["main", "take_often", "take_rarely", "pthread_mutex_lock"]);
        assert!(lock.self_ns > 700_000_000, "{}", report.outline());
    }
}

fn in_the_kernel_where_samples_cannot_see_it(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    let report = hidden_case(sandbox, &["unshare", "--user", "--map-root-user"], "flushes");
    assert!(report.function("fflush").self_ns > report.total_ns() / 2, "{report:#?}");
}

/// Otherwise each such call walks the stack to find them.
fn the_callers_of_a_call_that_is_always_timed_are_timed(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    let report = hidden_case(sandbox, &[], "nested_writes");
    assert!(report.function("nest").timed_calls > report.calls("nest") * 9 / 10, "{report:#?}");
}

fn after_a_jump_that_unmeasured_code_catches(sandbox: &Sandbox) {
    assert_most_time_in(sandbox, &["--exclude", "unmeasured_catcher"], "unseen_catch", &["main"]);
}

/// The ways of `fixtures/accuracy/catching_library.cpp` into its library, and whose time the library's work then is.
const CATCHERS: [(&str, &str); 6] = [
    ("plain", "protect"),
    ("nested", "protect"),
    ("tail", "protect"),
    ("retry", "retry"),
    ("pointer", "main"),
    ("deeper", "protect_then"),
];

/// Builds that fixture, and gives a function that reports on one run of it.
fn catching_library(sandbox: &Sandbox, throw: &str) -> impl Fn(&[&str]) -> Report {
    let source = "accuracy/catching_library.cpp";
    sandbox.compile(source, "libcatching.so", &["-O2", "-DLIBRARY", "-shared", "-fPIC"]);
    sandbox.compile_and_rewrite(source, &[throw, "-U_FORTIFY_SOURCE", "-L.", "-lcatching", "-Wl,-rpath,$ORIGIN"]);
    |arguments| {
        sandbox.program("app.inst").args(arguments).env("INSTR_OUT", arguments[0]).succeeds();
        sandbox.report(arguments[0])
    }
}

#[track_caller]
fn assert_has_most_time(report: &Report, function: &str) {
    assert!(report.function(function).self_ns > report.total_ns() / 2, "not {function}:\n{}", report.outline());
}

#[track_caller]
fn assert_right_or_estimated(report: &Report, function: &str) {
    let hottest = report.functions.iter().max_by_key(|function| function.self_ns).expect("functions");
    assert!(hottest.name == function || hottest.estimated, "not {function}:\n{}", report.outline());
}

fn after_a_jump_that_a_library_catches(sandbox: &Sandbox) {
    let run = catching_library(sandbox, "-DJUMP");
    CATCHERS.into_iter().for_each(|(way, catcher)| assert_has_most_time(&run(&[way]), catcher));
}

fn after_a_throttled_jump_that_a_library_catches(sandbox: &Sandbox) {
    let run = catching_library(sandbox, "-DJUMP");
    CATCHERS.into_iter().for_each(|(way, catcher)| assert_right_or_estimated(&run(&[way, "throttled"]), catcher));
}

fn after_an_exception_that_a_library_catches(sandbox: &Sandbox) {
    let run = catching_library(sandbox, "-UJUMP");
    let [known @ .., (deeper, catcher)] = CATCHERS;
    known.into_iter().for_each(|(way, catcher)| assert_has_most_time(&run(&[way]), catcher));
    assert_right_or_estimated(&run(&[deeper]), catcher);
}

/// Runs `fixtures/accuracy/jumps.c`, whose jumps must be counted and mostly not timed.
fn after_many_jumps(sandbox: &Sandbox, arguments: &[&str], later_jumps: u64) -> Report {
    const JUMPS: u64 = 200_000;
    sandbox.compile_and_rewrite("accuracy/jumps.c", &["-U_FORTIFY_SOURCE", &format!("-DJUMPS={JUMPS}")]);
    sandbox.program("app.inst").args(arguments).succeeds();
    let report = sandbox.report(".");
    assert_eq!(report.calls("_longjmp"), JUMPS + later_jumps);
    assert!(report.function("_longjmp").timed_calls < JUMPS / 4, "{report:#?}");
    report
}

fn after_early_returns_by_a_throttled_jump(sandbox: &Sandbox) {
    let report = after_many_jumps(sandbox, &[], 50);
    assert!(report.function("main").self_ns > report.total_ns() / 2, "{}", report.outline());
    assert_eq!(report.path(&["main", "fail_rarely"]).calls, 50);
}

fn on_a_fiber_that_a_throttled_jump_reaches(sandbox: &Sandbox) {
    let report = after_many_jumps(sandbox, &["fiber"], 101);
    assert!(report.path(&["on_fiber"]).self_ns > report.total_ns() / 2, "{}", report.outline());
    assert!(report.function("resume_fiber").inclusive_ns < report.total_ns() / 4, "{}", report.outline());
}

fn on_a_fiber_that_is_carved_from_the_stack(sandbox: &Sandbox) {
    assert_has_most_time(&after_many_jumps(sandbox, &["fiber", "carved"], 101), "on_fiber");
}

fn threads_on_both_sides_of_a_fork_without_perf(sandbox: &Sandbox) {
    build_hidden(sandbox, &[]);
    assert_eq!(hidden_case(sandbox, &[&sandbox.perf_denier()], "threads_around_fork").calls("spin"), 2_000_000);
}
