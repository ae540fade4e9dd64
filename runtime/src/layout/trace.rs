//! The cells that hold a trace, and its records.

use super::process::Link;

shared! {
    /// A stretch of the trace of the thread that owns it. A thread's blocks are in the order of their offsets.
    pub struct TraceBlock {
        /// The cell's identity.
        pub link: Link,
        /// How many bytes hold whole records.
        pub used: u32,
        /// When the size limit ended the thread's trace, or 0.
        pub cut_at: u64,
        /// Records, each a list of unsigned LEB128 numbers. The first is four times the ticks since the record before,
        /// or since the thread started, plus a [`Record`] below [`Record::LONG`]. For the others it is plus `LONG`,
        /// and the `Record` is the second.
        pub records: [u8; 4072],
    }

    /// The processes of one or more communicators. As many [`Run`]s as the key's number follow the cell.
    pub struct Members {
        /// The cell's identity.
        pub link: Link,
        /// How many of the runs are the process's own group. The rest are an intercommunicator's remote one.
        pub own_runs: u32,
    }

    /// World ranks at equal distances. A process outside `MPI_COMM_WORLD` has the largest rank that there is.
    #[derive(PartialEq, Eq, Hash)]
    pub struct Run {
        /// The first of them.
        pub first: u32,
        /// How many.
        pub count: u32,
        /// What to add to one, wrapping around, to get the next.
        pub step: u32,
    }
}

/// The kinds of record in a trace, and the numbers that each has.
///
/// - A *communicator* is two numbers: the offset of its [`Members`] in cells, and one that tells it from others with
///   the same members, and on which those agree.
/// - A *rank* is one of that communicator.
/// - A *request* is a number that the process uses once, or 0 for a blocking call.
/// - A *place* is two numbers, each 0 if unknown: a function's number plus one, and an address in the original file.
///
/// A call's `Send`, `Post` and `Collective` are written once it has succeeded, but took effect when it began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Record {
    /// The function's number.
    Enter,
    /// Nothing.
    Leave,
    /// A counter's number, and how much it has gone up by the time of the next `Enter` or `Leave`.
    Count,
    /// The communicator, the request, the peer's rank, the tag and the bytes.
    Send,
    /// The same, when the message has arrived.
    Receive,
    /// A receive that will complete later: the communicator, the request, and the peer's rank and the tag, each plus
    /// one or 0 for any.
    Post,
    /// The communicator, the request, the [`Operation`], how many came before it on the communicator, a value of
    /// [`root`], and the bytes sent and received.
    Collective,
    /// The request of a send or a collective operation that has ended.
    Complete,
    /// A request that was cancelled, was freed while active, or failed.
    Abandon,
    /// A call of MPI or OpenSHMEM is about to return: its place; a number for its return address and call path, above
    /// the bits of [`call`]; and the ticks up to now before, in and after the library.
    Call,
    /// A put or get of OpenSHMEM: the bits of [`one_sided`], the peer, the bytes and the remote address.
    OneSided,
    /// Memory of the operation before it: the bits of [`buffer`], the address, the span, and a digest or 0.
    Buffer,
    /// A watchpoint is set: its slot, the request that has just ended, [`Watched`], and the address.
    Watch,
    /// A slot, how many ticks ago its word was accessed, and the place that did so.
    Access,
    /// A slot, and [`Unwatched`].
    Unwatch,
    /// The place of the call that led to the `Access` or `Caller` before it.
    Caller,
    /// A slot, and the bits of [`scouted`]: what happens to its whole buffer between the open call and the next.
    Scouted,
    /// A slot, and 1 if the program uses a file or memory that other ranks may use too, between the open call and the
    /// next use of the buffer. With 0 it uses none up to the next call.
    Dealings,
    /// Polls that found nothing have been left out: for how many ticks they followed the last call, and how many of
    /// those were the program's own.
    Polls,
}

impl Record {
    /// In the order of their values.
    pub const ALL: &[Self] = {
        use Record::*;
        &[
            Enter, Leave, Count, Send, Receive, Post, Collective, Complete, Abandon, Call, OneSided, Buffer, Watch,
            Access, Unwatch, Caller, Scouted, Dealings, Polls,
        ]
    };
    /// The least kind that does not fit in a record's first number.
    pub const LONG: u64 = 3;
    /// The most that [`Self::numbers`] returns.
    pub const MOST_NUMBERS: usize = 8;

    /// How many numbers follow the time and the kind.
    pub const fn numbers(self) -> usize {
        match self {
            Self::Leave => 0,
            Self::Enter | Self::Complete | Self::Abandon => 1,
            Self::Count | Self::Unwatch | Self::Caller | Self::Scouted | Self::Dealings | Self::Polls => 2,
            Self::OneSided | Self::Buffer | Self::Watch | Self::Access => 4,
            Self::Post => 5,
            Self::Send | Self::Receive | Self::Call => 6,
            Self::Collective => 8,
        }
    }
}

