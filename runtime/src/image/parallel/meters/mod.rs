//! Counts the bytes of the heap and of I/O, by putting a *meter* in the place of the C library's functions.
//!
//! Unlike a gate, a meter reads no clock and is no function of the profile: it makes the call, and adds the bytes to
//! the caller's path. Its code is part of the runtime, so only a module that is never unloaded installs meters.
//! A few count nothing: they hide the meters and the copies from the program, or tell the runtime of calls that it
//! must prepare for.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod disguise;
mod placement;
mod table;

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::mem::offset_of;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::table::prepare;
use self::table::{HeapUse, Use};
use super::ask;
use super::resources::Level;
use crate::image::attach;
use crate::image::gates::loader::Symbols;
use crate::image::precautions::Change;
use crate::image::thread::Thread;
use crate::image::unwind::Position;
use crate::layout::module::Traits;
use crate::layout::parallel::Quantity;

/// How many the assembly has entries for, and how far apart those are.
const MOST_METERS: usize = 88;
const ENTRY_BYTES: usize = 16;
/// The meters before this one are for functions that take any number of arguments.
const FIRST_FIXED: usize = 6;

/// One redirected function.
#[derive(Clone, Copy)]
struct Meter {
    /// What it stands for, and what it calls. They differ for `printf` and its relatives.
    function: usize,
    target: usize,
    library: Symbols,
    /// The length of the function's code.
    size: usize,
    how: Use,
}

impl Meter {
    #[inline]
    fn forward(&self, arguments: [usize; 5]) -> usize {
        // SAFETY: No function in the table takes more than five arguments, or any but integers and pointers.
        unsafe { ask(self.target, arguments) }
    }
}

struct Meters(UnsafeCell<[Option<Meter>; MOST_METERS]>);

// SAFETY: A meter is written once, before anything leads to it.
unsafe impl Sync for Meters {}

static METERS: Meters = Meters(UnsafeCell::new([None; MOST_METERS]));
/// The allocator's `malloc_usable_size`.
static USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);

fn meter(index: usize) -> Option<&'static Meter> {
    // SAFETY: See `Sync` above.
    unsafe { &*METERS.0.get() }.get(index)?.as_ref()
}

fn entry(index: usize) -> usize {
    crate::image::arch::address_of!("instr_meter_entries") + index * ENTRY_BYTES
}

/// The top of the stack, as the assembly leaves it. The caller's arguments on the stack follow.
#[repr(C)]
struct Call {
    registers: [usize; arch::REGISTER_ARGUMENTS],
    /// Saved only for a function that takes any number of arguments.
    vectors: core::mem::MaybeUninit<[u128; 8]>,
    index: usize,
    padding: core::mem::MaybeUninit<usize>,
    frame_pointer: usize,
    return_address: usize,
}

impl Call {
    fn end(&self) -> usize {
        core::ptr::from_ref(self) as usize + size_of::<Self>()
    }

    fn caller(&self) -> Position {
        let pc = crate::image::arch::return_address(self.return_address);
        Position { pc, stack_pointer: self.end(), frame_pointer: self.frame_pointer, link: 0 }
    }

    /// Word by word, as they were stored: a wider load would have to wait for the stores.
    fn arguments(&self) -> [usize; 5] {
        // SAFETY: It is a reference.
        core::array::from_fn(|index| unsafe { core::ptr::read_volatile(&self.registers[index]) })
    }
}

/// What one thread keeps.
#[derive(Default)]
pub struct Private {
    /// What it has yet to add to the heap's level.
    unshared_bytes: i64,
    heap_calls: u32,
    /// Those that moved any bytes.
    calls: u32,
    paces: [placement::Pace; 4],
}

/// What the threads of a process share.
#[derive(Default)]
pub struct Shared {
    heap: Level,
}

/// What the assembly does last: a jump to `next` with the call's arguments, or if that is 0 a return with `result`.
#[repr(C)]
struct Outcome {
    result: usize,
    next: usize,
}

impl Outcome {
    fn returning(result: usize) -> Self {
        Self { result, next: 0 }
    }
}

core::arch::global_asm!(
    arch::assembly!(),
    pass = sym pass,
    ENTRY_BYTES = const ENTRY_BYTES,
    MOST_METERS = const MOST_METERS,
    FIRST_FIXED = const FIRST_FIXED,
    FRAME = const size_of::<Call>() - crate::image::arch::CALL_PUSH,
    vectors = const offset_of!(Call, vectors),
    index = const offset_of!(Call, index),
    frame_pointer = const offset_of!(Call, frame_pointer),
);

