//! From a list of names to the counters to read.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::attributes::kind;
use crate::{Counter, Machine, table};

/// How many counters one run can have.
pub const MOST_COUNTERS: usize = 32;
/// How many kinds of core a processor can have.
pub const MOST_PMUS: usize = 3;

/// The events that were asked for, and the counters that give them. Events share the counters they have in common.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// In the order given.
    pub events: Vec<Event>,
    /// Each has been opened once.
    pub counters: Vec<Counter>,
}

/// One event of a [`Plan`].
#[derive(Debug, Clone)]
pub struct Event {
    /// As the user spelled it, but for control characters.
    pub name: String,
    /// Its values are nanoseconds.
    pub is_time: bool,
    /// Probes neither cause nor disturb it, so a timed call has as many as an untimed one.
    pub is_repeatable: bool,
    /// How it departs from the definition of its preset.
    pub note: Option<&'static str>,
    /// The weight and index of each counter in its sum, or why it cannot be counted and the way out.
    pub terms: Result<Vec<(i64, usize)>, String>,
}

impl Plan {
    /// Resolves a comma-separated list of names, and tries each event.
    pub fn new(list: &str, machine: &Machine) -> Self {
        let mut plan = Self::default();
        for name in machine.expand(&list.replace(char::is_control, " ")) {
            let terms = machine.terms(name);
            let is_time = matches!(terms.as_deref(), Ok([(_, Counter::CpuTime)]));
            let is_repeatable = counts_arithmetic(name) || terms.iter().flatten().all(|(_, term)| is_discrete(term));
            let counters_before = plan.counters.len();
            let add = |(weight, counter)| Ok((weight, plan.add(counter, machine)?));
            let terms: Result<Vec<_>, _> = terms.and_then(|terms| terms.into_iter().map(add).collect());
            if terms.is_err() {
                plan.counters.truncate(counters_before);
            }
            let note = table::find(machine.model, name).and_then(|entry| entry.note);
            plan.events.push(Event { name: name.into(), is_time, is_repeatable, note, terms });
        }
        plan
    }

    fn add(&mut self, counter: Counter, machine: &Machine) -> Result<usize, String> {
        if let Some(index) = self.counters.iter().position(|known| *known == counter) {
            return Ok(index);
        }
        if self.counters.len() == MOST_COUNTERS {
            return Err(format!("a run can have {MOST_COUNTERS} counters; count it in another run"));
        }
        if let Counter::Perf(requests) = &counter {
            requests.iter().try_for_each(|request| machine.check(request))?;
        }
        self.counters.push(counter);
        Ok(self.counters.len() - 1)
    }

    /// One line that names the events that cannot be counted, with each reason once.
    pub fn complaint(&self) -> Option<String> {
        let mut by_reason: Vec<(&String, Vec<&str>)> = Vec::new();
        for event in &self.events {
            let Err(reason) = &event.terms else { continue };
            match by_reason.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, names)) => names.push(&event.name),
                None => by_reason.push((reason, [&event.name[..]].into())),
            }
        }
        let clauses: Vec<_> =
            by_reason.iter().map(|(reason, names)| format!("{}: {reason}", names.join(", "))).collect();
        (!clauses.is_empty()).then(|| format!("cannot count {}", clauses.join(". Nor ")))
    }
}

/// The runtime uses no floating point.
fn counts_arithmetic(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["fp_", "papi_fp_", "papi_dp_", "papi_sp_", "papi_fma_", "papi_vec_"].iter().any(|start| name.starts_with(start))
}

/// Whether the kernel counts it one occurrence at a time.
fn is_discrete(counter: &Counter) -> bool {
    const LAST_CLOCK: u64 = 1;
    match counter {
        Counter::Usage(_) => true,
        Counter::CpuTime => false,
        Counter::Perf(requests) => requests
            .iter()
            .all(|request| request.logged || (request.kind == kind::SOFTWARE && request.config[0] > LAST_CLOCK)),
    }
}
