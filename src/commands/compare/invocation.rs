//! The command line that starts one of the two programs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::{env, fmt, fs};

use anyhow::{Context, ensure};
use instr_report::text::printable;
use nix::unistd::{AccessFlags, access};

use crate::output::quoted;

/// The words of `--launcher`; never empty.
#[derive(Clone)]
pub struct Launcher(Vec<String>);

impl FromStr for Launcher {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words = shlex::split(text).ok_or("a quote is not closed")?;
        if words.is_empty() { Err("give a command, such as 'mpirun -n 2'") } else { Ok(Self(words)) }
    }
}

impl Launcher {
    /// Open MPI and ssh do not pass the environment to other hosts. Slurm and local wrappers do.
    fn may_drop_environment(&self) -> bool {
        let mut commands = self.0.iter().filter_map(|word| word.rsplit('/').next()?.split('.').next());
        commands.any(|command| ["mpirun", "mpiexec", "orterun", "prterun", "oshrun", "ssh"].contains(&command))
    }
}

pub struct Invocation<'a> {
    program: PathBuf,
    launcher: Option<&'a Launcher>,
    arguments: &'a [OsString],
}

impl<'a> Invocation<'a> {
    pub fn new(program: &Path, launcher: Option<&'a Launcher>, arguments: &'a [OsString]) -> anyhow::Result<Self> {
        let found = locate(program);
        let metadata = fs::metadata(&found).with_context(|| format!("cannot run {}", quoted(program)))?;
        ensure!(metadata.is_file(), "cannot run {}: it is not a file", quoted(program));
        ensure!(is_executable(&found), "cannot run {0}: it is not executable; try chmod +x {0}", quoted(&found));
        Ok(Self { program: found, launcher, arguments })
    }

    /// A command whose profile, if it writes one, goes under `profiles`.
    pub fn command(&self, profiles: &Path) -> Command {
        let mut command = Command::new(&self.program);
        if let Some(launcher) = self.launcher {
            command = Command::new(&launcher.0[0]);
            command.args(&launcher.0[1..]);
            // `env` would take a path that holds `=` for one more variable.
            if launcher.may_drop_environment() && !self.program.as_os_str().as_bytes().contains(&b'=') {
                let mut assignment = OsString::from("INSTR_OUT=");
                assignment.push(profiles);
                command.arg("env").arg(assignment);
            }
            command.arg(&self.program);
        }
        command.args(self.arguments).env("INSTR_OUT", profiles);
        command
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

/// A bare name means the file in this folder, as it does for `instr rewrite`, and otherwise the one in `PATH`.
fn locate(program: &Path) -> PathBuf {
    if program.as_os_str().as_bytes().contains(&b'/') {
        return program.into();
    }
    let here = Path::new(".").join(program);
    if here.is_file() {
        return here;
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut installed = env::split_paths(&search_path).map(|folder| folder.join(program));
    installed.find(|path| path.is_file() && is_executable(path)).unwrap_or(here)
}

fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}
