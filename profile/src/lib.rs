//! Reads a profile folder into one model of processes, threads and call paths.

mod model;

pub use model::*;
