//! Forks a scout, confines it, and handles its signals.

use core::arch::global_asm;
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering::SeqCst};

use super::memory::Memory;
use super::{Mission, Side, calls};
use crate::image::arch::{self, LARGEST_PAGE as PAGE, call};
use crate::image::sys::{self, Clock, Errno, File};

const SETITIMER: usize = 38;
const KILL: usize = 62;
const PPOLL: usize = 271;

/// Options of `prctl`.
const DIE_WITH_PARENT: usize = 1;
const SET_DUMPABLE: usize = 4;
const DISPATCH_SYSTEM_CALLS: usize = 59;

const SIGKILL: usize = 9;
const SIGTRAP: usize = 5;
const SIGSEGV: usize = 11;
const SIGPROF: usize = 27;
const SIGSYS: usize = 31;
/// With those of illegal instructions, bus errors and arithmetic.
const HANDLED: [usize; 7] = [SIGTRAP, SIGSEGV, SIGPROF, SIGSYS, 4, 7, 8];

/// A scout copies the pages that it writes. It ends once it has taken about 128 MiB.
const MOST_PAGE_FAULTS: u64 = 32 << 10;
const SIGNAL_STACK_BYTES: usize = 256 << 10;

/// While it is 1, a system call raises `SIGSYS` instead of being made.
static CALLS_ARE_CAUGHT: AtomicU8 = AtomicU8::new(0);
static MEMORY: AtomicPtr<Memory> = AtomicPtr::new(core::ptr::null_mut());

// The one system call that is always made.
global_asm!(".text", ".globl instr_scout_resume", "instr_scout_resume:", "mov eax, 15", "syscall", "ud2");
const RESUME_BYTES: usize = 9;

/// The start of the kernel's `ucontext`.
#[repr(C)]
struct Context {
    head: [usize; 5],
    /// In the order of the constants below.
    registers: [usize; 23],
}

impl Context {
    /// `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9`.
    const ARGUMENTS: [usize; 6] = [8, 9, 12, 2, 0, 1];
    const RAX: usize = 13;
    const FLAGS: usize = 17;
    const ERROR_CODE: usize = 19;
    const FAULT_ADDRESS: usize = 22;
}

pub fn fork_scout(mission: &mut Mission, disguise: impl FnOnce()) -> Option<Side> {
    /// With no signal at its end, the program's own `wait` never sees the child.
    const UNSEEN_BY_DEBUGGERS: usize = 0x80_0000;
    const SHARED_ANONYMOUS: usize = sys::SHARED | 0x20;
    // SAFETY: The page is fresh, and holds a mission. The child goes on with a copy of all else.
    unsafe {
        // A kernel that can catch system calls, from 5.11 on, objects only to the address. Such a kernel also copies
        // at a fork what a network card has pinned, so that the parent keeps its pages.
        let trial = sys::syscall(call::PRCTL, [DISPATCH_SYSTEM_CALLS, 1, 0, 0, usize::MAX]);
        (trial == Err(Errno::BAD_ADDRESS)).then_some(())?;
        let page = sys::syscall(call::MMAP, [0, PAGE, sys::READ_WRITE, SHARED_ANONYMOUS, usize::MAX]).ok()?;
        let shared = page as *mut Mission;
        shared.write(mission.clone());
        let child = sys::syscall(call::CLONE, [UNSEEN_BY_DEBUGGERS]);
        if child == Ok(0) {
            disguise();
            confine(&mut *shared).unwrap_or_else(|| sys::exit(0));
            return Some(Side::Scout(&mut *shared));
        }
        let used_ns = child.and_then(|child| wait_for(child, mission.blocked_signals));
        *mission = Mission { used_ns: used_ns.unwrap_or(0), ..shared.read_volatile() };
        sys::unmap(page, PAGE);
        used_ns.ok().map(|_| Side::Home)
    }
}

/// Returns the scout's processor time. A signal ends it, since it may be waiting for what the handler does.
fn wait_for(scout: usize, blocked_signals: u64) -> sys::Result<u64> {
    const ANY_KIND_WITHOUT_WAITING: usize = 0x4000_0000 | 1;
    const PAUSE: [u64; 2] = [0, 300_000];
    let mut usage = [0u64; 18];
    // SAFETY: Each pointer is to what its call reads or fills. The id is the scout's until that has been waited for.
    unsafe {
        while sys::syscall(call::WAIT, [scout, 0, ANY_KIND_WITHOUT_WAITING, &raw mut usage as usize])? == 0 {
            // The program's handlers may run here, as they may in the library's call.
            let mut pause = PAUSE;
            if sys::syscall(PPOLL, [0, 0, &raw mut pause as usize, &raw const blocked_signals as usize, 8]).is_err() {
                let _ = sys::syscall(KILL, [scout, SIGKILL]);
            }
        }
    }
    let [user_s, user_us, system_s, system_us, ..] = usage;
    Ok((user_s + system_s) * 1_000_000_000 + (user_us + system_us) * 1000)
}

