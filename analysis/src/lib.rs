//! Draws conclusions from a profile.

mod essential;
mod score;

pub use score::{Advice, Score, Scored};
