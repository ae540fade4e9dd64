//! Presents a profile as tables, JSON, CSV, a web page and other tools' formats.

pub mod csv;
pub mod export;
pub mod json;
pub mod table;
pub mod text;
pub mod units;

mod cells;
#[cfg(test)]
mod fixtures;
mod flat;
mod metrics;
mod parallel;
mod records;
mod report;
mod summary;
mod tree;

pub use parallel::View;
pub use report::{OTHER_PATHS, Options, Report, Rows, Sort};
pub use summary::caveats;
