//! For the few tests that change users.

/// A launcher that runs a command as root.
pub fn as_root() -> &'static [&'static str] {
    // SAFETY: takes no pointers.
    if unsafe { libc::geteuid() } == 0 { &["env"] } else { &["sudo", "--non-interactive"] }
}
