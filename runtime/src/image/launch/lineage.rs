//! Lets a process find the run of a measured ancestor that is no longer above it: one that has exited, or that `exec`
//! has replaced.
//!
//! A variable or a descriptor would show in whatever the program starts. The limit on file locks is inherited too,
//! and Linux has not enforced it since 2.4.25. So a process that starts another lowers it from no limit to a huge
//! number, which holds its id and a hash of its run's folder.

use alloc::format;
use alloc::vec::Vec;

use super::{folder, hash, join};
use crate::image::procfs::Environment;
use crate::image::sys::{self, Limit};

const HASH_BITS: u32 = 40;
const PID_BITS: u32 = 22;
const MARK: u64 = 1 << (HASH_BITS + PID_BITS);

#[derive(Clone, Copy)]
struct Mark {
    pid: u32,
    folder: u64,
}

fn digest(folder: &[u8]) -> u64 {
    hash(&[folder]) >> (u64::BITS - HASH_BITS)
}

fn mark_in(limit: u64) -> Option<Mark> {
    let rest = limit.checked_sub(MARK).filter(|&rest| rest < MARK)?;
    Some(Mark { pid: (rest >> HASH_BITS) as u32, folder: rest & ((1 << HASH_BITS) - 1) })
}

/// Marks the descendants to come. A limit that someone has set stays as it is.
pub fn pass_on(folder: &[u8]) {
    let Ok([soft, hard]) = sys::swap_limits(Limit::Locks, None) else { return };
    if hard == u64::MAX && mark_in(soft).map_or(soft == hard, |mark| mark.folder != digest(folder)) {
        let _ =
            sys::swap_limits(Limit::Locks, Some([MARK | u64::from(sys::pid()) << HASH_BITS | digest(folder), hard]));
    }
}

/// The folder that this process's mark stands for. It is the marker's own while that runs. After that, it is looked
/// for wherever the launch may have started.
pub fn marked_folder(environment: &Environment, ancestors: impl Iterator<Item = u32>) -> Option<Vec<u8>> {
    let mark = mark_in(sys::limit(Limit::Locks))?;
    let is_it = |folder: &Vec<u8>| digest(folder) == mark.folder;
    folder::of_process(mark.pid).filter(is_it).or_else(|| {
        let links = ["/proc/self/cwd".into(), "/proc/self/exe".into()].into_iter();
        let links = links.chain(ancestors.map(|pid| format!("/proc/{pid}/cwd")));
        let places = links.filter_map(|link| sys::read_link(link.as_bytes()).ok());
        let places =
            ["PWD", "OLDPWD"].into_iter().filter_map(|name| environment.get(name)).map(Vec::from).chain(places);
        let out = environment.get("INSTR_OUT").unwrap_or(b".");
        if out.starts_with(b"/") {
            return folder::all_in(out).into_iter().find(is_it);
        }
        places.into_iter().find_map(|place| {
            let ends = (0..=place.len()).rev().filter(|&end| place.get(end).is_none_or(|&byte| byte == b'/'));
            ends.flat_map(|end| folder::all_in(&join(&[&place[..end], out]))).find(is_it)
        })
    })
}
