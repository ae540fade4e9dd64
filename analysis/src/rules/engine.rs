//! Runs scripts over the facts, with no way out of the process and with limits on time and memory.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use instr_report::units;
use rhai::{Array, Dynamic, Engine, EvalAltResult, Map, Position, Scope};
use serde::Deserialize;
use serde_json::Value;

use super::places::{Locator, Place};
use super::{Finding, Script, Skipped};

const MOST_STEPS: u64 = 10_000_000;
/// One step can be as long as a copy of all the facts.
const MOST_TIME: Duration = Duration::from_secs(120);
const MOST_FINDINGS: usize = 10_000;
/// For any one value, with all that it holds. The facts of a very large program fit.
const MOST_ITEMS: usize = 1 << 22;
const MOST_TEXT_BYTES: usize = 1 << 27;
const DEEPEST: usize = 48;

/// A script that cannot be parsed, or that failed.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct ScriptError {
    pub(super) file: String,
    pub(super) line: Option<usize>,
    pub(super) message: String,
}

/// What the scripts have said so far.
#[derive(Default)]
pub struct Results {
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    /// The findings as later scripts see them.
    reported: Array,
}

pub struct Interpreter {
    engine: Engine,
    facts: Scope<'static>,
    results: Rc<RefCell<Results>>,
}

type Outcome<T> = Result<T, Box<EvalAltResult>>;

impl Interpreter {
    /// `facts` is a map of the constants that scripts see, and `counted` names the run's events.
    pub fn new(facts: &Value, counted: Vec<String>, locator: Locator) -> Self {
        let (mut engine, results) = (Engine::new(), Rc::<RefCell<Results>>::default());
        engine
            .set_max_operations(MOST_STEPS)
            .set_max_array_size(MOST_ITEMS)
            .set_max_map_size(MOST_ITEMS)
            .set_max_string_size(MOST_TEXT_BYTES)
            .set_max_call_levels(DEEPEST / 2)
            .set_max_expr_depths(DEEPEST, DEEPEST)
            .set_fail_on_invalid_map_property(true)
            .disable_symbol("eval");
        register_units(&mut engine);
        register_findings(&mut engine, &results, Rc::new(locator));
        register_remarks(&mut engine, &results, counted);
        let mut scope = Scope::new();
        for (name, value) in facts.as_object().into_iter().flatten() {
            scope.push_constant_dynamic(name.as_str(), to_script(value));
        }
        Self { engine, facts: scope, results }
    }

    pub fn run(&mut self, script: &Script) -> Result<(), ScriptError> {
        let error = |at: Position, message: String| ScriptError { file: script.name.clone(), line: at.line(), message };
        let parsed = self.engine.compile(&script.text);
        let parsed = parsed.map_err(|cause| error(cause.position(), cause.err_type().to_string()))?;
        let (shared, start) = (self.facts.len(), Instant::now());
        self.engine.on_progress(move |steps| (steps % 64 == 0 && start.elapsed() > MOST_TIME).then_some(Dynamic::UNIT));
        self.facts.push_constant("findings", self.results.borrow().reported.clone());
        let outcome = self.engine.run_ast_with_scope(&mut self.facts, &parsed);
        self.facts.rewind(shared);
        outcome.map_err(|cause| {
            let (at, message) = innermost(*cause);
            error(at, message)
        })
    }

    pub fn finish(self) -> Results {
        self.results.take()
    }
}

fn innermost(mut error: EvalAltResult) -> (Position, String) {
    let at = error.take_position();
    match error {
        EvalAltResult::ErrorInFunctionCall(_, _, inner, _) => {
            let (inner_at, message) = innermost(*inner);
            (inner_at.or_else(at), message)
        }
        EvalAltResult::ErrorTooManyOperations(_) => {
            (at, format!("stopped after {} steps; look for a loop that does not end", units::count(MOST_STEPS)))
        }
        EvalAltResult::ErrorTerminated(..) => {
            (at, format!("stopped after {} s; look for a loop that copies a large array", MOST_TIME.as_secs()))
        }
        EvalAltResult::ErrorRuntime(thrown, _) => (at, thrown.to_string()),
        other => (at, other.to_string()),
    }
}

fn register_units(engine: &mut Engine) {
    type Spelling = fn(f64) -> String;
    let spellings: [(&str, Spelling); 5] = [
        ("duration", |nanoseconds| units::duration(nanoseconds as u64)),
        ("percent", units::percent),
        ("count", |number| units::count(number.round() as u64)),
        ("bytes", |bytes| units::bytes(bytes as u64)),
        ("decimal", |number| format!("{number:.2}").trim_end_matches('0').trim_end_matches('.').into()),
    ];
    for (name, spell) in spellings {
        engine.register_fn(name, spell).register_fn(name, move |number: i64| spell(number as f64));
    }
    let refuse = || -> Outcome<()> { Err("a rule cannot sleep".into()) };
    engine.register_fn("sleep", move |_: i64| refuse()).register_fn("sleep", move |_: f64| refuse());
}

