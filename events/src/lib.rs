//! Turns the names in `INSTR_EVENTS` into what the kernel must be asked to count, and explains its refusals.
//!
//! The runtime and `instr events` share this crate, so it has no dependencies and sees the machine only through
//! [`System`].
#![no_std]

extern crate alloc;

mod attributes;
mod builtin;
mod machine;
mod page;
mod plan;
mod refusal;
mod resolve;
mod sysfs;
mod table;

use alloc::string::String;
use alloc::vec::Vec;

pub use attributes::{Attributes, Request};
pub use machine::Machine;
pub use page::{Page, Processor, Reading};
pub use plan::{Event, MOST_COUNTERS, MOST_PMUS, Plan};
pub use resolve::Known;

/// The machine on which events are to be counted.
pub trait System {
    /// The text of a file under `/proc` or `/sys`.
    fn read(&self, path: &str) -> Option<String>;
    /// The names in a folder.
    fn list(&self, folder: &str) -> Vec<String>;
    /// Opens an event for the calling thread and closes it again. The error is `errno`.
    fn try_open(&self, attributes: &Attributes) -> Result<(), u32>;
}

/// One number that the kernel keeps for each thread.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Counter {
    /// A figure from `getrusage`, which needs no permission and no descriptor.
    Usage(Usage),
    /// The thread's CPU clock, in nanoseconds.
    CpuTime,
    /// The sum of these perf events: one, or on a hybrid processor one for each kind of core.
    Perf(Vec<Request>),
}

/// The figures of `getrusage`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    /// Page faults of both kinds.
    Faults,
    /// Page faults that needed no input.
    MinorFaults,
    /// Page faults that waited for input.
    MajorFaults,
    /// Context switches, voluntary or not.
    Switches,
}

#[cfg(test)]
mod tests;
