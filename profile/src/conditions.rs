//! What a run's times depend on besides the program.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use instr_runtime::layout::process as layout;
use instr_runtime::layout::run::LABELS_FILE;

use crate::Profile;

/// No processor package draws more, so a shorter run cannot have wrapped its energy counter twice.
const MOST_WATTS: f64 = 500.0;

/// How the machine treated a process. `None` is a figure that was not recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Conditions {
    /// Of the time in which its first thread could have run, the share that it spent waiting for a processor.
    pub contention: Option<f64>,
    /// What all the processors of its host used while it ran, as RAPL counts it.
    pub host_joules: Option<f64>,
}

impl Conditions {
    pub(crate) fn read(recorded: &layout::Conditions, wall_ns: u64) -> Self {
        let runnable_ns = recorded.running_ns as f64 + recorded.queued_ns as f64;
        let is_unambiguous = wall_ns as f64 / 1e9 * MOST_WATTS < recorded.energy_range_uj as f64 / 1e6;
        Self {
            contention: (runnable_ns > 0.0).then(|| recorded.queued_ns as f64 / runnable_ns),
            host_joules: (recorded.energy_uj > 0 && is_unambiguous).then(|| recorded.energy_uj as f64 / 1e6),
        }
    }
}

/// Why a run's labels cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the labels in {path}: {cause}")]
pub struct LabelError {
    path: PathBuf,
    cause: String,
}

impl Profile {
    /// The names and values that `INSTR_LABELS` gave the run, or that were put in its folder later.
    pub fn labels(&self) -> Result<BTreeMap<String, String>, LabelError> {
        let path = self.folder.join(LABELS_FILE);
        match fs::read(&path) {
            Ok(bytes) => parse_labels(&String::from_utf8_lossy(&bytes)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
            Err(cause) => Err(cause.to_string()),
        }
        .map_err(|cause| LabelError { path, cause })
    }
}

fn parse_labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    let entries = text.trim_start_matches('\u{feff}').split([',', '\n']).map(str::trim);
    let label = |entry: &str| match entry.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(format!("`{entry}` is not NAME=VALUE; correct it in that file")),
    };
    entries.filter(|entry| !entry.is_empty()).map(label).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_separated_by_commas_or_lines() {
        let labels = parse_labels("\u{feff}n = 100,mode=a b\r\n\r\nk=1e3\r\n").unwrap();
        let pairs: Vec<_> = labels.iter().map(|(name, value)| (&**name, &**value)).collect();
        assert_eq!(pairs, [("k", "1e3"), ("mode", "a b"), ("n", "100")]);
        assert!(parse_labels("n=1,100").unwrap_err().contains("`100`"));
    }

    #[test]
    fn energy_is_unknown_once_its_counter_may_have_wrapped_twice() {
        let recorded =
            layout::Conditions { running_ns: 3, queued_ns: 1, energy_uj: 5_000_000, energy_range_uj: 1_000_000_000 };
        let short = Conditions::read(&recorded, 1_000_000_000);
        assert_eq!(short, Conditions { contention: Some(0.25), host_joules: Some(5.0) });
        assert_eq!(Conditions::read(&recorded, 3_000_000_000).host_joules, None);
    }
}
