//! The installed MPI and OpenSHMEM libraries, and launches that keep to this machine.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Function, LOCAL_MPI, Report, Run, Sandbox};

/// For a sender and a receiver, the messages and their bytes.
pub type Matrix = BTreeMap<(u32, u32), (u64, u64)>;

/// An entry of a report's `messages`.
#[derive(Debug, Deserialize)]
pub struct Messages {
    pub from: u32,
    pub to: u32,
    pub count: u64,
    pub bytes: u64,
    pub sizes: Vec<SizeClass>,
}

/// A bar of the histogram.
#[derive(Debug, Deserialize)]
pub struct SizeClass {
    pub least_bytes: u64,
    pub count: u64,
}

impl Function {
    /// Its self value of a metric, which must have been counted.
    pub fn own(&self, metric: &str) -> u64 {
        self.events[metric].expect("it was counted").own
    }

    /// Its inclusive value.
    pub fn inclusive(&self, metric: &str) -> u64 {
        self.events[metric].expect("it was counted").inclusive
    }
}

impl Report {
    /// Its `messages`, without their sizes.
    pub fn matrix(&self) -> Matrix {
        self.messages.iter().map(|pair| ((pair.from, pair.to), (pair.count, pair.bytes))).collect()
    }
}

/// One library's commands.
#[derive(Clone, Copy)]
pub struct Mpi {
    /// Its C compiler.
    pub c: &'static str,
    /// Its Fortran compiler.
    pub fortran: &'static str,
    /// Its launcher, without the number of ranks.
    pub launcher: &'static [&'static str],
}

impl Mpi {
    /// Open MPI.
    pub const OPEN_MPI: Self = Self {
        c: "mpicc.openmpi",
        fortran: "mpif90.openmpi",
        launcher: &["mpirun.openmpi", "--oversubscribe", "--bind-to", "none"],
    };
    /// MPICH.
    pub const MPICH: Self = Self {
        c: "mpicc.mpich",
        fortran: "mpif90.mpich",
        launcher: &["mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"],
    };
    /// Open MPI's OpenSHMEM, which crashes at its end if it may patch the memory functions.
    pub const OPEN_SHMEM: Self = Self {
        c: "oshcc",
        fortran: "oshfort",
        launcher: &["oshrun", "--oversubscribe", "--bind-to", "none", "--mca", "memory", "^patcher", "-x", "UCX_TLS"],
    };

    /// A command that runs a program of the sandbox on that many ranks.
    pub fn launch(self, sandbox: &Sandbox, ranks: u32, program: &str) -> Run {
        sandbox.launched(&[self.launcher, &["-n", &ranks.to_string()]].concat(), program).envs(LOCAL_MPI)
    }
}
