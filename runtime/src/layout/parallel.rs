//! The cells that hold messages and bytes.

use super::process::Link;

shared! {
    /// What a process recorded besides calls and times. It is part of the file's header.
    pub struct Usage {
        /// The bits of [`watching`].
        pub watching: u32,
        /// The bits of [`missed`].
        pub missed: u32,
        /// The peak of resident memory. Until the process finishes it is a recent value, or 0.
        pub peak_rss: u64,
        /// The most bytes that `malloc` had handed out at once.
        pub heap_peak: u64,
        /// The same for OpenSHMEM's symmetric heap.
        pub symmetric_peak: u64,
    }

    /// Quantities of the node that owns it. The key's number is the group, as in [`Quantity::place`] and
    /// [`Certainty::group`].
    pub struct Tally {
        /// The cell's identity.
        pub link: Link,
        /// Zero.
        pub reserved: u32,
        /// The group's values.
        pub values: [u64; Tally::VALUES],
    }

    /// The messages of one size class that one thread caused between two world ranks.
    /// The link only makes it unique in the thread.
    pub struct Traffic {
        /// The cell's identity.
        pub link: Link,
        /// The rank that the data came from.
        pub from: u32,
        /// The rank that it went to.
        pub to: u32,
        /// The number of bits in each message's size.
        pub size_class: u32,
        /// How many messages.
        pub count: u64,
        /// Their payload.
        pub bytes: u64,
    }
}

impl Tally {
    /// How many values fit in a cell.
    pub const VALUES: usize = 6;
}

/// What is added up for each call path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    /// Point-to-point and one-sided messages whose data left the rank.
    MessagesSent,
    /// Their payload.
    BytesSent,
    /// Those whose data came to it.
    MessagesReceived,
    /// Their payload.
    BytesReceived,
    /// What the rank contributed to collective operations.
    CollectiveBytes,
    /// Taken from the symmetric heap.
    SymmetricBytes,
    /// Taken from the heap.
    BytesAllocated,
    /// Given back to it.
    BytesFreed,
    /// Read from files, pipes and sockets.
    BytesRead,
    /// Written to them.
    BytesWritten,
}

impl Quantity {
    /// The group of its [`Tally`], and its index there.
    pub const fn place(self) -> (u32, usize) {
        ((self as usize / Tally::VALUES) as u32, self as usize % Tally::VALUES)
    }
}

/// How sure it is that bytes of the heap or of I/O belong to the node that has them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// They do.
    Known,
    /// They may belong to untimed calls under it.
    Waiting,
    /// They were waiting, and the last of them was found to belong here.
    Sampled,
}

impl Certainty {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Known, Self::Waiting, Self::Sampled];

    /// The number in the key of the [`Tally`] that has this part of a group.
    pub const fn group(self, group: u32) -> u32 {
        group | (self as u32) << 8
    }
}

/// The bits of [`Usage::watching`].
pub mod watching {
    /// The calls of an MPI library whose handles are understood.
    pub const MPI: u32 = 1;
    /// The calls of an OpenSHMEM library.
    pub const SHMEM: u32 = 1 << 1;
    /// `malloc` and its relatives.
    pub const HEAP: u32 = 1 << 2;
    /// `read`, `write` and their relatives.
    pub const IO: u32 = 1 << 3;
    /// Every timed call's start and end, and every message.
    pub const TRACE: u32 = 1 << 4;
    /// The start and end of each call of the function that `INSTR_STEP` names.
    pub const STEPS: u32 = 1 << 5;
    /// Only what runs under the functions that `INSTR_UNDER` names.
    pub const UNDER: u32 = 1 << 6;
    /// Only what runs during `INSTR_WINDOW`.
    pub const WINDOW: u32 = 1 << 7;
    /// When message buffers are used, by watchpoints.
    pub const DEPENDENCES: u32 = 1 << 8;
}

/// The bits of [`Usage::missed`].
pub mod missed {
    /// A peer was outside `MPI_COMM_WORLD`, or there was no such communicator.
    pub const OUTSIDE_WORLD: u32 = 1;
    /// The system refused to redirect a library's calls.
    pub const NOT_REDIRECTED: u32 = 1 << 1;
    /// `INSTR_TRACE=deps` could not have hardware watchpoints.
    pub const NO_WATCHPOINTS: u32 = 1 << 2;
    /// The library did not say what `MPI_Isendrecv` received.
    pub const EXCHANGE_STATUS: u32 = 1 << 3;
}

/// The number in the key of a [`Thread`](super::process::Thread) cell that holds the time outside `INSTR_WINDOW`.
pub const OUTSIDE_WINDOW: u32 = 1;
