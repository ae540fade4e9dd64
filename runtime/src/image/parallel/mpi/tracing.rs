//! Puts messages and collective operations in the trace. It wraps what every run does with a call.

use core::sync::atomic::{AtomicU64, Ordering};

use super::super::buffers::Buffer;
use super::super::map::Map;
use super::Observer;
use super::communicators::Identity;
use super::library::{Handle, Status};
use super::table::{Contribution, Kind, Role};
use crate::image::arch;
use crate::layout::trace::{Operation, Record, root};

/// The time of a record that took effect when its call began.
const AT_START: u64 = 0;
/// Ranks make persistent collective operations in the same order, but may start them in any. So each start of one has
/// the number that it was made with, and this much more than the last.
const NUMBERS_BETWEEN_STARTS: u64 = 1 << 32;

/// The requests that no call is working on.
#[derive(Default)]
pub struct Requests {
    /// Open MPI gives one handle to all requests that are done at once, so a handle has a queue. These are its ends.
    queues: Map<[u32; 2]>,
    /// By handle and place in its queue.
    entries: Map<Request>,
    last_number: AtomicU64,
}

#[derive(Clone, Copy)]
struct Request {
    /// `None` if it leaves no trace, as with `MPI_PROC_NULL`.
    job: Option<Job>,
    /// Its number in the trace, or 0 while it is not active.
    number: u64,
    is_persistent: bool,
}

#[derive(Clone, Copy)]
enum Job {
    Send {
        on: Identity,
        rank: u32,
        tag: u32,
        bytes: u64,
        buffer: Option<Buffer>,
    },
    /// A negative rank or tag is a wildcard.
    Receive {
        on: Identity,
        rank: i32,
        tag: i32,
        /// If it will have no status.
        presumed_bytes: Option<u64>,
        buffer: Option<Buffer>,
    },
    Collective {
        on: Identity,
        number: u64,
        operation: Operation,
        root: u64,
        bytes: [u64; 2],
        buffers: [Option<Buffer>; 2],
    },
}

impl Job {
    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        match self {
            Self::Send { buffer, .. } | Self::Receive { buffer, .. } => core::slice::from_ref(buffer).iter().flatten(),
            Self::Collective { buffers, .. } => buffers.iter().flatten(),
        }
    }
}

impl Requests {
    fn push(&self, handle: Handle, request: Request, at_front: bool) -> Option<()> {
        self.queues.with(|queues| {
            let [front, back] = queues.get_or_insert((handle, 0), [0; 2])?;
            let place = if at_front { front.wrapping_sub(1) } else { *back };
            self.entries.with(|entries| entries.insert((handle, place), request))?;
            (*front, *back) = if at_front { (place, *back) } else { (*front, place.wrapping_add(1)) };
            Some(())
        })
    }

    fn pop(&self, handle: Handle) -> Option<Request> {
        self.queues.with(|queues| {
            let [front, back] = queues.get((handle, 0))?;
            let place = core::mem::replace(front, front.wrapping_add(1));
            if front == back {
                queues.remove((handle, 0));
            }
            self.entries.with(|entries| entries.remove((handle, place)))
        })
    }
}

