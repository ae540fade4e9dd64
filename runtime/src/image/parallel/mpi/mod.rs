//! Reads MPI's calls without `mpi.h`, and without any communication of its own.
//!
//! The library is asked about a call's handles only after the call has succeeded, so errors stay the program's.

mod buffers;
mod collectives;
mod communicators;
mod library;
mod polls;
mod requests;
mod shapes;
mod table;
mod tracing;

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use self::library::{Handle, Library, Question, Status};
pub use self::polls::{Poll, untimed as untimed_poll};
use self::requests::{Pending, Request};
use self::table::{Kind, Role};
pub use self::table::{Signature, action};
use super::ledger::Flow;
use super::map::Map;
use crate::image::gates::loader::Symbols;
use crate::image::gates::{Call, Gate};
use crate::image::thread::Thread;
use crate::layout::parallel::{Quantity, missed};

#[derive(Default)]
pub struct Shared {
    library: UnsafeCell<Option<Library>>,
    /// The world rank plus one, or 0 until it is known.
    own_rank: AtomicU32,
    /// The world rank for a rank of a communicator or window.
    ranks: Map<Option<u32>>,
    requests: Map<Request>,
    /// Until a request has been cancelled, no status needs to be checked for that.
    has_cancelled: AtomicBool,
    has_polled: AtomicBool,
    polls_may_go_untimed: AtomicBool,
    /// These three are used only in a traced run.
    traced: tracing::Requests,
    shapes: shapes::Shapes,
    communicators: communicators::Communicators,
}

impl Shared {
    pub fn prepare(&self, objects: impl Iterator<Item = Symbols> + Clone) -> bool {
        let library = Library::recognise(objects);
        let is_known = library.is_some();
        // SAFETY: A library that is being loaded has no calls in progress. When only a further binding of the same
        // library is, the value stays the same.
        unsafe { *self.library.get() = library };
        is_known
    }

    fn library(&self) -> Option<&Library> {
        // SAFETY: See `prepare`.
        unsafe { &*self.library.get() }.as_ref()
    }
}

/// A point-to-point message that is or will be sent.
#[derive(Clone, Copy)]
struct Send {
    peer: Option<u32>,
    bytes: u64,
}

/// One call, with all that it takes to understand it.
struct Observer<'a> {
    signature: &'a Signature,
    gate: &'a Gate,
    call: &'a mut Call,
    thread: &'a mut Thread,
    shared: &'static Shared,
    library: &'static Library,
}

pub fn observe(signature: &Signature, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    let shared = &thread.process.parallel.mpi;
    let Some(library) = shared.library() else { return call.forward(gate, thread) };
    let mut observer = Observer { signature, gate, call, thread, shared, library };
    if signature.polls {
        observer.prepare_untimed_polls();
    }
    if observer.thread.process.launch.settings.trace {
        observer.trace()
    } else {
        observer.tally()
    };
}