/// Unless all of this succeeds, the scout must not run any of the program.
fn confine(mission: &'static mut Mission) -> Option<()> {
    const WITH_CONTEXT_ON_OWN_STACK: usize = 4 | 0x0800_0000 | 0x0400_0000;
    const WRITE_ONLY: usize = 1;
    const PROCESSOR_TIME: usize = 2;
    const EVERY_4_MS: [u64; 4] = [0, 4000, 0, 4000];
    let resume = arch::address_of!("instr_scout_resume");
    let action = [handle as *const () as usize, WITH_CONTEXT_ON_OWN_STACK, resume, usize::MAX];
    let stack = [sys::allocate(SIGNAL_STACK_BYTES).ok()?, 0, SIGNAL_STACK_BYTES];
    // Until the scout has handlers of its own, a fault is to end it quietly, and not to run the program's.
    block_only(u64::MAX)?;
    // If memory runs out, the scout is the first to go.
    if let Ok(file) = File::open(b"/proc/self/oom_score_adj", WRITE_ONLY) {
        // SAFETY: The kernel reads the text.
        let _ = unsafe { sys::syscall(calls::WRITE, [file.0, c"1000".as_ptr() as usize, 4]) };
    }
    for [option, value] in [[SET_DUMPABLE, 0], [DIE_WITH_PARENT, SIGKILL]] {
        // SAFETY: These take no pointers.
        unsafe { sys::syscall(call::PRCTL, [option, value]) }.ok()?;
    }
    let memory = alloc::boxed::Box::leak(alloc::boxed::Box::new(Memory::isolate(mission)?));
    MEMORY.store(memory, SeqCst);
    // SAFETY: Each pointer is to a structure of the kind that its call reads, or to a static.
    unsafe {
        sys::syscall(call::SIGALTSTACK, [&raw const stack as usize]).ok()?;
        for signal in HANDLED {
            sys::syscall(calls::SIGACTION, [signal, &raw const action as usize, 0, 8]).ok()?;
        }
        block_only(!HANDLED.iter().map(|signal| 1u64 << (signal - 1)).sum::<u64>())?;
        sys::syscall(SETITIMER, [PROCESSOR_TIME, EVERY_4_MS.as_ptr() as usize]).ok()?;
        let selector = CALLS_ARE_CAUGHT.as_ptr() as usize;
        sys::syscall(call::PRCTL, [DISPATCH_SYSTEM_CALLS, 1, resume, RESUME_BYTES, selector]).ok()?;
        // The stack may be among the guarded pages, so the handler sets the guard, as it does after any such call.
        CALLS_ARE_CAUGHT.store(1, SeqCst);
        sys::syscall(call::GETPID, []).ok().map(drop)
    }
}

fn block_only(signals: u64) -> Option<()> {
    const SET_MASK: usize = 2;
    // SAFETY: The set is one word, as the last argument says.
    unsafe { sys::syscall(call::SIGPROCMASK, [SET_MASK, &raw const signals as usize, 0, 8]) }.ok().map(drop)
}

extern "C" fn handle(signal: i32, _: usize, context: &mut Context) {
    let were_caught = CALLS_ARE_CAUGHT.swap(0, SeqCst);
    // SAFETY: It is set before any handler is, and handlers do not nest.
    let memory = unsafe { &mut *MEMORY.load(SeqCst) };
    go_on(signal as usize, &mut context.registers, memory).unwrap_or_else(|| sys::exit(0));
    CALLS_ARE_CAUGHT.store(were_caught, SeqCst);
}

fn go_on(signal: usize, registers: &mut [usize; 23], memory: &mut Memory) -> Option<()> {
    const SINGLE_STEP: usize = 1 << 8;
    const IS_WRITE: usize = 1 << 1;
    match signal {
        SIGSEGV => {
            let is_write = registers[Context::ERROR_CODE] & IS_WRITE != 0;
            let steps = memory.admit(registers[Context::FAULT_ADDRESS], is_write)?;
            registers[Context::FLAGS] |= if steps { SINGLE_STEP } else { 0 };
        }
        SIGTRAP if registers[Context::FLAGS] & SINGLE_STEP != 0 => {
            registers[Context::FLAGS] &= !SINGLE_STEP;
            memory.close()?;
        }
        SIGSYS => {
            let arguments = Context::ARGUMENTS.map(|index| registers[index]);
            registers[Context::RAX] = calls::answer(memory, registers[Context::RAX], arguments)?;
        }
        SIGPROF => {
            let [_, _, _, _, _, _, _, _, faults, ..] = sys::filled::<18>(call::GETRUSAGE, Some(0)).ok()?;
            (faults < MOST_PAGE_FAULTS && sys::nanoseconds(Clock::ThreadCpu) < memory.mission.limit_ns).then_some(())?;
        }
        _ => return None,
    }
    Some(())
}
