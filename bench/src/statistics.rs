//! Summaries of repeated measurements.

use instr_testkit::Run;

/// The middle value; the upper one of an even number.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median wall time in seconds of each command. They take turns, so that a change in load touches all.
pub fn median_seconds<const N: usize>(repeats: usize, commands: [&dyn Fn() -> Run; N]) -> [f64; N] {
    let rounds: Vec<_> =
        (0..repeats).map(|_| commands.map(|command| command().succeeds().wall.as_secs_f64())).collect();
    std::array::from_fn(|index| median(rounds.iter().map(|round| round[index])))
}
