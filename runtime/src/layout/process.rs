//! A process's file in a profile: a [`Header`], then cells that refer to each other by file offset.
//!
//! The runtime records straight into a shared mapping of this file, so it is valid at every instant. A cell is
//! in use once its [`Link::owner`] is not zero. Times are in ticks of the process's clock.

use super::module::Traits;
use super::parallel::Usage;

/// The first bytes of the file.
pub const MAGIC: [u8; 8] = *b"instrprf";
/// The format's version.
pub const VERSION: u32 = 1;
/// Cells start at multiples of this.
pub const CELL_BYTES: u32 = 64;
/// The offset of the first cell.
pub const FIRST_CELL: u32 = 512;
/// The unit of [`Node::samples`] and [`Function::samples`].
pub const SAMPLE_UNIT_NS: u64 = 250_000;
/// What timing every call may cost a thread, as one part in this many of its time.
pub const BUDGET_PARTS: u64 = 100;
/// The same in a trace, where every timed call also takes room, which is better kept for a longer stretch of the run.
pub const TRACED_BUDGET_PARTS: u64 = 200;
/// What the first thread may spend beyond that, so that short runs are timed in full.
pub const ALLOWANCE_NS: u64 = 3_000_000;
/// The budget once the throttle is on, which leaves the rest for sampling. A trace's shrinks by the same factor.
pub const THROTTLED_BUDGET_PARTS: u64 = 200;
/// The first period of perf samples, in [`SAMPLE_UNIT_NS`].
pub const FIRST_PERIOD: u32 = 4;
/// A sample's interrupt costs 20 µs in a virtual machine, so a thread that has so many goes on at these periods.
pub const LATER_PERIODS: [(u32, u32); 2] = [(400, 16), (4000, 64)];
/// The unit of [`Thread::metered`].
pub const METERED_UNIT: u32 = 1024;

