//! Pairs each receive with its send.
//!
//! MPI gives the messages of a channel to its receives in the order in which those were posted, whichever completes
//! first. So a receive that completes leaves a message for each earlier one of its channel that has not.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::{Communicator, EventKind, Message, Post};

/// The messages that cannot overtake each other. The size keeps a missing end from shifting all later pairs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Channel {
    pub from: u32,
    pub to: u32,
    tag: u32,
    communicator: Communicator,
    bytes: u64,
}

impl Channel {
    pub fn sending(from: u32, &Message { peer, tag, bytes, communicator, .. }: &Message) -> Self {
        Self { from, to: peer, tag, communicator, bytes }
    }

    pub fn receiving(to: u32, &Message { peer, tag, bytes, communicator, .. }: &Message) -> Self {
        Self { from: peer, to, tag, communicator, bytes }
    }
}

#[derive(Clone, Copy)]
pub struct Sent {
    pub id: u64,
    pub timeline: usize,
    pub time_ns: u64,
}

#[derive(Default)]
pub struct InFlight(FxHashMap<Channel, VecDeque<Sent>>);

impl InFlight {
    pub fn add(&mut self, channel: Channel, sent: Sent) {
        self.0.entry(channel).or_default().push_back(sent);
    }

    /// The message after those that are left for others, if it has been sent.
    pub fn take(&mut self, channel: Channel, left: usize) -> Option<Sent> {
        let Entry::Occupied(mut queue) = self.0.entry(channel) else { return None };
        let sent = queue.get_mut().remove(left);
        if queue.get().is_empty() {
            queue.remove();
        }
        sent
    }
}

/// A communicator, a sender or any, and a tag or any.
type Pattern = (Communicator, Option<u32>, Option<u32>);

/// The receives that one process has posted and not completed.
#[derive(Default)]
pub struct Posted {
    patterns: FxHashMap<u64, Pattern>,
    /// By pattern and request: what each will receive, once that has been looked up.
    outcomes: BTreeMap<(Pattern, u64), Option<Message>>,
}

impl Posted {
    pub fn add(&mut self, &Post { request, peer, tag, communicator }: &Post) {
        self.patterns.insert(request, (communicator, peer, tag));
        self.outcomes.insert(((communicator, peer, tag), request), None);
    }

    pub fn remove(&mut self, request: u64) {
        if let Some(pattern) = self.patterns.remove(&request) {
            self.outcomes.remove(&(pattern, request));
        }
    }

    /// How many messages of its channel `receive` must leave. `future` gives what the process has yet to do.
    pub fn before<I: Iterator<Item = EventKind>>(&mut self, receive: &Message, future: impl FnOnce() -> I) -> usize {
        if self.outcomes.is_empty() {
            return 0;
        }
        let unknown: Vec<u64> = self.rivals(receive).filter(|(_, outcome)| outcome.is_none()).map(|it| it.0).collect();
        if !unknown.is_empty() {
            self.look_up(unknown, future());
        }
        let channel = Channel::receiving(0, receive);
        self.rivals(receive)
            .filter(|(_, outcome)| outcome.is_some_and(|it| Channel::receiving(0, &it) == channel))
            .count()
    }

    /// The receives that were posted earlier, and that would have accepted the same message.
    fn rivals(&self, receive: &Message) -> impl Iterator<Item = (u64, &Option<Message>)> {
        let (peer, tag, own) = (Some(receive.peer), Some(receive.tag), receive.request.unwrap_or(u64::MAX));
        let patterns = [(peer, tag), (peer, None), (None, tag), (None, None)];
        let patterns = patterns.map(|(peer, tag)| (receive.communicator, peer, tag)).into_iter();
        let earlier = patterns.flat_map(move |pattern| self.outcomes.range((pattern, 0)..(pattern, own)));
        earlier.map(|(&(_, request), outcome)| (request, outcome))
    }

    /// A rival has its message already, so it usually completes soon.
    fn look_up(&mut self, wanted: Vec<u64>, mut future: impl Iterator<Item = EventKind>) {
        let mut wanted = rustc_hash::FxHashSet::from_iter(wanted);
        while !wanted.is_empty()
            && let Some(kind) = future.next()
        {
            match kind {
                EventKind::Receive(message @ Message { request: Some(request), .. }) => {
                    if let Some(&pattern) = self.patterns.get(&request) {
                        self.outcomes.insert((pattern, request), Some(message));
                        wanted.remove(&request);
                    }
                }
                EventKind::Abandon { request } if wanted.remove(&request) => self.remove(request),
                _ => {}
            }
        }
        wanted.into_iter().for_each(|request| self.remove(request));
    }
}
