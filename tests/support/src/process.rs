//! Runs a command under a time limit and keeps what it printed.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::de::DeserializeOwned;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(120);
/// Launches that share a folder for their sessions race to make and remove it, so each uses its working folder.
const OPEN_MPI_FOLDER: &str = "OMPI_MCA_orte_tmpdir_base";

/// Keeps programs that crash on purpose from writing core files. Affects this process and its descendants.
pub fn forbid_core_dumps() {
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

/// A command being put together.
#[must_use = "a command does nothing until it is run"]
pub struct Run {
    command: Command,
    time_limit: Duration,
}

impl Run {
    pub(crate) fn new(program: impl AsRef<OsStr>, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command.current_dir(folder).stdin(Stdio::null()).process_group(0);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"INSTR_")) {
            command.env_remove(name);
        }
        Self { command, time_limit: DEFAULT_TIME_LIMIT }.env(OPEN_MPI_FOLDER, folder)
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets an environment variable. `INSTR_*` variables are never inherited.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets several environment variables.
    pub fn envs(self, variables: &[(&str, &str)]) -> Self {
        variables.iter().fold(self, |run, (name, value)| run.env(name, value))
    }

    /// Starts in `folder` rather than at the top of the sandbox.
    pub fn folder(mut self, folder: impl AsRef<Path>) -> Self {
        let top = self.command.get_current_dir().expect("set at construction");
        let folder = top.join(folder);
        self.command.current_dir(&folder);
        self.env(OPEN_MPI_FOLDER, folder)
    }

    /// Replaces the time limit of two minutes.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Starts the command and returns at once.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        // Files rather than pipes, so that a stray child of the program cannot outlast the time limit.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        let share = |file: &File| file.try_clone().expect("a second descriptor");
        self.command.stdout(share(&stdout)).stderr(share(&stderr));
        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        let command = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let started = Instant::now();
        let child = match self.command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot run `{command}`: {error} (scripts/setup installs the tools)"),
        };
        let pid = Some(child.id() as libc::pid_t);
        Running { pid, command, stdout, stderr, started, time_limit: self.time_limit }
    }

    /// Runs the command to its end, whatever its exit status.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Runs the command and requires exit status 0.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.run().expect_status(0)
    }

    /// Runs an `instr` command with `--format json`, requires success, and parses its results.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(self) -> T {
        self.args(["--format", "json"]).succeeds().json()
    }
}

/// A started command. Dropping it kills the command and its children.
pub struct Running {
    /// Also the id of its process group; `None` once reaped.
    pid: Option<libc::pid_t>,
    command: String,
    stdout: File,
    stderr: File,
    started: Instant,
    time_limit: Duration,
}

impl Running {
    /// Blocks until the command has written `text` to standard output.
    #[track_caller]
    pub fn await_output(&self, text: &str) {
        while !contents(&self.stdout).contains(text) {
            let in_time = self.started.elapsed() < self.time_limit;
            assert!(in_time, "`{}` never printed {text:?}\n{}", self.command, contents(&self.stderr));
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Blocks until the command ends. Panics if it runs past its time limit.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let pid = self.pid.take().expect("not yet reaped");
        let remaining = self.time_limit.saturating_sub(self.started.elapsed());
        let (ended, end) = mpsc::channel::<()>();
        let watchdog = thread::spawn(move || {
            let late = end.recv_timeout(remaining) == Err(RecvTimeoutError::Timeout);
            if late {
                kill_group(pid);
            }
            late
        });
        let (status, cpu) = reap(pid);
        let wall = self.started.elapsed();
        drop(ended);
        let outcome = Outcome {
            command: std::mem::take(&mut self.command),
            status: status.code().unwrap_or_else(|| -status.signal().expect("a signal ended it")),
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
            wall,
            cpu,
        };
        assert!(!watchdog.join().expect("the watchdog ends"), "no end after {:?}: {outcome}", self.time_limit);
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            kill_group(pid);
            reap(pid);
        }
    }
}

fn kill_group(leader: libc::pid_t) {
    // SAFETY: takes no pointers.
    unsafe { libc::killpg(leader, libc::SIGKILL) };
}

fn reap(pid: libc::pid_t) -> (ExitStatus, Duration) {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals.
    let reaped = unsafe { libc::wait4(pid, &mut status, 0, &mut usage) };
    assert_eq!(reaped, pid, "wait4: {}", std::io::Error::last_os_error());
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (ExitStatus::from_raw(status), duration(usage.ru_utime) + duration(usage.ru_stime))
}

/// Reads without moving the file position, which the command shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("captured output has a size").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("captured output is readable");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How a command ended. Displays as the command, its status and the end of its output.
pub struct Outcome {
    command: String,
    /// The exit status, or the negated number of the signal that ended it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    /// Time from its start to its end.
    pub wall: Duration,
    /// User and system time, with that of the children it waited for.
    pub cpu: Duration,
}

impl Outcome {
    /// Requires this exit status.
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}: {self}");
        self
    }

    /// Requires the status and output of `original`, and nothing new on standard error.
    #[track_caller]
    pub fn expect_same_as(self, original: &Self) -> Self {
        let quiet = self.stderr.lines().all(|line| original.stderr.lines().any(|known| known == line));
        let same = self.status == original.status && self.stdout == original.stdout && quiet;
        assert!(same, "behaviour changed: {self}\nwhereas {original}");
        self
    }

    /// Requires the status and output of `original`, and exactly one more line on standard error.
    #[track_caller]
    pub fn expect_one_complaint_more_than(self, original: &Self) -> Self {
        let one_more = self.stderr.lines().count() == original.stderr.lines().count() + 1;
        let same = self.status == original.status && self.stdout == original.stdout;
        assert!(same && one_more, "expected one complaint and no other change: {self}\nwhereas {original}");
        self
    }

    /// Parses standard output as JSON.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not the documented JSON ({error}): {self}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN_BYTES: usize = 3000;
        write!(out, "`{}` ended with status {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                let end = &text.as_bytes()[text.len().saturating_sub(SHOWN_BYTES)..];
                write!(out, "\n--- {name}\n{}", String::from_utf8_lossy(end).trim_end())?;
            }
        }
        Ok(())
    }
}
