//! How much work a thread did between its calls, without what recording added.

use rustc_hash::FxHashMap;

use super::history::Lane;

/// What a watchpoint's trap takes in a virtual machine.
pub const TRAP_NS: u64 = 12_000;
/// A shorter stretch between two calls can hide nothing, and cannot be told from a few traps.
pub const LEAST_WORK_NS: u64 = 25_000;

/// Three measures of a thread's work, each summed up to the start of every call.
pub struct Pace {
    /// As it happened.
    pub actual: Vec<u64>,
    /// With the median for each stretch of code, which leaves out a busy machine's interruptions.
    pub typical: Vec<u64>,
    /// With the mean, and without short stretches. A point in the code has the same distance from a call on this
    /// scale in every iteration.
    pub nominal: Vec<u64>,
}

/// The value that one in `parts` of them lie below.
pub fn quantile(values: &mut [u64], parts: usize) -> Option<u64> {
    let index = values.len().checked_sub(1)? / parts;
    Some(*values.select_nth_unstable(index).1)
}

/// The work just before a call.
pub fn stretch(sums: &[u64], call: usize) -> u64 {
    sums[call] - call.checked_sub(1).map_or(0, |before| sums[before])
}

impl Pace {
    pub fn of(lane: &Lane, ranks: usize) -> Self {
        let mut actual = net_gaps(lane);
        let mut stretches: FxHashMap<(u32, u32), Vec<usize>> = FxHashMap::default();
        for (index, pair) in lane.calls.windows(2).enumerate() {
            stretches.entry((pair[0].context, pair[1].context)).or_default().push(index + 1);
        }
        let (mut typical, mut nominal) = (actual.clone(), actual.clone());
        for calls in stretches.values() {
            // A watchpoint slows copying down, so a watched stretch may last no longer than the others. The watches
            // can fall in step with heavy iterations, so those must be of its own phase.
            let is_undisturbed = |call: &&usize| !lane.calls[**call].is_watched && !lane.calls[**call - 1].is_watched;
            let period = period(calls.len(), ranks);
            let in_phase = |phase: usize| calls.iter().skip(phase).step_by(period);
            let has_enough = 4 * calls.iter().filter(is_undisturbed).count() >= calls.len().max(16);
            for phase in (0..period).filter(|_| has_enough) {
                if let Some(longest) = in_phase(phase).filter(is_undisturbed).map(|&call| actual[call]).max() {
                    in_phase(phase).for_each(|&call| actual[call] = actual[call].min(longest));
                }
            }
            let long = || calls.iter().filter(|&&call| actual[call] >= LEAST_WORK_NS);
            let mean = long().map(|&call| actual[call]).sum::<u64>() / long().count().max(1) as u64;
            calls.iter().for_each(|&call| nominal[call] = if actual[call] >= LEAST_WORK_NS { mean } else { 0 });

            for phase in 0..period {
                let median =
                    quantile(&mut in_phase(phase).map(|&call| actual[call]).collect::<Vec<_>>(), 2).unwrap_or(0);
                in_phase(phase).for_each(|&call| typical[call] = median);
            }
        }
        // Between polls there is no room for a transfer, but the time passes.
        for (index, call) in lane.calls.iter().enumerate() {
            actual[index] += u64::from(call.polled_work_ns);
            typical[index] += u64::from(call.polled_work_ns);
        }
        let [actual, typical, nominal] = [actual, typical, nominal].map(|mut work| {
            (1..work.len()).for_each(|call| work[call] = work[call].saturating_add(work[call - 1]));
            work
        });
        Self { actual, typical, nominal }
    }

    /// The point on another scale that corresponds to a nominal one.
    pub fn convert(&self, point: u64, sums: &[u64]) -> u64 {
        let call = self.nominal.partition_point(|&sum| sum < point);
        let Some(&end) = self.nominal.get(call) else { return sums.last().copied().unwrap_or(0) };
        let left = (end - point) as f64 / stretch(&self.nominal, call).max(1) as f64;
        sums[call] - (left * stretch(sums, call) as f64) as u64
    }

    /// The nominal point at which the thread was at that time. An interruption later in the stretch does not move it.
    pub fn point_at(&self, lane: &Lane, time_ns: u64) -> u64 {
        let index = lane.call_at(time_ns) as usize;
        let (call, length) = (&lane.calls[index], stretch(&self.nominal, index));
        let elapsed = time_ns.saturating_sub(call.resumed_ns + TRAP_NS);
        let in_proportion = elapsed as f64 / call.gap_ns.max(1) as f64 * length as f64;
        let done = elapsed.max(in_proportion as u64).min(length);
        // The first access after a call is slow to come, with the caches cold.
        self.nominal[index] - length + if done < length / 50 { 0 } else { done }
    }
}

/// The longest cycle that leaves enough iterations in each phase. Heavy iterations often alternate, or go round.
fn period(iterations: usize, ranks: usize) -> usize {
    const LEAST_IN_A_PHASE: usize = 4;
    let round = ranks.max(1) * (1 + ranks % 2);
    [2 * round, round, 2].into_iter().find(|period| period * LEAST_IN_A_PHASE <= iterations).unwrap_or(1)
}

/// Each gap holds the end of one probe, the start of the next, and any traps.
fn net_gaps(lane: &Lane) -> Vec<u64> {
    const LONGEST_PROBES_NS: u64 = 4_000;
    let mut gaps: Vec<u64> = lane.calls.iter().map(|call| call.gap_ns).collect();
    let mut short: Vec<u64> = gaps.iter().copied().filter(|&gap| gap <= LONGEST_PROBES_NS).collect();
    let probes = quantile(&mut short, 2).unwrap_or(0);
    gaps.iter_mut().for_each(|gap| *gap = gap.saturating_sub(probes));
    for touch in lane.samples.iter().flat_map(|sample| &sample.touches) {
        let gap = &mut gaps[lane.call_at(touch.time_ns) as usize];
        *gap = gap.saturating_sub(TRAP_NS);
    }
    gaps
}
