//! MPI and OpenSHMEM: exact matrices and bytes, whoever makes the calls and through whichever binding.

use std::collections::BTreeMap;

use instr_testkit::{Arch, LOCAL_MPI, Matrix, Mpi, Report, Sandbox, repository};

tests![
    every_form_under_open_mpi,
    every_form_under_mpich,
    every_caller_under_open_mpi,
    every_caller_under_mpich,
    fortran_under_open_mpi,
    fortran_under_mpich,
    polls_under_open_mpi,
    polls_under_mpich,
    every_form_of_shmem,
    spanning_tree_example,
    lammps_against_a_shim,
    hpcc_against_a_shim,
    with_the_mpi_library_rewritten,
    an_mpi_that_dlopen_loads,
];

/// Checks the profile against the lines of `fixtures/parallel/expect.h`.
#[track_caller]
pub fn assert_as_announced(sandbox: &Sandbox, report: &Report) {
    let announced = sandbox.tool("sh").args(["-c", "cat announced* && rm announced*"]).succeeds();
    let (mut messages, mut amounts) = (BTreeMap::new(), BTreeMap::new());
    let number = |word: &str| word.parse::<u64>().unwrap();
    for line in announced.stdout.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["message", from, to, bytes] => {
                let (count, sum) = messages.entry((number(from) as u32, number(to) as u32)).or_insert((0, 0));
                (*count, *sum) = (*count + 1, *sum + number(bytes));
            }
            ["amount", function, metric, amount] => *amounts.entry((function, metric)).or_insert(0) += number(amount),
            _ => panic!("unexpected line {line:?}"),
        }
    }
    assert!(!messages.is_empty() && !amounts.is_empty(), "{announced}");
    assert_eq!(report.matrix(), messages);
    for ((name, metric), expected) in amounts {
        // Fortran's names have endings that depend on the binding.
        let is_named = |function: &str| {
            function == name || (name.starts_with("mpi_") && function.starts_with(&format!("{name}_")))
        };
        let functions = report.functions.iter().filter(|function| is_named(&function.name));
        assert_eq!(functions.map(|function| function.own(metric)).sum::<u64>(), expected, "{metric} of {name}");
    }
    assert_eq!(report.gaps, [""; 0]);
}

