//! Puts the events of all hosts on one clock, on which no message arrives before it was sent.

use instr_runtime::layout::process::Header;
use rustc_hash::FxHashMap;

use super::Extras;
use crate::{EventKind, Message, Profile, Timeline};

/// Turns a host's ticks into nanoseconds.
#[derive(Clone, Copy)]
pub struct Clock {
    /// One moment, in ticks and in nanoseconds.
    origin: (u64, u64),
    /// Nanoseconds in 2³² ticks.
    scale: u64,
}

impl Clock {
    pub fn of(header: &Header) -> Self {
        Self { origin: (header.started, header.started_ns), scale: header.tick_scale }
    }

    pub fn duration_ns(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.scale)) >> 32) as u64
    }

    pub fn time_ns(&self, ticks: u64) -> u64 {
        self.origin.1.saturating_add(self.duration_ns(ticks.saturating_sub(self.origin.0)))
    }
}

/// The processes of a host read one counter, so they share a clock: it starts with the first of them, and runs at
/// the rate that the longest-lived measured.
pub fn of_processes(profile: &Profile, extras: &[Extras]) -> Vec<Clock> {
    let mut hosts: FxHashMap<&str, (Clock, u64)> = FxHashMap::default();
    for (process, extras) in profile.processes.iter().zip(extras) {
        let own = Clock::of(&extras.header);
        let (clock, longest) = hosts.entry(&process.host).or_insert((own, process.wall_ns));
        clock.origin = clock.origin.min(own.origin);
        if process.wall_ns > *longest {
            (clock.scale, *longest) = (own.scale, process.wall_ns);
        }
    }
    let first = hosts.values().map(|(clock, _)| clock.origin.1).min().unwrap_or(0);
    let since_first = |Clock { origin: (ticks, ns), scale }| Clock { origin: (ticks, ns - first), scale };
    profile.processes.iter().map(|process| since_first(hosts[&*process.host].0)).collect()
}

pub fn align(profile: &Profile, timelines: &mut [Timeline]) {
    let mut numbers: FxHashMap<&str, usize> = FxHashMap::default();
    let hosts = timelines.iter().map(|timeline| {
        let next = numbers.len();
        *numbers.entry(&profile.processes[timeline.process].host).or_insert(next)
    });
    let hosts: Vec<usize> = hosts.collect();
    let offsets = host_offsets(timelines, &hosts, numbers.len());
    for (timeline, &host) in timelines.iter_mut().zip(&hosts) {
        for event in &mut timeline.events {
            event.time_ns = event.time_ns.saturating_add(offsets[host]);
            if let EventKind::Gap { until_ns } = &mut event.kind {
                *until_ns = until_ns.saturating_add(offsets[host]);
            }
        }
    }
    delay_early_receives(timelines);
}

/// How far to put each host's clock forward, so that the quickest message to it takes no less than no time.
fn host_offsets(timelines: &[Timeline], hosts: &[usize], host_count: usize) -> Vec<u64> {
    let events =
        || timelines.iter().zip(hosts).flat_map(|(line, &host)| line.events.iter().map(move |event| (host, event)));
    let sent = events().filter_map(|(host, event)| match event.kind {
        EventKind::Send(message) => Some((message.id?, (host, event.time_ns))),
        _ => None,
    });
    let sent: FxHashMap<u64, (usize, u64)> = sent.collect();
    let mut quickest: FxHashMap<(usize, usize), i128> = FxHashMap::default();
    for (to, event) in events() {
        if let EventKind::Receive(Message { id: Some(id), .. }) = event.kind
            && let Some(&(from, at)) = sent.get(&id).filter(|(from, _)| *from != to)
        {
            let transit = i128::from(event.time_ns) - i128::from(at);
            quickest.entry((from, to)).and_modify(|least| *least = transit.min(*least)).or_insert(transit);
        }
    }
    // Bellman and Ford's rounds. Clocks that drift apart allow no solution, and leave the rest to the next step.
    let mut offsets = vec![0u64; host_count];
    for _ in 1..host_count {
        let before = offsets.clone();
        for (&(from, to), transit) in &quickest {
            offsets[to] = offsets[to].max((i128::from(offsets[from]) - transit).try_into().unwrap_or(0));
        }
        if offsets == before {
            break;
        }
    }
    let least = offsets.iter().copied().min().unwrap_or(0);
    offsets.iter().map(|offset| offset - least).collect()
}

