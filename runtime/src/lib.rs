//! The recorder that lives in a measured program, and the layouts that it shares with the tool.

/// The processor architecture of a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

/// The first bytes of the first segment that a rewrite adds.
pub const MARK: [u8; 16] = *b"\0instr runtime\0\0";
