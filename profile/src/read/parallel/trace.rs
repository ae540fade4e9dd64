//! Decodes threads' traces, and pairs each receive with its send.

use std::collections::VecDeque;

use instr_runtime::layout::module::Traits;
use instr_runtime::layout::parallel::{Record, TraceBlock};
use instr_runtime::layout::process::Function;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Extras;
use super::clocks::{self, Clock};
use crate::read::cells::ThreadCells;
use crate::{Event, EventKind, Message, Profile, Steps, Thread, Timeline};

/// One thread's trace, still encoded. Times are in ticks.
pub struct Recording {
    records: Vec<u8>,
    /// For each function's number: one of its paths, and whether its calls are the time steps.
    functions: FxHashMap<u64, (usize, bool)>,
    started: u64,
    cut_at: Option<u64>,
    end: u64,
}

impl Recording {
    pub fn new<'a>(cells: &ThreadCells, calls: impl Iterator<Item = (&'a Function, usize)>, end: u64) -> Self {
        let used = |block: &TraceBlock| block.records.get(..block.used as usize).unwrap_or_default().to_vec();
        let known =
            |(cell, path): (&Function, _)| (cell.link.number().into(), (path, cell.review.traits.has(Traits::STEP)));
        Self {
            records: cells.trace.iter().flat_map(used).collect(),
            functions: calls.map(known).collect(),
            started: cells.cell.started,
            cut_at: cells.trace.last().map(|block| block.cut_at).filter(|&at| at != 0),
            end,
        }
    }

    pub fn is_cut(&self) -> bool {
        self.cut_at.is_some()
    }

    /// Each record with its time and its numbers, up to the first that is cut short.
    fn records(&self) -> impl Iterator<Item = (u64, Record, [u64; 4])> {
        let (mut rest, mut now) = (&self.records[..], self.started);
        let mut number = move || {
            let (bytes, after) = rest.split_at(rest.iter().position(|&byte| byte < 0x80)? + 1);
            rest = after;
            Some(bytes.iter().rev().fold(0, |number: u64, &byte| number << 7 | u64::from(byte & 0x7f)))
        };
        std::iter::from_fn(move || {
            let (first, mut numbers) = (number()?, [0; 4]);
            let (record, count) =
                [(Record::Enter, 1), (Record::Leave, 0), (Record::Send, 3), (Record::Receive, 4)][first as usize & 3];
            numbers[..count].iter_mut().try_for_each(|place| number().map(|value| *place = value))?;
            now = now.saturating_add(first >> 2);
            Some((now, record, numbers))
        })
    }

    /// The duration of each outermost call of the step function that ended, and one of that function's paths.
    fn steps(&self, clock: &Clock) -> Option<(usize, Vec<u64>)> {
        let (mut open, mut began, mut path, mut durations) = (0usize, None, None, Vec::new());
        for (now, record, [function, ..]) in self.records() {
            match (record, began) {
                (Record::Enter, None) => {
                    if let Some(&(step_path, true)) = self.functions.get(&function) {
                        (open, began, path) = (0, Some(now), Some(step_path));
                    }
                }
                (Record::Enter, Some(_)) => open += 1,
                (Record::Leave, Some(start)) if open == 0 => {
                    durations.push(clock.duration_ns(now - start));
                    began = None;
                }
                (Record::Leave, Some(_)) => open -= 1,
                _ => {}
            }
        }
        Some((path?, durations))
    }

    /// Until they are paired, the `id` of a message holds the time that decides its place in the order of matching.
    fn events(&self, thread: &Thread, clock: &Clock) -> Vec<Event> {
        let (mut events, mut open) = (Vec::new(), Vec::new());
        let mut push = |ticks, kind| events.push(Event { time_ns: clock.time_ns(ticks), kind });
        let mut last = self.started;
        for (now, record, [first, tag, bytes, waited]) in self.records() {
            last = now;
            let message = |order| Message { peer: first as u32, tag: tag as u32, bytes, id: Some(order) };
            match record {
                Record::Enter => {
                    let function = self.functions.get(&first).and_then(|&(path, _)| thread.paths[path].function);
                    function.into_iter().for_each(|function| push(now, EventKind::Enter(function)));
                    open.push((function, now));
                }
                Record::Leave => {
                    open.pop().and_then(|call| call.0).into_iter().for_each(|id| push(now, EventKind::Leave(id)));
                }
                Record::Send => push(open.last().map_or(now, |&(_, began)| began), EventKind::Send(message(now))),
                Record::Receive => push(now, EventKind::Receive(message(now.saturating_sub(waited)))),
            }
        }
        let end = self.cut_at.unwrap_or(self.end).max(last);
        open.iter().rev().filter_map(|call| call.0).for_each(|function| push(end, EventKind::Leave(function)));
        if self.is_cut() {
            push(end, EventKind::Gap { until_ns: clock.time_ns(self.end.max(end)) });
        }
        events.sort_by_key(|event| event.time_ns);
        events
    }
}

