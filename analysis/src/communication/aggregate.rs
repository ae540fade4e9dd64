//! Runs of small messages to one peer, none of which depends on anything that arrives in between.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::history::{Id, Kind, Lane, Manner, Transfer};
use super::loops::Loops;
use super::model::{Change, Work};
use super::pace::LEAST_WORK_NS;
use super::uses::{Stream, Uses};
use super::{Study, choice};
use crate::rules::Place;

/// Copying a larger message costs more than sending it apart.
const LARGEST_MESSAGE_BYTES: u64 = 32 << 10;
const LARGEST_BATCH_BYTES: u64 = 256 << 10;
/// Holding a message back for longer could leave its receiver idle.
const LONGEST_DELAY_NS: u64 = 4 * LEAST_WORK_NS;
/// The most receives between two messages that are looked into.
const MOST_REPLIES: usize = 16;

/// Messages that could travel in fewer.
#[derive(Debug, Serialize)]
pub struct Aggregate {
    /// The calls that send them, the one with the most first.
    pub calls: Vec<Place>,
    /// `send`, `put` or `get`.
    pub kind: &'static str,
    /// Over all ranks: how many there are, their payload, and how many would be left.
    pub messages: u64,
    pub bytes: u64,
    pub batches: u64,
    /// Something arrives between some of them.
    pub passes_replies: bool,
    /// What shows that they do not depend on that has covered every byte.
    pub is_proven: bool,
    /// Most start in memory where the one before ends.
    pub is_contiguous: bool,
    pub saving_ns: u64,
}

/// Two transfers in a row for one peer.
#[derive(Clone, Copy)]
struct Link {
    earlier: u32,
    later: u32,
}

/// Links between the same two calls, whose buffers lie equally far apart, depend on replies alike.
type Likeness = (u32, u32, u64);

/// How often the watchpoints spoke for and against a claim.
#[derive(Clone, Copy, Default)]
struct Votes {
    is_seen: bool,
    is_refuted: bool,
}

#[derive(Default)]
struct Evidence {
    /// That the later payload was there before the replies.
    ready: FxHashMap<Likeness, Votes>,
    /// That a reply, by the context of its receive, is not read before the later send.
    unread: FxHashMap<(Likeness, u32), Votes>,
    /// For each place, the thread's first call there.
    first_calls: FxHashMap<u32, usize>,
    loops: Loops,
}

impl Votes {
    fn add(&mut self, holds: bool) {
        *if holds { &mut self.is_seen } else { &mut self.is_refuted } = true;
    }

    fn holds(votes: Option<&Self>) -> bool {
        votes.is_some_and(|votes| votes.is_seen && !votes.is_refuted)
    }
}

impl Link {
    fn ends(self, lane: &Lane) -> [&Transfer; 2] {
        [self.earlier, self.later].map(|index| lane.transfer(index))
    }

    /// From one buffer to the next; for a put or a get, on the peer.
    fn stride(self, lane: &Lane) -> Option<u64> {
        let address = |it: &Transfer| {
            if it.kind.is_one_sided() { Some(it.detail) } else { Some(lane.buffer(it, false)?.address) }
        };
        let [earlier, later] = self.ends(lane).map(address);
        Some(later?.wrapping_sub(earlier?))
    }

    fn likeness(self, lane: &Lane) -> Option<Likeness> {
        let [earlier, later] = self.ends(lane).map(|transfer| lane.start_of(transfer).context);
        Some((earlier, later, self.stride(lane)?))
    }

    /// The receives that finish between the two.
    fn replies(self, lane: &Lane) -> impl Iterator<Item = (u32, &Transfer)> + Clone {
        let [earlier, later] = self.ends(lane);
        let between =
            lane.finished_by(earlier.started..later.started).iter().map(|&index| (index, lane.transfer(index)));
        between.filter(|(_, transfer)| transfer.kind == Kind::Receive)
    }
}

