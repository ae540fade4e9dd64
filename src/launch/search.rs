//! Finds a program as a shell does.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nix::unistd::{AccessFlags, access};

/// `name` itself if it has a slash, otherwise the first executable file of that name in `PATH`.
pub fn find_program(name: &OsStr) -> anyhow::Result<PathBuf> {
    let is_executable = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let path = PathBuf::from(name);
    if name.as_encoded_bytes().contains(&b'/') {
        if path.metadata().with_context(|| format!("cannot run {}", path.display()))?.is_file() && !is_executable(&path)
        {
            bail!("cannot run {}: it is not executable; `chmod +x` makes it so", path.display());
        }
        return Ok(path);
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    match env::split_paths(&folders).map(|folder| folder.join(name)).find(is_executable) {
        Some(found) => Ok(found),
        None if path.is_file() => {
            bail!("{} is not in PATH; write {}", path.display(), Path::new(".").join(name).display())
        }
        None => bail!("{} is not in PATH; give the path to the program", path.display()),
    }
}
