//! Filter files and patterns: is this function measured?.
