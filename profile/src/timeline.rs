//! What a traced run did, and when.

use crate::FunctionId;

/// One thread's part of a trace.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    /// An index into [`Profile::processes`](crate::Profile::processes).
    pub process: usize,
    /// An index into that process's threads.
    pub thread: usize,
    /// In order of time. Every `Enter` has its `Leave`, and they nest.
    pub events: Vec<Event>,
}

/// Something that a thread did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    /// Since the first process started, on a clock that all processes share: no message arrives before it is sent.
    pub time_ns: u64,
    /// What happened.
    pub kind: EventKind,
}

/// What a trace tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// A timed call began.
    Enter(FunctionId),
    /// The innermost open call ended.
    Leave(FunctionId),
    /// The innermost open call sent a point-to-point message.
    Send(Message),
    /// The innermost open call completed the receipt of one.
    Receive(Message),
    /// The trace reached its size limit: nothing is known from here to `until_ns`. No call is open.
    Gap {
        /// When the thread ended.
        until_ns: u64,
    },
}

/// One end of a point-to-point message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message {
    /// The world rank at the other end.
    pub peer: u32,
    /// The tag.
    pub tag: u32,
    /// The payload.
    pub bytes: u64,
    /// A number that the send and its receive share with no other message; `None` if the other end is missing.
    pub id: Option<u64>,
}
