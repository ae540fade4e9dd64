//! Choosing what is measured, when rewriting and when the program starts.

use instr_testkit::{Report, Sandbox};

tests![
    exclude_leaves_the_rest,
    a_leading_include_measures_nothing_else,
    the_last_match_wins,
    patterns_match_symbols_and_demangled_names,
    patterns_match_fortran_names,
    min_size_drops_small_functions,
    plain_score_p_and_tau_files_agree,
    score_p_files_select_by_source_file,
    a_pattern_that_matches_nothing_is_reported,
    list_previews_a_rewrite,
    callees_of_a_filtered_function_nest_under_its_caller,
    inclusive_time_includes_a_filtered_tail_callee,
    instr_filter_applies_at_start,
    instr_filter_keeps_a_tail_callee_in_inclusive_time,
    an_unreadable_instr_filter_costs_one_line,
];

const PIPELINE: &str = "filters/pipeline.cpp";
const INTEGRATE: &str = "physics::integrate(int)";
const COLLIDE: &str = "physics::collide(int)";
/// Every function of the fixture, in the order in which [`measured`] gives them.
const ALL: [&str; 7] = ["main", "front", "back", "middle", "leaf", INTEGRATE, COLLIDE];

fn compile(sandbox: &Sandbox) {
    sandbox.compile(PIPELINE, "app", &["-O2", "-g"]);
}

/// Rewrites `app` with `options`, and runs it with `environment`.
fn profile(sandbox: &Sandbox, options: &[&str], environment: &[(&str, &str)]) -> Report {
    sandbox.rewrite("app", "app.inst", options);
    let original = sandbox.program("app").succeeds();
    let outcome = sandbox.program("app.inst").envs(environment).run().expect_same_as(&original);
    let report = sandbox.report(".");
    report.assert_consistent(outcome.wall);
    report
}

fn measured(report: &Report) -> Vec<&'static str> {
    ALL.into_iter().filter(|name| report.calls(name) > 0).collect()
}

fn selected(sandbox: &Sandbox, options: &[&str]) -> Vec<&'static str> {
    measured(&profile(sandbox, options, &[]))
}

fn all_but(excluded: &[&str]) -> Vec<&'static str> {
    ALL.into_iter().filter(|name| !excluded.contains(name)).collect()
}

fn exclude_leaves_the_rest(sandbox: &Sandbox) {
    compile(sandbox);
    assert_eq!(
        selected(sandbox, &["--exclude", "physics::*", "--exclude", "l?af"]),
        ["main", "front", "back", "middle"]
    );
}

fn a_leading_include_measures_nothing_else(sandbox: &Sandbox) {
    compile(sandbox);
    assert_eq!(selected(sandbox, &["--include", "physics::*"]), [INTEGRATE, COLLIDE]);
}

fn the_last_match_wins(sandbox: &Sandbox) {
    compile(sandbox);
    assert_eq!(selected(sandbox, &["--exclude", "physics::*", "--include", "*collide*"]), all_but(&[INTEGRATE]));
    assert_eq!(selected(sandbox, &["--include", "physics::*", "--exclude", "*collide*"]), [INTEGRATE]);
}

fn patterns_match_symbols_and_demangled_names(sandbox: &Sandbox) {
    compile(sandbox);
    assert_eq!(
        selected(sandbox, &["--include", "_ZN7physics9integrateEi", "--include", COLLIDE]),
        [INTEGRATE, COLLIDE]
    );
}

fn patterns_match_fortran_names(sandbox: &Sandbox) {
    sandbox.compile("programs/fortran_entry.f90", "app", &["-O0"]);
    let report = profile(sandbox, &["--include", "deposit"], &[]);
    assert_eq!((report.calls("deposit_"), report.calls("withdraw_")), (100, 0));
}

fn min_size_drops_small_functions(sandbox: &Sandbox) {
    compile(sandbox);
    let listed = sandbox.list("app", &[]);
    let size = listed.iter().find(|function| function.name == "main").expect("main is listed").size;
    assert_eq!(selected(sandbox, &["--min-size", &size.to_string()]), ["main"]);
}

