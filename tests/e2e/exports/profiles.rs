//! The formats that hold sums.

use std::collections::{BTreeMap, HashMap};

use instr_testkit::{CallPath, Report, Sandbox};
use serde::Deserialize;

use super::{COUNTER, COUNTING, RANKS, SEPARATORS, export, record_ring};

tests![cube_in_pycubexr, tau_in_hatchet, callgrind_in_callgrind_annotate, folded_in_inferno];

#[derive(Deserialize)]
struct Row {
    path: Vec<String>,
    rank: u32,
    calls: u64,
    own: HashMap<String, f64>,
    inclusive: HashMap<String, f64>,
}

/// `separators` is how the format spells [`SEPARATORS`].
fn verify_each_rank(sandbox: &Sandbox, format: &str, separators: &str) {
    record_ring(sandbox, COUNTING);
    export(sandbox, format, "exported").succeeds();
    let rows: Vec<Row> = sandbox.reader("profiles.py").args([format, "exported"]).succeeds().json();
    for rank in 0..RANKS {
        let report: Report = sandbox.instr(&["report", "--tree", "--rank", &rank.to_string()]).json();
        let spell = |path: &[String]| path.join("\n").replace(SEPARATORS, separators);
        let values = |path: &CallPath| {
            let counted = path.events[COUNTER].expect("the event was counted");
            [path.calls, path.self_ns, path.inclusive_ns, counted.own, counted.inclusive]
        };
        let expected: BTreeMap<_, _> = report.paths.iter().map(|path| (spell(&path.path), values(path))).collect();
        let mut found: BTreeMap<_, [u64; 5]> = BTreeMap::new();
        for Row { path, calls, own, inclusive, .. } in rows.iter().filter(|row| row.rank == rank) {
            let values = [*calls as f64, own["time"], inclusive["time"], own[COUNTER], inclusive[COUNTER]];
            let values = values.map(|value| value.round() as u64);
            found.entry(path.join("\n")).or_default().iter_mut().zip(values).for_each(|(sum, more)| *sum += more);
        }
        assert!(expected.len() >= 15, "{}", report.outline());
        assert_eq!(found, expected, "rank {rank}");
    }
}

fn cube_in_pycubexr(sandbox: &Sandbox) {
    verify_each_rank(sandbox, "cube", SEPARATORS);
}

fn tau_in_hatchet(sandbox: &Sandbox) {
    verify_each_rank(sandbox, "tau", "a;b =\\> 'c'");
}

fn number(text: &str) -> u64 {
    text.replace(',', "").parse().unwrap_or_else(|_| panic!("{text} is no number"))
}

fn callgrind_in_callgrind_annotate(sandbox: &Sandbox) {
    record_ring(sandbox, COUNTING);
    export(sandbox, "callgrind", "callgrind.out").succeeds();
    let options = ["--tree=caller", "--threshold=100", "--auto=no", "--show-percs=no", "callgrind.out"];
    let annotated = sandbox.tool("callgrind_annotate").args(options).succeeds();
    assert_eq!(annotated.stderr, "");
    // A paragraph for each function: a line for each caller, with its calls, and then the function's own.
    for function in sandbox.report(".").functions.iter().filter(|function| function.self_ns > 0) {
        let is_own = |line: &str| line.contains(" * ") && line.contains(&format!(":{} [", function.name));
        let paragraph = annotated.stdout.split("\n\n").find(|paragraph| paragraph.lines().any(is_own));
        let lines: Vec<_> = paragraph.unwrap_or_else(|| panic!("no {function:?}: {annotated}")).lines().collect();
        let time = |line: &&str| number(line.split_whitespace().next().unwrap());
        let callers = || lines.iter().filter(|line| line.contains(" < "));
        let calls = callers().map(|line| number(line.rsplit_once("x)").unwrap().0.rsplit_once('(').unwrap().1));
        assert_eq!(calls.sum::<u64>(), function.calls, "{lines:#?}");
        assert_eq!(lines.last().map(time), Some(function.self_ns), "{lines:#?}");
        let counted = lines.last().and_then(|line| line.split_whitespace().nth(1)).map(number);
        assert_eq!(counted, function.events[COUNTER].map(|amount| amount.own), "{lines:#?}");
        assert!(callers().map(time).sum::<u64>().abs_diff(function.inclusive_ns) < 1000, "{function:?} {lines:#?}");
    }
}

fn folded_in_inferno(sandbox: &Sandbox) {
    record_ring(sandbox, COUNTING);
    let folded = export(sandbox, "folded", "-").succeeds().stdout;
    let mut options = inferno::flamegraph::Options::default();
    options.min_width = 0.0;
    let mut svg = Vec::new();
    inferno::flamegraph::from_lines(&mut options, folded.lines(), &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    let titles = svg.split("<title>").filter_map(|rest| rest.split_once(" samples, ")?.0.rsplit_once(" ("));
    let mut found: Vec<_> = titles.map(|(name, weight)| (name.to_owned(), number(weight))).collect();

    let report = sandbox.report(".");
    let escapes = [(";", ":"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];
    let spell = |name: &String| escapes.iter().fold(name.clone(), |name, (from, to)| name.replace(from, to));
    let frames = report.paths.iter().map(|path| (spell(path.path.last().unwrap()), path.inclusive_ns));
    let mut expected: Vec<_> = frames.filter(|frame| frame.1 > 0).chain([("all".into(), report.total_ns())]).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);

    let by_counter = export(sandbox, "folded", "-").args(["--metric", &COUNTER.to_uppercase()]).succeeds().stdout;
    let faults = report.path(&["touch", "memset"]).events[COUNTER].unwrap().own;
    assert!(faults > 0 && by_counter.contains(&format!("main;touch;memset {faults}\n")), "{by_counter}");
}
