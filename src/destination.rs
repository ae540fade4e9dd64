//! Puts an output in its place whole or not at all, and replaces no folder but an earlier export.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, bail};

use crate::output;

/// Lists the files that an export put in its folder, a line each.
const MANIFEST: &str = ".instr-export";

/// Whether `path` is `-`.
pub fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

/// Writes one file, or to standard output.
pub fn file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    if is_standard_output(path) {
        return output::print(write);
    }
    if path.is_dir() {
        bail!("{} is a folder, and this output is one file; give a file's name", path.display());
    }
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out).and_then(|()| out.flush())
    };
    let written = if path.exists() && !path.is_file() {
        // A pipe or a device is written to, not replaced.
        File::options().write(true).open(path).and_then(|file| fill(&file))
    } else {
        resolve(path).and_then(|(parent, path)| {
            let draft = drafts(0o666).tempfile_in(parent)?;
            fill(draft.as_file())?;
            draft.persist(path).map(drop).map_err(|failure| failure.error)
        })
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Lets `write` fill an empty folder, which then becomes `path`.
pub fn folder(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> anyhow::Result<()> {
    if is_standard_output(path) || (path.exists() && !path.is_dir()) {
        bail!("{} is not a folder, and this format needs one; give -o a new folder's name", path.display());
    }
    if let Some(foreign) = first_foreign_entry(path).with_context(|| format!("cannot read {}", path.display()))? {
        bail!("{} holds {}, which no export wrote; give -o a new folder's name", path.display(), foreign.display());
    }
    let written = resolve(path).and_then(|(parent, path)| {
        // An existing folder may be a mount point, or the only place here that the user can write to.
        let draft = drafts(0o777).tempdir_in(if path.exists() { &path } else { &parent })?;
        write(draft.path())?;
        let lines: String = entries(draft.path())?.iter().map(|entry| format!("{}\n", entry.display())).collect();
        fs::write(draft.path().join(MANIFEST), lines)?;
        if !path.exists() {
            return fs::rename(draft.path(), path);
        }
        // The folder itself stays, since it may be someone's working folder.
        for old in fs::read_dir(&path)?.filter(|old| !old.as_ref().is_ok_and(|old| old.path() == draft.path())) {
            let old = old?;
            if old.file_type()?.is_dir() { fs::remove_dir_all(old.path()) } else { fs::remove_file(old.path()) }?;
        }
        fs::read_dir(draft.path())?
            .try_for_each(|new| new.and_then(|it| fs::rename(it.path(), path.join(it.file_name()))))
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// The folder that holds `path`, and `path` itself, past any symbolic link.
fn resolve(path: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    Ok((path.parent().unwrap_or(&path).canonicalize()?, path))
}

/// The umask narrows `mode`, as it does for any new file.
fn drafts(mode: u32) -> tempfile::Builder<'static, 'static> {
    static PREFIX: LazyLock<String> = LazyLock::new(instr_rewriter::draft_prefix);
    let mut builder = tempfile::Builder::new();
    builder.prefix(&*PREFIX).permissions(Permissions::from_mode(mode));
    builder
}

fn first_foreign_entry(folder: &Path) -> io::Result<Option<PathBuf>> {
    if !folder.exists() {
        return Ok(None);
    }
    let Ok(manifest) = fs::read_to_string(folder.join(MANIFEST)) else {
        return fs::read_dir(folder)?.next().map(|entry| Ok(entry?.file_name().into())).transpose();
    };
    let ours: HashSet<_> = manifest.lines().chain([MANIFEST]).map(Path::new).collect();
    Ok(entries(folder)?.into_iter().find(|entry| !ours.contains(entry.as_path())))
}

/// Everything under `folder`, relative to it.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut entries, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = pending.pop() {
        for entry in fs::read_dir(folder.join(&inner))? {
            let entry = entry?;
            entries.push(inner.join(entry.file_name()));
            if entry.file_type()?.is_dir() {
                pending.push(inner.join(entry.file_name()));
            }
        }
    }
    entries.sort();
    Ok(entries)
}
