//! Predicts how long the run would take with some transfers changed, by playing its calls again.
//!
//! Work takes as long as it did. A call takes what the library needed once its partners had come, and the waiting
//! follows from that. So a change gains nothing unless it shortens the path that decides the run's end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use instr_profile::Operation;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{Call, History, Kind, Lane, Manner, Transfer};
use super::pace::{LEAST_WORK_NS, Pace, quantile, stretch};
use super::uses::Uses;

/// What it takes to start a transfer or to finish one, which no overlap hides.
const CALL_NS: u64 = 200;
/// How far ahead to look for the other half of an exchange.
const NEARBY_CALLS: usize = 32;
/// How fast small messages are copied into one, and out of it.
const PACKED_BYTES_PER_NS: u64 = 10;

/// What a prediction does with one transfer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Change {
    #[default]
    None,
    /// It starts so much nominal work earlier, and is finished so much later.
    Widen { earlier_ns: u64, later_ns: u64 },
    /// It travels with a later one.
    Merge,
    /// It takes no time, but still waits for its partner.
    Instant,
}

/// Which measure of work a prediction uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Actual,
    Typical,
}

impl Work {
    pub fn of(self, pace: &Pace) -> &[u64] {
        if self == Self::Actual { &pace.actual } else { &pace.typical }
    }
}

/// What the library needs for a call.
#[derive(Debug, Clone, Copy, Default)]
struct Cost {
    /// From the call's start.
    busy_ns: u64,
    /// From the start of its last partner.
    lag_ns: u64,
    /// It is made once, and not for a message, so it has no typical cost.
    is_setup: bool,
}

/// A history with all that is derived from it.
pub struct Model {
    pub history: History,
    /// For each lane.
    pub paces: Vec<Pace>,
    pub uses: Vec<Uses>,
    /// For each lane and call: how long it waited for a partner to come.
    pub waits_ns: Vec<Vec<u64>>,
    costs: Vec<Vec<Cost>>,
    /// The places and classes of size whose sends do not wait for their receives.
    eager: FxHashSet<(u32, u32)>,
    /// The predicted length of the run as it is, by [`Work`].
    unchanged_ns: [u64; 2],
}

/// When each transfer started, and for each collective operation when its root and its last member did.
struct Starts {
    transfers: Vec<Vec<u64>>,
    meetings: Vec<[u64; 2]>,
}

#[derive(Default)]
struct Thread {
    call: usize,
    now_ns: u64,
    /// For each transfer that is left unfinished: the amount of work by which it is needed, and when it ends.
    pending: BinaryHeap<Reverse<(u64, u64)>>,
    /// Transfers in the background follow each other, outwards and inwards.
    links_free_ns: [u64; 2],
}

fn size_class(bytes: u64) -> u32 {
    bytes.checked_ilog2().unwrap_or(0)
}

/// What these transfers would take on a slow network. A call that takes longer has waited for a processor.
fn slowest_ns(transfers: &[u32], lane: &Lane, ranks: usize) -> u64 {
    const LATENCY_NS: u64 = 100_000;
    const NS_PER_BYTE: u64 = 10;
    let slowest = |transfer: &Transfer| {
        let steps = if let Kind::Collective(_) = transfer.kind { 2 * ranks.max(2).ilog2() } else { 1 };
        u64::from(steps) * (LATENCY_NS + NS_PER_BYTE * transfer.bytes)
    };
    transfers.iter().map(|&index| slowest(lane.transfer(index))).reduce(u64::saturating_add).unwrap_or(u64::MAX)
}

impl Starts {
    fn new(history: &History) -> Self {
        Self { transfers: history.for_transfers(0), meetings: vec![[0; 2]; history.meetings] }
    }

    fn note(&mut self, (number, lane): (usize, &Lane), index: u32, time_ns: u64) {
        self.transfers[number][index as usize] = time_ns;
        let transfer = lane.transfer(index);
        if let Kind::Collective(_) = transfer.kind {
            let [root, last] = &mut self.meetings[transfer.detail as usize];
            *last = time_ns.max(*last);
            if transfer.peer == Some(lane.rank) {
                *root = time_ns;
            }
        }
    }
}

