//! Redirected calls that need no installed MPI: libraries of other kinds, the heap and I/O.

use instr_testkit::{Arch, Sandbox, fixture};

use crate::messages::assert_as_announced;

tests![
    an_unknown_mpi_gets_its_times,
    the_standard_abi,
    the_calls_of_a_newer_shmem,
    gates_survive_exceptions_and_their_module,
    heap_and_io,
    throttled_functions_get_their_own_bytes,
    fortran_heap_and_io,
    a_static_program_says_what_it_cannot_do,
    meters_stay_out_of_sight,
    a_child_that_shares_its_parents_thread_pointer,
    killed_children_that_shared_it
];

fn build_with_library(sandbox: &Sandbox, source: &str, library: &str) {
    sandbox.compile(source, library, &["-O2", "-DLIBRARY", "-shared", "-fPIC"]);
    sandbox.compile_and_rewrite(source, &["-L.", &format!("-l:{library}"), "-Wl,-rpath,$ORIGIN"]);
}

fn an_unknown_mpi_gets_its_times(sandbox: &Sandbox) {
    build_with_library(sandbox, "parallel/unknown_mpi.c", "libodd.so");
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    assert_eq!(report.path(&["main", "MPI_Send"]).calls, 2);
    assert!(report.messages.is_empty() && report.gaps[0].contains("its messages are missing"), "{:?}", report.gaps);
}

fn the_standard_abi(sandbox: &Sandbox) {
    build_with_library(sandbox, "parallel/standard_abi.c", "libmpi_abi.so.1");
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    assert_as_announced(sandbox, &report);
    assert!(report.function("MPI_Iprobe").estimated, "its thread level lets polls go untimed");
}

fn the_calls_of_a_newer_shmem(sandbox: &Sandbox) {
    build_with_library(sandbox, "parallel/newer_shmem.c", "libsma.so");
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    let sent = [((1, 2), (1, 40)), ((1, 3), (1, 11)), ((1, 4), (1, 24)), ((5, 1), (1, 12)), ((1, 6), (1, 8))];
    assert_eq!(report.matrix(), sent.into());
    let collectives = ["shmem_int_broadcast", "shmem_alltoallsmem", "shmem_int_sum_reduce"];
    assert_eq!(collectives.map(|name| report.function(name).own("collective-bytes")), [20, 21, 36]);
    assert!(report.gaps[0].contains("team's context"), "{:?}", report.gaps);
}

fn gates_survive_exceptions_and_their_module(sandbox: &Sandbox) {
    let (source, linking) = ("parallel/unloading.cpp", ["-O2", "-L.", "-lodd", "-Wl,-rpath,$ORIGIN"]);
    sandbox.compile(source, "libodd.so", &["-DLIBRARY", "-shared", "-fPIC", "-Wl,--hash-style=sysv"]);
    sandbox.compile(source, "plugin", &[&linking[..], &["-DPLUGIN", "-shared", "-fPIC"]].concat());
    sandbox.compile(source, "app", &linking);
    sandbox.rewrite("plugin", "plugin.inst", &[]);
    sandbox.program("app").succeeds();
    let report = sandbox.report(".");
    assert_eq!(
        ["MPI_Comm_call_errhandler", "MPI_Wtime", "MPI_Many"].map(|name| report.path(&["work", name]).calls),
        [3; 3]
    );
    assert!(report.processes[0].finished);
}

const BOTH: &[(&str, &str)] = &[("INSTR_MEMORY", "1"), ("INSTR_IO", "1")];

/// An allocator rounds a block up, by less than a page.
#[track_caller]
fn assert_about(bytes: u64, asked_for: u64) {
    assert!((asked_for..asked_for + asked_for / 50 + 4096).contains(&bytes), "{bytes} for {asked_for}");
}