impl Observer<'_> {
    /// Makes the call, and records what it did.
    #[inline(never)]
    pub(super) fn trace(&mut self) -> Option<()> {
        match self.signature.kind {
            Kind::Transfer => self.trace_transfer(),
            Kind::Complete => self.trace_completions(),
            Kind::FreeGroup => self.forget_communicator(),
            Kind::FreeRequest => {
                let request = self.take_request(Role::Request, 0);
                self.timed_tally();
                self.abandon(request?.1)
            }
            kind => self.timed_tally().and_then(|()| self.trace_after(kind)),
        }
    }

    fn timed_tally(&mut self) -> Option<()> {
        self.thread.parallel.calls.open.began = arch::ticks();
        let outcome = self.tally();
        let ended = arch::ticks();
        self.thread.parallel.calls.open.ended = Some(ended);
        if outcome.is_some() && self.signature.polls && self.found_nothing() {
            self.thread.parallel.poll.begin_series(ended);
        }
        outcome
    }

    fn trace_after(&mut self, kind: Kind) -> Option<()> {
        match kind {
            Kind::Prepare => self.prepare_job(self.send_job().or_else(|| self.receive_job())),
            Kind::PrepareCollective(how) => self.prepare_job(self.collective_job(how)),
            Kind::Collective(how) => self.start_job(Role::Request, self.collective_job(how)),
            Kind::Match if self.int_in(Role::Flag, 0) != Some(0) => self.start_job(Role::Message, self.receive_job()),
            Kind::MakeCommunicator => self.name_communicator(),
            Kind::Start => {
                for index in 0..self.request_count() {
                    let Some((handle, mut request)) = self.take_request(Role::Request, index) else { continue };
                    if let Some(Job::Collective { number, .. }) = &mut request.job {
                        *number = number.wrapping_add(NUMBERS_BETWEEN_STARTS);
                    }
                    let number = self.begin(request.job, true);
                    self.shared.traced.push(handle, Request { number, ..request }, true);
                }
                Some(())
            }
            _ => None,
        }
    }

    fn trace_transfer(&mut self) -> Option<()> {
        let mut own_status = Status::default();
        let status = self.status_or(&raw mut own_status as usize);
        let matched = self.take_request(Role::Message, 0).map(|(_, request)| request);
        self.timed_tally()?;
        if self.signature.place(Role::Source).is_none() && matched.is_none() {
            return self.start_job(Role::Request, self.send_job());
        }
        // Where a call does both, its request is the receive's.
        self.begin(self.send_job(), false);
        match (status, matched) {
            (Some(status), Some(matched)) => self.finish(matched.job?, matched.number, status),
            (Some(status), None) => self.finish(self.receive_job()?, 0, status),
            (None, Some(matched)) => self.shared.traced.push(self.handle_in(Role::Request, 0)?, matched, false),
            (None, None) => self.start_job(Role::Request, self.receive_job()),
        }
    }

    fn trace_completions(&mut self) -> Option<()> {
        type Awaited = Option<(Handle, Request)>;
        let (count, status_bytes) = (self.request_count(), self.library.abi.status_bytes);
        // A generalised request's callback may wait too, and then finds no scratch memory to overwrite.
        let mut scratch = core::mem::take(&mut self.thread.parallel.trace_scratch);
        let Some(room) = scratch.room((count + 1) * (size_of::<Awaited>() + status_bytes)) else {
            return self.timed_tally();
        };
        // SAFETY: The room holds that many, and then as many statuses.
        let awaited = unsafe {
            (0..count).for_each(|at| (room as *mut Awaited).add(at).write(self.take_request(Role::Request, at)));
            core::slice::from_raw_parts_mut(room as *mut Awaited, count)
        };
        let statuses = self.status_or(awaited.as_ptr_range().end as usize).unwrap_or(0);
        self.timed_tally();
        for nth in 0..self.completed_count() {
            let Some((index, status)) = self.completion(nth, statuses) else { continue };
            let Some(Some((_, request))) = awaited.get_mut(index) else { continue };
            if let (Some(job), number @ 1..) = (request.job, core::mem::take(&mut request.number)) {
                self.finish(job, number, status);
            }
        }
        for (index, &(handle, request)) in
            awaited.iter().enumerate().rev().filter_map(|(at, it)| Some((at, it.as_ref()?)))
        {
            // The library has overwritten the handles of the requests that it is done with.
            if request.is_persistent || self.handle_in(Role::Request, index) == Some(handle) {
                self.shared.traced.push(handle, request, true);
            } else {
                self.abandon(request);
            }
        }
        self.thread.parallel.trace_scratch = scratch;
        Some(())
    }

    fn take_request(&self, role: Role, index: usize) -> Option<(Handle, Request)> {
        let handle = if let Role::Request = role { self.request_before(index) } else { self.handle_in(role, index) }?;
        Some((handle, self.shared.traced.pop(handle)?))
    }

    fn send_job(&self) -> Option<Job> {
        let (rank, bytes) = self.outgoing()?;
        let on = self.identify(self.handle(Role::Communicator)?)?;
        Some(Job::Send {
            on,
            rank: rank as u32,
            tag: self.int(Role::Tag)? as u32,
            bytes,
            buffer: self.send_buffer(bytes),
        })
    }

    fn receive_job(&self) -> Option<Job> {
        let (rank, tag) = (self.source()?, self.int(Role::SourceTag).unwrap_or(-1));
        Some(Job::Receive {
            on: self.identify(self.handle(Role::Communicator)?)?,
            rank,
            tag,
            presumed_bytes: self.presumed_bytes(),
            buffer: self.receive_buffer(),
        })
    }

    fn collective_job(&self, how: Contribution) -> Option<Job> {
        let (communicator, operation) = (self.handle(Role::Communicator)?, self.signature.operation?);
        let root = match self.int(Role::Root) {
            Some(rank @ 0..) => root::RANK + rank as u64,
            rank if rank == Some(self.library.abi.root) => root::OWN,
            _ => root::NONE,
        };
        let bytes = [self.contribution(how), self.collected(operation)].map(|bytes| bytes.unwrap_or(0));
        let buffers = self.collective_buffers(operation, bytes[0]);
        let (on, number) = (self.identify(communicator)?, self.count_collective(communicator)?);
        Some(Job::Collective { on, number, operation, root, bytes, buffers })
    }

    fn prepare_job(&mut self, job: Option<Job>) -> Option<()> {
        let request = Request { job, number: 0, is_persistent: true };
        self.shared.traced.push(self.handle_in(Role::Request, 0)?, request, false)
    }

    /// Records the job's start, and notes it under the handle that the call has stored, if there is one.
    fn start_job(&mut self, role: Role, job: Option<Job>) -> Option<()> {
        let handle = self.handle_in(role, 0);
        let number = self.begin(job, handle.is_some());
        self.shared.traced.push(handle?, Request { job, number, is_persistent: false }, false)
    }

    /// Records the job's start. Returns the number of its request, or 0.
    fn begin(&mut self, job: Option<Job>, has_request: bool) -> u64 {
        let Some(job) = job else { return 0 };
        let request = if has_request { self.shared.traced.last_number.fetch_add(1, Ordering::Relaxed) + 1 } else { 0 };
        match job {
            Job::Send { on: [members, lineage], rank, tag, bytes, .. } => {
                self.write(Record::Send, AT_START, &[members, lineage, request, rank.into(), tag.into(), bytes])
            }
            Job::Receive { on: [members, lineage], rank, tag, .. } => {
                let [rank, tag] = [rank, tag].map(|wanted| u64::try_from(wanted).map_or(0, |wanted| wanted + 1));
                self.write(Record::Post, AT_START, &[members, lineage, request, rank, tag])
            }
            Job::Collective { on: [members, lineage], number, operation, root, bytes: [sent, received], .. } => {
                let numbers = [members, lineage, request, operation as u64, number, root, sent, received];
                self.write(Record::Collective, AT_START, &numbers)
            }
        };
        let is_message = matches!(job, Job::Send { .. });
        job.buffers().for_each(|buffer| self.thread.lend(buffer, is_message));
        if !has_request {
            self.take_back(&job, request);
        }
        request
    }

    /// Records the end of a job that has completed with this status.
    fn finish(&mut self, job: Job, request: u64, status: usize) -> Option<()> {
        let now = arch::ticks();
        match job {
            // A collective operation cannot be cancelled, and its status may be anything.
            Job::Collective { .. } => self.complete_job(&job, request),
            Job::Receive { on: [members, lineage], rank, tag, presumed_bytes: Some(bytes), .. } => {
                match [rank, tag].map(u64::try_from) {
                    [Ok(rank), Ok(tag)] => {
                        self.write(Record::Receive, now, &[members, lineage, request, rank, tag, bytes])
                    }
                    _ => self.write(Record::Abandon, now, &[request]),
                }
            }
            _ if self.was_cancelled(status) => self.write(Record::Abandon, now, &[request]),
            Job::Send { .. } => self.complete_job(&job, request),
            Job::Receive { on: [members, lineage], buffer, .. } => {
                // SAFETY: The receive has completed with this status.
                let (rank, tag, bytes) = unsafe { self.library.received(status) };
                let [rank, tag] = [rank, tag].map(|number| (number as u32).into());
                self.write(Record::Receive, now, &[members, lineage, request, rank, tag, bytes]);
                let filled = buffer?.filled_with(bytes)?;
                if request == 0 {
                    self.thread.lend(&filled, false);
                }
                self.thread.take_back(&filled, request);
                Some(())
            }
        }
    }

    fn complete_job(&mut self, job: &Job, request: u64) -> Option<()> {
        self.write(Record::Complete, arch::ticks(), &[request]).map(|()| self.take_back(job, request))
    }

    fn take_back(&mut self, job: &Job, request: u64) {
        job.buffers().for_each(|buffer| self.thread.take_back(buffer, request));
    }

    fn abandon(&mut self, request: Request) -> Option<()> {
        (request.number != 0).then(|| self.write(Record::Abandon, arch::ticks(), &[request.number]))?
    }

    fn write(&mut self, record: Record, now: u64, numbers: &[u64]) -> Option<()> {
        self.thread.trace_quickly(record, now, numbers)
    }
}
