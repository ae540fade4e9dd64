use instr_profile::{CallPath, Ending, Profile, Unit};
use proptest::prelude::*;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::*;

const FLAT: Options = Options { tree: false, sort: None, rows: Rows::Usual };
const TREE: Options = Options { tree: true, ..FLAT };

fn solver() -> Profile {
    let mut profile = Profile::sketch(&[
        ("main", 1, 1_000_000),
        ("main;read", 1, 4_000_000),
        ("main;solve", 10, 15_000_000),
        ("main;solve;dot", 2_000, 80_000_000),
    ]);
    (profile.functions[2].file, profile.functions[2].line) = (Some("/src/solve.c".into()), Some(41));
    profile
}

fn render(profile: &Profile, options: Options, write: impl Fn(&Report, &mut Vec<u8>) -> io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&Report { totals: &Totals::of(profile), options }, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn table(profile: &Profile, options: Options, width: Option<usize>) -> String {
    render(profile, options, |report, out| report.write_table(out, width))
}

fn document(profile: &Profile, options: Options) -> Value {
    serde_json::from_str(&render(profile, options, |report, out| report.write_json(out))).unwrap()
}

fn chain(depth: usize) -> Profile {
    let mut profile = Profile::sketch(&[("f", 1, 1)]);
    let paths = &mut profile.processes[0].threads[0].paths;
    let root = paths[0].clone();
    paths.extend((0..depth).map(|parent| CallPath { parent: Some(parent), ..root.clone() }));
    profile
}

#[test]
fn the_flat_table_is_sorted_by_self_time() {
    let expected = "\
app: 1 process, 1 thread, 100 ms wall time, 100 ms in functions
Estimated overhead: 0.0%, taken out of the times below

   self      %  inclusive       %  calls  per call  function  source
80.0 ms  80.0%    80.0 ms   80.0%  2,000   40.0 µs  dot
15.0 ms  15.0%    95.0 ms   95.0%     10   9.50 ms  solve     solve.c:41
4.00 ms   4.0%    4.00 ms    4.0%      1   4.00 ms  read
1.00 ms   1.0%     100 ms  100.0%      1    100 ms  main
";
    assert_eq!(table(&solver(), FLAT, None), expected);
}

#[test]
fn the_tree_puts_the_dearest_callee_first() {
    let expected = "\
inclusive       %     self      %  calls  per call  call path  source
   100 ms  100.0%  1.00 ms   1.0%      1    100 ms  main
  95.0 ms   95.0%  15.0 ms  15.0%     10   9.50 ms  ├ solve    solve.c:41
  80.0 ms   80.0%  80.0 ms  80.0%  2,000   40.0 µs  │ └ dot
  4.00 ms    4.0%  4.00 ms   4.0%      1   4.00 ms  └ read
";
    assert_eq!(table(&solver(), TREE, None).split_once("\n\n").unwrap().1, expected);
}

#[test]
fn functions_come_in_the_order_asked_for() {
    let names = |sort| {
        let document = document(&solver(), Options { sort: Some(sort), ..FLAT });
        [0, 1, 2, 3].map(|row| document["functions"][row]["name"].clone())
    };
    assert_eq!(names(Sort::Inclusive), ["main", "solve", "dot", "read"]);
    assert_eq!(names(Sort::Calls), ["dot", "solve", "main", "read"]);
    assert_eq!(names(Sort::PerCall), ["main", "solve", "read", "dot"]);
    assert_eq!(names(Sort::Name), ["dot", "main", "read", "solve"]);
}

#[test]
fn tables_say_what_they_leave_out_and_json_leaves_out_nothing() {
    let names: Vec<_> = (0..100).map(|number| format!("main;f{number}")).collect();
    let mut lines: Vec<_> = names.iter().map(|name| (&name[..], 1, 1)).collect();
    lines.push(("main", 1, 900));
    let profile = Profile::sketch(&lines);
    assert!(table(&profile, FLAT, None).contains("Not shown: 71 more functions with 7.1% of the time"));
    assert!(table(&profile, TREE, None).contains("Not shown: 61 more paths with 6.1% of the time, none over 0.1%"));
    assert!(!table(&profile, Options { rows: Rows::All, ..TREE }, None).contains("Not shown"));
    let lengths = |rows| {
        let document = document(&profile, Options { rows, ..TREE });
        ["functions", "paths"].map(|key| document[key].as_array().unwrap().len())
    };
    assert_eq!([lengths(Rows::Usual), lengths(Rows::Top(3))], [[101, 101], [3, 3]]);
}

#[test]
fn a_table_of_counts_says_what_it_leaves_out_too() {
    let profile = solver().with_metric("page-faults", Unit::Count, &[1, 2, 3, 4]);
    for (options, rest) in [(FLAT, "3 more functions"), (TREE, "3 more paths")] {
        let text = table(&profile, Options { rows: Rows::Top(1), ..options }, None);
        assert!(text.ends_with(&format!("\nNot shown: {rest} (--top N, --all).\n")), "{text}");
        assert!(!table(&profile, options, None).contains("Not shown"));
    }
}

#[test]
fn marks_are_explained_when_they_are_used() {
    let mut profile = solver();
    assert!(!table(&profile, FLAT, None).contains(['~', '≥']));
    profile.functions[3].calls_are_lower_bound = true;
    profile.processes[0].threads[0].functions[3].cost.estimated = true;
    let text = table(&profile, FLAT, None);
    for expected in ["~80.0 ms", " ≥2,000", "\n~ estimate", "\n≥ lower bound"] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
}

#[test]
fn ten_thousand_ranks_share_one_sentence_for_each_caveat() {
    let mut profile = (0..10_000).fold(Profile::default(), |profile, _| profile.with_rank(&[&[("main", 1, 1)]]));
    for process in &mut profile.processes[1..] {
        process.ending = Ending::Unfinished;
        process.gaps.push("The disk was full.".into());
    }
    profile.processes[0].ending = Ending::Running;
    let caveats = crate::caveats(&Totals::of(&profile));
    let expected = [
        "Still running: rank 0. These are the numbers so far.",
        "Unfinished (killed, or running elsewhere): ranks 1-9999. Times end at each thread's last probe.",
        "Incomplete: ranks 1-9999: The disk was full.",
    ];
    assert_eq!(caveats, expected);
}

#[test]
fn json_has_the_names_that_scripts_rely_on() {
    let mut profile = solver();
    profile.processes[0].threads[0].paths.push(CallPath::default());
    let document = document(&profile, TREE);
    let solve = json!({
        "name": "solve", "symbol": "solve", "module": "app", "address": 32, "file": "/src/solve.c", "line": 41,
        "calls": 10, "inclusive_ns": 95_000_000, "self_ns": 15_000_000, "estimated": false,
        "calls_are_lower_bound": false, "timed_calls": 10, "overhead_ns": 200, "events": {},
    });
    assert_eq!(document["functions"][1], solve);
    let dot = json!({
        "path": ["main", "solve", "dot"], "calls": 2000, "inclusive_ns": 80_000_000, "self_ns": 80_000_000,
        "estimated": false, "events": {},
    });
    assert_eq!(document["paths"][2], dot);
    assert_eq!(document["paths"][4]["path"], json!(["(other paths)"]));
    assert_eq!(document["messages"], json!([]));
    let process = ["pid", "rank", "host", "threads", "finished"].map(|key| &document["processes"][0][key]);
    assert_eq!(json!(process), json!([100, 0, "node1", 1, true]));
}

#[test]
fn csv_has_a_row_for_each_function_or_path() {
    let mut profile = solver();
    profile.functions[0].name = "=main".into();
    let csv = |options| render(&profile, options, |report, out| report.write_csv(out));
    assert_eq!(csv(FLAT).lines().nth(4), Some("'=main,main,app,0,,,1,100000000,1000000,false,false,1,20"));
    assert_eq!(csv(TREE).lines().nth(3), Some("'=main;solve;dot,2000,80000000,80000000,false"));
}

#[test]
fn a_deep_tree_starts_its_indentation_again() {
    let text = table(&chain(100_000), Options { rows: Rows::All, ..TREE }, Some(80));
    assert!(text.lines().all(|line| line.width() <= 80));
    assert!(text.ends_with("+99999 └ f\n"), "{:?}", text.lines().last());
}

#[test]
fn a_run_without_calls_says_so() {
    assert!(table(&Profile::sketch(&[]), TREE, None).contains("No measured function ran"));
}

proptest! {
    #![proptest_config(crate::fixtures::seeded())]

    #[test]
    fn any_profile_fits_the_terminal_and_sends_it_no_controls(
        lines in prop::collection::vec(("([a-c<>():漢\u{1b}\n]{1,50};){0,14}f", 0..1u64 << 30, 0..1u64 << 44), 1..6),
        width in 80..200usize,
        tree: bool,
    ) {
        let lines: Vec<_> = lines.iter().map(|(path, calls, ns)| (&path[..], *calls, *ns)).collect();
        for line in table(&Profile::sketch(&lines), Options { tree, ..FLAT }, Some(width)).lines() {
            prop_assert!(line.width() <= width && !line.contains(char::is_control), "{line}");
        }
    }
}
