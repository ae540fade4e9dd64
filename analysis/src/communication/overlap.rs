//! Transfers that a call waits for although the work around it does not touch their buffers.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::history::{Kind, Lane, Transfer};
use super::model::{Change, Work};
use super::room::{Judge, Room, Standard, streams};
use super::{Study, choice, instruction};
use crate::rules::Place;

/// Setting a watchpoint and taking its trap can look like this much work, so it takes many calls to prove a gain.
const NARROW_WINDOW_NS: u64 = 250_000;
const LEAST_GAIN_OF_NARROW_WINDOWS_NS: u64 = 10_000_000;

/// Times the contention, the share of a run that slack may gain only because the machine is busy.
const SLACK_FOR_CONTENTION: f64 = 0.25;

/// One call to change.
#[derive(Debug, Serialize)]
pub struct Step {
    pub place: Place,
    /// Its sends are to start earlier. Otherwise what it waits for is to finish later.
    pub starts_earlier: bool,
    /// It finishes what another call has started.
    pub is_wait: bool,
    /// The buffers that can wait: some that arrive, some that leave, or both.
    pub moves_incoming: bool,
    pub moves_outgoing: bool,
    /// It also finishes transfers that cannot.
    pub keeps_others: bool,
    pub is_on_stack: bool,
    /// These are of the rank that spends the most time in it.
    pub rank: u32,
    pub calls: u64,
    pub blocked_ns: u64,
    /// The part of that before the partner came.
    pub waiting_ns: u64,
    /// In polls and probes that lead up to the calls.
    pub polling_ns: u64,
    /// The least work between the call and the access that limits the move, and where that access is.
    pub window_ns: u64,
    pub access: Option<Place>,
    /// If that is an OpenMP region, how many others come between the last call of MPI and it.
    pub earlier_regions: u32,
    pub words_watched: usize,
    /// The least number of transfers of one call site that were watched as a whole.
    pub surveys: usize,
    /// The program takes the status of a receive that is moved.
    pub gives_status: bool,
    /// The size of the largest buffer.
    pub bytes: u64,
}

/// Calls that gain only if all are changed. The first has the most to gain.
#[derive(Debug, Serialize)]
pub struct Overlap {
    pub steps: Vec<Step>,
    pub saving_ns: u64,
    pub is_proven: bool,
}

/// A place, and whether the transfers that it starts are moved, or those that it finishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Candidate {
    place: u32,
    starts_earlier: bool,
}

struct Search<'a> {
    study: &'a Study<'a>,
    standard: Standard,
    /// For each lane.
    judges: Vec<Judge<'a>>,
    rooms: Vec<Vec<Room>>,
}

/// Those to advise, and those that only sampled words speak for.
pub fn find(study: &Study) -> [Vec<Overlap>; 2] {
    if !study.has_dependences {
        return [overlaps(&Search::new(study, Standard::Assumed)), Vec::new()];
    }
    let (mut advised, mut doubtful, mut stricter_rooms) = (Vec::<Overlap>::new(), Vec::new(), None);
    for standard in [Standard::Proven, Standard::Scouted, Standard::Sampled] {
        let search = Search::new(study, standard);
        // With the same room for every transfer, it would find the same.
        if stricter_rooms.as_ref() != Some(&search.rooms) {
            let is_advised = |step: &Step| advised.iter().flat_map(|it| &it.steps).any(|it| it.place == step.place);
            let mut found = overlaps(&search);
            found.retain(|overlap| !overlap.steps.iter().any(is_advised));
            if standard == Standard::Sampled { &mut doubtful } else { &mut advised }.extend(found);
        }
        stricter_rooms = Some(search.rooms);
    }
    [advised, doubtful]
}

