//! How time is spread over ranks and threads.

use crate::{Part, Thread, Totals, Traffic};

/// One time's values over several ranks or threads.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spread {
    /// The least.
    pub min_ns: u64,
    /// The mean.
    pub mean_ns: u64,
    /// The greatest.
    pub max_ns: u64,
    /// The place of the first value that is the greatest.
    pub slowest: usize,
}

impl Spread {
    /// All zeros if there are no values.
    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        let mut sum = Sum::default();
        values.into_iter().enumerate().for_each(|(place, value)| sum.add(place, value));
        sum.spread(sum.count)
    }

    /// How much longer than the mean the slowest takes, as a fraction of the mean.
    pub fn imbalance(&self) -> f64 {
        (self.max_ns - self.mean_ns) as f64 / self.mean_ns.max(1) as f64
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    count: usize,
    total: u128,
    spread: Spread,
}

impl Sum {
    fn add(&mut self, place: usize, value: u64) {
        self.spread.min_ns = if self.count == 0 { value } else { value.min(self.spread.min_ns) };
        if value > self.spread.max_ns {
            (self.spread.max_ns, self.spread.slowest) = (value, place);
        }
        (self.count, self.total) = (self.count + 1, self.total + u128::from(value));
    }

    /// The members that added nothing count as zero.
    fn spread(&self, members: usize) -> Spread {
        let min_ns = if self.count < members { 0 } else { self.spread.min_ns };
        Spread { min_ns, mean_ns: (self.total / members.max(1) as u128) as u64, ..self.spread }
    }
}

impl<'a> Totals<'a> {
    /// The parts in scope by rank. A process that has no rank stands alone.
    pub fn ranks(&self) -> impl Iterator<Item = &[Part<'a>]> {
        self.parts.chunk_by(|one, other| one.process.rank.is_some() && one.process.rank == other.process.rank)
    }

    /// Each function's self time over [`Self::ranks`], indexed by its id.
    pub fn spread_over_ranks(&self) -> Vec<Spread> {
        self.spread(self.ranks().map(|parts| parts.iter().flat_map(|part| part.threads)))
    }

    /// The same over [`Self::threads`].
    pub fn spread_over_threads(&self) -> Vec<Spread> {
        self.spread(self.threads().map(std::iter::once))
    }

    fn spread(&self, members: impl Iterator<Item: Iterator<Item = &'a Thread>>) -> Vec<Spread> {
        let count = self.profile.functions.len();
        let (mut sums, mut own, mut called, mut place) =
            (vec![Sum::default(); count], vec![None; count], Vec::new(), 0);
        for threads in members {
            for entry in threads.flat_map(|thread| &thread.functions) {
                let time = own[entry.function.0].get_or_insert_with(|| {
                    called.push(entry.function.0);
                    0
                });
                *time = entry.cost.self_ns.saturating_add(*time);
            }
            called.drain(..).for_each(|function| sums[function].add(place, own[function].take().unwrap_or(0)));
            place += 1;
        }
        sums.iter().map(|sum| sum.spread(place)).collect()
    }

    /// The messages from or to the rank in scope, or all of them.
    pub fn messages(&self) -> impl Iterator<Item = &'a Traffic> + use<'a> {
        let rank = self.scope.rank.or(self.scope.pid.and(self.parts.first().and_then(|part| part.process.rank)));
        self.profile.messages.iter().filter(move |pair| rank.is_none_or(|rank| rank == pair.from || rank == pair.to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Profile;

    #[test]
    fn a_rank_that_never_calls_a_function_counts_as_zero() {
        let profile = Profile::sketch(&[("main", 1, 10), ("main;solve", 1, 30)])
            .with_rank(&[&[("main", 1, 20), ("main;solve", 1, 50)], &[("solve", 1, 40)]])
            .with_rank(&[&[("main", 1, 30)]]);
        let totals = Totals::of(&profile);
        let [main, solve] = totals.spread_over_ranks()[..] else { panic!("two functions") };
        assert_eq!(main, Spread { min_ns: 10, mean_ns: 20, max_ns: 30, slowest: 2 });
        assert_eq!((solve, solve.imbalance()), (Spread { min_ns: 0, mean_ns: 40, max_ns: 90, slowest: 1 }, 1.25));
        assert_eq!(totals.spread_over_threads()[1], Spread { min_ns: 0, mean_ns: 30, max_ns: 50, slowest: 1 });
    }
}
