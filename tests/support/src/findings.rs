//! What `instr analyze` prints.

#![allow(missing_docs, reason = "the fields are those of the JSON")]

use std::fmt::Debug;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use serde::Deserialize;

use crate::{Sandbox, fixture};

/// An entry of `findings`.
#[derive(Debug, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub function: String,
    pub location: Option<String>,
    pub saving_ns: u64,
    pub evidence: String,
    pub advice: String,
    pub proven: bool,
    pub address: Option<u64>,
}

impl Finding {
    /// Checks its rule, function and location, and that its saving is within a factor of two of the right one.
    #[track_caller]
    pub fn assert_is(&self, rule: &str, function: &str, location: &str, saving_ms: u64) {
        let found = (&*self.rule, &*self.function, self.location.as_deref());
        assert_eq!(found, (rule, function, Some(location)), "{self:#?}");
        assert_undisturbed((saving_ms / 2..=saving_ms * 2).contains(&(self.saving_ns / 1_000_000)), self);
    }
}

impl Sandbox {
    /// Runs `instr analyze`, which must succeed.
    #[track_caller]
    pub fn findings(&self, arguments: &[&str]) -> Vec<Finding> {
        #[derive(Deserialize)]
        struct Analysis {
            findings: Vec<Finding>,
        }
        self.instr(&["analyze"]).args(arguments).json::<Analysis>().findings
    }
}

/// The panic of [`assert_undisturbed`].
struct Disturbed;

/// Checks what a machine that stalls for a moment may rightly change: that a planted problem shows, or a measured time.
#[track_caller]
pub fn assert_undisturbed(holds: bool, seen: impl Debug) {
    if !holds {
        eprintln!("{}: a finding is missing or a time is off: {seen:#?}", std::panic::Location::caller());
        resume_unwind(Box::new(Disturbed));
    }
}

/// Judges a run, and if [`assert_undisturbed`] fails makes another, up to three. Any other failure is final, so a false
/// finding never passes.
pub fn persistently<R, T>(run: impl Fn() -> R, judge: impl Fn(R) -> T) -> T {
    for _ in 0..3 {
        let outcome = run();
        match catch_unwind(AssertUnwindSafe(|| judge(outcome))) {
            Ok(verdict) => return verdict,
            Err(cause) if cause.is::<Disturbed>() => {}
            Err(cause) => resume_unwind(cause),
        }
    }
    panic!("three runs in a row missed what was planted")
}

/// The `file:line` of the line of a fixture that ends in the comment `// mark`.
#[track_caller]
pub fn marked_line(source: &str, mark: &str) -> String {
    let text = fs::read_to_string(fixture(source)).expect("the fixture is readable");
    let line = text.lines().position(|line| line.ends_with(&format!("// {mark}"))).expect("a line has the mark");
    format!("{}:{}", source.rsplit('/').next().unwrap_or(source), line + 1)
}
