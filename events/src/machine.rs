//! Which processor this is, and which PMUs its cores have.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::attributes::kind;
use crate::{Counter, MOST_PMUS, Request, System};

pub(crate) const PMUS: &str = "/sys/bus/event_source/devices";

/// What the meaning of a name depends on.
pub struct Machine<'a> {
    pub(crate) system: &'a dyn System,
    /// The processor's name in the table of presets, if it is there.
    pub model: Option<&'static str>,
    /// The type of the PMU of each kind of core. Empty if the kernel has none.
    pub core_pmus: Vec<u32>,
    /// Arm's kernels let a thread read its own counters only if they are set to, and the event asks.
    pub(crate) asks_for_user_access: bool,
}

impl<'a> Machine<'a> {
    /// Looks at the system.
    pub fn new(system: &'a dyn System) -> Self {
        let is_core = |name: &String| name == "cpu" || system.read(&format!("{PMUS}/{name}/cpus")).is_some();
        let cores = system.list(PMUS).into_iter().filter(is_core);
        let core_pmus: Vec<_> = cores.filter_map(|name| pmu_type(system, &name)).take(MOST_PMUS).collect();
        // The kinds of core of a hybrid processor give different meanings to one code.
        let model = x86_model(system).or_else(|| arm_model(system)).filter(|_| core_pmus.len() <= 1);
        let asks_for_user_access = setting(system, "perf_user_access") == Some(1);
        Self { system, model, core_pmus, asks_for_user_access }
    }

    /// `kernel.perf_event_paranoid`.
    pub fn paranoia(&self) -> Option<i32> {
        setting(self.system, "perf_event_paranoid")
    }

    /// An event of the cores' own PMU.
    pub(crate) fn on_core(&self, kind: u32, [config, config1, config2]: [u64; 3]) -> Request {
        const USER_ACCESS: u64 = 1 << 1;
        let config1 = config1 | if self.asks_for_user_access { USER_ACCESS } else { 0 };
        Request { kind, config: [config, config1, config2], on_core: true, ..Request::default() }
    }

    pub(crate) fn raw(&self, code: u64) -> Counter {
        Counter::Perf([self.on_core(kind::RAW, [code, 0, 0])].into())
    }

    /// An event that the kernel translates. Left to itself, it would count on one kind of core only.
    pub(crate) fn generic(&self, kind: u32, config: u64) -> Counter {
        let pmus = if self.core_pmus.len() > 1 { &self.core_pmus[..] } else { &[0] };
        Counter::Perf(pmus.iter().map(|&pmu| self.on_core(kind, [config | u64::from(pmu) << 32, 0, 0])).collect())
    }
}

pub(crate) fn pmu_type(system: &dyn System, name: &str) -> Option<u32> {
    system.read(&format!("{PMUS}/{name}/type"))?.trim().parse().ok()
}

fn setting(system: &dyn System, name: &str) -> Option<i32> {
    system.read(&format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

/// Reads a file that starts like `cpu:type:x86,ven0000fam0006mod008F`, which is quicker than `/proc/cpuinfo`.
fn x86_model(system: &dyn System) -> Option<&'static str> {
    const INTEL: u32 = 0;
    const AMD: u32 = 2;
    let alias = system.read("/sys/devices/system/cpu/modalias")?;
    let field = |label| u32::from_str_radix(alias.split_once(label)?.1.get(..4)?, 16).ok();
    Some(match (field("x86,ven")?, field("fam")?, field("mod")?) {
        (INTEL, 6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => "skylake-client",
        (INTEL, 6, 0x55) => "skylake",
        (INTEL, 6, 0x6a | 0x6c) => "ice-lake",
        (INTEL, 6, 0x8f | 0xcf) => "sapphire-rapids",
        (AMD, 0x17, 0x30..) => "zen2",
        (AMD, 0x19, 0..=0x0f | 0x20..=0x2f | 0x40..=0x5f) => "zen3",
        (AMD, 0x19, _) => "zen4",
        (AMD, 0x1a, 0..=0x2f | 0x40..=0x4f | 0x60..=0x7f) => "zen5",
        _ => return None,
    })
}

fn arm_model(system: &dyn System) -> Option<&'static str> {
    const ARM: u64 = 0x41;
    const FUJITSU: u64 = 0x46;
    let text = system.read("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1")?;
    let id = u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()?;
    Some(match (id >> 24 & 0xff, id >> 4 & 0xfff) {
        (ARM, 0xd0c) => "neoverse-n1",
        (ARM, 0xd40) => "neoverse-v1",
        (ARM, 0xd49 | 0xd4f) => "neoverse-v2",
        (FUJITSU, 0x001) => "a64fx",
        _ => return None,
    })
}
