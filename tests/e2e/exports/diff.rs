//! `instr diff` on two builds of one program.

use instr_testkit::Sandbox;
use serde_json::{Value, json};

tests![a_slower_function_is_found_and_fails_a_job, stripped_builds_are_matched];

fn record_versions(sandbox: &Sandbox, flag: &str) {
    for (folder, version) in [("old", "-DFASTER"), ("new", "-DSLOWER")] {
        sandbox.compile_and_rewrite("exports/versions.c", &[flag, version]);
        sandbox.program("app.inst").env("INSTR_OUT", folder).succeeds();
    }
}

fn a_slower_function_is_found_and_fails_a_job(sandbox: &Sandbox) {
    record_versions(sandbox, "-O1");
    let diff: Value = sandbox.instr(&["diff", "old", "new", "--tree"]).json();
    let function = |name: &str| diff["functions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    for (run, folder) in [("before", "old"), ("after", "new")] {
        assert_eq!(function("solve")[run]["inclusive_ns"], sandbox.report(folder).function("solve").inclusive_ns);
    }
    assert_eq!((&function("added")["before"], &function("added")["after"]["calls"]), (&Value::Null, &json!(1)));
    assert_eq!(diff["paths"][0]["path"], json!(["main", "solve", "usleep"]));

    let failure = sandbox.instr(&["diff", "old", "new", "--tree", "--fail-above", "50%"]).run().expect_status(1);
    assert!(
        failure.stderr.contains("too slow: solve went") && failure.stdout.contains("main > solve > usleep"),
        "{failure}"
    );
    sandbox.instr(&["diff", "new", "old", "--fail-above", "50%", "--floor", "20%"]).succeeds();
    let csv = sandbox.instr(&["diff", "old", "old", "--fail-above", "0", "--format", "csv"]).succeeds().stdout;
    assert!(csv.starts_with("name,module,was,before_calls,") && csv.contains("\nsolve,app"), "{csv}");
}

fn stripped_builds_are_matched(sandbox: &Sandbox) {
    record_versions(sandbox, "-s");
    let diff: Value = sandbox.instr(&["diff", "old", "new"]).json();
    let solve = diff["functions"].as_array().unwrap().iter().find(|it| it["after"]["calls"] == 3).unwrap();
    assert!(solve["before"]["calls"] == 3 && solve["was"].is_string() && solve["was"] != solve["name"], "{diff:#}");
}
