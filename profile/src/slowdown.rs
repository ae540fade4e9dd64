//! Estimates how much measuring slowed a run down, and how much it would with a filter.
//!
//! The runtime clocks its own work, and the reader adds the cost of counting. The constants here are for what neither
//! sees. They are fitted to eight programs with four filters each; `bench/run score` checks them.

use instr_runtime::layout::process::{
    ALLOWANCE_NS, BUDGET_PARTS, FIRST_PERIOD, LATER_PERIODS, SAMPLE_UNIT_NS, THROTTLED_BUDGET_PARTS,
    TRACED_BUDGET_PARTS,
};

use crate::{FunctionCost, FunctionId, Part, Placement, Thread, Totals};

/// The interrupts of sampling, as a fraction of a thread's time: up to the point at which its rate last falls, and
/// after.
const SAMPLING: [f64; 2] = [0.015, 0.004];
const SAMPLING_SLOWS_NS: u64 = {
    let [(first_samples, second_period), (all_samples, _)] = LATER_PERIODS;
    (first_samples * FIRST_PERIOD + (all_samples - first_samples) * second_period) as u64 * SAMPLE_UNIT_NS
};
const TIMED_CALL_NS: f64 = 20.0;
const TRACED_CALL_NS: f64 = 70.0;
/// What each function spends in the slow path while its paths are new.
const FIRST_CALLS_NS: f64 = 4_000.0;
/// Calls come in bursts, so the throttle starts long before the whole run's budget is spent.
const BURSTS: u64 = 4;
/// What a function's copy costs in page faults and cache misses.
const COPY_NS: f64 = 8_000.0;
/// A call from a filtered function reaches the callee's copy by a jump from its original.
const DETOUR_NS: f64 = 2.0;
const METERED_CALL_NS: f64 = 8.0;

impl Totals<'_> {
    /// An estimate of the wall time that measuring added, as a fraction of the unmeasured run's.
    pub fn slowdown(&self) -> f64 {
        self.slowdown_without(|_| false)
    }

    /// What [`Self::slowdown`] would be had the `excluded` functions not been measured.
    pub fn slowdown_without(&self, excluded: impl Fn(FunctionId) -> bool) -> f64 {
        self.slowdown_by(|thread| self.added_ns(thread, &excluded) + meters_ns(thread))
    }

    /// The part of it that comes from counting the bytes of the heap and of I/O.
    pub fn slowdown_by_meters(&self) -> f64 {
        self.slowdown_by(meters_ns)
    }

    fn slowdown_by(&self, cost_ns: impl Fn(&Thread) -> f64) -> f64 {
        let (mut added_ns, mut unmeasured_ns) = (0.0, 0.0);
        for part in &self.parts {
            let longest_thread_ns = part.threads.iter().map(|thread| thread.time_ns).max().unwrap_or(0);
            let net_wall_ns = part.process.wall_ns as f64 - part.delay_ns(|thread| thread.overhead_ns as f64);
            let with_meters_ns = net_wall_ns.max(longest_thread_ns as f64);
            added_ns += part.delay_ns(&cost_ns);
            // A meter's cost is an average, and may be too high for these calls.
            unmeasured_ns += (with_meters_ns - part.delay_ns(meters_ns)).max(with_meters_ns / 2.0);
        }
        if unmeasured_ns > 0.0 { added_ns / unmeasured_ns } else { 0.0 }
    }

    fn added_ns(&self, thread: &Thread, excluded: &impl Fn(FunctionId) -> bool) -> f64 {
        let kept = || thread.functions.iter().filter(|entry| !excluded(entry.function));
        let probes_ns: f64 = kept().map(|entry| entry.overhead_ns as f64).sum();
        if thread.placement == Placement::AllTimed {
            return probes_ns;
        }
        // An import is measured where it is called.
        let (mut detours, mut unseen_calls) = (0.0, 0.0);
        for path in &thread.paths {
            let caller = path.parent.and_then(|parent| thread.paths[parent].function);
            if let Some(callee) = path.function.filter(|&callee| caller.is_some_and(excluded) && !excluded(callee)) {
                let is_import = self.profile.functions[callee.0].address.is_none();
                *(if is_import { &mut unseen_calls } else { &mut detours }) += path.cost.calls as f64;
            }
        }
        let calls = kept().map(|entry| entry.cost.calls as f64).sum::<f64>() - unseen_calls;
        let is_traced = !self.profile.timelines.is_empty();
        let (call_ns, parts) =
            if is_traced { (TRACED_CALL_NS, TRACED_BUDGET_PARTS) } else { (TIMED_CALL_NS, BUDGET_PARTS) };
        let all_timed_ns = calls * call_ns + kept().count() as f64 * FIRST_CALLS_NS;
        let budget_ns = (thread.time_ns / parts / BURSTS) as f64;
        let throttled_budget_ns = (thread.time_ns / parts / (THROTTLED_BUDGET_PARTS / BUDGET_PARTS)) as f64;
        let throttled_ns = || {
            let timed = |sum: u64, entry: &FunctionCost| sum.saturating_add(entry.timed_calls);
            let kept_part = kept().fold(0, timed) as f64 / thread.functions.iter().fold(0, timed).max(1) as f64;
            // The throttle spends on the other functions what the excluded ones no longer cost.
            probes_ns + (1.0 - kept_part) * throttled_budget_ns + sampling_ns(thread)
        };
        let is_throttled = all_timed_ns > ALLOWANCE_NS as f64 + budget_ns || kept().count() == thread.functions.len();
        let recording_ns = if is_throttled { throttled_ns() } else { all_timed_ns.max(probes_ns) };
        recording_ns + kept().count() as f64 * COPY_NS + detours * DETOUR_NS
    }
}

fn meters_ns(thread: &Thread) -> f64 {
    thread.metered_calls as f64 * METERED_CALL_NS
}

fn sampling_ns(thread: &Thread) -> f64 {
    let early_ns = thread.time_ns.min(SAMPLING_SLOWS_NS);
    let cost = SAMPLING[0] * early_ns as f64 + SAMPLING[1] * (thread.time_ns - early_ns) as f64;
    if thread.placement == Placement::Sampled { cost } else { 0.0 }
}

impl Part<'_> {
    /// Threads that run side by side pay their overheads side by side, but none ends before it has paid its own.
    fn delay_ns(&self, overhead_ns: impl Fn(&Thread) -> f64) -> f64 {
        let busy_ns: f64 = self.threads.iter().map(|thread| thread.time_ns as f64 + thread.overhead_ns as f64).sum();
        let threads_at_once = (busy_ns / self.process.wall_ns.max(1) as f64).max(1.0);
        let overheads = self.threads.iter().map(overhead_ns);
        let (sum, largest) = overheads.fold((0.0, 0.0), |(sum, largest), next| (sum + next, next.max(largest)));
        (sum / threads_at_once).max(largest)
    }
}
