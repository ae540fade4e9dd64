//! Says in the trace where each communication call was made, and how much of its time was the library's.

use core::ptr::NonNull;

use super::Action;
use super::map::Map;
use crate::image::gates::{Call, Gate};
use crate::image::modules::Loaded;
use crate::image::sys::SignalsBlocked;
use crate::image::thread::Thread;
use crate::image::{arch, attach};
use crate::layout::module::Traits;
use crate::layout::trace::{Record, call};

/// A place in the program as records give it: a function's number plus one, and an address in the original file.
/// Either is 0 if it is unknown.
pub type Place = [u64; 2];

#[derive(Default)]
pub struct Calls {
    /// By return address and call path: the place, and a number for the pair.
    known: Map<(Place, u32)>,
    count: u32,
    pub open: Open,
}

/// The call that the thread is in.
#[derive(Clone, Copy, Default)]
pub struct Open {
    /// The number of its site.
    pub site: u32,
    /// Its arguments, if it is a Fortran binding that has yet to make its C call.
    binding: Option<NonNull<Call>>,
    /// The bits of [`call`] that concern its status.
    status: u64,
    /// When the library began.
    pub began: u64,
    /// When it ended, if recording has done more since.
    pub ended: Option<u64>,
}

impl Calls {
    /// For a thread that starts a new call tree.
    pub fn forget_sites(&mut self) {
        self.known.with(|known| known.clear());
    }
}

/// Makes the call and records it, in a traced run.
#[inline(never)]
pub fn trace(action: &Action, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    if matches!(action, Action::Local) {
        // Copying arguments that it does not have would read the caller's variables, which may be watched.
        let mut nothing = [0; Call::MOST_ARGUMENTS];
        call.stack = nothing.as_mut_ptr();
        return call.forward(gate, thread);
    }
    if let Some(binding) = thread.parallel.calls.open.binding.take().filter(|binding| binding.as_ptr() > call) {
        // SAFETY: The binding has not returned, so its gate's frame still holds them.
        thread.parallel.calls.open.status = status_bits(action, call, Some(unsafe { binding.as_ref() }), thread);
        return super::carry_out(action, gate, call, thread);
    }
    let entered = arch::ticks();
    let is_watched = thread.review_watches(entered);
    thread.record_omitted_polls(entered);
    if !thread.is_tracing() {
        return super::carry_out(action, gate, call, thread);
    }
    let ([function, address], site) = thread.site_of(call);
    let binding = matches!(action, Action::Binding).then(|| NonNull::from(&*call));
    let status = status_bits(action, call, None, thread);
    let open = Open { site, binding, status, began: arch::ticks(), ended: None };
    let outer = core::mem::replace(&mut thread.parallel.calls.open, open);
    super::carry_out(action, gate, call, thread);
    let Open { began, ended, status, .. } = core::mem::replace(&mut thread.parallel.calls.open, outer);
    let ended = ended.unwrap_or_else(arch::ticks);
    thread.scout_ahead();

    let (last, now) = (thread.last_probe(), arch::ticks());
    thread.note_return(now);
    let site = u64::from(site) << call::BITS | status | if is_watched { call::WATCHED } else { 0 };
    let [before, library, after] = [(entered, began), (began, ended), (ended, now)].map(|(a, b)| b.saturating_sub(a));
    // The profile is not to count what tracing took as the library's time.
    thread.move_last_probe(last, (last + before + after).min(now));
    thread.trace_quickly(Record::Call, now, &[function, address, site, before, library, after]);
}

fn status_bits(action: &Action, call: &Call, binding: Option<&Call>, thread: &Thread) -> u64 {
    let Action::Mpi(signature) = action else { return 0 };
    thread.process.parallel.mpi.status_bits(signature, call, binding)
}

/// The place of an instruction of a measured function.
pub fn place_at(modules: &Loaded, pc: usize) -> Option<Place> {
    let function = modules.code_at(pc).filter(|code| !code.traits.has(Traits::IMPORT))?.function?;
    Some([u64::from(function) + 1, modules.original_address(pc, function).unwrap_or(0)])
}

impl Thread {
    /// Signals must be blocked.
    pub fn loaded_modules(&mut self) -> Loaded<'static> {
        self.process.modules.read((attach::tables(), attach::first_function()), &mut self.code_cache)
    }

    fn site_of(&mut self, call: &Call) -> (Place, u32) {
        // SAFETY: On every architecture a gate keeps its return address just below the arguments.
        let return_address = arch::return_address(unsafe { *call.stack.sub(1) });
        let key = (return_address, self.frames.top().node);
        self.parallel.calls.known.with(|known| known.get(key).copied()).unwrap_or_else(|| {
            self.parallel.calls.count += 1;
            let site = (self.caller(return_address).unwrap_or_default(), self.parallel.calls.count);
            self.parallel.calls.known.with(|known| known.insert(key, site));
            site
        })
    }

    /// A function that jumped to the library has left no address. The reader can find its jump.
    #[cold]
    fn caller(&mut self, return_address: usize) -> Option<Place> {
        let _signals = SignalsBlocked::new();
        let (modules, pc) = (self.loaded_modules(), return_address.wrapping_sub(1));
        let (gate, below) = (self.frames.top(), self.frames.below_top()?);
        let timed = below.function_cell().map(|cell| self.tree.function(cell).link.number());
        let without_address = |function: u32| [u64::from(function) + 1, 0];
        let Some(code) = modules.code_at(pc).filter(|_| below.stack_pointer != gate.stack_pointer) else {
            return timed.map(without_address);
        };
        // SAFETY: The address lies in a region.
        let called = unsafe { arch::direct_callee(return_address) }.and_then(|entry| place_at(&modules, entry));
        let in_filtered_function = || {
            let address = modules.original_address(pc, timed?).filter(|_| code.function.is_none());
            Some([u64::from(timed?) + 1, address.unwrap_or(0)])
        };
        called.map(|[function, _]| [function, 0]).or_else(|| place_at(&modules, pc)).or_else(in_filtered_function)
    }
}
