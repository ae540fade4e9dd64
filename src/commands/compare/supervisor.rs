//! Starts and reaps children, and holds off Ctrl-C until their files have been removed.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::{Context, bail};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::interruption::is_ignored;
use crate::launch::is_from_keyboard;
use crate::output::quoted;

/// What one run used, with the descendants that it waited for.
#[derive(Clone, Copy)]
pub struct Usage {
    pub wall: Duration,
    pub cpu: Duration,
    /// Of the largest single process.
    pub peak_memory_bytes: u64,
}

/// While this lives, a signal to stop only ends the current child. Dropping it lets the signal end this process.
///
/// Make it before any thread, so that all of them inherit the blocked signals.
pub struct Supervisor {
    signals: SignalFd,
    previous_mask: SigSet,
}

impl Supervisor {
    pub fn new() -> nix::Result<Self> {
        // SAFETY: the default disposition runs no handler. An inherited SIG_IGN would make children unwaitable.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let watched = [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
        // A blocked signal is queued even if it is ignored, which would defeat `nohup`.
        let watched: SigSet = watched.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { signals, previous_mask: watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    /// Runs `command` to its end. Fails if it cannot start or if this process is told to stop.
    pub fn run(&self, mut command: Command) -> anyhow::Result<(ExitStatus, Usage)> {
        let mask = self.previous_mask;
        // SAFETY: setting the signal mask is async-signal-safe and does not allocate.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {}", quoted(command.get_program())))?;
        let child = Pid::from_raw(child.id().cast_signed());
        // The command holds our copy of the child's standard input.
        drop(command);

        let mut stopped_by = None;
        loop {
            let Some(received) = self.signals.read_signal()? else { continue };
            let signal = Signal::try_from(received.ssi_signo.cast_signed())?;
            if signal != Signal::SIGCHLD {
                // A child that may not be signalled (set-user-ID) is still waited for.
                match stopped_by.replace(signal) {
                    Some(_) => _ = signal::kill(child, Signal::SIGKILL),
                    None if is_from_keyboard(signal as i32, received.ssi_code) => {}
                    None => _ = signal::kill(child, signal),
                }
            } else if let Some(ending) = try_reap(child, started)? {
                let Some(signal) = stopped_by else { return Ok(ending) };
                // It stays pending until `drop`, so the shell sees the usual death by signal after the clean-up.
                signal::raise(signal)?;
                bail!("stopped by {signal}");
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Fails only for an invalid mask.
        let _ = self.previous_mask.thread_set_mask();
    }
}

fn try_reap(child: Pid, started: Instant) -> io::Result<Option<(ExitStatus, Usage)>> {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals.
    let reaped = Errno::result(unsafe { libc::wait4(child.as_raw(), &mut status, libc::WNOHANG, &mut usage) })?;
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let usage = Usage {
        wall: started.elapsed(),
        cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
        peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
    };
    Ok((reaped != 0).then_some((ExitStatus::from_raw(status), usage)))
}