fn overlaps(search: &Search) -> Vec<Overlap> {
    let (study, model, standard) = (search.study, &search.study.model, search.standard);
    let mut candidates = search.candidates();
    candidates.retain(|&it| standard == Standard::Assumed || search.suits_every_rank(it));
    candidates.truncate(choice::most_candidates(model.history.order.len()));

    let gain = |work, chosen: &[Candidate]| search.gain_ns(work, chosen);
    let of_chosen = |is_in: &[bool]| {
        let chosen: Vec<_> = candidates.iter().zip(is_in).filter(|(_, is_in)| **is_in).map(|(it, _)| *it).collect();
        gain(Work::Actual, &chosen)
    };
    let overlap = |bundle: choice::Bundle| {
        let members: Vec<Candidate> = bundle.members.iter().map(|&index| candidates[index]).collect();
        let mut steps: Vec<(u32, Step)> =
            members.iter().filter_map(|&it| Some((it.place, search.describe(it)?))).collect();
        steps.sort_by_key(|(_, step)| (step.starts_earlier, !step.moves_incoming, std::cmp::Reverse(step.blocked_ns)));
        // Any slack absorbs some of a busy machine's interruptions. That is a reason to change a program only where
        // it is known to wait for data that it does not need yet, and for longer than its rivals explain.
        let gain_ns = bundle.gain_ns.min(search.cover_ns(Work::Actual, &members));
        let by_rivals_ns = (SLACK_FOR_CONTENTION * study.contention * model.span_ns(Work::Actual) as f64) as u64;
        let is_sure = study.has_dependences
            && steps.first()?.1.moves_incoming
            && gain_ns >= study.worth_ns(Work::Actual) + by_rivals_ns;
        let typical_ns = || gain(Work::Typical, &members).min(search.cover_ns(Work::Typical, &members));
        let gain_ns = if is_sure { gain_ns } else { gain_ns.min(typical_ns()) };
        let is_narrow = steps.iter().all(|(_, step)| step.window_ns < NARROW_WINDOW_NS);
        let least_ns = study.worth_ns(Work::Actual).max(if is_narrow { LEAST_GAIN_OF_NARROW_WINDOWS_NS } else { 0 });
        let saving_ns = study.saving_ns(steps.first()?.0, gain_ns).filter(|_| gain_ns >= least_ns)?;
        Some(Overlap {
            steps: steps.into_iter().map(|(_, step)| step).collect(),
            saving_ns,
            is_proven: standard == Standard::Proven,
        })
    };
    choice::bundles(candidates.len(), study.worth_ns(Work::Actual), of_chosen).into_iter().filter_map(overlap).collect()
}

impl<'a> Search<'a> {
    fn new(study: &'a Study, standard: Standard) -> Self {
        let lanes = &study.model.history.lanes;
        let judges: Vec<Judge> = (0..lanes.len()).map(|number| Judge::new(study, number, standard)).collect();
        let rooms = |(judge, lane): (&Judge, &Lane)| lane.transfers.iter().map(|it| judge.room(it)).collect();
        Self { study, standard, rooms: judges.iter().zip(lanes).map(rooms).collect(), judges }
    }

    /// The candidates that can move a transfer, each with how far.
    fn moves(&self, number: usize, index: u32) -> impl Iterator<Item = (Candidate, u64)> {
        let (lane, room) = (&self.study.model.history.lanes[number], self.rooms[number][index as usize]);
        let transfer = lane.transfer(index);
        let ways =
            [(true, Some(lane.start_of(transfer)), room.earlier_ns), (false, lane.end_of(transfer), room.later_ns)];
        let ways = ways.into_iter().filter(|&(.., work_ns)| work_ns > 0);
        ways.filter_map(|(starts_earlier, call, work_ns)| {
            Some((Candidate { place: call?.place, starts_earlier }, work_ns))
        })
    }

