//! Makes a [`History`] in one pass over a trace.

use instr_profile::{
    self as trace, Communicator, Event, EventKind, Function, FunctionId, Message, Operation, Profile, Sight,
    WATCH_SLOTS, Watched,
};
use rustc_hash::FxHashMap;

use super::callers::{Callers, Code};
use super::history::{Call, History, Id, Kind, Lane, Manner, Place, Sample, Survey, Transfer};
use crate::verb::Verb;

/// No sound trace has a greater time or size, and sums of such cannot overflow.
const LARGEST: u64 = 1 << 50;

/// What a function's name says about its calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Start,
    End,
    /// OpenSHMEM's barrier over all PEs.
    Barrier,
    Other(Manner),
}

impl Purpose {
    /// `None` for a function that is not MPI's or OpenSHMEM's.
    fn of(function: &Function) -> Option<Self> {
        let verb = Verb::of(function)?;
        let starts = |words| verb.starts_with_any(words);
        Some(match () {
            () if verb.starts_library() => Self::Start,
            () if verb.ends_library() => Self::End,
            () if !verb.is_mpi && starts("barrier_all sync_all") => Self::Barrier,
            () if !verb.is_mpi => Self::Other(Manner::Fence),
            () if starts("get_count get_elements test_cancelled") => Self::Other(Manner::Inquiry),
            () if starts("test iprobe improbe") => Self::Other(Manner::Poll { chooses: starts("testany testsome") }),
            () if starts("waitany waitsome") => Self::Other(Manner::Choice),
            () if starts("pack unpack mrecv imrecv") => Self::Other(Manner::Packing),
            () if verb.contains_any("send recv") || starts("wait start get_address type_") => {
                Self::Other(Manner::Plain)
            }
            () => Self::Other(Manner::Fence),
        })
    }
}

/// What is open on one thread.
#[derive(Default)]
struct Progress {
    callees: Vec<FunctionId>,
    resumed_ns: Option<u64>,
    has_ended: bool,
    /// The transfers that are under way, by request.
    requests: FxHashMap<u64, u32>,
    /// The same for those that the open call has finished.
    just_finished: Vec<(u64, u32)>,
    /// The sample that each slot is adding to.
    slots: [Option<usize>; WATCH_SLOTS],
    /// The sample that had the last access.
    touched: Option<usize>,
    callers: Callers,
    barriers: u64,
    polled_work_ns: u64,
}

struct Reader {
    history: History,
    threads: Vec<Progress>,
    purposes: Vec<Option<Purpose>>,
    codes: Vec<Code>,
    places: FxHashMap<Place, u32>,
    in_flight: FxHashMap<u64, Id>,
    /// By communicator, or none for OpenSHMEM's barriers, and number.
    meetings: FxHashMap<(Option<Communicator>, u64), u64>,
}

/// It stops where the first thread's trace is full, so that all lanes cover the same part of the run.
pub fn read(profile: &Profile) -> History {
    let lane = |timeline: &trace::Timeline| Lane {
        rank: profile.processes[timeline.process].rank.unwrap_or(0),
        ..Lane::default()
    };
    let mut reader = Reader {
        history: History { lanes: profile.timelines.iter().map(lane).collect(), ..History::default() },
        threads: profile.timelines.iter().map(|_| Progress::default()).collect(),
        purposes: profile.functions.iter().map(Purpose::of).collect(),
        codes: profile.functions.iter().map(Code::of).collect(),
        places: FxHashMap::default(),
        in_flight: FxHashMap::default(),
        meetings: FxHashMap::default(),
    };
    for (lane, Event { time_ns, kind }) in profile.replay() {
        match kind {
            _ if reader.threads[lane].has_ended => {}
            EventKind::Gap { until_ns } if !reader.history.lanes[lane].calls.is_empty() => {
                let timeline = &profile.timelines[lane];
                let functions = profile.processes[timeline.process].threads[timeline.thread].functions.iter();
                let ending = functions.filter(|it| reader.purposes[it.function.0] == Some(Purpose::End));
                let ending_ns = ending.map(|it| it.cost.inclusive_ns).max().unwrap_or(0);
                reader.history.untraced_ns =
                    until_ns.saturating_sub(time_ns).saturating_sub(ending_ns).clamp(1, LARGEST);
                break;
            }
            kind => _ = reader.take(lane, time_ns.min(LARGEST), kind),
        }
    }
    reader.close()
}