shared! {
    /// The start of the file.
    pub struct Header {
        /// [`MAGIC`].
        pub magic: [u8; 8],
        /// [`VERSION`].
        pub version: u32,
        /// The process id.
        pub pid: u32,
        /// The launcher's rank plus one, or 0.
        pub rank_plus_one: u32,
        /// The bits of [`gap`].
        pub gaps: u32,
        /// The error that stopped the file from growing.
        pub write_error: u32,
        /// How long the file should be.
        pub file_bytes: u32,
        /// When the process started, as `/proc/<pid>/stat` gives it, which tells it from a later one with its id.
        pub kernel_start_time: u64,
        /// When recording started, in nanoseconds since 1970.
        pub started_ns: u64,
        /// The same moment in ticks.
        pub started: u64,
        /// When the process finished, or 0.
        pub ended: u64,
        /// Nanoseconds in 2³² ticks.
        pub tick_scale: u64,
        /// What one timed probe costs. It has been subtracted from all times.
        pub probe_ticks: u64,
        /// The host's name, padded with zeros.
        pub host: [u8; 72],
        /// The program's file name, padded with zeros.
        pub program: [u8; 256],
        /// What it recorded besides calls and times.
        pub usage: Usage,
        /// 0 while the whole file is mapped. Otherwise some of it is a copy, and this is when the next one is due.
        pub snapshot_due: u64,
        /// How the machine treated it.
        pub conditions: Conditions,
        /// A count of the processor's clock is 2 to this power ticks.
        pub count_shift: u64,
    }

    /// A time in whole counts of the processor's clock, as a probe reads it.
    pub struct Reading(pub u64);

    /// How many more of a function's calls a thread leaves untimed. It holds minus that number, and each call adds one:
    /// a probe then needs only the sign, and fresh memory times every call.
    pub struct Countdown(i32);

    /// Zeros where the kernel does not say, and in the first four until the process finishes.
    pub struct Conditions {
        /// How long its first thread ran.
        pub running_ns: u64,
        /// How long that thread waited for a processor.
        pub queued_ns: u64,
        /// What the host's processor packages used meanwhile, in microjoules.
        pub energy_uj: u64,
        /// The value at which a package's counter wraps.
        pub energy_range_uj: u64,
        /// The wall time between calls of MPI or OpenSHMEM, to the nearest tick of the kernel.
        pub work_ns: u64,
        /// For how much of that the calling thread ran.
        pub running_work_ns: u64,
        /// The ticks that a fixed loop took on that thread's core: the mean of many trials, and the least.
        pub yardstick_ticks: [u32; 2],
    }

    /// The start of every cell.
    pub struct Link {
        /// A [`Kind`] in the top byte, and below it a number that the kind explains.
        pub key: u32,
        /// The cell that this one belongs to, or 1 for one that belongs to the process.
        pub owner: u32,
        /// The runtime's hash chain.
        pub next: u32,
    }

    /// A rewritten program or library. Its key is the process-wide number of its first function.
    pub struct Module {
        /// The cell's identity.
        pub link: Link,
        /// How many function numbers it takes.
        pub functions: u32,
        /// The id that names its catalog.
        pub id: u64,
    }

    /// A thread.
    pub struct Thread {
        /// The cell's identity.
        pub link: Link,
        /// The node that it has been in since its last timed probe. Probes may overwrite [`Link::next`] with it.
        pub current: u32,
        /// When it first ran a probe.
        pub started: u64,
        /// When it last ran a timed probe.
        pub last: Reading,
        /// Its own clock at that moment: the ticks since `started`, less the cost of measuring.
        pub clock: i64,
        /// The kernel's thread id.
        pub tid: u32,
        /// One of [`sampling`].
        pub sampling: u32,
        /// Not zero if it was still there when the process finished.
        pub outlived: u32,
        /// What a sample usually weighs, in [`SAMPLE_UNIT_NS`].
        pub sample_weight: u32,
        /// The time sampled in entry probes, likewise.
        pub samples_in_probes: u32,
        /// The calls whose bytes were counted, in [`METERED_UNIT`]s.
        pub metered: u32,
    }

    /// A call of the key's function from the owner, which is a node or, for a root, a thread.
    pub struct Node {
        /// The cell's identity.
        pub link: Link,
        /// The node that gets the time and the callees: this one or, in a recursion, an ancestor.
        pub target: u32,
        /// The thread's [`Function`] cell for the same function.
        pub function: u32,
        /// The least distance on the stack at which the runtime has seen the owner make this call itself.
        pub least_distance: u32,
        /// How much greater that distance has been. The lowest bit is the runtime's.
        pub distance_spread: u32,
        /// Time sampled here, in [`SAMPLE_UNIT_NS`].
        pub samples: u32,
        /// Timed calls.
        pub calls: u64,
        /// Time as the innermost timed call. Samples share it out between this node and its [`Kind::Sample`]s.
        pub ticks: i64,
        /// More such time, which samples say nothing about: before sampling began, or blocked.
        pub settled_ticks: i64,
        /// Untimed calls that the timed ones here stand for.
        pub represented_calls: u64,
    }

    /// One thread's totals for the key's function. The owner is the thread. It takes two cells.
    pub struct Function {
        /// The cell's identity.
        pub link: Link,
        /// Timed calls left before the throttle looks at the function again.
        pub until_review: i32,
        /// Not zero while a timed call is open.
        pub opener: u32,
        /// Probes may overwrite it, to store the fields around it at once.
        pub padding: u32,
        /// The thread's clock when the outermost open call began.
        pub opened_at: i64,
        /// Time in outermost timed calls that have ended.
        pub inclusive: i64,
        /// Twice the sum of all that was put in the function's countdown, plus one while the countdown changes.
        /// The untimed calls are that sum less what the countdown still holds.
        pub credit: u64,
        /// Time sampled in or under its untimed calls, outside timed ones, in [`SAMPLE_UNIT_NS`].
        pub samples: u32,
        /// The offset of its [`Countdown`]; 0 until it is first throttled.
        pub countdown: u32,
        /// Not zero if a call left for unmeasured code whose return could not be seen.
        pub cut_short: u32,
        /// Unused.
        pub reserved: u32,
        /// The runtime's working state. Readers use only `skipped` and `last_node`.
        pub review: Review,
    }

    /// What the throttle and the sampler remember about a function.
    pub struct Review {
        /// The thread's clock at the last review.
        pub clock: i64,
        /// Calls up to the last review.
        pub calls: u64,
        /// What `until_review` was set to.
        pub timed: u32,
        /// What the countdown was given.
        pub skipped: u32,
        /// The thread's previous [`Function`] cell.
        pub previous: u32,
        /// While it is timed for the sake of a call that must be: 1, or one more than the tier that it serves.
        pub tier: u32,
        /// The function's traits.
        pub traits: Traits,
        /// The node of its last timed call.
        pub last_node: u32,
        /// Its share of the recent time, in thousandths.
        pub load: u32,
        /// For an import, the thread's previous [`Function`] cell for one.
        pub previous_import: u32,
        /// How many of its calls since the last review have led to a walk of the stack that might have been saved.
        pub slow_calls: u32,
        /// The cell of the last import that it was seen to reach by a jump, its own or a callee's; or 0.
        pub jumped_import: u32,
    }

    /// Announces a page of countdowns, which holds no cells. The owner is the thread.
    pub struct Page {
        /// The cell's identity.
        pub link: Link,
        /// The page's offset, which is greater than this cell's.
        pub start: u32,
        /// Its length.
        pub bytes: u32,
    }
}

