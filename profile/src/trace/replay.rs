//! Merges all threads' events by time, and holds back each receive until its send has been given out.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use super::Events;
use super::clocks::Alignment;
use super::matching::{Channel, InFlight, Posted, Sent};
use crate::{Event, EventKind, Message, Profile};

pub struct Replay<'a> {
    /// One for each timeline.
    lanes: Vec<Lane<'a>>,
    /// The lanes that can go on, by the time of their next events.
    ready: BinaryHeap<Reverse<(u64, usize)>>,
    /// Those that wait for a send, by when they give up, and by the channel.
    deadlines: BTreeSet<(u64, usize)>,
    waiting: FxHashMap<Channel, Vec<usize>>,
    patience_ns: u64,
    in_flight: InFlight,
    /// By process.
    posted: Vec<Posted>,
    lanes_of: Vec<Vec<usize>>,
    /// By rank, how many lanes have not ended.
    running: FxHashMap<u32, usize>,
    sends: u64,
    /// The send of the last receive that was given out.
    pub last_match: Option<Sent>,
    /// A receive that is earlier than its send stays so.
    pub keeps_times: bool,
}

struct Lane<'a> {
    next: Option<Event>,
    rest: Events<'a>,
    process: usize,
    rank: u32,
    offset_ns: u64,
    has_given_up: bool,
}

impl Lane<'_> {
    /// Fetches the next event, and returns its time, which is no less than `now_ns`.
    #[inline]
    fn advance(&mut self, now_ns: u64) -> Option<u64> {
        self.next = self.rest.next();
        let event = self.next.as_mut()?;
        event.time_ns = event.time_ns.saturating_add(self.offset_ns).max(now_ns);
        if let EventKind::Gap { until_ns } = &mut event.kind {
            *until_ns = until_ns.saturating_add(self.offset_ns).max(event.time_ns);
        }
        Some(event.time_ns)
    }

    fn time_ns(&self) -> u64 {
        self.next.map_or(0, |event| event.time_ns)
    }
}

impl<'a> Replay<'a> {
    pub fn new(profile: &'a Profile, alignment: &Alignment) -> Self {
        let mut replay = Self {
            lanes: Vec::new(),
            ready: BinaryHeap::new(),
            deadlines: BTreeSet::new(),
            waiting: FxHashMap::default(),
            patience_ns: alignment.patience_ns,
            in_flight: InFlight::default(),
            posted: profile.processes.iter().map(|_| Posted::default()).collect(),
            lanes_of: vec![Vec::new(); profile.processes.len()],
            running: FxHashMap::default(),
            sends: 0,
            last_match: None,
            keeps_times: false,
        };
        for (index, (timeline, &offset_ns)) in profile.timelines.iter().zip(&alignment.offsets_ns).enumerate() {
            let (process, rest) = (timeline.process, Events::new(&timeline.source));
            let rank = profile.processes[process].rank.unwrap_or(0);
            let mut lane = Lane { next: None, rest, process, rank, offset_ns, has_given_up: false };
            if let Some(time_ns) = lane.advance(0) {
                replay.ready.push(Reverse((time_ns, index)));
                *replay.running.entry(rank).or_default() += 1;
            }
            replay.lanes_of[process].push(index);
            replay.lanes.push(lane);
        }
        replay
    }

    fn is_running(&self, rank: u32) -> bool {
        self.running.get(&rank).is_some_and(|&lanes| lanes > 0)
    }

    fn send(&mut self, timeline: usize, time_ns: u64, message: &mut Message) {
        let (channel, id) = (Channel::sending(self.lanes[timeline].rank, message), self.sends);
        (message.id, self.sends) = (Some(id), id + 1);
        if self.is_running(channel.to) {
            self.in_flight.add(channel, Sent { id, timeline, time_ns });
        }
        for index in self.waiting.remove(&channel).unwrap_or_default() {
            let own_ns = self.lanes[index].time_ns();
            self.deadlines.remove(&(own_ns.saturating_add(self.patience_ns), index));
            self.ready.push(Reverse((own_ns.max(time_ns), index)));
        }
    }

    /// Returns when the message arrives, or `None` if the lane must wait.
    fn receive(&mut self, index: usize, time_ns: u64, message: &mut Message) -> Option<u64> {
        let Lane { process, rank, has_given_up, .. } = self.lanes[index];
        // The receive's own thread most likely completes the others too.
        let lanes = std::iter::once(index).chain(self.lanes_of[process].iter().copied().filter(|&lane| lane != index));
        let future = || lanes.flat_map(|lane| self.lanes[lane].next.into_iter().chain(self.lanes[lane].rest.clone()));
        let left = self.posted[process].before(message, || future().map(|event| event.kind));
        let channel = Channel::receiving(rank, message);
        let sent = self.in_flight.take(channel, left);
        if sent.is_none() && !has_given_up && self.is_running(channel.from) {
            self.deadlines.insert((time_ns.saturating_add(self.patience_ns), index));
            self.waiting.entry(channel).or_default().push(index);
            return None;
        }
        message.request.into_iter().for_each(|request| self.posted[process].remove(request));
        (message.id, self.last_match, self.lanes[index].has_given_up) = (sent.map(|sent| sent.id), sent, false);
        Some(sent.filter(|_| !self.keeps_times).map_or(time_ns, |sent| sent.time_ns.max(time_ns)))
    }

    /// The lane whose turn it is.
    #[inline]
    fn choose(&mut self) -> Option<usize> {
        let Some(&(deadline_ns, index)) = self.deadlines.first() else { return self.ready.pop().map(|it| it.0.1) };
        if self.ready.peek().is_some_and(|&Reverse((time_ns, _))| time_ns <= deadline_ns) {
            return self.ready.pop().map(|it| it.0.1);
        }
        self.deadlines.pop_first();
        self.waiting.retain(|_, lanes| {
            lanes.retain(|&lane| lane != index);
            !lanes.is_empty()
        });
        self.lanes[index].has_given_up = true;
        Some(index)
    }
}

impl Iterator for Replay<'_> {
    type Item = (usize, Event);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let index = self.choose()?;
            let (mut event, process) = (self.lanes[index].next?, self.lanes[index].process);
            match &mut event.kind {
                EventKind::Send(message) => self.send(index, event.time_ns, message),
                EventKind::Receive(message) => match self.receive(index, event.time_ns, message) {
                    Some(time_ns) => event.time_ns = time_ns,
                    None => continue,
                },
                EventKind::Post(post) => self.posted[process].add(post),
                EventKind::Abandon { request } => self.posted[process].remove(*request),
                _ => {}
            }
            match self.lanes[index].advance(event.time_ns) {
                Some(time_ns) => self.ready.push(Reverse((time_ns, index))),
                None => _ = self.running.entry(self.lanes[index].rank).and_modify(|lanes| *lanes -= 1),
            }
            return Some((index, event));
        }
    }
}
