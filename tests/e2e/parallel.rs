//! OpenMP's regions, traces, phases, and the report's views of a parallel run.

use std::collections::HashMap;

use instr_profile::{EventKind, Profile};
use instr_testkit::{LOCAL_MPI, Mpi, Sandbox};

tests![
    regions_of_libgomp,
    regions_of_libomp,
    regions_of_a_static_libgomp,
    tasks_sit_under_the_region_that_made_them,
    stripped_regions_take_their_parents_name,
    a_trace_pairs_messages_across_hosts,
    a_full_trace_ends_in_a_gap,
    signals_leave_a_trace_whole,
    a_trace_survives_handlers_that_switch_fibers,
    only_under_a_function,
    only_in_a_window,
    steps_and_views,
    a_killed_rank_keeps_its_memory_and_its_child_has_no_messages,
    senseless_settings_are_named,
];

const MILLISECOND: u64 = 1_000_000;

/// The cells of a view's CSV, without the header.
fn view(sandbox: &Sandbox, what: &str) -> Vec<Vec<String>> {
    let text = sandbox.instr(&["report", "--show", what, "--format", "csv"]).succeeds().stdout;
    text.lines().skip(1).map(|line| line.split(',').map(str::to_owned).collect()).collect()
}

fn regions(sandbox: &Sandbox, compiler: &str, opener: &str, barrier: &str) {
    sandbox.compile_with(compiler, "parallel/regions.c", "app", &["-O2", "-fopenmp"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let run = sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    report.assert_consistent(run.wall);
    assert!(report.paths.iter().all(|path| path.path[0] == "main" || path.path.len() <= 2), "{}", report.outline());
    for caller in ["first", "second", "with_barrier"] {
        let under = |last: &str| {
            let paths = report.paths.iter().filter(|path| path.path.get(1).is_some_and(|name| name == caller));
            paths.filter(|path| path.path.last().unwrap() == last).collect::<Vec<_>>()
        };
        let [work] = under("work")[..] else { panic!("{}", report.outline()) };
        assert!(work.inclusive_ns >= 90 * MILLISECOND && work.path.contains(&opener.to_owned()), "{work:?}");
        let waiting = under(if caller == "with_barrier" { barrier } else { opener })[0];
        assert!(waiting.self_ns >= 20 * MILLISECOND, "{waiting:?}");
    }
    assert_eq!(report.calls("work"), 6);
    let openmp_ns: Vec<u64> = view(sandbox, "threads").iter().map(|thread| thread[8].parse().unwrap()).collect();
    assert!(openmp_ns.len() == 2 && openmp_ns[1] > openmp_ns[0] + 60 * MILLISECOND, "{openmp_ns:?}");
}

fn regions_of_libgomp(sandbox: &Sandbox) {
    regions(sandbox, "gcc", "GOMP_parallel", "GOMP_barrier");
}

fn regions_of_libomp(sandbox: &Sandbox) {
    regions(sandbox, "clang-19", "__kmpc_fork_call", "__kmpc_barrier");
}

fn regions_of_a_static_libgomp(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/regions.c", &["-fopenmp", "-static"]);
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    let work = report.path(&["main", "with_barrier", "GOMP_parallel", "with_barrier._omp_fn.0", "work"]);
    assert_eq!(work.calls, 2, "{}", report.outline());
    let openmp_ns: Vec<u64> = view(sandbox, "threads").iter().map(|thread| thread[8].parse().unwrap()).collect();
    assert!(openmp_ns[1] > 60 * MILLISECOND, "{openmp_ns:?}");
}

fn tasks_sit_under_the_region_that_made_them(sandbox: &Sandbox) {
    for compiler in ["gcc", "clang-19"] {
        sandbox.compile_with(compiler, "parallel/tasks.c", "app", &["-O2", "-fopenmp"]);
        sandbox.rewrite("app", "app.inst", &[]);
        let run = sandbox.program("app.inst").succeeds();
        let report = sandbox.report(".");
        report.assert_consistent(run.wall);
        let work = report.paths.iter().filter(|path| path.path.last().unwrap() == "work");
        let found: Vec<_> = work.map(|path| (path.path[..2].join(" "), path.calls)).collect();
        assert_eq!(found, [("main make_tasks".to_owned(), 3)], "{}", report.outline());
    }
}

fn stripped_regions_take_their_parents_name(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/regions.c", &["-fopenmp", "-rdynamic", "-s"]);
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    let region = report.functions.iter().find(|function| function.name.starts_with("region [OpenMP region app+0x"));
    assert_eq!(region.map(|region| region.calls), Some(4), "{}", report.outline());
}

fn run_steps(sandbox: &Sandbox, launcher: &[&str], steps: &str, variables: &[(&str, &str)]) {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "parallel/steps.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let launcher = [Mpi::OPEN_MPI.launcher, &["-n", "2"], launcher].concat();
    sandbox.launched(&launcher, "app.inst").args(steps.split(' ')).envs(LOCAL_MPI).envs(variables).succeeds();
}

/// Requires calls to nest, time to go forward, and no message to arrive early. Returns the number of paired messages.
fn read_trace(sandbox: &Sandbox) -> (Profile, usize) {
    let profile = Profile::read(&sandbox.path(&sandbox.runs(".")[0])).unwrap();
    let (mut sent, mut received) = (HashMap::new(), HashMap::new());
    let mut lanes = vec![(0, Vec::<instr_profile::FunctionId>::new()); profile.timelines.len()];
    for (timeline, event) in profile.replay() {
        let (now, open) = &mut lanes[timeline];
        assert!(std::mem::replace(now, event.time_ns) <= event.time_ns);
        let here = (event.time_ns, open.last().map(|function| &profile.functions[function.0].name[..]));
        match event.kind {
            EventKind::Enter(function) => open.push(function),
            EventKind::Leave(function) => assert_eq!(open.pop(), Some(function)),
            EventKind::Send(message) => sent.extend(message.id.map(|id| (id, here))),
            EventKind::Receive(message) => received.extend(message.id.map(|id| (id, here))),
            EventKind::Gap { .. } => assert_eq!(*open, []),
            _ => {}
        }
    }
    assert!(lanes.iter().all(|(_, open)| open.is_empty()));
    for (id, &(received_ns, receiver)) in &received {
        assert!(sent[id].0 <= received_ns && sent[id].1 == Some("MPI_Send") && receiver == Some("MPI_Wait"));
    }
    let messages = received.len();
    (profile, messages)
}

fn a_trace_pairs_messages_across_hosts(sandbox: &Sandbox) {
    let own_host = ["unshare", "--map-root-user", "--uts", "sh", "-c", "hostname node$PMIX_RANK && exec \"$@\"", "sh"];
    run_steps(sandbox, &own_host, "5", &[("INSTR_TRACE", "1"), ("OMPI_MCA_btl_vader_single_copy_mechanism", "none")]);
    let (profile, messages) = read_trace(sandbox);
    assert_eq!(profile.processes.iter().map(|process| &process.host).collect::<Vec<_>>(), ["node0", "node1"]);
    assert_eq!(messages, 12);
    let is_step = |kind| matches!(kind, EventKind::Enter(function) if profile.functions[function.0].name == "step");
    let steps = profile.timelines.iter().map(|line| line.events().filter(|event| is_step(event.kind)).count());
    assert_eq!(steps.collect::<Vec<_>>(), [5, 5]);

    // Both hosts have this machine's clock, so one is put back by an hour, in its file's header.
    const STARTED_NS: usize = 40;
    let host = format!("{}/hosts/node1", sandbox.runs(".")[0]);
    let file = format!("{host}/{}", sandbox.entries(&host)[0]);
    let mut bytes = sandbox.read(&file);
    let started = bytes[STARTED_NS..].first_chunk_mut().unwrap();
    *started = (u64::from_le_bytes(*started) - 3_600_000 * MILLISECOND).to_le_bytes();
    sandbox.write(&file, bytes);
    let (profile, messages) = read_trace(sandbox);
    let times: Vec<u64> = profile.replay().map(|(_, event)| event.time_ns).collect();
    let span = times.iter().max().unwrap() - times.iter().min().unwrap();
    assert!(messages == 12 && span < 600_000 * MILLISECOND, "{messages} messages in {span} ns");
}

fn a_full_trace_ends_in_a_gap(sandbox: &Sandbox) {
    run_steps(sandbox, &[], "0 200", &[("INSTR_TRACE", "1"), ("INSTR_TRACE_MB", "1")]);
    let (profile, messages) = read_trace(sandbox);
    assert!((10_000..100_000).contains(&messages), "{messages}");
    assert!(profile.timelines.iter().all(|line| matches!(line.events().last().unwrap().kind, EventKind::Gap { .. })));
    let report = sandbox.report(".");
    assert!(report.gaps[0].contains("INSTR_TRACE_MB"), "{:?}", report.gaps);
    assert_eq!(report.matrix()[&(0, 1)].0, 50_001);
}

fn signals_leave_a_trace_whole(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/interrupted.c", &[]);
    let settings = [("INSTR_TRACE", "1"), ("INSTR_TRACE_MB", "500"), ("INSTR_THROTTLE", "off")];
    let run = sandbox.program("app.inst").envs(&settings).succeeds();
    let (ticks, profile, report): (u64, _, _) = (run.json(), read_trace(sandbox).0, sandbox.report("."));
    let (mut open, mut entered) = (Vec::new(), HashMap::<_, u64>::new());
    for event in profile.timelines[0].events() {
        match event.kind {
            EventKind::Enter(function) => {
                let name = &profile.functions[function.0].name[..];
                assert!(name != "outer" || open == ["main"], "outer under {open:?}");
                assert!(name != "inner" || open == ["main", "outer"], "inner under {open:?}");
                *entered.entry(name).or_default() += 1;
                open.push(name);
            }
            EventKind::Leave(_) => _ = open.pop(),
            _ => {}
        }
    }
    assert!(ticks > 10 && entered["on_tick"] == ticks, "{ticks} signals: {entered:?}");
    // An escape can come between a call's count and its frame.
    assert!(report.calls("inner").abs_diff(entered["inner"]) <= ticks / 5, "{ticks} signals: {entered:?}");
}

fn a_trace_survives_handlers_that_switch_fibers(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/preempted.c", &[]);
    for trace in ["", "1"] {
        let run = sandbox.program("app.inst").envs(&[("INSTR_TRACE", trace), ("INSTR_THROTTLE", "off")]).succeeds();
        // The second fiber is left in the middle of a step.
        assert!((0..=1).contains(&(sandbox.report(".").calls("inner") - run.json::<u64>())), "{run}");
    }
    read_trace(sandbox);
}

fn only_under_a_function(sandbox: &Sandbox) {
    run_steps(sandbox, &[], "5", &[("INSTR_UNDER", "step"), ("INSTR_TRACE", "1")]);
    let report = sandbox.report(".");
    assert!(report.paths.iter().all(|path| path.path[0] == "step"), "{}", report.outline());
    assert_eq!([report.calls("exchange"), report.function("step").inclusive("bytes-sent")], [10, 400]);
    assert_eq!(report.matrix(), [((0, 1), (5, 200)), ((1, 0), (5, 200))].into());
    assert_eq!(read_trace(sandbox).1, 10);
}

fn only_in_a_window(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/window.c", &[]);
    sandbox.program("app.inst").env("INSTR_WINDOW", "0.7-0.95").succeeds();
    let report = sandbox.report(".");
    assert_eq!([report.calls("early"), report.calls("late"), report.processes[0].threads.into()], [0, 0, 1]);
    assert!((1..=26).contains(&report.path(&["main", "middle"]).calls), "{}", report.outline());
    let recorded = report.function("main").inclusive_ns;
    assert!((200 * MILLISECOND..=251 * MILLISECOND).contains(&recorded), "{recorded}");
}

fn steps_and_views(sandbox: &Sandbox) {
    run_steps(sandbox, &[], "3", &[("INSTR_STEP", "step")]);
    let steps = view(sandbox, "steps");
    assert_eq!(
        steps.iter().map(|row| format!("{}:{}", row[1], row[3])).collect::<Vec<_>>(),
        ["0:0", "0:1", "0:2", "1:0", "1:1", "1:2"]
    );
    assert!(steps[5][4].parse::<u64>().unwrap() >= 100 * MILLISECOND, "{steps:?}");
    assert_eq!(view(sandbox, "messages"), [["0", "1", "4", "520"], ["1", "0", "4", "520"]]);
    assert_eq!(view(sandbox, "ranks")[1][11..15], ["4", "520", "4", "520"]);
    let (rank, thread) = (&view(sandbox, "ranks")[1], &view(sandbox, "threads")[1]);
    let [resident, heap, allocated] = [15, 16, 18].map(|column| rank[column].parse::<u64>().unwrap());
    assert!(resident > 0 && heap > 0 && allocated > 0, "{rank:?}");
    assert_eq!(thread[10..13], ["520", "520", &rank[18]]);
    let balance = view(sandbox, "balance");
    let sleep = balance.iter().find(|row| row[..2] == ["usleep", "ranks"]).unwrap();
    assert_eq!((&*sleep[2], sleep[5].parse::<f64>().unwrap().round()), ("0", 1.0));
    let expected =
        [("ranks", "520 B"), ("threads", "MPI"), ("balance", "rank 1"), ("messages", "32 B"), ("steps", "rank 1")];
    for (what, cell) in expected {
        let table = sandbox.instr(&["report", "--show", what]).succeeds().stdout;
        assert!(
            table.contains("Messages: 8, with 1.02 KiB") && table.split_once("\n\n").unwrap().1.contains(cell),
            "{table}"
        );
    }
}

fn a_killed_rank_keeps_its_memory_and_its_child_has_no_messages(sandbox: &Sandbox) {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "parallel/killed.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &[]);
    assert_ne!(Mpi::OPEN_MPI.launch(sandbox, 1, "app.inst").run().status, 0);
    let processes = sandbox.report(".").processes;
    let rank = processes.iter().find(|process| !process.finished).unwrap();
    assert!(rank.peak_rss_bytes.min(rank.heap_high_water_bytes) > Some(40 << 20), "{rank:?}");
    let mut sent: Vec<_> = view(sandbox, "ranks").iter().map(|row| format!("{} {}", row[3], row[12])).collect();
    sent.sort();
    assert_eq!(sent, ["false 20", "true 0"]);
}

fn senseless_settings_are_named(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/allocate.f90", &[]);
    for (variable, value) in [("INSTR_WINDOW", "3-2"), ("INSTR_WINDOW", "soon"), ("INSTR_TRACE_MB", "0")] {
        let run = sandbox.program("app.inst").env(variable, value).succeeds();
        assert!(run.stderr.starts_with(&format!("instr: {variable} is ignored")), "{run}");
        assert_eq!(sandbox.report(".").calls("main"), 1);
    }
    for variable in ["INSTR_UNDER", "INSTR_STEP"] {
        sandbox.program("app.inst").env(variable, "no_such_function").succeeds();
        assert!(sandbox.report(".").gaps[0].starts_with(&format!("no function that {variable} names")));
    }
}
