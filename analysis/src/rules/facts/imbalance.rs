//! Traces the waiting of a team to the functions whose work is uneven.

use serde::Serialize;

use super::actors::{actor, is_main};
use super::roles::{Role, starts_with_any};
use super::team::{Over, Team, Wait};
use super::tree::Tree;
use crate::rules::places::Place;
use crate::rules::statistics::{best, gain, mean, most, slowest};

/// Work that some members of a team have more of than others, while those wait.
#[derive(Debug, Serialize)]
pub struct Imbalance {
    pub over: Over,
    pub members: usize,
    /// Where the work is divided.
    pub place: Place,
    /// The function in which the uneven time is spent.
    pub spent_in: usize,
    pub min_ns: u64,
    pub mean_ns: u64,
    pub max_ns: u64,
    /// The rank, or the thread's number.
    pub slowest: u32,
    /// How many members have next to none of the work.
    pub idle: usize,
    /// The sums are even, but the trace shows that each step has a slow member.
    pub moves: bool,
    /// The slowest member has that much more work in all, too.
    pub overloaded: bool,
    /// The call that waits most, and the mean time for which members wait in it.
    pub shows_in: Option<Place>,
    pub wait_ns: u64,
    /// An OpenMP loop hands out its iterations as it runs.
    pub dynamic_schedule: bool,
    pub saving_ns: u64,
    /// That of `place`.
    #[serde(skip)]
    pub node: usize,
}

/// What all the searches in one run share.
pub struct Search<'a> {
    pub tree: &'a Tree<'a>,
    pub helpers: &'a [bool],
    pub worth_ns: f64,
    /// From a trace, for each node: the waiting, as a mean over ranks, that uneven work in or under it caused.
    pub caused: Option<&'a [f64]>,
}

/// Some of a node's work: what is left once the uneven parts under it are taken out.
struct Part {
    node: usize,
    times: Vec<f64>,
    caused_ns: f64,
}

