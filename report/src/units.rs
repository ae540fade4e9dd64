//! Numbers as people read them.

use instr_profile::Unit;

/// What JSON and the page call a unit.
pub(crate) fn name(unit: Unit) -> &'static str {
    match unit {
        Unit::Count => "count",
        Unit::Bytes => "bytes",
        Unit::Nanoseconds => "ns",
    }
}

/// A figure, with the mark of an estimate if it is one.
pub fn marked(figure: String, is_estimate: bool) -> String {
    if is_estimate { format!("~{figure}") } else { figure }
}

fn decimals_for_three_digits(value: f64) -> usize {
    usize::from(value < 99.95) + usize::from(value < 9.995)
}

/// A time to three significant digits, such as `12.3 ms`.
pub fn duration(nanoseconds: u64) -> String {
    let (scale, unit) = match nanoseconds {
        0..1_000 => return format!("{nanoseconds} ns"),
        1_000..999_500 => (1e3, "µs"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let value = nanoseconds as f64 / scale;
    let decimals = decimals_for_three_digits(value);
    format!("{value:.decimals$} {unit}")
}

/// A size to three significant digits, such as `1.50 MiB`.
pub fn bytes(bytes: u64) -> String {
    let (mut value, mut unit) = (bytes as f64, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if value >= 999.5 {
            (value, unit) = (value / 1024.0, larger);
        }
    }
    let decimals = if unit == "B" { 0 } else { decimals_for_three_digits(value) };
    format!("{value:.decimals$} {unit}")
}

/// The mean time of a call; a dash when there was none, as for a frame that a forked child inherited.
pub fn per_call(nanoseconds: u64, calls: u64) -> String {
    match nanoseconds.checked_div(calls) {
        None => "-".into(),
        Some(0..10) => format!("{:.1} ns", nanoseconds as f64 / calls as f64),
        Some(mean) => duration(mean),
    }
}

/// A count with its thousands set apart.
pub fn count(number: u64) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// A count and its noun, such as `1 process` or `4 processes`.
pub fn counted(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number as u64))
}

/// A fraction as a percentage.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// A fraction as a percentage that keeps two digits however small it is, to be read beside a budget.
pub fn fine_percent(fraction: f64) -> String {
    let decimals = 1 + [1e-2, 1e-3, 1e-4].iter().filter(|&&limit| 0.0 < fraction && fraction < limit).count();
    format!("{:.decimals$}%", fraction * 100.0)
}

/// `part` as a percentage of `whole`.
pub fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits_across_every_boundary() {
        let spelled = [0, 999, 1_000, 9_996, 99_960, 999_499, 999_500, 999_999_999, 7_200_000_000_000].map(duration);
        assert_eq!(
            spelled,
            ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "100 µs", "999 µs", "1.00 ms", "1.00 s", "7200 s"]
        );
    }

    #[test]
    fn counts_are_grouped_and_nouns_agree() {
        assert_eq!([0, 999, 1_000, 123_456, 1_234_567].map(count), ["0", "999", "1,000", "123,456", "1,234,567"]);
        assert_eq!([counted(1, "process"), counted(2, "process")], ["1 process", "2 processes"]);
    }

    #[test]
    fn small_values_do_not_round_to_nothing() {
        assert_eq!([per_call(6, 10), per_call(250, 10)], ["0.6 ns", "25 ns"]);
        assert_eq!([0.217, 0.0083, 0.00031, 0.0].map(fine_percent), ["21.7%", "0.83%", "0.031%", "0.0%"]);
    }

    #[test]
    fn nothing_divides_by_zero() {
        assert_eq!([share(0, 0), per_call(5, 0)], ["0.0%", "-"]);
    }
}
