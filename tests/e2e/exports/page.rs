//! The web page, in headless Chromium.

use std::collections::HashMap;

use instr_report::units::{count, duration};
use instr_testkit::Sandbox;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{COUNTER, FORMULA, MARKUP, SEPARATORS, export, record_ring};

tests![it_shows_the_reports_numbers_and_names_stay_text, it_works_by_keyboard, a_run_that_measured_nothing_says_so];

#[derive(Deserialize)]
pub(super) struct Tour {
    pub views: HashMap<String, String>,
    /// By metric: the name, self, share, inclusive, calls and so on of each function.
    pub tables: HashMap<String, Vec<Vec<String>>>,
}

pub(super) fn tour(sandbox: &Sandbox) -> Tour {
    export(sandbox, "html", "page.html").succeeds();
    sandbox.reader("page.py").args(["tour", "page.html"]).succeeds().json()
}

/// Whether the page's `shown`, such as `1.24 ms`, is `nanoseconds`. Halves may round either way.
fn is_time(shown: &str, nanoseconds: u64) -> bool {
    [nanoseconds, nanoseconds + 1, nanoseconds.saturating_sub(1)].map(duration).contains(&shown.replace('~', ""))
}

fn it_shows_the_reports_numbers_and_names_stay_text(sandbox: &Sandbox) {
    record_ring(sandbox, &[("INSTR_EVENTS", COUNTER)]);
    let (Tour { views, tables }, report) = (tour(sandbox), sandbox.report("."));
    assert_eq!(tables["time"].len(), report.functions.len());
    for row in &tables["time"] {
        let function = report.function(&row[0]);
        assert!(is_time(&row[1], function.self_ns) && is_time(&row[3], function.inclusive_ns), "{row:?} {function:?}");
        assert_eq!(row[4].replace('≥', ""), count(function.calls), "{row:?}");
    }
    for row in tables[COUNTER].iter().filter(|row| !row[1].ends_with('k')) {
        assert_eq!(row[1].replace('~', ""), report.function(&row[0]).events[COUNTER].unwrap().own.to_string());
    }
    for (view, fact) in [
        ("Messages", "15 messages with 11.7 KiB"),
        ("Memory", "Peak resident memory"),
        ("Memory", "by bytes-allocated"),
    ] {
        assert!(views[view].contains(fact), "{fact} is not in {}", views[view]);
    }
    for name in [MARKUP, FORMULA, SEPARATORS] {
        assert!(views["Functions"].contains(name), "{name} is not in {}", views["Functions"]);
    }
    let threads = format!("summed over {} threads", report.processes.iter().map(|it| it.threads).sum::<u32>());
    for fact in ["3 processes on 1 host", &threads, "Measuring overhead", "rank 2, thread 0"] {
        assert!(views["Summary"].contains(fact), "{fact} is not in {}", views["Summary"]);
    }
}

fn it_works_by_keyboard(sandbox: &Sandbox) {
    record_ring(sandbox, &[]);
    export(sandbox, "html", "page.html").succeeds();
    let seen: Value = sandbox.reader("page.py").args(["keyboard", "page.html"]).succeeds().json();
    let text = |key: &str| seen[key].as_str().unwrap();
    assert!(text("found").starts_with("1 function found"), "{seen:#}");
    assert!(text("frame").ends_with("3 calls · main"), "{seen:#}");
    assert_eq!(seen["zoomed"], json!(["all", "main"]));
    assert_eq!(seen["whole"], json!(["all"]));
    assert_eq!(text("most_called"), "spin");
    assert_eq!(seen["Called by"], json!(["main"]));
    assert_eq!(seen["Calls"], json!(["MPI_Irecv", "MPI_Send", "MPI_Wait"]));
    assert!(text("cell").contains("on rank 2, thread "), "{seen:#}");
    let ticks = |key: &str| Vec::from_iter(seen[key].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    assert!(ticks("rows").contains(&MARKUP) && ticks("rows").contains(&"all MPI"), "{seen:#}");
    assert!(ticks("zoomed_columns").iter().all(|label| !label.starts_with("rank 0")), "{seen:#}");
    assert_eq!(seen["theme_changes"], true);
}

fn a_run_that_measured_nothing_says_so(sandbox: &Sandbox) {
    sandbox.compile("exports/versions.c", "app", &[]);
    sandbox.rewrite("app", "app.inst", &[]);
    sandbox.write("nothing", "exclude *\n");
    sandbox.program("app.inst").env("INSTR_FILTER", "nothing").succeeds();
    let summary = &tour(sandbox).views["Summary"];
    assert!(summary.contains("No measured function ran") && !summary.contains("NaN"), "{summary}");
    for format in ["cube", "tau", "callgrind", "folded"] {
        export(sandbox, format, format).succeeds();
    }
}
