//! Follows the requests that have something left to record: receives, and all that are persistent.

use super::super::ledger::Flow;
use super::library::Handle;
use super::table::Role;
use super::{Observer, Send};
use crate::layout::parallel::Quantity;
use crate::layout::process::gap;

#[derive(Clone, Copy)]
pub enum Pending {
    Receive,
    /// A receive that will have no status, with the bytes that it is taken to get.
    Exchange(u64),
    PersistentReceive {
        is_active: bool,
    },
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
        let (handle, made) = (self.handle_in(role, 0)?, self.thread.last_probe());
        let inserted = self.shared.requests.with(|requests| requests.insert((handle, 0), Request { pending, made }));
        inserted.or_else(|| self.out_of_memory())
    }

    fn out_of_memory(&self) -> Option<()> {
        self.thread.process.header().gaps |= gap::NO_MEMORY;
        None
    }

    pub(super) fn take_match(&self, message: Handle) -> Option<()> {
        self.shared.requests.with(|requests| requests.remove((message, 0))).map(drop)
    }

    pub(super) fn request_count(&self) -> usize {
        self.int(Role::Count).map_or(1, |count| count.max(0) as usize)
    }

    pub(super) fn start(&mut self) -> Option<()> {
        for index in 0..self.request_count() {
            let handle = self.handle_in(Role::Request, index)?;
            let pending = self.shared.requests.with(|requests| {
                let pending = &mut requests.get((handle, 0))?.pending;
                if let Pending::PersistentReceive { is_active } = pending {
                    *is_active = true;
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
        if let Some(handle) = self.handle_in(Role::Request, 0) {
            self.shared.requests.with(|requests| requests.remove((handle, 0)));
        }
        self.forward()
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
                    matches!(
                        request.pending,
                        Pending::Receive | Pending::Exchange(_) | Pending::PersistentReceive { is_active: true }
                    )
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
        let outcome = self.forward();
        for nth in 0..self.completed_count() {
            let Some((index, status)) = self.completion(nth, statuses) else { continue };
            let Some(&Some((handle, request))) = awaited.get(index) else { continue };
            match request.pending {
                Pending::Exchange(bytes) => self.thread.tally_message(Flow::In, bytes),
                _ => _ = self.record_receive(status),
            }
            self.retire(handle, request);
        }
        if outcome.is_none() {
            // The library has overwritten the handles of the requests that it is done with.
            for (index, &(handle, request)) in
                awaited.iter().enumerate().filter_map(|(at, one)| Some((at, one.as_ref()?)))
            {
                if self.handle_in(Role::Request, index) != Some(handle) {
                    self.retire(handle, request);
                }
            }
        }
        outcome
    }

    /// How many requests the call has given a status. Where one of several has failed, the others count as usual.
    pub(super) fn completed_count(&self) -> usize {
        let has_errors =
            self.call.result as i32 == self.library.abi.error_in_status && self.signature.place(Role::Count).is_some();
        if self.succeeded().is_none() && !has_errors {
            return 0;
        }
        match self.int_in(Role::Completed, 0) {
            _ if self.int_in(Role::Flag, 0) == Some(0) => 0,
            Some(some) => some.max(0) as usize,
            None if self.signature.place(Role::Index).is_some() => 1,
            None => self.request_count(),
        }
    }

    /// The index and the status of one of those, if it has succeeded. `MPI_UNDEFINED` indexes nothing.
    pub(super) fn completion(&self, nth: usize, statuses: usize) -> Option<(usize, usize)> {
        let status = statuses + nth * self.library.abi.status_bytes;
        // SAFETY: A call that has failed has completed nothing, unless its statuses have the errors.
        let has_succeeded = self.succeeded().is_some() || !unsafe { self.library.has_failed(status) };
        has_succeeded.then(|| (self.int_in(Role::Index, nth).map_or(nth, |index| index as usize), status))
    }

    fn retire(&self, handle: Handle, request: Request) {
        self.shared.requests.with(|requests| {
            match &mut requests.get((handle, 0)).filter(|now| now.made == request.made)?.pending {
                Pending::PersistentReceive { is_active } => *is_active = false,
                _ => _ = requests.remove((handle, 0)),
            }
            Some(())
        });
    }
}
