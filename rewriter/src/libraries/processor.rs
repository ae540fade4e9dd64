//! Which builds of a library the loader would choose for this machine's processor.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use memchr::memmem;
use object::elf;

/// The levels of the x86-64 psABI, each with the features that it adds, as `/proc/cpuinfo` spells them.
const X86_64_LEVELS: [(&str, &[&str]); 3] = [
    ("x86-64-v2", &["cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"]),
    ("x86-64-v3", &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"]),
    ("x86-64-v4", &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]),
];

/// Holds builds of a folder's libraries for newer processors.
pub const HWCAPS_FOLDER: &str = "glibc-hwcaps";

pub struct Processor {
    /// The value of `$PLATFORM`.
    pub platform: &'static str,
    /// The levels that it supports, from the highest down.
    levels: Vec<&'static str>,
    /// What glibc called its capabilities before there were levels, the most important first.
    capabilities: Vec<&'static str>,
}

impl Processor {
    pub fn detect(machine: u16) -> Self {
        // The first processor's paragraph is enough, and the whole file is slow to read on a large node.
        let lines =
            File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let description = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        let has = |word: &&str| description.split_whitespace().any(|other| other == *word);
        if machine == elf::EM_AARCH64 {
            let capabilities = ["atomics"].into_iter().filter(has).collect();
            return Self { platform: "aarch64", levels: Vec::new(), capabilities };
        }
        let supported = X86_64_LEVELS.iter().take_while(|(_, features)| features.iter().all(has));
        let mut levels: Vec<_> = supported.map(|&(level, _)| level).collect();
        levels.reverse();
        let is_intel_with = |level| has(&"GenuineIntel") && levels.contains(&level);
        Self {
            platform: if is_intel_with("x86-64-v3") { "haswell" } else { "x86_64" },
            capabilities: is_intel_with("x86-64-v4").then_some("avx512_1").into_iter().chain(["x86_64"]).collect(),
            levels,
        }
    }

    /// The subfolders that a loader with these contents tries before each folder itself. glibc has searched by level
    /// since 2.33, and by every combination of the older names until 2.36.
    pub fn tuned_folders(&self, loader: Option<&[u8]>) -> Vec<PathBuf> {
        let mentions = |text: &str| loader.map(|bytes| memmem::find(bytes, text.as_bytes()).is_some());
        let knows_levels = mentions(HWCAPS_FOLDER).unwrap_or(true);
        let knows_names = !knows_levels || mentions("Legacy HWCAP") == Some(true);
        let by_level = self.levels.iter().filter(|_| knows_levels).map(|level| Path::new(HWCAPS_FOLDER).join(level));
        let names = [&["tls", self.platform], &self.capabilities[..]].concat();
        let combination = |set: usize| {
            let is_in_set = |(place, _): &(usize, _)| set >> (names.len() - 1 - place) & 1 != 0;
            names.iter().enumerate().filter(is_in_set).map(|(_, name)| name).collect()
        };
        by_level.chain((1..1 << names.len()).rev().filter(|_| knows_names).map(combination)).collect()
    }
}