/// Pairs that follow each other closely with nothing between them that orders the ranks, and whether replies do.
fn links(lane: &Lane, work: &[u64]) -> Vec<(Link, bool)> {
    let (mut last, mut found) = (FxHashMap::default(), Vec::new());
    let (mut fences, mut receives, mut direction) = (0u64, 0usize, None);
    for (at, call) in (0..).zip(&lane.calls) {
        fences += u64::from(call.manner == Manner::Fence);
        for later in call.starts.clone() {
            let transfer = lane.transfer(later);
            // What a get returns may go into the next put, and a put may change what the next get returns.
            if transfer.kind.is_one_sided() && direction.replace(transfer.kind) != Some(transfer.kind) {
                fences += 1;
            }
            let channel = (transfer.kind, transfer.peer, transfer.communicator);
            if !matches!(transfer.kind, Kind::Send | Kind::Put | Kind::Get) || transfer.peer == Some(lane.rank) {
                continue;
            } else if transfer.bytes > LARGEST_MESSAGE_BYTES {
                last.remove(&channel);
            } else if let Some((earlier, fences_then, receives_then)) = last.insert(channel, (later, fences, receives))
                && fences_then == fences
                && receives - receives_then <= MOST_REPLIES
                && work[at as usize] - work[lane.transfer(earlier).started as usize] < LEAST_WORK_NS
                && (receives == receives_then || (later - earlier) as usize <= 4 * MOST_REPLIES)
            {
                found.push((Link { earlier, later }, receives > receives_then));
            }
        }
        receives +=
            lane.finished_by(at..at + 1).iter().filter(|&&index| lane.transfer(index).kind == Kind::Receive).count();
    }
    found
}

impl Evidence {
    fn add(&mut self, lane: &Lane, uses: &Uses, link: Link) -> Option<()> {
        let (likeness, sent) = (link.likeness(lane)?, lane.transfer(link.later).started);
        let first_reply = link.replies(lane).next()?.1.finished?;
        match uses.ready_since.get(&link.later) {
            Some(since) if since.call <= first_reply => self.ready.entry(likeness).or_default().add(true),
            Some(since) if since.is_written => self.ready.entry(likeness).or_default().add(false),
            _ => {}
        }
        for (seen, reply) in link.replies(lane).filter_map(|(index, reply)| Some((uses.arrivals.get(&index)?, reply))) {
            let is_read = seen.first_use.is_some_and(|call| call <= sent);
            if is_read || seen.watched_until >= sent {
                self.unread.entry((likeness, lane.start_of(reply).context)).or_default().add(!is_read);
            }
        }
        Some(())
    }

    /// `None` unless the later message could leave before the replies come. Then, whether every word says so.
    fn frees(&self, lane: &Lane, uses: &Uses, link: Link) -> Option<bool> {
        /// The first round of watches covers all of so small a buffer.
        const WHOLLY_WATCHED_BYTES: u64 = 16;
        let likeness = link.likeness(lane)?;
        let [earlier, later] = link.ends(lane).map(|transfer| lane.buffer(transfer, false));
        let (earlier, later) = (earlier?, later?);
        // The same payload again is a signal, whose meaning is when it comes.
        let is_news = earlier.address != later.address || earlier.digest != later.digest;
        let is_passed_on = |(_, reply): (u32, &Transfer)| {
            lane.buffer(reply, true).is_some_and(|it| it.holds(later.address) || later.holds(it.address))
        };
        let is_unread = |(_, reply): (u32, &Transfer)| {
            if lane.outcome_needed_at(reply).is_some_and(|call| call < lane.transfer(link.later).started) {
                return false;
            }
            let is_understood =
                reply.bytes <= WHOLLY_WATCHED_BYTES || uses.stream(lane, reply, true).is_some_and(|it| it.is_read);
            reply.bytes == 0
                || (is_understood && Votes::holds(self.unread.get(&(likeness, lane.start_of(reply).context))))
        };
        // A server's data may be ready too, but the request that it has just read says which is wanted.
        let first_call = |transfer: &Transfer| self.first_calls.get(&lane.start_of(transfer).place);
        let asks = link.replies(lane).all(|(_, reply)| first_call(lane.transfer(link.earlier)) <= first_call(reply));
        // A reply that is read may also decide whether there is a next message, or which.
        let is_certain = self.loops.always_follows(lane, link.ends(lane));
        let is_ready =
            asks && is_certain && earlier.address != later.address && Votes::holds(self.ready.get(&likeness));
        let is_whole = |(_, reply): (u32, &Transfer)| {
            reply.bytes == 0 || uses.stream(lane, reply, true).is_some_and(|it| it.is_wholly_watched(0))
        };
        let payload = uses.stream(lane, lane.transfer(link.later), false);
        let by_readiness = is_ready.then(|| payload.is_some_and(Stream::is_wholly_watched_until_sent));
        let by_replies = link.replies(lane).all(is_unread).then(|| link.replies(lane).all(is_whole));
        by_readiness.max(by_replies).filter(|_| is_news && !link.replies(lane).any(is_passed_on))
    }
}

