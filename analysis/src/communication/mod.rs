//! Finds, in a trace, communication that could overlap with work, be merged, or become a collective operation.
//!
//! The trace becomes a [`history`]. The watched words give each buffer's [`uses`], on the scale of a thread's
//! [`pace`]. Each technique proposes changes, the [`model`] predicts their gain, and [`choice`] keeps those that count.

mod aggregate;
mod callers;
mod choice;
mod collective;
mod history;
mod loops;
mod model;
mod overlap;
mod pace;
mod reading;
mod room;
mod uses;

use instr_profile::Profile;
use serde::Serialize;

use self::history::{Place, Spot};
use self::model::{Model, Work};
use crate::rules::{self, Sources};

/// A gain of 5% must be reported, and predictions are rough.
const WORTHWHILE_SHARE: f64 = 0.03;
/// A run that is over in a few time slices says nothing.
const LEAST_GAIN_NS: u64 = 500_000;

/// What scripts see as `run.communication`.
#[derive(Debug, Default, Serialize)]
pub struct Communication {
    /// The trace says when buffers were used.
    pub has_dependences: bool,
    /// The share of the run that came after the trace was full.
    pub untraced_share: f64,
    pub overlaps: Vec<overlap::Overlap>,
    /// Further ones that the watched words suggest, but that could not be proven.
    pub doubtful_overlaps: Vec<overlap::Overlap>,
    pub aggregates: Vec<aggregate::Aggregate>,
    pub collectives: Vec<collective::Pattern>,
}

/// What the three techniques work with.
struct Study<'a> {
    profile: &'a Profile,
    sources: &'a dyn Sources,
    model: Model,
    has_dependences: bool,
    contention: f64,
}

impl Communication {
    /// `contention` is the share of its time for which the run waited for a processor.
    pub fn of(profile: &Profile, sources: &dyn Sources, contention: f64) -> Self {
        let history = reading::read(profile);
        let has_dependences = profile.has_dependences;
        let study = Study { profile, sources, model: Model::new(history), has_dependences, contention };
        let untraced_ns = study.model.history.untraced_ns;
        let [overlaps, doubtful_overlaps] = overlap::find(&study);
        Self {
            has_dependences,
            untraced_share: untraced_ns as f64 / (untraced_ns + study.model.span_ns(Work::Actual)).max(1) as f64,
            overlaps,
            doubtful_overlaps,
            aggregates: aggregate::find(&study),
            collectives: collective::find(&study),
        }
    }
}

impl Study<'_> {
    /// The least gain in the traced part of the run that deserves a finding.
    fn worth_ns(&self, work: Work) -> u64 {
        self.share_ns(WORTHWHILE_SHARE, work)
    }

    /// A share of the run. Typical work leaves out rare stretches, which on an idle machine are a real
    /// part of it.
    fn share_ns(&self, share: f64, work: Work) -> u64 {
        let actual = self.model.span_ns(Work::Actual);
        let least = self.at_least_ns(actual);
        ((share * self.model.span_ns(work).max(least).min(actual) as f64) as u64).max(LEAST_GAIN_NS)
    }

    /// How much of a wall time is surely neither the cost of recording nor a wait for a processor.
    fn at_least_ns(&self, wall_ns: u64) -> u64 {
        (wall_ns as f64 * (1.0 - self.contention).powi(3) / 4.0) as u64
    }

    /// A gain in the traced part, extended to the calls that the profile counted at the place after that.
    /// `None` if it is too little for the whole run.
    fn saving_ns(&self, place: u32, gain_ns: u64) -> Option<u64> {
        let history = &self.model.history;
        if history.untraced_ns == 0 {
            return Some(gain_ns);
        }
        let pair = |place: u32| (history.places[place as usize].site.function, history.places[place as usize].callee);
        let calls = history.lanes.iter().flat_map(|lane| &lane.calls);
        let traced = calls.filter(|call| pair(call.place) == pair(place)).count() as u64;
        let threads = self.profile.processes.iter().flat_map(|process| &process.threads);
        let counted = threads.flat_map(|thread| {
            let caller = |parent: Option<usize>| thread.paths[parent?].function;
            let is_it = move |path: &&instr_profile::CallPath| {
                (caller(path.parent), path.function) == (pair(place).0, Some(pair(place).1))
            };
            thread.paths.iter().filter(is_it).map(|path| path.cost.calls)
        });
        let factor = counted.fold(0, u64::saturating_add).max(traced) as f64 / traced.max(1) as f64;
        let saving_ns = (gain_ns + history.untraced_ns).min((factor * gain_ns as f64) as u64);
        (saving_ns
            >= self.worth_ns(Work::Typical) + (WORTHWHILE_SHARE * self.at_least_ns(history.untraced_ns) as f64) as u64)
            .then_some(saving_ns)
    }

    /// One of the history's places, as scripts name it. A tail call is the function's one jump to the callee.
    fn call(&self, place: u32) -> rules::Place {
        let Place { site, callee } = self.model.history.places[place as usize];
        let function = site.function.unwrap_or(callee);
        let [own, called] = [function, callee].map(|id| &self.profile.functions[id.0]);
        let calls = self.sources.calls(own);
        let mut matches = calls.iter().filter(|call| match site.address {
            Some(address) => (call.address..call.end).contains(&address),
            None => call.is_jump && call.leads_to(own, called),
        });
        let address = matches.next().filter(|_| matches.next().is_none()).map(|call| call.address).or(site.address);
        rules::Place { function: function.0, calls: Some(callee.0), address, ..rules::Place::default() }
    }
}

fn instruction(Spot { site, callee, .. }: Spot) -> Option<rules::Place> {
    let calls = callee.map(|callee| callee.0);
    Some(rules::Place { function: site.function?.0, calls, address: site.address, ..rules::Place::default() })
}
