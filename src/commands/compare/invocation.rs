//! The command line that starts one of the two programs.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use instr_report::text::printable;

use crate::launch::{Launcher, find_program, settings_with};
use crate::output::quoted;

pub struct Invocation<'a> {
    program: PathBuf,
    launcher: Option<&'a Launcher>,
    arguments: &'a [OsString],
}

impl<'a> Invocation<'a> {
    pub fn new(program: &Path, launcher: Option<&'a Launcher>, arguments: &'a [OsString]) -> anyhow::Result<Self> {
        // A bare name means the file in this folder, as it does for `instr rewrite`, before the one in `PATH`.
        let is_here = program.file_name() == Some(program.as_os_str()) && program.is_file();
        let name = if is_here { Path::new(".").join(program) } else { program.into() };
        let program = find_program(name.as_os_str())?;
        ensure!(program.is_file(), "cannot run {}: it is not a file", quoted(&program));
        Ok(Self { program, launcher, arguments })
    }

    /// A command whose profile, if it writes one, goes under `profiles`.
    pub fn command(&self, profiles: &Path) -> anyhow::Result<Command> {
        let settings = settings_with(&[("INSTR_OUT", profiles.as_os_str())]);
        let mut command = match self.launcher {
            Some(launcher) => launcher.command(&settings)?,
            None => Command::new(&self.program),
        };
        command.args(self.launcher.map(|_| &self.program)).args(self.arguments).envs(settings);
        Ok(command)
    }

    /// What the program may call itself in its output.
    pub fn names(&self) -> Vec<String> {
        let paths =
            [Some(self.program.clone()), std::path::absolute(&self.program).ok(), self.program.canonicalize().ok()];
        let spellings = paths.iter().flatten().flat_map(|path| [Some(path.as_os_str()), path.file_name()]);
        spellings.flatten().map(|name| name.to_string_lossy().into_owned()).collect()
    }
}

impl fmt::Display for Invocation<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&printable(&quoted(&self.program)))
    }
}
