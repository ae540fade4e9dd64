//! What the dynamic loader would take from this machine and this environment.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use object::elf;

use super::processor::Processor;
use super::{cache, tokens};

pub struct System {
    /// `LD_LIBRARY_PATH`.
    pub library_path: OsString,
    pub default_folders: Vec<PathBuf>,
    cache: Vec<u8>,
    /// The subfolders with builds that suit this processor, in the loader's order.
    tuned_folders: Vec<PathBuf>,
    lib: String,
    platform: &'static str,
}

impl System {
    /// For files of the ELF machine `machine`, started by the loader at `interpreter`.
    pub fn detect(machine: u16, interpreter: Option<&Path>) -> Self {
        let (triplet, loader_name) = match machine {
            elf::EM_AARCH64 => ("aarch64-linux-gnu", "ld-linux-aarch64.so.1"),
            _ => ("x86_64-linux-gnu", "ld-linux-x86-64.so.2"),
        };
        let processor = Processor::detect(machine);
        let is_multiarch = Path::new("/lib").join(triplet).join("libc.so.6").exists();
        let lib = if is_multiarch { format!("lib/{triplet}") } else { "lib64".to_owned() };

        // A loader in a prefix of its own (EESSI, Nix) has that prefix's cache and default folder built in.
        let loader_folder = interpreter.and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
        let prefixes = loader_folder.as_deref().unwrap_or(Path::new("/")).ancestors();
        let cache = prefixes.filter_map(|prefix| fs::read(prefix.join("etc/ld.so.cache")).ok()).next();

        let cross_libraries = format!("/usr/{triplet}/lib");
        let usual = [format!("/{lib}"), format!("/usr/{lib}"), "/lib".into(), "/usr/lib".into(), cross_libraries];
        let default_folders: Vec<PathBuf> = loader_folder.into_iter().chain(usual.map(PathBuf::from)).collect();
        let loader = default_folders.iter().find_map(|folder| fs::read(folder.join(loader_name)).ok());
        Self {
            library_path: std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
            default_folders,
            cache: cache.unwrap_or_default(),
            tuned_folders: processor.tuned_folders(loader.as_deref()),
            lib,
            platform: processor.platform,
        }
    }

    /// `text` with its tokens replaced, as in a file whose folder is `origin`.
    pub fn expand(&self, text: &OsStr, origin: &Path) -> PathBuf {
        let values = [
            (tokens::ORIGIN, origin.as_os_str()),
            (tokens::LIB, self.lib.as_ref()),
            (tokens::PLATFORM, self.platform.as_ref()),
        ];
        tokens::expand(text, &values).into()
    }

    /// The paths that the loader tries for `name` in `folder`.
    pub fn candidates(&self, folder: &Path, name: &OsStr) -> Vec<PathBuf> {
        let builds = self.tuned_folders.iter().map(|tuned| folder.join(tuned).join(name));
        builds.chain([folder.join(name)]).collect()
    }

    pub fn cached(&self, name: &OsStr) -> Vec<&Path> {
        cache::lookup(&self.cache, name, &self.tuned_folders)
    }
}
