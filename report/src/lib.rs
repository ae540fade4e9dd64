//! Presents a profile as tables, JSON and CSV.
