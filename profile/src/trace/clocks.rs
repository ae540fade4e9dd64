//! Puts the events of all hosts on one clock, on which nothing arrives before it was sent.

use instr_runtime::layout::process::Header;
use rustc_hash::FxHashMap;

use super::Replay;
use crate::{Collective, Communicator, EventKind, Operation, Process, Profile};

/// How much later than a receive its send may seem to be: between the processors of a host, and between hosts on top
/// of what their drift explains.
const PATIENCE_NS: [u64; 2] = [10_000, 1_000_000];
/// Operations that some member never records would otherwise pile up.
const MOST_OPEN_COLLECTIVES: usize = 1024;

/// Turns a host's ticks into nanoseconds.
#[derive(Debug, Clone, Copy)]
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

    /// The processes of a host read one counter, so they share a clock: it starts with the first of them, and runs at
    /// the rate that the longest-lived measured.
    pub fn shared(processes: &[Process], own: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut hosts: FxHashMap<&str, (Self, u64)> = FxHashMap::default();
        for (process, own) in processes.iter().zip(own) {
            let (clock, longest) = hosts.entry(&process.host).or_insert((own, process.wall_ns));
            clock.origin = clock.origin.min(own.origin);
            if process.wall_ns > *longest {
                (clock.scale, *longest) = (own.scale, process.wall_ns);
            }
        }
        let first = hosts.values().map(|(clock, _)| clock.origin.1).min().unwrap_or(0);
        let since_first = |Self { origin: (ticks, ns), scale }| Self { origin: (ticks, ns - first), scale };
        processes.iter().map(|process| since_first(hosts[&*process.host].0)).collect()
    }

    #[inline]
    pub fn duration_ns(&self, ticks: u64) -> u64 {
        u64::try_from((u128::from(ticks) * u128::from(self.scale)) >> 32).unwrap_or(u64::MAX)
    }

    #[inline]
    pub fn time_ns(&self, ticks: u64) -> u64 {
        self.origin.1.saturating_add(self.duration_ns(ticks.saturating_sub(self.origin.0)))
    }
}

pub struct Alignment {
    /// How far to put each timeline forward.
    pub offsets_ns: Vec<u64>,
    /// How long a receive waits for its send before that counts as missing.
    pub patience_ns: u64,
}

/// With several hosts, this reads the whole trace.
pub fn align(profile: &Profile) -> Alignment {
    let mut numbers: FxHashMap<&str, usize> = FxHashMap::default();
    let hosts = profile.timelines.iter().map(|timeline| {
        let next = numbers.len();
        *numbers.entry(&profile.processes[timeline.process].host).or_insert(next)
    });
    let hosts: Vec<usize> = hosts.collect();
    if numbers.len() <= 1 {
        return Alignment { offsets_ns: vec![0; hosts.len()], patience_ns: PATIENCE_NS[0] };
    }
    let Transits(quickest) = Transits::measure(profile, &hosts);
    // Bellman and Ford's rounds. Clocks that drift apart allow no solution, and the replay delays what is still early.
    let mut offsets = vec![0u64; numbers.len()];
    let needed =
        |offsets: &[u64], from: usize, transit: i128| u64::try_from(i128::from(offsets[from]) - transit).unwrap_or(0);
    for _ in 1..numbers.len() {
        let before = offsets.clone();
        for (&(from, to), &transit) in &quickest {
            offsets[to] = offsets[to].max(needed(&offsets, from, transit));
        }
        if offsets == before {
            break;
        }
    }
    let early =
        quickest.iter().map(|(&(from, to), &transit)| needed(&offsets, from, transit).saturating_sub(offsets[to]));
    let least = offsets.iter().copied().min().unwrap_or(0);
    Alignment {
        offsets_ns: hosts.iter().map(|&host| offsets[host] - least).collect(),
        // A delayed receive delays the sends after it, and so on from host to host.
        patience_ns: early.max().unwrap_or(0).saturating_mul(numbers.len() as u64).saturating_add(PATIENCE_NS[1]),
    }
}

/// The least time that news took from one host to another, by their own clocks.
#[derive(Default)]
struct Transits(FxHashMap<(usize, usize), i128>);

/// The host of each member that has left a collective operation, when it joined and when it left.
type Visits = Vec<(usize, u64, u64)>;

impl Transits {
    fn measure(profile: &Profile, hosts: &[usize]) -> Self {
        let mut replay = Replay::new(profile, &Alignment { offsets_ns: vec![0; hosts.len()], patience_ns: u64::MAX });
        replay.keeps_times = true;
        let (mut transits, mut joined) = (Self::default(), vec![None; hosts.len()]);
        let mut open: FxHashMap<(Communicator, u64), Visits> = FxHashMap::default();
        while let Some((timeline, event)) = replay.next() {
            let now = (hosts[timeline], event.time_ns);
            match event.kind {
                EventKind::Receive(_) => {
                    replay
                        .last_match
                        .into_iter()
                        .for_each(|sent| transits.add((hosts[sent.timeline], sent.time_ns), now));
                }
                EventKind::Collective(collective) if synchronises(profile, &collective) => {
                    joined[timeline] = Some(((collective.communicator, collective.number), event.time_ns));
                }
                // A callback would be the next to leave.
                EventKind::Enter(_) => joined[timeline] = None,
                EventKind::Leave(_) => {
                    let has_room = |(key, _): &(_, u64)| open.len() < MOST_OPEN_COLLECTIVES || open.contains_key(key);
                    let Some((key, joined_ns)) = joined[timeline].take().filter(has_room) else { continue };
                    let visits = open.entry(key).or_default();
                    visits.push((now.0, joined_ns, now.1));
                    if visits.len() == profile.groups[key.0.group].ranks.len() {
                        transits.add_collective(&open.remove(&key).unwrap_or_default());
                    }
                }
                _ => {}
            }
        }
        open.values().for_each(|visits| transits.add_collective(visits));
        transits
    }

    fn add(&mut self, (from, sent_ns): (usize, u64), (to, received_ns): (usize, u64)) {
        if from != to {
            let transit = i128::from(received_ns) - i128::from(sent_ns);
            self.0.entry((from, to)).and_modify(|least| *least = transit.min(*least)).or_insert(transit);
        }
    }

    /// All hear from all. The last to join and the first to leave tell the most.
    fn add_collective(&mut self, visits: &Visits) {
        let (last, first) = (visits.iter().max_by_key(|visit| visit.1), visits.iter().min_by_key(|visit| visit.2));
        for (&(host, joined_ns, left_ns), (last, first)) in visits.iter().zip(last.zip(first).into_iter().cycle()) {
            self.add((last.0, last.1), (host, left_ns));
            self.add((host, joined_ns), (first.0, first.2));
        }
    }
}

fn synchronises(profile: &Profile, collective: &Collective) -> bool {
    let Collective { operation, communicator, bytes, request, .. } = *collective;
    let is_intra = profile.groups.get(communicator.group).is_some_and(|group| group.second_side.is_none());
    operation.synchronises() && (bytes > 0 || operation == Operation::Barrier) && request.is_none() && is_intra
}
