//! What a trace says about the program's side of communication: where it calls, and which memory it lends.

pub use instr_runtime::layout::trace::{Unwatched, WATCH_SLOTS, Watched};

use crate::FunctionId;

/// A place in the program's code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// The measured function that holds it, or else the nearest that called that code.
    pub function: Option<FunctionId>,
    /// In the instruction, as the function's original file has it. A tail call has none, nor has another module's code.
    pub address: Option<u64>,
}

/// A call of MPI or OpenSHMEM. Its three times follow each other, and end at the event's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Call {
    /// Where the program made it.
    pub site: Site,
    /// The same for the thread's calls that have one return address and one call path.
    pub context: u32,
    /// Watchpoints were set while it ran.
    pub is_watched: bool,
    /// It filled in a status that the program does not ignore.
    pub gives_status: bool,
    /// It did so for a receive of its own from any source or with any tag.
    pub has_wildcard: bool,
    /// What recording took before the library began.
    pub before_ns: u64,
    /// What the library took.
    pub library_ns: u64,
    /// What recording took after that.
    pub after_ns: u64,
}

/// One of OpenSHMEM's puts or gets, of one element or a contiguous block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OneSided {
    /// The data flows from the peer.
    pub is_get: bool,
    /// The call moves a block, and returns only when it is done with that.
    pub blocks: bool,
    /// The other PE.
    pub peer: u32,
    /// The payload.
    pub bytes: u64,
    /// Where it lies on the peer, as a symmetric address.
    pub remote_address: u64,
}

/// Memory that the library reads or fills.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Buffer {
    /// The library fills it.
    pub is_incoming: bool,
    /// Its datatype leaves out bytes between the first and the last.
    pub has_holes: bool,
    /// It is a local variable.
    pub is_on_stack: bool,
    /// Its first byte.
    pub address: u64,
    /// From there to its last.
    pub span: u64,
    /// A hash of a contiguous payload that is sent. Of large ones, only each call site's first have one.
    pub digest: Option<u32>,
}

impl Buffer {
    /// Whether an address lies in its span.
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.span
    }
}

/// Which accesses to a buffer a copy of the process that ran ahead was sure to see, the best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    /// All.
    Whole,
    /// All but later ones in a page that the buffer shares with busy data.
    QuietPages,
    /// Those before it ran out of time.
    Beginning,
    /// Those of system calls.
    SystemCalls,
}
