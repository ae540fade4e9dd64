//! The argument of `perf_event_open`.

/// `perf_event_attr`, up to `PERF_ATTR_SIZE_VER3`.
#[allow(missing_docs, reason = "perf_event_open(2) describes the fields")]
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Attributes {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_events: u32,
    pub breakpoint_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clock: i32,
}

/// The values of [`Attributes::kind`] that need no look-up in sysfs.
pub(crate) mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// One perf event to count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Request {
    /// The PMU, or the family of generic events.
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    /// For a watchpoint, the accesses that trigger it.
    pub access: u32,
    /// It happens in the kernel, or its PMU cannot tell the two sides apart.
    pub in_kernel: bool,
    /// It takes one of the processor's own counters.
    pub on_core: bool,
    /// The kernel handles each occurrence, so it can be made to log each and be read without a descriptor.
    pub logged: bool,
}

impl Request {
    /// The bytes that each occurrence of a [`Self::logged`] event adds to its ring buffer: a bare header.
    pub const RECORD_BYTES: u64 = 8;

    /// What opens the event. A `read` of it gives the number of members of its group, the times enabled and
    /// running, and each member's count.
    pub fn attributes(&self) -> Attributes {
        const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 1 << 5 | 1 << 6;
        const TIMES_AND_GROUP: u64 = 1 | 1 << 1 | 1 << 3;
        let [config, config1, config2] = self.config;
        Attributes {
            kind: self.kind,
            size: size_of::<Attributes>() as u32,
            config,
            config1,
            config2,
            breakpoint_type: self.access,
            sample_period: self.logged.into(),
            read_format: TIMES_AND_GROUP,
            flags: if self.in_kernel { 0 } else { EXCLUDE_KERNEL_AND_HYPERVISOR },
            ..Attributes::default()
        }
    }

    pub(crate) fn software(config: u64) -> Self {
        // The scheduler's events would read zero if the kernel's side were left out.
        const SWITCHES_AND_MIGRATIONS: [u64; 3] = [3, 4, 11];
        let in_kernel = SWITCHES_AND_MIGRATIONS.contains(&config);
        Self { kind: kind::SOFTWARE, config: [config, 0, 0], in_kernel, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use core::mem::offset_of;

    use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER3, perf_event_attr};

    use super::*;

    #[test]
    fn the_layout_is_the_kernels() {
        assert_eq!(size_of::<Attributes>(), PERF_ATTR_SIZE_VER3 as usize);
        assert_eq!(offset_of!(Attributes, read_format), offset_of!(perf_event_attr, read_format));
        assert_eq!(offset_of!(Attributes, breakpoint_type), offset_of!(perf_event_attr, bp_type));
        assert_eq!(offset_of!(Attributes, branch_sample_type), offset_of!(perf_event_attr, branch_sample_type));
        assert_eq!(offset_of!(Attributes, clock), offset_of!(perf_event_attr, clockid));
    }
}