impl Reader {
    fn take(&mut self, index: usize, time_ns: u64, kind: EventKind) -> Option<()> {
        let (lane, thread) = (&mut self.history.lanes[index], &mut self.threads[index]);
        match kind {
            EventKind::Enter(function) if self.purposes[function.0].is_some() => thread.callees.push(function),
            EventKind::Leave(function) if self.purposes[function.0].is_some() => _ = thread.callees.pop(),
            EventKind::Enter(function) => thread.callers.enter(function, self.codes[function.0], time_ns),
            EventKind::Leave(_) => thread.callers.leave(time_ns),
            EventKind::Call(call) => self.add_call(index, time_ns, &call)?,
            EventKind::Polls { span_ns, work_ns } => {
                thread.resumed_ns = thread.resumed_ns.map(|resumed_ns| resumed_ns.saturating_add(span_ns).min(time_ns));
                thread.polled_work_ns = work_ns;
            }
            EventKind::Send(message) => {
                let sent = thread.start(lane, Transfer::of(Kind::Send, &message), message.request);
                self.in_flight.insert(message.id?, Id { lane: index as u32, index: sent });
            }
            EventKind::Post(post) => {
                let message = Message { communicator: post.communicator, ..Message::default() };
                let has_wildcard = post.peer.is_none() || post.tag.is_none();
                let transfer = Transfer { peer: post.peer, has_wildcard, ..Transfer::of(Kind::Receive, &message) };
                thread.start(lane, transfer, Some(post.request));
            }
            EventKind::Receive(message) => {
                let received = match message.request.and_then(|request| thread.finish(lane, request)) {
                    Some(posted) => posted,
                    None => thread.start(lane, Transfer::of(Kind::Receive, &message), None),
                };
                let partner = message.id.and_then(|id| self.in_flight.remove(&id));
                let transfer = &mut lane.transfers[received as usize];
                (transfer.peer, transfer.bytes, transfer.partner) =
                    (Some(message.peer), message.bytes.min(LARGEST), partner);
                let sent = &mut self.history.lanes[partner?.lane as usize].transfers[partner?.index as usize];
                sent.partner = Some(Id { lane: index as u32, index: received });
            }
            EventKind::Collective(it) => {
                let message = Message {
                    communicator: it.communicator,
                    bytes: it.bytes.max(it.received_bytes),
                    ..Message::default()
                };
                let transfer = Transfer { peer: it.root, ..Transfer::of(Kind::Collective(it.operation), &message) };
                self.meet(index, transfer, (Some(it.communicator), it.number), it.request);
            }
            EventKind::OneSided(it) => {
                let message = Message { peer: it.peer, bytes: it.bytes, ..Message::default() };
                let transfer = Transfer::of(if it.is_get { Kind::Get } else { Kind::Put }, &message);
                let transfer = Transfer { detail: it.remote_address, started: lane.calls.len() as u32, ..transfer };
                if it.blocks { _ = thread.start(lane, transfer, None) } else { lane.transfers.push(transfer) }
            }
            EventKind::Complete { request } => _ = thread.finish(lane, request),
            EventKind::Abandon { request } => _ = thread.requests.remove(&request),
            EventKind::Buffer(buffer) => {
                let open = lane.calls.len() as u32;
                let is_its = |transfer: &&mut Transfer| match buffer.is_incoming {
                    true => !transfer.kind.is_outgoing(),
                    false => !transfer.kind.is_incoming(),
                };
                let transfer = lane.transfers.iter_mut().rev().take_while(|it| it.started == open).find(is_its)?;
                transfer.buffers[usize::from(buffer.is_incoming)] = Some(lane.buffers.len() as u32);
                lane.buffers.push(buffer);
            }
            EventKind::Watch { slot, request, watched, address } => {
                thread.slots[slot] = None;
                let side = usize::from(watched == Watched::Received);
                let is_its =
                    |&&(own, index): &&(u64, u32)| own == request && lane.transfer(index).buffers[side].is_some();
                let &(_, transfer) = thread.just_finished.iter().rev().find(is_its)?;
                thread.slots[slot] = Some(lane.samples.len());
                let (touches, survey, has_dealings, private, end) = Default::default();
                lane.samples.push(Sample { transfer, watched, address, touches, survey, has_dealings, private, end });
            }
            EventKind::Access { slot, ago_ns, site } => {
                thread.touched = thread.slots[slot];
                lane.samples[thread.touched?].touches.push(thread.callers.touch(site, time_ns.saturating_sub(ago_ns)))
            }
            EventKind::Caller(site) => {
                thread.callers.offer(lane.samples[thread.touched?].touches.last_mut()?, site, time_ns)
            }
            EventKind::Scouted { slot, is_touched, sight } => {
                let survey = &mut lane.samples[thread.slots[slot]?].survey;
                // One that did not finish must not spoil what earlier ones have proven.
                if survey.is_none() || sight != Sight::Beginning {
                    let sight = survey.map_or(sight, |earlier| earlier.sight.max(sight));
                    *survey = Some(Survey { until: lane.calls.len() as u32 + 1, is_touched, sight });
                }
            }
            EventKind::Dealings { slot, has_any } => {
                let (sample, next) = (&mut lane.samples[thread.slots[slot]?], lane.calls.len() as u32 + 1);
                sample.has_dealings |= has_any;
                if !has_any {
                    sample.private = if sample.private.end == next { sample.private.start } else { next }..next + 1;
                }
            }
            EventKind::Unwatch { slot, why } => {
                lane.samples[thread.slots[slot].take()?].end = Some((lane.calls.len() as u32, why))
            }
            _ => {}
        }
        Some(())
    }

