//! Streams a trace: blocks on disk → records → one thread's events → all threads' events, with messages matched.

mod clocks;
mod decode;
mod dependence;
mod matching;
mod records;
mod replay;
#[cfg(test)]
mod tests;

pub use clocks::{Clock, align};
pub use decode::{Callee, Events, Peers, Recording, Sum};
pub use records::Blocks;
pub use replay::Replay;
