//! Gives every run the same standard input.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::process::Stdio;
use std::{panic, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub enum Input {
    /// A terminal: nobody wants to type the input again for each run.
    Empty,
    /// A device such as `/dev/zero`.
    Device,
    File {
        file: File,
        start: u64,
    },
    Stream(Recording),
}

/// A pipe or socket. It is read only as far as a run asks, because it may never end, or never say anything.
pub struct Recording {
    source: File,
    so_far: File,
}

impl Input {
    pub fn from_stdin() -> io::Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        Ok(if file.is_terminal() {
            Self::Empty
        } else if kind.is_file() {
            Self::File { start: file.stream_position()?, file }
        } else if kind.is_fifo() || kind.is_socket() {
            Self::Stream(Recording { source: file, so_far: tempfile::tempfile()? })
        } else {
            Self::Device
        })
    }

    /// Calls `run` with the input from its start.
    pub fn replay<T>(&mut self, run: impl FnOnce(Stdio) -> T) -> io::Result<T> {
        match self {
            Self::Empty => Ok(run(Stdio::null())),
            Self::Device => Ok(run(Stdio::inherit())),
            Self::File { file, start } => {
                file.seek(SeekFrom::Start(*start))?;
                Ok(run(Stdio::inherit()))
            }
            Self::Stream(recording) => {
                let (program_end, feeding_end) = io::pipe()?;
                let (run_is_over, held_during_run) = io::pipe()?;
                thread::scope(|scope| {
                    let feeder = scope.spawn(|| recording.feed(feeding_end, &run_is_over));
                    let result = run(program_end.into());
                    drop(held_during_run);
                    feeder.join().unwrap_or_else(|payload| panic::resume_unwind(payload)).map(|()| result)
                })
            }
        }
    }
}

impl Recording {
    fn feed(&mut self, mut program: PipeWriter, run_is_over: &PipeReader) -> io::Result<()> {
        fcntl(&program, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut buffer = vec![0; 1 << 16];
        let mut fed = 0;
        while becomes_ready(program.as_fd(), PollFlags::POLLOUT, run_is_over)? {
            let mut length = self.so_far.read_at(&mut buffer, fed)?;
            if length == 0 && becomes_ready(self.source.as_fd(), PollFlags::POLLIN, run_is_over)? {
                length = self.source.read(&mut buffer)?;
                self.so_far.write_all(&buffer[..length])?;
            }
            if length == 0 {
                break;
            }
            match program.write(&buffer[..length]) {
                Ok(written) => fed += written as u64,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Waits for `event`; false if the run ends first.
fn becomes_ready(descriptor: BorrowedFd, event: PollFlags, run_is_over: &PipeReader) -> io::Result<bool> {
    let mut watched = [PollFd::new(descriptor, event), PollFd::new(run_is_over.as_fd(), PollFlags::POLLIN)];
    loop {
        match poll(&mut watched, PollTimeout::NONE) {
            Ok(_) => return Ok(watched[1].any() == Some(false)),
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
