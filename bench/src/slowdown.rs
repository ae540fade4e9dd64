//! How much slower real programs get, and whether `instr` knows it.

use instr_report::units::percent;
use instr_testkit::{Installed, Size, Variant};
use serde::Deserialize;

use crate::statistics::median;
use crate::table::Row;

const PAIRS: usize = 5;

/// The slowdown that is allowed with no filter.
pub fn limit(installed: &Installed) -> f64 {
    if installed.workload.call_dense { 0.15 } else { 0.03 }
}

pub fn unfiltered(installed: &Installed) -> Vec<Row> {
    let name = installed.workload.name;
    let limit = limit(installed);
    let slowdown = measured_slowdown(installed, &[]);
    let estimate = installed.profiled(&[]).report().slowdown;
    vec![
        Row::new(format!("Slowdown of `{name}`, no filter"), percent(slowdown))
            .target(format!("at most {}", percent(limit)), slowdown <= limit),
        agreement(format!("The report's estimate of it for `{name}`"), estimate, slowdown),
    ]
}

pub fn with_budget(installed: &Installed) -> Vec<Row> {
    #[derive(Deserialize)]
    struct Score {
        filtered_slowdown: f64,
    }
    let job = installed.profiled(&[]);
    let score: Score = installed.sandbox.instr(&["score", &job.folder, "--budget", "2%", "-o", "advice"]).json();
    installed.rewrite(&["--filter", "advice"]);
    let what = format!("`instr score --budget 2%`'s prediction for `{}`", installed.workload.name);
    vec![agreement(what, score.filtered_slowdown, measured_slowdown(installed, &[]))]
}

fn agreement(what: String, claimed: f64, measured: f64) -> Row {
    let agrees = (claimed - measured).abs() <= f64::max(0.02, measured / 3.0);
    let row = Row::new(what, percent(claimed)).peer(format!("{} measured", percent(measured)));
    row.target("within 2 points or a third", agrees)
}

/// Runs both programs at once on one core, so that they meet the same noise, and compares their CPU times. Run one
/// after the other on a shared machine, identical programs differ by more than the targets.
pub fn measured_slowdown(installed: &Installed, settings: &[(&str, &str)]) -> f64 {
    let core = last_allowed_core();
    median((0..PAIRS).map(|_| {
        let jobs = Variant::BOTH.map(|variant| installed.job(variant, Size::Full));
        let running = jobs.each_ref().map(|job| job.command(&["taskset", "-c", &core]).envs(settings).spawn());
        let [original, measured] = running.map(|run| run.wait().expect_status(0));
        assert!(jobs[0].results(&original) == jobs[1].results(&measured), "the results changed: {measured}");
        measured.cpu.as_secs_f64() / original.cpu.as_secs_f64() - 1.0
    }))
}

fn last_allowed_core() -> String {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).expect("a list of cores");
    list.trim().rsplit([',', '-']).next().unwrap_or(list).to_owned()
}
