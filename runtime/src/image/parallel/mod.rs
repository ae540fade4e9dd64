//! What the calls that pass [`gates`](super::gates) do: messages and collective operations.
//! Also the bytes of the heap and of I/O, when things happen, in a trace, and which phase of the run is recorded.

mod buffers;
mod effort;
mod ledger;
mod map;
mod meters;
mod mpi;
pub mod phases;
mod resources;
mod shmem;
mod sites;
mod trace;

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

pub use self::mpi::untimed_poll;
pub use self::resources::note_peak_rss;
use super::gates::loader::Symbols;
use super::gates::patch::Redirection;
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
}

/// What is recorded of a call besides its time.
#[derive(Clone, Copy)]
pub enum Action {
    /// Nothing; it is some other call of MPI or OpenSHMEM.
    Time,
    /// The same for one that only asks the time or the rank. Programs call these as they work, and have no site traced.
    Local,
    /// It is a Fortran binding. The C call that it makes has the arguments in a known form.
    Binding,
    Mpi(mpi::Signature),
    Shmem(shmem::Operation),
}

impl Family {
    pub const ALL: [Self; 2] = [Self::Mpi, Self::Shmem];

    /// A library that defines one of these belongs to the family.
    pub fn telltales(self) -> &'static [&'static str] {
        match self {
            Self::Mpi => &["MPI_Init", "mpi_init_", "mpi_init_f08_"],
            Self::Shmem => &["shmem_init"],
        }
    }

    /// `None` for a function that gets no gate.
    pub fn action(self, name: &str) -> Option<Action> {
        match self {
            Self::Mpi => mpi::action(name),
            Self::Shmem => shmem::action(name),
        }
    }
}

impl Action {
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
    openmp: UnsafeCell<Option<buffers::OpenMp>>,
    meters: meters::Shared,
    has_meters: AtomicBool,
    residence: resources::Residence,
    trace_bytes: AtomicU64,
}

/// What one thread keeps.
#[derive(Default)]
pub struct Private {
    pub open_call: OpenCall,
    meters: meters::Private,
    scratch: map::Scratch,
    pub poll: mpi::Poll,
    trace_scratch: map::Scratch,
    pub trace: trace::Writer,
    calls: sites::Calls,
    buffers: buffers::Buffers,
    effort: effort::Effort,
    phase: phases::Phase,
    /// When the probe that the slow path is handling arrived.
    now: u64,
}

impl Shared {
    /// Finds the functions that recording will ask, before they get gates. Returns the bit of [`watching`] if it can.
    pub fn prepare(&self, family: Family, library: Symbols, objects: impl Iterator<Item = Symbols> + Clone) -> u32 {
        // SAFETY: Only calls of the libraries read it, and a library that is being loaded has none in progress.
        unsafe { *self.openmp.get() = buffers::OpenMp::find(objects.clone()) };
        let (ready, bit) = match family {
            Family::Mpi => (self.mpi.prepare(objects), watching::MPI),
            Family::Shmem => (self.shmem.prepare(library), watching::SHMEM),
        };
        if ready { bit } else { 0 }
    }

    /// What leads to the meters, and their bits of [`watching`]; nothing if another module has installed them.
    pub fn prepare_meters(
        &self,
        process: &Process,
        objects: impl Iterator<Item = Symbols> + Clone,
        is_measured: impl Fn(Symbols) -> bool,
    ) -> (alloc::vec::Vec<Redirection>, u32) {
        let is_first = !self.has_meters.swap(true, Ordering::Relaxed);
        if is_first { meters::prepare(&process.launch.settings, objects, is_measured) } else { Default::default() }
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
        self.residence.begin();
        self.trace_bytes.store(0, Ordering::Relaxed);
        self.watch(process, asked.iter().filter(|(is_asked, _)| *is_asked).map(|(_, bit)| bit).sum());
    }

    pub fn warn_of_unwatched(&self, process: &Process) {
        let (settings, watched) = (&process.launch.settings, self.watching.load(Ordering::Relaxed));
        let asked = [(settings.memory, watching::HEAP), (settings.io, watching::IO)];
        if asked.iter().any(|&(setting, bit)| setting == Some(true) && watched & bit == 0) {
            process.warn(
                "INSTR_MEMORY or INSTR_IO is ignored: the program itself must be rewritten, \
                 and take malloc and write from a shared library",
            );
        }
    }

    /// Adds to what the file says is being recorded.
    pub fn watch(&self, process: &Process, more: u32) {
        process.header().usage.watching = self.watching.fetch_or(more, Ordering::Relaxed) | more;
    }
}

pub fn observe(action: &Action, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    // A Fortran binding's time goes with that of the C call which it makes.
    let communicates = !matches!(action, Action::Local | Action::Binding);
    if communicates {
        thread.change_sides(true);
    }
    if thread.process.launch.settings.trace {
        sites::trace(action, gate, call, thread)
    } else {
        carry_out(action, gate, call, thread)
    }
    if communicates {
        thread.change_sides(false);
    }
}

#[inline]
fn carry_out(action: &Action, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    match action {
        Action::Time | Action::Local | Action::Binding => call.forward(gate, thread),
        Action::Mpi(signature) => mpi::observe(signature, gate, call, thread),
        Action::Shmem(operation) => shmem::observe(operation, gate, call, thread),
    }
}

/// Calls a library's function that takes only integers and pointers, and ignores the arguments that it lacks.
///
/// # Safety
/// `function` must be such a function, and the arguments must be valid for it.
pub unsafe fn ask<const N: usize>(function: usize, arguments: [usize; N]) -> usize {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: Passed on to the caller. Five arguments fit in registers on every architecture.
    unsafe {
        let function: extern "C" fn(usize, usize, usize, usize, usize) -> usize = core::mem::transmute(function);
        function(at(0), at(1), at(2), at(3), at(4))
    }
}
