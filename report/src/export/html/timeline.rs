//! As much of a trace as a page can hold: the longest calls, and an even sample of the messages.

use instr_profile::{Event, EventKind, Message, Part, Profile};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::export::locations::traced;

const MOST_LANES: usize = 64;
const MOST_CALLS: usize = 200_000;
const MOST_MESSAGES: usize = 50_000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// How many threads the trace has.
    threads: usize,
    end_ns: u64,
    /// Shorter calls are left out.
    shortest_ns: u64,
    /// One message in this many is kept.
    message_step: u64,
    /// Where each was sent and received.
    messages: Vec<[Place; 2]>,
}

/// A lane, a depth and a time.
type Place = [u64; 3];

/// Its calls are in the order in which they end.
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
    lane: usize,
    function: usize,
    depth: usize,
    start_ns: u64,
    length_ns: u64,
}

/// Takes a trace in one pass. Whenever it holds too much, it becomes choosier, and drops what it would not take now.
struct Sampler {
    lanes: Lanes,
    most_calls: usize,
    most_messages: usize,
    /// By lane, when each open call began.
    open: Vec<Vec<u64>>,
    calls: Vec<Call>,
    /// By id, where each was sent, and where it was received once it has been.
    messages: FxHashMap<u64, (Place, Option<Place>)>,
}

impl Lanes {
    pub fn new(profile: &Profile, processes: &[(u32, Part)]) -> Option<Self> {
        let all = traced(profile, processes);
        let shown = all.get(..all.len().clamp(1, MOST_LANES))?;
        let mut lane_of = vec![None; profile.timelines.len()];
        shown.iter().enumerate().for_each(|(lane, traced)| lane_of[traced.index] = Some(lane));
        let mut sampler = Sampler::new(shown.iter().map(|traced| traced.name()), MOST_CALLS, MOST_MESSAGES);
        for (timeline, event) in profile.replay() {
            lane_of[timeline].into_iter().for_each(|lane| sampler.add(lane, event));
        }
        Some(Self { threads: all.len(), ..sampler.finish() })
    }
}

/// Ids are scrambled, or the sample would fall in time with the program's pattern of messages.
fn is_sampled(id: u64, step: u64) -> bool {
    id.wrapping_mul(0x9e37_79b9_7f4a_7c15) <= u64::MAX / step
}

impl Sampler {
    fn new(names: impl Iterator<Item = String>, most_calls: usize, most_messages: usize) -> Self {
        let lanes: Vec<_> = names.map(|name| Lane { name, ..Lane::default() }).collect();
        let (open, calls, messages) = (vec![Vec::new(); lanes.len()], Vec::new(), FxHashMap::default());
        Self {
            lanes: Lanes { lanes, message_step: 1, ..Lanes::default() },
            most_calls,
            most_messages,
            open,
            calls,
            messages,
        }
    }

    fn add(&mut self, lane: usize, Event { time_ns, kind }: Event) {
        let Self { lanes: Lanes { lanes, end_ns, shortest_ns, message_step, .. }, open, calls, messages, .. } = self;
        let place = [lane as u64, open[lane].len().saturating_sub(1) as u64, time_ns];
        *end_ns = time_ns.max(*end_ns);
        match kind {
            EventKind::Enter(_) => open[lane].push(time_ns),
            EventKind::Leave(function) => {
                let Some(start_ns) = open[lane].pop().filter(|start_ns| time_ns - start_ns >= *shortest_ns) else {
                    return;
                };
                calls.push(Call {
                    lane,
                    function: function.0,
                    depth: open[lane].len(),
                    start_ns,
                    length_ns: time_ns - start_ns,
                });
                while calls.len() > self.most_calls {
                    *shortest_ns = shortest_ns.saturating_mul(2).max(1);
                    calls.retain(|call| call.length_ns >= *shortest_ns);
                }
            }
            EventKind::Send(Message { id: Some(id), .. }) if is_sampled(id, *message_step) => {
                messages.insert(id, (place, None));
                while messages.len() > self.most_messages {
                    *message_step *= 2;
                    messages.retain(|&id, _| is_sampled(id, *message_step));
                }
            }
            EventKind::Receive(Message { id: Some(id), .. }) => {
                messages.entry(id).and_modify(|(_, received)| *received = Some(place));
            }
            EventKind::Gap { until_ns } => {
                lanes[lane].gaps.push([time_ns, until_ns]);
                *end_ns = until_ns.max(*end_ns);
            }
            _ => {}
        }
    }

    fn finish(mut self) -> Lanes {
        for Call { lane, function, depth, start_ns, length_ns } in self.calls {
            let lane = &mut self.lanes.lanes[lane];
            lane.function.push(function);
            lane.depth.push(depth);
            lane.start.push(start_ns);
            lane.length.push(length_ns);
        }
        self.lanes.messages =
            self.messages.into_values().filter_map(|(sent, received)| Some([sent, received?])).collect();
        self.lanes.messages.sort_by_key(|&[[lane, _, time_ns], received]| (time_ns, lane, received));
        self.lanes
    }
}

#[cfg(test)]
mod tests {
    use instr_profile::FunctionId;

    use super::*;

    fn sample(most: usize, events: impl Iterator<Item = (u64, EventKind)>) -> Lanes {
        let mut sampler = Sampler::new([String::new()].into_iter(), most, most);
        events.for_each(|(time_ns, kind)| sampler.add(0, Event { time_ns, kind }));
        sampler.finish()
    }

    #[test]
    fn the_shortest_calls_go_first() {
        let call = |length_ns| [(0, EventKind::Enter(FunctionId(0))), (length_ns, EventKind::Leave(FunctionId(0)))];
        let kept = |most| sample(most, [0, 3, 5, 6, 900].into_iter().flat_map(call)).lanes.remove(0).length;
        assert_eq!([5, 3, 2].map(kept), [&[0, 3, 5, 6, 900][..], &[5, 6, 900], &[900]]);
    }

    #[test]
    fn the_sample_of_messages_is_even() {
        let message = |id| Message { id: Some(id), ..Message::default() };
        let lanes = sample(
            1000,
            (0..6400).flat_map(|id| [(id, EventKind::Send(message(id))), (id, EventKind::Receive(message(id)))]),
        );
        let every_fourth_early = lanes.messages.iter().filter(|[[.., id], _]| id % 4 == 0 && *id < 3200).count();
        assert!(lanes.message_step == 8 && (90..110).contains(&every_fourth_early), "{every_fourth_early}");
    }
}