impl Search<'_> {
    pub fn imbalances(&self, team: &Team, waits: &[Wait]) -> Vec<Imbalance> {
        let totals = team.work(self.tree, team.root);
        // The waiting that the members' totals do not explain comes from phases that have different slow members.
        let phased_ns = (waits.iter().map(|wait| mean(&wait.times)).sum::<f64>() - gain(&totals)).max(0.0);
        let teams: Vec<(Team, usize)> = match team.over {
            Over::Ranks => vec![(team.clone(), team.root)],
            Over::Threads => {
                let regions = self.tree.nodes[team.root].children.iter();
                regions.map(|&region| (team.regulars(self.tree, region), region)).collect()
            }
        };
        let mut found: Vec<Imbalance> = Vec::new();
        for (members, top) in teams.iter().filter(|_| !waits.is_empty()) {
            let parts = self.uneven_parts(members, *top);
            for part in &parts {
                let Some((saving_ns, moves)) = self.saving(members, part, phased_ns) else { continue };
                let callee = self.main_contributor(members, part, &parts);
                let part = callee.as_ref().unwrap_or(part);
                let saving_ns = saving_ns.min(if moves { part.caused_ns } else { gain(&part.times) });
                let Some(imbalance) = self.describe(members, part, waits, team, (saving_ns, moves)) else { continue };
                match found.iter_mut().find(|known| known.place == imbalance.place) {
                    Some(known) if known.saving_ns >= imbalance.saving_ns => known.saving_ns += imbalance.saving_ns,
                    Some(known) => *known = Imbalance { saving_ns: known.saving_ns + imbalance.saving_ns, ..imbalance },
                    None => found.push(imbalance),
                }
            }
        }
        found
    }

    fn whole(&self, team: &Team, node: usize) -> Part {
        let caused = self.caused.filter(|_| team.over == Over::Ranks);
        Part { node, times: team.work(self.tree, node), caused_ns: caused.map_or(0.0, |caused| caused[node]) }
    }

    /// The deepest parts of the tree under `top` that are uneven by themselves.
    fn uneven_parts(&self, team: &Team, top: usize) -> Vec<Part> {
        // Between two meetings, differences that cancel out make nobody wait.
        let may_hold_one = |part: &Part| match team.meets_in(self.tree, part.node) {
            true => most(part.times.iter().copied()) >= self.worth_ns,
            false => gain(&part.times).max(part.caused_ns) >= self.worth_ns,
        };
        let (mut visited, mut next) = (Vec::from_iter(Some(self.whole(team, top)).filter(may_hold_one)), 0);
        while let Some(node) = visited.get(next).map(|part| part.node) {
            let children = self.tree.nodes[node].children.iter();
            let large = children.filter(|&&child| self.tree.nodes[child].total(|it| it.work_ns) >= self.worth_ns);
            visited.extend(large.map(|&child| self.whole(team, child)).filter(may_hold_one));
            next += 1;
        }
        let mut parts: Vec<Part> = Vec::new();
        while let Some(rest) = visited.pop().map(|whole| self.without(whole, &parts)) {
            if self.tree.nodes[rest.node].role == Role::Own && (self.is_steady(team, &rest) || self.moves(team, &rest))
            {
                parts.push(rest);
            }
        }
        parts
    }

    fn lies_in(&self, inner: &Part, outer: usize) -> bool {
        self.tree.upwards(inner.node).any(|node| node == outer)
    }

    /// Takes out those of the parts that lie in or under the node.
    fn without(&self, mut rest: Part, parts: &[Part]) -> Part {
        for inner in parts.iter().filter(|inner| self.lies_in(inner, rest.node)) {
            rest.times.iter_mut().zip(&inner.times).for_each(|(time, inner)| *time = (*time - inner).max(0.0));
            rest.caused_ns -= inner.caused_ns;
        }
        rest
    }

    fn is_steady(&self, team: &Team, part: &Part) -> bool {
        gain(&part.times) >= self.worth_ns && team.is_uneven(&part.times, self.tree.nodes[part.node].is_paced())
    }

    fn moves(&self, team: &Team, part: &Part) -> bool {
        part.caused_ns >= self.worth_ns.max(team.jitter_ns(mean(&part.times), self.tree.nodes[part.node].is_paced()))
    }

    /// A callee that is within the margins for noise by itself may still be most of a part's excess.
    fn main_contributor(&self, team: &Team, part: &Part, all: &[Part]) -> Option<Part> {
        let (member, is_steady) = (slowest(&part.times), self.is_steady(team, part));
        let excess = |it: &Part| if is_steady { it.times[member] - mean(&it.times) } else { it.caused_ns };
        // What is left beside a part that has been found adds up towards `main`, and may cross the margin anywhere.
        let least = |callee: &Part| match all.iter().any(|other| self.lies_in(other, callee.node)) {
            true => 0.8 * excess(part),
            false => self.worth_ns.max(0.6 * excess(part)),
        };
        let callee = |caller: &Part| {
            let children = self.tree.nodes[caller.node].children.iter();
            children
                .map(|&child| self.without(self.whole(team, child), all))
                .find(|callee| excess(callee) >= least(callee))
        };
        std::iter::successors(callee(part), callee).last()
    }

    /// The function or region that gives the members their unequal amounts of a node's work.
    fn divider(&self, team: &Team, part: &Part) -> Option<usize> {
        let tree = self.tree;
        let calls = |node| team.values(tree, node, |share| share.calls);
        let follows_caller = |node: usize| {
            let (own, parent) = (calls(node), tree.nodes[node].parent);
            let is_called_more = own[slowest(&part.times)] > 1.05 * mean(&own) && !own.contains(&0.0);
            let is_loop_body = team.over == Over::Threads && own.iter().sum::<f64>() > calls(parent).iter().sum();
            let caller_decides = !tree.nodes[parent].communicates && !is_main(tree, parent);
            !tree.is_region(node) && (is_loop_body || (is_called_more && caller_decides))
        };
        let mut node = actor(tree, self.helpers, part.node)?;
        // All that a loop's iterations call is divided by that loop.
        let inside_region = tree.upwards(node).take_while(|&node| team.over == Over::Threads && !tree.is_region(node));
        node = inside_region.filter(|&node| follows_caller(node)).last().unwrap_or(node);
        while follows_caller(node)
            && let Some(caller) = actor(tree, self.helpers, tree.nodes[node].parent)
        {
            node = caller;
        }
        Some(node)
    }

    /// What evening out a part would save, if that is enough, and whether its slow member changes from step to step.
    fn saving(&self, team: &Team, part: &Part, phased_ns: f64) -> Option<(f64, bool)> {
        let (tree, Part { times, caused_ns, .. }) = (self.tree, part);
        let (member, totals) = (slowest(times), team.work(tree, team.root));
        let overload_ns = totals[member] - mean(&totals);
        let phased_ns = if self.caused.is_some() && team.over == Over::Ranks { *caused_ns } else { phased_ns };
        let steady_ns =
            if self.is_steady(team, part) { gain(times).min(overload_ns.max(0.0) + phased_ns) } else { 0.0 };
        let moves = self.moves(team, part) && *caused_ns > 1.5 * steady_ns;
        let saving_ns = if moves { *caused_ns } else { steady_ns };
        // Work that is uneven only because members have different jobs is no fault, so long as the sums agree.
        let is_real = moves || phased_ns >= 0.5 * saving_ns || {
            let scale = most(times.iter().copied()) - totals[member];
            let shifted: Vec<f64> = totals.iter().map(|total| (total + scale).max(0.0)).collect();
            team.is_uneven(&shifted, tree.nodes[part.node].is_paced())
        };
        // A small difference between two large jobs carries the noise of both.
        let is_remainder = !moves && saving_ns < 0.5 * gain(&part.times);
        let least_ns = if is_remainder { 2.0 * self.worth_ns } else { self.worth_ns };
        (saving_ns >= least_ns && is_real).then_some((saving_ns, moves))
    }

    fn describe(&self, team: &Team, part: &Part, waits: &[Wait], all: &Team, saving: (f64, bool)) -> Option<Imbalance> {
        let (tree, times, (saving_ns, moves)) = (self.tree, &part.times, saving);
        let (member, totals) = (slowest(times), team.work(tree, team.root));
        let divider = self.divider(team, part)?;
        let place_in_all = all.members.iter().position(|it| it.thread == team.members[member].thread)?;
        let shows_in =
            best(waits, |wait| mean(&wait.times) - if moves { 0.0 } else { 0.9 * wait.times[place_in_all] })?;
        let hands_out = |node: usize| {
            let name = tree.name(node);
            starts_with_any(name, "GOMP_loop __kmpc_dispatch") && name.contains("next") && !name.contains("static")
        };
        let max_ns = most(times.iter().copied());
        Some(Imbalance {
            over: team.over,
            members: times.len(),
            place: tree.place(divider)?,
            spent_in: tree.id(tree.owner(part.node)?)?,
            min_ns: times.iter().copied().fold(max_ns, f64::min) as u64,
            mean_ns: mean(times) as u64,
            max_ns: max_ns as u64,
            slowest: team.members[member].number,
            idle: times.iter().filter(|&&time| time < 0.02 * max_ns).count(),
            moves,
            overloaded: totals[member] - mean(&totals) >= 0.5 * saving_ns,
            shows_in: tree.place(shows_in.node),
            wait_ns: mean(&shows_in.times) as u64,
            dynamic_schedule: tree.subtree(divider).any(hands_out),
            saving_ns: saving_ns as u64,
            node: divider,
        })
    }
}