impl Model {
    pub fn new(history: History) -> Self {
        let ranks = history.ranks();
        let paces: Vec<Pace> = history.lanes.par_iter().map(|lane| Pace::of(lane, ranks)).collect();
        let uses = history.lanes.iter().zip(&paces).map(|(lane, pace)| Uses::of(&history, lane, pace)).collect();
        let (waits_ns, costs, eager) = Default::default();
        let mut model = Self { history, paces, uses, waits_ns, costs, eager, unchanged_ns: [0; 2] };
        model.measure_waits();
        model.measure_costs(ranks);
        model.unchanged_ns = [Work::Actual, Work::Typical].map(|work| model.length_ns(work, &|_, _| Change::None));
        model
    }

    /// From the library's start to its end, without the cost of recording.
    pub fn span_ns(&self, work: Work) -> u64 {
        self.unchanged_ns[work as usize]
    }

    /// `change` takes the indices of a lane and of one of its transfers.
    pub fn gain_ns(&self, work: Work, change: &dyn Fn(usize, u32) -> Change) -> u64 {
        self.unchanged_ns[work as usize].saturating_sub(self.length_ns(work, change))
    }

    /// When the others had done what the transfer needs of them.
    fn ready_ns(&self, starts: &Starts, lane: &Lane, transfer: &Transfer) -> u64 {
        use Operation::*;
        let partner = || transfer.partner.map_or(0, |id| starts.transfers[id.lane as usize][id.index as usize]);
        let meeting = || starts.meetings[transfer.detail as usize];
        match transfer.kind {
            Kind::Send if self.eager.contains(&(lane.start_of(transfer).place, size_class(transfer.bytes))) => 0,
            Kind::Send | Kind::Receive => partner(),
            Kind::Put | Kind::Get => 0,
            Kind::Collective(Broadcast | Scatter | Scatterv) => meeting()[0],
            Kind::Collective(Reduce | Gather | Gatherv) if transfer.peer != Some(lane.rank) => 0,
            Kind::Collective(_) => meeting()[1],
        }
    }

    fn measure_waits(&mut self) {
        let (lanes, mut starts) = (&self.history.lanes, Starts::new(&self.history));
        for (number, lane) in lanes.iter().enumerate() {
            for (index, transfer) in (0..).zip(&lane.transfers) {
                starts.note((number, lane), index, lane.start_of(transfer).library_ns.start);
            }
        }
        // Every library sends the smallest messages at once, unless the send is synchronous.
        const SURELY_EAGER_BYTES: u64 = 256;
        for lane in lanes {
            for send in lane.transfers.iter().filter(|transfer| transfer.kind == Kind::Send) {
                let posted = send.partner.map(|id| starts.transfers[id.lane as usize][id.index as usize]);
                let ended_first =
                    posted.zip(lane.end_of(send)).is_some_and(|(posted, call)| call.library_ns.end < posted);
                if ended_first || send.bytes < SURELY_EAGER_BYTES {
                    self.eager.insert((lane.start_of(send).place, size_class(send.bytes)));
                }
            }
        }
        let waits = |lane: &Lane| {
            let wait = |(index, call): (u32, &Call)| {
                // An eager send may still wait until its peer is in the library, whichever call that makes.
                let attended = |transfer: &Transfer| {
                    let calls = &lanes[transfer.partner.filter(|_| transfer.kind == Kind::Send)?.lane as usize].calls;
                    let begun = calls.partition_point(|other| other.library_ns.start < call.library_ns.end);
                    calls[..begun].last().filter(|_| call.duration_ns() > LEAST_WORK_NS).map(|it| it.library_ns.start)
                };
                let ready = |&index: &u32| match self.ready_ns(&starts, lane, lane.transfer(index)) {
                    0 => attended(lane.transfer(index)).unwrap_or(0),
                    ready => ready,
                };
                let ready = lane.finished_by(index..index + 1).iter().map(ready).max().unwrap_or(0);
                ready.clamp(call.library_ns.start, call.library_ns.end) - call.library_ns.start
            };
            (0..).zip(&lane.calls).map(wait).collect()
        };
        self.waits_ns = lanes.par_iter().map(waits).collect();
    }

