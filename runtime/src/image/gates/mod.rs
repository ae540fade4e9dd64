//! Sees every call of a library's function, whoever makes it, by putting a *gate* in the function's place.
//!
//! The function's symbol is changed in memory to name the gate, so whatever the loader binds later, lazily or for
//! `dlopen` and `dlsym`, leads there. What it has bound already is changed too. A set of gates is a module like any
//! other, whose functions are imports: a gate runs an entry probe, [`run`], and an exit probe.

mod arrivals;
pub mod code;
mod crash_reports;
mod file_id;
mod install;
pub mod loader;
mod names;
mod own;
pub mod patch;

use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering};

pub use self::install::{close_own, install};
pub use self::own::{is_permanent, update_dynamic_section_alone};
use super::parallel::{self, Action};
use super::thread::Thread;

/// One redirected function. Its code knows where it is.
#[repr(C)]
pub struct Gate {
    pub target: usize,
    /// Its number in the process.
    pub function: u32,
    /// For a poll, where its last call returned to.
    pub site: AtomicUsize,
    code: usize,
    action: Action,
    /// It has a `PMPI_` name, by which the library calls itself.
    is_inner_name: bool,
}

/// Where a set of gates finds the runtime.
#[repr(C)]
pub struct Handlers {
    /// Where gates start. The first suits any; see [`code::route_for`].
    pub routes: [AtomicUsize; code::ROUTES],
    pub enter: usize,
    pub run: usize,
}

/// The arguments and the result of a call that passes a gate.
#[repr(C)]
pub struct Call {
    pub vectors: [u128; 2],
    pub registers: [usize; code::REGISTER_ARGUMENTS],
    /// The arguments that are not in registers. They belong to the callee.
    pub stack: *mut usize,
    pub result: usize,
}

impl Call {
    /// The longest in MPI has 14, with Fortran's error code.
    pub const MOST_ARGUMENTS: usize = 16;

    /// An integer or pointer argument. Those in vector registers have no index.
    pub fn argument(&self, index: usize) -> usize {
        let on_stack = || {
            // SAFETY: The function has that many arguments.
            unsafe { *self.stack.add(index - code::REGISTER_ARGUMENTS) }
        };
        self.registers.get(index).copied().unwrap_or_else(on_stack)
    }

    pub fn set_argument(&mut self, index: usize, value: usize) {
        match self.registers.get_mut(index) {
            Some(register) => *register = value,
            // SAFETY: The function has that many arguments.
            None => unsafe { *self.stack.add(index - code::REGISTER_ARGUMENTS) = value },
        }
    }

    /// Makes the call that the program asked for. Probes under it change the thread, as the compiler must be told.
    pub fn forward(&mut self, gate: &Gate, thread: *mut Thread) {
        // SAFETY: The arguments are the caller's, or stand for them.
        unsafe { code::forward(self, gate.target, thread.cast()) }
    }
}

/// The communication call that a thread is in.
#[derive(Clone, Copy, Default)]
pub struct OpenCall {
    /// Its stack pointer, or 0. After a `longjmp` out of an error handler it is stale.
    pub stack: usize,
    /// It is a Fortran binding, and the C call that it makes will tell what it does.
    awaits_c_call: bool,
}

impl OpenCall {
    pub fn of(call: &Call, awaits_c_call: bool) -> Self {
        Self { stack: call.stack as usize, awaits_c_call }
    }

    pub fn encloses(&self, call: &Call) -> bool {
        (call.stack as usize) < self.stack
    }
}

/// The process's gates. They change only while a module is being loaded or unloaded.
pub struct Gates {
    /// Where the communication libraries lie.
    libraries: UnsafeCell<[Range<usize>; Self::MOST_LIBRARIES]>,
    library_count: AtomicUsize,
    newest: UnsafeCell<Option<&'static install::Set>>,
}

impl Gates {
    const MOST_LIBRARIES: usize = 32;

    pub fn new() -> Self {
        let libraries = UnsafeCell::new([const { 0..0 }; Self::MOST_LIBRARIES]);
        Self { libraries, library_count: AtomicUsize::new(0), newest: UnsafeCell::new(None) }
    }

    fn add_library(&self, place: Range<usize>) {
        let count = self.library_count.load(Ordering::Relaxed);
        if count < Self::MOST_LIBRARIES {
            // SAFETY: Nobody reads the element until the count includes it.
            unsafe { (*self.libraries.get())[count] = place };
            self.library_count.store(count + 1, Ordering::Release);
        }
    }

    fn is_in_library(&self, address: usize) -> bool {
        // SAFETY: The elements that the count includes never change.
        let library = |index: usize| unsafe { &(*self.libraries.get())[index] };
        (0..self.library_count.load(Ordering::Acquire)).any(|index| library(index).contains(&address))
    }
}

/// What follows the start of a gate: a jump to `next`, or if that is 0 a return with `result`.
#[repr(C)]
pub struct Routed {
    next: usize,
    result: usize,
}

/// Where a call goes from the start of its gate. What a library calls to carry out a call is part of that call, but
/// what the program's callbacks call is not.
pub extern "C" fn route(gate: &Gate, return_address: usize, call: &mut Call) -> Routed {
    let jump = |next| Routed { next, result: 0 };
    let Some(thread) = Thread::known() else { return jump(gate.code + code::TIMED) };
    let is_inner = thread.parallel.open_call.encloses(call)
        && (gate.is_inner_name
            || code::runtime().contains(&return_address)
            || thread.process.gates.is_in_library(return_address));
    match &gate.action {
        Action::Mpi(_) if is_inner && thread.parallel.open_call.awaits_c_call => jump(code::handlers().run),
        _ if is_inner => jump(gate.target),
        Action::Mpi(signature) if signature.polls => {
            parallel::untimed_poll(signature, gate, return_address, call, thread)
                .map_or(jump(gate.code + code::TIMED), |result| Routed { next: 0, result })
        }
        _ => jump(gate.code + code::TIMED),
    }
}

/// Makes the call, and records what it did.
pub extern "C" fn run(gate: &Gate, call: &mut Call) {
    let Some(thread) = Thread::known() else { return call.forward(gate, core::ptr::null_mut()) };
    let outer = thread.parallel.open_call;
    thread.parallel.open_call = OpenCall::of(call, matches!(gate.action, Action::Binding));
    parallel::observe(&gate.action, gate, call, thread);
    thread.parallel.open_call = outer;
}
