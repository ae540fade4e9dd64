//! Ranks or threads that share work and wait for each other, and how far their times can be trusted.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::roles::{Exchange, Role};
use super::tree::{ROOT, Share, Tree};
use crate::rules::statistics::{best, gain, mean, most, slowest, unevenness};

/// Generous costs of a call that does not wait. Only what takes longer on every member counts as waiting.
const CALL_NS: f64 = 20_000.0;
const BYTE_NS: f64 = 2.0;
/// What a call loses, on top of that, to a member that is waiting for a processor.
const TIME_SLICE_NS: f64 = 8e6;
/// On an idle machine: the share of the slowest member's time by which equal work stays above the mean, and the
/// share of equal work for which members wait in each step. The margins for a busy one come from trials under load.
const LEAST_UNEVENNESS: f64 = 0.05;
const LEAST_JITTER: f64 = 0.15;
/// Traps, and the page faults that follow a scout, slow one rank in one step and another in the next.
const LEAST_JITTER_UNDER_WATCHES: f64 = 0.4;

/// Times the contention, the unevenness that rivals for a core's caches and units add to processor times.
const CROWDING: f64 = 0.15;
/// Processor times are sampled at the kernel's ticks, so a smaller difference may be chance.
const LEAST_SAMPLED_NS: f64 = 25e6;

/// What a team is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Over {
    /// The ranks of a job.
    Ranks,
    /// The threads of an OpenMP region.
    Threads,
}

#[derive(Clone, Copy)]
pub struct Member {
    /// An index into the tree's threads.
    pub thread: usize,
    /// Its rank, or its number in its process.
    pub number: u32,
    /// The share of its time for which it had to wait for a processor.
    pub contention: f64,
    /// For a rank, what all its work took: as it happened, and without waiting for a processor. Otherwise zeros.
    pub effort_ns: [f64; 2],
    /// How many times longer than the fastest rank's core at its best its core took for equal work, at most.
    slowness: f64,
}

impl Member {
    /// What some of its work would have taken without waiting for a processor.
    fn undisturbed_ns(&self, time_ns: f64) -> f64 {
        // What was measured during the work itself says more than the wait for a processor over the whole run.
        match self.effort_ns {
            [wall_ns, own_ns] if wall_ns >= LEAST_SAMPLED_NS => time_ns * own_ns / wall_ns,
            _ => time_ns * (1.0 - self.contention),
        }
    }
}

#[derive(Clone)]
pub struct Team {
    pub over: Over,
    pub members: Vec<Member>,
    /// The node under which they work together.
    pub root: usize,
    /// The longest time that any rank spent between the start and the end of MPI.
    pub span_ns: f64,
    least_jitter: f64,
}

/// A call in which members wait, and how long each does.
pub struct Wait {
    pub node: usize,
    pub times: Vec<f64>,
}

impl Team {
    /// The leading thread of each rank.
    pub fn of_ranks(tree: &Tree) -> Self {
        let mut outside = vec![0.0; tree.threads.len()];
        let edges =
            tree.nodes.iter().filter(|it| matches!(it.role, Role::Start | Role::Communication(Exchange::Finish)));
        edges.flat_map(|node| &node.shares).for_each(|share| outside[share.thread] += share.self_ns as f64);
        let process = |thread: usize| &tree.profile.processes[tree.threads[thread].0];
        let is_first = |thread: usize| thread == 0 || tree.threads[thread - 1].0 != tree.threads[thread].0;
        let claim = |&thread: &usize| (outside[thread] > 0.0, is_first(thread), tree.threads[thread].1.time_ns);
        let threads: Vec<usize> = (0..tree.threads.len()).collect();
        let has_ranks = tree.profile.processes.iter().any(|process| process.rank.is_some());
        let ranks = threads.chunk_by(|&one, &other| process(one).rank == process(other).rank);
        let leads = ranks.filter_map(|threads| threads.iter().copied().max_by_key(claim));
        let leads: Vec<usize> = leads.filter(|&thread| process(thread).rank.is_some() == has_ranks).collect();
        let span_ns = most(leads.iter().map(|&thread| tree.threads[thread].1.time_ns as f64 - outside[thread]));
        let bests = leads.iter().map(|&thread| process(thread).conditions.least_yardstick_ns);
        let fastest_ns = bests.filter(|&time| time > 0.0).fold(f64::INFINITY, f64::min);
        let member = |&thread: &usize| {
            let conditions = process(thread).conditions;
            let contention = conditions.contention(span_ns).min(0.75);
            let effort_ns = [conditions.work_ns, conditions.undisturbed_work_ns()].map(|time| time as f64);
            let slowness = (conditions.yardstick_ns / fastest_ns).max(1.0);
            Member { thread, number: process(thread).rank.unwrap_or(0), contention, effort_ns, slowness }
        };
        let least_jitter = if tree.profile.has_dependences { LEAST_JITTER_UNDER_WATCHES } else { LEAST_JITTER };
        Self { over: Over::Ranks, members: leads.iter().map(member).collect(), root: ROOT, span_ns, least_jitter }
    }

