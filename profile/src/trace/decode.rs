//! Turns one thread's records into events.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use instr_runtime::layout::trace::{Record, root};
use rustc_hash::FxHashMap;

use super::Clock;
use super::records::{Blocks, Numbers, Records};
use crate::timeline::Source;
use crate::{Collective, Communicator, Event, EventKind, FunctionId, Group, Message, MetricId, Operation, Post};

/// One thread's trace, with all that it takes to decode it. Times are in ticks.
#[derive(Debug)]
pub struct Recording {
    pub path: Arc<Path>,
    pub blocks: Blocks,
    pub clock: Clock,
    pub started: u64,
    pub end: u64,
    /// By their numbers in the process.
    pub functions: FxHashMap<u64, Callee>,
    pub rank: Option<u32>,
    /// By the number that the process has for a list of members.
    pub peers: Arc<FxHashMap<u64, Peers>>,
    pub groups: Arc<[Group]>,
    pub metrics: Vec<Sum>,
}

#[derive(Debug, Clone, Copy)]
pub struct Callee {
    pub function: FunctionId,
    pub is_mpi: bool,
}

/// Whom the ranks in a process's calls on a communicator name.
#[derive(Debug)]
pub struct Peers {
    pub group: usize,
    pub side: Range<usize>,
}

/// A metric, as the weight and number of each of its counters.
#[derive(Debug, Clone)]
pub struct Sum {
    pub metric: MetricId,
    pub terms: Vec<(f64, u64)>,
}

impl Recording {
    /// What a record of communication says. A message to another job says nothing.
    fn communication(&self, record: Record, numbers: Numbers) -> Option<EventKind> {
        let [members, copy, request, first, second, third, sent, received] = numbers;
        let Peers { group, side } = self.peers.get(&members)?;
        let (communicator, request) =
            (Communicator { group: *group, copy: copy as u32 }, (request != 0).then_some(request));
        let ranks = &self.groups[*group].ranks[side.clone()];
        let world_rank = |rank: u64| ranks.get(rank as usize).copied().filter(|&rank| rank != Group::OUTSIDER);
        let message = || {
            Some(Message {
                peer: world_rank(first)?,
                tag: second as u32,
                bytes: third,
                communicator,
                request,
                id: None,
            })
        };
        Some(match record {
            Record::Send => EventKind::Send(message()?),
            Record::Receive => EventKind::Receive(message()?),
            Record::Post => EventKind::Post(Post {
                request: request?,
                peer: first.checked_sub(1).and_then(world_rank),
                tag: second.checked_sub(1).map(|tag| tag as u32),
                communicator,
            }),
            _ => EventKind::Collective(Collective {
                operation: *Operation::ALL.get(first as usize)?,
                communicator,
                number: second,
                root: if third == root::OWN { self.rank } else { third.checked_sub(root::RANK).and_then(world_rank) },
                bytes: sent,
                received_bytes: received,
                request,
            }),
        })
    }
}

/// One thread's events.
#[derive(Clone)]
pub enum Events<'a> {
    Recorded(Box<Decoder<'a>>),
    Listed(slice::Iter<'a, Event>),
}

impl<'a> Events<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        match source {
            Source::Listed(events) => Self::Listed(events.iter()),
            Source::Recorded(recording) => Self::Recorded(Box::new(Decoder {
                recording,
                records: recording.blocks.records(&recording.path, recording.started),
                open: Vec::new(),
                ready: VecDeque::new(),
                last: recording.started,
                counters: FxHashMap::default(),
                has_counted: false,
                totals: vec![0; recording.metrics.len()],
                has_ended: false,
            })),
        }
    }
}

impl Iterator for Events<'_> {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        match self {
            Self::Recorded(decoder) => decoder.next(),
            Self::Listed(events) => events.next().copied(),
        }
    }
}

#[derive(Clone)]
pub struct Decoder<'a> {
    recording: &'a Recording,
    records: Records<'a>,
    open: Vec<OpenCall>,
    ready: VecDeque<Event>,
    /// When the last record that was no count was written.
    last: u64,
    counters: FxHashMap<u64, u64>,
    /// A counter has changed since the last call began or ended.
    has_counted: bool,
    /// For each of the recording's metrics.
    totals: Vec<u64>,
    has_ended: bool,
}

