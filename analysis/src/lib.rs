//! Draws conclusions from a profile.

mod diff;
mod essential;
mod score;

pub use diff::{Change, Diff, FunctionChange, PathChange, Regression};
pub use score::{Advice, Score, Scored};
