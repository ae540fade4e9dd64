//! What scripts know about a run. `docs/rules.md` describes every field.

mod actors;
mod delays;
mod efficiency;
mod functions;
mod history;
mod imbalance;
mod phases;
mod polling;
mod replay;
mod roles;
mod team;
mod tree;

use instr_profile::Profile;
use serde::Serialize;

use self::delays::{Delay, Judge};
pub use self::efficiency::Efficiency;
pub use self::functions::FunctionFacts;
use self::imbalance::{Imbalance, Search};
pub use self::phases::{Phase, Phases};
use self::replay::Traced;
use self::team::Team;
use self::tree::Tree;
use super::Sources;
use crate::communication::Communication;

/// A little under the 5% that is promised, because savings are estimates.
const WORTHWHILE_SHARE: f64 = 0.04;
/// Starting processes and one lost time slice make differences of this size.
const LEAST_SAVING_NS: f64 = 10e6;

/// The constant `run`.
#[derive(Debug, Serialize)]
pub struct Run {
    pub ranks: usize,
    /// The most in one process.
    pub threads: usize,
    pub span_ns: u64,
    /// The least saving that deserves a finding.
    pub worth_ns: u64,
    pub traced: bool,
    /// The greatest share of its time for which a rank waited for a processor.
    pub contention: f64,
    /// How much longer than the fastest core at its best a rank's core took for a fixed loop, at most.
    pub slow_core: f64,
    /// The sum over processes, as far as it was recorded.
    pub peak_rss_bytes: u64,
    pub events: Vec<String>,
    pub efficiency: Option<Efficiency>,
    pub functions: Vec<FunctionFacts>,
    pub imbalances: Vec<Imbalance>,
    pub delays: Vec<Delay>,
    pub communication: Communication,
}

impl Run {
    pub fn new(profile: &Profile, sources: &dyn Sources) -> Self {
        let mut tree = Tree::new(profile);
        let events = functions::counted(&tree);
        let functions = functions::functions(&mut tree, &events);
        let ranks = Team::of_ranks(&tree);
        let (span_ns, regions) = (ranks.span_ns, ranks.regions(&tree));
        let worth_ns = (WORTHWHILE_SHARE * span_ns).max(LEAST_SAVING_NS);
        let workers = ranks.without_coordinator(&tree);
        let traced = Traced::read(&mut tree, &workers);
        let (tallies, caused) = traced.map(|traced| (traced.tallies, traced.caused)).unzip();
        let (helpers, waits) = (actors::helpers(&tree), workers.waits(&tree));
        let search = Search { tree: &tree, helpers: &helpers, worth_ns, caused: caused.as_deref() };
        let mut imbalances = search.imbalances(&workers, &waits);
        let delays = Judge { search: &search, team: &workers, imbalances: &imbalances }.delays(tallies, &waits);
        imbalances.extend(regions.iter().flat_map(|team| search.imbalances(team, &team.waits(&tree))));
        let processes = || profile.processes.iter();
        Self {
            ranks: ranks.members.len(),
            threads: processes().map(|process| process.threads.len()).max().unwrap_or(0),
            span_ns: span_ns as u64,
            worth_ns: worth_ns as u64,
            traced: !profile.timelines.is_empty(),
            contention: ranks.contention(),
            slow_core: ranks.slow_core(),
            peak_rss_bytes: processes().filter_map(|it| it.memory.peak_rss_bytes).fold(0, u64::saturating_add),
            events,
            efficiency: Efficiency::of(&tree, &ranks, &regions),
            functions,
            imbalances,
            delays,
            communication: Communication::of(profile, sources, ranks.contention()),
        }
    }
}
