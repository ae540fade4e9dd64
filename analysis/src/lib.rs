//! Draws conclusions from a profile.

mod diff;
mod essential;
mod rules;
mod score;

pub use diff::{Change, Diff, FunctionChange, PathChange, Regression};
pub use rules::{Analysis, Call, Callee, Efficiency, Finding, Line, Script, ScriptError, Skipped, Sources};
pub use score::{Advice, Score, Scored};
