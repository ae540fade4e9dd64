//! Turns a replay's events into the records of their locations.

use std::collections::hash_map::Entry;
use std::io;

use instr_profile::{
    Collective, Communicator, Event, EventKind, FunctionId, Group, Message, MetricId, Operation, Profile,
};
use rustc_hash::FxHashMap;

use super::chunks::{Chunks, Record, UNDEFINED};

const MEASUREMENT_ON_OFF: u8 = 11;
const ENTER: u8 = 12;
const LEAVE: u8 = 13;
const MPI_SEND: u8 = 14;
const MPI_ISEND: u8 = 15;
const MPI_ISEND_COMPLETE: u8 = 16;
const MPI_IRECV_REQUEST: u8 = 17;
const MPI_RECV: u8 = 18;
const MPI_IRECV: u8 = 19;
const MPI_REQUEST_CANCELLED: u8 = 21;
const MPI_COLLECTIVE_BEGIN: u8 = 22;
const MPI_COLLECTIVE_END: u8 = 23;
const METRIC: u8 = 31;
const NONBLOCKING_COLLECTIVE_REQUEST: u8 = 85;
const NONBLOCKING_COLLECTIVE_COMPLETE: u8 = 86;

const MEASUREMENT_ON: u8 = 1;
const MEASUREMENT_OFF: u8 = 2;
pub(super) const UINT64: u8 = 4;

/// The roles of regions.
pub(super) const FUNCTION: u8 = 1;
const BARRIER: u8 = 15;
const ONE_TO_ALL: u8 = 23;
const ALL_TO_ONE: u8 = 24;
const ALL_TO_ALL: u8 = 25;
const OTHER_COLLECTIVE: u8 = 26;
const POINT_TO_POINT: u8 = 28;

/// OTF2's number for an operation, if it has one, and the role of its region.
fn describe(operation: Operation) -> Option<(u8, u8)> {
    use Operation::*;
    Some(match operation {
        Barrier => (0, BARRIER),
        Broadcast => (1, ONE_TO_ALL),
        Gather => (2, ALL_TO_ONE),
        Gatherv => (3, ALL_TO_ONE),
        Scatter => (4, ONE_TO_ALL),
        Scatterv => (5, ONE_TO_ALL),
        Allgather => (6, ALL_TO_ALL),
        Allgatherv => (7, ALL_TO_ALL),
        Alltoall => (8, ALL_TO_ALL),
        Alltoallv => (9, ALL_TO_ALL),
        Alltoallw => (10, ALL_TO_ALL),
        Allreduce => (11, ALL_TO_ALL),
        Reduce => (12, ALL_TO_ONE),
        ReduceScatter => (13, ALL_TO_ALL),
        Scan => (14, OTHER_COLLECTIVE),
        Exscan => (15, OTHER_COLLECTIVE),
        ReduceScatterBlock => (16, ALL_TO_ALL),
        NeighborAllgather | NeighborAllgatherv | NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
            return None;
        }
    })
}

/// The world ranks of a communicator as it is exported: both sides of an intercommunicator, and no other job's.
pub(super) fn members(group: &Group) -> impl Iterator<Item = u32> {
    group.ranks.iter().copied().filter(|&rank| rank != Group::OUTSIDER)
}

/// One thread's file, and what its next records depend on.
pub(super) struct Stream {
    pub file: Chunks,
    pub end_ns: u64,
    process: usize,
    /// Each with the blocking collective operation that ends with it.
    open: Vec<(FunctionId, Option<Joined>)>,
    class: u64,
    totals: Vec<(MetricId, u64)>,
}

/// The fields of the record that ends a collective operation.
#[derive(Clone, Copy)]
struct Joined(u8, [u64; 4]);

impl Joined {
    fn fill(self, record: &mut Record) -> &mut Record {
        record.byte(self.0).numbers(self.1)
    }
}

/// What the events have referred to, and so what the definitions must hold.
pub(super) struct Translator<'a> {
    profile: &'a Profile,
    /// In the order of their numbers.
    pub communicators: Vec<Communicator>,
    numbers: FxHashMap<Communicator, u64>,
    /// By group, the rank in it of each world rank.
    places: FxHashMap<usize, FxHashMap<u32, u64>>,
    /// By function.
    pub roles: Vec<u8>,
    /// The distinct lists of metrics that threads have.
    pub classes: Vec<&'a [MetricId]>,
    /// By process and request: a collective operation, or `None` for a send.
    started: FxHashMap<(usize, u64), Option<Joined>>,
}

