//! Forks a scout, confines it, and handles its signals.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use super::machine::{Context, Stepper, call};
use super::memory::{Admission, Memory};
use super::{Mission, Side, calls};
use crate::image::gates::code;
use crate::image::sys::{self, File};
use crate::image::{arch, counters};

const SIGKILL: usize = 9;
const SIGTRAP: usize = 5;
const SIGSEGV: usize = 11;
const SIGPROF: usize = 27;
const SIGSYS: usize = 31;
/// With those of illegal instructions, bus errors and arithmetic.
const HANDLED: [usize; 7] = [SIGTRAP, SIGSEGV, SIGPROF, SIGSYS, 4, 7, 8];

/// A scout copies the pages that it writes, and ends once it has taken this much.
const MOST_COPIED_BYTES: u64 = 128 << 20;
const SIGNAL_STACK_BYTES: usize = 256 << 10;
/// From this version on, a fork copies what a network card has pinned, so that the parent keeps its pages.
const OLDEST_KERNEL: [u64; 2] = [5, 11];

/// What the scout's handler works with.
struct Scout {
    memory: Memory,
    stepper: Stepper,
}

static SCOUT: AtomicPtr<Scout> = AtomicPtr::new(core::ptr::null_mut());

pub fn fork_scout(mission: &mut Mission, disguise: impl FnOnce()) -> Option<Side> {
    const BYTES: usize = size_of::<Mission>();
    (sys::kernel_version() >= OLDEST_KERNEL).then_some(())?;
    // SAFETY: The page is fresh, and holds a mission. The child runs none of the program until it is confined.
    unsafe {
        let page = sys::allocate_shared(BYTES).ok()?;
        let shared = page as *mut Mission;
        shared.write(mission.clone());
        let child = sys::fork_unseen(0);
        if child == Ok(0) {
            disguise();
            confine(&mut *shared).unwrap_or_else(|| sys::exit(0));
            return Some(Side::Scout(&mut *shared));
        }
        let used_ns = child.and_then(|child| wait_for(child, mission.blocked_signals));
        *mission = Mission { used_ns: used_ns.unwrap_or(0), ..shared.read_volatile() };
        sys::unmap(page, BYTES);
        used_ns.ok().map(|_| Side::Home)
    }
}

fn processor_ns([user_s, user_us, system_s, system_us, ..]: [u64; 18]) -> u64 {
    (user_s + system_s) * 1_000_000_000 + (user_us + system_us) * 1000
}

/// Returns the scout's processor time. A signal ends it, since it may be waiting for what the handler does.
fn wait_for(scout: usize, blocked_signals: u64) -> sys::Result<u64> {
    loop {
        if let Some(usage) = sys::wait_for_unseen(scout, false)? {
            return Ok(processor_ns(usage));
        }
        let mut pause = [0u64, 300_000];
        // SAFETY: Each pointer is to what the call reads. The id is the scout's until that has been waited for.
        unsafe {
            // The program's handlers may run here, as they may in the library's call.
            if sys::syscall(call::PPOLL, [0, 0, &raw mut pause as _, &raw const blocked_signals as _, 8]).is_err() {
                let _ = sys::syscall(call::KILL, [scout, SIGKILL]);
            }
        }
    }
}

