//! What a run recorded about its ranks' communication and memory.

use crate::{Function, FunctionId};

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
        } else if is_import
            && starts_with_any(&[
                "shmem_",
                "shmemx_",
                "pshmem_",
                "shmalloc",
                "shfree",
                "shrealloc",
                "shmemalign",
                "start_pes",
            ])
        {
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

/// The point-to-point and one-sided messages whose data flowed from one world rank to another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The rank that the data came from.
    pub from: u32,
    /// The rank that it went to.
    pub to: u32,
    /// How many messages.
    pub count: u64,
    /// Their payload.
    pub bytes: u64,
    /// The messages by size, smallest first, with no empty class.
    pub sizes: Vec<SizeClass>,
}

/// The messages whose payload lies in one range: 0, 1, 2–3, 4–7 bytes and so on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SizeClass {
    /// The start of the range: zero or a power of two.
    pub least_bytes: u64,
    /// How many messages.
    pub count: u64,
}

/// The most memory that a process held at once. `None` is a figure that was not recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Memory {
    /// Resident bytes, as the kernel counts them.
    pub peak_rss_bytes: Option<u64>,
    /// Bytes from `malloc` and its relatives.
    pub heap_high_water_bytes: Option<u64>,
    /// Bytes in OpenSHMEM's symmetric heap.
    pub symmetric_high_water_bytes: Option<u64>,
}

/// The calls that one thread made of the function that `INSTR_STEP` names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Steps {
    /// An index into [`Profile::processes`](crate::Profile::processes).
    pub process: usize,
    /// The function.
    pub function: FunctionId,
    /// The wall time of each call that ended, in order.
    pub durations_ns: Vec<u64>,
}
