//! Chooses, among an access and the calls that led to it, the one next to which a start or a wait belongs.
//!
//! That is the outermost with no work between it and the access. So a helper that only reads the buffer is passed
//! over for its caller, and a function that works first and reads afterwards is not. An access in an OpenMP
//! region counts as the whole region's.

use std::ops::Range;

use instr_profile::{Function, FunctionId, Site};
use rustc_hash::FxHashSet;

use super::history::{Spot, Touch};
use super::pace::LEAST_WORK_NS;

/// A function has work of its own beside an access if that is one part in so many of the stretch.
const PARTS_OF_A_STRETCH: u64 = 8;

/// What a function is to OpenMP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// The program's, so it may be a region's.
    Own,
    /// It runs a region.
    Opener,
    Import,
}

impl Code {
    pub fn of(function: &Function) -> Self {
        match function.address {
            _ if function.opens_region() => Self::Opener,
            Some(_) => Self::Own,
            None => Self::Import,
        }
    }
}

/// One thread's timed calls since it last communicated.
#[derive(Default)]
pub struct Callers {
    open: Vec<(FunctionId, u64)>,
    /// Those that have returned, unless they were too short for work.
    closed: Vec<(FunctionId, Range<u64>)>,
    /// The outermost OpenMP regions. The last may still be open.
    regions: Vec<Region>,
    /// The functions that have ever been seen to be the code of one.
    outlined: FxHashSet<FunctionId>,
    resumed_ns: u64,
}

struct Region {
    /// How many calls were open as it began.
    depth: usize,
    span_ns: Range<u64>,
    opener: Spot,
    /// Unless that call of it was not timed.
    code: Option<FunctionId>,
}

impl Region {
    fn touch(&self, time_ns: u64, code: Option<FunctionId>) -> Touch {
        let Range { start: earliest_ns, end: latest_ns } = self.span_ns;
        let in_code = Spot { site: Site { function: code, address: None }, callee: None, ..self.opener };
        let spot = if code.is_some() { in_code } else { self.opener };
        Touch { time_ns, earliest_ns, latest_ns, before: spot, after: spot }
    }
}

impl Callers {
    fn open_region(&mut self) -> Option<&mut Region> {
        self.regions.last_mut().filter(|region| region.span_ns.end == u64::MAX)
    }

    pub fn enter(&mut self, function: FunctionId, kind: Code, time_ns: u64) {
        let (depth, caller) = (self.open.len(), self.open.last().map(|&(caller, _)| caller));
        let (site, earlier_regions) = (Site { function: caller, address: None }, self.regions.len() as u32);
        let opener = Spot { site, callee: Some(function), earlier_regions };
        match self.open_region() {
            Some(region) if depth == region.depth + 1 && region.code.is_none() && kind == Code::Own => {
                region.code = Some(function);
                self.outlined.insert(function);
            }
            None if kind == Code::Opener => {
                self.regions.push(Region { depth, span_ns: time_ns..u64::MAX, opener, code: None })
            }
            _ => {}
        }
        self.open.push((function, time_ns));
    }

    pub fn leave(&mut self, time_ns: u64) {
        let call = self.open.pop().filter(|&(_, entered_ns)| time_ns.saturating_sub(entered_ns) >= LEAST_WORK_NS);
        self.closed.extend(call.map(|(function, entered_ns)| (function, entered_ns..time_ns)));
        let depth = self.open.len();
        if let Some(region) = self.open_region().filter(|region| region.depth == depth) {
            region.span_ns.end = time_ns;
        }
    }

    /// A call of MPI returns.
    pub fn resume(&mut self, time_ns: u64) {
        self.closed.clear();
        self.regions.clear();
        self.resumed_ns = time_ns;
    }

    /// An access by any thread since then.
    pub fn touch(&self, site: Site, time_ns: u64) -> Touch {
        let spot = Spot::new(site, None);
        let touch = Touch { time_ns, earliest_ns: time_ns, latest_ns: time_ns, before: spot, after: spot };
        let by_time =
            || self.regions.iter().find(|it| it.span_ns.contains(&time_ns)).map(|it| it.touch(time_ns, it.code));
        self.touch_in_region(site, time_ns).or_else(by_time).unwrap_or(touch)
    }

    /// If the site lies in a region's own code, it is in the nearest run of that. An access's time may be a little off.
    fn touch_in_region(&self, site: Site, time_ns: u64) -> Option<Touch> {
        let code = site.function.filter(|function| self.outlined.contains(function))?;
        let runs = self.regions.iter().filter(|it| it.code.is_none_or(|other| other == code));
        let distance = |it: &&Region| it.span_ns.start.saturating_sub(time_ns) + time_ns.saturating_sub(it.span_ns.end);
        Some(runs.min_by_key(distance)?.touch(time_ns, Some(code)))
    }

    /// Moves a touch's spots out to the next caller, where they are to. The stretch has ended by `now_ns`.
    pub fn offer(&self, touch: &mut Touch, caller: Site, now_ns: u64) {
        *touch = self.touch_in_region(caller, touch.time_ns).unwrap_or(*touch);
        if touch.earliest_ns < touch.latest_ns {
            return;
        }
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
        let outer = |inner: Spot| Spot::new(caller, inner.site.function);
        if !calls_of(touch.before.site.function).any(works_before) {
            touch.before = outer(touch.before);
        }
        if !calls_of(touch.after.site.function).any(works_after) {
            touch.after = outer(touch.after);
        }
    }
}
