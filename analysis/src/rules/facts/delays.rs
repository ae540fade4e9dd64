//! Calls of MPI that come late, so that other ranks wait for them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::actors::actor;
use super::imbalance::{Imbalance, Search};
use super::roles::{Exchange, Role};
use super::team::{Team, Wait};
use super::tree::{ROOT, Tree};
use crate::rules::places::Place;
use crate::rules::statistics::{best, mean, most, slowest};

/// Times the contention, the most that one call waits for a rank that has lost its processor.
const PREEMPTION_NS: f64 = 60e6;

/// Who is late.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Sender,
    Receiver,
    /// A member of a collective operation.
    Collective,
}

/// A call of MPI on one call path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub node: usize,
    pub address: Option<u64>,
}

/// The time that one call made others wait, divided in four ways.
#[derive(Default)]
pub struct Tally {
    by_waiter: BTreeMap<usize, f64>,
    by_site: BTreeMap<Site, f64>,
    by_late: BTreeMap<usize, f64>,
    by_cause: BTreeMap<usize, f64>,
}

/// A call that comes late by more than chance explains.
#[derive(Debug, Serialize)]
pub struct Delay {
    pub kind: Kind,
    /// The late call.
    pub place: Place,
    /// The rank that is late most.
    pub late_rank: u32,
    /// The time for which it does not work. Changing only the order of its calls can save no more.
    pub slack_ns: u64,
    /// The function whose work makes it late.
    pub cause: Place,
    /// The part of the waiting that this function explains.
    pub cause_share: f64,
    /// The waiting ranks run it too.
    pub cause_is_common: bool,
    /// They make the late call too, as in a halo exchange.
    pub is_exchange: bool,
    /// The call that waits most, and the rank that does.
    pub shows_in: Place,
    pub waiting_rank: u32,
    /// That rank's, or in a collective operation the mean over the ranks that wait.
    pub wait_ns: u64,
    /// The index of the imbalance that is behind it.
    pub imbalance: Option<usize>,
    /// It comes from a trace, and not from sums.
    pub proven: bool,
    pub saving_ns: u64,
    /// The most that the other ranks' work lets this and calls like it save together.
    pub room_ns: u64,
}

impl Tally {
    /// One wait, as the time that each node caused.
    pub fn one(waiter: usize, site: Site, late: usize, causes: impl Iterator<Item = (usize, f64)>) -> Self {
        let by_cause: BTreeMap<usize, f64> = causes.collect();
        let wait_ns = by_cause.values().sum();
        let (by_waiter, by_late) = ([(waiter, wait_ns)].into(), [(late, wait_ns)].into());
        Self { by_waiter, by_site: [(site, wait_ns)].into(), by_late, by_cause }
    }

    pub fn add(&mut self, other: Self) {
        fn merge<K: Ord>(sums: &mut BTreeMap<K, f64>, more: BTreeMap<K, f64>) {
            more.into_iter().for_each(|(key, time)| *sums.entry(key).or_default() += time);
        }
        merge(&mut self.by_waiter, other.by_waiter);
        merge(&mut self.by_site, other.by_site);
        merge(&mut self.by_late, other.by_late);
        merge(&mut self.by_cause, other.by_cause);
    }

    pub fn scale(&mut self, factor: f64) {
        let Self { by_waiter, by_site, by_late, by_cause } = self;
        let times = [by_waiter, by_late, by_cause].into_iter().flat_map(BTreeMap::values_mut);
        times.chain(by_site.values_mut()).for_each(|time| *time *= factor);
    }

