//! How far a transfer can start earlier, and finish later.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Study;
use super::history::{Call, Kind, Lane, Manner, Transfer};
use super::pace::{LEAST_WORK_NS, stretch};
use super::uses::{Distance, Stream};
use crate::verb::Verb;

/// What it takes to believe that work does not depend on a transfer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standard {
    /// Nothing, as the trace has no dependences.
    Assumed,
    /// That no watched word says otherwise.
    Sampled,
    /// That a scout has seen none either, though it had to leave a busy page open or ran out of time.
    Scouted,
    /// That no dependence could have gone unseen.
    Proven,
}

/// In nominal work.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    pub earlier_ns: u64,
    pub later_ns: u64,
}

/// Judges the transfers of one lane.
pub struct Judge<'a> {
    study: &'a Study<'a>,
    number: usize,
    lane: &'a Lane,
    standard: Standard,
    /// Other ranks can write this one's memory, so any message may announce that they have.
    has_windows: bool,
    /// The contexts of the sends that could be proven to be ready early.
    early_sends: FxHashSet<u32>,
}

/// The streams of a transfer's buffers, each with whether it is incoming. One that was never watched is `None`.
pub fn streams<'a>(
    study: &'a Study,
    number: usize,
    transfer: &'a Transfer,
) -> impl Iterator<Item = (bool, Option<&'a Stream>)> + Clone {
    let (lane, uses) = (&study.model.history.lanes[number], &study.model.uses[number]);
    let sides = [false, true].into_iter().filter(|&is_incoming| lane.buffer(transfer, is_incoming).is_some());
    sides.map(|is_incoming| (is_incoming, uses.stream(lane, transfer, is_incoming)))
}

impl<'a> Judge<'a> {
    pub fn new(study: &'a Study, number: usize, standard: Standard) -> Self {
        let (history, functions) = (&study.model.history, &study.profile.functions);
        let mut verbs = history.places.iter().filter_map(|place| Verb::of(&functions[place.callee.0]));
        // A scout sees for itself whether shared memory is used.
        let has_windows = verbs.any(|it| it.starts_with_any("win_create win_allocate") && !it.contains_any("shared"));
        let lane = &history.lanes[number];
        let mut judge = Self { study, number, lane, standard, has_windows, early_sends: FxHashSet::default() };
        if standard >= Standard::Scouted {
            judge.early_sends = judge.find_early_sends();
        }
        judge
    }

    pub fn room(&self, transfer: &Transfer) -> Room {
        let work_ns = |distance: Option<Distance>| distance.map_or(0, |it| it.work_ns);
        match self.standard {
            _ if transfer.finished.is_none() => Room::default(),
            Standard::Assumed => Room { earlier_ns: 0, later_ns: self.assumed_window_ns(transfer).unwrap_or(0) },
            _ => Room { earlier_ns: work_ns(self.lead(transfer)), later_ns: work_ns(self.window(transfer)) },
        }
    }

    /// A collective operation is over only when both its buffers are free.
    pub fn window(&self, transfer: &Transfer) -> Option<Distance> {
        let windows = streams(self.study, self.number, transfer).map(|(is_incoming, stream)| {
            let window = stream?.window(is_incoming)?;
            match self.standard {
                Standard::Scouted | Standard::Proven if is_incoming && self.has_windows => None,
                Standard::Scouted if stream?.speaks_for(window.work_ns) => Some(window),
                Standard::Scouted | Standard::Proven if !stream?.vouches_for(window.work_ns) => stream?.surveyed_part(),
                _ => Some(window),
            }
        });
        windows.min_by_key(|window| window.map(|it| it.work_ns))?.filter(|window| window.work_ns >= LEAST_WORK_NS)
    }

    pub fn lead(&self, transfer: &Transfer) -> Option<Distance> {
        let is_believed =
            self.standard < Standard::Scouted || self.early_sends.contains(&self.lane.start_of(transfer).context);
        self.stream_of_send(transfer).filter(|_| is_believed)?.lead()
    }

    fn stream_of_send(&self, transfer: &'a Transfer) -> Option<&'a Stream> {
        streams(self.study, self.number, transfer).next().filter(|_| transfer.kind == Kind::Send)?.1
    }

    /// The work before a send may decide more than its data: its other arguments, and whether it is made at all.
    /// So these must be the same every time that the program gets to where the data is ready.
    fn find_early_sends(&self) -> FxHashSet<u32> {
        let (lane, work) = (self.lane, &self.study.model.paces[self.number].nominal);
        let mut sends: FxHashMap<u32, Vec<&Transfer>> = FxHashMap::default();
        let is_ready = |stream: &Stream| stream.lead().is_some() && stream.vouches_for_lead();
        for send in lane.transfers.iter().filter(|&it| self.stream_of_send(it).is_some_and(is_ready)) {
            sends.entry(lane.start_of(send).context).or_default().push(send);
        }
        let arguments = |it: &Transfer| {
            (it.peer, it.tag, it.communicator, it.bytes, lane.buffer(it, false).map(|buffer| buffer.address))
        };
        let is_certain = |sends: &[&Transfer]| {
            let (last, made_at) = sends.last().map(|&last| (last, last.started as usize))?;
            let ready = work[made_at].saturating_sub(self.stream_of_send(last)?.lead()?.work_ns);
            let before = work.partition_point(|&sum| sum <= ready).checked_sub(1)?;
            let passed = lane.calls.get(before + 1..made_at)?;
            let visits = lane.calls.iter().filter(|call| call.context == lane.calls[before].context).count();
            // One more visit ends the loop. What arrives on the way may be the receiver's leave to send.
            let is_plain = |call: &Call| call.manner == Manner::Plain && call.finishes.is_empty();
            let is_same = |send: &&Transfer| arguments(send) == arguments(last);
            Some(visits <= sends.len() + 1 && passed.iter().all(is_plain) && sends.iter().all(is_same))
        };
        sends.into_iter().filter(|(_, sends)| is_certain(sends) == Some(true)).map(|(context, _)| context).collect()
    }

    /// Without dependences, the next stretch of work is taken not to need a message that nothing overlaps yet.
    fn assumed_window_ns(&self, transfer: &Transfer) -> Option<u64> {
        const MOST_CALLS_BETWEEN: usize = 32;
        let (lane, work) = (self.lane, &self.study.model.paces[self.number].nominal);
        let (started, finished) = (transfer.started as usize, transfer.finished? as usize);
        if matches!(transfer.kind, Kind::Collective(_)) || work[finished] - work[started] >= LEAST_WORK_NS {
            return None;
        }
        let later = (finished + 1..lane.calls.len()).take(MOST_CALLS_BETWEEN);
        let mut later = later.take_while(|&call| call == finished + 1 || lane.calls[call - 1].manner != Manner::Fence);
        let next = later.find(|&call| stretch(work, call) >= LEAST_WORK_NS)?;
        let next = lane.outcome_needed_at(transfer).map_or(next, |needed| next.min(needed as usize));
        Some(work[next] - work[finished])
    }
}
