//! Which libraries a program loads, which of them to rewrite, and how the outputs find each other.

mod advice;
mod cache;
mod choice;
mod closure;
mod processor;
mod providers;
mod relink;
mod system;
mod tokens;

pub use advice::advise;
pub use choice::Choice;
pub use closure::{Closure, ROOT};
pub use providers::providers;
pub use relink::Copies;
pub use tokens::contains_any as contains_loader_token;
