//! `instr compare`. Most programs here are scripts, which can be made slow, noisy or wrong at will.

use std::collections::BTreeMap;

use instr_testkit::{LOCAL_MPI, Outcome, Sandbox};
use serde_json::Value;

tests![a_rewritten_program_agrees_and_leaves_nothing_behind];

tests![WITH_SCRIPTS:
    runs_take_turns_after_a_warm_up,
    a_slower_program_gets_a_ratio_above_one,
    scattered_times_are_within_noise,
    timings_and_the_programs_name_are_not_a_change,
    a_changed_result_among_timings_is_shown,
    a_changed_exit_status_is_shown,
    every_run_reads_the_same_input,
    a_pipe_that_never_ends_is_no_obstacle,
    open_mpi_is_told_to_pass_on_the_profile_folder,
    mpirun_starts_both_programs,
    a_signal_ends_the_run_and_removes_its_profile,
    csv_has_the_fields_of_json,
    mistakes_are_named,
];

/// Stands in for the runtime.
const WRITE_PROFILE: &str = r#"mkdir -p "${INSTR_OUT:-.}/instr-b-$$""#;

/// Writes `a`, the original, and `b`, the rewritten program.
fn scripts(sandbox: &Sandbox, original: &str, instrumented: &str) {
    sandbox.write_executable("a", format!("#!/bin/sh\n{original}\n"));
    sandbox.write_executable("b", format!("#!/bin/sh\n{WRITE_PROFILE}\n{instrumented}\n"));
}

fn compare(sandbox: &Sandbox, options: &[&str]) -> Outcome {
    sandbox.instr(&["compare", "a", "b", "--runs", "3"]).args(options).envs(LOCAL_MPI).run()
}

/// Runs a shell command in which `$0` is `instr`.
fn shell(sandbox: &Sandbox, command: &str) -> Outcome {
    sandbox.tool("sh").args(["-c", command, env!("CARGO_BIN_EXE_instr")]).succeeds()
}

fn a_rewritten_program_agrees_and_leaves_nothing_behind(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("run_folders/stages.c", &[]);
    let before = sandbox.entries(".");
    let outcome =
        sandbox.instr_launching("compare", "").args(["app", "app.inst", "--runs", "2", "--format", "json"]).succeeds();
    assert_eq!(outcome.json::<Value>()["same_output"], true);
    assert_eq!(outcome.stderr, "");
    assert_eq!(sandbox.entries("."), before);
}