/// What merging would do at one place.
#[derive(Default)]
struct Tally {
    /// The transfers that would disappear.
    merged: Vec<Id>,
    links: u64,
    batches: u64,
    bytes: u64,
    passes_replies: bool,
    is_doubtful: bool,
    adjoining: u64,
    kind: Option<Kind>,
}

/// Messages that could travel as one.
#[derive(Clone, Copy)]
struct Batch {
    bytes: u64,
    /// The work up to its first.
    began_ns: u64,
    stride: Option<u64>,
    first_address: Option<u64>,
}

/// Adds a lane's batches to the tallies of the places that send the messages which are held back.
fn add_batches(study: &Study, number: usize, tallies: &mut FxHashMap<u32, Tally>) {
    let (model, id) = (&study.model, |index| Id { lane: number as u32, index });
    let (lane, uses, work) = (&model.history.lanes[number], &model.uses[number], &model.paces[number].actual);
    let (links, mut evidence) = (links(lane, work), Evidence::default());
    evidence.first_calls = lane.calls.iter().enumerate().rev().map(|(index, call)| (call.place, index)).collect();
    if links.iter().any(|&(_, has_replies)| has_replies) {
        evidence.loops = Loops::of(lane, model.history.untraced_ns > 0);
    }
    links.iter().filter(|(_, has_replies)| *has_replies).for_each(|&(link, _)| _ = evidence.add(lane, uses, link));

    let address = |transfer: &Transfer| lane.buffer(transfer, false).map(|buffer| buffer.address);
    let begin = |first: &Transfer, stride| Batch {
        bytes: first.bytes,
        began_ns: work[first.started as usize],
        stride,
        first_address: address(first),
    };
    // By their last transfers.
    let mut batches: FxHashMap<u32, Batch> = FxHashMap::default();
    for (link, has_replies) in links {
        let ([earlier, later], stride) = (link.ends(lane), link.stride(lane));
        let batch = batches.remove(&link.earlier).unwrap_or_else(|| begin(earlier, None));
        let bytes = batch.bytes;
        // One put or get reaches only evenly spaced addresses. Others may come from what the last get returned.
        let is_regular = stride == Some(earlier.bytes) || (stride != Some(0) && stride == batch.stride);
        let Some(is_proven) = (if has_replies { evidence.frees(lane, uses, link) } else { Some(true) }) else {
            continue;
        };
        // A run that comes back to where it began has had its buffers filled again, for the program's next step.
        let starts_over = stride != Some(0) && address(later).is_some() && address(later) == batch.first_address;
        let turns_back = batch.stride == Some(earlier.bytes) && stride.is_some_and(|stride| (stride as i64) < 0);
        if starts_over
            || turns_back
            || bytes + later.bytes > LARGEST_BATCH_BYTES
            || work[later.started as usize] - batch.began_ns > LONGEST_DELAY_NS
        {
            continue;
        } else if later.kind.is_one_sided() && !is_regular {
            batches.insert(link.later, begin(later, stride));
            continue;
        }
        batches.insert(link.later, Batch { bytes: bytes + later.bytes, stride, ..batch });
        let tally = tallies.entry(lane.start_of(earlier).place).or_default();
        // The peer's answers travel together too.
        let answers =
            link.replies(lane).take(if has_replies { MOST_REPLIES } else { 0 }).filter(|(_, it)| it.peer == later.peer);
        for (index, transfer) in answers.chain([(link.earlier, earlier)]) {
            tally.merged.extend([id(index)].into_iter().chain(transfer.partner));
        }
        let is_first = bytes == earlier.bytes;
        (tally.links, tally.batches) = (tally.links + 1, tally.batches + u64::from(is_first));
        tally.bytes += later.bytes + if is_first { earlier.bytes } else { 0 };
        tally.passes_replies |= has_replies;
        tally.is_doubtful |= !is_proven;
        tally.adjoining += u64::from(stride == Some(earlier.bytes));
        tally.kind = Some(later.kind);
    }
}

