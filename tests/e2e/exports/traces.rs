//! The formats that hold timelines.

use std::collections::HashMap;

use instr_profile::{Communicator, EventKind, FunctionId, Message, Profile, Totals};
use instr_report::export::{otf2, perfetto};
use instr_testkit::{Mpi, Sandbox};
use serde::Deserialize;

use super::page::tour;
use super::{COUNTER, RANKS, export, record_ring};

tests![
    a_traced_run_in_every_reader,
    long_names_many_chunks_and_a_gap,
    communicators_in_open_mpi,
    communicators_in_mpich
];

#[derive(Deserialize)]
struct Sums {
    calls: HashMap<String, u64>,
    inclusive: HashMap<String, u64>,
    /// Sender, receiver, tag and bytes.
    sent: Vec<[u32; 4]>,
    received: Vec<[u32; 4]>,
    /// Rank, operation, root or -1, and bytes.
    collectives: Vec<(u32, String, i32, u64)>,
    counts: HashMap<String, u64>,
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
    record_ring(sandbox, &[("INSTR_TRACE", "1"), ("INSTR_THROTTLE", "off"), ("INSTR_EVENTS", COUNTER)]);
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
        let (traced, reported) = (sums.counts["touch"], report.function("touch").inclusive(COUNTER));
        assert!(traced > 0 && traced == reported, "{traced} and {reported} page faults");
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
    let message = |peer| Message { peer, bytes: 70_000, ..Message::default() };
    let calls = (0..CALLS).flat_map(|call| [(10 * call, enter), (10 * call + 3, leave)]);
    let first = calls.chain([(600_000, EventKind::Send(message(1))), (700_000, EventKind::Gap { until_ns: 700_009 })]);
    let profile = profile.with_timeline(0, 0, &Vec::from_iter(first));
    let profile = profile.with_timeline(1, 0, &[(650_000, EventKind::Receive(message(0)))]);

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

fn communicators_in_open_mpi(sandbox: &Sandbox) {
    communicators(sandbox, Mpi::OPEN_MPI);
}

fn communicators_in_mpich(sandbox: &Sandbox) {
    communicators(sandbox, Mpi::MPICH);
}

/// The program wraps each send and its receive in functions whose names end alike.
fn communicators(sandbox: &Sandbox, mpi: Mpi) {
    sandbox.compile_with(mpi.c, "exports/communicators.c", "app", &["-O1"]);
    sandbox.rewrite("app", "app.inst", &[]);
    mpi.launch(sandbox, 4, "app.inst").envs(&[("INSTR_TRACE", "1"), ("INSTR_THROTTLE", "off")]).succeeds();
    let profile = Profile::read(&sandbox.path(&sandbox.runs(".")[0])).unwrap();
    let (mut open, mut senders, mut paired) = (vec![Vec::new(); profile.timelines.len()], HashMap::new(), 0);
    let mut instances = HashMap::<(Communicator, u64), Vec<_>>::new();
    for (timeline, event) in profile.replay() {
        let (open, rank) = (&mut open[timeline], profile.processes[profile.timelines[timeline].process].rank.unwrap());
        let label = |open: &[(&str, u64)]| open[open.len() - 2].0.rsplit('_').next().unwrap().to_owned();
        match event.kind {
            EventKind::Enter(function) => open.push((&profile.functions[function.0].name[..], event.time_ns)),
            EventKind::Leave(_) => _ = open.pop(),
            EventKind::Send(message) => _ = senders.insert(message.id, label(open)),
            EventKind::Receive(message) => {
                assert_eq!(senders.remove(&message.id), Some(label(open)));
                paired += 1;
            }
            EventKind::Collective(it) => {
                assert_eq!(open.last().unwrap().1, event.time_ns, "{it:?} is not at the start of its call");
                instances.entry((it.communicator, it.number)).or_default().push((rank, it));
            }
            _ => {}
        }
    }
    assert_eq!((paired, senders.len()), (20, 0));
    let report = sandbox.report(".");
    assert_eq!(report.function("main").inclusive("bytes-received"), 4 * paired);
    assert_eq!(report.gaps.iter().any(|gap| gap.contains("MPI_Isendrecv")), mpi.c == Mpi::MPICH.c);
    let describe = |(&(communicator, _), parts): (&(Communicator, _), &mut Vec<(u32, instr_profile::Collective)>)| {
        parts.sort_by_key(|&(rank, _)| rank);
        let members = &profile.groups[communicator.group].ranks;
        assert!(parts.iter().all(|(rank, it)| members.contains(rank) && it.operation == parts[0].1.operation));
        let bytes = Vec::from_iter(parts.iter().map(|(_, it)| (it.bytes, it.received_bytes)));
        format!("{} {members:?} {:?} {bytes:?}", parts[0].1.operation.name(), parts.iter().find_map(|(_, it)| it.root))
    };
    let mut found: Vec<_> = instances.iter_mut().map(describe).collect();
    found.sort();
    let expected = [
        "Allreduce [0, 1, 2, 3] None [(4, 4), (4, 4), (4, 4), (4, 4)]",
        "Allreduce [0, 1, 2, 3] None [(4, 4), (4, 4), (4, 4), (4, 4)]",
        "Barrier [0, 1, 2, 3] None [(0, 0), (0, 0), (0, 0), (0, 0)]",
        "Barrier [0, 1, 2, 3] None [(0, 0), (0, 0), (0, 0), (0, 0)]",
        "Bcast [0, 1, 2, 3] Some(3) [(0, 8), (0, 8), (0, 8), (8, 0)]",
        "Bcast [2, 0, 3, 1] Some(2) [(0, 0), (0, 4), (4, 0), (0, 4)]",
        "Gather [2, 0] Some(0) [(4, 8), (4, 0)]",
        "Gather [3, 1] Some(1) [(4, 8), (4, 0)]",
        "Scatter [1, 3] Some(1) [(8, 0), (0, 4)]",
    ];
    assert_eq!(found, expected);

    for format in ["otf2", "perfetto"] {
        export(sandbox, format, format).succeeds();
    }
    let [otf2, mut perfetto] = read_both(sandbox);
    // OTF2 gets none on an intercommunicator.
    perfetto.collectives.retain(|(_, operation, root, _)| operation != "bcast" || *root == 3);
    assert_eq!((otf2.collectives.len(), &otf2.collectives), (26, &perfetto.collectives));
    assert_eq!((perfetto.arrows, &otf2.sent, &otf2.received), (20, &perfetto.sent, &perfetto.sent));
}
