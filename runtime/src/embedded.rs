//! The compiled runtime, as the rewriter places it in an output.

/// The processor architecture of a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

impl Machine {
    /// The name that `uname -m` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

/// The runtime for one architecture. It runs at any page-aligned address; all offsets count from there.
#[derive(Debug)]
pub struct Image {
    /// The largest page size of the architecture.
    pub page_bytes: u64,
    /// The writable part, which starts at offset 0 and is a whole number of pages.
    pub data: &'static [u8],
    /// The executable part, which follows `data`.
    pub code: &'static [u8],
    /// The offset and contents of the unwind entries for `code`.
    pub eh_frame: (u64, &'static [u8]),
    /// Where the rewriter writes the [`Descriptor`](crate::layout::module::Descriptor).
    pub descriptor: u64,
    /// The word that an entry probe adds to the thread's word to find this module's countdowns.
    pub countdown_base: u64,
    /// What probes call.
    pub hooks: Hooks,
}

/// The runtime's entry points. Each keeps every register but the flags and, on aarch64, `x16` and `x17`.
#[derive(Debug, Clone, Copy)]
pub struct Hooks {
    /// A function's countdown ran out.
    pub enter: u64,
    /// A function is about to return.
    pub leave: u64,
    /// Control is back in a function, from a callee without exit probes or from an exception.
    pub resume: u64,
    /// A function is about to jump to code that may have no exit probes.
    pub jump_away: u64,
    /// `enter` for a function that is passed values in the flags. It counts the call itself, and is slow.
    pub enter_keeping_flags: u64,
    /// `leave` for a function that returns values in the flags. It is slow too.
    pub leave_keeping_flags: u64,
    /// A static program starts, with no thread pointer yet.
    pub start: u64,
    /// The module was loaded.
    pub load: u64,
    /// The module is being unloaded, or the process exits.
    pub unload: u64,
}

impl Image {
    /// The image for `machine`, if this build has one.
    pub fn of(machine: Machine) -> Option<&'static Image> {
        match machine {
            Machine::X86_64 => include!(concat!(env!("OUT_DIR"), "/x86_64.rs")),
            Machine::Aarch64 => include!(concat!(env!("OUT_DIR"), "/aarch64.rs")),
        }
    }
}
