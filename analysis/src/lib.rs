//! Draws conclusions from a profile.
