//! What the commands print, and how `instr run` treats its program.

use std::os::unix::fs::symlink;

use instr_testkit::{LOCAL_MPI, Report, Run, Sandbox};

tests![
    run_reports_and_leaves_only_the_profile,
    run_looks_in_path_and_keeps_the_programs_identity,
    run_passes_on_the_status_and_reports_after_a_crash,
    run_passes_on_a_signal_and_still_reports,
    run_reports_its_own_run_among_others,
    run_gathers_the_ranks_of_a_launcher,
    run_fails_before_starting_what_it_cannot_finish,
    the_advised_library_command_works_as_printed,
    report_narrows_to_one_thread,
    tables_fit_a_terminal,
    a_closed_pipe_ends_quietly,
    every_csv_is_rectangular,
    the_filter_from_score_removes_the_costly_function,
    completions_name_the_options,
    man_pages_cover_every_command,
];

fn build(sandbox: &Sandbox) {
    sandbox.compile("commands/actor.c", "app", &["-O2", "-g", "-pthread"]);
}

fn instr_run(sandbox: &Sandbox, arguments: &[&str]) -> Run {
    sandbox.instr_launching("run", "").args(arguments)
}

fn record(sandbox: &Sandbox, verb: &str) {
    build(sandbox);
    instr_run(sandbox, &["--", "./app", verb]).succeeds();
}

fn run_reports_and_leaves_only_the_profile(sandbox: &Sandbox) {
    build(sandbox);
    sandbox.make_folder("scratch");
    let outcome = instr_run(sandbox, &["--tree", "--report", "-", "--", "./app"])
        .env("TMPDIR", sandbox.path("scratch"))
        .succeeds();
    assert!(outcome.stdout.contains(" step ") && outcome.stdout.contains("actor.c:"), "{outcome}");
    assert_eq!(sandbox.entries("."), ["app", &sandbox.runs(".")[0], "scratch"]);
    assert_eq!(sandbox.entries("scratch"), [""; 0]);
}

fn run_looks_in_path_and_keeps_the_programs_identity(sandbox: &Sandbox) {
    ["prefix/bin", "prefix/share", "links"].iter().for_each(|folder| sandbox.make_folder(folder));
    sandbox.compile("commands/actor.c", "prefix/bin/app", &["-O2", "-pthread"]);
    sandbox.write("prefix/share/greeting", "hello\n");
    symlink("../prefix/bin/app", sandbox.path("links/alias")).expect("a new link");
    let run = instr_run(sandbox, &["--format", "json", "--report", "report.json", "--", "alias", "introduce"]);
    let path = format!("{}:/usr/bin", sandbox.path("links").display());
    let printed = run.env("PATH", path).succeeds().stdout;
    // A launcher, as the emulator is, can only be given a path.
    let has_launcher = !sandbox.emulator().is_empty();
    assert_eq!(printed.rsplit(|letter| has_launcher && letter == '/').next(), Some("alias is app\nhello\n"));
    let report: Report = sandbox.tool("cat").arg("report.json").succeeds().json();
    assert_eq!(report.calls("introduce"), 1);
}

fn run_passes_on_the_status_and_reports_after_a_crash(sandbox: &Sandbox) {
    build(sandbox);
    for (verb, status) in [("fail", 7), ("crash", 128 + 6)] {
        let outcome = instr_run(sandbox, &["--format", "json", "--", "./app", verb]).run().expect_status(status);
        assert_eq!(outcome.json::<Report>().calls("step"), 1, "{outcome}");
    }
}

fn run_passes_on_a_signal_and_still_reports(sandbox: &Sandbox) {
    build(sandbox);
    let outcome = instr_run(sandbox, &["--", "./app", "terminate-parent"]).run().expect_status(128 + 15);
    assert!(outcome.stdout.contains("Unfinished") && outcome.stdout.contains("step"), "{outcome}");
}

fn run_reports_its_own_run_among_others(sandbox: &Sandbox) {
    build(sandbox);
    let processes = |name: &str| {
        let run = instr_run(sandbox, &["--format", "json", "--", "./app"]).env("INSTR_OUT", "runs");
        run.env("INSTR_RUN", name).succeeds().json::<Report>().processes.len()
    };
    assert_eq!(["", "", "a/b", "x-a/b", "a/b"].map(processes), [1, 1, 1, 1, 2]);
    assert_eq!(sandbox.runs("runs").len(), 4);
}

fn run_gathers_the_ranks_of_a_launcher(sandbox: &Sandbox) {
    build(sandbox);
    let launcher = "mpirun.openmpi --oversubscribe --bind-to none -n 3";
    let run = sandbox.instr_launching("run", launcher).args(["--format", "json", "--", "./app"]);
    let report: Report = run.envs(LOCAL_MPI).succeeds().json();
    assert_eq!(report.processes.iter().map(|process| process.rank).collect::<Vec<_>>(), [0, 1, 2].map(Some));
    assert_eq!(sandbox.instr(&["report", "--rank", "2"]).json::<Report>().calls("step"), 1);
    assert_eq!(sandbox.entries(".").len(), 2, "the program and its profile");
}

