//! Reads a run's folder. Any file in it may be cut short, damaged, or still being written.

mod apportion;
mod cells;
mod counted;
mod events;
mod names;
mod parallel;
mod process;
mod thread;
mod window;

use std::path::{Path, PathBuf};
use std::{fs, io};

use instr_runtime::layout::process::VERSION;
use instr_runtime::layout::run::{EXTENSION, HOSTS_FOLDER};
use rayon::prelude::*;

use self::cells::{Damage, ProcessFile};
use self::events::Registry;
use self::names::Names;
use crate::Profile;

/// Why a run cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// A folder cannot be listed.
    #[error("cannot read {path}: {cause}")]
    Folder {
        /// The folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// No process's file can be read.
    #[error("{folder} holds no recording{details}; run the measured program again, and watch its standard error")]
    Empty {
        /// The run's folder.
        folder: PathBuf,
        /// What is wrong with the first file, if there is one.
        details: String,
    },
    /// A later release wrote it.
    #[error("{path} has format version {version}, and this instr reads version {VERSION}; use a newer instr")]
    Version {
        /// A process's file.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
}

impl Profile {
    /// Reads the run whose folder this is. What cannot be read of it is named in the gaps.
    pub fn read(folder: &Path) -> Result<Self, ReadError> {
        let (names, events) = (Names::new(folder), Registry::default());
        let read = |path: &PathBuf| Ok(process::read(&ProcessFile::read(path)?, &names, &events));
        let paths = process_files(folder)?;
        let (mut processes, mut gaps) = (Vec::new(), Vec::new());
        for (path, result) in paths.iter().zip(paths.par_iter().map(read).collect::<Vec<_>>()) {
            match result {
                Ok(process) => processes.push(process),
                Err(Damage::Version(version)) => return Err(ReadError::Version { path: path.clone(), version }),
                Err(damage) => {
                    gaps.push(format!("{} is left out: {damage}", path.strip_prefix(folder).unwrap_or(path).display()))
                }
            }
        }
        if processes.is_empty() {
            let details = gaps.first().map(|gap| format!(" ({gap})")).unwrap_or_default();
            return Err(ReadError::Empty { folder: folder.to_owned(), details });
        }
        processes.sort_by_cached_key(|(_, process)| (process.rank, process.host.clone(), process.started_ns));
        let (extras, mut processes): (Vec<_>, Vec<_>) = processes.into_iter().unzip();
        let functions = names.finish(&mut processes, &mut gaps);
        let mut profile =
            Self { folder: folder.to_owned(), functions, metrics: events.finish(), processes, gaps, ..Self::default() };
        parallel::finish(&mut profile, &extras);
        Ok(profile)
    }
}

fn process_files(run: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let list = |path: &Path| {
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        entries.map_err(|cause| ReadError::Folder { path: path.to_owned(), cause })
    };
    let hosts: Vec<PathBuf> = if run.join(HOSTS_FOLDER).is_dir() { list(&run.join(HOSTS_FOLDER))? } else { Vec::new() };
    let mut files = Vec::new();
    for host in hosts.iter().filter(|host| host.is_dir()) {
        files.extend(list(host)?);
    }
    files.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION) && path.is_file());
    files.sort();
    Ok(files)
}