    /// What sums alone suggest about the waiting in one call.
    fn guess(tree: &Tree, team: &Team, wait: &Wait) -> Option<((Kind, Site), Self)> {
        let (waiter, site) = (slowest(&wait.times), |node| Site { node, address: None });
        let share = |node: usize, member: usize| tree.nodes[node].share(team.members[member].thread);
        let (kind, late, late_node) = match tree.nodes[wait.node].role {
            Role::Communication(Exchange::Collective) => {
                let others = (0..wait.times.len()).filter(|&member| member != waiter);
                (Kind::Collective, best(others, |&member| -wait.times[member])?, wait.node)
            }
            Role::Communication(exchange @ (Exchange::Receive | Exchange::Probe | Exchange::Send)) => {
                let (kind, direction) =
                    if exchange == Exchange::Send { (Kind::Receiver, 1) } else { (Kind::Sender, 0) };
                let messages =
                    |node, member| [share(node, member).messages_received, share(node, member).messages_sent];
                let (work, count) = (team.work(tree, ROOT), messages(wait.node, waiter)[direction]);
                let pairs = tree.profile.messages.iter().map(|pair| [pair.to, pair.from]);
                let peers =
                    pairs.filter(|ends| ends[direction] == team.members[waiter].number).map(|ends| ends[1 - direction]);
                let peers = peers.filter_map(|rank| team.members.binary_search_by_key(&rank, |it| it.number).ok());
                let late = best(peers.filter(|&member| member != waiter), |&member| work[member])?;
                let other_ends = (0..tree.nodes.len()).map(|node| (node, messages(node, late)[1 - direction]));
                let likeness = |&(_, theirs): &(usize, u64)| -(theirs.abs_diff(count) as f64);
                (kind, late, best(other_ends.filter(|&(_, theirs)| theirs > 0), likeness)?.0)
            }
            _ => return None,
        };
        let own = || (1..tree.nodes.len()).filter(|&node| tree.nodes[node].role == Role::Own);
        let excess = |node: usize| share(node, late).self_ns as f64 - share(node, waiter).self_ns as f64;
        let wait_ns = wait.times[waiter];
        let by_cause: Vec<(usize, f64)> = match best(own(), |&node| excess(node))? {
            node if excess(node) >= 0.5 * wait_ns => vec![(node, excess(node))],
            _ if wait_ns < team.contention() * PREEMPTION_NS * share(wait.node, waiter).calls as f64 => return None,
            _ => own().map(|node| (node, share(node, late).self_ns as f64)).collect(),
        };
        // Ranks can only have waited for work that somebody did.
        let rivals = if kind == Kind::Collective { (wait.times.len() - 1) as f64 } else { 1.0 };
        let explained = (rivals * by_cause.iter().map(|&(_, time)| time).sum::<f64>() / wait_ns).min(1.0);
        let by_waiter = wait.times.iter().map(|time| time * explained).enumerate().collect();
        let tally = Self { by_waiter, ..Self::one(waiter, site(wait.node), late, by_cause.into_iter()) };
        (explained >= 0.5).then_some(((kind, site(late_node)), tally))
    }
}

fn chief<K: Copy>(times: &BTreeMap<K, f64>) -> Option<K> {
    best(times, |(_, time)| **time).map(|(&key, _)| key)
}

/// Judges tallies of waiting.
pub struct Judge<'a> {
    pub search: &'a Search<'a>,
    pub team: &'a Team,
    pub imbalances: &'a [Imbalance],
}

