//! Finds the sites in machine code and emits probed copies of functions.
