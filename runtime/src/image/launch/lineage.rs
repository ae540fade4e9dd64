//! Lets a process find the run that it recorded in before its `exec`, when no measured ancestor is left to ask.
//!
//! A variable, a descriptor or a limit would show in whatever the program starts. So the process looks for its own
//! earlier file, wherever the launch is likely to have started.

use alloc::format;
use alloc::vec::Vec;
use core::mem::{MaybeUninit, offset_of};

use super::{folder, join};
use crate::image::arch::O_NOFOLLOW;
use crate::image::procfs::{self, Environment, Status};
use crate::image::sys::{self, File};
use crate::layout::process::Header;
use crate::layout::run::{EXTENSION, HOSTS_FOLDER};

pub fn earlier_folder(environment: &Environment, status: Status, host: &[u8]) -> Option<Vec<u8>> {
    let out = environment.get("INSTR_OUT").unwrap_or(b".");
    let mut places = alloc::vec![out.to_vec()];
    // Listing folders costs time, so others are tried only if no shell has vouched for this one.
    let shells = environment.get("PWD");
    if !out.starts_with(b"/")
        && shells.is_none_or(|shells| sys::read_link(&procfs::own("cwd")).as_deref() != Ok(shells))
    {
        places.extend(shells.into_iter().chain([&b".."[..], b"../.."]).map(|place| join(&[place, out])));
    }
    let file = format!("{}-0.{EXTENSION}", sys::pid());
    let is_own = |run: &Vec<u8>| {
        start_time_in(&join(&[run, HOSTS_FOLDER.as_bytes(), host, file.as_bytes()])) == Some(status.start_time)
    };
    places.iter().flat_map(|place| folder::all_in(place)).find(is_own)
}

/// It tells the file of this process from that of an earlier one with the same id.
fn start_time_in(path: &[u8]) -> Option<u64> {
    let file = File::open(path, sys::NONBLOCKING | O_NOFOLLOW).ok()?;
    file.identity().ok().filter(|identity| identity.owner == sys::effective_user())?;
    let mut room = [MaybeUninit::uninit(); offset_of!(Header, kernel_start_time) + size_of::<u64>()];
    let field = file.read_once(&mut room).ok()?.get(offset_of!(Header, kernel_start_time)..)?;
    field.try_into().ok().map(u64::from_ne_bytes)
}