    /// From the one that could hide the most time. An early send shortens the receiver's call.
    fn candidates(&self) -> Vec<Candidate> {
        let history = &self.study.model.history;
        let mut hopes: FxHashMap<Candidate, u64> = FxHashMap::default();
        for (number, lane) in history.lanes.iter().enumerate() {
            for (index, transfer) in (0..).zip(&lane.transfers) {
                for (candidate, work_ns) in self.moves(number, index) {
                    let blocked = match transfer.partner.filter(|_| candidate.starts_earlier) {
                        Some(id) => history.lanes[id.lane as usize].end_of(history.transfer(id)),
                        None => lane.end_of(transfer),
                    };
                    // An early start is the greater change, so where either will do, the other is kept.
                    let hope =
                        blocked.map_or(0, |call| call.duration_ns().min(work_ns)) >> u8::from(candidate.starts_earlier);
                    *hopes.entry(candidate).or_default() += hope;
                }
            }
        }
        let mut ranked: Vec<_> =
            hopes.into_iter().map(|(candidate, hope)| (std::cmp::Reverse(hope), candidate)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn gain_ns(&self, work: Work, chosen: &[Candidate]) -> u64 {
        let mut is_chosen = vec![[false; 2]; self.study.model.history.places.len()];
        chosen.iter().for_each(|it| is_chosen[it.place as usize][usize::from(it.starts_earlier)] = true);
        self.study.model.gain_ns(work, &|number, index| {
            let mut room = [0; 2];
            for (Candidate { place, starts_earlier }, work_ns) in self.moves(number, index) {
                if is_chosen[place as usize][usize::from(starts_earlier)] {
                    room[usize::from(starts_earlier)] = work_ns;
                }
            }
            if room == [0; 2] { Change::None } else { Change::Widen { later_ns: room[0], earlier_ns: room[1] } }
        })
    }

    /// The work, over all ranks, that would run beside a transfer. No more than that can be hidden.
    fn cover_ns(&self, scale: Work, chosen: &[Candidate]) -> u64 {
        let model = &self.study.model;
        let covered = |(number, lane): (usize, &Lane)| {
            let (pace, work) = (&model.paces[number], &model.paces[number].nominal);
            let scaled = |(from, to)| (pace.convert(from, scale.of(pace)), pace.convert(to, scale.of(pace)));
            let windows = (0..).zip(&lane.transfers).flat_map(|(index, transfer)| {
                self.moves(number, index).filter(|(it, _)| chosen.contains(it)).map(move |(it, work_ns)| {
                    let from = work[transfer.finished.unwrap_or(transfer.started) as usize];
                    let until = work[transfer.started as usize];
                    if it.starts_earlier { (until.saturating_sub(work_ns), until) } else { (from, from + work_ns) }
                })
            });
            let mut windows: Vec<_> = windows.map(scaled).collect();
            windows.sort();
            let add = |(sum, reached): (u64, u64), (from, to): (u64, u64)| {
                (sum + to.saturating_sub(from.max(reached)), reached.max(to))
            };
            windows.into_iter().fold((0, 0), add).0
        };
        model.history.lanes.iter().enumerate().map(covered).sum()
    }

    fn describe(&self, candidate: Candidate) -> Option<Step> {
        let lanes = 0..self.study.model.history.lanes.len();
        let steps: Vec<Step> = lanes.clone().filter_map(|number| self.describe_on(number, candidate)).collect();
        let (busiest, tightest) =
            steps.iter().max_by_key(|it| it.blocked_ns).zip(steps.iter().min_by_key(|it| it.window_ns))?;
        let any = |holds: fn(&Step) -> bool| steps.iter().any(holds);
        // All ranks run the changed line, so the one that needs its buffers soonest decides where the change goes.
        Some(Step {
            place: self.study.call(candidate.place),
            moves_incoming: any(|it| it.moves_incoming),
            moves_outgoing: any(|it| it.moves_outgoing),
            is_on_stack: any(|it| it.is_on_stack),
            gives_status: any(|it| it.gives_status),
            keeps_others: !candidate.starts_earlier
                && lanes.into_iter().any(|number| self.keeps_some(number, candidate)),
            window_ns: tightest.window_ns,
            access: tightest.access,
            earlier_regions: tightest.earlier_regions,
            ..*busiest
        })
    }

    /// All ranks run the changed line. So one that makes such transfers there must be able to move some, if any can.
    fn suits_every_rank(&self, candidate: Candidate) -> bool {
        let verdicts = |is_outgoing: bool| -> FxHashSet<bool> {
            let verdict = |(number, lane): (usize, &Lane)| {
                let call_of = |it| if candidate.starts_earlier { Some(lane.start_of(it)) } else { lane.end_of(it) };
                let here = (0..).zip(&lane.transfers).filter(|&(_, it)| {
                    it.kind.is_outgoing() == is_outgoing && call_of(it).is_some_and(|it| it.place == candidate.place)
                });
                here.map(|(index, _)| self.moves(number, index).any(|(it, _)| it == candidate)).max()
            };
            self.study.model.history.lanes.iter().enumerate().filter_map(verdict).collect()
        };
        let incoming = verdicts(false);
        if incoming.contains(&true) { incoming.len() == 1 } else { verdicts(true).len() == 1 }
    }

    /// Whether the place also finishes transfers on a lane that the candidate cannot move.
    fn keeps_some(&self, number: usize, candidate: Candidate) -> bool {
        let lane = &self.study.model.history.lanes[number];
        let calls = (0..).zip(&lane.calls).filter(|(_, call)| call.place == candidate.place);
        let mut finished = calls.flat_map(|(index, _)| lane.finished_by(index..index + 1));
        finished.any(|&index| self.moves(number, index).all(|(it, _)| it != candidate))
    }

    fn describe_on(&self, number: usize, candidate: Candidate) -> Option<Step> {
        let (study, Candidate { place, starts_earlier }) = (self.study, candidate);
        let lane = &study.model.history.lanes[number];
        let room = |index: u32| self.moves(number, index).find(|(it, _)| *it == candidate).map(|(_, work_ns)| work_ns);
        let moved = || (0..).zip(&lane.transfers).filter_map(|(index, transfer)| Some((transfer, room(index)?)));
        let (tightest, window_ns) = moved().min_by_key(|&(_, work_ns)| work_ns)?;
        let judge = &self.judges[number];
        let limit = if starts_earlier { judge.lead(tightest) } else { judge.window(tightest) };

        let calls = || (0..).zip(&lane.calls).filter(|(_, call)| call.place == place);
        let contexts =
            moved().flat_map(|(transfer, _)| streams(study, number, transfer).filter_map(|(_, stream)| stream));
        let mut counted = FxHashSet::default();
        let has = |is_incoming: bool| {
            let by_kind = |it: &Transfer| if is_incoming { it.kind.is_incoming() } else { it.kind.is_outgoing() };
            moved().any(|(transfer, _)| by_kind(transfer) || lane.buffer(transfer, is_incoming).is_some())
        };
        let gives_status =
            |it: &Transfer| it.kind == Kind::Receive && lane.end_of(it).is_some_and(|end| end.gives_status);
        Some(Step {
            place: Place::default(),
            gives_status: moved().any(|(transfer, _)| gives_status(transfer)),
            starts_earlier,
            is_wait: !starts_earlier && tightest.finished != Some(tightest.started),
            moves_incoming: has(true),
            moves_outgoing: has(false),
            keeps_others: false,
            is_on_stack: [false, true]
                .into_iter()
                .any(|side| lane.buffer(tightest, side).is_some_and(|it| it.is_on_stack)),
            rank: lane.rank,
            calls: calls().count() as u64,
            blocked_ns: calls().map(|(_, call)| call.duration_ns()).sum(),
            waiting_ns: calls().map(|(index, _)| study.model.waits_ns[number][index as usize]).sum(),
            polling_ns: calls().map(|(index, _)| lane.polling_before(index)).sum(),
            window_ns,
            access: limit.and_then(|limit| instruction(limit.site?)),
            earlier_regions: limit.and_then(|limit| limit.site).map_or(0, |spot| spot.earlier_regions),
            surveys: contexts.clone().map(|it| it.surveys).min().unwrap_or(0),
            words_watched: contexts.filter(|&it| counted.insert(std::ptr::from_ref(it))).map(|it| it.words.len()).sum(),
            bytes: moved().map(|(transfer, _)| transfer.bytes).max()?,
        })
    }
}
