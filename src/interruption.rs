//! Removes unfinished outputs when a signal, or a lack of memory, ends `instr`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use instr_rewriter::draft_prefix;
use nix::libc;
use nix::sys::signal::{self, SigSet, Signal};

const ENDING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// Where the drafts are.
static FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// From now on, these signals first remove the drafts beside and inside `output`. Call it before any thread starts,
/// since one that does not block them would still die of them.
pub fn remove_drafts_on_signal(output: &Path) -> std::io::Result<()> {
    let signals = SigSet::from_iter(ENDING.into_iter().filter(|&signal| !is_ignored(signal)));
    let output = std::path::absolute(output)?;
    let places = [output.canonicalize().ok(), Some(output)].into_iter().flatten();
    FOLDERS.get_or_init(|| places.flat_map(|place| [place.with_file_name(""), place]).collect());
    signals.thread_block()?;
    let watch = move || -> nix::Result<()> {
        let signal = signals.wait()?;
        remove_all_drafts();
        signals.thread_unblock()?;
        signal::raise(signal)
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// As under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: Zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn remove_all_drafts() {
    FOLDERS.get().into_iter().flatten().for_each(|folder| remove_drafts(folder));
}

fn remove_drafts(folder: &Path) {
    // Other threads are still adding files.
    const ATTEMPTS: usize = 8;
    let prefix = draft_prefix();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            let remove = |_| fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).is_ok();
            let _ = (0..ATTEMPTS).any(remove);
        }
    }
}