const _: () = assert!(size_of::<Header>() <= FIRST_CELL as usize && size_of::<Node>() == CELL_BYTES as usize);

/// What a cell is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A [`Node`] for timed calls. It is zero so that a probe can use a function's number as the key.
    Call,
    /// A [`Node`] for untimed calls that samples found under the nearest ancestor of another kind.
    Sample,
    /// The [`Node`] outside all measured functions.
    Root,
    /// The [`Node`] that owns the calls for whose paths there was no room.
    Overflow,
    /// A [`Function`].
    Function,
    /// A [`Thread`].
    Thread,
    /// A [`Module`].
    Module,
    /// A [`Page`].
    Page,
    /// A [`Count`](super::counters::Count).
    Count,
    /// A bare [`Link`]. As many bytes of [`EventLine`](super::counters::EventLine)s as its number follow the cell.
    Events,
    /// A [`Tally`](super::parallel::Tally).
    Tally,
    /// A [`Traffic`](super::parallel::Traffic).
    Traffic,
    /// A [`TraceBlock`](super::trace::TraceBlock).
    Trace,
    /// A [`Members`](super::trace::Members).
    Members,
}

impl Kind {
    /// The key of a cell of this kind.
    pub const fn key(self, number: u32) -> u32 {
        (self as u32) << 24 | number
    }
}

impl Reading {
    /// In ticks, given [`Header::count_shift`].
    pub const fn ticks(self, count_shift: u32) -> u64 {
        self.0.wrapping_shl(count_shift)
    }
}

impl Countdown {
    /// It is below zero from the probe of a timed call until the hook gives that call back.
    pub const fn left(self) -> i32 {
        self.0.wrapping_neg()
    }

    /// Lets so many more calls pass, or fewer.
    pub const fn add(&mut self, calls: i32) {
        self.0 -= calls;
    }
}

impl Link {
    /// The owner of cells that belong to the process.
    pub const PROCESS: u32 = 1;

    /// The kind in the key.
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        [Call, Sample, Root, Overflow, Function, Thread, Module, Page, Count, Events, Tally, Traffic, Trace, Members]
            .get(self.key as usize >> 24)
            .copied()
    }

    /// The number in the key.
    pub const fn number(&self) -> u32 {
        self.key & 0xff_ffff
    }
}

/// The bits of [`Header::gaps`].
pub mod gap {
    /// The file could not grow, and what came later was kept in memory only.
    pub const FILE_FULL: u32 = 1;
    /// There was no memory or address space for a thread or a cell.
    pub const NO_MEMORY: u32 = 1 << 1;
    /// A module would have taken the process past [`MAX_FUNCTIONS`](crate::layout::module::MAX_FUNCTIONS).
    pub const TOO_MANY_FUNCTIONS: u32 = 1 << 2;
    /// `INSTR_FILTER` could not be applied.
    pub const FILTER_IGNORED: u32 = 1 << 3;
    /// A page of countdowns could not be put in the file, so a thread went on without the throttle.
    pub const UNTHROTTLED: u32 = 1 << 16;
    /// A forked child has no file.
    pub const CHILD_MISSING: u32 = 1 << 17;
    /// The program installed a seccomp filter, and the runtime made no system call from then on.
    pub const SANDBOXED: u32 = 1 << 18;
    /// The program forbade itself the processor's clock, and recording stopped.
    pub const NO_CLOCK: u32 = 1 << 19;
}

/// The values of [`Thread::sampling`].
pub mod sampling {
    /// No call has been left untimed.
    pub const NONE: u32 = 0;
    /// A perf event samples the stack.
    pub const PERF: u32 = 1;
    /// Probes sample the stack when they see that the kernel's coarse clock has ticked.
    pub const TICK: u32 = 2;
}

#[cfg(test)]
mod tests {
    use core::mem::offset_of;

    use super::*;

    /// Stored profiles must keep opening. If this fails, raise [`VERSION`] and keep a reader for the old layout.
    #[test]
    fn version_1_keeps_its_layout() {
        assert_eq!(VERSION, 1);
        let sizes = [size_of::<Header>(), size_of::<Module>(), size_of::<Thread>(), size_of::<Function>()];
        assert_eq!(sizes, [512, 24, 64, 120]);
        assert_eq!(
            [offset_of!(Header, tick_scale), offset_of!(Header, host), offset_of!(Header, usage)],
            [64, 80, 408]
        );
        assert_eq!([offset_of!(Node, samples), offset_of!(Node, calls), offset_of!(Node, ticks)], [28, 32, 40]);
        assert_eq!([offset_of!(Function, inclusive), offset_of!(Function, countdown)], [32, 52]);
        assert_eq!([Kind::Sample, Kind::Function, Kind::Page, Kind::Trace].map(|kind| kind as u8), [1, 4, 7, 12]);
    }
}
