//! Summaries of a list of times.

pub fn most(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// What spreading these times evenly would take off the longest.
pub fn gain(times: &[f64]) -> f64 {
    most(times.iter().copied()) - mean(times)
}

/// That as a share of the longest.
pub fn unevenness(times: &[f64]) -> f64 {
    gain(times) / most(times.iter().copied()).max(1.0)
}

/// The item with the greatest value.
pub fn best<T>(items: impl IntoIterator<Item = T>, value: impl Fn(&T) -> f64) -> Option<T> {
    items.into_iter().map(|item| (value(&item), item)).max_by(|one, other| one.0.total_cmp(&other.0)).map(|it| it.1)
}

/// The place of the greatest value.
pub fn slowest(times: &[f64]) -> usize {
    best(0..times.len(), |&member| times[member]).unwrap_or(0)
}
