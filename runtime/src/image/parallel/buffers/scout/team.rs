//! Stands in for OpenMP's threads, which a scout lacks: it runs a parallel region once for each of them in turn.
//!
//! GCC's code divides a loop by asking for the thread's number, and the rest of libgomp works without a team.
//! Values may come out wrong, since barriers do nothing, but a scout is after addresses.

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::machine;
use crate::image::gates::loader::Symbols;
use crate::image::{arch, sys};

const REPLACED: [&str; 3] = ["GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"];

/// Where libgomp's functions are.
#[derive(Clone, Copy)]
pub struct OpenMp {
    replaced: [usize; REPLACED.len()],
    get_max_threads: usize,
}

static GET_MAX_THREADS: AtomicUsize = AtomicUsize::new(0);
static OWN_NUMBER: AtomicU32 = AtomicU32::new(0);
/// 0 outside any region.
static TEAM_SIZE: AtomicU32 = AtomicU32::new(0);

impl OpenMp {
    /// `None` unless libgomp is the process's only OpenMP runtime.
    pub fn find(objects: impl Iterator<Item = Symbols> + Clone) -> Option<Self> {
        let find = |name: &str| objects.clone().find_map(|object| object.find(name));
        let [parallel, number, size] = REPLACED.map(find);
        let found = Self { replaced: [parallel?, number?, size?], get_max_threads: find("omp_get_max_threads")? };
        find("__kmpc_fork_call").is_none().then_some(found)
    }

    /// Puts traps in the scout's copy of the library.
    pub fn take_over(&self) -> Option<()> {
        GET_MAX_THREADS.store(self.get_max_threads, Relaxed);
        self.replaced.iter().try_for_each(|&entry| {
            // SAFETY: The page is private, gains rights only, and starts a function there.
            unsafe {
                sys::protect(entry & !(arch::page_bytes() - 1), 1, sys::READ_WRITE | sys::READ_EXECUTE).ok()?;
                machine::put_trap(entry);
            }
            Some(())
        })
    }

    /// What runs in the place of the function that starts at a trap.
    pub fn replacement(&self, trap: usize) -> Option<usize> {
        let replacements = [run_region as *const (), own_number as *const (), team_size as *const ()];
        Some(replacements[self.replaced.iter().position(|&entry| entry == trap)?] as usize)
    }
}

extern "C" fn run_region(region: extern "C" fn(usize), data: usize, wanted: u32) {
    let (outer_number, outer_size) = (OWN_NUMBER.load(Relaxed), TEAM_SIZE.load(Relaxed));
    let size = match wanted {
        _ if outer_size != 0 => 1,
        // SAFETY: It takes no arguments.
        0 => unsafe { super::super::super::ask(GET_MAX_THREADS.load(Relaxed), []) as u32 },
        wanted => wanted,
    };
    TEAM_SIZE.store(size, Relaxed);
    for number in 0..size {
        OWN_NUMBER.store(number, Relaxed);
        region(data);
    }
    OWN_NUMBER.store(outer_number, Relaxed);
    TEAM_SIZE.store(outer_size, Relaxed);
}

extern "C" fn own_number() -> u32 {
    OWN_NUMBER.load(Relaxed)
}

extern "C" fn team_size() -> u32 {
    TEAM_SIZE.load(Relaxed).max(1)
}
