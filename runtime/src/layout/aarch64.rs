//! What aarch64 probes and the runtime know of each other.
//!
//! A probe calls a hook with its own return address in `x17`, and the hook puts that back in `x30`.

/// The offset from `tpidr_el0` of the word that leads to the thread's state. glibc leaves it unused.
pub const THREAD_WORD: u32 = 8;
/// The offset in the thread's state of the stack pointer at or above which an exit calls the runtime.
pub const EXIT_LIMIT: u32 = 128;
/// How far after the `leave` hook a probe may jump in place of a plain `ret`, with the thread's word in `x17`.
pub const RETURN_AFTER_LEAVE: u32 = 576;
/// How far after the `enter` hook's return address the function's number is.
pub const NUMBER: u32 = 4;
/// What a probe has pushed when it calls `jump_away`, with the destination first, or a hook that keeps the flags.
pub const PUSHED_BYTES: u32 = 32;
/// `mrs x17, tpidr_el0` and `ldr x17, [x17, THREAD_WORD]`, with which a resume probe starts. Compilers never read
/// that word.
pub const RESUME_START: [u32; 2] = [0xd53b_d051, 0xf940_0231 | (THREAD_WORD / 8) << 10];
/// The length of a resume probe.
pub const RESUME_BYTES: u32 = 32;
