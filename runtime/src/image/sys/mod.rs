//! Raw system calls. They leave `errno` alone.

mod children;
mod files;
mod memory;
mod signals;

use alloc::vec::Vec;
use core::fmt;

pub use self::children::*;
pub use self::files::*;
pub use self::memory::*;
pub use self::signals::*;
use super::arch::{self, call};
use super::{attach, forbidden};

/// An error number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const NOT_PERMITTED: Self = Self(1);
    pub const MISSING: Self = Self(2);
    pub const BUSY: Self = Self(11);
    pub const NO_MEMORY: Self = Self(12);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const EXISTS: Self = Self(17);
    pub const TOO_MANY_FILES: Self = Self(24);
    pub const TOO_LARGE: Self = Self(27);
    pub const BROKEN_PIPE: Self = Self(32);
    /// `EIDRM`, which no call on a file gives.
    pub const DELETED: Self = Self(43);
    pub const STALE: Self = Self(116);
}

impl fmt::Display for Errno {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0 {
            1 | 13 => "permission denied",
            2 => "no such file or folder",
            12 => "out of memory",
            20 => "not a folder",
            21 => "it is a folder",
            23 | 24 => "too many open files",
            27 => "past the file size limit (ulimit -f)",
            28 | 122 => "no space left",
            30 => "read-only file system",
            36 => "the name is too long",
            116 => "the file was replaced",
            other => return write!(out, "system error {other}"),
        })
    }
}

/// Makes a system call.
///
/// # Safety
/// Pointers among the arguments must be valid for what the call does with them.
pub unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    let arguments = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: Passed on to the caller.
    let result = unsafe {
        match attach::known_process().filter(|process| process.sandbox.is_on()) {
            Some(process) => return process.answer_in_sandbox(number, arguments),
            None if forbidden::contains(number) => return Err(Errno::NOT_PERMITTED),
            None => arch::syscall(number, arguments),
        }
    };
    if result > -4096isize as usize { Err(Errno(result.wrapping_neg() as u32)) } else { Ok(result) }
}

/// A system call that takes no pointers and changes no mapping.
fn plain<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    // SAFETY: It touches no memory.
    unsafe { syscall(number, arguments) }
}

/// A system call whose last argument is `N` words for it to fill.
pub fn filled<const N: usize>(number: usize, first: Option<usize>) -> Result<[u64; N]> {
    let mut words = [0; N];
    let out = words.as_mut_ptr() as usize;
    // SAFETY: Each caller picks `N` to hold the structure that its call writes.
    unsafe { syscall(number, first.map_or([out, 0], |first| [first, out])) }.map(|_| words)
}

pub fn pid() -> u32 {
    plain(call::GETPID, []).unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    plain(call::GETTID, []).unwrap_or(0) as u32
}

pub fn effective_user() -> u32 {
    plain(call::GETEUID, []).unwrap_or(0) as u32
}

pub fn thread_exists(pid: u32, tid: u32) -> bool {
    plain(call::TGKILL, [pid as usize, tid as usize, 0]).is_ok()
}

pub fn yield_processor() {
    let _ = plain(call::SCHED_YIELD, []);
}

pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: It takes no pointers, and every sandbox allows it.
        unsafe { arch::syscall(call::EXIT_GROUP, [status, 0, 0, 0, 0, 0]) };
    }
}

#[derive(Clone, Copy)]
pub enum Clock {
    Real = 0,
    Monotonic = 1,
    ThreadCpu = 3,
    Coarse = 6,
}

/// Seconds and nanoseconds.
pub fn time(clock: Clock) -> [u64; 2] {
    filled(call::CLOCK_GETTIME, Some(clock as usize)).unwrap_or_default()
}

pub fn nanoseconds(clock: Clock) -> u64 {
    let [seconds, nanoseconds] = time(clock);
    seconds * 1_000_000_000 + nanoseconds
}

#[derive(Clone, Copy)]
pub enum Limit {
    FileSize = 1,
    Stack = 3,
    Core = 4,
    Descriptors = 7,
    AddressSpace = 9,
}

pub fn limit(which: Limit) -> u64 {
    filled::<2>(call::GETRLIMIT, Some(which as usize)).map_or(u64::MAX, |[soft, _]| soft)
}

/// Returns the soft and hard limits as they were.
pub fn swap_limits(which: Limit, new: Option<[u64; 2]>) -> Result<[u64; 2]> {
    let (new, mut old) = (new.as_ref().map_or(0, |new| new.as_ptr() as usize), [0u64; 2]);
    // SAFETY: Both are null or a pair of words.
    unsafe { syscall(call::PRLIMIT, [0, which as usize, new, old.as_mut_ptr() as usize]) }.map(|_| old)
}

/// One of the strings that `uname` gives.
fn system_name(index: usize) -> impl Iterator<Item = u8> {
    const FIELD: usize = 65;
    let fields = filled::<49>(call::UNAME, None).unwrap_or([0; 49]);
    fields.into_iter().flat_map(u64::to_ne_bytes).skip(index * FIELD).take_while(|&byte| byte != 0)
}

pub fn host_name() -> Vec<u8> {
    system_name(1).collect()
}

/// The major and the minor number, or zeros.
pub fn kernel_version() -> [u64; 2] {
    let mut release = system_name(2);
    let add_digit = |number: u64, digit: u8| 10 * number + u64::from(digit - b'0');
    [(); 2].map(|()| release.by_ref().take_while(u8::is_ascii_digit).fold(0, add_digit))
}