/// Unless all of this succeeds, the scout must not run any of the program.
fn confine(mission: &'static mut Mission) -> Option<()> {
    const WITH_CONTEXT_ON_OWN_STACK: usize = 4 | 0x0800_0000 | 0x0400_0000;
    const WRITE_ONLY: usize = 1;
    const PROCESSOR_TIME: usize = 2;
    const EVERY_4_MS: [u64; 4] = [0, 4000, 0, 4000];
    const DIE_WITH_PARENT: usize = 1;
    const SET_DUMPABLE: usize = 4;
    const NO_NEW_PRIVILEGES: usize = 38;
    let resume = arch::address_of!("instr_scout_resume");
    let action = [handle as *const () as usize, WITH_CONTEXT_ON_OWN_STACK, resume, usize::MAX];
    let stack = [sys::allocate(SIGNAL_STACK_BYTES).ok()?, 0, SIGNAL_STACK_BYTES];
    // Until the scout has handlers of its own, a fault is to end it quietly, and not to run the program's.
    block_only(u64::MAX)?;
    // If memory runs out, the scout is the first to go.
    if let Ok(file) = File::open(b"/proc/self/oom_score_adj", WRITE_ONLY) {
        // SAFETY: The kernel reads the text.
        let _ = unsafe { sys::syscall(call::WRITE, [file.0, c"1000".as_ptr() as usize, 4]) };
    }
    for [option, value] in [[SET_DUMPABLE, 0], [DIE_WITH_PARENT, SIGKILL], [NO_NEW_PRIVILEGES, 1]] {
        // SAFETY: These take no pointers.
        unsafe { sys::syscall(call::PRCTL, [option, value]) }.ok()?;
    }
    mission.openmp.map_or(Some(()), |openmp| openmp.take_over())?;
    let scout = Scout { stepper: Stepper::new()?, memory: Memory::isolate(mission)? };
    SCOUT.store(Box::leak(Box::new(scout)), SeqCst);
    // SAFETY: Each pointer is to a structure of the kind that its call reads.
    unsafe {
        sys::syscall(call::SIGALTSTACK, [&raw const stack as usize]).ok()?;
        for signal in HANDLED {
            sys::syscall(call::SIGACTION, [signal, &raw const action as usize, 0, 8]).ok()?;
        }
        block_only(!HANDLED.iter().map(|signal| 1u64 << (signal - 1)).sum::<u64>())?;
        sys::syscall(call::SETITIMER, [PROCESSOR_TIME, EVERY_4_MS.as_ptr() as usize]).ok()?;
        calls::catch_all()?;
        // The stack may be among the guarded pages, so the handler sets the guard, as it does after any such call.
        sys::syscall(call::GETPID, []).ok().map(drop)
    }
}

fn block_only(signals: u64) -> Option<()> {
    const SET_MASK: usize = 2;
    // SAFETY: The set is one word, as the last argument says.
    unsafe { sys::syscall(call::SIGPROCMASK, [SET_MASK, &raw const signals as usize, 0, 8]) }.ok().map(drop)
}

extern "C" fn handle(signal: i32, _: usize, context: &mut Context) {
    // SAFETY: It is set before any handler is, and handlers do not nest.
    let scout = unsafe { &mut *SCOUT.load(SeqCst) };
    scout.go_on(signal as usize, context).unwrap_or_else(|| sys::exit(0));
}

impl Scout {
    fn go_on(&mut self, signal: usize, context: &mut Context) -> Option<()> {
        let Self { memory, stepper } = self;
        match signal {
            SIGSEGV => {
                let (address, is_write) = context.fault()?;
                if memory.admit(address, is_write)? == Admission::OneInstruction && stepper.begin(context).is_none() {
                    memory.leave_open();
                }
            }
            SIGTRAP => match memory.mission.openmp.and_then(|openmp| openmp.replacement(context.trap())) {
                Some(replacement) => *context.pc() = replacement,
                None => stepper.end(context).and_then(|()| memory.close())?,
            },
            SIGSYS => {
                let (number, arguments) = context.system_call();
                if !code::runtime().contains(context.pc()) && calls::deals_with_others(number, arguments) {
                    memory.mission.note_dealings();
                }
                context.set_result(calls::answer(memory, number, arguments)?);
            }
            SIGPROF => {
                let usage @ [_, _, _, _, _, _, _, _, faults, ..] = counters::usage().ok()?;
                let copied_bytes = faults * arch::page_bytes() as u64;
                (copied_bytes < MOST_COPIED_BYTES && processor_ns(usage) < memory.mission.limit_ns).then_some(())?;
            }
            _ => return None,
        }
        Some(())
    }
}
