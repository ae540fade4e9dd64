//! What a run recorded, with no trace of how it was recorded.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Amounts, Conditions, Group, Memory, Metric, Steps, Timeline, Traffic};

/// One launch of a measured program.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The run's folder.
    pub folder: PathBuf,
    /// Every function that any thread called, indexed by [`FunctionId`].
    pub functions: Vec<Function>,
    /// What was to be counted besides calls and time, indexed by [`MetricId`](crate::MetricId).
    pub metrics: Vec<Metric>,
    /// Ordered by rank, host and start time.
    pub processes: Vec<Process>,
    /// One entry for each pair of world ranks with a message, ordered by sender and receiver.
    pub messages: Vec<Traffic>,
    /// In the order of processes, one for each thread that called the function that `INSTR_STEP` names.
    pub steps: Vec<Steps>,
    /// One for each thread of a traced run, in order. Otherwise empty.
    pub timelines: Vec<Timeline>,
    /// The timelines also say when message buffers were used.
    pub has_dependences: bool,
    /// The members of a traced run's communicators. The first is the world.
    pub groups: Vec<Group>,
    /// What is missing from the whole run and why, one sentence each.
    pub gaps: Vec<String>,
}

/// An index into [`Profile::functions`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub usize);

/// A measured function or import. Imports of one symbol by several modules are one function.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Function {
    /// The demangled name, or `module+0xaddress` for a function that has no symbol.
    pub name: String,
    /// The ELF symbol, without a version.
    pub symbol: Option<String>,
    /// The file name of the program or library that holds the function; for an import, the one that provides it.
    pub module: String,
    /// The address in the original file; `None` for an import.
    pub address: Option<u64>,
    /// The source file, where the module has debug information.
    pub file: Option<String>,
    /// The line in `file`.
    pub line: Option<u32>,
    /// The entry had no room for a patch, so calls through pointers are missing from the count.
    pub calls_are_lower_bound: bool,
    /// The file that `address` refers to; `None` for an import.
    pub origin: Option<Arc<Origin>>,
}

impl Function {
    /// Whether it is the main program, in C or in Fortran.
    pub fn is_main(&self) -> bool {
        self.name == "main" || self.symbol.as_deref() == Some("MAIN__")
    }
}

/// A file that was rewritten, as it was at that time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Where it was.
    pub path: PathBuf,
    /// The debug file that was named for it.
    pub debug_file: Option<PathBuf>,
    /// A hash of its code.
    pub code_hash: u64,
}

/// How far a process got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It called `exit`, `_exit` or `exec`.
    Finished,
    /// It is running on this machine now.
    Running,
    /// It was killed, or runs on another machine. Its times end at each thread's last probe.
    Unfinished,
}

/// One process of a run. After `exec`, a measured program is a new process with the same `pid`.
#[derive(Debug, Clone)]
pub struct Process {
    /// The process id on `host`.
    pub pid: u32,
    /// The rank that the launcher gave it.
    pub rank: Option<u32>,
    /// The host's name.
    pub host: String,
    /// The file name of the program.
    pub program: String,
    /// How far it got.
    pub ending: Ending,
    /// When recording started, in nanoseconds since 1970 on its host.
    pub started_ns: u64,
    /// From the start of recording to the last thing recorded.
    pub wall_ns: u64,
    /// The most memory that it held.
    pub memory: Memory,
    /// How the machine treated it.
    pub conditions: Conditions,
    /// The threads that ran measured code, in the order in which they first did.
    pub threads: Vec<Thread>,
    /// What is missing from this process and why, one sentence each.
    pub gaps: Vec<String>,
}

/// How the time of calls that were counted but not timed was placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Every call was timed.
    AllTimed,
    /// By samples of the stack.
    Sampled,
    /// By samples at the ticks of the kernel's coarse clock, because the system denied perf events.
    Ticked,
}

/// One thread's measurements.
#[derive(Debug, Clone)]
pub struct Thread {
    /// The kernel's thread id.
    pub tid: u32,
    /// Time in measured functions: the sum of their self times.
    pub time_ns: u64,
    /// An estimate of the time that measuring added.
    pub overhead_ns: u64,
    /// About how many of its calls had their bytes counted, which no filter prevents.
    pub metered_calls: u64,
    /// How untimed calls got their time.
    pub placement: Placement,
    /// One entry for each function that the thread ran. Calls are exact.
    pub functions: Vec<FunctionCost>,
    /// The call tree. A parent comes before its children, and no function is on one path twice.
    pub paths: Vec<CallPath>,
}

/// What one thread spent in one function.
#[derive(Debug, Clone)]
pub struct FunctionCost {
    /// The function.
    pub function: FunctionId,
    /// Calls and times. Inclusive time counts only the outermost call of a recursion.
    pub cost: Cost,
    /// Its amounts of [`Profile::metrics`].
    pub amounts: Amounts,
    /// How many of the calls were timed.
    pub timed_calls: u64,
    /// This function's part of [`Thread::overhead_ns`].
    pub overhead_ns: u64,
}

/// A node of a thread's call tree.
#[derive(Debug, Clone, Default)]
pub struct CallPath {
    /// An index into [`Thread::paths`]; `None` for a root.
    pub parent: Option<usize>,
    /// The last function of the path; `None` for the root that gathers paths past the tree's size limit.
    pub function: Option<FunctionId>,
    /// Calls and times. Inclusive time is the sum of the self times in the subtree.
    pub cost: Cost,
    /// Its amounts of [`Profile::metrics`].
    pub amounts: Amounts,
}

/// Calls and times, net of the cost of measuring.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    /// Entries, tail calls included.
    pub calls: u64,
    /// Time in the function and all that it called.
    pub inclusive_ns: u64,
    /// Time in the function and its unmeasured callees.
    pub self_ns: u64,
    /// The times, and for a path the calls too, rest on samples.
    pub estimated: bool,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.inclusive_ns = self.inclusive_ns.saturating_add(other.inclusive_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.estimated = self.estimated || other.estimated;
    }
}