pub fn find(study: &Study) -> Vec<Aggregate> {
    let (model, mut tallies) = (&study.model, FxHashMap::default());
    (0..model.history.lanes.len()).for_each(|number| add_batches(study, number, &mut tallies));
    let mut tallies: Vec<(u32, Tally)> = tallies.into_iter().collect();
    tallies.sort_by_key(|(place, tally)| (std::cmp::Reverse(tally.links), *place));
    let groups = join_neighbours(study, tallies);

    let mut merged_by = model.history.for_transfers(0u32);
    for (bit, group) in groups.iter().enumerate() {
        for id in group.iter().flat_map(|(_, tally)| &tally.merged) {
            merged_by[id.lane as usize][id.index as usize] |= 1 << bit;
        }
    }
    let gain = |is_in: &[bool]| {
        let chosen: u32 = is_in.iter().enumerate().map(|(bit, &is_in)| u32::from(is_in) << bit).sum();
        let change = |lane: usize, index: u32| {
            if merged_by[lane][index as usize] & chosen != 0 { Change::Merge } else { Change::None }
        };
        model.gain_ns(Work::Typical, &change)
    };
    let aggregate = |bundle: choice::Bundle| {
        let members = || bundle.members.iter().flat_map(|&index| &groups[index]);
        let sum = |of: fn(&Tally) -> u64| members().map(|(_, tally)| of(tally)).sum::<u64>();
        let (place, first) = members().next()?;
        Some(Aggregate {
            calls: members().map(|&(place, _)| study.call(place)).collect(),
            kind: match first.kind? {
                Kind::Put => "put",
                Kind::Get => "get",
                _ => "send",
            },
            messages: sum(|tally| tally.links + tally.batches),
            bytes: sum(|tally| tally.bytes),
            batches: sum(|tally| tally.batches),
            passes_replies: members().any(|(_, tally)| tally.passes_replies),
            is_proven: study.has_dependences && members().all(|(_, tally)| !tally.is_doubtful),
            is_contiguous: 4 * sum(|tally| tally.adjoining) >= 3 * sum(|tally| tally.links),
            saving_ns: study.saving_ns(*place, bundle.gain_ns)?,
        })
    };
    choice::bundles(groups.len(), study.worth_ns(Work::Typical), gain).into_iter().filter_map(aggregate).collect()
}

/// Groups the places by function. A run of sends on lines of their own is one change, however little each line gains.
fn join_neighbours(study: &Study, tallies: Vec<(u32, Tally)>) -> Vec<Vec<(u32, Tally)>> {
    let (mut groups, mut index_of) = (Vec::<Vec<(u32, Tally)>>::new(), FxHashMap::default());
    for (place, tally) in tallies {
        let index = *index_of.entry(study.model.history.places[place as usize].site.function).or_insert(groups.len());
        match groups.get_mut(index) {
            Some(group) => group.push((place, tally)),
            None => groups.push(vec![(place, tally)]),
        }
    }
    for group in &mut groups {
        let most = group[0].1.links;
        group.retain(|(_, tally)| 8 * tally.links >= most);
        group.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.batches));
    }
    groups.truncate(choice::most_candidates(study.model.history.order.len()));
    groups
}
