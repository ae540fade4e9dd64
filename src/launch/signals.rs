//! Lets a signal end the program but not `instr`, which still has to clean up and report.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::interruption::is_ignored;

/// Batch systems announce a time limit with the user signals.
const RELAYED: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

/// The running program, or 0.
static PROGRAM: AtomicI32 = AtomicI32::new(0);
/// A signal that came while no program ran, or 0.
static UNDELIVERED: AtomicI32 = AtomicI32::new(0);

/// Catches the signals until it is dropped.
pub struct Signals {
    earlier: Vec<(Signal, SigAction)>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let relaying = SigAction::new(SigHandler::SigAction(relay), SaFlags::SA_RESTART, SigSet::empty());
        let mut earlier = Vec::new();
        // Under `nohup` the program must inherit the ignoring, and `exec` resets a handler to the default.
        for signal in RELAYED.into_iter().filter(|&signal| !is_ignored(signal)) {
            // SAFETY: `relay` only uses atomics and `kill`, which are safe in a handler.
            earlier.push((signal, unsafe { sigaction(signal, &relaying) }?));
        }
        Ok(Self { earlier })
    }

    /// How `instr` was told to end before the program started, if it was.
    pub fn interruption(&self) -> Option<ExitStatus> {
        Some(UNDELIVERED.load(SeqCst)).filter(|&signal| signal != 0).map(ExitStatus::from_raw)
    }

    /// Runs the program to its end.
    pub fn run(&self, command: &mut Command) -> io::Result<ExitStatus> {
        let mut program = command.spawn()?;
        let pid = program.id().cast_signed();
        PROGRAM.store(pid, SeqCst);
        if let signal @ 1.. = UNDELIVERED.swap(0, SeqCst) {
            send(pid, signal);
        }
        let status = program.wait();
        PROGRAM.store(0, SeqCst);
        status
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.earlier {
            // SAFETY: this is the action that was in place before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}

/// Whether the terminal has sent the signal, whose `si_code` is `origin`, to the program too. It must not be passed on
/// then, since `mpirun` takes a second Ctrl-C to mean "no cleaning up".
pub fn is_from_keyboard(signal: c_int, origin: c_int) -> bool {
    origin == libc::SI_KERNEL && signal != libc::SIGHUP
}

/// How a program ended, such as `exit status 3` or `SIGKILL`.
pub fn ending(status: ExitStatus) -> String {
    match status.signal() {
        Some(number) => Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |it| it.to_string()),
        None => format!("exit status {}", status.code().unwrap_or_default()),
    }
}

extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to a handler that was installed with `SA_SIGINFO`.
    let origin = unsafe { (*info).si_code };
    match PROGRAM.load(SeqCst) {
        0 => UNDELIVERED.store(signal, SeqCst),
        _ if is_from_keyboard(signal, origin) => {}
        pid => send(pid, signal),
    }
}

fn send(pid: libc::pid_t, signal: c_int) {
    let errno = Errno::last_raw();
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid, signal) };
    Errno::set_raw(errno);
}