    /// No call costs more than is usual for its place and size, since the rest is the system's or a watchpoint's.
    fn measure_costs(&mut self, ranks: usize) {
        const LEAST_UNWATCHED: usize = 3;
        let measure = |(lane, waits): (&Lane, &Vec<u64>)| {
            let class = |index: usize| {
                let finished = lane.finished_by(index as u32..index as u32 + 1);
                let bytes = finished.iter().map(|&index| lane.transfer(index).bytes).fold(0, u64::saturating_add);
                (lane.calls[index].context, size_class(bytes))
            };
            let own = |index: usize| lane.calls[index].duration_ns() - waits[index];
            // By whether the call waited, and whether it was watched.
            let mut seen: FxHashMap<_, [[Vec<u64>; 2]; 2]> = FxHashMap::default();
            for (index, call) in lane.calls.iter().enumerate() {
                let times = seen.entry(class(index)).or_default();
                times[usize::from(waits[index] > 0)][usize::from(call.is_watched)].push(own(index));
            }
            let usual = |[mut unwatched, watched]: [Vec<u64>; 2]| {
                if unwatched.len() < LEAST_UNWATCHED {
                    unwatched.extend(watched);
                }
                // On a busy machine, most calls may have waited for a processor, or for others' tracing.
                let [median, low] = [2, 10].map(|parts| quantile(&mut unwatched, parts));
                median.zip(low).map_or(u64::MAX, |(median, low)| median.min(low + low / 4))
            };
            let summary = |times: [[Vec<u64>; 2]; 2]| (times.iter().flatten().flatten().count(), times.map(usual));
            let usual: FxHashMap<_, _> = seen.into_iter().map(|(class, times)| (class, summary(times))).collect();
            let cost = |(index, call): (usize, &Call)| {
                let (count, [busy, lag]) = usual[&class(index)];
                let is_setup = count == 1 && call.manner == Manner::Fence;
                let lag_ns = own(index).min(if waits[index] > 0 { lag } else { busy });
                let lag_ns = lag_ns.min(slowest_ns(lane.finished_by(index as u32..index as u32 + 1), lane, ranks));
                // A poll that finds nothing is waiting, which the call that succeeds stands for.
                let is_waiting = matches!(call.manner, Manner::Poll { .. }) && call.finishes.is_empty();
                if is_waiting { Cost::default() } else { Cost { busy_ns: lag_ns.min(busy), lag_ns, is_setup } }
            };
            lane.calls.iter().enumerate().map(cost).collect()
        };
        self.costs = self.history.lanes.par_iter().zip(&self.waits_ns).map(measure).collect();
    }

    /// Calls are played in the order in which they returned, so each finds its partners started.
    fn length_ns(&self, work: Work, change: &dyn Fn(usize, u32) -> Change) -> u64 {
        let lanes = &self.history.lanes;
        let threads = lanes.iter().map(|lane| Thread { now_ns: lane.began_ns, ..Thread::default() }).collect();
        let mut play = Play { model: self, work, change, starts: Starts::new(&self.history), threads };
        (0..lanes.len()).for_each(|lane| play.reach_call(lane));
        for &lane in &self.history.order {
            play.make_call(lane as usize);
            play.reach_call(lane as usize);
        }
        let active = || lanes.iter().zip(&play.threads).filter(|(lane, _)| !lane.calls.is_empty());
        let ends = active().flat_map(|(_, it)| it.pending.iter().map(|&Reverse((_, end))| end).chain([it.now_ns]));
        ends.max().unwrap_or(0) - active().map(|(lane, _)| lane.began_ns).min().unwrap_or(0)
    }
}

struct Play<'a> {
    model: &'a Model,
    work: Work,
    change: &'a dyn Fn(usize, u32) -> Change,
    starts: Starts,
    threads: Vec<Thread>,
}

impl<'a> Play<'a> {
    fn lane(&self, number: usize) -> (&'a Lane, &'a Pace, &'a [u64]) {
        let pace = &self.model.paces[number];
        (&self.model.history.lanes[number], pace, self.work.of(pace))
    }

