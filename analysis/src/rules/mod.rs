//! Says what to change: works out facts about runs, and has scripts judge them.

mod engine;
mod facts;
mod places;

use std::rc::Rc;

use instr_profile::Profile;
use serde::Serialize;

use self::engine::Interpreter;
pub use self::engine::ScriptError;
pub use self::facts::Efficiency;
use self::facts::Run;
use self::places::Locator;
pub use self::places::{Call, Callee, Line, Sources};

macro_rules! scripts {
    ($($name:literal),+ $(,)?) => {
        &[$((concat!($name, ".rhai"), include_str!(concat!("../../rules/", $name, ".rhai")))),+]
    };
}

/// They run in this order, so each can build on the findings of those before it.
const BUILT_IN: &[(&str, &str)] = scripts!["load-imbalance",];

/// A file of rules.
#[derive(Debug, Clone)]
pub struct Script {
    /// What errors call it.
    pub name: String,
    /// Its source, in Rhai.
    pub text: String,
}

impl Script {
    /// The rules that always run, in order.
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().map(|&(name, text)| Self { name: name.into(), text: text.into() })
    }
}

/// Something to change.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// The rule's name.
    pub rule: String,
    /// The program's own function in which to act.
    pub function: String,
    /// The file's name and the line, where there is debug information.
    pub location: Option<String>,
    /// The wall time that the change could save.
    pub saving_ns: u64,
    /// What was measured.
    pub evidence: String,
    /// What to do.
    pub advice: String,
    /// False where the cause is inferred, and the run does not show it.
    pub proven: bool,
    /// The whole path of the location's file.
    pub file: Option<String>,
    /// The program or library that holds the function.
    pub module: String,
    /// Of the call, or else of the function, in the original file.
    pub address: Option<u64>,
}

/// A rule that could not be applied.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Skipped {
    /// Its name.
    pub rule: String,
    /// The counters that the run lacks.
    pub needs: Vec<String>,
}

/// What the rules conclude.
#[derive(Debug, Serialize)]
pub struct Analysis {
    /// The largest saving first.
    pub findings: Vec<Finding>,
    /// The wall time between `MPI_Init` and `MPI_Finalize`, or of the whole run.
    pub span_ns: u64,
    /// `None` for a run with one rank and no OpenMP.
    pub efficiency: Option<Efficiency>,
    /// The rules that lack a counter.
    pub skipped: Vec<Skipped>,
    /// What else the rules have to say.
    pub notes: Vec<String>,
    /// What the scripts saw.
    #[serde(skip)]
    pub facts: serde_json::Value,
}

impl Analysis {
    /// Applies the built-in rules, and then `scripts`.
    pub fn new(profile: &Profile, scripts: &[Script], sources: Rc<dyn Sources>) -> Result<Self, ScriptError> {
        let run = Run::new(profile);
        let facts = serde_json::json!({ "run": run });
        let mut interpreter =
            Interpreter::new(&facts, run.events, Locator { functions: profile.functions.clone(), sources });
        Script::built_in().chain(scripts.iter().cloned()).try_for_each(|script| interpreter.run(&script))?;
        let engine::Results { mut findings, skipped, notes, .. } = interpreter.finish();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
        Ok(Self { findings, span_ns: run.span_ns, efficiency: run.efficiency, skipped, notes, facts })
    }
}
