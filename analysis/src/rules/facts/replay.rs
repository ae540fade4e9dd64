//! Finds in a trace who waited for whom, and what the late rank was doing.

use std::cell::Cell;
use std::rc::Rc;

use instr_profile::{Call, Collective, Communicator, Event, EventKind, FunctionId, Message};
use rustc_hash::FxHashMap;

use super::delays::{Kind, Site, Tally};
use super::history::History;
use super::polling::Polling;
use super::roles::{Exchange, Role};
use super::team::Team;
use super::tree::{ROOT, Tree};
use crate::rules::statistics::best;

/// A shorter wait is lost in the cost of the call.
const LEAST_WAIT_NS: u64 = 20_000;
/// A trace that ends earlier in the run than this says too little about it.
const LEAST_COVERAGE: f64 = 0.5;
/// `MPI_Finalize` is the last collective operation.
const FINISH: Meeting = (Communicator::WORLD, u64::MAX);

/// What a trace says, scaled up to the whole run.
pub struct Traced {
    /// By the late call.
    pub tallies: FxHashMap<(Kind, Site), Tally>,
    /// For each node: the waiting, as a mean over ranks, that uneven work in or under it caused.
    pub caused: Vec<f64>,
}

/// One instance of a collective operation.
type Meeting = (Communicator, u64);

/// When a member made a call.
#[derive(Clone)]
struct Arrival {
    member: usize,
    node: usize,
    time_ns: u64,
    /// The trace gives it as the call returns, when its partners may have their copies already.
    address: Rc<Cell<Option<u64>>>,
}

/// A wait, and the time that each node caused.
struct Blame {
    kind: Kind,
    waiter: Arrival,
    late: Arrival,
    causes: Vec<(usize, f64)>,
}

/// A call of MPI that has not returned.
struct OpenCall {
    arrival: Arrival,
    depth: usize,
    /// It has sent, asked for or completed something, and so is no idle poll.
    is_active: bool,
    /// The last of the senders or members that it needed.
    latest: Option<(Kind, Arrival)>,
    /// When the first of the requests that it completes was made, or else the call itself.
    asked_ns: u64,
    meetings: Vec<Meeting>,
    sends: Vec<u64>,
    /// Waits in or for this call, to be tallied once its address is known.
    blames: Vec<Blame>,
}

#[derive(Default)]
struct Lane {
    stack: Vec<usize>,
    last_ns: u64,
    history: History,
    call: Option<OpenCall>,
    polling: Polling,
    last_poll: Option<Arrival>,
    posts: FxHashMap<u64, Arrival>,
    /// By request, with the time of the call that made it.
    joined: FxHashMap<u64, (Meeting, u64)>,
    /// When it last met all members, and each one.
    met_all_ns: u64,
    met_ns: FxHashMap<usize, u64>,
}

struct Replay<'a, 'p> {
    tree: &'a mut Tree<'p>,
    lanes: Vec<Lane>,
    /// Messages in flight, each with the time at which its call returned.
    sends: FxHashMap<u64, (Arrival, u64)>,
    /// The latest to come so far, and how many have yet to leave.
    meetings: FxHashMap<Meeting, (Arrival, usize)>,
    tallies: FxHashMap<(Kind, Site), Tally>,
    caused: FxHashMap<usize, f64>,
}