impl Observer<'_> {
    /// Makes the call, and adds up what it moved. Returns `None` if it fails.
    #[inline]
    fn tally(&mut self) -> Option<()> {
        match self.signature.kind {
            Kind::Transfer => self.transfer(),
            Kind::Complete => self.complete(),
            Kind::FreeRequest => self.free_request(),
            Kind::FreeGroup => {
                // Before, because another thread may get the handle at once; after, because callbacks may use it.
                self.shared.ranks.with(|ranks| ranks.clear());
                self.forward();
                self.shared.ranks.with(|ranks| ranks.clear());
                None
            }
            kind => self.forward().and_then(|()| self.record(kind)),
        };
        self.succeeded()
    }

    fn succeeded(&self) -> Option<()> {
        (self.call.result as i32 == 0).then_some(())
    }

    /// Makes the call. Returns `None` if it fails.
    fn forward(&mut self) -> Option<()> {
        self.call_library();
        self.succeeded()
    }

    fn argument(&self, role: Role) -> Option<usize> {
        self.signature.place(role).map(|index| self.call.argument(index))
    }

    fn int(&self, role: Role) -> Option<i32> {
        self.argument(role).map(|argument| argument as i32)
    }

    fn handle(&self, role: Role) -> Option<Handle> {
        self.argument(role).map(|argument| self.library.handle(argument))
    }

    /// An element of the array of handles that an argument points to, unless that is null.
    fn handle_in(&self, role: Role, index: usize) -> Option<Handle> {
        // SAFETY: The program passes as many handles as its call says.
        self.argument(role).filter(|&array| array != 0).map(|array| unsafe { self.library.handle_at(array, index) })
    }

    /// The same for an array of `int`, after a call that has succeeded.
    fn int_in(&self, role: Role, index: usize) -> Option<i32> {
        // SAFETY: The library has just used the same element.
        self.argument(role).map(|array| unsafe { *(array as *const i32).add(index) })
    }

    fn count(&self, role: Role) -> Option<u64> {
        self.argument(role).map(|count| if self.signature.large_counts { count as u64 } else { (count as u32).into() })
    }

    fn transfer(&mut self) -> Option<()> {
        let mut own_status = Status::default();
        let status = self.status_or(&raw mut own_status as usize);
        let matched = self.handle_in(Role::Message, 0).and_then(|message| self.take_match(message));
        self.forward()?;
        if let Some(send) = self.send() {
            self.record_send(send);
        }
        matched.or_else(|| self.source().map(drop))?;
        match status {
            Some(status) => self.record_receive(status),
            None => self.remember(Role::Request, self.presumed_bytes().map_or(Pending::Receive, Pending::Exchange)),
        }
    }

    /// The call's status or statuses. Where the program ignores them, the call is given `own`.
    fn status_or(&mut self, own: usize) -> Option<usize> {
        let place = self.signature.place(Role::Status)?;
        if self.call.argument(place) == self.library.abi.status_ignore {
            self.call.set_argument(place, own);
        }
        Some(self.call.argument(place))
    }

    /// Records a call that has succeeded, and that needed nothing done before it.
    fn record(&mut self, kind: Kind) -> Option<()> {
        match kind {
            Kind::Prepare => {
                let sends = self.send().map(Pending::PersistentSend);
                let pending =
                    sends.or_else(|| self.source().map(|_| Pending::PersistentReceive { is_active: false }))?;
                self.remember(Role::Request, pending)
            }
            Kind::Match if self.int_in(Role::Flag, 0) != Some(0) => {
                self.source().and_then(|_| self.remember(Role::Message, Pending::Receive))
            }
            Kind::Start => self.start(),
            Kind::Cancel => {
                self.shared.has_cancelled.store(true, Ordering::Relaxed);
                Some(())
            }
            Kind::Put | Kind::Get => {
                let Send { peer, bytes } = self.send()?;
                self.record_message(if kind == Kind::Put { Flow::Out } else { Flow::In }, peer, bytes)
            }
            Kind::Collective(how) => {
                self.contribution(how).map(|bytes| self.thread.tally(Quantity::CollectiveBytes, [bytes]))
            }
            Kind::PrepareCollective(how) => self.remember(Role::Request, Pending::Collective(self.contribution(how)?)),
            _ => None,
        }
    }

    /// To which rank the call sends, or from or to whose window it moves data, and how many bytes.
    #[inline]
    fn outgoing(&self) -> Option<(i32, u64)> {
        let destination = self.int(Role::Destination).filter(|&rank| rank != self.library.abi.proc_null)?;
        let count = self.count(Role::Count).unwrap_or(1) * self.int(Role::Partitions).unwrap_or(1) as u64;
        Some((destination, self.library.bytes(count, self.handle(Role::Type)?)))
    }

    #[inline]
    fn send(&mut self) -> Option<Send> {
        let (destination, bytes) = self.outgoing()?;
        let group = self.handle(Role::Communicator).or(self.handle(Role::Window))?;
        Some(Send { peer: self.world_rank(group, destination), bytes })
    }

    /// The rank or wildcard that the call receives from, if it receives anything.
    fn source(&self) -> Option<i32> {
        self.int(Role::Source).filter(|&rank| rank != self.library.abi.proc_null)
    }

    /// How many bytes it can receive.
    fn room(&self) -> Option<u64> {
        let count = self.count(Role::ReceiveCount).or(self.count(Role::Count))?;
        Some(self.library.bytes(count, self.handle(Role::ReceiveType).or(self.handle(Role::Type))?))
    }

    /// What it is taken to receive, if the library will not say.
    fn presumed_bytes(&self) -> Option<u64> {
        (self.signature.starts_exchange() && !self.library.abi.has_exchange_status).then(|| {
            self.thread.process.header().usage.missed |= missed::EXCHANGE_STATUS;
            self.room()
        })?
    }

    #[inline]
    fn own_rank(&self) -> Option<u32> {
        self.shared.own_rank.load(Ordering::Relaxed).checked_sub(1).or_else(|| self.learn_own_rank())
    }

    #[cold]
    fn learn_own_rank(&self) -> Option<u32> {
        let ask = |question| self.library.about(question, self.library.abi.world) as u32;
        let rank = self.library.has_world().then(|| ask(Question::Rank))?;
        self.shared.own_rank.store(rank + 1, Ordering::Relaxed);
        if ask(Question::Size) > 1 {
            self.thread.process.header().rank_plus_one = rank + 1;
        }
        Some(rank)
    }

    /// `group` is a communicator, or the call's window.
    #[inline]
    fn world_rank(&self, group: Handle, rank: i32) -> Option<u32> {
        if group == self.library.abi.world {
            return rank.try_into().ok();
        }
        let key = (group, rank as u32);
        self.shared.ranks.with(|ranks| ranks.get(key).copied()).unwrap_or_else(|| {
            self.library.has_world().then_some(())?;
            let is_window = self.signature.place(Role::Window).is_some();
            let peers =
                if is_window { self.library.about(Question::WindowGroup, group) } else { self.library.peers(group) };
            let translated = self.library.world_rank(peers, rank);
            self.library.free_group(peers);
            self.shared.ranks.with(|ranks| ranks.insert(key, translated));
            translated
        })
    }

    #[inline]
    fn record_message(&mut self, flow: Flow, peer: Option<u32>, bytes: u64) -> Option<()> {
        self.thread.tally_message(flow, bytes);
        match self.own_rank().zip(peer) {
            Some((own, peer)) => self.thread.add_traffic(flow, own, peer, bytes),
            None => self.thread.process.header().usage.missed |= missed::OUTSIDE_WORLD,
        }
        Some(())
    }

    #[inline]
    fn record_send(&mut self, Send { peer, bytes }: Send) {
        self.record_message(Flow::Out, peer, bytes);
    }

    fn was_cancelled(&self, status: usize) -> bool {
        self.shared.has_cancelled.load(Ordering::Relaxed) && self.library.about(Question::Cancelled, status) != 0
    }

    fn record_receive(&mut self, status: usize) -> Option<()> {
        if self.was_cancelled(status) {
            return None;
        }
        // SAFETY: The receive has completed with this status.
        let (.., bytes) = unsafe { self.library.received(status) };
        self.thread.tally_message(Flow::In, bytes);
        Some(())
    }
}
