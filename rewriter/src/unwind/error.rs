//! The reasons for which unwind tables cannot be read or written.

/// Why unwind tables cannot be read or written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UnwindError {
    /// The named part makes no sense.
    #[error("corrupt unwind tables: invalid {0}")]
    Corrupt(&'static str),
    /// The tables are valid, but would not be once moved.
    #[error("the unwind tables use {0}, which cannot be moved")]
    Unsupported(&'static str),
    /// A pointer in the new tables does not fit its field.
    #[error("the new unwind tables are too far from address {0:#x} to refer to it")]
    OutOfReach(u64),
    /// A move or a stub breaks what its type promises.
    #[error("the code at {0:#x} is described inconsistently; this is a bug in instr")]
    Inconsistent(u64),
}

impl From<gimli::Error> for UnwindError {
    fn from(_: gimli::Error) -> Self {
        Self::Corrupt("length or number")
    }
}

pub(super) type Result<T> = std::result::Result<T, UnwindError>;