/// The argument of `report`. A script may add fields of its own, for later scripts.
#[derive(Deserialize)]
struct Report {
    rule: String,
    saving_ns: f64,
    evidence: String,
    advice: String,
    proven: Option<bool>,
}

fn register_findings(engine: &mut Engine, results: &Rc<RefCell<Results>>, locator: Rc<Locator>) {
    let (results, places) = (results.clone(), locator.clone());
    engine.register_fn("location", move |place: Map| -> Outcome<String> { Ok(places.describe(&read(&place)?)?) });
    let places = locator.clone();
    engine.register_fn("inlined_at", move |place: Map| -> Outcome<Dynamic> {
        Ok(places.inlined_at(&read(&place)?)?.map_or(Dynamic::UNIT, |line| line.short().into()))
    });
    engine.register_fn("report", move |mut fields: Map| -> Outcome<()> {
        let (report, place): (Report, Place) = (read(&fields)?, read(&fields)?);
        let results = &mut *results.borrow_mut();
        if report.saving_ns < 0.0 {
            return Err("`saving_ns` is negative".into());
        } else if results.findings.len() >= MOST_FINDINGS {
            return Err(format!("more than {MOST_FINDINGS} findings; report only what saves `run.worth_ns`").into());
        }
        let (function, position) = (locator.function(place.function)?, locator.position(&place)?);
        let finding = Finding {
            rule: report.rule,
            function: function.name.clone(),
            location: position.line.as_ref().map(|line| line.short()),
            saving_ns: report.saving_ns as u64,
            evidence: report.evidence,
            advice: report.advice,
            proven: report.proven.unwrap_or(true),
            file: position.line.map(|line| line.file),
            module: function.module.clone(),
            address: position.address,
        };
        fields.insert("proven".into(), finding.proven.into());
        fields.insert("saving_ns".into(), (report.saving_ns as i64).into());
        for optional in ["region", "calls", "after", "address"] {
            fields.entry(optional.into()).or_default();
        }
        results.findings.push(finding);
        results.reported.push(fields.into());
        Ok(())
    });
}

fn register_remarks(engine: &mut Engine, results: &Rc<RefCell<Results>>, counted: Vec<String>) {
    let notes = results.clone();
    let note = move |text: &str| {
        let notes = &mut notes.borrow_mut().notes;
        if notes.len() < MOST_FINDINGS {
            notes.push(text.chars().take(4096).collect());
        }
    };
    let debug = note.clone();
    engine.register_fn("note", note.clone()).on_print(note).on_debug(move |text, _, _| debug(text));

    let results = results.clone();
    engine.register_fn("counters", move |rule: &str, wanted: Array| -> Dynamic {
        let wanted: Vec<String> = wanted.iter().map(Dynamic::to_string).collect();
        let spelling = |name: &str| counted.iter().find(|event| event.eq_ignore_ascii_case(name));
        let found: Vec<_> = wanted.iter().map(|names| names.split_whitespace().find_map(spelling)).collect();
        let missing = wanted.iter().zip(&found).filter(|(_, found)| found.is_none());
        let needs: Vec<_> = missing.filter_map(|(names, _)| Some(names.split_whitespace().next()?.into())).collect();
        if needs.is_empty() {
            return found.into_iter().flatten().map(|name| name.as_str().into()).collect::<Array>().into();
        }
        let skipped = &mut results.borrow_mut().skipped;
        if !skipped.iter().any(|known| known.rule == rule) && skipped.len() < MOST_FINDINGS {
            skipped.push(Skipped { rule: rule.into(), needs });
        }
        Dynamic::UNIT
    });
}

fn to_script(value: &Value) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), Dynamic::from),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_script).collect::<Array>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.into(), to_script(value))).collect::<Map>().into()
        }
    }
}

/// Reads the plain fields of a script's map.
fn read<T: serde::de::DeserializeOwned>(fields: &Map) -> Outcome<T> {
    let plain = |value: &Dynamic| {
        let value = value.flatten_clone();
        let number = value.as_int().map(Value::from).or_else(|_| value.as_float().map(Value::from));
        number.or_else(|_| value.as_bool().map(Value::from)).or_else(|_| value.into_string().map(Value::from))
    };
    let fields = fields.iter().map(|(key, value)| (key.to_string(), plain(value).unwrap_or_default()));
    serde_json::from_value(fields.collect()).map_err(|cause| format!("in the map given here: {cause}").into())
}
