//! What time is spent on: computing, communication, OpenMP's runtime, or files.

use crate::{CallPath, Function, FunctionId, Profile, Thread};

/// What a function's time is spent on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    /// The program's own work, and every library not named below.
    Compute,
    /// MPI, in any binding.
    Mpi,
    /// OpenSHMEM.
    Shmem,
    /// The OpenMP runtime: starting regions, sharing out work and waiting. The regions' bodies are compute.
    OpenMp,
    /// Reading and writing files.
    Io,
}

impl Category {
    /// Every category, in the order in which reports list them.
    pub const ALL: [Self; 5] = [Self::Compute, Self::Mpi, Self::Shmem, Self::OpenMp, Self::Io];

    /// The name that reports print.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Mpi => "MPI",
            Self::Shmem => "SHMEM",
            Self::OpenMp => "OpenMP",
            Self::Io => "I/O",
        }
    }
}

const IO_FUNCTIONS: &str = "open openat creat close read write pread pwrite readv writev preadv pwritev lseek fsync \
    fdatasync fopen fclose fread fwrite fflush fseek fgets fputs puts getline getdelim fprintf vfprintf printf fscanf";

const SHMEM_PREFIXES: [&str; 8] =
    ["shmem_", "shmemx_", "pshmem_", "shmalloc", "shfree", "shrealloc", "shmemalign", "start_pes"];

/// How the file names of the OpenMP runtimes start. Most of their functions have no symbol once they are stripped.
const OPENMP_RUNTIMES: [&str; 5] = ["libgomp.", "libgomp-", "libomp.", "libomp-", "libiomp"];

impl Function {
    /// What its self time is spent on, going by its symbol and its module.
    pub fn category(&self) -> Category {
        let symbol = self.symbol.as_deref().unwrap_or_default();
        let is_import = self.address.is_none();
        let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| symbol.starts_with(prefix));
        let plain = symbol.trim_start_matches("__").trim_start_matches("isoc99_");
        let plain = plain.trim_end_matches("_chk").trim_end_matches("_unlocked").trim_end_matches("64");
        // Programs name their own helpers `mpi_something` too, so lower case counts only for an import.
        if starts_with_any(&["MPI_", "PMPI_", "MPIX_", "PMPIX_"])
            || (is_import && starts_with_any(&["mpi_", "pmpi_", "mpix_"]))
        {
            Category::Mpi
        } else if is_import && starts_with_any(&SHMEM_PREFIXES) {
            Category::Shmem
        } else if starts_with_any(&["GOMP_", "gomp_", "__kmpc_", "__kmp_"])
            || (is_import && symbol.starts_with("omp_"))
            || OPENMP_RUNTIMES.iter().any(|runtime| self.module.starts_with(runtime))
        {
            Category::OpenMp
        } else if starts_with_any(&["_gfortran_st_", "_gfortran_transfer_", "_IO_"])
            || IO_FUNCTIONS.split_whitespace().any(|name| name == plain)
        {
            Category::Io
        } else {
            Category::Compute
        }
    }

    /// Whether it is the OpenMP runtime's call that runs a parallel region, and waits for its end.
    pub fn opens_region(&self) -> bool {
        let symbol = self.symbol.as_deref().unwrap_or_default();
        symbol.starts_with("GOMP_parallel") || symbol.starts_with("__kmpc_fork_")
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

#[cfg(test)]
mod tests {
    use super::*;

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
