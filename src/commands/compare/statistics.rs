//! The ratio of two series of paired measurements, with its 95% confidence interval.

/// Noise on a shared machine scales a time rather than adding to it, so all of this works on logarithms.
#[derive(Clone, Copy)]
pub struct Comparison {
    /// The geometric mean of the first of each pair.
    pub original: f64,
    pub instrumented: f64,
    /// Around [`Self::ratio`]; `None` for a single pair.
    pub interval: Option<(f64, f64)>,
}

impl Comparison {
    /// Takes at least one pair of positive values.
    pub fn new(pairs: &[(f64, f64)]) -> Self {
        let count = pairs.len() as f64;
        let original = pairs.iter().map(|pair| pair.0.ln()).sum::<f64>() / count;
        let instrumented = pairs.iter().map(|pair| pair.1.ln()).sum::<f64>() / count;
        let mean = instrumented - original;
        let interval = (pairs.len() > 1).then(|| {
            let squares: f64 = pairs.iter().map(|pair| ((pair.1 / pair.0).ln() - mean).powi(2)).sum();
            let margin = student_t_975(pairs.len() - 1) * (squares / (count - 1.0) / count).sqrt();
            ((mean - margin).exp(), (mean + margin).exp())
        });
        Self { original: original.exp(), instrumented: instrumented.exp(), interval }
    }

    pub fn ratio(&self) -> f64 {
        self.instrumented / self.original
    }

    /// Whether the runs fail to show any difference.
    pub fn is_within_noise(&self) -> bool {
        self.interval.is_none_or(|(low, high)| (low..=high).contains(&1.0))
    }
}

/// The 97.5% quantile of Student's t distribution, to within 0.1%.
fn student_t_975(degrees_of_freedom: usize) -> f64 {
    const FIRST: [f64; 5] = [12.706, 4.303, 3.182, 2.776, 2.571];
    // The Cornish-Fisher expansion about the normal quantile, in powers of 1 / degrees.
    const SERIES: [f64; 4] = [1.959_964, 2.372_272, 2.822_499, 2.555_850];
    let expansion = || SERIES.iter().rev().fold(0.0, |sum, term| sum / degrees_of_freedom as f64 + term);
    FIRST.get(degrees_of_freedom - 1).copied().unwrap_or_else(expansion)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_tables() {
        for (degrees, expected) in [(1, 12.706), (6, 2.447), (9, 2.262), (30, 2.042), (1000, 1.962)] {
            assert!((student_t_975(degrees) / expected - 1.0).abs() < 1e-3, "{degrees}");
        }
    }

    #[test]
    fn pairing_sees_through_drift() {
        let comparison = Comparison::new(&[(1.0, 1.1), (2.0, 2.22), (4.0, 4.36)]);
        let (low, high) = comparison.interval.unwrap();
        assert_eq!([low, comparison.ratio(), high].map(|value| format!("{value:.3}")), ["1.075", "1.100", "1.125"]);
        assert!(!comparison.is_within_noise());
    }

    #[test]
    fn scatter_and_single_runs_prove_nothing() {
        assert!(Comparison::new(&[(1.0, 1.3), (1.0, 0.9), (1.0, 1.1)]).is_within_noise());
        assert!(Comparison::new(&[(1.0, 5.0)]).is_within_noise());
    }
}
