//! A parallel run in a few lines.

use instr_profile::{Category, Memory, Part, Spread, Totals, Traffic};

use super::records::Figures;
use crate::units;

/// The lines that every table of a parallel run starts with. A run with no MPI, OpenSHMEM or OpenMP has none.
pub fn overview(totals: &Totals) -> Vec<String> {
    let figures = Figures::new(totals);
    let shares = figures.shares(totals.threads());
    if [Category::Mpi, Category::Shmem, Category::OpenMp].iter().all(|&category| shares[category as usize] == 0) {
        return Vec::new();
    }
    let present = Category::ALL.iter().zip(shares).filter(|&(_, ns)| ns > 0);
    let parts: Vec<_> =
        present.map(|(category, ns)| format!("{} {}", category.name(), units::share(ns, totals.time_ns))).collect();
    let mut lines = vec![format!("Time: {}", parts.join(", "))];
    if totals.ranks().count() > 1 {
        let compute =
            |parts: &[Part]| figures.shares(parts.iter().flat_map(|part| part.threads))[Category::Compute as usize];
        let spread = Spread::of(totals.ranks().map(compute));
        let [least, mean, most] = [spread.min_ns, spread.mean_ns, spread.max_ns].map(units::duration);
        let imbalance = units::percent(spread.imbalance());
        lines.push(format!(
            "Compute on a rank: {least} to {most}, mean {mean}, imbalance {imbalance} (--show ranks, --show balance)"
        ));
    }
    let sum = |value: fn(&Traffic) -> u64| totals.messages().map(value).fold(0, u64::saturating_add);
    if totals.messages().next().is_some() {
        let (count, bytes) = (units::count(sum(|pair| pair.count)), units::bytes(sum(|pair| pair.bytes)));
        lines.push(format!("Messages: {count}, with {bytes} (--show messages)"));
    }
    let most = |figure: fn(&Memory) -> Option<u64>, name: &str| {
        let most = totals.parts.iter().filter_map(|part| figure(&part.process.memory)).max();
        most.map(|bytes| format!("{} {name}", units::bytes(bytes)))
    };
    let peaks =
        [most(|memory| memory.peak_rss_bytes, "resident"), most(|memory| memory.heap_high_water_bytes, "of heap")];
    let peaks: Vec<String> = peaks.into_iter().flatten().collect();
    if !peaks.is_empty() {
        lines.push(format!("Memory of a process: up to {} (--show ranks)", peaks.join(", ")));
    }
    lines
}
