//! Says why the kernel refuses an event, and what to do about it.

use alloc::format;
use alloc::string::String;

use crate::attributes::kind;
use crate::{Machine, Request};

pub const NO_PMU: &str = "the kernel sees no PMU, as in most virtual machines; \
    use a machine that exposes one, or task-clock, page-faults and context-switches";

const EPERM: u32 = 1;
const ENOENT: u32 = 2;
const EACCES: u32 = 13;
const EBUSY: u32 = 16;
const ENODEV: u32 = 19;
const EINVAL: u32 = 22;
const ENFILE: u32 = 23;
const EMFILE: u32 = 24;
const ENOSPC: u32 = 28;
const ENOSYS: u32 = 38;
const EOPNOTSUPP: u32 = 95;

impl Machine<'_> {
    /// Opens the event to see whether it can be.
    pub(crate) fn check(&self, request: &Request) -> Result<(), String> {
        self.system.try_open(&request.attributes()).map_err(|errno| self.explain(request, errno))
    }

    fn explain(&self, request: &Request, errno: u32) -> String {
        let most_paranoia = if request.in_kernel { 1 } else { 2 };
        let too_paranoid = self.paranoia().filter(|&level| level > most_paranoia);
        let status = self.system.read("/proc/self/status").unwrap_or_default();
        let is_filtered =
            status.lines().any(|line| line.strip_prefix("Seccomp:").is_some_and(|mode| mode.trim() == "2"));
        match (errno, too_paranoid) {
            (EPERM | ENOSYS, _) | (EACCES, None) if is_filtered => {
                "a seccomp filter, such as a container's, denies perf_event_open; \
                 allow that call, in Docker with --cap-add PERFMON"
                    .into()
            }
            (ENFILE | EMFILE, _) => "the process is out of descriptors; raise ulimit -n".into(),
            _ if request.on_core && self.core_pmus.is_empty() => NO_PMU.into(),
            (EPERM | EACCES, Some(level)) => format!(
                "kernel.perf_event_paranoid is {level}; ask for `sysctl kernel.perf_event_paranoid={most_paranoia}`"
            ),
            (EPERM | EACCES, None) => "a security policy denies it; run with CAP_PERFMON".into(),
            (ENOSYS, _) => "this kernel or emulator has no perf events; run on one that has".into(),
            (ENOSPC, _) => "the processor has no watchpoint left; ask for fewer".into(),
            (EINVAL, _) if request.kind == kind::BREAKPOINT => {
                "the processor has no such watchpoint; watch 1, 2, 4 or 8 aligned bytes, on x86-64 with :w or :rw"
                    .into()
            }
            (EBUSY, _) => "another program has the PMU to itself; stop that one".into(),
            (ENOENT | ENODEV | EINVAL | EOPNOTSUPP, _) => {
                "this machine's PMU does not count it; `instr events` lists what it does".into()
            }
            _ => format!("perf_event_open fails with system error {errno}; try the event with `perf stat`"),
        }
    }
}
