//! Fits times to a small family of growth laws: a constant plus a multiple of `x^i · log2(x)^j`.

use instr_report::units::duration;

const POWERS: [f64; 10] = [-1.0, -2.0 / 3.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0];
/// A law that is off by less than this share is kept, however well a more involved one fits.
const GOOD_ENOUGH: f64 = 0.04;

/// A growth law for a time in nanoseconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Law {
    constant: f64,
    factor: f64,
    power: f64,
    has_logarithm: bool,
}

impl Law {
    /// The simplest law that fits pairs of a positive value and a time. It has fewer unknowns than there are points.
    pub fn fit(points: &[(f64, f64)]) -> Self {
        let floor = 1e-3 * points.iter().map(|&(_, time)| time).fold(1.0, f64::max);
        let weight = |time: f64| time.max(floor).powi(-2);
        let error = |law: &Self| {
            let squares = points.iter().map(|&(x, time)| weight(time) * (law.at(x) - time).powi(2));
            (squares.sum::<f64>() / points.len() as f64).sqrt()
        };
        let solve = |shape: Self, has_constant: bool| {
            let sum = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
                points.iter().map(|&(x, time)| weight(time) * term(shape.term(x), time)).sum()
            };
            let (ones, xs, ys) = (sum(&|_, _| 1.0), sum(&|x, _| x), sum(&|_, y| y));
            let (squares, products) = (sum(&|x, _| x * x), sum(&|x, y| x * y));
            let factor = if has_constant {
                (ones * products - xs * ys) / (ones * squares - xs * xs)
            } else {
                products / squares
            };
            let constant = if has_constant { (ys - factor * xs) / ones } else { 0.0 };
            (factor.is_finite() && factor > 0.0 && constant >= 0.0).then_some(Self { constant, factor, ..shape })
        };
        let families = [(false, false), (true, false), (false, true), (true, true)];
        let families = families.into_iter().filter(|&(has_constant, _)| points.len() > 2 || !has_constant);
        let best_of_each = families.filter_map(|(has_constant, has_logarithm)| {
            let shapes = POWERS.map(|power| Self { power, has_logarithm, ..Self::default() });
            let laws = shapes.into_iter().filter_map(|shape| solve(shape, has_constant));
            laws.min_by(|one, other| error(one).total_cmp(&error(other)))
        });
        let better = |simple: Self, involved: Self| {
            if error(&simple) > GOOD_ENOUGH && error(&involved) < 0.5 * error(&simple) { involved } else { simple }
        };
        best_of_each.reduce(better).unwrap_or_default()
    }

    fn term(&self, x: f64) -> f64 {
        x.powf(self.power) * if self.has_logarithm { x.log2() } else { 1.0 }
    }

    pub fn at(&self, x: f64) -> f64 {
        self.constant + self.factor * self.term(x)
    }

    /// Such as `1.00 ms + 20.0 ms / ranks`.
    pub fn spell(&self, variable: &str) -> String {
        let constant =
            if self.constant >= 1.0 { format!("{} + ", duration(self.constant as u64)) } else { String::new() };
        let factor =
            if self.factor >= 100.0 { duration(self.factor as u64) } else { format!("{:.2e} ns", self.factor) };
        let operator = if self.power < 0.0 { '/' } else { '×' };
        let power = match (self.power.abs() * 100.0).round() / 100.0 {
            0.0 => String::new(),
            1.0 => format!(" {operator} {variable}"),
            power => format!(" {operator} {variable}^{power}"),
        };
        let logarithm = if self.has_logarithm { format!(" × log2({variable})") } else { String::new() };
        format!("{constant}{factor}{power}{logarithm}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn law(time: impl Fn(f64) -> f64) -> String {
        let noise = [1.01, 0.99, 1.0, 1.01, 0.99];
        Law::fit(&Vec::from_iter([2.0, 4.0, 8.0, 16.0, 64.0].into_iter().zip(noise).map(|(x, by)| (x, by * time(x)))))
            .spell("p")
    }

    #[test]
    fn noisy_times_give_the_law_that_made_them() {
        assert_eq!(law(|_| 5e6), "5.00 ms");
        assert_eq!(law(|p| 5e6 / p), "5.00 ms / p");
        assert_eq!(law(|p| 5e6 * p * p), "5.00 ms × p^2");
        assert_eq!(law(|p| 5e6 * p * p.log2()), "5.00 ms × p × log2(p)");
        let amdahl = law(|p| 1e6 + 8e6 / p);
        assert!(amdahl.contains(" + 8.") && amdahl.ends_with(" ms / p"), "{amdahl}");
    }

    #[test]
    fn times_of_nothing_have_a_law() {
        assert_eq!(Law::fit(&[(1.0, 0.0), (2.0, 0.0)]).at(4.0), 0.0);
    }
}