    fn meet(&mut self, lane: usize, transfer: Transfer, key: (Option<Communicator>, u64), request: Option<u64>) {
        let fresh = self.meetings.len() as u64;
        let detail = *self.meetings.entry(key).or_insert(fresh);
        self.threads[lane].start(&mut self.history.lanes[lane], Transfer { detail, ..transfer }, request);
    }

    fn add_call(&mut self, index: usize, time_ns: u64, call: &trace::Call) -> Option<()> {
        let (&callee, outer) = self.threads[index].callees.split_last()?;
        let purpose = self.purposes[callee.0]?;
        if outer.iter().any(|outer| matches!(self.purposes[outer.0], Some(Purpose::Start | Purpose::End))) {
            return None;
        }
        if purpose == Purpose::Barrier {
            self.threads[index].barriers += 1;
            let barrier = Transfer::of(Kind::Collective(Operation::Barrier), &Message::default());
            self.meet(index, Transfer { peer: None, ..barrier }, (None, self.threads[index].barriers), None);
        }
        let (lane, thread) = (&mut self.history.lanes[index], &mut self.threads[index]);
        // A call that made others, through a callback, is left what came after them.
        let earliest = thread.resumed_ns.unwrap_or(0);
        let ended = time_ns.saturating_sub(call.after_ns).max(earliest);
        let began = ended.saturating_sub(call.library_ns).max(earliest);
        let made = began.saturating_sub(call.before_ns);
        let resumed_ns = thread.resumed_ns.replace(time_ns).unwrap_or(made);
        thread.just_finished.clear();
        thread.callers.resume(time_ns);
        if purpose == Purpose::Start && lane.transfers.is_empty() {
            lane.inquiries.clear();
            if !std::mem::take(&mut lane.calls).is_empty() {
                self.history.order.retain(|&other| other as usize != index);
            }
            return None;
        } else if lane.calls.is_empty() {
            lane.began_ns = resumed_ns;
        }
        thread.has_ended = purpose == Purpose::End;
        let (starts, finishes) = lane.calls.last().map_or((0, 0), |last| (last.starts.end, last.finishes.end));
        let is_one_sided = lane.transfers.get(starts as usize).is_some_and(|transfer| transfer.kind.is_one_sided());
        for transfer in &mut lane.transfers[starts as usize..] {
            transfer.has_wildcard |= call.has_wildcard;
        }
        lane.inquiries.extend((purpose == Purpose::Other(Manner::Inquiry)).then_some(lane.calls.len() as u32));
        let (place, fresh) = (Place { site: call.site, callee }, self.places.len() as u32);
        lane.calls.push(Call {
            place: *self.places.entry(place).or_insert_with(|| {
                self.history.places.push(place);
                fresh
            }),
            context: call.context,
            manner: match purpose {
                _ if is_one_sided => Manner::Plain,
                Purpose::Other(manner) => manner,
                _ => Manner::Fence,
            },
            is_watched: call.is_watched,
            gives_status: call.gives_status,
            resumed_ns,
            gap_ns: made.saturating_sub(resumed_ns),
            polled_work_ns: std::mem::take(&mut thread.polled_work_ns).try_into().unwrap_or(u32::MAX),
            library_ns: began..if thread.has_ended { began } else { ended },
            starts: starts..lane.transfers.len() as u32,
            finishes: finishes..lane.finished.len() as u32,
        });
        self.history.order.push(index as u32);
        Some(())
    }