fn runs_take_turns_after_a_warm_up(sandbox: &Sandbox) {
    scripts(sandbox, r#"printf "a$1" >>log"#, r#"printf "b$1" >>log"#);
    assert_eq!(compare(sandbox, &["--", " "]).expect_status(0).stderr, "");
    assert_eq!(sandbox.read("log"), b"a b b a a b b a ");
    assert_eq!(sandbox.entries("."), ["a", "b", "log"]);
}

fn a_slower_program_gets_a_ratio_above_one(sandbox: &Sandbox) {
    scripts(sandbox, "sleep 0.1", "sleep 0.5");
    let results: Value = sandbox.instr(&["compare", "a", "b", "--runs", "5"]).json();
    let [low, ratio, high, seconds, cpu] = ["ratio_low", "ratio", "ratio_high", "instrumented_s", "instrumented_cpu_s"]
        .map(|key| results[key].as_f64().unwrap());
    assert!(1.0 < low && low < ratio && ratio < high && seconds >= 0.5 && cpu < 0.4, "{results}");
}

fn scattered_times_are_within_noise(sandbox: &Sandbox) {
    // The programs share one switch, and whichever goes first in a round is the slow one.
    let script = "rm switch 2>/dev/null || { touch switch; sleep 0.2; }";
    scripts(sandbox, script, script);
    let outcome = compare(sandbox, &[]).expect_status(0);
    assert!(outcome.stdout.contains("within noise") && outcome.stdout.contains("identical"), "{outcome}");
}

fn timings_and_the_programs_name_are_not_a_change(sandbox: &Sandbox) {
    let script = r#"echo "$0: sum 42 at $(date +%N)""#;
    scripts(sandbox, script, script);
    let results: Value = compare(sandbox, &["--format", "json"]).expect_status(0).json();
    assert!(results["same_output"] == true && results["output"] == "varies", "{results}");
}

fn a_changed_result_among_timings_is_shown(sandbox: &Sandbox) {
    scripts(sandbox, "date +%N; echo sum 42", "date +%N; echo sum 43");
    let outcome = compare(sandbox, &["--format", "json"]).expect_status(1);
    assert_eq!(outcome.json::<Value>()["same_output"], false);
    assert!(outcome.stderr.contains("sum 42") && outcome.stderr.contains("sum 43"), "{outcome}");
}

fn a_changed_exit_status_is_shown(sandbox: &Sandbox) {
    scripts(sandbox, "", "kill -SEGV $$");
    let outcome = compare(sandbox, &[]).expect_status(1);
    assert!(outcome.stdout.contains("exit status 0, the rewritten program with SIGSEGV"), "{outcome}");
}

fn every_run_reads_the_same_input(sandbox: &Sandbox) {
    scripts(sandbox, "wc -l >>log", "wc -l >>log");
    shell(sandbox, r#"seq 100000 | tee input | "$0" compare a b --runs 1 && "$0" compare a b --runs 1 <input"#);
    assert_eq!(sandbox.read("log"), b"100000\n".repeat(8));
}

fn a_pipe_that_never_ends_is_no_obstacle(sandbox: &Sandbox) {
    scripts(sandbox, "head -n $1", "head -n $1");
    let outcome = shell(sandbox, r#"yes | "$0" compare a b -- 3 && mkfifo silent && "$0" compare a b -- 0 <>silent"#);
    assert_eq!(outcome.stdout.matches("identical").count(), 2, "{outcome}");
}

fn open_mpi_is_told_to_pass_on_the_profile_folder(sandbox: &Sandbox) {
    scripts(sandbox, "", "");
    sandbox.write_executable("orterun", "#!/bin/sh\n[ \"$1 $2\" = '-x INSTR_OUT' ] && shift 2 && exec \"$@\"\n");
    assert_eq!(compare(sandbox, &["--launcher", "./orterun"]).expect_status(0).stderr, "");
    assert_eq!(sandbox.entries("."), ["a", "b", "orterun"]);
}

fn mpirun_starts_both_programs(sandbox: &Sandbox) {
    let script = "echo rank $OMPI_COMM_WORLD_RANK | tee -a log";
    scripts(sandbox, script, script);
    compare(sandbox, &["--launcher", "mpirun.openmpi --oversubscribe -n 2"]).expect_status(0);
    assert_eq!(sandbox.read("log").len(), 8 * "rank 0\nrank 1\n".len());
}

fn a_signal_ends_the_run_and_removes_its_profile(sandbox: &Sandbox) {
    scripts(sandbox, "", "kill -TERM $PPID; exec sleep 1000");
    compare(sandbox, &[]).expect_status(-15);
    assert_eq!(sandbox.entries("."), ["a", "b"]);
}

fn csv_has_the_fields_of_json(sandbox: &Sandbox) {
    scripts(sandbox, "", "");
    let json: BTreeMap<String, Value> = compare(sandbox, &["--format", "json"]).json();
    let csv = compare(sandbox, &["--format", "csv"]).stdout;
    let rows: Vec<_> = csv.lines().map(|line| line.split(',')).collect();
    let cells: BTreeMap<_, _> = rows[0].clone().zip(rows[1].clone()).collect();
    assert!(cells.keys().eq(json.keys()), "{csv}");
    assert_eq!([cells["runs"], cells["output"]], ["3", "same"]);
}

fn mistakes_are_named(sandbox: &Sandbox) {
    scripts(sandbox, "echo no input file >&2; exit 3", "echo no input file >&2; exit 3");
    sandbox.write("data", "");
    let cases: [(&[&str], i32, &str); 7] = [
        (&["a", "missing"], 1, "missing is not in PATH"),
        (&["a", "data"], 1, "chmod +x"),
        (&["a", "b", "--launcher", "no-such-launcher -n 2"], 1, "no-such-launcher is not in PATH"),
        (&["a", "b", "--launcher", "'open"], 2, "quote"),
        (&["a", "b", "--runs", "0"], 2, "--runs"),
        (&["a", "b"], 0, "exit status 3; its last output was:\n  no input file"),
        (&["b", "a"], 0, "give the original first"),
    ];
    for (arguments, status, message) in cases {
        let outcome = sandbox.instr(&["compare"]).args(arguments).run().expect_status(status);
        assert!(outcome.stderr.contains(message), "{outcome}");
    }
    assert_eq!(sandbox.entries("."), ["a", "b", "data"]);
}
