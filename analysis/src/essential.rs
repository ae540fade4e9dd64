//! The functions that advice never filters out: `main`, communication, and whatever leads to communication.

use instr_profile::{Category, Function, Totals};

/// For each function id, whether it must stay measured.
pub(crate) fn essential_functions(totals: &Totals) -> Vec<bool> {
    let functions = &totals.profile.functions;
    let communicates: Vec<_> = functions.iter().map(is_communication).collect();
    let mut essential: Vec<_> =
        functions.iter().map(|function| function.is_main() || is_communication(function)).collect();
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

fn is_communication(function: &Function) -> bool {
    matches!(function.category(), Category::Mpi | Category::Shmem)
}