    /// Forgets what belongs to calls that never returned.
    fn close(mut self) -> History {
        let whole = |lane: &Lane| lane.calls.last().map_or(0, |last| last.starts.end);
        let counts: Vec<u32> = self.history.lanes.iter().map(whole).collect();
        for (lane, &count) in self.history.lanes.iter_mut().zip(&counts) {
            lane.transfers.truncate(count as usize);
            lane.finished.truncate(lane.calls.last().map_or(0, |last| last.finishes.end as usize));
            for transfer in &mut lane.transfers {
                transfer.partner.take_if(|partner| partner.index >= counts[partner.lane as usize]);
                transfer.finished.take_if(|call| *call as usize >= lane.calls.len());
            }
            let is_whole =
                |sample: &Sample| lane.transfers.get(sample.transfer as usize).is_some_and(|it| it.finished.is_some());
            lane.samples.retain(is_whole);
        }
        History { meetings: self.meetings.len(), ..self.history }
    }
}

impl Progress {
    /// Without a request, the open call finishes it too.
    fn start(&mut self, lane: &mut Lane, transfer: Transfer, request: Option<u64>) -> u32 {
        let index = lane.transfers.len() as u32;
        lane.transfers.push(Transfer { started: lane.calls.len() as u32, ..transfer });
        match request {
            Some(request) => _ = self.requests.insert(request, index),
            None => self.mark_finished(lane, 0, index),
        }
        index
    }

    /// `None` if another thread started it.
    fn finish(&mut self, lane: &mut Lane, request: u64) -> Option<u32> {
        self.requests.remove(&request).inspect(|&index| self.mark_finished(lane, request, index))
    }

    fn mark_finished(&mut self, lane: &mut Lane, request: u64, index: u32) {
        lane.transfers[index as usize].finished = Some(lane.calls.len() as u32);
        lane.finished.push(index);
        self.just_finished.push((request, index));
    }
}

impl Transfer {
    fn of(kind: Kind, message: &Message) -> Self {
        let Message { peer, communicator, tag, bytes, .. } = *message;
        let (bytes, buffers) = (bytes.min(LARGEST), [None; 2]);
        Self {
            kind,
            peer: Some(peer),
            has_wildcard: false,
            communicator,
            tag,
            bytes,
            started: 0,
            finished: None,
            partner: None,
            detail: 0,
            buffers,
        }
    }
}
