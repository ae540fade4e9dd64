//! The rules for hardware counters, on a machine that need not have any.
//!
//! A profile defines each event as a weighted sum of counters. So a run counts processor time and page faults, and the
//! tests put other definitions in its file, by which the function that takes faults has the problem.

use instr_testkit::{Sandbox, marked_line};
use serde_json::Value;

use super::{exactly, persistently};

tests![each_rule_finds_its_function_and_spares_a_sound_one, a_rule_names_the_counters_that_it_lacks];

const SOURCE: &str = "analyze/counted.c";

/// A name, and what each function counts for a nanosecond, and `bad` for each of its faults besides.
type Event = (&'static str, i64, i64);

const CYCLES: Event = ("PAPI_TOT_CYC", 3, 0);
/// Two a cycle, and in `bad` a third.
const FEW_INSTRUCTIONS: Event = ("PAPI_TOT_INS", 6, -500_000);
const INSTRUCTIONS: Event = ("PAPI_TOT_INS", 6, 0);
const BRANCHES: Event = ("PAPI_BR_INS", 1, 0);

/// Runs the program as if it had counted these events.
fn run_counting(sandbox: &Sandbox, events: &[Event]) {
    let real = "task-clock,page-faults,minor-faults,major-faults,cpu-migrations,context-switches";
    let _ = std::fs::remove_dir_all(sandbox.path("out"));
    sandbox.program("app.inst").envs(&[("INSTR_EVENTS", real), ("INSTR_OUT", "out")]).succeeds();
    let first_in = |folder: String| format!("{folder}/{}", sandbox.entries(&folder)[0]);
    let name = first_in(first_in(first_in("out".into()) + "/hosts"));
    let mut bytes = sandbox.read(&name);
    let start = bytes.windows(11).position(|text| text == b"task-clock\t").expect("the events are defined");
    let length: usize = bytes[start..].split_inclusive(|&byte| byte == b'\n').take(6).map(<[u8]>::len).sum();
    let line = |&(name, time, faults): &Event| format!("{name}\tfalse\tfalse\t\t\t{time}*0\t{faults}*1\n");
    let (text, filler) = (String::from_iter(events.iter().map(line)), line(&("", 0, 0)));
    let text = format!("{text}{}{filler}", "x".repeat(length - text.len() - filler.len()));
    bytes[start..start + length].copy_from_slice(text.as_bytes());
    sandbox.write(&name, bytes);
}

fn each_rule_finds_its_function_and_spares_a_sound_one(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SOURCE, &["-g"]);
    let cases: [(&str, &[Event], &[Event]); 4] = [
        ("low-ipc", &[CYCLES, FEW_INSTRUCTIONS], &[CYCLES, INSTRUCTIONS]),
        ("stalls", &[CYCLES, FEW_INSTRUCTIONS, ("PAPI_RES_STL", 1, 150_000)], &[CYCLES, ("PAPI_RES_STL", 1, 30_000)]),
        (
            "cache-misses",
            &[CYCLES, FEW_INSTRUCTIONS, ("PAPI_L3_TCM", 0, 3_000)],
            &[INSTRUCTIONS, ("PAPI_L3_TCM", 0, 2_000)],
        ),
        ("branch-misses", &[BRANCHES, ("PAPI_BR_MSP", 0, 15_000)], &[BRANCHES, ("PAPI_BR_MSP", 0, 4_000)]),
    ];
    for (rule, planted, look_alike) in cases {
        let [finding] = persistently(|| run_counting(sandbox, planted), |()| exactly(sandbox.findings(&["out"])));
        assert_eq!((&*finding.rule, &*finding.function, finding.proven), (rule, "bad", false));
        assert_eq!(finding.location, Some(marked_line(SOURCE, "bad")));
        run_counting(sandbox, look_alike);
        exactly::<0>(sandbox.findings(&["out"]));
    }
}

fn a_rule_names_the_counters_that_it_lacks(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SOURCE, &["-g"]);
    run_counting(sandbox, &[INSTRUCTIONS]);
    let text = sandbox.instr(&["analyze", "out"]).succeeds().stdout.replace('\n', " ");
    assert!(text.contains("low-ipc (PAPI_TOT_CYC)") && text.contains("cache-misses (PAPI_L3_TCM)"), "{text}");
    // 2 W while it works, and 0.3 nJ for each of 600 million instructions.
    let energy = &sandbox.instr(&["analyze", "out"]).json::<Value>()["energy"];
    assert!(energy["modelled"][1]["joules"].as_f64().unwrap() > 0.3 && text.contains("modelled"), "{energy:#}");
}
