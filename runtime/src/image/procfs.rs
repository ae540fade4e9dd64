//! What `/proc` says about a process. The runtime starts too early to ask the C library.

use alloc::format;
use alloc::vec::Vec;

use super::sys::{self, Errno, File};

/// The path of one of this process's files. Once its first thread has ended, `self` has no memory, no descriptors and
/// no folder, but the running thread has.
pub fn own(file: impl core::fmt::Display) -> Vec<u8> {
    let first_has_ended = File::open_terminated(b"/proc/self/exe\0", sys::PATH_ONLY).err() == Some(Errno::MISSING);
    format!("/proc/{}/{file}", if first_has_ended { "thread-self" } else { "self" }).into_bytes()
}

/// A path that leads to an open file, whatever has since been put under its name.
pub fn name_of(file: &File) -> Vec<u8> {
    own(format_args!("fd/{}", file.0))
}

/// The absolute path of an open file, with no links in it.
pub fn path_of(file: &File) -> sys::Result<Vec<u8>> {
    sys::read_link(&name_of(file))
}

pub fn number(text: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(core::str::from_utf8(text).ok()?, radix).ok()
}

/// The fields of `stat` that the runtime uses.
#[derive(Clone, Copy, Default)]
pub struct Status {
    pub parent: u32,
    pub start_time: u64,
    pub stack_start: usize,
}

impl Status {
    pub fn of(process: impl core::fmt::Display) -> sys::Result<Self> {
        let text = sys::read_file(format!("/proc/{process}/stat").as_bytes())?;
        // The second field is the command's name in parentheses, and may hold anything.
        let after_name = text.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        let field = |position: usize| {
            after_name.split(|&byte| byte == b' ').nth(position - 2).and_then(|text| number(text, 10)).unwrap_or(0)
        };
        Ok(Self { parent: field(4) as u32, start_time: field(22), stack_start: field(28) as usize })
    }
}

/// A process's mappings; empty if they cannot be read.
pub struct Maps(Vec<u8>);

impl Maps {
    pub fn of(process: impl core::fmt::Display) -> Self {
        Self(sys::read_file(format!("/proc/{process}/maps").as_bytes()).unwrap_or_default())
    }

    pub fn own() -> Self {
        Self(sys::read_file(&own("maps")).unwrap_or_default())
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'\n')
    }

    /// The start and name of each mapping.
    pub fn named(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.lines().filter_map(|line| {
            let name = line.splitn(6, |&byte| byte == b' ').nth(5)?.trim_ascii_start();
            Some((number(line.split(|&byte| byte == b'-').next()?, 16)? as usize, name))
        })
    }

    /// The name of the mapping that holds a mapped address.
    pub fn name_at(&self, address: usize) -> Option<&[u8]> {
        self.named().take_while(|&(start, _)| start <= address).last().map(|(_, name)| name)
    }
}

/// What the kernel told the process as it started.
pub struct Auxiliary(Vec<u8>);

impl Auxiliary {
    pub const PROGRAM_HEADERS: u64 = 3;
    pub const PROGRAM_HEADER_COUNT: u64 = 5;
    const SECURE: u64 = 23;

    pub fn read() -> Self {
        Self(sys::read_file(&own("auxv")).unwrap_or_default())
    }

    pub fn get(&self, key: u64) -> Option<usize> {
        let entry = self.0.as_chunks().0.chunks_exact(2).find(|entry| entry[0] == key.to_ne_bytes())?;
        Some(usize::from_ne_bytes(entry[1]))
    }
}

/// The environment that the process started with.
pub struct Environment(Vec<u8>);

impl Environment {
    /// A process that runs with more privileges than its user gets an empty one.
    pub fn read(auxiliary: &Auxiliary) -> Self {
        let trusted = auxiliary.get(Auxiliary::SECURE) == Some(0);
        Self(if trusted { sys::read_file(&own("environ")).unwrap_or_default() } else { Vec::new() })
    }

    /// A variable's value, unless it is empty.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let mut variables = self.0.split(|&byte| byte == 0);
        let value = variables.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then_some(value)
    }
}