fn plain_score_p_and_tau_files_agree(sandbox: &Sandbox) {
    compile(sandbox);
    for rules in [
        "# plain\nexclude physics::*\nexclude leaf\n",
        "SCOREP_REGION_NAMES_BEGIN\r\n  EXCLUDE *physics::* leaf\r\nSCOREP_REGION_NAMES_END\r\n",
        "BEGIN_EXCLUDE_LIST\n\"#physics::#\"\nleaf\nEND_EXCLUDE_LIST\n",
    ] {
        sandbox.write("rules", rules);
        assert_eq!(selected(sandbox, &["--filter", "rules"]), all_but(&["leaf", INTEGRATE, COLLIDE]), "{rules}");
    }
}

fn score_p_files_select_by_source_file(sandbox: &Sandbox) {
    compile(sandbox);
    for (file, expected) in [("pipeline.cpp", false), ("another.cpp", true)] {
        sandbox.write("rules", format!("SCOREP_FILE_NAMES_BEGIN\n  EXCLUDE */{file}\nSCOREP_FILE_NAMES_END\n"));
        let listed = sandbox.list("app", &["--filter", "rules"]);
        let own = listed.iter().filter(|function| ALL.contains(&function.name.as_str()));
        assert_eq!(own.map(|function| function.measured).collect::<Vec<_>>(), [expected; ALL.len()], "{file}");
    }
}

fn a_pattern_that_matches_nothing_is_reported(sandbox: &Sandbox) {
    compile(sandbox);
    let arguments = ["rewrite", "app", "-o", "app.inst", "--exclude", "chemistry::*", "--exclude", "physics::*"];
    let outcome = sandbox.instr(&arguments).succeeds();
    assert!(outcome.stderr.contains("chemistry::*") && !outcome.stderr.contains("physics::*"), "{outcome}");
}

fn list_previews_a_rewrite(sandbox: &Sandbox) {
    compile(sandbox);
    let options = ["--exclude", "physics::*"];
    let listed = sandbox.list("app", &options);
    let module = sandbox.rewrite("app", "app.inst", &options).remove(0);
    assert_eq!(module.filtered, 2);
    assert_eq!(module.functions, module.measured + module.filtered + module.skipped.len());
    assert_eq!(module.functions, listed.len());
    assert_eq!(module.measured, listed.iter().filter(|function| function.measured).count());
    let collide = listed.iter().find(|function| function.name == COLLIDE).expect("collide is listed");
    assert_eq!((collide.symbol.as_deref(), collide.measured), (Some("_ZN7physics7collideEi"), false));
}

fn callees_of_a_filtered_function_nest_under_its_caller(sandbox: &Sandbox) {
    compile(sandbox);
    assert_eq!(profile(sandbox, &["--exclude", "middle"], &[]).path(&["main", "leaf"]).calls, 10);
}

/// `front` tail-calls `back`, which sleeps for 100 ms.
fn assert_front_includes_back(report: &Report) {
    assert_eq!(report.calls("back"), 0);
    let front = report.function("front");
    assert!(front.inclusive_ns >= 90_000_000, "{front:?}");
    assert_eq!(report.path(&["main", "middle"]).calls, 10, "front's frame ends with back's");
}

fn inclusive_time_includes_a_filtered_tail_callee(sandbox: &Sandbox) {
    compile(sandbox);
    assert_front_includes_back(&profile(sandbox, &["--exclude", "back"], &[]));
}

fn instr_filter_applies_at_start(sandbox: &Sandbox) {
    compile(sandbox);
    sandbox.write("rules", "exclude middle\nexclude physics::*\ninclude *collide*\n");
    let report = profile(sandbox, &[], &[("INSTR_FILTER", "rules")]);
    assert_eq!(measured(&report), all_but(&["middle", INTEGRATE]));
    assert_eq!(report.path(&["main", "leaf"]).calls, 10);
}

fn instr_filter_keeps_a_tail_callee_in_inclusive_time(sandbox: &Sandbox) {
    compile(sandbox);
    sandbox.write("rules", "exclude back\n");
    assert_front_includes_back(&profile(sandbox, &[], &[("INSTR_FILTER", "rules")]));
}

fn an_unreadable_instr_filter_costs_one_line(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PIPELINE, &[]);
    let original = sandbox.program("app").succeeds();
    sandbox.program("app.inst").env("INSTR_FILTER", "missing").run().expect_one_complaint_more_than(&original);
}