impl Traced {
    /// `None` without a trace of most of the run.
    pub fn read(tree: &mut Tree, team: &Team) -> Option<Self> {
        let profile = tree.profile;
        let member_of = |timeline: &instr_profile::Timeline| {
            let thread = tree.threads.partition_point(|&(process, _)| process < timeline.process) + timeline.thread;
            team.members.binary_search_by_key(&thread, |member| member.thread).ok()
        };
        let members: Vec<Option<usize>> = profile.timelines.iter().map(member_of).collect();
        members.iter().flatten().nth(1)?;
        let lanes = team.members.iter().map(|_| Lane::default()).collect();
        let (sends, meetings, tallies, caused) = Default::default();
        let (mut replay, mut unseen_ns) = (Replay { tree, lanes, sends, meetings, tallies, caused }, 0);
        for (timeline, event) in profile.replay() {
            match (members[timeline], event.kind) {
                (Some(_), EventKind::Gap { until_ns }) => {
                    unseen_ns = until_ns.saturating_sub(event.time_ns);
                    break;
                }
                (Some(member), _) => replay.handle(member, event),
                (None, EventKind::Receive(Message { id: Some(id), .. })) => _ = replay.sends.remove(&id),
                (None, _) => {}
            }
        }
        let coverage = Some(1.0 - unseen_ns as f64 / team.span_ns.max(1.0)).filter(|&share| share >= LEAST_COVERAGE)?;
        let Replay { tree, mut tallies, .. } = replay;
        tallies.values_mut().for_each(|tally| tally.scale(1.0 / coverage));
        let mut caused = vec![0.0; tree.nodes.len()];
        for (node, wait_ns) in replay.caused {
            let mean_ns = wait_ns / coverage / team.members.len() as f64;
            tree.upwards(node).chain([ROOT]).for_each(|node| caused[node] += mean_ns);
        }
        Some(Self { tallies, caused })
    }
}

impl Replay<'_, '_> {
    fn handle(&mut self, member: usize, Event { time_ns, kind }: Event) {
        match kind {
            EventKind::Enter(function) => self.enter(member, function, time_ns),
            EventKind::Leave(_) => self.leave(member, time_ns),
            EventKind::Send(Message { id: Some(id), .. }) => {
                let Some(call) = self.lanes[member].activate(self.tree) else { return };
                call.sends.push(id);
                self.sends.insert(id, (call.arrival.clone(), u64::MAX));
            }
            EventKind::Post(post) => {
                let lane = &mut self.lanes[member];
                let arrival = lane.activate(self.tree).map(|call| call.arrival.clone());
                lane.posts.extend(arrival.map(|arrival| (post.request, arrival)));
            }
            EventKind::Receive(message) => self.receive(member, message),
            EventKind::Collective(Collective { communicator, number, request, .. }) => {
                let size = self.tree.profile.groups.get(communicator.group).map_or(0, |group| group.ranks.len());
                self.join(member, (communicator, number), size, request);
            }
            EventKind::Complete { request } => {
                let joined = self.lanes[member].joined.remove(&request);
                let Some((call, (meeting, asked_ns))) = self.lanes[member].activate(self.tree).zip(joined) else {
                    return;
                };
                call.meetings.push(meeting);
                call.asked_ns = call.asked_ns.min(asked_ns);
            }
            EventKind::Call(Call { site, .. }) => {
                let Some(OpenCall { arrival, .. }) = &self.lanes[member].call else { return };
                let caller = &self.tree.nodes[self.tree.nodes[arrival.node].parent];
                arrival.address.set(site.address.filter(|_| site.function == caller.function));
            }
            EventKind::Polls { span_ns, work_ns } => {
                let Lane { polling, last_poll: Some(poll), history, .. } = &mut self.lanes[member] else { return };
                let idle_ns = span_ns.saturating_sub(work_ns);
                polling.extend(polling.end_ns().saturating_add(span_ns).min(time_ns), idle_ns);
                history.transfer(self.tree.nodes[poll.node].parent, poll.node, idle_ns);
            }
            EventKind::Abandon { request } => _ = self.lanes[member].posts.remove(&request),
            _ => {}
        }
    }

    fn enter(&mut self, member: usize, function: FunctionId, time_ns: u64) {
        let lane = &mut self.lanes[member];
        let node = self.tree.descend(lane.spend_until(time_ns), function);
        lane.stack.push(node);
        let role = self.tree.nodes[node].role;
        if lane.call.is_none() && matches!(role, Role::Start | Role::Communication(_)) {
            let (arrival, depth) = (Arrival { member, node, time_ns, address: Rc::default() }, lane.stack.len());
            let (meetings, sends, blames) = Default::default();
            lane.call = Some(OpenCall {
                arrival,
                depth,
                is_active: false,
                latest: None,
                asked_ns: time_ns,
                meetings,
                sends,
                blames,
            });
            if role == Role::Communication(Exchange::Finish) {
                self.join(member, FINISH, self.lanes.len(), None);
            }
        }
    }

