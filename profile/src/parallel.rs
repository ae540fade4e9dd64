//! What a run recorded about its ranks' communication and memory.

use crate::FunctionId;

/// The point-to-point and one-sided messages whose data flowed from one world rank to another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The rank that the data came from.
    pub from: u32,
    /// The rank that it went to.
    pub to: u32,
    /// How many messages.
    pub count: u64,
    /// Their payload.
    pub bytes: u64,
    /// The messages by size, smallest first, with no empty class.
    pub sizes: Vec<SizeClass>,
}

/// The messages whose payload lies in one range: 0, 1, 2–3, 4–7 bytes and so on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SizeClass {
    /// The start of the range: zero or a power of two.
    pub least_bytes: u64,
    /// How many messages.
    pub count: u64,
}

/// The most memory that a process held at once. `None` is a figure that was not recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Memory {
    /// Resident bytes, as the kernel counts them.
    pub peak_rss_bytes: Option<u64>,
    /// Bytes from `malloc` and its relatives.
    pub heap_high_water_bytes: Option<u64>,
    /// Bytes in OpenSHMEM's symmetric heap.
    pub symmetric_high_water_bytes: Option<u64>,
}

/// The calls that one thread made of the function that `INSTR_STEP` names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Steps {
    /// An index into [`Profile::processes`](crate::Profile::processes).
    pub process: usize,
    /// The function.
    pub function: FunctionId,
    /// The wall time of each call that ended, in order.
    pub durations_ns: Vec<u64>,
}
