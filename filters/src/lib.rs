//! Filter files and patterns: is this function measured?
//!
//! A [`Filter`] collects flags and files (plain, Score-P, TAU); its [`Matcher`] gives a verdict on each function.
//!
//! ```
//! use instr_filters::{Candidate, Filter, Name};
//!
//! let mut filter = Filter::default();
//! filter.exclude("ns::*");
//! let names = [Name { symbol: "_ZN2ns1fEi", readable: "ns::f(int)" }];
//! assert!(!filter.matcher().measures(&Candidate { names: &names, file: None }));
//! ```
//!
//! These sources are also compiled into the runtime that lives inside measured programs. So they use only `core` and
//! `alloc`, no floating point, and no recursion whose depth the input decides.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod dialects;
mod error;
mod filter;
mod glob;
mod index;
mod matcher;
mod pattern;
mod signature;
mod spellings;
mod text;

pub use dialects::plain::escape;
pub use error::Error;
pub use filter::Filter;
pub use glob::glob_matches;
pub use matcher::{Candidate, Matcher, Name};
pub use text::decode_text;