    fn join(&mut self, member: usize, meeting: Meeting, size: usize, request: Option<u64>) {
        let Some(call) = self.lanes[member].activate(self.tree) else { return };
        self.meetings.entry(meeting).or_insert_with(|| (call.arrival.clone(), size)).0 = call.arrival.clone();
        let asked_ns = call.arrival.time_ns;
        match request {
            None => call.meetings.push(meeting),
            Some(request) => _ = self.lanes[member].joined.insert(request, (meeting, asked_ns)),
        }
    }

    fn receive(&mut self, member: usize, message: Message) {
        let lane = &mut self.lanes[member];
        let posted = message.request.and_then(|request| lane.posts.remove(&request));
        let sent = message.id.and_then(|id| self.sends.remove(&id));
        let (Some(call), Some((sent, returned_ns))) = (lane.activate(self.tree), sent) else { return };
        call.needs(Kind::Sender, &sent);
        let posted = posted.unwrap_or_else(|| call.arrival.clone());
        call.asked_ns = call.asked_ns.min(posted.time_ns);
        // Only a blocking send can still be in its call because the receive has not been posted.
        if self.tree.nodes[sent.node].role == Role::Communication(Exchange::Send) && posted.time_ns <= returned_ns {
            self.blame(Kind::Receiver, sent.time_ns, sent, posted);
        }
    }

    fn leave(&mut self, member: usize, time_ns: u64) {
        let lane = &mut self.lanes[member];
        lane.spend_until(time_ns);
        let depth = lane.stack.len();
        lane.stack.pop();
        let Some(mut call) = lane.call.take_if(|call| call.depth == depth) else { return };
        let Arrival { node, time_ns: entered_ns, .. } = call.arrival;
        let role = self.tree.nodes[node].role;
        if role == Role::Start {
            lane.history.close(self.tree, time_ns);
            lane.met_all_ns = time_ns;
            return;
        }
        let is_probe = role == Role::Communication(Exchange::Probe);
        if is_probe || (!call.is_active && role == Role::Communication(Exchange::Receive)) {
            lane.polling.add(entered_ns..time_ns, is_probe);
            lane.last_poll = Some(call.arrival.clone());
        }
        if !call.is_active {
            return lane.history.add(node, time_ns.saturating_sub(entered_ns));
        }
        self.publish(&mut call, time_ns);
        let busy_from_ns = self.end_wait(call).map_or(entered_ns, |until_ns| until_ns.max(entered_ns));
        self.lanes[member].history.add(node, time_ns.saturating_sub(busy_from_ns));
        self.lanes[member].history.close(self.tree, time_ns);
    }

    /// Blames the last partner of a call that has returned, and gives the time up to which that explains the wait.
    fn end_wait(&mut self, call: OpenCall) -> Option<u64> {
        let (kind, late) = call.latest?;
        let Arrival { member, time_ns: entered_ns, .. } = call.arrival;
        let lane = &mut self.lanes[member];
        let (polled_ns, blocked_ns) =
            (lane.polling.claim(call.asked_ns, late.time_ns), late.time_ns.saturating_sub(entered_ns));
        let waiter = lane.last_poll.clone().filter(|_| polled_ns > blocked_ns).unwrap_or(call.arrival);
        let from_ns = late.time_ns.saturating_sub(polled_ns + blocked_ns);
        let cause = self.blame(kind, from_ns, waiter, late.clone());
        let lane = &mut self.lanes[member];
        lane.met_ns.insert(late.member, late.time_ns);
        lane.met_all_ns = if kind == Kind::Collective { late.time_ns } else { lane.met_all_ns };
        let (chief, blamed_ns) = cause?;
        lane.history.inherit(chief, entered_ns.max(from_ns + blamed_ns));
        Some(from_ns + blamed_ns)
    }

