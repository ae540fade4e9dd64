//! A temporary place for the measured copy that looks like the original's.
//!
//! Programs find their files from their own path, as in `../share/app`. So the copy keeps the original's name, and
//! its folder and the one above are filled with links to the original's neighbours.

use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};
use instr_rewriter::libraries_of;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::output;

/// A folder with more entries holds no installation, and linking them all would take long on a cluster's file system.
const MOST_LINKS: usize = 5000;

/// Dropping it removes what it made, and keeps whatever the program wrote there.
pub struct Mirror {
    root: PathBuf,
    folders: Vec<PathBuf>,
    links: Vec<PathBuf>,
    /// Where the measured copy goes.
    pub copy: PathBuf,
    /// The path to start it by: the copy, or a link to it if the original was named by a link.
    pub command: PathBuf,
}

impl Mirror {
    /// Uses the first of `places` that can be written and allows programs to run.
    pub fn new(original: &Path, places: &[PathBuf]) -> anyhow::Result<Self> {
        let mut root = Err(anyhow::anyhow!("no folder was given"));
        for place in places {
            root = root.or_else(|_| make_root(place).with_context(|| format!("cannot use {}", place.display())));
        }
        let root = root.context("no place for the measured copy; name one with --work-dir")?;
        let mut mirror = Self {
            folders: vec![root.clone()],
            root,
            links: Vec::new(),
            copy: PathBuf::new(),
            command: PathBuf::new(),
        };
        mirror.fill(original).with_context(|| format!("cannot prepare the copy of {}", original.display()))?;
        Ok(mirror)
    }

    fn fill(&mut self, original: &Path) -> io::Result<()> {
        self.copy = self.reflect(&original.canonicalize()?, "file")?;
        self.command = self.copy.clone();
        // The link's own name and place matter too: to a multi-call program, or a Python virtual environment.
        if let Some(name) = original.file_name().filter(|_| original.is_symlink()) {
            let folder = path::absolute(original)?.with_file_name("").canonicalize()?;
            self.command = self.reflect(&folder.join(name), "link")?;
            symlink(&self.copy, &self.command)?;
            self.links.push(self.command.clone());
        }
        Ok(())
    }

    /// Mirrors the two folders above `file` in a folder called `name`, and returns the place left free for `file`.
    fn reflect(&mut self, file: &Path, name: &str) -> io::Result<PathBuf> {
        let mut place = self.root.join(name);
        let steps: Vec<_> = file.ancestors().take(2).filter_map(|path| path.parent().zip(path.file_name())).collect();
        for (folder, next) in steps.into_iter().rev() {
            fs::create_dir(&place)?;
            self.folders.push(place.clone());
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let neighbours: Vec<_> = entries.map(|entry| entry.file_name()).take(MOST_LINKS + 1).collect();
            if neighbours.len() <= MOST_LINKS {
                let reserved = [next.to_owned(), libraries_of(next.as_ref()).into()];
                for neighbour in neighbours.iter().filter(|neighbour| !reserved.contains(neighbour)) {
                    symlink(folder.join(neighbour), place.join(neighbour))?;
                    self.links.push(place.join(neighbour));
                }
            }
            place.push(next);
        }
        Ok(place)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // Whatever cannot be removed keeps the root in place, which is reported once below.
        let _ = fs::remove_dir_all(libraries_of(&self.copy));
        let links = self.links.iter().filter(|link| link.is_symlink());
        links.chain([&self.copy]).for_each(|file| drop(fs::remove_file(file)));
        self.folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        if self.root.exists() {
            output::warn(format_args!("the program left files beside itself; they are in {}", self.root.display()));
        }
    }
}

fn make_root(place: &Path) -> anyhow::Result<PathBuf> {
    let place = place.canonicalize()?;
    ensure!(!statvfs(&place)?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");
    Ok(tempfile::Builder::new().prefix(".instr-run-").tempdir_in(place)?.keep())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn installation() -> tempfile::TempDir {
        let prefix = tempfile::tempdir().unwrap();
        for file in ["bin/app", "bin/app.conf", "share/table"] {
            fs::create_dir_all(prefix.path().join(file).parent().unwrap()).unwrap();
            fs::write(prefix.path().join(file), file).unwrap();
        }
        prefix
    }

    #[test]
    fn the_copy_has_the_neighbours_of_the_original_and_leaves_nothing_behind() {
        let (prefix, place) = (installation(), tempfile::tempdir().unwrap());
        symlink("bin/app", prefix.path().join("alias")).unwrap();
        let mirror =
            Mirror::new(&prefix.path().join("alias"), &["/no/such/place".into(), place.path().into()]).unwrap();
        fs::write(&mirror.copy, "measured").unwrap();
        assert!(mirror.copy.ends_with("bin/app") && mirror.command.ends_with("alias"));
        assert_eq!(fs::read(&mirror.command).unwrap(), b"measured");
        assert_eq!(fs::read(mirror.copy.with_file_name("app.conf")).unwrap(), b"bin/app.conf");
        assert_eq!(fs::read(mirror.copy.with_file_name("../share/table")).unwrap(), b"share/table");
        drop(mirror);
        assert_eq!(fs::read_dir(place.path()).unwrap().count(), 0);
        assert_eq!(fs::read(prefix.path().join("bin/app")).unwrap(), b"bin/app");
    }

    #[test]
    fn what_the_program_writes_beside_itself_is_kept() {
        let (prefix, place) = (installation(), tempfile::tempdir().unwrap());
        let mirror = Mirror::new(&prefix.path().join("bin/app"), &[place.path().into()]).unwrap();
        let result = mirror.copy.with_file_name("result");
        fs::write(&result, "42").unwrap();
        drop(mirror);
        assert_eq!(fs::read(result).unwrap(), b"42");
    }
}
