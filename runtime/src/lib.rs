//! The recorder that lives in a measured program, and the layouts that it shares with the tool.
//!
//! This crate is compiled twice. As a library it gives the tool [`layout`] and the finished [`Image`]. With
//! `--cfg image`, which only its build script sets, it is that image.
#![no_std]
#![cfg_attr(image, no_main)]

extern crate alloc;

#[cfg(not(image))]
mod embedded;
#[cfg(image)]
mod image;
pub mod layout;
#[cfg(test)]
#[path = "image/search.rs"]
mod search;

#[cfg(not(image))]
pub use embedded::{Hooks, Image, Machine};

/// The first bytes of the first segment that a rewrite adds.
pub const MARK: [u8; 16] = *b"\0instr runtime\0\0";
