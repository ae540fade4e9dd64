//! The one definition of every structure that the tool and the runtime exchange. All are little-endian.

/// Declares a `repr(C)` structure that the tool can view as bytes. The image has no dependencies to derive from.
macro_rules! shared {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Debug, Clone, Copy)]
        #[cfg_attr(not(image), derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
        $item
    )*};
}

pub mod aarch64;
pub mod catalog;
pub mod counters;
pub mod module;
pub mod parallel;
pub mod process;
pub mod run;
pub mod trace;

/// What x86-64 probes know of the thread: two words of glibc's thread control block that glibc leaves unused.
pub mod x86_64 {
    /// The offset from `fs` of the word that leads to the thread's state.
    pub const THREAD_WORD: u32 = 0x38;
    /// The offset from `fs` of the stack pointer at or above which an exit calls the runtime.
    pub const EXIT_LIMIT: u32 = 0x40;
    /// The start of `nop [rax + number]`, which follows an entry probe's call and tells the hook the function.
    pub const NUMBER_CARRIER: [u8; 3] = [0x0f, 0x1f, 0x80];
    /// `cmp rsp, fs:[EXIT_LIMIT]`, with which every exit probe starts.
    pub const EXIT_CHECK: [u8; 9] = [0x64, 0x48, 0x3b, 0x24, 0x25, EXIT_LIMIT as u8, 0, 0, 0];
}