/// How a [`Record::Collective`] names the root.
pub mod root {
    /// There is none, or it is another process on this side of an intercommunicator.
    pub const NONE: u64 = 0;
    /// It is this process, on an intercommunicator.
    pub const OWN: u64 = 1;
    /// To be added to its rank.
    pub const RANK: u64 = 2;
}

/// The bits in a [`Record::Call`].
pub mod call {
    /// Watchpoints were set.
    pub const WATCHED: u64 = 1;
    /// It filled in a status that the program does not ignore.
    pub const STATUS: u64 = 1 << 1;
    /// It also takes any source or any tag.
    pub const WILDCARD: u64 = 1 << 2;
    /// How many there are.
    pub const BITS: u32 = 3;
}

/// The bits in a [`Record::Scouted`].
pub mod scouted {
    /// The program or a system call is going to touch the buffer, and the slot now watches the first word of that.
    pub const TOUCHED: u64 = 1;
    /// Only system calls are sure to have been seen, as when other threads were at work.
    pub const GAPS: u64 = 1 << 1;
    /// A page that the buffer shares with busy data had to be left open.
    pub const BUSY_PAGES: u64 = 1 << 2;
    /// The scout ran out of time.
    pub const UNFINISHED: u64 = 1 << 3;
}

/// The bits in a [`Record::OneSided`].
pub mod one_sided {
    /// The data flows from the peer.
    pub const GET: u64 = 1;
    /// The call moves a block, and returns only when it is done with that.
    pub const BLOCKS: u64 = 1 << 1;
}

/// The bits in a [`Record::Buffer`].
pub mod buffer {
    /// The library fills it.
    pub const INCOMING: u64 = 1;
    /// Its datatype leaves out some bytes.
    pub const HOLES: u64 = 1 << 1;
    /// It lies on the thread's stack.
    pub const STACK: u64 = 1 << 2;
}

/// How many words a thread watches at once. Every processor has that many watchpoints.
pub const WATCH_SLOTS: usize = 4;

/// Which buffer a watched word lies in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    /// One that has been sent. Writes are seen.
    Sent,
    /// One that has been filled. Reads are seen too.
    Received,
    /// The one that the same call is expected to send next. Writes are seen.
    Upcoming,
}

impl Watched {
    /// In the order of their values.
    pub const ALL: &[Self] = &[Self::Sent, Self::Received, Self::Upcoming];
}

/// Why a word is no longer watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unwatched {
    /// It has had as many accesses as are logged.
    Spent,
    /// The open call sends it.
    Sent,
    /// The open call has the library fill it.
    Refilled,
    /// Another buffer needs the slot.
    Displaced,
    /// It has been watched for long enough.
    Expired,
    /// The program has given its memory back to the heap.
    Freed,
}

impl Unwatched {
    /// In the order of their values.
    pub const ALL: &[Self] = &[Self::Spent, Self::Sent, Self::Refilled, Self::Displaced, Self::Expired, Self::Freed];
}

macro_rules! operations {
    ($($operation:ident = $name:literal,)*) => {
        /// One of MPI's collective operations, whether blocking, nonblocking or persistent.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Operation {
            #[default]
            $(#[doc = concat!("`MPI_", $name, "`")] $operation,)*
        }

        impl Operation {
            /// In the order of their values.
            pub const ALL: &[Self] = &[$(Self::$operation,)*];

            /// The name of its blocking call, without `MPI_`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$operation => $name,)* }
            }
        }
    };
}

operations! {
    Barrier = "Barrier",
    Broadcast = "Bcast",
    Gather = "Gather",
    Gatherv = "Gatherv",
    Scatter = "Scatter",
    Scatterv = "Scatterv",
    Allgather = "Allgather",
    Allgatherv = "Allgatherv",
    Alltoall = "Alltoall",
    Alltoallv = "Alltoallv",
    Alltoallw = "Alltoallw",
    Allreduce = "Allreduce",
    Reduce = "Reduce",
    ReduceScatter = "Reduce_scatter",
    ReduceScatterBlock = "Reduce_scatter_block",
    Scan = "Scan",
    Exscan = "Exscan",
    NeighborAllgather = "Neighbor_allgather",
    NeighborAllgatherv = "Neighbor_allgatherv",
    NeighborAlltoall = "Neighbor_alltoall",
    NeighborAlltoallv = "Neighbor_alltoallv",
    NeighborAlltoallw = "Neighbor_alltoallw",
}

impl Operation {
    /// No member can finish it before all have begun it, as long as they send something.
    pub fn synchronises(self) -> bool {
        use Operation::*;
        matches!(self, Barrier | Allgather | Alltoall | Allreduce | ReduceScatterBlock)
    }
}
