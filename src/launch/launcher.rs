//! A command that starts the program, such as `mpirun -n 4`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use super::find_program;

#[derive(Clone)]
pub struct Launcher {
    program: String,
    arguments: Vec<String>,
}

impl Launcher {
    /// Splits `text` into words as a shell does, without expanding anything.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let mut words = shlex::split(text).ok_or("a quote is not closed")?.into_iter();
        Ok(Self {
            program: words.next().ok_or("expected a command, such as 'mpirun -n 4'")?,
            arguments: words.collect(),
        })
    }

    /// The command up to the program's name, set to take `settings` to every host.
    pub fn command(&self, settings: &[(OsString, OsString)]) -> anyhow::Result<Command> {
        let path = find_program(self.program.as_ref())?;
        let mut command = Command::new(&self.program);
        // Slurm and Hydra pass on the whole environment; Open MPI passes to other hosts only what it is told to.
        if is_open_mpi(&path) {
            command.args(settings.iter().flat_map(|(name, _)| [OsStr::new("-x"), name]));
        }
        command.args(&self.arguments);
        Ok(command)
    }
}

fn is_open_mpi(launcher: &Path) -> bool {
    let Ok(path) = launcher.canonicalize() else { return false };
    match path.file_name().and_then(OsStr::to_str) {
        Some("orterun" | "prterun" | "mpirun.openmpi") => true,
        Some("mpirun") => path.with_file_name("ompi_info").exists(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_is_split_like_a_shell_command() {
        let launcher = Launcher::parse("srun -J 'my job'").unwrap();
        assert_eq!((&launcher.program[..], launcher.arguments), ("srun", vec!["-J".into(), "my job".into()]));
        assert!(Launcher::parse(" ").is_err() && Launcher::parse("srun 'open").is_err());
    }
}
