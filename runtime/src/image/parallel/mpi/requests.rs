//! Follows the requests that have something left to record: receives, and all that are persistent.

use super::library::Handle;
use super::table::Role;
use super::{Observer, Send};
use crate::layout::parallel::Quantity;
use crate::layout::process::gap;

/// How to tell the world rank that a message came from.
#[derive(Clone, Copy)]
pub enum Source {
    Known(Option<u32>),
    /// By the status, whose rank is one of this communicator.
    InCommunicator(Handle),
    /// The same for a group, which is the runtime's to free.
    InGroup(Handle),
}

#[derive(Clone, Copy)]
pub struct Receive {
    pub source: Source,
    /// When, in ticks. Receives are matched in this order, whichever completes first.
    pub posted: u64,
}

#[derive(Clone, Copy)]
pub enum Pending {
    Receive(Receive),
    /// With the time at which it was started, while it is active.
    PersistentReceive(Source, Option<u64>),
    PersistentSend(Send),
    /// A persistent one, with its bytes.
    Collective(u64),
}

#[derive(Clone, Copy)]
pub struct Request {
    pending: Pending,
    /// Once a call has completed a request, another thread may get its handle. This tells the two apart.
    made: u64,
}

/// One of a call's requests, as it was before the call.
type Awaited = Option<(Handle, Request)>;

impl Observer<'_> {
    /// Notes what the handle that the call has just stored stands for.
    pub(super) fn remember(&mut self, role: Role, pending: Pending) -> Option<()> {
        let (handle, made) = (self.handle_in(role, 0)?, self.thread.cell().last);
        let inserted = self.shared.requests.with(|requests| requests.insert((handle, 0), Request { pending, made }));
        inserted.or_else(|| self.out_of_memory())
    }

    fn out_of_memory(&self) -> Option<()> {
        self.thread.process.header().gaps |= gap::NO_MEMORY;
        None
    }

    pub(super) fn take_match(&self, message: Handle) -> Option<Receive> {
        match self.shared.requests.with(|requests| requests.remove((message, 0)))?.pending {
            Pending::Receive(receive) => Some(receive),
            _ => None,
        }
    }

    fn request_count(&self) -> usize {
        self.int(Role::Count).map_or(1, |count| count.max(0) as usize)
    }

    pub(super) fn start(&mut self) -> Option<()> {
        for index in 0..self.request_count() {
            let (handle, now) = (self.handle_in(Role::Request, index)?, self.thread.cell().last);
            let pending = self.shared.requests.with(|requests| {
                let pending = &mut requests.get((handle, 0))?.pending;
                if let Pending::PersistentReceive(_, started) = pending {
                    *started = Some(now + index as u64);
                }
                Some(*pending)
            });
            match pending {
                Some(Pending::PersistentSend(send)) => self.record_send(send),
                Some(Pending::Collective(bytes)) => self.thread.tally(Quantity::CollectiveBytes, [bytes]),
                _ => {}
            }
        }
        Some(())
    }

    pub(super) fn free_request(&mut self) -> Option<()> {
        let handle = self.handle_in(Role::Request, 0);
        if let Some(request) =
            handle.and_then(|handle| self.shared.requests.with(|requests| requests.remove((handle, 0))))
        {
            self.release(request.pending);
        }
        self.forward()
    }

    fn release(&self, pending: Pending) {
        if let Pending::Receive(Receive { source: Source::InGroup(group), .. })
        | Pending::PersistentReceive(Source::InGroup(group), _) = pending
        {
            self.library.free_group(group);
        }
    }

    pub(super) fn complete(&mut self) -> Option<()> {
        let count = self.request_count();
        // A generalised request's callback may wait too, and then finds no scratch memory to overwrite.
        let mut scratch = core::mem::take(&mut self.thread.parallel.scratch);
        let Some(room) = scratch.room((count + 1) * (size_of::<Awaited>() + self.library.abi.status_bytes)) else {
            self.forward();
            return self.out_of_memory();
        };
        let (awaited, mut any) = (room as *mut Awaited, false);
        self.shared.requests.with(|requests| {
            for index in 0..count {
                let handle = self.request_before(index);
                let known = handle.and_then(|handle| Some((handle, *requests.get((handle, 0))?)));
                let receives = |(_, request): &(_, Request)| {
                    matches!(request.pending, Pending::Receive(_) | Pending::PersistentReceive(_, Some(_)))
                };
                let known = known.filter(receives);
                any |= known.is_some();
                // SAFETY: The room holds that many, and then as many statuses.
                unsafe { awaited.add(index).write(known) };
            }
        });
        if any {
            // SAFETY: They have just been written.
            let awaited = unsafe { core::slice::from_raw_parts(awaited, count) };
            self.complete_receives(awaited, awaited.as_ptr_range().end as usize);
        } else {
            self.forward();
        }
        self.thread.parallel.scratch = scratch;
        Some(())
    }

    fn complete_receives(&mut self, awaited: &[Awaited], own_statuses: usize) -> Option<()> {
        let statuses = self.status_or(own_statuses)?;
        if self.forward().is_none() {
            // The library has overwritten the handles of the requests that it is done with.
            for (index, &(handle, request)) in
                awaited.iter().enumerate().filter_map(|(at, one)| Some((at, one.as_ref()?)))
            {
                if self.handle_in(Role::Request, index) != Some(handle) {
                    self.retire(handle, request);
                }
            }
            return None;
        }
        let completed = match self.int_in(Role::Completed, 0) {
            _ if self.int_in(Role::Flag, 0) == Some(0) => 0,
            Some(some) => some.max(0) as usize,
            None if self.signature.place(Role::Index).is_some() => 1,
            None => awaited.len(),
        };
        for nth in 0..completed {
            // `MPI_UNDEFINED` is negative, so it indexes nothing.
            let index = self.int_in(Role::Index, nth).map_or(nth, |index| index as usize);
            let Some(&Some((handle, request))) = awaited.get(index) else { continue };
            let receive = match request.pending {
                Pending::Receive(receive) => receive,
                Pending::PersistentReceive(source, Some(posted)) => Receive { source, posted },
                _ => continue,
            };
            self.record_receive(receive, statuses + nth * self.library.abi.status_bytes);
            self.retire(handle, request);
        }
        Some(())
    }

    fn retire(&self, handle: Handle, request: Request) {
        self.shared.requests.with(|requests| {
            match &mut requests.get((handle, 0)).filter(|now| now.made == request.made)?.pending {
                Pending::PersistentReceive(_, started) => *started = None,
                _ => _ = requests.remove((handle, 0)),
            }
            Some(())
        });
        if let Pending::Receive(_) = request.pending {
            self.release(request.pending);
        }
    }
}
