//! One run at a time, under equal conditions, leaving nothing behind.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs};

use anyhow::Context;
use tempfile::TempDir;

use super::capture::{Captures, Output};
use super::input::Input;
use super::invocation::Invocation;
use super::supervisor::{Supervisor, Usage};

pub struct Run {
    pub status: ExitStatus,
    pub usage: Usage,
    pub stdout: Output,
    pub stderr: Output,
    pub wrote_profile: bool,
}

pub struct Runner {
    input: Input,
    captures: Captures,
    profiles: TempDir,
    /// Last, because fields are dropped in order and dropping this one may end the process.
    supervisor: Supervisor,
}

const NO_ROOM: &str = "cannot keep the programs' input and output; set TMPDIR to a folder with room for them";

impl Runner {
    pub fn new() -> anyhow::Result<Self> {
        let supervisor = Supervisor::new().context("cannot watch for signals")?;
        Ok(Self {
            input: Input::from_stdin().context(NO_ROOM)?,
            captures: Captures::new().context(NO_ROOM)?,
            profiles: profile_folder()?,
            supervisor,
        })
    }

    pub fn run(&mut self, program: &Invocation) -> anyhow::Result<Run> {
        let (stdout, stderr) = (tempfile::tempfile().context(NO_ROOM)?, tempfile::tempfile().context(NO_ROOM)?);
        let mut command = program.command(self.profiles.path())?;
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let ending = self.input.replay(|stdin| {
            command.stdin(stdin);
            self.supervisor.run(command)
        });
        let (status, usage) = ending.context("cannot repeat standard input; redirect it from a file")??;
        Ok(Run {
            status,
            usage,
            stdout: self.captures.keep(stdout).context(NO_ROOM)?,
            stderr: self.captures.keep(stderr).context(NO_ROOM)?,
            wrote_profile: self.discard_profiles(),
        })
    }

    /// Empties the folder, so that traces do not pile up, and says whether it held anything.
    fn discard_profiles(&self) -> bool {
        let profiles: Vec<_> = fs::read_dir(&self.profiles).into_iter().flatten().flatten().collect();
        for profile in &profiles {
            // What cannot go yet, such as a file still open over NFS, goes with the folder.
            let _ = fs::remove_dir_all(profile.path());
        }
        !profiles.is_empty()
    }
}

/// A hidden folder where a real run's profile would go: that file system's cost counts, and other hosts can reach it.
fn profile_folder() -> anyhow::Result<TempDir> {
    let asked_for = env::var_os("INSTR_OUT").map(PathBuf::from);
    let existing = asked_for.as_deref().and_then(|folder| folder.ancestors().find(|ancestor| ancestor.is_dir()));
    let mut builder = tempfile::Builder::new();
    builder.prefix(".instr-compare-");
    (builder.tempdir_in(existing.unwrap_or(Path::new("."))).or_else(|_| builder.tempdir()))
        .context("cannot make a folder for the profiles; set INSTR_OUT to a writable one")
}
