//! The ranks of one `mpirun` share a profile, and the next `mpirun` gets another.

use instr_testkit::{LOCAL_MPI, Sandbox};

tests![open_mpi, mpich];

fn verify(sandbox: &Sandbox, compiler: &str, mpirun: &[&str]) {
    sandbox.compile_with(compiler, "run_folders/ranks.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let launch = |program| sandbox.launched(&[mpirun, &["-n", "3"]].concat(), program).envs(LOCAL_MPI).succeeds();
    let original = launch("app");
    for _ in 0..2 {
        launch("app.inst").expect_same_as(&original);
    }
    let runs = sandbox.runs(".");
    assert_eq!(runs.len(), 2, "{runs:?}");
    for run in runs {
        let report = sandbox.report(&run);
        let mut ranks: Vec<_> = report.processes.iter().map(|process| process.rank).collect();
        ranks.sort_unstable();
        assert_eq!(ranks, [Some(0), Some(1), Some(2)]);
        assert_eq!((report.calls("step"), report.calls("MPI_Reduce")), (600, 3));
    }
}

fn open_mpi(sandbox: &Sandbox) {
    verify(sandbox, "mpicc.openmpi", &["mpirun.openmpi", "--oversubscribe", "--bind-to", "none"]);
}

fn mpich(sandbox: &Sandbox) {
    verify(sandbox, "mpicc.mpich", &["mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]);
}
