//! Reads the names of MPI's and OpenSHMEM's functions, which each binding spells in its own way.

use instr_profile::{Category, Function};

/// A name in lower case and without its prefix: `waitall` for `PMPI_Waitall`. Fortran's have a suffix too.
pub struct Verb {
    text: String,
    pub is_mpi: bool,
}

impl Verb {
    /// `None` for a function that is not MPI's or OpenSHMEM's.
    pub fn of(function: &Function) -> Option<Self> {
        let is_mpi = match function.category() {
            Category::Mpi => true,
            Category::Shmem => false,
            _ => return None,
        };
        let symbol = function.symbol.as_deref()?.to_ascii_lowercase();
        let text = match symbol.split_once('_') {
            Some(("start", _)) | None => symbol,
            Some((_prefix, rest)) => rest.to_owned(),
        };
        Some(Self { text, is_mpi })
    }

    /// Spaces separate the words.
    pub fn starts_with_any(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.text.starts_with(word))
    }

    pub fn contains_any(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.text.contains(word))
    }

    pub fn starts_library(&self) -> bool {
        self.starts_with_any("init session_init start_pes") && !self.starts_with_any("initialized")
    }

    pub fn ends_library(&self) -> bool {
        self.starts_with_any("finalize") && !self.starts_with_any("finalized")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts_and_ends(symbol: &str) -> Option<[bool; 2]> {
        let verb = Verb::of(&Function { symbol: Some(symbol.into()), ..Function::default() })?;
        Some([verb.starts_library(), verb.ends_library()])
    }

    #[test]
    fn every_way_to_start_and_end_is_known() {
        for start in ["MPI_Init", "PMPI_Init_thread", "mpi_init_f08_", "MPI_Session_init", "shmem_init", "start_pes"] {
            assert_eq!(starts_and_ends(start), Some([true, false]), "{start}");
        }
        assert_eq!(starts_and_ends("mpi_finalize_"), Some([false, true]));
        for neither in ["MPI_Initialized", "MPI_Finalized", "MPI_Start", "MPI_Send_init", "shmalloc"] {
            assert_eq!(starts_and_ends(neither), Some([false, false]), "{neither}");
        }
        assert_eq!(starts_and_ends("solver_init"), None);
    }
}