    /// Leaves out the one rank, if there is one, that only hands out work and collects results. It waits by design.
    pub fn without_coordinator(&self, tree: &Tree) -> Self {
        let (work, mut team) = (self.work(tree, ROOT), self.clone());
        let total_ns: f64 = work.iter().sum();
        // Storing the results may take a while, but is not the others' kind of work.
        let own = (1..tree.nodes.len()).filter(|&node| tree.nodes[node].role == Role::Own);
        let task = best(own, |&node| tree.nodes[node].total(|share| share.self_ns));
        let takes_part =
            |member: usize| task.is_none_or(|node| tree.nodes[node].share(self.members[member].thread).calls > 0);
        let is_idle = |&member: &usize| {
            let others_ns = (total_ns - work[member]) / (work.len() - 1).max(1) as f64;
            work[member] < others_ns * if takes_part(member) { 0.1 } else { 0.4 }
        };
        if let [idle] = (0..work.len()).filter(is_idle).collect::<Vec<_>>()[..] {
            let (rank, messages) = (self.members[idle].number, &tree.profile.messages);
            let peers = |end: fn(&instr_profile::Traffic) -> u32| messages.iter().filter(|it| end(it) == rank).count();
            // Of two ranks, any has the other for a peer. The one that has no work may be a halo's neighbour.
            let is_master = work.len() > 2 || (!takes_part(idle) && self.waits_for_replies(tree, idle));
            if is_master
                && peers(|pair| pair.from).min(peers(|pair| pair.to)) >= (work.len() / 2).max(2).min(work.len() - 1)
            {
                team.members.remove(idle);
                // A worker that gets more of a processor is given more tasks, which is no fault.
                team.members.iter_mut().for_each(|member| member.effort_ns = [0.0; 2]);
            }
        }
        team
    }

    /// Whether most of a member's communication is messages, other than exchanges that all members make alike.
    fn waits_for_replies(&self, tree: &Tree, member: usize) -> bool {
        let (mut all_ns, mut waiting_ns) = (0.0, 0.0);
        for node in &tree.nodes {
            let Role::Communication(exchange) = node.role else { continue };
            let sends = |member: &Member| node.share(member.thread).messages_sent > 0;
            let is_own_part = matches!(exchange, Exchange::Receive | Exchange::Probe | Exchange::Send)
                && !self.members.iter().all(sends);
            let time_ns = node.share(self.members[member].thread).self_ns as f64;
            (all_ns, waiting_ns) = (all_ns + time_ns, waiting_ns + if is_own_part { time_ns } else { 0.0 });
        }
        waiting_ns > 0.5 * all_ns
    }

    /// A team for each call path on which the busiest rank opens OpenMP regions. No other's can hold up the run.
    pub fn regions(&self, tree: &Tree) -> Vec<Self> {
        let Some(&lead) = self.members.get(slowest(&self.work(tree, ROOT))) else { return Vec::new() };
        let process = tree.threads[lead.thread].0;
        let first = tree.threads.partition_point(|&(other, _)| other < process);
        let is_opener = |node: &usize| tree.nodes[*node].role == Role::Opener;
        let outermost =
            (0..tree.nodes.len()).filter(|node| is_opener(node) && tree.upwards(*node).filter(is_opener).count() == 1);
        let team = |root: usize| {
            let threads = tree.nodes[root].shares.iter().map(|share| share.thread);
            let threads = threads.filter(|&thread| tree.threads[thread].0 == process);
            let member = |thread| Member { thread, number: (thread - first) as u32, effort_ns: [0.0; 2], ..lead };
            let members = threads.map(member).collect();
            Self { over: Over::Threads, members, root, ..*self }
        };
        outermost.map(team).filter(|team| team.members.len() > 1).collect()
    }

    /// The members that took part in nearly every run of a region. Teams may change their size.
    pub fn regulars(&self, tree: &Tree, region: usize) -> Self {
        let calls = self.values(tree, region, |share| share.calls);
        let least = 0.9 * most(calls.iter().copied());
        let regulars = self.members.iter().zip(calls).filter(|&(_, calls)| calls >= least);
        Self { members: regulars.map(|(&member, _)| member).collect(), ..*self }
    }

    pub fn values(&self, tree: &Tree, node: usize, value: impl Fn(&Share) -> u64) -> Vec<f64> {
        self.members.iter().map(|member| value(&tree.nodes[node].share(member.thread)) as f64).collect()
    }

    /// What each member did in and under a node, other than wait for the team.
    pub fn work(&self, tree: &Tree, node: usize) -> Vec<f64> {
        self.values(tree, node, |share| match self.over {
            Over::Ranks => share.work_ns.saturating_add(share.openmp_ns),
            Over::Threads => share.work_ns,
        })
    }

