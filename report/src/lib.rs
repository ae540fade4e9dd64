//! Presents a profile as tables, JSON and CSV.

pub mod csv;
pub mod json;
pub mod text;
