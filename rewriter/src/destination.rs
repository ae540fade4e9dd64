//! Where the outputs go: checks it, stages them beside it, and renames them into place together.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Error;
use crate::headers::{Headers, indices};
use crate::libraries::contains_loader_token;
use crate::mapped::{FileId, MappedFile};

/// The permission bits without setuid, setgid and sticky. The recorder obeys its environment, so it must not
/// run with more privilege than its user has.
const PLAIN_MODE: u32 = 0o777;

/// The folder in which an output's copies of libraries go.
pub fn libraries_of(output: &Path) -> PathBuf {
    let mut folder = output.as_os_str().to_owned();
    folder.push(".libs");
    folder.into()
}

/// `OUT` and `OUT.libs`.
pub struct Destination {
    /// `OUT`, as the user wrote it.
    pub file: PathBuf,
    /// `OUT.libs`, likewise.
    pub libraries: PathBuf,
    /// The folder of both, without links.
    pub folder: PathBuf,
    pub libraries_name: OsString,
}

impl Destination {
    /// Fails if `output` cannot become a regular file.
    pub fn new(output: &Path) -> Result<Self, Error> {
        let refuse = |reason| Error::Destination { path: output.to_owned(), reason };
        let existing = fs::metadata(output).ok();
        let name = output.file_name().filter(|name| output.as_os_str().as_bytes().ends_with(name.as_bytes()));
        let Some(name) = name.filter(|_| !existing.as_ref().is_some_and(fs::Metadata::is_dir)) else {
            return Err(refuse("it is a folder; give the new file's own name"));
        };
        let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = folder.canonicalize().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => refuse("its folder does not exist; create that first"),
            _ => Error::Write { path: output.to_owned(), cause },
        })?;
        // `/dev/stdout` looks like a regular file when it is redirected to one.
        if existing.is_some_and(|metadata| !metadata.is_file()) || folder == Path::new("/dev") {
            return Err(refuse("it is a device, pipe or socket; name a regular file"));
        }
        tempfile::tempfile_in(&folder)
            .map_err(|cause| Error::Write { path: output.to_owned(), cause: without_path(cause) })?;
        let libraries_name = libraries_of(name.as_ref()).into_os_string();
        Ok(Self { file: output.to_owned(), libraries: output.with_file_name(&libraries_name), folder, libraries_name })
    }

    /// Fails if `OUT` is one of `inputs`, by any path or link.
    pub fn check_spares(&self, inputs: &[&Path]) -> Result<(), Error> {
        let id = |path: &Path| fs::metadata(path).ok().map(|metadata| FileId::of(&metadata));
        match id(&self.file).and_then(|output| inputs.iter().find(|input| id(input) == Some(output))) {
            Some(input) => Err(Error::OutputIsInput { output: self.file.clone(), input: input.to_path_buf() }),
            None => Ok(()),
        }
    }

    /// Fails unless `OUT.libs` is absent or holds only copies from an earlier rewrite, and none of `inputs`.
    pub fn check_libraries(&self, inputs: &[&Path]) -> Result<(), Error> {
        let refuse = |reason| Err(Error::Destination { path: self.libraries.clone(), reason });
        if contains_loader_token(&self.libraries_name) {
            return refuse("the loader would expand the `$` in its name; choose another output name");
        }
        let Ok(metadata) = fs::symlink_metadata(&self.libraries) else { return Ok(()) };
        let folder = self.folder.join(&self.libraries_name);
        if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input.starts_with(&folder))) {
            return refuse("it holds a file that the rewrite reads; choose another output name");
        }
        let holds_only_copies =
            |mut entries: fs::ReadDir| entries.all(|entry| entry.is_ok_and(|entry| is_copy(&entry)));
        if !metadata.is_dir() || !fs::read_dir(&folder).is_ok_and(holds_only_copies) {
            return refuse("it holds something that instr did not write; move that away or choose another output name");
        }
        Ok(())
    }

    pub fn stage(&self) -> Result<Staging<'_>, Error> {
        let folder = tempfile::Builder::new().prefix(&draft_prefix()).tempdir_in(&self.folder);
        let folder = folder.map_err(|cause| Error::Write { path: self.file.clone(), cause: without_path(cause) })?;
        Ok(Staging { destination: self, folder })
    }
}

/// How the names of this process's unfinished outputs start. They lie beside what they will become.
pub fn draft_prefix() -> String {
    format!(".instr-draft-{}-", std::process::id())
}

/// A hidden folder for unfinished outputs. Dropping it removes them.
pub struct Staging<'a> {
    destination: &'a Destination,
    folder: TempDir,
}

impl Staging<'_> {
    /// Creates the file that will be `output`, which is `OUT` or in `OUT.libs`, and returns its path for now.
    pub fn create(&self, output: &Path, mode: u32, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<PathBuf> {
        let path = match output.strip_prefix(&self.destination.libraries) {
            Ok(name) => fs::create_dir_all(self.libraries()).map(|()| self.libraries().join(name))?,
            Err(_) => self.file(),
        };
        let file = File::create(&path)?;
        write(&file)?;
        // The owner of a copy is not that of the original, and has to read it whatever the original allowed.
        file.set_permissions(Permissions::from_mode(mode & PLAIN_MODE | 0o400))?;
        close(file)?;
        Ok(path)
    }

    /// Renames everything into place, or nothing. With `replace_libraries`, an earlier `OUT.libs` goes.
    pub fn commit(self, replace_libraries: bool) -> Result<(), Error> {
        let Destination { file, libraries, .. } = self.destination;
        let mut renames = Vec::new();
        if replace_libraries && libraries.exists() {
            renames.push((libraries.clone(), self.folder.path().join("old"), libraries));
        }
        if self.libraries().exists() {
            renames.push((self.libraries(), libraries.clone(), libraries));
        }
        renames.push((self.file(), file.clone(), file));
        for (done, (from, to, blamed)) in renames.iter().enumerate() {
            if let Err(cause) = fs::rename(from, to) {
                if renames[..done].iter().rev().any(|(from, to, _)| fs::rename(to, from).is_err()) {
                    // It may hold the earlier libraries.
                    let _ = self.folder.keep();
                }
                return Err(Error::Write { path: blamed.to_path_buf(), cause });
            }
        }
        Ok(())
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("file")
    }

    fn libraries(&self) -> PathBuf {
        self.folder.path().join("libraries")
    }
}

/// Whether a file with this mode runs with its owner's or its group's privileges, which its copy will not.
pub fn is_privileged(mode: u32) -> bool {
    mode & 0o6000 != 0
}

/// NFS reports a full disk or quota only when the file is closed, and dropping a `File` ignores that.
fn close(file: File) -> io::Result<()> {
    // SAFETY: `into_raw_fd` gives up the descriptor, so nothing else uses or closes it.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn is_copy(entry: &fs::DirEntry) -> bool {
    let has_mark = |file: MappedFile| {
        let Ok(headers) = Headers::parse(&file.bytes) else { return false };
        let mut contents = headers.loads().filter_map(|load| file.bytes.get(indices(load.file_range())));
        contents.any(|bytes| bytes.starts_with(&instr_runtime::MARK))
    };
    entry.file_type().is_ok_and(|kind| kind.is_file()) && MappedFile::open(&entry.path()).is_ok_and(has_mark)
}

/// `tempfile` adds the random name that it tried, which means nothing to a user.
fn without_path(error: io::Error) -> io::Error {
    if error.raw_os_error().is_some() { error } else { error.kind().into() }
}