/// Replays the run, and moves any receive that is still early to the time of its send, with what would then precede it.
fn delay_early_receives(timelines: &mut [Timeline]) {
    let (mut sent, mut waiting) = (FxHashMap::<u64, u64>::default(), FxHashMap::<u64, usize>::default());
    let (mut next, mut ready) = (vec![0usize; timelines.len()], Vec::from_iter(0..timelines.len()));
    let mut unpaired = rustc_hash::FxHashSet::default();
    loop {
        // Threads that all wait for each other's messages were paired wrongly, and one pair is given up.
        let give_up =
            || waiting.keys().copied().min().and_then(|id| unpaired.insert(id).then(|| waiting.remove(&id))?);
        let Some(line) = ready.pop().or_else(give_up) else { break };
        let events = &mut timelines[line].events;
        let mut now = next[line].checked_sub(1).map_or(0, |last| events[last].time_ns);
        while let Some(event) = events.get_mut(next[line]) {
            now = now.max(event.time_ns);
            match &mut event.kind {
                EventKind::Send(message) | EventKind::Receive(message)
                    if message.id.is_some_and(|id| unpaired.contains(&id)) =>
                {
                    message.id = None;
                }
                EventKind::Send(Message { id: Some(id), .. }) => {
                    sent.insert(*id, now);
                    ready.extend(waiting.remove(id));
                }
                EventKind::Receive(Message { id: Some(id), .. }) => {
                    let Some(at) = sent.remove(id) else {
                        waiting.insert(*id, line);
                        break;
                    };
                    now = now.max(at);
                }
                EventKind::Gap { until_ns } => *until_ns = now.max(*until_ns),
                _ => {}
            }
            event.time_ns = now;
            next[line] += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    /// Two hosts. A positive number sends that message, and a negative one receives it.
    fn aligned(lines: [&[(u64, i64)]; 2]) -> Vec<Vec<(u64, bool)>> {
        let mut profile = Profile::sketch(&[]).with_rank(&[&[]]);
        profile.processes[1].host = "node2".into();
        let event = |&(time_ns, id): &(u64, i64)| {
            let message = Message { peer: 0, tag: 0, bytes: 0, id: Some(id.unsigned_abs()) };
            Event { time_ns, kind: if id > 0 { EventKind::Send(message) } else { EventKind::Receive(message) } }
        };
        let mut timelines =
            [0, 1].map(|process| Timeline { process, thread: 0, events: lines[process].iter().map(event).collect() });
        align(&profile, &mut timelines);
        let is_paired = |kind| matches!(kind, EventKind::Send(end) | EventKind::Receive(end) if end.id.is_some());
        timelines
            .iter()
            .map(|line| line.events.iter().map(|event| (event.time_ns, is_paired(event.kind))).collect())
            .collect()
    }

    #[test]
    fn a_host_whose_clock_is_behind_moves_as_a_whole() {
        let lines = aligned([&[(1000, 1), (1100, -2)], &[(10, -1), (60, 2)]]);
        assert_eq!(lines, [[(1000, true), (1100, true)], [(1000, true), (1050, true)]]);
    }

    #[test]
    fn clocks_that_drift_apart_still_let_no_message_arrive_early() {
        let lines = aligned([&[(100, 1), (1000, -2)], &[(50, -1), (1200, 2)]]);
        assert!(lines[0][0].0 <= lines[1][0].0 && lines[1][1].0 <= lines[0][1].0, "{lines:?}");
    }

    #[test]
    fn an_impossible_pairing_is_given_up() {
        let lines = aligned([&[(10, -1), (20, 2)], &[(10, -2), (20, 1)]]);
        assert_eq!(lines.concat().iter().map(|event| event.1).collect::<Vec<_>>(), [false, true, true, false]);
    }
}
