//! Reads a profile folder into one model of processes, threads and call paths.

mod locate;
mod model;
mod read;
#[cfg(any(test, feature = "sketch"))]
pub mod sketch;
mod totals;

pub use locate::{LocateError, Located, locate, locate_named};
pub use model::*;
pub use read::ReadError;
pub use totals::{Part, Scope, ScopeError, Totals, list_numbers};
