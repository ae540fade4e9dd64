//! The bytes that a rank sends and receives in a collective operation.
//!
//! It looks only at the arguments that the standard calls significant on this rank. The others may be anything.

use core::ops::Range;

use super::Observer;
use super::library::Question;
use super::table::{Contribution, Role};
use crate::layout::trace::Operation;

/// A count, counts, a type and types. A call has one of the first two, and one of the last two.
type Side = [Role; 4];
const SENDING: Side = [Role::Count, Role::Counts, Role::Type, Role::Types];
const RECEIVING: Side = [Role::ReceiveCount, Role::ReceiveCounts, Role::ReceiveType, Role::ReceiveTypes];

impl Observer<'_> {
    /// What the rank sends.
    pub(super) fn contribution(&self, how: Contribution) -> Option<u64> {
        let side = if self.argument(Role::Buffer) == Some(self.library.abi.in_place) { RECEIVING } else { SENDING };
        let parts = match how {
            Contribution::Nothing => return None,
            Contribution::RootOnce | Contribution::RootToEach if !self.is_root() => return Some(0),
            Contribution::Once if !self.takes_part() => return Some(0),
            // A gather in place has the rank's own count among those that it receives.
            Contribution::Once if self.count(side[0]).is_none() => self.own_part(),
            Contribution::Once | Contribution::RootOnce => 0..1,
            Contribution::RootToEach | Contribution::ToEach => self.each_peer(),
            Contribution::ForOwnGroup => 0..self.ask(Question::Size),
            Contribution::ToNeighbours => {
                return self.bytes_of(self.library.neighbours(self.handle(Role::Communicator)?), side);
            }
        };
        self.bytes_of(parts, side)
    }

    /// What the rank receives; `None` from neighbours. A root gets nothing from its own broadcast or scatter.
    pub(super) fn collected(&self, operation: Operation) -> Option<u64> {
        use Operation::*;
        let (parts, side) = match operation {
            Broadcast | Scatter | Scatterv if self.is_root() || !self.takes_part() => return Some(0),
            Reduce | Gather | Gatherv if !self.is_root() => return Some(0),
            Exscan if self.ask(Question::Rank) == 0 => return Some(0),
            Broadcast | Reduce | Allreduce | Scan | Exscan | ReduceScatterBlock => (0..1, SENDING),
            ReduceScatter => (self.own_part(), SENDING),
            Scatter | Scatterv => (0..1, RECEIVING),
            Gather | Gatherv | Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => {
                (self.each_peer(), RECEIVING)
            }
            _ => return None,
        };
        self.bytes_of(parts, side)
    }

    /// What the library writes in the receive buffer, where the root of a scatter gets its own part too.
    pub(super) fn filled(&self, operation: Operation) -> Option<u64> {
        match operation {
            Operation::Scatter if self.takes_part() => self.bytes_of(0..1, RECEIVING),
            _ => self.collected(operation),
        }
    }

    fn ask(&self, question: Question) -> usize {
        self.handle(Role::Communicator).map_or(0, |communicator| self.library.about(question, communicator))
    }

    fn is_inter(&self) -> bool {
        self.handle(Role::Communicator) != Some(self.library.abi.world) && self.ask(Question::IsInter) != 0
    }

    fn is_root(&self) -> bool {
        let is_own = |root| root == self.ask(Question::Rank) as i32 && !self.is_inter();
        self.int(Role::Root).is_some_and(|root| root == self.library.abi.root || is_own(root))
    }

    /// On an intercommunicator, the root's group has no part but the root's own.
    fn takes_part(&self) -> bool {
        self.int(Role::Root).is_none_or(|root| root >= 0)
    }

    fn own_part(&self) -> Range<usize> {
        let rank = self.ask(Question::Rank);
        rank..rank + 1
    }

    fn each_peer(&self) -> Range<usize> {
        0..self.ask(if self.is_inter() { Question::RemoteSize } else { Question::Size })
    }

    fn bytes_of(&self, parts: impl Iterator<Item = usize>, [count, counts, datatype, datatypes]: Side) -> Option<u64> {
        let library = self.library;
        if let Some(count) = self.count(count) {
            return Some(library.bytes(count * parts.count() as u64, self.handle(datatype)?));
        }
        let array = self.argument(counts)?;
        // SAFETY: The library has just read a count for each part.
        let count = |part: usize| unsafe {
            if self.signature.large_counts {
                *(array as *const u64).add(part)
            } else {
                (*(array as *const u32).add(part)).into()
            }
        };
        match self.handle(datatype) {
            Some(datatype) => Some(library.bytes(parts.map(count).sum(), datatype)),
            None => parts.map(|part| Some(library.bytes(count(part), self.handle_in(datatypes, part)?))).sum(),
        }
    }
}