    /// Does the work before the thread's next call, and starts that call's transfers.
    fn reach_call(&mut self, number: usize) {
        let ((lane, pace, sums), thread) = (self.lane(number), &mut self.threads[number]);
        let Some(call) = lane.calls.get(thread.call) else { return };
        let work_ns = sums[thread.call];
        thread.now_ns += stretch(sums, thread.call);
        while let Some(&Reverse((needed, end_ns))) = thread.pending.peek().filter(|first| first.0.0 <= work_ns) {
            thread.now_ns = thread.now_ns.max(end_ns + (work_ns - needed));
            thread.pending.pop();
        }
        for index in call.starts.clone() {
            let mut start_ns = thread.now_ns;
            if let Change::Widen { earlier_ns, .. } = (self.change)(number, index) {
                if earlier_ns > 0 {
                    let ready = pace.convert(pace.nominal[thread.call].saturating_sub(earlier_ns), sums);
                    start_ns = start_ns.saturating_sub(work_ns.saturating_sub(ready));
                } else if lane.transfer(index).kind.is_outgoing() {
                    start_ns = start_ns.max(thread.links_free_ns[0]);
                }
            }
            self.starts.note((number, lane), index, start_ns);
        }
    }

    /// The call's cost is divided among the transfers that it finishes, or else among those that it starts.
    fn make_call(&mut self, number: usize) {
        let ((lane, pace, sums), thread) = (self.lane(number), &mut self.threads[number]);
        let (at, began_ns) = (thread.call, thread.now_ns);
        let (call, cost) = (&lane.calls[at], self.model.costs[number][at]);
        let cost = if cost.is_setup && self.work == Work::Typical { Cost::default() } else { cost };
        let finished = lane.finished_by(at as u32..at as u32 + 1);
        let is_start = finished.is_empty();
        let transfers = || finished.iter().copied().chain(call.starts.clone().filter(|_| is_start));
        let weight = |index: u32| lane.transfer(index).bytes as f64 + 1024.0;
        let whole: f64 = transfers().map(weight).sum();

        // Data flows both ways at once, so the time of a send may be that of a receive which is finished soon after.
        let awaits_data = || {
            let is_soon = |&call: &usize| pace.nominal.get(call) == Some(&pace.nominal[at]);
            let soon = lane.finished_by(at as u32..(at + (at..).take(NEARBY_CALLS).take_while(is_soon).count()) as u32);
            let is_kept = |&index: &u32| (self.change)(number, index) == Change::None;
            let is_under_way = |transfer: &Transfer| transfer.kind == Kind::Receive && transfer.started as usize <= at;
            soon.iter().take(NEARBY_CALLS).any(|index| is_under_way(lane.transfer(*index)) && is_kept(index))
        };

        let (mut kept, mut extra_ns, mut ready_ns) = (1.0, 0, 0);
        for index in transfers() {
            let (transfer, share) = (lane.transfer(index), weight(index) / whole);
            let busy_ns = (share * cost.busy_ns as f64) as u64;
            let ready = if is_start { 0 } else { self.model.ready_ns(&self.starts, lane, transfer) };
            match (self.change)(number, index) {
                Change::Widen { later_ns: later @ 1.., .. } if !is_start => {
                    let link_ns = &mut thread.links_free_ns[usize::from(!transfer.kind.is_outgoing())];
                    *link_ns = (began_ns.max(ready).max(*link_ns)) + (share * cost.lag_ns as f64) as u64;
                    let needed = pace.convert(pace.nominal[at].saturating_add(later), sums);
                    thread.pending.push(Reverse((needed, *link_ns)));
                    if transfer.kind != Kind::Send || !awaits_data() {
                        (kept, extra_ns) = (kept - share, extra_ns + busy_ns.min(CALL_NS));
                    }
                }
                Change::Merge => {
                    (kept, extra_ns) = (kept - share, extra_ns + busy_ns.min(transfer.bytes / PACKED_BYTES_PER_NS))
                }
                Change::Instant => (kept, ready_ns) = (kept - share, ready_ns.max(ready)),
                _ => ready_ns = ready_ns.max(ready),
            }
        }
        let part = |whole_ns: u64| (kept * whole_ns as f64) as u64;
        thread.now_ns = (began_ns + part(cost.busy_ns) + extra_ns).max(ready_ns + part(cost.lag_ns));
        thread.call += 1;
    }
}
