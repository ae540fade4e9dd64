//! As much of a trace as a page can hold: the longest calls, and an even sample of the messages.

use std::collections::HashMap;

use instr_profile::{EventKind, FunctionId, Part, Profile, Timeline};
use serde::Serialize;

use crate::export::locations::{Traced, traced};

const MOST_LANES: usize = 64;
const MOST_CALLS: u64 = 200_000;
const MOST_MESSAGES: usize = 50_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// How many threads the trace has.
    threads: usize,
    end_ns: u64,
    /// Shorter calls are left out.
    shortest_ns: u64,
    /// One message in this many is kept.
    message_step: usize,
    /// Where each was sent and received.
    messages: Vec<[Place; 2]>,
}

/// A lane, a depth and a time.
type Place = [u64; 3];

#[derive(Default, Serialize)]
struct Lane {
    name: String,
    function: Vec<usize>,
    depth: Vec<usize>,
    start: Vec<u64>,
    length: Vec<u64>,
    /// From when to when nothing was recorded.
    gaps: Vec<[u64; 2]>,
}

struct Call {
    function: FunctionId,
    depth: usize,
    start_ns: u64,
    length_ns: u64,
}

impl Lanes {
    pub fn new(profile: &Profile, processes: &[(u32, Part)]) -> Option<Self> {
        let all = traced(profile, processes);
        let shown = &all[..all.len().min(MOST_LANES)];
        let shortest_ns = shortest_ns(shown.iter().flat_map(|it| calls(it.timeline)), MOST_CALLS);
        let (message_step, messages) = sample_messages(shown);
        let lanes = shown.iter().map(|traced| Lane::new(traced, shortest_ns)).collect();
        let end_ns = shown.iter().map(Traced::end_ns).max()?;
        Some(Self { lanes, threads: all.len(), end_ns, shortest_ns, message_step, messages })
    }
}

impl Lane {
    fn new(traced: &Traced, shortest_ns: u64) -> Self {
        let mut lane = Self { name: traced.name(), ..Self::default() };
        for call in calls(traced.timeline).filter(|call| call.length_ns >= shortest_ns) {
            lane.function.push(call.function.0);
            lane.depth.push(call.depth);
            lane.start.push(call.start_ns);
            lane.length.push(call.length_ns);
        }
        for event in &traced.timeline.events {
            if let EventKind::Gap { until_ns } = event.kind {
                lane.gaps.push([event.time_ns, until_ns]);
            }
        }
        lane
    }
}

/// In the order in which they end.
fn calls(timeline: &Timeline) -> impl Iterator<Item = Call> {
    let mut open = Vec::new();
    timeline.events.iter().filter_map(move |event| match event.kind {
        EventKind::Enter(_) => {
            open.push(event.time_ns);
            None
        }
        EventKind::Leave(function) => {
            let start_ns = open.pop()?;
            Some(Call { function, depth: open.len(), start_ns, length_ns: event.time_ns.saturating_sub(start_ns) })
        }
        _ => None,
    })
}

/// The least power of two, or zero, that at most `most` calls reach.
fn shortest_ns(calls: impl Iterator<Item = Call>, most: u64) -> u64 {
    let mut by_bits = [0; u64::BITS as usize + 1];
    calls.for_each(|call| by_bits[(u64::BITS - call.length_ns.leading_zeros()) as usize] += 1);
    let mut longer = 0;
    let too_many = by_bits.iter().rposition(|&calls| {
        longer += calls;
        longer > most
    });
    too_many.map_or(0, |bits| 2u64.saturating_pow(bits as u32))
}

/// Each event, with the place where an arrow would touch it.
fn placed(lane: u64, timeline: &Timeline) -> impl Iterator<Item = (EventKind, Place)> {
    let mut open = 0u64;
    timeline.events.iter().map(move |event| {
        match event.kind {
            EventKind::Enter(_) => open += 1,
            EventKind::Leave(_) => open = open.saturating_sub(1),
            _ => {}
        }
        (event.kind, [lane, open.saturating_sub(1), event.time_ns])
    })
}

fn sample_messages(lanes: &[Traced]) -> (usize, Vec<[Place; 2]>) {
    let events = || (0..).zip(lanes).flat_map(|(lane, traced)| placed(lane, traced.timeline));
    let sends = || {
        events().filter_map(|(kind, place)| match kind {
            EventKind::Send(message) => Some((message.id?, place)),
            _ => None,
        })
    };
    // An odd step does not fall in time with the usual pairs and fours of messages.
    let step = sends().count().div_ceil(MOST_MESSAGES) | 1;
    let sampled: HashMap<u64, Place> = sends().step_by(step).collect();
    let arrows = events().filter_map(|(kind, place)| match kind {
        EventKind::Receive(message) => Some([*sampled.get(&message.id?)?, place]),
        _ => None,
    });
    (step, arrows.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_calls_go_first() {
        let calls = || {
            [0, 3, 5, 6, 900]
                .map(|length_ns| Call { function: FunctionId(0), depth: 0, start_ns: 0, length_ns })
                .into_iter()
        };
        assert_eq!([5, 4, 3, 2].map(|most| shortest_ns(calls(), most)), [0, 1, 4, 8]);
    }
}
