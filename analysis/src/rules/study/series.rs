//! Sorts runs into series in which one thing varies.

use std::collections::{BTreeMap, BTreeSet};

use instr_profile::{LabelError, Profile};
use serde::Serialize;

/// What varies in a study.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The ranks or threads, for one problem.
    Strong,
    /// Those, and a label in proportion to them.
    Weak,
    /// A label.
    Label,
}

/// Runs that differ in one parameter.
pub struct Series {
    pub kind: Kind,
    pub parameter: String,
    /// Each value, in ascending order, with the index of its quickest run.
    pub points: Vec<(f64, usize)>,
}

struct Settings {
    ranks: f64,
    threads: f64,
    labels: BTreeMap<String, String>,
    wall_ns: u64,
}

impl Settings {
    fn of(profile: &Profile) -> Result<Self, LabelError> {
        let processes = || profile.processes.iter();
        let ranks = processes().filter_map(|process| process.rank).collect::<BTreeSet<_>>().len().max(1) as f64;
        let threads = processes().map(|process| process.threads.len()).fold(1, usize::max) as f64;
        let wall_ns = processes().map(|process| process.wall_ns).max().unwrap_or(0);
        Ok(Self { ranks, threads, labels: profile.labels()?, wall_ns })
    }

    fn workers(&self) -> f64 {
        self.ranks * self.threads
    }

    fn number(&self, label: &str) -> Option<f64> {
        self.labels.get(label)?.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
    }
}

/// The index of the largest run, and the series that end in it.
pub fn arrange(profiles: &[Profile]) -> Result<(usize, Vec<Series>), LabelError> {
    let runs = profiles.iter().map(Settings::of).collect::<Result<Vec<_>, _>>()?;
    let Some(first) = runs.first() else { return Ok((0, Vec::new())) };
    let varies = |value: &dyn Fn(&Settings) -> f64| runs.iter().any(|run| value(run) != value(first));
    let repeats =
        |label: &str, value: fn(&Settings) -> f64| runs.iter().all(|run| run.number(label) == Some(value(run)));
    let counts: [fn(&Settings) -> f64; 3] = [|run| run.ranks, |run| run.threads, Settings::workers];
    // A label that only restates the ranks or the threads is no parameter of its own.
    let mut labels: BTreeSet<&str> = runs.iter().flat_map(|run| run.labels.keys().map(String::as_str)).collect();
    labels.retain(|&label| runs.iter().any(|run| run.labels.get(label) != first.labels.get(label)));
    labels.retain(|&label| !counts.iter().any(|&count| repeats(label, count)));

    let size = |run: &Settings| {
        let numbers = labels.iter().map(|label| run.number(label).unwrap_or(0.0));
        Vec::from_iter([run.workers()].into_iter().chain(numbers).chain([-(run.wall_ns as f64)]))
    };
    let by_size = |&one: &usize, &other: &usize| size(&runs[one]).partial_cmp(&size(&runs[other]));
    let largest = (0..runs.len()).max_by(|one, other| by_size(one, other).expect("sizes are finite")).unwrap_or(0);
    let last = &runs[largest];
    let agrees =
        |run: &Settings, but: &str| labels.iter().all(|&it| it == but || run.labels.get(it) == last.labels.get(it));
    let series = |kind, parameter: &str, value: &dyn Fn(&Settings) -> Option<f64>| {
        let mut points: Vec<(f64, usize)> = (0..runs.len()).filter_map(|run| Some((value(&runs[run])?, run))).collect();
        let order = |&(_, run): &(f64, usize)| (run != largest, runs[run].wall_ns);
        points.sort_by(|one, other| one.0.total_cmp(&other.0).then(order(one).cmp(&order(other))));
        points.dedup_by_key(|(value, _)| *value);
        (points.len() > 1).then(|| Series { kind, parameter: parameter.into(), points })
    };
    let (workers, count) = match (varies(&counts[0]), varies(&counts[1])) {
        (true, false) => ("ranks", counts[0]),
        (false, _) => ("threads", counts[1]),
        (true, true) => ("cores", counts[2]),
    };
    let mut all = Vec::from_iter(series(Kind::Strong, workers, &|run| agrees(run, "").then(|| count(run))));
    for &label in labels.iter().filter(|label| last.number(label).is_some()) {
        let each = |run: &Settings| run.number(label).map_or(0.0, |number| number / run.workers());
        let keeps_pace = |run: &Settings| (each(run) / each(last) - 1.0).abs() < 0.05;
        let is_alike = |run: &Settings| agrees(run, label) && run.workers() == last.workers();
        all.extend(series(Kind::Weak, workers, &|run| (agrees(run, label) && keeps_pace(run)).then(|| count(run))));
        all.extend(series(Kind::Label, label, &|run| run.number(label).filter(|_| is_alike(run))));
    }
    Ok((largest, all))
}
