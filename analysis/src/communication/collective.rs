//! Point-to-point messages that together do what one collective operation does.

use std::collections::BTreeMap;

use instr_profile::{Buffer, Communicator};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::history::{Id, Kind, Lane, Transfer};
use super::model::{Change, Work};
use super::pace::LEAST_WORK_NS;
use super::{Study, choice};
use crate::rules::Place;

/// With two ranks, every message would be a broadcast.
const LEAST_RANKS: usize = 3;
/// With three, a ring's two neighbours are everybody.
const LEAST_RANKS_FOR_ALL_PAIRS: usize = 4;
/// The share of a place's messages that must be part of the pattern.
const LEAST_COVERAGE: f64 = 0.9;

/// A collective operation that the program has written out.
#[derive(Debug, Serialize)]
pub struct Pattern {
    pub place: Place,
    /// The call at the messages' other end, if there is one.
    pub counterpart: Option<Place>,
    pub shape: Shape,
    pub is_one_sided: bool,
    pub ranks: usize,
    /// The world rank that is always the root, if one is.
    pub root: Option<u32>,
    /// How often it is carried out.
    pub times: u64,
    /// The mean size of a message.
    pub bytes: u64,
    pub sizes_differ: bool,
    /// Whether a rank sends the same data to all. `None` if the trace does not say.
    pub is_same_data: Option<bool>,
    /// Whether a rank receives all in one buffer. `None` if the trace does not say.
    pub is_one_buffer: Option<bool>,
    /// What its transfers add to the run.
    pub cost_ns: u64,
    pub saving_ns: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    OneToAll,
    AllToOne,
    AllToAll,
    /// Each rank passes on what it got, unchanged, until all have it.
    Relay,
}

/// One carrying out, as one place sees it: a transfer for each rank but the root.
type Instance = Vec<Id>;

#[derive(Default)]
struct Found {
    instances: Vec<Instance>,
    /// All the place's messages to or from other ranks.
    messages: usize,
}

/// By place, and whether its transfers are incoming.
type Findings = BTreeMap<(u32, bool), Found>;

struct Search<'a> {
    study: &'a Study<'a>,
    lanes: &'a [Lane],
    world: usize,
}

pub fn find(study: &Study) -> Vec<Pattern> {
    let (model, lanes) = (&study.model, &study.model.history.lanes);
    let search = Search { study, lanes, world: model.history.ranks() };
    let mut fans = Findings::new();
    (0..lanes.len()).for_each(|number| search.add_fans(number, &mut fans));
    let relays = search.relays(&fans);
    let is_covered = |(_, found): &(_, &Found)| {
        found.instances.iter().map(Vec::len).sum::<usize>() as f64 >= LEAST_COVERAGE * found.messages as f64
    };
    let shaped = fans.iter().filter(is_covered).filter_map(|(&(place, is_incoming), found)| {
        Some((place, search.shape_of(is_incoming, &found.instances)?, &found.instances))
    });
    let relayed = relays.iter().map(|(&place, instances)| (place, Shape::Relay, instances));
    let mut patterns: Vec<_> = shaped.chain(relayed).collect();
    patterns.sort_by_cached_key(|(.., instances)| std::cmp::Reverse(search.time_in_ns(instances)));
    patterns.truncate(choice::most_candidates(model.history.order.len()));
    patterns.into_iter().filter_map(|(place, shape, instances)| search.describe(place, shape, instances)).collect()
}

/// `Some` if the values that are known are all equal, or are not. It takes two to tell.
fn are_equal<T: PartialEq>(values: impl Iterator<Item = Option<T>>) -> Option<bool> {
    let mut known = values.flatten();
    let (first, second) = (known.next()?, known.next()?);
    Some(first == second && known.all(|value| value == first))
}

/// Whether all the instances that can tell agree.
fn is_always(instances: &[Instance], holds: impl Fn(&Instance) -> Option<bool>) -> Option<bool> {
    instances.iter().filter_map(holds).reduce(|so_far, holds| so_far && holds)
}

