//! What a traced run did, and when. The events stay on disk, and are decoded as they are asked for.

use std::sync::Arc;

pub use instr_runtime::layout::trace::Operation;

use crate::trace::{self, Events, Recording, Replay};
use crate::{Buffer, Call, FunctionId, MetricId, OneSided, Profile, Sight, Site, Unwatched, Watched};

/// One thread's part of a trace.
#[derive(Debug, Clone)]
pub struct Timeline {
    /// An index into [`Profile::processes`].
    pub process: usize,
    /// An index into that process's threads.
    pub thread: usize,
    /// Those that its [`EventKind::Count`]s may be of.
    pub metrics: Vec<MetricId>,
    pub(crate) source: Source,
}

#[derive(Debug, Clone)]
pub(crate) enum Source {
    Recorded(Arc<Recording>),
    Listed(Vec<Event>),
}

impl Timeline {
    /// In order of time, on the clock of the thread's host, and with no [`Message::id`].
    /// Every `Enter` has its `Leave`, and they nest.
    pub fn events(&self) -> impl Iterator<Item = Event> + Clone {
        Events::new(&self.source)
    }
}

impl Profile {
    /// The events of all threads by time, each with its index in [`Self::timelines`], on a clock that all share.
    ///
    /// A send comes before its receive, in order and in time. Only a receive whose send is missing, with what follows
    /// it on its thread, may come after slightly later events of other threads. Every replay gives the same.
    /// Its memory grows with the threads and the messages in flight, and not with the length of the trace.
    pub fn replay(&self) -> impl Iterator<Item = (usize, Event)> {
        Replay::new(self, &trace::align(self))
    }
}

/// Something that a thread did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    /// Since the first process started.
    pub time_ns: u64,
    /// What happened.
    pub kind: EventKind,
}

/// What a trace tells apart. A *request* is a number that ties a start to its end; a process uses it once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// A timed call began.
    Enter(FunctionId),
    /// The innermost open call ended.
    Leave(FunctionId),
    /// The innermost open call, as it began, sent a point-to-point message.
    Send(Message),
    /// It completed the receipt of one.
    Receive(Message),
    /// As it began, it asked for a message that a later call will complete.
    Post(Post),
    /// As it began, it joined a collective operation. Without a request, that ends with the call.
    Collective(Collective),
    /// It completed a nonblocking send or collective operation.
    Complete {
        /// That of the `Send` or `Collective`.
        request: u64,
    },
    /// It found a request to be cancelled or to have failed, or freed one that was active.
    Abandon {
        /// That of the `Send`, `Post` or `Collective`.
        request: u64,
    },
    /// It is a call of MPI or OpenSHMEM, and is about to return. Those that ask the time or the rank are left out.
    Call(Call),
    /// It moved data to or from another PE.
    OneSided(OneSided),
    /// With `INSTR_TRACE=deps`: memory of the last operation that the call started, or of a blocking receive.
    Buffer(Buffer),
    /// A word of a buffer is watched from here on.
    Watch {
        /// Which of the thread's watchpoints does so.
        slot: usize,
        /// That of the operation which the call has finished, or 0 for a blocking one.
        request: u64,
        /// Which of its buffers it is.
        watched: Watched,
        /// The word's.
        address: u64,
    },
    /// Some thread of the process has accessed a watched word.
    Access {
        /// That of the `Watch`.
        slot: usize,
        /// How long before this event.
        ago_ns: u64,
        /// The instruction, or the call of unmeasured code that did so.
        site: Site,
    },
    /// The call that led to the `Access` or `Caller` before it.
    Caller(Site),
    /// A copy of the process has run ahead to the next call, and looked at all of a watched word's buffer.
    Scouted {
        /// That of the `Watch`.
        slot: usize,
        /// The buffer is going to be accessed, and the watch has moved to the first word of that.
        is_touched: bool,
        /// What it could not have missed.
        sight: Sight,
    },
    /// Such a copy has seen whether the program uses a file or memory that other ranks may use too.
    Dealings {
        /// That of the `Watch`.
        slot: usize,
        /// It does, before it uses the buffer. Otherwise it does not up to the next call.
        has_any: bool,
    },
    /// Polls that found nothing, and that the trace leaves out, have followed the last call of MPI.
    Polls {
        /// For how long.
        span_ns: u64,
        /// The program's own part of that.
        work_ns: u64,
    },
    /// A word is no longer watched.
    Unwatch {
        /// That of the `Watch`.
        slot: usize,
        /// The reason.
        why: Unwatched,
    },
    /// A counter has changed by the `Enter` or `Leave` that follows.
    Count {
        /// One of the timeline's.
        metric: MetricId,
        /// Since the thread began.
        total: u64,
    },
    /// The trace reached its size limit, or the rest cannot be read: nothing is known from here to `until_ns`.
    /// No call is open.
    Gap {
        /// When the thread ended.
        until_ns: u64,
    },
}

/// One end of a point-to-point message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Message {
    /// The world rank at the other end.
    pub peer: u32,
    /// The tag.
    pub tag: u32,
    /// The payload.
    pub bytes: u64,
    /// What it was sent on.
    pub communicator: Communicator,
    /// `None` for a blocking call.
    pub request: Option<u64>,
    /// In a replay, a number that a send shares only with its receive. A receive whose send is missing has none.
    pub id: Option<u64>,
}

/// A receive that has been asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Post {
    /// That of the `Receive` or `Abandon` that ends it.
    pub request: u64,
    /// The sender's world rank; `None` for any.
    pub peer: Option<u32>,
    /// `None` for any.
    pub tag: Option<u32>,
    /// What the message must be sent on.
    pub communicator: Communicator,
}

/// One rank's part in a collective operation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Collective {
    /// Which one.
    pub operation: Operation,
    /// Whose members take part.
    pub communicator: Communicator,
    /// How many were made before it on that communicator, which all members agree on. For a persistent one, the upper
    /// half counts its starts.
    pub number: u64,
    /// The root's world rank. On an intercommunicator, the others on the root's side do not know it.
    pub root: Option<u32>,
    /// What the rank contributed.
    pub bytes: u64,
    /// What it got. The neighbourhood operations leave it at 0.
    pub received_bytes: u64,
    /// `None` for a blocking call.
    pub request: Option<u64>,
}

/// One of MPI's communicators. It is equal on all its members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Communicator {
    /// An index into [`Profile::groups`].
    pub group: usize,
    /// Tells apart those with the same members.
    pub copy: u32,
}

impl Communicator {
    /// `MPI_COMM_WORLD`, which is the default.
    pub const WORLD: Self = Self { group: 0, copy: 0 };
}

/// The members of one or more communicators.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Group {
    /// World ranks, in the communicator's order. [`Self::OUTSIDER`] stands for a process of another job.
    pub ranks: Vec<u32>,
    /// For an intercommunicator, where in `ranks` its second side starts.
    pub second_side: Option<usize>,
}

impl Group {
    /// The rank of a process outside `MPI_COMM_WORLD`.
    pub const OUTSIDER: u32 = u32::MAX;
}