    /// Tells what is waiting for a call that it has returned, and learns whom its collective operations waited for.
    fn publish(&mut self, call: &mut OpenCall, returned_ns: u64) {
        for id in &call.sends {
            self.sends.entry(*id).and_modify(|sent| sent.1 = returned_ns);
        }
        call.blames.drain(..).for_each(|blame| self.tally(blame));
        for meeting in std::mem::take(&mut call.meetings) {
            let Some((latest, remaining)) = self.meetings.get_mut(&meeting) else { continue };
            call.needs(Kind::Collective, latest);
            *remaining = remaining.saturating_sub(1);
            if *remaining == 0 {
                self.meetings.remove(&meeting);
            }
        }
    }

    /// Shares a wait out among the nodes that made the other member late, and gives the chief one and their sum.
    /// What that member spent on transfers of its own is nobody's fault.
    fn blame(&mut self, kind: Kind, from_ns: u64, waiter: Arrival, late: Arrival) -> Option<(usize, u64)> {
        let wait = from_ns..late.time_ns;
        if wait.end < wait.start + LEAST_WAIT_NS || waiter.member == late.member {
            return None;
        }
        let lane = &self.lanes[waiter.member];
        let met_ns = lane.met_ns.get(&late.member).map_or(0, |&time_ns| time_ns).max(lane.met_all_ns);
        let mut excesses = self.lanes[late.member].history.excess_over(&lane.history, met_ns, &wait);
        let scale = (wait.end - wait.start) as f64 / excesses.values().map(|excess| excess.all_ns).sum::<f64>();
        let scale = scale.min(1.0);
        excesses.retain(|&node, _| !matches!(self.tree.nodes[node].role, Role::Start | Role::Communication(_)));
        let (&chief, _) = best(&excesses, |(_, excess)| excess.all_ns)?;
        for (&node, excess) in excesses.iter().filter(|(_, excess)| kind == Kind::Collective || excess.is_common) {
            *self.caused.entry(node).or_default() += scale * excess.direct_ns.clamp(0.0, excess.all_ns);
        }
        let causes = Vec::from_iter(excesses.iter().map(|(&node, excess)| (node, scale * excess.all_ns)));
        let blamed_ns = causes.iter().map(|(_, time)| time).sum::<f64>() as u64;
        self.tally(Blame { kind, waiter, late, causes });
        Some((chief, blamed_ns))
    }

    /// Counts a wait, or leaves that to one of its two calls that has yet to return.
    fn tally(&mut self, blame: Blame) {
        let is_open = |end: &&Arrival| {
            self.lanes[end.member].call.as_ref().is_some_and(|call| Rc::ptr_eq(&call.arrival.address, &end.address))
        };
        let unfinished = [&blame.late, &blame.waiter].into_iter().find(is_open).map(|end| end.member);
        if let Some(call) = unfinished.and_then(|member| self.lanes[member].call.as_mut()) {
            return call.blames.push(blame);
        }
        let Blame { kind, waiter, late, causes } = blame;
        let tally = Tally::one(waiter.member, waiter.site(), late.member, causes.into_iter());
        self.tallies.entry((kind, late.site())).or_default().add(tally);
    }
}

impl Arrival {
    fn site(&self) -> Site {
        Site { node: self.node, address: self.address.get() }
    }
}

impl Lane {
    /// Gives the time since the last event to the innermost node, unless that is part of a call of MPI.
    fn spend_until(&mut self, time_ns: u64) -> usize {
        let since_ns = std::mem::replace(&mut self.last_ns, time_ns);
        let Some(&node) = self.stack.last() else { return ROOT };
        if self.call.is_none() {
            self.history.add(node, time_ns.saturating_sub(since_ns));
        }
        node
    }

    /// The open call, which has turned out to communicate.
    fn activate(&mut self, tree: &Tree) -> Option<&mut OpenCall> {
        let call = self.call.as_mut()?;
        if !std::mem::replace(&mut call.is_active, true) {
            self.history.close(tree, call.arrival.time_ns);
        }
        Some(call)
    }
}

impl OpenCall {
    fn needs(&mut self, kind: Kind, other: &Arrival) {
        if self.latest.as_ref().is_none_or(|(_, latest)| latest.time_ns < other.time_ns) {
            self.latest = Some((kind, other.clone()));
        }
    }
}
