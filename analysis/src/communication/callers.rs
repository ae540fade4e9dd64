//! Chooses, among an access and the calls that led to it, the one next to which a start or a wait belongs.
//!
//! That is the outermost with no work between it and the access. So a helper that only reads the buffer is passed
//! over for its caller, and a function that works first and reads afterwards is not.

use std::ops::Range;

use instr_profile::{FunctionId, Site};

use super::history::{Spot, Touch};
use super::pace::LEAST_WORK_NS;

/// A function has work of its own beside an access if that is one part in so many of the stretch.
const PARTS_OF_A_STRETCH: u64 = 8;

/// One thread's timed calls since it last communicated.
#[derive(Default)]
pub struct Callers {
    open: Vec<(FunctionId, u64)>,
    /// Those that have returned, unless they were too short for work.
    closed: Vec<(FunctionId, Range<u64>)>,
    resumed_ns: u64,
}

impl Callers {
    pub fn enter(&mut self, function: FunctionId, time_ns: u64) {
        self.open.push((function, time_ns));
    }

    pub fn leave(&mut self, time_ns: u64) {
        let call = self.open.pop().filter(|&(_, entered_ns)| time_ns.saturating_sub(entered_ns) >= LEAST_WORK_NS);
        self.closed.extend(call.map(|(function, entered_ns)| (function, entered_ns..time_ns)));
    }

    /// A call of MPI returns.
    pub fn resume(&mut self, time_ns: u64) {
        self.closed.clear();
        self.resumed_ns = time_ns;
    }

    /// Moves a touch's spots out to the next caller, where they are to. The stretch has ended by `now_ns`.
    pub fn offer(&self, touch: &mut Touch, caller: Site, now_ns: u64) {
        let (time_ns, stretch) = (touch.time_ns, self.resumed_ns..now_ns);
        let calls_of = |function: Option<FunctionId>| {
            let open = self.open.iter().map(|&(function, entered_ns)| (function, entered_ns..u64::MAX));
            let calls = self.closed.iter().cloned().chain(open);
            calls.filter(move |(it, call)| Some(*it) == function && call.contains(&time_ns)).map(|(_, call)| call)
        };
        let least_ns = |part: u64| (part / PARTS_OF_A_STRETCH).max(LEAST_WORK_NS);
        let works_before = |call: Range<u64>| {
            call.start < stretch.start || time_ns - call.start >= least_ns(time_ns.saturating_sub(stretch.start))
        };
        let works_after = |call: Range<u64>| call.end - time_ns >= least_ns(stretch.end.saturating_sub(time_ns));
        let outer = |inner: Spot| Spot { site: caller, callee: inner.site.function };
        if !calls_of(touch.before.site.function).any(works_before) {
            touch.before = outer(touch.before);
        }
        if !calls_of(touch.after.site.function).any(works_after) {
            touch.after = outer(touch.after);
        }
    }
}
