//! Gives each communicator of a traced run an identity on which its members agree without communicating.
//!
//! It is the list of members, and a *lineage* that tells apart those with the same list. All members of a
//! communicator make new ones from it in the same order, so a lineage is made of the parent's and of that order.

use super::super::map::{Map, Scratch};
use super::Observer;
use super::library::{Handle, Question};
use super::table::Role;
use crate::image::sys::SignalsBlocked;
use crate::layout::process::{CELL_BYTES, Kind, Link};
use crate::layout::trace::{Members, Run};

/// As a trace's records have it.
pub type Identity = [u64; 2];

#[derive(Default)]
pub struct Communicators {
    by_handle: Map<Known>,
    /// By the hash of its runs, the cell that holds each list of members.
    cells: Map<u32>,
    /// By the hash of their members, how many communicators were made that have no parent in common.
    orphans: Map<u32>,
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// Its [`Members`], or 0 until it is first used.
    cell: u32,
    lineage: u32,
    children: u32,
    collectives: u64,
}

/// That of `MPI_COMM_SELF`, and of the connections to other jobs. `MPI_COMM_WORLD`'s is 0.
const PREDEFINED: u32 = 1;

fn mix(hash: u64, number: u32) -> u64 {
    (hash.rotate_left(29) ^ u64::from(number)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn hash(runs: &[Run]) -> u64 {
    runs.iter().flat_map(|run| [run.first, run.count, run.step]).fold(0, mix)
}

fn next(count: &mut u32) -> u32 {
    core::mem::replace(count, count.wrapping_add(1))
}

impl Observer<'_> {
    fn with_known<R>(&self, communicator: Handle, work: impl FnOnce(&mut Known) -> R) -> Option<R> {
        let lineage = if communicator == self.library.abi.world { 0 } else { PREDEFINED };
        let new = Known { lineage, ..Known::default() };
        self.shared.communicators.by_handle.with(|known| known.get_or_insert((communicator, 0), new).map(work))
    }

    /// Notes the communicator that the call has made.
    pub(super) fn name_communicator(&mut self) -> Option<()> {
        let made = self.handle_in(Role::CommunicatorVariable, 0)?;
        let (origin, order) = match self.handle(Role::Communicator) {
            Some(parent) => self.with_known(parent, |parent| (parent.lineage.into(), next(&mut parent.children)))?,
            None if made == self.library.abi.no_communicator => return None,
            None => {
                // The two sides of an intercommunicator must get the same.
                let origin = self.with_members(made, |own, remote| hash(own) ^ hash(remote))?;
                let orphans = &self.shared.communicators.orphans;
                (origin, orphans.with(|made| made.get_or_insert((origin as usize, 0), 0).map(next))?)
            }
        };
        let lineage = (mix(mix(origin, 0), order) >> 32) as u32;
        self.with_known(made, |known| *known = Known { lineage, ..Known::default() })
    }

    /// Makes the call that frees a communicator, whose handle another thread may get before it returns.
    pub(super) fn forget_communicator(&mut self) -> Option<()> {
        let handle = self.handle_in(Role::CommunicatorVariable, 0);
        let lineage = handle.and_then(|handle| self.with_known(handle, |known| known.lineage));
        self.tally()?;
        let key = (handle?, 0);
        let by_handle = &self.shared.communicators.by_handle;
        by_handle.with(|known| (Some(known.get(key)?.lineage) == lineage).then(|| _ = known.remove(key)))
    }

    /// How many collective operations were made before this one.
    pub(super) fn count_collective(&self, communicator: Handle) -> Option<u64> {
        self.with_known(communicator, |known| {
            known.collectives += 1;
            known.collectives - 1
        })
    }

    pub(super) fn identify(&self, communicator: Handle) -> Option<Identity> {
        let Known { mut cell, lineage, .. } = self.with_known(communicator, |known| *known)?;
        if cell == 0 {
            cell = self.with_members(communicator, |own, remote| self.members_cell(own, remote))??;
            self.with_known(communicator, |known| known.cell = cell);
        }
        Some([(cell / CELL_BYTES).into(), lineage.into()])
    }

    fn members_cell(&self, own: &[Run], remote: &[Run]) -> Option<u32> {
        let (key, cells) = (((hash(own) ^ mix(hash(remote), 0)) as usize, 0), &self.shared.communicators.cells);
        cells.with(|cells| cells.get(key).copied()).or_else(|| {
            let (_signals, process, runs) = (SignalsBlocked::new(), self.thread.process, own.len() + remote.len());
            let cell = process.lock().store.take(CELL_BYTES as usize + runs * size_of::<Run>(), CELL_BYTES as usize)?;
            // The length comes first, or a reader might take the runs for cells.
            let link = Link { key: Kind::Members.key(runs as u32), owner: Link::PROCESS, next: 0 };
            *process.cells.at(cell) = Members { link, own_runs: own.len() as u32 };
            let places = (cell + CELL_BYTES..).step_by(size_of::<Run>());
            places.zip(own.iter().chain(remote)).for_each(|(place, &run)| *process.cells.at(place) = run);
            cells.with(|cells| cells.insert(key, cell));
            Some(cell)
        })
    }

    /// Gives `work` the communicator's own group, and its remote one or nothing.
    fn with_members<R>(&self, communicator: Handle, work: impl FnOnce(&[Run], &[Run]) -> R) -> Option<R> {
        self.own_rank().filter(|_| self.library.has_world())?;
        let ask = |question| self.library.about(question, communicator);
        let size = ask(Question::Size);
        if communicator == self.library.abi.world {
            return Some(work(&[Run { first: 0, count: size as u32, step: 1 }], &[]));
        }
        let remote_size = if ask(Question::IsInter) == 0 { 0 } else { ask(Question::RemoteSize) };
        let mut scratch = Scratch::default();
        let room = scratch.room((size + remote_size) * size_of::<Run>())?;
        // SAFETY: The memory is fresh and that large, and any bytes are a run.
        let room = unsafe { core::slice::from_raw_parts_mut(room as *mut Run, size + remote_size) };
        let (own, remote) = room.split_at_mut(size);
        Some(work(
            self.runs(communicator, Question::Group, own),
            self.runs(communicator, Question::RemoteGroup, remote),
        ))
    }

    /// `room` is as long as the group that `question` gives.
    fn runs<'r>(&self, communicator: Handle, question: Question, room: &'r mut [Run]) -> &'r [Run] {
        if room.is_empty() {
            return room;
        }
        let (group, mut used) = (self.library.about(question, communicator), 0usize);
        for rank in 0..room.len() {
            let rank = self.library.world_rank(group, rank as i32).unwrap_or(u32::MAX);
            match room[..used].last_mut() {
                Some(run) if run.count == 1 => (run.count, run.step) = (2, rank.wrapping_sub(run.first)),
                Some(run) if run.first.wrapping_add(run.step.wrapping_mul(run.count)) == rank => run.count += 1,
                _ => {
                    room[used] = Run { first: rank, count: 1, step: 1 };
                    used += 1;
                }
            }
        }
        self.library.free_group(group);
        &room[..used]
    }
}
