//! What a call that is only counted costs. Samples cannot tell that time from the program's, so it is taken out here.

use instr_runtime::layout::process::{SAMPLE_UNIT_NS, sampling};
use rustc_hash::FxHashMap;

use super::cells::ThreadCells;
use crate::{CallPath, FunctionCost};

/// The cost is an average over real programs, so it is never allowed to take more than this much of a self time.
const MOST_TAKEN: f64 = 0.75;

/// The costs are in cycles of about this length, or in ticks where those are no shorter than half of it. On aarch64
/// a tick can be far shorter.
const CYCLE_NS: f64 = 0.35;

/// Code that waits for floating-point results hides its probes, and samples then rarely fall in one.
fn most_by_samples_ns(thread: &ThreadCells) -> f64 {
    /// Exit probes cost something too, but samples in them mostly wait for the function's own work.
    const ALL_PROBES_TO_ENTRIES: f64 = 1.4;
    /// A short run may have no samples in probes by chance.
    const BENEFIT_OF_THE_DOUBT: f64 = 2.0;
    let units = f64::from(thread.cell.samples_in_probes) + BENEFIT_OF_THE_DOUBT * f64::from(thread.cell.sample_weight);
    let calls: f64 = thread.functions.iter().map(|function| function.untimed_calls as f64).sum();
    ALL_PROBES_TO_ENTRIES * units * SAMPLE_UNIT_NS as f64 / calls.max(1.0)
}

/// In ticks. `bench/run slowdown` compares the resulting estimates with measurements.
pub struct CountedCall {
    in_callee: f64,
    in_caller: f64,
}

impl CountedCall {
    pub fn of(thread: &ThreadCells, tick_ns: f64) -> Self {
        let cycle = if tick_ns > 0.0 && tick_ns < CYCLE_NS / 2.0 { CYCLE_NS / tick_ns } else { 1.0 };
        match thread.cell.sampling {
            // Both probes call the runtime, and look at the coarse clock halfway through.
            sampling::TICK => Self { in_callee: 5.0 * cycle, in_caller: 5.0 * cycle },
            _ => Self { in_callee: f64::min(1.5 * cycle, most_by_samples_ns(thread) / tick_ns), in_caller: 0.0 },
        }
    }

    pub fn ticks(&self) -> f64 {
        self.in_callee + self.in_caller
    }

    /// Lowers the paths' self times, and the functions' inclusive times with them.
    pub fn subtract(&self, tick_ns: f64, timed_calls: &[u64], paths: &mut [CallPath], functions: &mut [FunctionCost]) {
        let (mut owed, mut taken_below) = (vec![0.0; paths.len()], vec![0u64; paths.len()]);
        let mut by_function: FxHashMap<_, u64> = FxHashMap::default();
        for (index, path) in paths.iter_mut().enumerate().rev() {
            let untimed = (path.cost.calls - timed_calls[index]) as f64;
            let cost = (owed[index] + untimed * self.in_callee) * tick_ns;
            let taken = cost.min(MOST_TAKEN * path.cost.self_ns as f64) as u64;
            path.cost.self_ns -= taken;
            let taken = taken.saturating_add(taken_below[index]);
            if let Some(parent) = path.parent {
                owed[parent] += untimed * self.in_caller;
                taken_below[parent] = taken_below[parent].saturating_add(taken);
            }
            let sum = by_function.entry(path.function).or_default();
            *sum = sum.saturating_add(taken);
        }
        for FunctionCost { function, cost, .. } in functions {
            cost.inclusive_ns =
                cost.inclusive_ns.saturating_sub(by_function.get(&Some(*function)).copied().unwrap_or(0));
        }
    }
}
