//! A trace, reduced to each thread's communication calls, what they moved, and the work between them.

use std::ops::Range;

use instr_profile::{Buffer, Communicator, FunctionId, Operation, Sight, Site, Unwatched, Watched};

/// A call of MPI or OpenSHMEM in the program's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub site: Site,
    pub callee: FunctionId,
}

/// What a call is to its neighbours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// It only starts or finishes transfers.
    Plain,
    /// The same, but it returns at once. If it `chooses`, it is also a [`Self::Choice`].
    Poll { chooses: bool },
    /// It finishes whichever of several transfers ends first, and the program goes on according to which.
    Choice,
    /// It reads a status.
    Inquiry,
    /// It packs, unpacks or fills memory that the trace does not name.
    Packing,
    /// It may order the ranks in ways that the trace does not show, or is a collective operation.
    Fence,
}

#[derive(Debug, Clone)]
pub struct Call {
    /// An index into [`History::places`].
    pub place: u32,
    /// Stands for the place and the call path, on this thread.
    pub context: u32,
    pub manner: Manner,
    /// Watchpoints were set during the call, which may have slowed it down.
    pub is_watched: bool,
    /// The program does not ignore its status.
    pub gives_status: bool,
    /// When the call before it returned.
    pub resumed_ns: u64,
    /// From then until this call was made, without any polls that the trace leaves out.
    pub gap_ns: u64,
    /// The work between those polls.
    pub polled_work_ns: u32,
    /// When the library began and ended.
    pub library_ns: Range<u64>,
    /// Those of [`Lane::transfers`] that it started.
    pub starts: Range<u32>,
    /// The part of [`Lane::finished`] that is this call's.
    pub finishes: Range<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Send,
    Receive,
    Put,
    Get,
    Collective(Operation),
}

/// A transfer of any lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id {
    pub lane: u32,
    pub index: u32,
}

/// One rank's part in a message or a collective operation.
#[derive(Debug, Clone)]
pub struct Transfer {
    pub kind: Kind,
    /// A world rank. For a collective operation its root, if it has one.
    pub peer: Option<u32>,
    /// It is a receive from any source, or with any tag.
    pub has_wildcard: bool,
    pub communicator: Communicator,
    pub tag: u32,
    pub bytes: u64,
    /// Indices into [`Lane::calls`].
    pub started: u32,
    pub finished: Option<u32>,
    /// The other end of a message.
    pub partner: Option<Id>,
    /// For a collective operation, a number that its members share. For a put or a get, the remote address.
    pub detail: u64,
    /// Indices into [`Lane::buffers`]: what the library reads, and what it fills.
    pub buffers: [Option<u32>; 2],
}

/// A read or write by the program.
#[derive(Debug, Clone, Copy)]
pub struct Touch {
    pub time_ns: u64,
    /// When the OpenMP region that holds it began and ended, or else the same time. No call of MPI can go in there.
    pub earliest_ns: u64,
    pub latest_ns: u64,
    /// It, or a call that led to it: the one before which to finish a transfer, and the one after which to start one.
    pub before: Spot,
    pub after: Spot,
}

/// An instruction of the program. Its callee tells which it is if a tail call has left no address.
#[derive(Debug, Clone, Copy)]
pub struct Spot {
    pub site: Site,
    pub callee: Option<FunctionId>,
    /// If it stands for an OpenMP region: how many others have run since the last call of MPI. A line may open many.
    pub earlier_regions: u32,
}

impl Spot {
    pub fn new(site: Site, callee: Option<FunctionId>) -> Self {
        Self { site, callee, earlier_regions: 0 }
    }
}

/// What copies of the process that ran ahead saw of a whole buffer.
#[derive(Debug, Clone, Copy)]
pub struct Survey {
    /// They went as far as this call.
    pub until: u32,
    /// The buffer is touched in the stretch before that call, first at the sample's word.
    pub is_touched: bool,
    pub sight: Sight,
}

/// What one watchpoint saw, from the end of the call that finished a transfer.
#[derive(Debug, Clone)]
pub struct Sample {
    pub transfer: u32,
    pub watched: Watched,
    pub address: u64,
    pub touches: Vec<Touch>,
    pub survey: Option<Survey>,
    /// Scouts have seen the program use a file or memory that other ranks may use too, before the buffer.
    pub has_dealings: bool,
    /// They have seen that it uses none, in the stretches before these calls.
    pub private: Range<u32>,
    /// The call during which it ended, and why. `None` if it outlasted the trace.
    pub end: Option<(u32, Unwatched)>,
}

/// One thread that communicates.
#[derive(Debug, Default)]
pub struct Lane {
    pub rank: u32,
    /// When the library had started.
    pub began_ns: u64,
    pub calls: Vec<Call>,
    /// In the order in which they started.
    pub transfers: Vec<Transfer>,
    /// Their indices, in the order in which they finished.
    pub finished: Vec<u32>,
    pub buffers: Vec<Buffer>,
    pub samples: Vec<Sample>,
    /// The indices of the calls that read a status.
    pub inquiries: Vec<u32>,
}