extern "C" fn pass(call: &Call) -> Outcome {
    let Some(meter) = meter(call.index) else { return Outcome::returning(0) };
    // The two most frequent get code of their own.
    match meter.how {
        Use::Heap(HeapUse::Allocate) => Outcome::returning(change_heap(HeapUse::Allocate, meter, call)),
        Use::Heap(HeapUse::Free) => Outcome::returning(change_heap(HeapUse::Free, meter, call)),
        _ => pass_other(meter, call),
    }
}

#[inline(never)]
fn pass_other(meter: &Meter, call: &Call) -> Outcome {
    let mut arguments = call.arguments();
    let (result, quantity, bytes) = match meter.how {
        Use::Heap(how) => return Outcome::returning(change_heap(how, meter, call)),
        Use::Describe { .. } => return Outcome::returning(disguise::describe(arguments, meter)),
        Use::Backtrace => return Outcome::returning(disguise::backtrace(arguments, meter)),
        Use::NameFrames => return Outcome::returning(disguise::name_frames(arguments, meter)),
        Use::Announce(traits) => return announce(traits, arguments, meter),
        Use::Print { fixed_arguments } => {
            let mut rest = arch::VariableArguments::new(call, fixed_arguments.into());
            arguments[usize::from(fixed_arguments)] = &raw mut rest as usize;
            let result = meter.forward(arguments);
            (result, Quantity::BytesWritten, (result as i32).max(0) as u64)
        }
        Use::Move(quantity, measure) => {
            let result = meter.forward(arguments);
            // SAFETY: The table says what the arguments and the result of this function are.
            (result, quantity, unsafe { measure.bytes(arguments, result) })
        }
    };
    if let Some(thread) = recording_thread() {
        thread.add_bytes(quantity, bytes, call);
    }
    Outcome::returning(result)
}

/// The function is reached by a jump, since it may return twice or on another stack.
fn announce(traits: Traits, [first, second, third, fourth, _]: [usize; 5], meter: &Meter) -> Outcome {
    if let Some(change) = Change::of(traits, [first, second, third, fourth])
        && let Some(process) = attach::known_process()
    {
        process.prepare_for(change);
    }
    Outcome { result: 0, next: meter.target }
}

/// A forked child has its parent's cells until it has run a probe.
#[inline]
fn recording_thread() -> Option<&'static mut Thread> {
    Thread::known().filter(|thread| !thread.process.is_unnoticed_child())
}

#[inline(always)]
fn change_heap(how: HeapUse, meter: &Meter, call: &Call) -> usize {
    use HeapUse::*;
    // SAFETY: The block is one that the allocator has handed out and that has not been freed.
    let size_of = |block: usize| if block == 0 { 0 } else { unsafe { ask(USABLE_SIZE.load(Relaxed), [block]) as u64 } };
    let (arguments @ [first, second, ..], thread) = (call.arguments(), recording_thread());
    // SAFETY: It is a reference. The read is volatile because the call below may come back here.
    let calls_so_far =
        || thread.as_ref().map(|thread| unsafe { core::ptr::read_volatile(&thread.parallel.meters.heap_calls) });
    let old = if matches!(how, Free | Reallocate) { size_of(first) } else { 0 };
    let (calls_before, result) = (calls_so_far(), meter.forward(arguments));
    // An allocator may carry out one of its functions with others, which have then been counted.
    if calls_so_far() != calls_before {
        return result;
    }
    let (allocated, freed) = match how {
        Allocate => (size_of(result), 0),
        // SAFETY: It has just stored the block there.
        AllocateInPlace if result as i32 == 0 => (size_of(unsafe { *(first as *const usize) }), 0),
        Reallocate if result != 0 || second == 0 => (size_of(result), old),
        Free => (0, old),
        _ => return result,
    };
    let change = allocated as i64 - freed as i64;
    if let Some(thread) = thread {
        thread.note_freed(first..first.wrapping_add(freed as usize));
        let (own, process) = (&mut thread.parallel.meters, thread.process);
        own.heap_calls = own.heap_calls.wrapping_add(1);
        let peak = &mut process.header().usage.heap_peak;
        process.parallel.meters.heap.change_in_batches(&mut own.unshared_bytes, change, peak);
        thread.add_bytes(Quantity::BytesAllocated, allocated, call);
        thread.add_bytes(Quantity::BytesFreed, freed, call);
    } else if let Some(process) = attach::process() {
        let peak = if process.is_unnoticed_child() { &mut 0 } else { &mut process.header().usage.heap_peak };
        process.parallel.meters.heap.change(change, peak);
    }
    result
}

/// # Safety
/// The text must be terminated.
unsafe fn length(text: usize) -> u64 {
    // SAFETY: Passed on to the caller.
    unsafe { CStr::from_ptr(text as _) }.count_bytes() as u64
}