    /// Whether members can wait for each other in or under a node.
    pub fn meets_in(&self, tree: &Tree, node: usize) -> bool {
        if self.over == Over::Ranks { tree.nodes[node].communicates } else { tree.nodes[node].uses_openmp }
    }

    pub fn contention(&self) -> f64 {
        most(self.members.iter().map(|member| member.contention))
    }

    /// The most by which a member's core was slower than the fastest at its best: 0.1 if it took a tenth longer.
    pub fn slow_core(&self) -> f64 {
        most(self.members.iter().map(|member| member.slowness - 1.0))
    }

    /// Whether the times of equal work could hardly differ as much as these do.
    pub fn is_uneven(&self, times: &[f64], is_paced: bool) -> bool {
        let running: Vec<f64> = times.iter().zip(&self.members).map(|(&time, it)| it.undisturbed_ns(time)).collect();
        let contention = self.contention();
        if is_paced {
            return unevenness(times) >= LEAST_UNEVENNESS + 0.2 * contention;
        }
        if self.speeds_explain(times) {
            return false;
        }
        if self.efforts_confirm(times, &running) {
            return true;
        }
        // Only a process's first thread says how long it waited for a processor, so threads need a wider margin.
        let margin = if self.over == Over::Threads { 0.5 } else { 0.2 + 0.3 * contention.powi(2) };
        unevenness(times) >= LEAST_UNEVENNESS + margin * contention
            && unevenness(&running) >= self.least_unevenness_of_efforts()
            && gain(&running) >= LEAST_SAMPLED_NS * contention
            && slowest(&running) == slowest(times)
            && gain(times) >= self.preempted_ns()
    }

    /// Whether the slowest member may have had no more work than the others, but a slower core.
    fn speeds_explain(&self, times: &[f64]) -> bool {
        let member = slowest(times);
        let own_slowness = self.members[member].slowness;
        let on_its_core = |(&time, other): (&f64, &Member)| time * (own_slowness / other.slowness).max(1.0);
        let scaled: Vec<f64> = times.iter().zip(&self.members).map(on_its_core).collect();
        mean(&scaled) > (1.0 - LEAST_UNEVENNESS) * times[member]
    }

    fn least_unevenness_of_efforts(&self) -> f64 {
        LEAST_UNEVENNESS + CROWDING * self.contention()
    }

    /// Whether the ranks' processor times differ clearly, and in the way that these wall times do.
    fn efforts_confirm(&self, times: &[f64], running: &[f64]) -> bool {
        let efforts: Vec<f64> = self.members.iter().map(|member| member.effort_ns[1]).collect();
        let least = self.least_unevenness_of_efforts();
        gain(&efforts) >= LEAST_SAMPLED_NS
            && gain(running) >= 0.5 * gain(&efforts)
            && [times, running, &efforts].iter().all(|it| unevenness(it) >= least && slowest(it) == slowest(times))
    }

    /// What a busy machine can add to any one function, however short, by always preempting a member there.
    fn preempted_ns(&self) -> f64 {
        0.27 * self.contention().powi(2) * self.span_ns
    }

    /// The most waiting that chance differences from step to step cause, for this much work on each member.
    pub fn jitter_ns(&self, work_ns: f64, is_paced: bool) -> f64 {
        let by_machine =
            if is_paced { 0.5 * self.contention() } else { 2.0 * self.contention() + 0.5 * self.slow_core() };
        (work_ns * (self.least_jitter + by_machine)).max(self.preempted_ns())
    }

    /// Estimates the waiting in each call from the profile alone.
    pub fn waits(&self, tree: &Tree) -> Vec<Wait> {
        let mut sent: FxHashMap<u32, f64> = FxHashMap::default();
        tree.profile.messages.iter().for_each(|pair| *sent.entry(pair.from).or_default() += pair.bytes as f64);
        let (most_sent, call_ns) = (most(sent.into_values()), CALL_NS + TIME_SLICE_NS * self.contention());
        let wait = |node: usize| {
            let peak = |value: fn(&Share) -> u64| most(self.values(tree, node, value));
            let moved = match (self.over, tree.nodes[node].role) {
                (Over::Threads, Role::Opener | Role::OpenMp) => 0.0,
                (Over::Ranks, Role::Communication(exchange)) => match exchange {
                    Exchange::Collective => peak(|share| share.bytes) * self.members.len().min(8) as f64,
                    Exchange::Receive | Exchange::Probe => peak(|share| share.bytes) + most_sent,
                    Exchange::Send => peak(|share| share.bytes),
                    Exchange::Finish | Exchange::Other => f64::INFINITY,
                },
                _ => return None,
            };
            let times = self.values(tree, node, |share| share.self_ns);
            let modelled = peak(|share| share.calls) * call_ns + moved * BYTE_NS;
            let cost = times.iter().copied().filter(|&time| time > 0.0).fold(modelled, f64::min);
            Some(Wait { node, times: times.iter().map(|time| (time - cost).max(0.0)).collect() })
        };
        tree.subtree(self.root).filter_map(wait).collect()
    }
}
