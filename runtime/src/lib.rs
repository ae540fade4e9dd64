//! The recorder that lives in a measured program, and the layouts that it shares with the tool.
