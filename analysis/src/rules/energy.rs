//! Energy: measured for the whole run where RAPL could be read, and modelled for each function from its counters.

use std::collections::BTreeMap;

use instr_profile::Profile;
use serde::Serialize;

use super::facts::FunctionFacts;
use super::{Script, ScriptError, Skipped};

const BUILT_IN: &str = include_str!("../../rules/power-model.txt");

/// A steady power for each working thread, and an energy for each event.
#[derive(Debug, Clone)]
pub struct PowerModel {
    watts: f64,
    /// The names that an event may have, and its nanojoules.
    events: Vec<(Vec<String>, f64)>,
}

/// A run's energy.
#[derive(Debug, Serialize)]
pub struct Energy {
    /// What the processors of all its hosts used, other programs included.
    pub measured_joules: Option<f64>,
    /// The program's own functions, the greatest first. Empty if the run has none of the model's counters.
    pub modelled: Vec<Modelled>,
}

/// What the model gives for a function's work.
#[derive(Debug, Serialize)]
pub struct Modelled {
    /// The function's name.
    pub function: String,
    /// Summed over threads.
    pub joules: f64,
    /// The mean for one thread while it is there.
    pub watts: f64,
}

impl Default for PowerModel {
    fn default() -> Self {
        Self::parse(&Script { name: String::new(), text: BUILT_IN.into() }).expect("the built-in model is valid")
    }
}

impl PowerModel {
    /// Reads lines of the form `NAME = NUMBER`.
    pub fn parse(file: &Script) -> Result<Self, ScriptError> {
        let mut model = Self { watts: 0.0, events: Vec::new() };
        let error = |line, message: &str| ScriptError { file: file.name.clone(), line, message: message.into() };
        let lines = file.text.lines().map(|line| line.split('#').next().unwrap_or_default());
        for (line, number) in lines.zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let (names, value) = line.rsplit_once('=').unwrap_or_default();
            let names: Vec<String> = names.split_whitespace().map(String::from).collect();
            match (&names[..], value.trim().parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0)) {
                ([name], Some(watts)) if name.eq_ignore_ascii_case("watts") => model.watts = watts,
                ([_, ..], Some(nanojoules)) => model.events.push((names, nanojoules)),
                _ => return Err(error(Some(number), "expected `watts = NUMBER` or `EVENT = NANOJOULES`")),
            }
        }
        match model.watts > 0.0 || !model.events.is_empty() {
            true => Ok(model),
            false => Err(error(None, "the model is empty; give `watts = NUMBER` or `EVENT = NANOJOULES`")),
        }
    }

    /// Also says which of the model's counters the run lacks.
    pub(super) fn apply(
        &self,
        profile: &Profile,
        functions: &[FunctionFacts],
        counted: &[String],
    ) -> (Energy, Option<Skipped>) {
        let (mut terms, mut needs) = (Vec::new(), Vec::new());
        for (names, nanojoules) in &self.events {
            match names.iter().find_map(|name| counted.iter().find(|event| event.eq_ignore_ascii_case(name))) {
                Some(event) => terms.push((event, nanojoules)),
                None => needs.push(names[0].clone()),
            }
        }
        let model = |function: &FunctionFacts| {
            let dynamic =
                terms.iter().map(|&(event, each)| each * function.events.get(event).map_or(0.0, |&it| it as f64));
            let nanojoules = self.watts * function.work_ns as f64 + dynamic.sum::<f64>();
            Modelled {
                function: function.name.clone(),
                joules: nanojoules / 1e9,
                watts: nanojoules / function.work_ns as f64,
            }
        };
        let applies = !terms.is_empty() || self.events.is_empty();
        let mut modelled: Vec<_> =
            functions.iter().filter(|function| applies && function.work_ns > 0).map(model).collect();
        modelled.sort_by(|one, other| other.joules.total_cmp(&one.joules));
        let skipped = (!needs.is_empty()).then(|| Skipped { rule: "energy".into(), needs });
        (Energy { measured_joules: measured_joules(profile), modelled }, skipped)
    }
}

/// Each process sees its whole host, so a host counts once. A sum that lacks a host would mislead.
fn measured_joules(profile: &Profile) -> Option<f64> {
    let mut hosts: BTreeMap<&str, Option<f64>> = BTreeMap::new();
    for process in &profile.processes {
        let joules = hosts.entry(&process.host).or_default();
        *joules = joules.iter().copied().chain(process.conditions.host_joules).reduce(f64::max);
    }
    hosts.into_values().sum()
}