#[derive(Clone, Copy)]
struct OpenCall {
    callee: Option<Callee>,
    /// What took effect as it began has been given out, ahead of its records.
    has_looked_ahead: bool,
}

fn takes_effect_at_start(record: Record) -> bool {
    matches!(record, Record::Send | Record::Post | Record::Collective)
}

impl Decoder<'_> {
    #[inline]
    fn next(&mut self) -> Option<Event> {
        while self.ready.is_empty() && !self.has_ended {
            match self.records.next() {
                Some((_, Record::Count, [counter, more, ..])) => {
                    let count = self.counters.entry(counter).or_default();
                    (*count, self.has_counted) = (count.saturating_add(more), true);
                }
                Some((now, record, numbers)) => match self.decode(now, record, numbers) {
                    Some(kind) if self.ready.is_empty() => return Some(self.event(kind)),
                    kind => kind.into_iter().for_each(|kind| self.give(kind)),
                },
                None => self.end(),
            }
        }
        self.ready.pop_front()
    }

    #[inline]
    fn event(&self, kind: EventKind) -> Event {
        Event { time_ns: self.recording.clock.time_ns(self.last), kind }
    }

    fn give(&mut self, kind: EventKind) {
        self.ready.push_back(self.event(kind));
    }

    /// The record's event. Any that must come before it are made ready.
    #[inline]
    fn decode(&mut self, now: u64, record: Record, numbers: Numbers) -> Option<EventKind> {
        if record == Record::Enter
            && let Some(OpenCall { callee: Some(Callee { is_mpi: true, .. }), has_looked_ahead }) = self.open.last_mut()
            && !std::mem::replace(has_looked_ahead, true)
        {
            self.look_ahead();
        }
        self.last = now;
        if self.has_counted {
            self.give_counts();
        }
        match record {
            Record::Enter => {
                let callee = self.recording.functions.get(&numbers[0]).copied();
                self.open.push(OpenCall { callee, has_looked_ahead: false });
                Some(EventKind::Enter(callee?.function))
            }
            Record::Leave => Some(EventKind::Leave(self.open.pop()?.callee?.function)),
            Record::Count => None,
            _ if takes_effect_at_start(record) && self.open.last().is_some_and(|call| call.has_looked_ahead) => None,
            Record::Send | Record::Receive | Record::Post | Record::Collective => {
                self.recording.communication(record, numbers)
            }
            Record::Complete => Some(EventKind::Complete { request: numbers[0] }),
            Record::Abandon => Some(EventKind::Abandon { request: numbers[0] }),
            _ => self.recording.dependence(record, numbers),
        }
    }

    /// An MPI call has called a measured function, so the record of what it sent comes after that function's.
    #[cold]
    fn look_ahead(&mut self) {
        let mut depth = 1u64;
        for (_, record, numbers) in self.records.clone() {
            match record {
                Record::Enter => depth += 1,
                Record::Leave if depth == 0 => break,
                Record::Leave => depth -= 1,
                _ if depth == 0 && takes_effect_at_start(record) => {
                    self.recording.communication(record, numbers).into_iter().for_each(|kind| self.give(kind));
                }
                _ => {}
            }
        }
    }

    fn give_counts(&mut self) {
        self.has_counted = false;
        for (index, Sum { metric, terms }) in self.recording.metrics.iter().enumerate() {
            let term = |(weight, counter): &(f64, u64)| weight * *self.counters.get(counter).unwrap_or(&0) as f64;
            // A difference of counters may dip, which viewers would take for an overflow.
            let total = terms.iter().map(term).sum::<f64>().round() as u64;
            if total > self.totals[index] {
                self.totals[index] = total;
                self.give(EventKind::Count { metric: *metric, total });
            }
        }
    }

    #[cold]
    fn end(&mut self) {
        let cut_at = if self.records.is_at_end() { self.recording.blocks.cut_at } else { Some(self.last) };
        (self.last, self.has_ended) = (cut_at.unwrap_or(self.recording.end).max(self.last), true);
        for callee in std::mem::take(&mut self.open).iter().rev().filter_map(|call| call.callee) {
            self.give(EventKind::Leave(callee.function));
        }
        if cut_at.is_some() {
            self.give(EventKind::Gap { until_ns: self.recording.clock.time_ns(self.recording.end.max(self.last)) });
        }
    }
}
