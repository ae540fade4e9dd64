//! What the calls that pass [`gates`](super::gates) do: messages, collective operations, heap use and I/O.
//! Also when things happen, in a trace, and which phase of the run is recorded.

mod ledger;
mod map;
mod mpi;
pub mod phases;
mod resources;
mod shmem;
mod trace;

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

pub use self::mpi::untimed_poll;
pub use self::resources::note_peak_rss;
use super::gates::loader::Symbols;
use super::gates::{Call, Gate, OpenCall};
use super::launch::Settings;
use super::process::Process;
use super::thread::Thread;
use crate::layout::module::Traits;
use crate::layout::parallel::watching;

/// A kind of library whose calls are watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Mpi,
    Shmem,
    Heap,
    Io,
}

/// What is recorded of a call besides its time.
#[derive(Clone, Copy)]
pub enum Action {
    /// Nothing; it is some other call of MPI or OpenSHMEM.
    Time,
    /// It is a Fortran binding. The C call that it makes has the arguments in a known form.
    Binding,
    Mpi(mpi::Signature),
    Shmem(shmem::Operation),
    Resource(resources::Use),
}

/// Redirecting `malloc` and `write` slows a program down, so they are watched on request only.
pub fn families(settings: &Settings) -> impl Iterator<Item = Family> {
    [Some(Family::Mpi), Some(Family::Shmem), settings.memory.then_some(Family::Heap), settings.io.then_some(Family::Io)]
        .into_iter()
        .flatten()
}

impl Family {
    /// A library that defines one of these belongs to the family.
    pub fn telltales(self) -> &'static [&'static str] {
        match self {
            Self::Mpi => &["MPI_Init", "mpi_init_", "mpi_init_f08_"],
            Self::Shmem => &["shmem_init"],
            Self::Heap => &["malloc"],
            Self::Io => &["fwrite"],
        }
    }

    /// A tool's wrappers of MPI call the next library's. An allocator hides those that come after it.
    pub fn most_libraries(self) -> usize {
        if self.communicates() { usize::MAX } else { 1 }
    }

    pub fn communicates(self) -> bool {
        matches!(self, Self::Mpi | Self::Shmem)
    }

    /// `None` for a function that gets no gate.
    pub fn action(self, name: &str) -> Option<Action> {
        match self {
            Self::Mpi => mpi::action(name),
            Self::Shmem => shmem::action(name),
            Self::Heap => resources::heap_use(name).map(Action::Resource),
            Self::Io => resources::io_use(name).map(Action::Resource),
        }
    }
}

impl Action {
    pub fn communicates(&self) -> bool {
        !matches!(self, Self::Resource(_))
    }

    pub fn traits(&self) -> Traits {
        match self {
            Self::Mpi(signature) if signature.polls => Traits::IMPORT | Traits::POLLS,
            _ => Traits::IMPORT | Traits::WAITS,
        }
    }
}

/// What the threads of a process share.
#[derive(Default)]
pub struct Shared {
    watching: AtomicU32,
    pub mpi: mpi::Shared,
    shmem: shmem::Shared,
    heap: resources::Heap,
    trace_bytes: AtomicU64,
}

/// What one thread keeps.
#[derive(Default)]
pub struct Private {
    pub open_call: OpenCall,
    scratch: map::Scratch,
    pub poll: mpi::Poll,
    trace_scratch: map::Scratch,
    trace: trace::Writer,
    phase: phases::Phase,
    /// When the probe that the slow path is handling arrived.
    now: u64,
}

impl Shared {
    /// Finds the functions that recording will ask, before they get gates. Returns the bit of [`watching`] if it can.
    pub fn prepare(&self, family: Family, library: Symbols, objects: impl Iterator<Item = Symbols> + Clone) -> u32 {
        let (ready, bit) = match family {
            Family::Mpi => (self.mpi.prepare(objects), watching::MPI),
            Family::Shmem => (self.shmem.prepare(library), watching::SHMEM),
            Family::Heap => (self.heap.prepare(library), watching::HEAP),
            Family::Io => (true, watching::IO),
        };
        if ready { bit } else { 0 }
    }

    /// Tells a new file, the first or a forked child's, what is being recorded.
    pub fn begin(&self, process: &Process) {
        let Settings { trace, step, under, window, .. } = &process.launch.settings;
        let asked = [
            (*trace, watching::TRACE),
            (step.is_some(), watching::STEPS),
            (under.is_some(), watching::UNDER),
            (window.is_some(), watching::WINDOW),
        ];
        self.trace_bytes.store(0, Ordering::Relaxed);
        self.watch(process, asked.iter().filter(|(is_asked, _)| *is_asked).map(|(_, bit)| bit).sum());
    }

    pub fn warn_of_unwatched(&self, process: &Process) {
        let (settings, watched) = (&process.launch.settings, self.watching.load(Ordering::Relaxed));
        if (settings.memory && watched & watching::HEAP == 0) || (settings.io && watched & watching::IO == 0) {
            process.warn(
                "INSTR_MEMORY or INSTR_IO is ignored: the program must take malloc and write from a shared library",
            );
        }
    }

    /// Adds to what the file says is being recorded.
    pub fn watch(&self, process: &Process, more: u32) {
        process.header().usage.watching = self.watching.fetch_or(more, Ordering::Relaxed) | more;
    }
}

pub fn observe(action: &Action, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    match action {
        Action::Time | Action::Binding => call.forward(gate, thread),
        Action::Mpi(signature) => mpi::observe(signature, gate, call, thread),
        Action::Shmem(operation) => shmem::observe(operation, gate, call, thread),
        Action::Resource(how) => resources::observe(*how, gate, call, thread),
    }
}

/// Calls a library's function that takes only integers and pointers, and ignores the arguments that it lacks.
///
/// # Safety
/// `function` must be such a function, and the arguments must be valid for it.
unsafe fn ask<const N: usize>(function: usize, arguments: [usize; N]) -> usize {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: Passed on to the caller. Five arguments fit in registers on every architecture.
    unsafe {
        let function: extern "C" fn(usize, usize, usize, usize, usize) -> usize = core::mem::transmute(function);
        function(at(0), at(1), at(2), at(3), at(4))
    }
}
