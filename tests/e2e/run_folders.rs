//! Where a profile goes, and which processes share it.

use instr_testkit::Sandbox;

tests![
    the_default_is_the_starting_folder,
    instr_out_is_created,
    instr_run_names_the_folder_and_joins_processes,
    launches_never_mix_or_overwrite,
    launches_at_the_same_moment_stay_apart,
    report_takes_the_newest_run_and_says_which,
    a_child_in_another_folder_joins_the_run,
    a_measured_descendant_joins_the_run,
    an_exec_of_a_measured_program_joins_the_run,
    a_child_inherits_nothing_of_the_recorder,
    a_running_program_can_be_read,
    an_unwritable_folder_costs_one_line,
    a_file_size_limit_costs_one_line,
    a_moved_profile_needs_nothing_else,
];

/// Steps in one plain run of the fixture.
const STEPS: u64 = 200;

fn build(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("run_folders/stages.c", &[]);
}

/// The steps counted in each run folder at the top of the sandbox, fewest first.
fn steps_by_run(sandbox: &Sandbox) -> Vec<u64> {
    let mut steps: Vec<_> = sandbox.runs(".").iter().map(|run| sandbox.report(run).calls("step")).collect();
    steps.sort_unstable();
    steps
}

fn the_default_is_the_starting_folder(sandbox: &Sandbox) {
    build(sandbox);
    sandbox.make_folder("start");
    sandbox.program("app.inst").folder("start").succeeds();
    let entries = sandbox.entries("start");
    assert!(matches!(&entries[..], [run] if run.starts_with("instr-app")), "{entries:?}");
    assert_eq!(sandbox.report("start").calls("step"), STEPS);
}

fn instr_out_is_created(sandbox: &Sandbox) {
    build(sandbox);
    sandbox.program("app.inst").env("INSTR_OUT", "not/yet there").succeeds();
    assert_eq!(sandbox.report("not/yet there").calls("step"), STEPS);
    assert_eq!(sandbox.runs("."), [""; 0]);
}

fn instr_run_names_the_folder_and_joins_processes(sandbox: &Sandbox) {
    build(sandbox);
    for _ in 0..2 {
        sandbox.program("app.inst").env("INSTR_RUN", "baseline").succeeds();
    }
    let runs = sandbox.runs(".");
    assert!(matches!(&runs[..], [run] if run.ends_with("-baseline")), "{runs:?}");
    let report = sandbox.report(&runs[0]);
    assert_eq!((report.calls("step"), report.processes.len()), (2 * STEPS, 2));
}

fn launches_never_mix_or_overwrite(sandbox: &Sandbox) {
    build(sandbox);
    for _ in 0..3 {
        sandbox.program("app.inst").succeeds();
    }
    assert_eq!(steps_by_run(sandbox), [STEPS; 3]);
}

fn launches_at_the_same_moment_stay_apart(sandbox: &Sandbox) {
    build(sandbox);
    for launch in [(); 8].map(|()| sandbox.program("app.inst").spawn()) {
        launch.wait().expect_status(0);
    }
    assert_eq!(steps_by_run(sandbox), [STEPS; 8]);
}

fn report_takes_the_newest_run_and_says_which(sandbox: &Sandbox) {
    build(sandbox);
    // The newest is neither first nor last by name.
    for name in ["a", "z", "m"] {
        sandbox.program("app.inst").env("INSTR_RUN", name).succeeds();
    }
    let newest = sandbox.runs(".").remove(1);
    let outcome = sandbox.instr(&["report"]).succeeds();
    assert!(outcome.stderr.contains(&newest), "expected {newest}: {outcome}");
}

fn a_child_in_another_folder_joins_the_run(sandbox: &Sandbox) {
    build(sandbox);
    sandbox.make_folder("elsewhere");
    sandbox.program("app.inst").args(["fork-in", "elsewhere"]).succeeds();
    assert_eq!(steps_by_run(sandbox), [STEPS + STEPS / 2]);
    assert_eq!(sandbox.entries("elsewhere"), [""; 0]);
}

fn a_measured_descendant_joins_the_run(sandbox: &Sandbox) {
    build(sandbox);
    sandbox.rewrite("app", "other", &[]);
    sandbox.make_folder("elsewhere");
    let start = sandbox.arch.launcher().join(" ");
    let command = format!("{start} ./app.inst && cd elsewhere && {start} ../other && true");
    sandbox.program("app.inst").args(["shell", &command]).succeeds();
    assert_eq!(steps_by_run(sandbox), [3 * STEPS]);
    assert_eq!(sandbox.entries("elsewhere"), [""; 0]);
}

fn an_exec_of_a_measured_program_joins_the_run(sandbox: &Sandbox) {
    build(sandbox);
    sandbox.rewrite("app", "other", &[]);
    sandbox.program("app.inst").args(["exec", "./other"]).succeeds();
    assert_eq!(steps_by_run(sandbox), [STEPS / 2 + STEPS]);
}

fn a_child_inherits_nothing_of_the_recorder(sandbox: &Sandbox) {
    build(sandbox);
    let inherited =
        "cat /proc/self/limits; ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; env | grep -v ^_=";
    let [original, measured] =
        ["app", "app.inst"].map(|app| sandbox.program(app).args(["shell", inherited]).succeeds());
    measured.expect_same_as(&original);
}

fn a_running_program_can_be_read(sandbox: &Sandbox) {
    build(sandbox);
    let running = sandbox.program("app.inst").args(["await", "go"]).spawn();
    running.await_output("waiting");
    let during = sandbox.report(".");
    assert_eq!((during.calls("step"), during.calls("await"), during.processes[0].finished), (STEPS / 2, 1, false));
    assert!(during.function("main").inclusive_ns > 0, "open frames have time too");

    sandbox.write("go", "");
    running.wait().expect_status(0);
    let after = sandbox.report(".");
    assert_eq!((after.calls("step"), after.processes[0].finished), (STEPS, true));
}

fn an_unwritable_folder_costs_one_line(sandbox: &Sandbox) {
    build(sandbox);
    // Permissions do not stop root, but nobody can write below a regular file.
    sandbox.write("obstacle", "");
    let original = sandbox.program("app").succeeds();
    sandbox.program("app.inst").env("INSTR_OUT", "obstacle/out").run().expect_one_complaint_more_than(&original);
}

fn a_file_size_limit_costs_one_line(sandbox: &Sandbox) {
    build(sandbox);
    let original = sandbox.program("app").succeeds();
    sandbox.launched(&["prlimit", "--fsize=512"], "app.inst").run().expect_one_complaint_more_than(&original);
}

fn a_moved_profile_needs_nothing_else(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("run_folders/stages.c", &["-g"]);
    sandbox.program("app.inst").succeeds();
    let run = sandbox.runs(".").remove(0);
    let before = sandbox.instr(&["report", &run, "--tree", "--format", "csv"]).succeeds().stdout;
    sandbox.tool("cp").args(["-r", &run, "moved"]).succeeds();
    sandbox.tool("rm").args(["-r", &run, "app", "app.inst"]).succeeds();
    assert_eq!(sandbox.instr(&["report", "moved", "--tree", "--format", "csv"]).succeeds().stdout, before);
    let table = sandbox.instr(&["report", "moved"]).succeeds();
    assert!(table.stdout.contains("stages.c:"), "files and lines travel with the profile: {table}");
}
