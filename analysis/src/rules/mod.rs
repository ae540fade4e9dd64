//! Says what to change: works out facts about runs, and has scripts judge them.

mod energy;
mod engine;
mod facts;
mod places;
mod statistics;
mod study;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use instr_profile::{LabelError, Profile};
use serde::Serialize;

pub use self::energy::{Energy, Modelled, PowerModel};
use self::engine::Interpreter;
pub use self::engine::ScriptError;
pub use self::facts::Efficiency;
use self::facts::Run;
use self::places::Locator;
pub use self::places::{Call, Callee, Line, NoSources, Place, Sources};
pub use self::study::{Growth, Kind as StudyKind, Point, Study};

macro_rules! scripts {
    ($($name:literal),+ $(,)?) => {
        &[$((concat!($name, ".rhai"), include_str!(concat!("../../rules/", $name, ".rhai")))),+]
    };
}

/// They run in this order, so each can build on the findings of those before it.
const BUILT_IN: &[(&str, &str)] = scripts![
    "poor-scaling",
    "load-imbalance",
    "late-messages",
    "wait-at-collective",
    "counters",
    "overlap",
    "aggregate-messages",
    "use-collective",
    "notes"
];

const NO_STUDY: &str = "These runs make no study. It takes runs that differ from the largest in one thing only: \
    the ranks, the threads, or a number in INSTR_LABELS.";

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
    /// The index of the profile that the findings are about.
    pub profile: usize,
    /// The wall time between `MPI_Init` and `MPI_Finalize`, or of the whole run.
    pub span_ns: u64,
    /// `None` for a run with one rank and no OpenMP.
    pub efficiency: Option<Efficiency>,
    /// One for each parameter that the runs vary.
    pub studies: Vec<Study>,
    /// Measured and modelled.
    pub energy: Energy,
    /// The rules that lack a counter.
    pub skipped: Vec<Skipped>,
    /// What else the rules have to say.
    pub notes: Vec<String>,
    /// What the scripts saw.
    #[serde(skip)]
    pub facts: serde_json::Value,
}

/// What to analyse, and how.
pub struct Request<'a> {
    /// At least one run. Several make a study, and the other rules look at the largest.
    pub profiles: &'a [Profile],
    /// They run after the built-in ones.
    pub scripts: &'a [Script],
    /// What turns counters into energy.
    pub power_model: &'a PowerModel,
    /// Where calls and lines come from.
    pub sources: Rc<dyn Sources>,
}

/// Why there is no analysis.
#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    /// A script is at fault.
    #[error(transparent)]
    Script(#[from] ScriptError),
    /// A run's labels are.
    #[error(transparent)]
    Labels(#[from] LabelError),
}

impl Analysis {
    /// Works out the facts, and applies the rules.
    pub fn new(request: Request) -> Result<Self, AnalysisError> {
        let Request { profiles, scripts, power_model, sources } = request;
        let (largest, series) = if profiles.len() > 1 { study::arrange(profiles)? } else { (0, Vec::new()) };
        let studies: Vec<Study> = series.into_iter().map(|series| Study::new(series, profiles)).collect();
        let profile = &profiles[largest];
        let run = Run::new(profile, &*sources);
        let (energy, lacking) = power_model.apply(profile, &run.functions, &run.events);
        let facts = serde_json::json!({ "run": run, "studies": studies, "energy": energy });
        let locator = Locator { functions: profile.functions.clone(), sources };
        let mut interpreter = Interpreter::new(&facts, run.events, locator);
        Script::built_in().chain(scripts.iter().cloned()).try_for_each(|script| interpreter.run(&script))?;

        let engine::Results { mut findings, mut skipped, mut notes, .. } = interpreter.finish();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
        skipped.extend(lacking);
        notes.extend((profiles.len() > 1 && studies.is_empty()).then(|| NO_STUDY.into()));
        let Run { span_ns, efficiency, .. } = run;
        Ok(Self { findings, profile: largest, span_ns, efficiency, studies, energy, skipped, notes, facts })
    }
}
