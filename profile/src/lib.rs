//! Reads a profile folder into one model of processes, threads and call paths.

mod balance;
mod category;
mod conditions;
mod dependence;
mod locate;
mod metrics;
mod model;
mod parallel;
mod read;
#[cfg(any(test, feature = "sketch"))]
pub mod sketch;
mod slowdown;
mod timeline;
mod totals;
mod trace;

pub use balance::Spread;
pub use category::{Categories, Category, Shares};
pub use conditions::{Conditions, LabelError};
pub use dependence::*;
pub use locate::{LocateError, Located, locate, locate_named};
pub use metrics::{Amount, Amounts, Metric, MetricId, Unit};
pub use model::*;
pub use parallel::*;
pub use read::ReadError;
pub use timeline::*;
pub use totals::{Part, Scope, ScopeError, Totals, list_numbers};
