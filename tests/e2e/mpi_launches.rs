//! The ranks of one `mpirun` share a profile, and another `mpirun` gets another, even at the same time.

use instr_testkit::{Mpi, Sandbox};

tests![
    open_mpi,
    mpich,
    srun_with_one_process_id_on_every_host,
    pals_and_flux,
    descendants_with_no_measured_ancestor_left
];

fn verify(sandbox: &Sandbox, mpi: Mpi) {
    sandbox.compile_with(mpi.c, "run_folders/ranks.c", "app", &["-O2"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let original = mpi.launch(sandbox, 3, "app").succeeds();
    let start = |folder| {
        sandbox.make_folder(folder);
        mpi.launch(sandbox, 3, "app.inst").folder(folder).env("INSTR_OUT", sandbox.path(".")).spawn()
    };
    for at_once in ["one", "other"].map(start) {
        at_once.wait().expect_same_as(&original);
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
    verify(sandbox, Mpi::OPEN_MPI);
}

fn mpich(sandbox: &Sandbox) {
    verify(sandbox, Mpi::MPICH);
}

/// Two steps of one job, each with a rank on two hosts, by the variables that `srun` documents.
fn srun_with_one_process_id_on_every_host(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/allocate.f90", &[]);
    let namespaces = ["unshare", "--map-root-user", "--uts", "--pid", "--fork", "--mount-proc"];
    let launcher = [&namespaces[..], &["sh", "-c", "hostname node$SLURM_PROCID && exec \"$@\"", "sh"]].concat();
    for (step, rank) in [("0", "0"), ("1", "0"), ("1", "1"), ("0", "1")] {
        let variables = [("SLURM_JOB_ID", "77"), ("SLURM_STEP_ID", step), ("SLURM_PROCID", rank)];
        sandbox.launched(&launcher, "app.inst").envs(&variables).succeeds();
    }
    assert_eq!(sandbox.runs("."), ["instr-app.inst-77.0", "instr-app.inst-77.1"]);
    for run in sandbox.runs(".") {
        let processes = sandbox.report(&run).processes;
        let found: Vec<_> = processes.iter().map(|process| (process.rank, &*process.host, process.pid)).collect();
        assert_eq!(found, [(Some(0), "node0", 1), (Some(1), "node1", 1)]);
    }
}

fn pals_and_flux(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("parallel/allocate.f90", &[]);
    for (launch_variable, rank_variable) in [("PALS_APID", "PALS_RANKID"), ("FLUX_JOB_ID", "FLUX_TASK_RANK")] {
        for (launch, rank) in [("a", "0"), ("b", "0"), ("b", "1"), ("a", "1")] {
            let variables = [(launch_variable, launch), (rank_variable, rank), ("INSTR_OUT", launch_variable)];
            sandbox.program("app.inst").envs(&variables).succeeds();
        }
        let sizes = |run: String| sandbox.report(&format!("{launch_variable}/{run}")).processes.len();
        assert_eq!(sandbox.runs(launch_variable).into_iter().map(sizes).collect::<Vec<_>>(), [2, 2]);
    }
}

fn descendants_with_no_measured_ancestor_left(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("run_folders/orphans.c", &[]);
    sandbox.make_folder("elsewhere");
    // The pipe keeps the shell until the last descendant has ended.
    let until_all_end = ["sh", "-c", "\"$@\" | cat", "sh"];
    for (way, runs) in ["exec", "daemon"].into_iter().zip(1..) {
        sandbox.launched(&until_all_end, "app.inst").arg(way).succeeds();
        assert_eq!((sandbox.runs(".").len(), sandbox.report(".").calls("main")), (runs, 2), "{way}");
    }
    assert_eq!(sandbox.entries("elsewhere"), [""; 0]);
}