#[derive(Debug, Default)]
pub struct History {
    pub lanes: Vec<Lane>,
    pub places: Vec<Place>,
    /// The lane of each call, in the order in which they returned.
    pub order: Vec<u32>,
    /// How many collective operations there were.
    pub meetings: usize,
    /// How long the run went on after the first thread's trace was full.
    pub untraced_ns: u64,
}

impl Kind {
    pub fn is_one_sided(self) -> bool {
        matches!(self, Self::Put | Self::Get)
    }

    /// Data from one peer arrives.
    pub fn is_incoming(self) -> bool {
        matches!(self, Self::Receive | Self::Get)
    }

    /// Data leaves for one peer.
    pub fn is_outgoing(self) -> bool {
        matches!(self, Self::Send | Self::Put)
    }
}

impl Call {
    pub fn duration_ns(&self) -> u64 {
        self.library_ns.end - self.library_ns.start
    }
}

impl Lane {
    pub fn transfer(&self, index: u32) -> &Transfer {
        &self.transfers[index as usize]
    }

    pub fn start_of(&self, transfer: &Transfer) -> &Call {
        &self.calls[transfer.started as usize]
    }

    pub fn end_of(&self, transfer: &Transfer) -> Option<&Call> {
        self.calls.get(transfer.finished? as usize)
    }

    /// The time in the polls that lead up to a call which finishes something, less that of its own place's calls.
    pub fn polling_before(&self, index: u32) -> u64 {
        let call = &self.calls[index as usize];
        let is_empty_poll = |it: &Call| matches!(it.manner, Manner::Poll { .. }) && it.finishes.is_empty();
        let pairs = self.calls[..index as usize].iter().zip(&self.calls[1..=index as usize]).rev();
        let time_ns = |(poll, next): (&Call, &Call)| {
            let left_out_ns = next.resumed_ns.saturating_sub(poll.library_ns.end);
            let traced_ns = if poll.place == call.place { 0 } else { poll.duration_ns() };
            traced_ns + left_out_ns.saturating_sub(next.polled_work_ns.into())
        };
        pairs.take_while(|(poll, _)| !call.finishes.is_empty() && is_empty_poll(poll)).map(time_ns).sum()
    }

    /// The indices of the transfers that these calls finished.
    pub fn finished_by(&self, calls: Range<u32>) -> &[u32] {
        let first_of =
            |call: u32| self.calls.get(call as usize).map_or(self.finished.len(), |it| it.finishes.start as usize);
        &self.finished[first_of(calls.start)..first_of(calls.end.max(calls.start))]
    }

    pub fn buffer(&self, transfer: &Transfer, is_incoming: bool) -> Option<&Buffer> {
        transfer.buffers[usize::from(is_incoming)].map(|index| &self.buffers[index as usize])
    }

    /// The call by which the program needs to know how a transfer has ended, whatever it does with the buffer.
    ///
    /// A status tells nothing new but the size, which only an inquiry gives, unless the receive has a wildcard.
    pub fn outcome_needed_at(&self, transfer: &Transfer) -> Option<u32> {
        let (finished, end) = transfer.finished.zip(self.end_of(transfer))?;
        let has_status = transfer.kind == Kind::Receive && end.gives_status;
        if matches!(end.manner, Manner::Choice | Manner::Poll { chooses: true })
            || (has_status && transfer.has_wildcard)
        {
            return Some(finished);
        }
        let next = self.inquiries.get(self.inquiries.partition_point(|&call| call <= finished));
        next.copied().filter(|_| has_status)
    }

    /// Whether a call may use memory of the program's that the trace does not name.
    pub fn is_opaque(&self, call: &Call) -> bool {
        let is_unnamed = |it: &Transfer| it.bytes > 0 && it.buffers == [None; 2];
        call.manner == Manner::Packing
            || (call.manner == Manner::Fence && call.starts.is_empty())
            || call.starts.clone().any(|index| is_unnamed(self.transfer(index)))
    }

    /// The first call that had not returned by then.
    pub fn call_at(&self, time_ns: u64) -> u32 {
        self.calls.partition_point(|call| call.resumed_ns <= time_ns).saturating_sub(1) as u32
    }
}

impl History {
    pub fn ranks(&self) -> usize {
        self.lanes.iter().map(|lane| lane.rank as usize + 1).max().unwrap_or(0)
    }

    pub fn transfer(&self, id: Id) -> &Transfer {
        self.lanes[id.lane as usize].transfer(id.index)
    }

    pub fn spot_of(&self, call: &Call) -> Spot {
        let Place { site, callee } = self.places[call.place as usize];
        Spot::new(site, Some(callee))
    }

    /// A value for each transfer of each lane.
    pub fn for_transfers<T: Clone>(&self, value: T) -> Vec<Vec<T>> {
        self.lanes.iter().map(|lane| vec![value.clone(); lane.transfers.len()]).collect()
    }
}
