//! What a run's times depend on besides the program.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use instr_runtime::layout::process as layout;
use instr_runtime::layout::run::LABELS_FILE;

use crate::Profile;

/// No processor package draws more, so a shorter run cannot have wrapped its energy counter twice.
const MOST_WATTS: f64 = 500.0;

/// How the machine treated a process. Figures that were not recorded are 0 or `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Conditions {
    /// How long its first thread ran.
    pub running_ns: u64,
    /// How long that thread waited for a processor.
    pub queued_ns: u64,
    /// The wall time between its calls of MPI or OpenSHMEM, as samples have it.
    pub work_ns: u64,
    /// For how much of that it ran.
    pub running_work_ns: u64,
    /// What a fixed loop took on its core, as a mean over its run.
    pub yardstick_ns: f64,
    /// What that loop took at the least.
    pub least_yardstick_ns: f64,
    /// What all the processors of its host used while it ran, as RAPL counts it.
    pub host_joules: Option<f64>,
}

impl Conditions {
    /// The share of a stretch of the run that the first thread is likely to have spent waiting for a processor.
    pub fn contention(&self, stretch_ns: f64) -> f64 {
        self.queued_ns as f64 / (self.running_ns as f64 + self.queued_ns as f64).max(stretch_ns).max(1.0)
    }

    /// What its work would have taken with a processor of its own. Time asleep stays part of that.
    pub fn undisturbed_work_ns(&self) -> u64 {
        self.running_work_ns.max(self.work_ns.saturating_sub(self.queued_ns)).min(self.work_ns)
    }

    pub(crate) fn read(recorded: &layout::Conditions, wall_ns: u64, tick_ns: f64) -> Self {
        let is_unambiguous = wall_ns as f64 / 1e9 * MOST_WATTS < recorded.energy_range_uj as f64 / 1e6;
        let [yardstick_ns, least_yardstick_ns] = recorded.yardstick_ticks.map(|ticks| f64::from(ticks) * tick_ns);
        Self {
            yardstick_ns,
            least_yardstick_ns,
            running_ns: recorded.running_ns,
            queued_ns: recorded.queued_ns,
            work_ns: recorded.work_ns,
            running_work_ns: recorded.running_work_ns,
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
            Ok(bytes) => parse_labels(&bytes),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
            Err(cause) => Err(cause.to_string()),
        }
        .map_err(|cause| LabelError { path, cause })
    }
}

fn parse_labels(bytes: &[u8]) -> Result<BTreeMap<String, String>, String> {
    let text = instr_filters::decode_text(bytes).ok_or("it is not a text file; write NAME=VALUE in it")?;
    let entries = text.lines().flat_map(|line| without_comment(line).split(',')).map(str::trim);
    let label = |entry: &str| match entry.split_once('=').map(|(name, value)| (bare(name), bare(value))) {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(format!("`{entry}` is not NAME=VALUE; correct it in that file")),
    };
    entries.filter(|entry| !entry.is_empty()).map(label).collect()
}

/// As in a shell, only a `#` that starts a word starts a comment.
fn without_comment(line: &str) -> &str {
    let starts_word = |&(at, _): &(usize, &str)| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').find(starts_word).map_or(line, |(at, _)| &line[..at])
}

fn bare(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_as_editors_save_them() {
        let text = "\u{feff}# Größe, Art\r\nn = \"100\",mode=a b#2\r\n\r\nk=1e3 # steps\r\n";
        for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
            let labels = parse_labels(&bytes).unwrap();
            let pairs: Vec<_> = labels.iter().map(|(name, value)| (&**name, &**value)).collect();
            assert_eq!(pairs, [("k", "1e3"), ("mode", "a b#2"), ("n", "100")]);
        }
        assert!(parse_labels(b"n=1,100").unwrap_err().contains("`100`"));
    }

    #[test]
    fn energy_is_unknown_once_its_counter_may_have_wrapped_twice() {
        let recorded = layout::Conditions {
            running_ns: 3,
            queued_ns: 1,
            energy_uj: 5_000_000,
            energy_range_uj: 1_000_000_000,
            ..zerocopy::FromZeros::new_zeroed()
        };
        let short = Conditions::read(&recorded, 1_000_000_000, 1.0);
        assert_eq!((short.host_joules, short.contention(2.0), short.contention(10.0)), (Some(5.0), 0.25, 0.1));
        assert_eq!(Conditions::read(&recorded, 3_000_000_000, 1.0).host_joules, None);
    }
}
