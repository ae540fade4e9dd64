//! Whether Debian's arm64 programs are measured whole, and counted as the host's builds are.

use instr_testkit::{Arch, Installed, Sandbox, Workload};

use crate::table::Row;

pub fn measure(host: &Sandbox) -> Vec<Row> {
    let workloads = ["lmp-melt", "sqlite3", "hpcc"].map(Workload::named).into_iter().chain([&Workload::BARE_PYTHON]);
    workloads.flat_map(|workload| measure_one(&host.for_arch(Arch::Aarch64), workload)).collect()
}

fn measure_one(sandbox: &Sandbox, workload: &Workload) -> Vec<Row> {
    let (installed, name) = (Installed::new(sandbox, workload), workload.name);
    let (coverage, counts) = (installed.measured_share(), installed.compare_counts_with_host());
    counts.differences.iter().for_each(|difference| eprintln!("{name}: {difference}"));
    let results = if counts.same_results { "unchanged" } else { "changed" };
    let mut rows = vec![
        Row::new(format!("aarch64: results of `{name}`"), results).target("unchanged", counts.same_results),
        Row::new(format!("aarch64: functions of `{name}` that are measured"), format!("{:.2}%", coverage * 100.0))
            .target("at least 99.9%", coverage >= 0.999),
    ];
    // With no symbols, nothing tells which function of one build is which of the other.
    if counts.compared > 0 {
        let equal = format!("{} of {}", counts.compared - counts.differences.len(), counts.compared);
        let row = Row::new(format!("aarch64: call counts of `{name}` equal to x86-64's"), equal)
            .peer(format!("{} more differ between the original programs", counts.unsteady));
        rows.push(row.target("all", counts.differences.is_empty()));
    }
    rows
}
