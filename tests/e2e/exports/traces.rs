//! The formats that hold timelines.

use std::collections::HashMap;

use instr_profile::{Event, EventKind, FunctionId, Message, Profile, Timeline, Totals};
use instr_report::export::{otf2, perfetto};
use instr_testkit::Sandbox;
use serde::Deserialize;

use super::page::tour;
use super::{RANKS, export, record_ring};

tests![a_traced_run_in_every_reader, long_names_many_chunks_and_a_gap];

#[derive(Deserialize)]
struct Sums {
    calls: HashMap<String, u64>,
    inclusive: HashMap<String, u64>,
    /// Sender, receiver, tag and bytes.
    sent: Vec<[u32; 4]>,
    received: Vec<[u32; 4]>,
    arrows: usize,
    gaps: Vec<u64>,
}

/// Reads the exports `otf2` and `perfetto`.
fn read_both(sandbox: &Sandbox) -> [Sums; 2] {
    let checked = sandbox.tool("otf2-print").args(["--silent", "-Werror", "otf2/traces.otf2"]).succeeds();
    assert_eq!(checked.stderr, "");
    ["otf2", "perfetto"].map(|format| sandbox.reader("traces.py").args([format, format]).succeeds().json())
}

fn a_traced_run_in_every_reader(sandbox: &Sandbox) {
    record_ring(sandbox, &[("INSTR_TRACE", "1"), ("INSTR_THROTTLE", "off")]);
    for format in ["otf2", "perfetto"] {
        export(sandbox, format, format).succeeds();
    }
    let (report, [otf2, perfetto]) = (sandbox.report("."), read_both(sandbox));
    let ring: Vec<_> = (0..RANKS).flat_map(|from| [[from, (from + 1) % RANKS, 7, 800]; 5]).collect();
    assert_eq!((&otf2.inclusive, perfetto.arrows), (&perfetto.inclusive, ring.len()));
    for sums in [otf2, perfetto] {
        assert_eq!((&sums.sent, &sums.received), (&ring, &ring));
        // The compiler's start-up code has no unwind entries, so the recorder may open a second frame for it.
        for path in report.paths.iter().filter(|path| ["main", "assist"].contains(&&path.path[0][..])) {
            let function = report.function(path.path.last().unwrap());
            assert_eq!(sums.calls.get(&function.name), Some(&function.calls), "{function:?}");
            // A timeline keeps the time that measuring took, and the report does not.
            let traced_ns = sums.inclusive[&function.name];
            assert!(
                traced_ns + 1000 >= function.inclusive_ns - function.inclusive_ns / 100,
                "{traced_ns} {function:?}"
            );
        }
        let (traced_ns, reported_ns) = (sums.inclusive["main"], report.function("main").inclusive_ns);
        assert!(traced_ns < reported_ns + reported_ns / 4, "main takes {traced_ns} and {reported_ns} ns");
    }

    export(sandbox, "otf2", "otf2").args(["--rank", "1"]).succeeds();
    let one_rank: Sums = sandbox.reader("traces.py").args(["otf2", "otf2"]).succeeds().json();
    assert_eq!((one_rank.sent, one_rank.received), (vec![[1, 2, 7, 800]; 5], vec![[0, 1, 7, 800]; 5]));
    let timeline = &tour(sandbox).views["Timeline"];
    assert!(timeline.contains("rank 0, thread 0 at"), "{timeline}");
}

fn long_names_many_chunks_and_a_gap(sandbox: &Sandbox) {
    const CALLS: u64 = 60_000;
    let name = "n".repeat(20_000);
    let lines = [(&name[..], CALLS, 1)];
    let mut profile = Profile::sketch(&lines).with_rank(&[&lines]);
    profile.processes[1].pid = profile.processes[0].pid;
    let (enter, leave) = (EventKind::Enter(FunctionId(0)), EventKind::Leave(FunctionId(0)));
    let message = |peer| Message { peer, tag: 0, bytes: 70_000, id: Some(0) };
    let calls = (0..CALLS).flat_map(|call| [(10 * call, enter), (10 * call + 3, leave)]);
    let first = calls.chain([(600_000, EventKind::Send(message(1))), (700_000, EventKind::Gap { until_ns: 700_009 })]);
    let timeline = |process, events: Vec<(u64, EventKind)>| Timeline {
        process,
        thread: 0,
        events: events.into_iter().map(|(time_ns, kind)| Event { time_ns, kind }).collect(),
    };
    profile.timelines =
        vec![timeline(0, first.collect()), timeline(1, vec![(650_000, EventKind::Receive(message(0)))])];

    let (totals, mut packets) = (Totals::of(&profile), Vec::new());
    sandbox.make_folder("otf2");
    otf2::write(&sandbox.path("otf2"), &totals).unwrap();
    perfetto::write(&mut packets, &totals).unwrap();
    sandbox.write("perfetto", packets);
    for sums in read_both(sandbox) {
        assert_eq!((sums.calls[&name], sums.inclusive[&name], sums.gaps), (CALLS, 3 * CALLS, vec![9]));
        assert_eq!((sums.sent, sums.received), (vec![[0, 1, 0, 70_000]], vec![[0, 1, 0, 70_000]]));
    }
}
