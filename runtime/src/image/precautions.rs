//! What the runtime must do before a call that changes what it may do afterwards.

use core::sync::atomic::Ordering::Relaxed;

use super::arch::{self, call};
use super::process::Process;
use super::sys::{CLONE_VFORK, CLONE3, SignalsBlocked};
use super::thread::Thread;
use crate::layout::module::Traits;

const PR_SET_SECCOMP: u32 = 22;
const PR_SET_TSC: u32 = 26;
const PR_TASK_PERF_EVENTS_DISABLE: u32 = 31;
const PR_SET_NO_NEW_PRIVS: u32 = 38;
const PR_TSC_SIGSEGV: usize = 2;
const SECCOMP_MODE_STRICT: usize = 1;
const SECCOMP_MODE_FILTER: usize = 2;
const SECCOMP_SET_MODE_STRICT: u32 = 0;
const SECCOMP_SET_MODE_FILTER: u32 = 1;
const CLONE_VM: usize = 0x100;
const CLONE_SETTLS: usize = 0x8_0000;

/// What a call is about to bring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The process may be unable to open its file by name.
    FewerRights,
    /// The same, and a seccomp filter may follow.
    NoNewPrivileges,
    Filter,
    /// Reading the processor's clock will be a fault, as it is in the strict mode of seccomp.
    NoClock,
    /// See [`lodgers`](super::lodgers).
    Lodger,
    /// A child of some kind, which may be a lodger.
    UnknownChild,
    /// A thread with this control block.
    Thread(usize),
    /// All perf events that the thread has opened will stop, the runtime's too.
    DisabledEvents,
}

impl Change {
    /// `traits` are those of the function that is called.
    #[inline]
    pub fn of(traits: Traits, arguments: [usize; 4]) -> Option<Self> {
        let [first, second, third, fourth] = arguments;
        let is_system_call = |number: usize| traits.has(Traits::SYSCALL) && first as u32 == number as u32;
        // Libraries find out what the kernel has by making these calls with arguments that it must refuse.
        let of_prctl = |option: usize, value: usize, filter: usize| match (option as u32, value as u32 as usize) {
            (PR_TASK_PERF_EVENTS_DISABLE, _) => Some(Self::DisabledEvents),
            (PR_SET_NO_NEW_PRIVS, _) => Some(Self::NoNewPrivileges),
            (PR_SET_SECCOMP, SECCOMP_MODE_FILTER) if filter != 0 => Some(Self::Filter),
            (PR_SET_SECCOMP, SECCOMP_MODE_STRICT) | (PR_SET_TSC, PR_TSC_SIGSEGV) => Some(Self::NoClock),
            _ => None,
        };
        let of_clone = |flags| (flags & (CLONE_VM | CLONE_VFORK | CLONE_SETTLS) == CLONE_VM).then_some(Self::Lodger);
        match () {
            _ if traits.has(Traits::PREPARES_THREAD) => (first != 0).then_some(Self::Thread(first)),
            _ if traits.has(Traits::DROPS_RIGHTS) => Some(Self::FewerRights),
            _ if traits.has(Traits::SECCOMP_LOAD) => Some(Self::Filter),
            _ if traits.has(Traits::PRCTL) => of_prctl(first, second, third),
            _ if is_system_call(call::PRCTL) => of_prctl(second, third, fourth),
            _ if is_system_call(call::SECCOMP) => match (second as u32, third as u32, fourth) {
                (SECCOMP_SET_MODE_STRICT, 0, 0) => Some(Self::NoClock),
                (SECCOMP_SET_MODE_FILTER, _, 1..) => Some(Self::Filter),
                _ => None,
            },
            _ if traits.has(Traits::CLONE) => of_clone(third),
            _ if is_system_call(call::CLONE) => of_clone(second),
            _ if traits.has(Traits::BARE_CLONE) || is_system_call(CLONE3) => Some(Self::UnknownChild),
            _ => None,
        }
    }
}

/// On aarch64, glibc leaves the thread's word as it finds it in a stack that the program provides.
fn clear_thread_word(control_block: usize) {
    let offset = arch::thread_word_place() as usize - arch::thread_pointer();
    // SAFETY: The C library is setting that control block up, and no thread uses it yet.
    unsafe { ((control_block + offset) as *mut usize).write(0) };
}

impl Process {
    #[cold]
    #[inline(never)]
    pub fn prepare_for(&'static self, change: Change) {
        if let Change::Thread(control_block) = change {
            return clear_thread_word(control_block);
        }
        if self.sandbox.has_no_clock() {
            return arch::set_thread_word(0);
        }
        let _signals = SignalsBlocked::new();
        // The child of `vfork` changes only itself.
        if self.notice_fork(true).is_none() || !self.is_current() {
            return;
        }
        match change {
            Change::FewerRights | Change::NoNewPrivileges if self.sandbox.is_on() => {}
            Change::FewerRights => self.lock().store.keep_file_open(),
            Change::NoNewPrivileges => {
                // Landlock needs it too.
                self.lock().store.keep_file_open();
                self.sandbox.is_expected.store(true, Relaxed);
            }
            Change::Filter => self.enter_sandbox(),
            Change::NoClock => self.give_up_clock(),
            Change::Lodger => _ = Thread::current(self).and_then(Thread::expect_lodger),
            Change::UnknownChild => _ = Thread::current(self).and_then(Thread::allow_for_lodgers),
            Change::DisabledEvents => Thread::current(self).into_iter().for_each(|thread| {
                thread.sampler.expect_disabling();
                thread.counting.expect_disabling();
            }),
            Change::Thread(_) => {}
        }
    }
}