/// Each thread's recording, if it has one, after the indices of its process and of itself.
fn recordings(extras: &[Extras]) -> impl Iterator<Item = (usize, usize, Option<&Recording>)> {
    extras.iter().enumerate().flat_map(|(process, extras)| {
        extras.threads.iter().enumerate().map(move |(thread, extras)| (process, thread, extras.recording.as_deref()))
    })
}

pub fn add_steps(profile: &mut Profile, extras: &[Extras]) {
    let steps = |(process, thread, recording): (usize, usize, Option<&Recording>)| {
        let recording = recording.filter(|recording| recording.functions.values().any(|&(_, is_step)| is_step))?;
        let (path, durations_ns) = recording.steps(&Clock::of(&extras[process].header))?;
        let function = profile.processes[process].threads[thread].paths[path].function?;
        Some(Steps { process, function, durations_ns })
    };
    profile.steps = recordings(extras).filter_map(steps).collect();
}

pub fn timelines(profile: &Profile, extras: &[Extras]) -> Vec<Timeline> {
    let clocks = clocks::of_processes(profile, extras);
    let decode = |(process, thread, recording): (usize, usize, Option<&Recording>)| {
        let events = recording.map(|one| one.events(&profile.processes[process].threads[thread], &clocks[process]));
        Timeline { process, thread, events: events.unwrap_or_default() }
    };
    let mut timelines: Vec<Timeline> = recordings(extras).collect::<Vec<_>>().into_par_iter().map(decode).collect();
    pair_messages(profile, &mut timelines);
    clocks::align(profile, &mut timelines);
    timelines
}

/// MPI delivers the messages of one sender, receiver, tag and communicator in order. Ranks cannot agree on names
/// for communicators without communicating, so the size stands in for that.
fn pair_messages(profile: &Profile, timelines: &mut [Timeline]) {
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for Timeline { process, events, .. } in timelines {
        let own = profile.processes[*process].rank.unwrap_or(0);
        for event in events {
            match &mut event.kind {
                EventKind::Send(message) => {
                    sends.push(((own, message.peer, message.tag, message.bytes), &mut message.id))
                }
                EventKind::Receive(message) => {
                    receives.push(((message.peer, own, message.tag, message.bytes), &mut message.id))
                }
                _ => {}
            }
        }
    }
    sends.sort_by_key(|(_, order)| **order);
    receives.sort_by_key(|(_, order)| **order);
    let mut in_flight: FxHashMap<_, VecDeque<&mut Option<u64>>> = FxHashMap::default();
    for (channel, id) in sends {
        *id = None;
        in_flight.entry(channel).or_default().push_back(id);
    }
    for ((channel, id), number) in receives.into_iter().zip(0..) {
        *id = in_flight.get_mut(&channel).and_then(VecDeque::pop_front).map(|sent| *sent.insert(number));
    }
}