impl<'a> Translator<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (communicators, numbers, places, classes, started) = Default::default();
        Self {
            profile,
            communicators,
            numbers,
            places,
            roles: vec![FUNCTION; profile.functions.len()],
            classes,
            started,
        }
    }

    pub fn stream(&mut self, file: Chunks, process: usize, metrics: &'a [MetricId]) -> Stream {
        if !metrics.is_empty() && !self.classes.contains(&metrics) {
            self.classes.push(metrics);
        }
        let class = self.classes.iter().position(|&class| class == metrics).unwrap_or(0) as u64;
        let totals = metrics.iter().map(|&metric| (metric, 0)).collect();
        Stream { file, end_ns: 0, process, open: Vec::new(), class, totals }
    }

    /// The communicator's number.
    pub fn communicator(&mut self, communicator: Communicator) -> u64 {
        *self.numbers.entry(communicator).or_insert_with(|| {
            self.communicators.push(communicator);
            self.communicators.len() as u64 - 1
        })
    }

    fn rank_in(&mut self, Communicator { group, .. }: Communicator, world_rank: u32) -> u64 {
        let places =
            self.places.entry(group).or_insert_with(|| members(&self.profile.groups[group]).zip(0..).collect());
        places.get(&world_rank).copied().unwrap_or(UNDEFINED)
    }

    pub fn add(&mut self, stream: &mut Stream, Event { time_ns, kind }: Event) -> io::Result<()> {
        stream.end_ns = time_ns;
        match kind {
            EventKind::Enter(function) => {
                stream.open.push((function, None));
                stream.probe(time_ns, ENTER, function)
            }
            EventKind::Leave(function) => {
                if let Some((_, Some(joined))) = stream.open.pop() {
                    stream.file.event(time_ns, |record| record.sized(MPI_COLLECTIVE_END, |it| joined.fill(it)))?;
                }
                stream.probe(time_ns, LEAVE, function)
            }
            EventKind::Send(message) => {
                self.started.extend(message.request.map(|request| ((stream.process, request), None)));
                self.message(stream, time_ns, [MPI_SEND, MPI_ISEND], message)
            }
            EventKind::Receive(message) => self.message(stream, time_ns, [MPI_RECV, MPI_IRECV], message),
            EventKind::Post(post) => {
                self.set_role(stream, POINT_TO_POINT);
                stream.file.event(time_ns, |record| record.byte(MPI_IRECV_REQUEST).number(post.request))
            }
            EventKind::Collective(collective) => self.join(stream, time_ns, collective),
            // A send that is freed still goes out.
            EventKind::Complete { request } | EventKind::Abandon { request } => {
                match self.started.entry((stream.process, request)) {
                    Entry::Occupied(started) => stream.file.event(time_ns, |record| match started.remove() {
                        Some(joined) => {
                            record.sized(NONBLOCKING_COLLECTIVE_COMPLETE, |it| joined.fill(it).number(request))
                        }
                        None => record.byte(MPI_ISEND_COMPLETE).number(request),
                    }),
                    Entry::Vacant(_) if matches!(kind, EventKind::Complete { .. }) => Ok(()),
                    Entry::Vacant(_) => {
                        stream.file.event(time_ns, |record| record.byte(MPI_REQUEST_CANCELLED).number(request))
                    }
                }
            }
            EventKind::Count { metric, total } => {
                stream.totals.iter_mut().filter(|(own, _)| *own == metric).for_each(|(_, old)| *old = total);
                Ok(())
            }
            EventKind::Gap { until_ns } => {
                stream.end_ns = until_ns;
                [(time_ns, MEASUREMENT_OFF), (until_ns, MEASUREMENT_ON)].into_iter().try_for_each(|(at, mode)| {
                    stream.file.event(at, |record| record.sized(MEASUREMENT_ON_OFF, |it| it.byte(mode)))
                })
            }
            _ => Ok(()),
        }
    }

    fn set_role(&mut self, stream: &Stream, role: u8) {
        stream.open.last().into_iter().for_each(|(function, _)| self.roles[function.0] = role);
    }

    fn message(&mut self, stream: &mut Stream, time_ns: u64, kinds: [u8; 2], message: Message) -> io::Result<()> {
        let Message { peer, tag, bytes, communicator, request, .. } = message;
        self.set_role(stream, POINT_TO_POINT);
        let numbers = [self.rank_in(communicator, peer), self.communicator(communicator), tag.into(), bytes];
        let kind = kinds[usize::from(request.is_some())];
        stream.file.event(time_ns, |record| record.sized(kind, |it| it.numbers(numbers).numbers(request)))
    }

    fn join(&mut self, stream: &mut Stream, time_ns: u64, collective: Collective) -> io::Result<()> {
        let Collective { operation, communicator, root, bytes, received_bytes, request, .. } = collective;
        let is_intra = self.profile.groups[communicator.group].second_side.is_none();
        let Some((operation, role)) = describe(operation).filter(|_| is_intra) else { return Ok(()) };
        let root = root.map_or(UNDEFINED, |root| self.rank_in(communicator, root));
        let joined = Joined(operation, [self.communicator(communicator), root, bytes, received_bytes]);
        if let Some(request) = request {
            self.started.insert((stream.process, request), Some(joined));
            return stream
                .file
                .event(time_ns, |record| record.sized(NONBLOCKING_COLLECTIVE_REQUEST, |it| it.number(request)));
        }
        self.set_role(stream, role);
        let Some((_, ends_with_call)) = stream.open.last_mut() else { return Ok(()) };
        *ends_with_call = Some(joined);
        stream.file.event(time_ns, |record| record.sized(MPI_COLLECTIVE_BEGIN, |it| it))
    }
}

impl Stream {
    /// Scalasca takes only metrics that come with every start and end of a call.
    #[inline]
    fn probe(&mut self, time_ns: u64, kind: u8, function: FunctionId) -> io::Result<()> {
        let Self { file, class, totals, .. } = self;
        if !totals.is_empty() {
            file.event(time_ns, |record| {
                record.sized(METRIC, |it| {
                    it.number(*class).byte(totals.len() as u8);
                    totals.iter().fold(it, |it, &(_, total)| it.byte(UINT64).number(total))
                })
            })?;
        }
        file.event(time_ns, |record| record.byte(kind).number(function.0 as u64))
    }
}
