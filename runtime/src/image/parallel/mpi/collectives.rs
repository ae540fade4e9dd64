//! The bytes that a rank contributes to a collective operation.

use super::Observer;
use super::library::Question;
use super::table::{Contribution, Role};

impl Observer<'_> {
    /// It looks only at the arguments that the standard calls significant on this rank. The others may be anything.
    pub(super) fn contribution(&self, how: Contribution) -> Option<u64> {
        let (library, communicator) = (self.library, self.handle(Role::Communicator)?);
        let ask = |question| library.about(question, communicator);
        let is_inter = || communicator != library.abi.world && ask(Question::IsInter) != 0;
        let contributes = match (how, self.int(Role::Root)) {
            (Contribution::RootOnce | Contribution::RootToEach, Some(root)) => {
                root == library.abi.root || (root == ask(Question::Rank) as i32 && !is_inter())
            }
            // On an intercommunicator, the root's group only receives.
            (_, root) => root.is_none_or(|root| root >= 0),
        };
        let parts = match how {
            _ if !contributes => return Some(0),
            Contribution::Once | Contribution::RootOnce => 0..1,
            Contribution::RootToEach | Contribution::ToEach if is_inter() => 0..ask(Question::RemoteSize),
            Contribution::RootToEach | Contribution::ToEach | Contribution::ForOwnGroup => 0..ask(Question::Size),
            Contribution::ToNeighbours => 0..library.out_degree(communicator),
        };
        let [count, counts, datatype, datatypes] = if self.argument(Role::Buffer) == Some(library.abi.in_place) {
            [Role::CountInPlace, Role::CountsInPlace, Role::TypeInPlace, Role::TypesInPlace]
        } else {
            [Role::Count, Role::Counts, Role::Type, Role::Types]
        };
        if let Some(count) = self.count(count) {
            return Some(library.bytes(count * parts.len() as u64, self.handle(datatype)?));
        }
        // A gather in place has the rank's own count among those that it receives.
        let parts = if how == Contribution::Once { ask(Question::Rank)..ask(Question::Rank) + 1 } else { parts };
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
