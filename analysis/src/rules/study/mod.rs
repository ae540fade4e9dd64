//! Compares runs of one program at different sizes.

mod fit;
mod series;

use instr_profile::Profile;
use serde::Serialize;

use self::fit::Law;
use self::series::Series;
pub use self::series::{Kind, arrange};
use super::facts::{Phase, Phases};
use super::places::Place;
use super::statistics::{best, most};

/// A function with less than this share of every run is left out.
const LEAST_SHARE: f64 = 0.005;

/// How a program's time changes with one parameter.
#[derive(Debug, Serialize)]
pub struct Study {
    /// `strong`, `weak` or `label`.
    pub kind: Kind,
    /// `ranks`, `threads`, `cores` for their product, or a label's name.
    pub parameter: String,
    /// In ascending order.
    pub points: Vec<Point>,
    /// The one that will take longest at eight times the last value comes first, after any doubt.
    pub functions: Vec<Growth>,
}

/// One run of a study.
#[derive(Debug, Serialize)]
pub struct Point {
    /// The parameter's value.
    pub value: f64,
    /// The time between `MPI_Init` and `MPI_Finalize`, or of the whole run.
    pub span_ns: u64,
    /// Over the first run; under weak scaling, in work done for each second. `None` where a label varies.
    pub speedup: Option<f64>,
    /// That over the ideal speed-up.
    pub efficiency: Option<f64>,
}

/// How one function's time changes.
#[derive(Debug, Serialize)]
pub struct Growth {
    /// The function's name.
    pub name: String,
    /// The MPI call, where this is the function's communication and not its work.
    pub mpi_call: Option<String>,
    /// One for each point.
    pub times_ns: Vec<u64>,
    /// The law that fits those.
    pub model: String,
    /// What the law gives at eight times the last value.
    pub predicted_ns: u64,
    /// What it would take at the last point, had it scaled well from the first.
    pub ideal_ns: u64,
    /// The part of its last time that waiting for a processor may explain.
    pub doubt_ns: u64,
    place: Place,
}

impl Study {
    /// How far past the last run the laws are followed, to see which function will take longest.
    pub const FORESIGHT: f64 = 8.0;

    pub(super) fn new(series: Series, profiles: &[Profile]) -> Self {
        let Series { kind, parameter, points } = series;
        let runs = Phases::of(&Vec::from_iter(points.iter().map(|&(_, run)| &profiles[run])));
        let values: Vec<f64> = points.iter().map(|&(value, _)| value).collect();
        let (last, last_value) = (&runs[runs.len() - 1], values[values.len() - 1]);
        let times = |name| runs.iter().map(move |run| run.by_name.get(name).map_or(0.0, |phase| phase.time_ns));
        let share = |name| most(times(name).zip(&runs).map(|(time, run)| time / run.span_ns.max(1.0)));
        let rise = |name| last.by_name[name].time_ns / times(name).next().unwrap_or(0.0).max(1.0);
        let ideal_rise = match kind {
            Kind::Strong => values[0] / last_value,
            Kind::Weak => 1.0,
            // An algorithm may well be cubic. What limits it is whatever outgrows the rest.
            Kind::Label => {
                let large = last.by_name.keys().filter(|name| name.1.is_none() && share(name) >= 0.03);
                best(large.map(rise), |rise| -rise).unwrap_or(0.0).max(last_value / values[0])
            }
        };
        let growth = |name, phase: &Phase| {
            let times: Vec<f64> = times(name).collect();
            let law = Law::fit(&Vec::from_iter(values.iter().copied().zip(times.iter().copied())));
            let doubt_ns = match (name.1, phase.is_paced) {
                (Some(_), _) => 2.0 * last.contention * last.span_ns,
                (None, true) => 0.25 * last.contention * phase.time_ns,
                (None, false) => 1.2 * last.contention * phase.time_ns,
            };
            Growth {
                name: name.0.into(),
                mpi_call: name.1.map(String::from),
                times_ns: times.iter().map(|&time| time as u64).collect(),
                model: law.spell(&parameter),
                predicted_ns: law.at(Self::FORESIGHT * last_value) as u64,
                ideal_ns: (times[0] * ideal_rise) as u64,
                doubt_ns: doubt_ns.min(phase.time_ns) as u64,
                place: phase.place,
            }
        };
        let shown = last.by_name.iter().filter(|(name, _)| share(name) >= LEAST_SHARE);
        let mut functions: Vec<Growth> = shown.map(|(name, phase)| growth(name, phase)).collect();
        let trust = |growth: &Growth| 1.0 - growth.doubt_ns as f64 / (growth.times_ns[values.len() - 1] as f64 + 1.0);
        functions.sort_by_key(|growth| std::cmp::Reverse((growth.predicted_ns as f64 * trust(growth)) as u64));
        let point = |(&value, run): (&f64, &Phases)| {
            let (quickening, scale) = (runs[0].span_ns / run.span_ns.max(1.0), value / values[0]);
            let speedup = match kind {
                Kind::Strong => Some(quickening),
                Kind::Weak => Some(quickening * scale),
                Kind::Label => None,
            };
            Point { value, span_ns: run.span_ns as u64, speedup, efficiency: speedup.map(|speedup| speedup / scale) }
        };
        Self { kind, points: values.iter().zip(&runs).map(point).collect(), parameter, functions }
    }
}
