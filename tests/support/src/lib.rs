//! Drives `instr` from outside, as a user does, for the end-to-end tests and the benchmarks.
//!
//! Everything happens in a [`Sandbox`], and file names are relative to it. A step that fails panics with the
//! command and its output, so callers read as a list of steps:
//!
//! ```text
//! sandbox.compile("programs/longjmp.c", "app", &["-O2"]);
//! sandbox.rewrite("app", "app.inst", &["--exclude", "inner"]);
//! sandbox.program("app.inst").env("INSTR_THROTTLE", "off").succeeds();
//! assert_eq!(sandbox.report(".").calls("outer"), 20000);
//! ```

mod arch;
mod callgrind;
mod counts;
mod cross;
mod elf;
mod emulated;
mod findings;
mod installed;
mod invariants;
mod json;
mod mpi;
mod process;
mod root;
mod sandbox;
mod workloads;

pub use arch::Arch;
pub use counts::CountComparison;
pub use cross::EACH_INSTRUCTION;
pub use elf::{Code, elflint_complaints, function_addresses};
pub use findings::{Finding, assert_undisturbed, marked_line, persistently};
pub use installed::{Installed, Job, Variant};
pub use json::{Amount, CallPath, Function, Listed, Module, Process, Report, Skipped};
pub use mpi::{Matrix, Mpi};
pub use process::{Outcome, Run, Running, forbid_core_dumps};
pub use root::as_root;
pub use sandbox::{Sandbox, fixture, repository};
pub use workloads::{LOCAL_MPI, Size, WORKLOADS, Workload};