fn every_form(sandbox: &Sandbox, mpi: Mpi) {
    sandbox.compile_with(mpi.c, "parallel/messages.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &[]);
    mpi.launch(sandbox, 3, "app.inst").succeeds();
    let report = sandbox.report(".");
    assert_as_announced(sandbox, &report);
    assert_eq!(report.path(&["main", "blocking", "MPI_Bsend"]).calls, 3);
    assert_eq!(report.function("persistent_and_derived").inclusive("bytes-sent"), 3 * 3 * 120);
    assert_eq!([report.calls("MPI_Send"), report.calls("MPI_Sendrecv"), report.calls("MPI_Wtime")], [6, 3, 6]);
    assert_eq!(
        report.functions.iter().find(|function| function.name.starts_with("PMPI_")).map(|inner| &inner.name),
        None
    );
    let sizes = &report.messages.iter().find(|pair| (pair.from, pair.to) == (0, 2)).unwrap().sizes;
    assert_eq!(sizes.iter().map(|class| (class.least_bytes, class.count)).collect::<Vec<_>>(), [(4, 1), (32, 2)]);
}

fn every_form_under_open_mpi(sandbox: &Sandbox) {
    every_form(sandbox, Mpi::OPEN_MPI);
}

fn every_form_under_mpich(sandbox: &Sandbox) {
    every_form(sandbox, Mpi::MPICH);
}

fn polls(sandbox: &Sandbox, mpi: Mpi) {
    // A tenth as many leave some ten samples, and chance then decides how the time is shared.
    let probes = format!("-DPROBES={}", sandbox.affordable(20_000_000));
    sandbox.compile_with(mpi.c, "parallel/polls.c", "app", &["-O2", &probes]);
    sandbox.rewrite("app", "app.inst", &[]);
    for (arguments, may_go_untimed) in [(&[][..], true), (&["with threads"], false)] {
        let output = mpi.launch(sandbox, 1, "app.inst").args(arguments).succeeds();
        let report = sandbox.report(".");
        assert_as_announced(sandbox, &report);
        for (name, calls) in output.stdout.lines().filter_map(|line| line.split_once(' ')) {
            let caller = if name == "MPI_Iprobe" { "probe" } else { "receive" };
            assert_eq!(report.path(&["main", caller, name]).calls.to_string(), calls, "{name}");
            assert_eq!(report.function(name).estimated, may_go_untimed, "{name}");
        }
        assert_eq!(report.path(&["seldom", "MPI_Iprobe"]).calls, 10);
        let (callers, probes) = (report.function("probe"), report.function("MPI_Iprobe"));
        // An emulator changes what is slow.
        assert!(sandbox.arch != Arch::HOST || probes.self_ns > callers.self_ns / 8, "{probes:?} {callers:?}");
    }
}

fn polls_under_open_mpi(sandbox: &Sandbox) {
    polls(sandbox, Mpi::OPEN_MPI);
}

fn polls_under_mpich(sandbox: &Sandbox) {
    polls(sandbox, Mpi::MPICH);
}

fn every_caller(sandbox: &Sandbox, mpi: Mpi, flags: &[&str]) {
    for library in ["libsender.so", "plugin.so"] {
        sandbox.compile_with(mpi.c, "parallel/library.c", library, &["-O2", "-shared", "-fPIC"]);
    }
    let linking = ["-O2", "-pthread", "-L.", "-lsender", "-Wl,-rpath,$ORIGIN"];
    sandbox.compile_with(mpi.c, "parallel/callers.c", "app", &[&linking, flags].concat());
    for options in [&["--exclude", "filtered"][..], &["--lib", "libsender*"]] {
        sandbox.rewrite("app", "app.inst", options);
        mpi.launch(sandbox, 2, "app.inst").succeeds();
        let report = sandbox.report(".");
        assert_as_announced(sandbox, &report);
        assert_eq!(report.function("MPI_Send").calls, 8);
        assert_eq!(report.path(&["main", "through", "MPI_Send"]).calls, 3);
        assert_eq!(report.path(&["main", "tail", "MPI_Send"]).calls, 1);
    }
}

fn every_caller_under_open_mpi(sandbox: &Sandbox) {
    every_caller(sandbox, Mpi::OPEN_MPI, &["-fno-plt", "-Wl,-z,now", "-fuse-ld=lld"]);
}

fn every_caller_under_mpich(sandbox: &Sandbox) {
    every_caller(sandbox, Mpi::MPICH, &["-no-pie", "-fno-pie"]);
}

fn fortran(sandbox: &Sandbox, mpi: Mpi, flags: &[&str]) {
    for binding in ["-DBINDING=1", "-DBINDING=2", "-DBINDING=3"] {
        sandbox.compile_with(
            mpi.fortran,
            "parallel/bindings.F90",
            "app",
            &[&["-O2", "-fallow-argument-mismatch", binding], flags].concat(),
        );
        sandbox.rewrite("app", "app.inst", &[]);
        mpi.launch(sandbox, 2, "app.inst").succeeds();
        let report = sandbox.report(".");
        assert_as_announced(sandbox, &report);
        let sends = report.functions.iter().filter(|function| function.name.to_lowercase().contains("mpi_send"));
        assert_eq!(sends.map(|function| function.calls).collect::<Vec<_>>(), [5], "{binding}\n{}", report.outline());
    }
}

fn fortran_under_open_mpi(sandbox: &Sandbox) {
    fortran(sandbox, Mpi::OPEN_MPI, &["-DEXTENSIONS"]);
}

fn fortran_under_mpich(sandbox: &Sandbox) {
    fortran(sandbox, Mpi::MPICH, &[]);
}

fn every_form_of_shmem(sandbox: &Sandbox) {
    sandbox.compile_with(Mpi::OPEN_SHMEM.c, "parallel/shmem.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &[]);
    Mpi::OPEN_SHMEM.launch(sandbox, 3, "app.inst").succeeds();
    let report = sandbox.report(".");
    assert_as_announced(sandbox, &report);
    assert_eq!(report.calls("shmem_barrier_all"), 12);
    let shares = &sandbox.instr(&["report"]).json::<serde_json::Value>()["shares"];
    assert!(shares["shmem_ns"].as_u64() > Some(report.function("start_pes").self_ns), "{shares}");
    assert!(report.processes.iter().all(|process| process.symmetric_high_water_bytes == Some(4096 + 800)));
}

fn spanning_tree_example(sandbox: &Sandbox) {
    // The script finds its compiler by name.
    let (compiler, flags) = sandbox.arch.compiler("oshcc");
    let path = std::env::var("PATH").unwrap();
    sandbox.write_executable("oshcc", format!("#!/bin/sh\nPATH='{path}' exec {compiler} \"$@\" {}\n", flags.join(" ")));
    let example =
        sandbox.tool(repository().join("examples/spanning_tree/run")).env("INSTR", env!("CARGO_BIN_EXE_instr"));
    let run = example.args(["--oversubscribe", "--bind-to", "none", "-x", "UCX_TLS"]).args(sandbox.emulator());
    let run = run.env("PATH", format!("{}:{path}", sandbox.path("").display())).envs(LOCAL_MPI).succeeds();
    for shown in ["49999 edges", "kruskal", "SHMEM", "peak RSS", "heap", "symmetric", "from\\to"] {
        assert!(run.stdout.contains(shown), "no {shown}: {run}");
    }
    let pairs: Vec<_> = sandbox.report(".").matrix().into_iter().map(|(pair, (count, _))| (pair, count)).collect();
    assert_eq!(pairs, [((1, 0), 2), ((2, 0), 2), ((3, 2), 2)]);
}

/// The shim counts in the same run, since `hpcc` sends more or less as its clock says.
fn against_a_shim(sandbox: &Sandbox, program: &str, arguments: &[&str]) {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "parallel/shim.c", "shim.so", &["-O2", "-shared", "-fPIC"]);
    sandbox.rewrite(&sandbox.arch.installed(program), "app.inst", &[]);
    let preload = if sandbox.arch == Arch::HOST { "LD_PRELOAD=./shim.so" } else { "QEMU_SET_ENV=LD_PRELOAD=./shim.so" };
    let launcher = [Mpi::OPEN_MPI.launcher, &["-n", "4", "-x", preload]].concat();
    sandbox.launched(&launcher, "app.inst").args(arguments).envs(LOCAL_MPI).succeeds();
    let mut counted = Matrix::new();
    for from in 0..4 {
        for line in String::from_utf8(sandbox.read(&format!("counted.{from}"))).unwrap().lines() {
            let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
            counted.insert((from, numbers[0] as u32), (numbers[1], numbers[2]));
        }
    }
    assert!(counted.len() >= 8, "{counted:?}");
    let report: Report = sandbox.instr(&["report"]).json();
    assert_eq!(report.matrix(), counted);
    let total = |metric| report.functions.iter().map(|function| function.own(metric)).sum::<u64>();
    assert_eq!(total("bytes-received"), total("bytes-sent"));
}

fn lammps_against_a_shim(sandbox: &Sandbox) {
    let input = repository().join("bench/workloads/melt.lmp");
    against_a_shim(sandbox, "/usr/bin/lmp", &["-in", input.to_str().unwrap(), "-var", "steps", "25"]);
}

fn hpcc_against_a_shim(sandbox: &Sandbox) {
    let input = repository().join("bench/workloads/hpccinf.txt");
    let smallest_on_two_by_two = sandbox.tool("sed").arg("6s/^[0-9]*/100/; 11,12s/^[0-9]*/2/").arg(input).succeeds();
    sandbox.write("hpccinf.txt", smallest_on_two_by_two.stdout);
    against_a_shim(sandbox, "/usr/bin/hpcc", &[]);
}

fn with_the_mpi_library_rewritten(sandbox: &Sandbox) {
    sandbox.compile_with(Mpi::OPEN_MPI.c, "parallel/messages.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &["--lib", "libmpi.so*"]);
    Mpi::OPEN_MPI.launch(sandbox, 3, "app.inst").succeeds();
    let report = sandbox.report(".");
    assert_as_announced(sandbox, &report);
    assert_eq!(report.calls("MPI_Bsend") + report.calls("PMPI_Bsend"), 3);
}

fn an_mpi_that_dlopen_loads(sandbox: &Sandbox) {
    sandbox.make_folder("private");
    sandbox.compile_and_rewrite("parallel/late_mpi.c", &["-Wl,--enable-new-dtags,-rpath,$ORIGIN/private"]);
    for mpi in [Mpi::OPEN_MPI, Mpi::MPICH] {
        sandbox.compile_with(mpi.c, "parallel/late_mpi.c", "private/plugin.so", &["-DPLUGIN", "-shared", "-fPIC"]);
        mpi.launch(sandbox, 2, "app.inst").succeeds();
        let report = sandbox.report(".");
        assert_as_announced(sandbox, &report);
        assert_eq!(report.path(&["main", "dlopen", "MPI_Init"]).calls, 2);
    }
}
