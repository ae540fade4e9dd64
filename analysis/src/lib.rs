//! Draws conclusions from a profile.

mod communication;
mod diff;
mod essential;
mod order;
mod rules;
mod score;
mod verb;

pub use diff::{Change, Diff, FunctionChange, PathChange, Regression};
pub use order::hot_first;
pub use rules::{
    Analysis, AnalysisError, Call, Callee, Efficiency, Energy, Finding, Growth, Line, Modelled, NoSources, Point,
    PowerModel, Request, Script, ScriptError, Skipped, Sources, Study, StudyKind,
};
pub use score::{Advice, Score, Scored};
