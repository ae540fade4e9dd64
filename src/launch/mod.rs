//! Runs a measured program in place of its original, for `instr run` and `instr compare`.

mod launcher;
mod mirror;
mod search;
mod signals;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{self, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
pub use launcher::Launcher;
pub use mirror::Mirror;
pub use search::find_program;
pub use signals::{Signals, ending, is_from_keyboard};

/// The settings of a measured program: the user's `INSTR_*` variables, with `own` in the place of their namesakes.
pub fn settings_with(own: &[(&str, &OsStr)]) -> Vec<(OsString, OsString)> {
    let is_passed_on =
        |name: &OsStr| name.as_encoded_bytes().starts_with(b"INSTR_") && own.iter().all(|&(other, _)| other != name);
    let own = own.iter().map(|&(name, value)| (name.into(), value.into()));
    env::vars_os().filter(|(name, _)| is_passed_on(name)).chain(own).collect()
}

/// The run that a launch will record, named beforehand so that no other run is mistaken for it.
pub struct Run {
    folder_of_runs: PathBuf,
    name: OsString,
}

impl Run {
    pub fn from_environment() -> anyhow::Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let fresh_name = || {
            let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            format!("{seconds}-{}", std::process::id()).into()
        };
        // Absolute, because a launcher may start its ranks in another folder.
        let folder_of_runs = path::absolute(variable("INSTR_OUT").unwrap_or_else(|| ".".into()))
            .context("cannot tell the current folder; change to one that exists")?;
        Ok(Self { folder_of_runs, name: variable("INSTR_RUN").unwrap_or_else(fresh_name) })
    }

    /// The settings under which a measured program records this run.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        settings_with(&[("INSTR_OUT", self.folder_of_runs.as_os_str()), ("INSTR_RUN", &self.name)])
    }

    /// Folders to try for the measured copy, best first. Other hosts do not see this one's temporary folder.
    pub fn places_for_copy(&self, has_launcher: bool) -> Vec<PathBuf> {
        let shared = [env::current_dir().ok(), Some(self.folder_of_runs.clone()), env::home_dir()];
        let mut places: Vec<_> = shared.into_iter().flatten().collect();
        places.insert(if has_launcher { places.len() } else { 0 }, env::temp_dir());
        places
    }

    /// The run's folder, once the program has made it.
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        instr_profile::locate_named(&self.folder_of_runs, self.name.as_encoded_bytes()).with_context(|| {
            format!(
                "no profile was recorded in {}; the program did not start, or cannot write there (set INSTR_OUT)",
                self.folder_of_runs.display()
            )
        })
    }
}
