//! The functions that advice never filters out: `main`, communication, and whatever leads to communication.

use instr_profile::{Function, Totals};

/// For each function id, whether it must stay measured.
pub(crate) fn essential_functions(totals: &Totals) -> Vec<bool> {
    let functions = &totals.profile.functions;
    let communicates: Vec<_> = functions.iter().map(is_communication).collect();
    let mut essential: Vec<_> =
        functions.iter().map(|function| is_main(function) || is_communication(function)).collect();
    for thread in totals.threads() {
        let mut leads_there = vec![false; thread.paths.len()];
        // Children come after their parents, so one backward pass reaches every ancestor.
        for (index, path) in thread.paths.iter().enumerate().rev() {
            if leads_there[index] || path.function.is_some_and(|id| communicates[id.0]) {
                if let Some(id) = path.function {
                    essential[id.0] = true;
                }
                if let Some(parent) = path.parent {
                    leads_there[parent] = true;
                }
            }
        }
    }
    essential
}

fn is_main(function: &Function) -> bool {
    function.name == "main" || function.symbol.as_deref() == Some("MAIN__")
}

/// The upper-case prefixes belong to MPI even where it is linked in or rewritten. Programs use the others themselves.
fn is_communication(function: &Function) -> bool {
    let starts_with = |prefix: &&str| function.symbol.as_ref().is_some_and(|symbol| symbol.starts_with(prefix));
    ["MPI_", "PMPI_"].iter().any(starts_with)
        || (function.address.is_none() && ["mpi_", "pmpi_", "shmem_", "pshmem_"].iter().any(starts_with))
}
