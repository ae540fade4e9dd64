//! What the dynamic loader would take from this machine and this environment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use object::elf;

use super::{cache, tokens};

/// The levels of the x86-64 psABI, each with the features that it adds, as `/proc/cpuinfo` spells them.
const X86_64_LEVELS: [(&str, &[&str]); 3] = [
    ("x86-64-v2", &["cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"]),
    ("x86-64-v3", &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"]),
    ("x86-64-v4", &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]),
];

/// Holds builds of a folder's libraries for newer processors.
pub const HWCAPS_FOLDER: &str = "glibc-hwcaps";

pub struct System {
    /// `LD_LIBRARY_PATH`.
    pub library_path: OsString,
    pub default_folders: Vec<PathBuf>,
    cache: Vec<u8>,
    /// The subfolders of `glibc-hwcaps` that this processor can use, best first.
    hwcaps: Vec<&'static str>,
    lib: String,
    platform: &'static str,
}

impl System {
    /// For files of the ELF machine `machine`, started by the loader at `interpreter`.
    pub fn detect(machine: u16, interpreter: Option<&Path>) -> Self {
        let (triplet, (platform, hwcaps)) = match machine {
            elf::EM_AARCH64 => ("aarch64-linux-gnu", ("aarch64", Vec::new())),
            _ => ("x86_64-linux-gnu", x86_64_processor()),
        };
        let is_multiarch = Path::new("/lib").join(triplet).join("libc.so.6").exists();
        let lib = if is_multiarch { format!("lib/{triplet}") } else { "lib64".to_owned() };

        // A loader in a prefix of its own (EESSI, Nix) has that prefix's cache and default folder built in.
        let loader_folder = interpreter.and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
        let prefixes = loader_folder.as_deref().unwrap_or(Path::new("/")).ancestors();
        let cache = prefixes.filter_map(|prefix| fs::read(prefix.join("etc/ld.so.cache")).ok()).next();

        let cross_libraries = format!("/usr/{triplet}/lib");
        let usual = [format!("/{lib}"), format!("/usr/{lib}"), "/lib".into(), "/usr/lib".into(), cross_libraries];
        Self {
            library_path: std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
            default_folders: loader_folder.into_iter().chain(usual.map(PathBuf::from)).collect(),
            cache: cache.unwrap_or_default(),
            hwcaps,
            lib,
            platform,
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
        let builds = self.hwcaps.iter().map(|level| folder.join(HWCAPS_FOLDER).join(level).join(name));
        builds.chain([folder.join(name)]).collect()
    }

    pub fn cached(&self, name: &OsStr) -> Vec<&Path> {
        cache::lookup(&self.cache, name, &self.hwcaps)
    }
}

/// The value of `$PLATFORM`, and the supported levels from the highest down.
fn x86_64_processor() -> (&'static str, Vec<&'static str>) {
    // The first processor's paragraph is enough, and the whole file is slow to read on a large node.
    let lines =
        File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let description = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let has = |word: &&str| description.split_whitespace().any(|other| other == *word);
    let supported = X86_64_LEVELS.iter().take_while(|(_, features)| features.iter().all(has));
    let mut levels: Vec<_> = supported.map(|&(level, _)| level).collect();
    levels.reverse();
    let platform = if has(&"GenuineIntel") && levels.contains(&"x86-64-v3") { "haswell" } else { "x86_64" };
    (platform, levels)
}
