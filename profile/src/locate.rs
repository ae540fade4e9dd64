//! Finds the run that a path on the command line means.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use instr_runtime::layout::run::{HOSTS_FOLDER, MODULES_FOLDER, NAME_FILE, file_name};

/// A run's folder, and how it was chosen.
#[derive(Debug, PartialEq, Eq)]
pub struct Located {
    /// The run's folder.
    pub folder: PathBuf,
    /// The number of runs of which it is the newest; `None` when the path named the run itself.
    pub newest_of: Option<usize>,
}

/// Why a path leads to no run.
#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    /// The folder is missing or closed to this user.
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable {
        /// The path that was given.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The path names a file.
    #[error("{} is a file; a profile is the folder instr-<program>-<run> that a measured program makes", .0.display())]
    File(PathBuf),
    /// The folder neither is a run nor holds one.
    #[error(
        "no profile in {}; run a rewritten program first, or name the folder where it started (or its INSTR_OUT)",
        .0.display()
    )]
    NoRun(PathBuf),
}

/// `path` itself if it is a run's folder, otherwise the newest run in it.
pub fn locate(path: &Path) -> Result<Located, LocateError> {
    if path.is_file() {
        return Err(LocateError::File(path.into()));
    }
    if is_run(path) {
        return Ok(Located { folder: path.into(), newest_of: None });
    }
    let runs = runs_in(path).map_err(|cause| LocateError::Unreadable { path: path.into(), cause })?;
    let newest_of = Some(runs.len());
    match runs.into_iter().next() {
        Some(folder) => Ok(Located { folder, newest_of }),
        None => Err(LocateError::NoRun(std::path::absolute(path).unwrap_or_else(|_| path.into()))),
    }
}

/// The run in `folder` that programs record into when `INSTR_RUN` is `name`.
pub fn locate_named(folder: &Path, name: &[u8]) -> Option<PathBuf> {
    let name = file_name(name);
    runs_in(folder).ok()?.into_iter().find(|run| fs::read(run.join(NAME_FILE)).is_ok_and(|kept| kept == name))
}

/// The runs in `folder`, newest first.
fn runs_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut runs: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(|it| is_run(it)).collect();
    runs.sort_by_cached_key(|run| (last_process_start(run), run.clone()));
    runs.reverse();
    Ok(runs)
}

/// Judged by content, because people rename the runs that they keep.
fn is_run(folder: &Path) -> bool {
    folder.join(HOSTS_FOLDER).is_dir() && (folder.join(MODULES_FOLDER).is_dir() || folder.join(NAME_FILE).is_file())
}

/// A host's folder changes when a process makes its file there. The run's own also changes when someone adds notes.
fn last_process_start(run: &Path) -> Option<SystemTime> {
    fs::read_dir(run.join(HOSTS_FOLDER)).ok()?.filter_map(|host| host.ok()?.metadata().ok()?.modified().ok()).max()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn make_run(parent: &Path, name: &str, started_s: u64) -> PathBuf {
        let run = parent.join(name);
        let host = run.join("hosts/node1");
        fs::create_dir_all(&host).unwrap();
        fs::create_dir(run.join("modules")).unwrap();
        fs::File::open(host).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(started_s)).unwrap();
        run
    }

    #[test]
    fn a_folder_of_runs_means_the_newest_and_a_run_means_itself() {
        let parent = tempfile::tempdir().unwrap();
        let newest = make_run(parent.path(), "instr-app-a", 200);
        let renamed = make_run(parent.path(), "yesterday", 100);
        fs::create_dir(parent.path().join("instr-sources")).unwrap();
        assert_eq!(locate(parent.path()).unwrap(), Located { folder: newest, newest_of: Some(2) });
        assert_eq!(locate(&renamed).unwrap(), Located { folder: renamed, newest_of: None });
    }

    #[test]
    fn each_wrong_path_has_its_own_error() {
        let parent = tempfile::tempdir().unwrap();
        fs::write(parent.path().join("app"), "").unwrap();
        assert!(matches!(locate(parent.path()), Err(LocateError::NoRun(_))));
        assert!(matches!(locate(&parent.path().join("app")), Err(LocateError::File(_))));
        assert!(matches!(locate(&parent.path().join("absent")), Err(LocateError::Unreadable { .. })));
    }
}