fn run_fails_before_starting_what_it_cannot_finish(sandbox: &Sandbox) {
    build(sandbox);
    let mistakes = [
        (&["--", "app"][..], "./app"),
        (&["--launcher", "no-such-launcher -n 2", "--", "./app"], "no-such-launcher"),
        (&["--report", "absent/report", "--", "./app"], "absent/report"),
        (&["--work-dir", "absent", "--", "./app"], "absent"),
    ];
    for (arguments, clue) in mistakes {
        let outcome = sandbox.instr(&["run"]).args(arguments).run().expect_status(1);
        assert!(outcome.stderr.contains(clue), "{outcome}");
        assert_eq!(sandbox.entries("."), ["app"]);
    }
}

fn the_advised_library_command_works_as_printed(sandbox: &Sandbox) {
    let lmp = sandbox.arch.installed("usr/bin/lmp");
    let outcome = sandbox.finding_libraries(sandbox.instr(&["rewrite", &lmp, "-o", "my lmp"])).succeeds();
    let command = outcome.stderr.lines().find(|line| line.contains(" --lib ")).unwrap_or_else(|| panic!("{outcome}"));
    sandbox.finding_libraries(sandbox.tool("sh").args(["-c", command])).succeeds();
    assert!(sandbox.entries("my lmp.libs").iter().any(|name| name.starts_with("liblammps")));
}

fn report_narrows_to_one_thread(sandbox: &Sandbox) {
    record(sandbox, "thread");
    let steps = |thread| sandbox.instr(&["report", "--thread", thread]).json::<Report>().calls("step");
    assert_eq!(["0", "1"].map(steps), [1, 1000]);
    let outcome = sandbox.instr(&["report", "--thread", "4000000000"]).run().expect_status(1);
    assert!(outcome.stderr.contains("it has 0-1"), "{outcome}");
}

fn tables_fit_a_terminal(sandbox: &Sandbox) {
    const LONG_NAME: &str = "a_function_whose_name_goes_on_for_far_longer_than_any_narrow_terminal_has_room_for";
    record(sandbox, "thread");
    for command in ["report", "report --tree", "score", "list app"] {
        let arguments: Vec<_> = command.split(' ').collect();
        assert!(sandbox.instr(&arguments).succeeds().stdout.contains(LONG_NAME), "a pipe gets whole names");
        let line = format!("stty cols 72 rows 24; \"$INSTR\" {command} 2>/dev/null");
        let terminal = sandbox.tool("script").args(["-qec", &line, "/dev/null"]);
        let outcome = terminal.env("INSTR", env!("CARGO_BIN_EXE_instr")).succeeds();
        assert!(outcome.stdout.contains("a_function_"), "{outcome}");
        assert!(outcome.stdout.lines().all(|line| line.chars().count() <= 72), "{outcome}");
    }
}

fn a_closed_pipe_ends_quietly(sandbox: &Sandbox) {
    let perl = sandbox.arch.installed("usr/bin/perl");
    for format in ["table", "json", "csv"] {
        let pipeline = "set -o pipefail; \"$0\" list $1 --format $2 | head -c 1";
        let outcome =
            sandbox.tool("bash").args(["-c", pipeline, env!("CARGO_BIN_EXE_instr"), &perl, format]).succeeds();
        assert!(!outcome.stderr.contains("error") && !outcome.stderr.contains("panic"), "{outcome}");
    }
}

fn every_csv_is_rectangular(sandbox: &Sandbox) {
    record(sandbox, "thread");
    let views = ["report --show ranks", "report --show threads", "report --show balance"];
    for command in ["report", "report --tree", "score", "list app", "rewrite app -o app.inst"].into_iter().chain(views)
    {
        let outcome = sandbox.instr(&[]).args(command.split(' ')).args(["--format", "csv"]).succeeds();
        let commas: Vec<_> = outcome.stdout.lines().map(|line| line.matches(',').count()).collect();
        assert!(commas.len() > 1 && commas.iter().all(|&count| count == commas[0]), "{outcome}");
    }
}

fn the_filter_from_score_removes_the_costly_function(sandbox: &Sandbox) {
    build(sandbox);
    instr_run(sandbox, &["--", "./app", "spin"]).env("INSTR_THROTTLE", "off").succeeds();
    sandbox.instr(&["score", "--budget", "2%", "-o", "app.filter"]).succeeds();
    assert_eq!(sandbox.instr(&["score", "-o", "-"]).succeeds().stdout.as_bytes(), sandbox.read("app.filter"));
    let outcome = instr_run(sandbox, &["--format", "json", "--filter", "app.filter", "--", "./app", "spin"]).succeeds();
    let report: Report = outcome.json();
    assert_eq!(["step", "main"].map(|name| report.calls(name)), [0, 1]);
    assert!(!outcome.stderr.contains("warning"), "{outcome}");
}

fn completions_name_the_options(sandbox: &Sandbox) {
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.instr(&["completions", shell]).succeeds().stdout;
        assert!(["launcher", "min-size", "budget"].iter().all(|option| script.contains(option)), "{shell}");
    }
}

fn man_pages_cover_every_command(sandbox: &Sandbox) {
    sandbox.instr(&["manual", "man/man1"]).succeeds();
    let page = |name| sandbox.tool("groff").args(["-ww", "-man", "-Tascii", "-P-cbou", name]).succeeds();
    let [main, rewrite] = ["man/man1/instr.1", "man/man1/instr-rewrite.1"].map(page);
    assert!(["instr-analyze(1)", "INSTR_THROTTLE"].iter().all(|word| main.stdout.contains(word)), "{main}");
    assert!(rewrite.stdout.contains("--min-size") && rewrite.stderr.is_empty(), "{rewrite}");
}
