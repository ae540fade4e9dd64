//! Whether real programs are measured whole, and counted exactly.

use instr_testkit::Installed;

use crate::table::Row;

const SHOWN_DIFFERENCES: usize = 20;

pub fn measure(installed: &Installed) -> Vec<Row> {
    let name = installed.workload.name;
    let coverage = installed.measured_share();
    let counts = installed.compare_counts();
    assert!(counts.same_results, "the results of {name} changed");
    let watched = installed.compare_counts_in_one_run();
    for difference in watched.differences.iter().chain(&counts.differences).take(SHOWN_DIFFERENCES) {
        eprintln!("{name}: {difference}");
    }
    let equal = counts.compared - counts.differences.len();
    vec![
        Row::new(format!("Functions of `{name}` that are measured"), format!("{:.2}%", coverage * 100.0))
            .target("at least 99.5%", coverage >= 0.995),
        Row::new(format!("Call counts of `{name}` equal to callgrind's"), format!("{equal} of {}", counts.compared))
            .peer(format!("{} more vary between runs of the original", counts.unsteady))
            .target("all", equal > 0 && counts.differences.is_empty()),
        Row::new(
            format!("Faults that callgrind sees in the rewritten `{name}`"),
            watched.differences.len().to_string(),
        )
        .peer(format!("{} counts of the program itself", watched.compared))
        .target("none", watched.compared > 0 && watched.differences.is_empty()),
    ]
}
