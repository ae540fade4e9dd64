//! What `/proc` says about a process. The runtime starts too early to ask the C library.

use alloc::format;
use alloc::vec::Vec;

use super::sys;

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
}

/// What the kernel told the process as it started.
pub struct Auxiliary(Vec<u8>);

impl Auxiliary {
    pub const PROGRAM_HEADERS: u64 = 3;
    pub const PROGRAM_HEADER_COUNT: u64 = 5;
    const SECURE: u64 = 23;

    pub fn read() -> Self {
        Self(sys::read_file(b"/proc/self/auxv").unwrap_or_default())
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
        Self(if trusted { sys::read_file(b"/proc/self/environ").unwrap_or_default() } else { Vec::new() })
    }

    /// A variable's value, unless it is empty.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let mut variables = self.0.split(|&byte| byte == 0);
        let value = variables.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then_some(value)
    }
}