fn heap_and_io(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/resources.cpp", &[]);
    let original = sandbox.program("app").succeeds();
    sandbox.program("app.inst").succeeds().expect_same_as(&original);
    let report = sandbox.report(".");
    let process = &report.processes[0];
    assert!(process.heap_high_water_bytes.is_none() && process.peak_rss_bytes > Some(30 << 20), "{process:?}");
    let moved = [("save", "bytes-written"), ("load", "bytes-read")];
    assert_eq!(moved.map(|(function, metric)| report.function(function).inclusive(metric)), [50_340; 2]);
    assert!(sandbox.instr(&["report"]).succeeds().stdout.contains("INSTR_MEMORY=1 adds it"));

    let settings = [("INSTR_MEMORY", "1"), ("INSTR_IO", "off"), ("INSTR_THROTTLE", "off")];
    sandbox.program("app.inst").envs(&settings).succeeds().expect_same_as(&original);
    let report = sandbox.report(".");
    let amount = |function, metric| report.function(function).inclusive(metric);
    assert_eq!(report.path(&["small_blocks", "malloc"]).calls, 100_000);
    assert_about(amount("small_blocks", "bytes-allocated"), 100_000_000);
    assert_eq!(amount("small_blocks", "bytes-allocated"), amount("small_blocks", "bytes-freed"));
    assert_about(amount("with_new", "bytes-allocated"), 30 << 20);
    assert_eq!(amount("with_new", "bytes-allocated"), amount("with_delete", "bytes-freed"));
    assert_about(amount("growing", "bytes-freed"), (1 << 20) + 10_000);
    assert_about(report.processes[0].heap_high_water_bytes.unwrap(), 30 << 20);
    assert!(!report.function("save").events.contains_key("bytes-written"));
}

fn throttled_functions_get_their_own_bytes(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/throttled_heap.cpp", &[]);
    sandbox.program("app.inst").env("INSTR_MEMORY", "1").succeeds();
    let report = sandbox.report(".");
    let bytes = |function| report.function(function).inclusive("bytes-allocated");
    assert_about(bytes("main"), 4_000_000 * (24 + 72) + (120 << 20));
    assert_about(bytes("rarely"), 120 << 20);
    assert_eq!(bytes("with_nothing"), 0);
    for (function, size) in [("with_malloc", 24.0), ("with_new", 72.0)] {
        let each = bytes(function) as f64 / 4e6;
        assert!((each - size).abs() < 16.0, "{function} takes {each} bytes a call");
        assert!(report.function(function).events["bytes-allocated"].unwrap().estimated);
    }
}

fn fortran_heap_and_io(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/allocate.f90", &[]);
    sandbox.program("app.inst").envs(BOTH).succeeds();
    let report = sandbox.report(".");
    assert_about(report.function("main").inclusive("bytes-allocated"), 8_000_000);
    assert_eq!(report.function("main").inclusive("bytes-written"), 8_000_000);
}

fn a_static_program_says_what_it_cannot_do(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/resources.cpp", &["-static"]);
    let original = sandbox.program("app").succeeds();
    sandbox.program("app.inst").envs(BOTH).succeeds().expect_one_complaint_more_than(&original);
    assert_eq!(sandbox.report(".").processes[0].heap_high_water_bytes, None);
}

fn meters_stay_out_of_sight(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/disguise.c", &[]);
    sandbox.program("app.inst").envs(BOTH).succeeds().expect_same_as(&sandbox.program("app").succeeds());
}

fn a_child_that_shares_its_parents_thread_pointer(sandbox: &Sandbox) {
    let kinds: &[&[&str]] = if sandbox.arch == Arch::HOST { &[&[], &["thread"]] } else { &[&["thread"]] };
    let part = fixture("faults/lodger.c").display().to_string();
    sandbox.compile("faults/lodger.c", "liblodger.so", &["-O2", "-shared", "-fPIC"]);
    let library = ["-L.", "-llodger", "-Wl,-rpath,$ORIGIN"];
    for flags in [&[&*part][..], &[&part, "-static"], &[&part, "-DBARE"], &library] {
        sandbox.compile_and_rewrite("faults/lodger_host.c", flags);
        for &kind in kinds {
            assert_eq!(sandbox.program("app.inst").args(kind).succeeds().stdout, "done: 1\n");
            let report = sandbox.report(".");
            assert_eq!(report.calls("hot"), 3_000_000);
            if flags[0] == part {
                assert_eq!(["descend", "leaf"].map(|function| report.calls(function)), [40_000, 16_000]);
                assert_eq!(report.path(&["child", "work"]).calls, 1);
                assert_eq!(report.processes[0].threads, 2);
            }
        }
    }
    sandbox.compile_and_rewrite("faults/lodger_host.c", &[&part, "-static", "-s"]);
    assert_eq!(sandbox.program("app.inst").arg("thread").succeeds().stdout, "done: 1\n");
    let report = sandbox.report(".");
    assert_eq!(report.processes[0].threads, 2);
    assert!(report.functions.iter().any(|function| function.calls == 40_000));
}

fn killed_children_that_shared_it(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/killed_lodgers.c", &[]);
    sandbox.program("app.inst").succeeds();
    let report = sandbox.report(".");
    assert_eq!((report.calls("after"), &report.gaps[..]), (1000, &[][..]));
}