impl Search<'_> {
    fn get(&self, id: Id) -> (&Lane, &Transfer) {
        (&self.lanes[id.lane as usize], self.study.model.history.transfer(id))
    }

    fn buffer(&self, id: Id) -> Option<&Buffer> {
        let (lane, transfer) = self.get(id);
        lane.buffer(transfer, transfer.kind.is_incoming())
    }

    /// 0 for an intercommunicator.
    fn size_of(&self, transfer: &Transfer) -> usize {
        let group = self.study.profile.groups.get(transfer.communicator.group);
        match group.filter(|_| transfer.communicator != Communicator::WORLD) {
            Some(group) => group.second_side.map_or(group.ranks.len(), |_| 0),
            None => self.world,
        }
    }

    /// Finds where one place goes through all the other ranks, once each.
    fn add_fans(&self, number: usize, fans: &mut Findings) {
        let lane = &self.lanes[number];
        let mut open: FxHashMap<_, (Instance, FxHashSet<u32>)> = FxHashMap::default();
        for (index, transfer) in (0..).zip(&lane.transfers) {
            let (size, is_incoming) = (self.size_of(transfer), transfer.kind.is_incoming());
            let is_message = is_incoming || transfer.kind.is_outgoing();
            let Some(peer) = transfer.peer.filter(|&peer| is_message && peer != lane.rank && size >= LEAST_RANKS)
            else {
                continue;
            };
            let key = (lane.start_of(transfer).place, is_incoming);
            let (found, (members, peers)) =
                (fans.entry(key).or_default(), open.entry((key, transfer.communicator)).or_default());
            found.messages += 1;
            if peers.contains(&peer) {
                members.clear();
                peers.clear();
            }
            peers.insert(peer);
            members.push(Id { lane: number as u32, index });
            if members.len() == size - 1 {
                found.instances.push(std::mem::take(members));
                peers.clear();
            }
        }
    }

    /// The first call, after the fan's first, by which something has gone the other way.
    fn first_turn(&self, fan: &Instance) -> Option<u32> {
        let ((lane, first), (_, last)) = (self.get(*fan.first()?), self.get(*fan.last()?));
        let is_opposite =
            |it: &&Transfer| if first.kind.is_incoming() { it.kind.is_outgoing() } else { it.kind.is_incoming() };
        let between = lane.finished_by(first.started..last.started).iter().map(|&index| lane.transfer(index));
        between.filter(is_opposite).find_map(|transfer| transfer.finished)
    }

    /// `None` where the messages may depend on each other, or where another place reports the same pattern.
    fn shape_of(&self, is_incoming: bool, fans: &[Instance]) -> Option<Shape> {
        let first = self.get(*fans.first()?.first()?).1;
        let roots: FxHashSet<u32> = fans.iter().map(|fan| self.get(fan[0]).0.rank).collect();
        let is_everybody = roots.len() >= self.size_of(first);
        if is_everybody && (first.kind.is_one_sided() || self.are_simultaneous(fans)) {
            let is_reported = self.size_of(first) >= LEAST_RANKS_FOR_ALL_PAIRS && first.kind != Kind::Receive;
            return (is_reported && fans.iter().all(|fan| !self.may_use_replies(fan))).then_some(Shape::AllToAll);
        }
        // Where the root goes round, what each rank receives from all the others is many broadcasts.
        let is_clean = fans.iter().all(|fan| self.first_turn(fan).is_none());
        is_clean.then_some(if is_incoming { Shape::AllToOne } else { Shape::OneToAll })
    }

    /// Whether, most of the time, a rank hears from all the others with no work between that and its own fan.
    fn are_simultaneous(&self, fans: &[Instance]) -> bool {
        let is_simultaneous = |fan: &&Instance| {
            let ((lane, first), (_, last)) = (self.get(fan[0]), self.get(fan[fan.len() - 1]));
            let work = &self.study.model.paces[fan[0].lane as usize].typical;
            let (from, to) = (fan[0].index as usize, fan[fan.len() - 1].index as usize);
            let around =
                &lane.transfers[from.saturating_sub(fan.len() + 1)..lane.transfers.len().min(to + fan.len() + 2)];
            let is_near = |it: &&Transfer| {
                let call = it.started.clamp(first.started, last.started);
                work[call as usize].abs_diff(work[it.started as usize]) < LEAST_WORK_NS
            };
            let opposite =
                around.iter().filter(|it| it.kind != first.kind && matches!(it.kind, Kind::Send | Kind::Receive));
            let peers: FxHashSet<_> =
                opposite.filter(is_near).filter_map(|it| it.peer).filter(|&it| it != lane.rank).collect();
            peers.len() >= fan.len()
        };
        2 * fans.iter().filter(is_simultaneous).count() > fans.len()
    }

    /// Whether some of a fan's payloads were made, or have arrived, after it received something.
    fn may_use_replies(&self, fan: &Instance) -> bool {
        let Some(turn) = self.first_turn(fan) else { return false };
        let (lane, uses) = (&self.lanes[fan[0].lane as usize], &self.study.model.uses[fan[0].lane as usize]);
        let is_rewritten = |id: &Id| uses.ready_since.get(&id.index).is_some_and(|it| it.is_written && it.call > turn);
        let is_passed_on = |pair: &[Id]| {
            let [earlier, later] = [pair[0], pair[1]].map(|id| self.get(id).1.started);
            let mut filled =
                lane.finished_by(earlier..later).iter().filter_map(|&it| lane.buffer(lane.transfer(it), true));
            self.buffer(pair[1]).is_some_and(|sent| filled.any(|filled| filled.holds(sent.address)))
        };
        let same = |of: fn(&Buffer) -> Option<u64>| are_equal(fan.iter().map(|&id| of(self.buffer(id)?)));
        let is_reused = same(|it| Some(it.address)) == Some(true) && same(|it| it.digest.map(u64::from)) == Some(false);
        is_reused || fan.iter().any(is_rewritten) || fan.windows(2).any(is_passed_on)
    }

    /// Chains of sends that take one payload to every rank, by the place that passes it on.
    fn relays(&self, fans: &Findings) -> BTreeMap<u32, Vec<Instance>> {
        let (mut next, mut followers, mut altered) = (FxHashMap::default(), FxHashSet::default(), FxHashSet::default());
        for (number, lane) in (0..).zip(self.lanes) {
            // The last receive that filled each address, and the last of all, whose data may have been copied.
            let (mut filled, mut last) = (FxHashMap::<u64, &Transfer>::default(), None::<&Transfer>);
            for (at, call) in (0..).zip(&lane.calls) {
                for id in call.starts.clone().map(|index| Id { lane: number, index }) {
                    let Some(sent) = self.buffer(id).filter(|_| self.get(id).1.kind == Kind::Send) else { continue };
                    let is_copy = |&source: &Id| {
                        sent.digest.is_some() && self.buffer(source).and_then(|it| it.digest) == sent.digest
                    };
                    let copied = last.take().and_then(|receive| receive.partner).filter(is_copy);
                    let in_place = filled.remove(&sent.address).and_then(|receive| receive.partner);
                    let Some(source) = copied.or(in_place) else { continue };
                    let Some(before) = self.buffer(source).filter(|before| before.span == sent.span) else { continue };
                    if sent.has_holes || are_equal([before.digest, sent.digest].into_iter()) == Some(false) {
                        altered.insert(call.place);
                    } else {
                        next.insert(source, id);
                        followers.insert(id);
                    }
                }
                let receives = lane.finished_by(at..at + 1).iter().map(|&index| lane.transfer(index));
                last = receives.clone().rfind(|transfer| transfer.kind == Kind::Receive).or(last);
                filled.extend(receives.filter_map(|receive| Some((lane.buffer(receive, true)?.address, receive))));
            }
        }
        let mut relays: BTreeMap<u32, Vec<Instance>> = BTreeMap::new();
        for &first in next.keys().filter(|id| !followers.contains(id)) {
            let chain: Instance = std::iter::successors(Some(first), |id| next.get(id).copied()).collect();
            let ((origin, send), (lane, last)) = (self.get(first), self.get(chain[chain.len() - 1]));
            let reached: FxHashSet<_> =
                chain.iter().map(|&id| self.get(id).1.peer).chain([Some(origin.rank)]).collect();
            if chain.len() + 1 == self.size_of(send) && reached.len() == chain.len() + 1 {
                relays.entry(lane.start_of(last).place).or_default().push(chain);
            }
        }
        relays.retain(|&place, chains| {
            let covered = chains.iter().flatten().filter(|&&id| self.get(id).0.start_of(self.get(id).1).place == place);
            let messages = fans.get(&(place, false)).map_or(0, |found| found.messages);
            !altered.contains(&place) && covered.count() as f64 >= LEAST_COVERAGE * messages as f64
        });
        relays
    }

    fn both_ends<'a>(&'a self, instances: &'a [Instance]) -> impl Iterator<Item = Id> + 'a {
        instances.iter().flatten().flat_map(|&id| [id].into_iter().chain(self.get(id).1.partner))
    }

    fn time_in_ns(&self, instances: &[Instance]) -> u64 {
        let calls = self
            .both_ends(instances)
            .map(|id| self.get(id))
            .map(|(lane, it)| lane.end_of(it).unwrap_or(lane.start_of(it)));
        calls.map(|call| call.duration_ns()).sum()
    }

    fn describe(&self, place: u32, shape: Shape, instances: &[Instance]) -> Option<Pattern> {
        /// Whatever could save this share of the run is reported, however much of it the model expects.
        const LEAST_SHARE: f64 = 0.05;
        let model = &self.study.model;
        let mut is_part = model.history.for_transfers(false);
        self.both_ends(instances).for_each(|id| is_part[id.lane as usize][id.index as usize] = true);
        let change =
            |lane: usize, index: u32| if is_part[lane][index as usize] { Change::Instant } else { Change::None };
        let cost_ns = model.gain_ns(Work::Typical, &change);
        if cost_ns < self.study.share_ns(LEAST_SHARE, Work::Typical) {
            return None;
        }
        let cost_ns = self.study.saving_ns(place, cost_ns)?;
        let (first, ranks) = (self.get(instances[0][0]).1, instances[0].len() + 1);
        // A tree takes as many steps as the ranks have bits, where the program takes one for each other rank.
        let kept = (ranks as f64).log2() / (ranks - 1) as f64;
        let roots = || instances.iter().map(|instance| self.get(instance[0]).0.rank);
        let is_rooted = are_equal(roots().map(Some)) != Some(false);
        let messages = || instances.iter().flatten().map(|&id| self.get(id).1);
        let same = |of: fn(&Buffer) -> Option<u64>| {
            is_always(instances, |instance| are_equal(instance.iter().map(|&id| of(self.buffer(id)?))))
        };
        let counterpart = first.partner.map(|id| self.get(id)).map(|(lane, transfer)| lane.start_of(transfer).place);
        Some(Pattern {
            place: self.study.call(place),
            counterpart: counterpart.filter(|&other| other != place).map(|other| self.study.call(other)),
            shape,
            is_one_sided: first.kind.is_one_sided(),
            ranks,
            root: roots().next().filter(|_| is_rooted),
            times: (instances.len() / if shape == Shape::AllToAll { ranks } else { 1 }) as u64,
            bytes: messages().map(|message| message.bytes).sum::<u64>() / messages().count() as u64,
            sizes_differ: is_always(instances, |it| are_equal(it.iter().map(|&id| Some(self.get(id).1.bytes))))
                == Some(false),
            is_same_data: same(|buffer| buffer.digest.map(u64::from)),
            is_one_buffer: same(|buffer| Some(buffer.address)),
            cost_ns,
            saving_ns: ((1.0 - kept) * cost_ns as f64) as u64,
        })
    }
}
