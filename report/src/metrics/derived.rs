//! Ratios that are shown when the events that they need were counted.

use instr_profile::{Amounts, Metric, MetricId};

use crate::units;

const INSTRUCTIONS: &[&str] = &["PAPI_TOT_INS", "instructions"];
const CYCLES: &[&str] = &["PAPI_TOT_CYC", "cycles", "cpu-cycles"];

#[derive(Clone, Copy)]
enum Style {
    Plain,
    Percent,
    /// Divided by the time, not by an event.
    PerSecond,
    ShareOfTime,
}

/// A title, a style, and the names that can serve as numerator and as denominator, best first.
const RATIOS: [(&str, Style, &[&str], &[&str]); 13] = [
    ("IPC", Style::Plain, INSTRUCTIONS, CYCLES),
    ("CPU", Style::ShareOfTime, &["task-clock", "cpu-clock"], &[]),
    ("L1 miss", Style::Percent, &["PAPI_L1_DCM"], &["PAPI_L1_DCA", "PAPI_LST_INS"]),
    ("L1 load miss", Style::Percent, &["L1-dcache-load-misses"], &["L1-dcache-loads"]),
    ("L2 data miss", Style::Percent, &["PAPI_L2_DCM"], &["PAPI_L2_DCA"]),
    ("L2 miss", Style::Percent, &["PAPI_L2_TCM"], &["PAPI_L2_TCA"]),
    ("L3 miss", Style::Percent, &["PAPI_L3_TCM"], &["PAPI_L3_TCA"]),
    ("LLC load miss", Style::Percent, &["LLC-load-misses"], &["LLC-loads"]),
    ("cache miss", Style::Percent, &["cache-misses"], &["cache-references"]),
    (
        "branch miss",
        Style::Percent,
        &["PAPI_BR_MSP", "branch-misses"],
        &["PAPI_BR_INS", "branches", "branch-instructions"],
    ),
    ("FLOP/s", Style::PerSecond, &["PAPI_FP_OPS"], &[]),
    ("DP FLOP/s", Style::PerSecond, &["PAPI_DP_OPS"], &[]),
    ("SP FLOP/s", Style::PerSecond, &["PAPI_SP_OPS"], &[]),
];

/// Which of an amount's two values a ratio is taken of, with the time that goes with it.
#[derive(Clone, Copy)]
pub(crate) enum Basis {
    Own { nanoseconds: u64 },
    Inclusive { nanoseconds: u64 },
}

pub(crate) struct Ratio {
    pub title: &'static str,
    style: Style,
    numerator: MetricId,
    /// `None` for the time.
    denominator: Option<MetricId>,
    /// Some thread could not count one of the two.
    is_partial: bool,
}

impl Ratio {
    pub fn all(metrics: &[Metric]) -> Vec<Self> {
        let position = |name: &&str| metrics.iter().position(|metric| metric.name.eq_ignore_ascii_case(name));
        let find = |names: &[&str]| names.iter().find_map(position).map(MetricId);
        let ratio = |(title, style, numerators, denominators): (_, _, _, &[&str])| {
            let denominator = if denominators.is_empty() { None } else { Some(find(denominators)?) };
            let numerator = find(numerators)?;
            let is_partial = [numerator].iter().chain(&denominator).any(|id| metrics[id.0].missing.is_some());
            Some(Self { title, style, numerator, denominator, is_partial })
        };
        RATIOS.into_iter().filter_map(ratio).collect()
    }

    /// The value and whether an event in it is an estimate; `None` if one was not counted or nothing divides.
    pub fn of(&self, amounts: &Amounts, basis: Basis) -> Option<(f64, bool)> {
        let (Basis::Own { nanoseconds } | Basis::Inclusive { nanoseconds }) = basis;
        let value = |metric| {
            let amount = amounts.get(metric)?;
            Some((if matches!(basis, Basis::Own { .. }) { amount.own } else { amount.inclusive }, amount.estimated))
        };
        let (above, below) = (value(self.numerator)?, self.denominator.map_or(Some((nanoseconds, false)), value)?);
        let scale = if matches!(self.style, Style::PerSecond) { 1e9 } else { 1.0 };
        (below.0 > 0).then(|| (scale * above.0 as f64 / below.0 as f64, above.1 || below.1 || self.is_partial))
    }

    pub fn spell(&self, value: f64) -> String {
        match self.style {
            Style::Plain => format!("{value:.2}"),
            Style::Percent => units::percent(value),
            // The two clocks are read a moment apart, which shows in very short calls.
            Style::ShareOfTime => format!("{:.0}%", value.min(1.0) * 100.0),
            Style::PerSecond => {
                let prefixes = [(1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k")];
                let (scale, prefix) = prefixes.into_iter().find(|&(scale, _)| value >= scale).unwrap_or((1.0, ""));
                format!("{:.2}{prefix}", value / scale)
            }
        }
    }
}