impl Judge<'_> {
    /// From a trace's tallies if there are any, and otherwise from the profile's waits.
    pub fn delays(&self, traced: Option<FxHashMap<(Kind, Site), Tally>>, waits: &[Wait]) -> Vec<Delay> {
        let proven = traced.is_some();
        let mut tallies: BTreeMap<_, _> = traced.into_iter().flatten().collect();
        let long =
            waits.iter().filter(|wait| !proven && most(wait.times.iter().copied()) >= 0.5 * self.search.worth_ns);
        for (key, tally) in long.filter_map(|wait| Tally::guess(self.search.tree, self.team, wait)) {
            tallies.entry(key).or_default().add(tally);
        }
        let delays = tallies.iter().filter_map(|(&(kind, site), tally)| self.delay(kind, site, tally, proven));
        let mut delays: Vec<Delay> = delays.collect();
        delays.sort_by_key(|delay| std::cmp::Reverse(delay.saving_ns));
        // One call may be reached on several paths.
        let mut merged: Vec<Delay> = Vec::new();
        for delay in delays {
            let spot = |it: &Delay| (it.kind, Place { after: None, ..it.place });
            match merged.iter_mut().find(|known| spot(known) == spot(&delay)) {
                Some(known) => {
                    known.saving_ns = known.saving_ns.saturating_add(delay.saving_ns).min(known.room_ns);
                    if known.kind == Kind::Collective || known.waiting_rank == delay.waiting_rank {
                        known.wait_ns = known.wait_ns.saturating_add(delay.wait_ns);
                    }
                }
                None => merged.push(delay),
            }
        }
        merged.retain(|delay| delay.saving_ns as f64 >= self.search.worth_ns);
        merged
    }

    fn delay(&self, kind: Kind, site: Site, tally: &Tally, proven: bool) -> Option<Delay> {
        let (Search { tree, helpers, worth_ns, .. }, team) = (self.search, self.team);
        let (waiter, late, node) = (chief(&tally.by_waiter)?, chief(&tally.by_late)?, chief(&tally.by_cause)?);
        let large = |times: &BTreeMap<usize, f64>| -> BTreeMap<usize, f64> {
            let least = 0.5 * most(times.values().copied());
            times.iter().filter(|&(_, &time)| time >= least).map(|(&member, &time)| (member, time)).collect()
        };
        let wait_ns = mean(&Vec::from_iter(large(&tally.by_waiter).into_values()));
        if wait_ns < 0.25 * worth_ns {
            return None;
        }
        let work = team.work(tree, ROOT);
        let (saving_ns, room_ns) = if kind == Kind::Collective {
            (tally.by_waiter.values().sum::<f64>() / team.members.len() as f64, team.span_ns)
        } else {
            // The run cannot become shorter than the work of the ranks that are not late.
            let latecomers = large(&tally.by_late);
            let all_are_late = latecomers.len() == work.len();
            let others = (0..work.len()).filter(|member| all_are_late || !latecomers.contains_key(member));
            let room_ns = team.span_ns - most(others.map(|member| work[member]));
            (wait_ns.min(room_ns), room_ns)
        };
        let own_times = |node: usize| team.values(tree, node, |share| share.self_ns);
        let (times, is_paced) = (own_times(node), tree.nodes[node].is_paced());
        let is_exchange = tree.nodes[site.node].share(team.members[waiter].thread).calls > 0;
        let is_steady = times[late] - times[waiter] >= 0.5 * wait_ns && team.is_uneven(&times, is_paced);
        let jitter_ns = team.jitter_ns(tally.by_cause.keys().map(|&node| mean(&own_times(node))).sum(), is_paced);
        if !is_steady && saving_ns < jitter_ns {
            return None;
        }
        let cause = actor(tree, helpers, node)?;
        let under_cause = tally.by_cause.iter().filter(|&(&node, _)| tree.upwards(node).any(|outer| outer == cause));
        let caller = tree.nodes[site.node].parent;
        let earlier = tree.upwards(node).find(|&outer| tree.nodes[outer].parent == caller);
        let at = |site: Site| Some(Place { address: site.address, ..tree.place(site.node)? });
        Some(Delay {
            kind,
            place: Place { after: earlier.and_then(|node| tree.id(node)), ..at(site)? },
            late_rank: team.members[late].number,
            slack_ns: (team.span_ns - work[late]) as u64,
            cause: tree.place(cause)?,
            cause_share: under_cause.map(|(_, time)| time).sum::<f64>() / tally.by_cause.values().sum::<f64>().max(1.0),
            cause_is_common: times[waiter] > 0.02 * times[late],
            is_exchange,
            shows_in: at(chief(&tally.by_site)?)?,
            waiting_rank: team.members[waiter].number,
            wait_ns: if kind == Kind::Collective { wait_ns } else { tally.by_waiter[&waiter] } as u64,
            imbalance: self.imbalances.iter().position(|it| tree.upwards(node).any(|outer| outer == it.node)),
            proven,
            saving_ns: saving_ns as u64,
            room_ns: room_ns as u64,
        })
    }
}
