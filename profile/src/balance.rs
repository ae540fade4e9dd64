//! How time is divided: between categories, and over ranks and threads.

use crate::{CallPath, Category, Function, FunctionId, Part, Profile, Thread, Totals, Traffic};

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

/// Self time in each category, in the order of [`Category::ALL`].
pub type Shares = [u64; Category::ALL.len()];

/// The category of each of a profile's functions, worked out once.
pub struct Categories(Vec<(Category, bool)>);

/// Whether the function is the inside of a library that was measured, and runs none of the program's own work.
fn is_library_through_and_through(function: &Function, category: Category) -> bool {
    let is_inner = |symbol: &str| symbol.starts_with("__kmp_") && !symbol.starts_with("__kmp_invoke");
    match category {
        Category::Compute => false,
        Category::OpenMp => function.symbol.as_deref().is_some_and(is_inner),
        _ => function.address.is_some(),
    }
}

/// How the file names start of the libraries that run threads of their own for MPI.
const MPI_LIBRARIES: [&str; 5] = ["libmpi.", "libmpich.", "libopen-pal.", "libopen-rte.", "libpmix."];

impl Categories {
    /// Goes by [`Function::category`].
    pub fn of(profile: &Profile) -> Self {
        let functions = profile.functions.iter().map(|function| (function, function.category()));
        Self(functions.map(|(function, own)| (own, is_library_through_and_through(function, own))).collect())
    }

    /// The function's own.
    pub fn of_function(&self, function: FunctionId) -> Category {
        self.0[function.0].0
    }

    /// What the threads' time went on.
    pub fn shares<'a>(&self, profile: &Profile, threads: impl IntoIterator<Item = &'a Thread>) -> Shares {
        self.divide(profile, threads, |path| path.cost.self_ns)
    }

    /// Sums a self value of the threads' paths by category. An ordinary import under a call of another category, such
    /// as the `malloc` of an MPI call, is part of that call. So is all that a measured library calls to carry it out.
    /// The threads that a measured MPI library starts count as MPI.
    pub fn divide<'a>(
        &self,
        profile: &Profile,
        threads: impl IntoIterator<Item = &'a Thread>,
        value: impl Fn(&CallPath) -> u64,
    ) -> Shares {
        const COMPUTE: (Category, bool) = (Category::Compute, false);
        let around_root = |root: &CallPath| {
            let function = root.function.map(|id| &profile.functions[id.0]).filter(|it| it.address.is_some());
            let module = function.map_or("", |function| &function.module);
            if MPI_LIBRARIES.iter().any(|library| module.starts_with(library)) {
                (Category::Mpi, true)
            } else {
                COMPUTE
            }
        };
        let (mut shares, mut of_path) = (Shares::default(), Vec::new());
        for thread in threads {
            of_path.clear();
            for path in &thread.paths {
                let outer @ (around, is_inside) =
                    path.parent.map_or_else(|| around_root(path), |parent| of_path[parent]);
                let is_part = |id: FunctionId| {
                    // On aarch64, libgomp waits in `syscall`, which a static program has among its own functions.
                    let function = &profile.functions[id.0];
                    let is_import = function.address.is_none() || function.symbol.as_deref() == Some("syscall");
                    (is_import && around != Category::Compute) || (is_inside && self.0[id.0].0 != Category::OpenMp)
                };
                let own = path.function.map_or(COMPUTE, |id| if is_part(id) { outer } else { self.0[id.0] });
                of_path.push(own);
                shares[own.0 as usize] = shares[own.0 as usize].saturating_add(value(path));
            }
        }
        shares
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

    #[test]
    fn what_a_library_calls_is_its_time_and_what_it_calls_back_is_not() {
        let mut profile = Profile::sketch(&[
            ("main;MPI_Reduce", 1, 1),
            ("main;MPI_Reduce;write", 1, 20),
            ("main;MPI_Reduce;add", 1, 300),
            ("main;write", 1, 4000),
        ]);
        for import in ["MPI_Reduce", "write"] {
            let import = profile.sketch_function(import);
            profile.functions[import.0].address = None;
        }
        assert_eq!(Categories::of(&profile).shares(&profile, &profile.processes[0].threads), [300, 21, 0, 0, 4000]);
    }

    #[test]
    fn the_threads_of_a_rewritten_mpi_library_do_not_compute() {
        let mut profile = Profile::default().with_rank(&[&[("main", 1, 1)], &[("progress;event_base_loop", 1, 20)]]);
        let start = profile.sketch_function("progress");
        profile.functions[start.0].module = "libopen-pal.so.40".into();
        assert_eq!(Categories::of(&profile).shares(&profile, &profile.processes[0].threads), [1, 20, 0, 0, 0]);
    }
}
