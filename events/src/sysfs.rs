//! Events of the form `pmu/term=value,.../`, whose terms the kernel describes in sysfs.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::attributes::kind;
use crate::builtin::number;
use crate::machine::{PMUS, pmu_type};
use crate::{Counter, Machine, Request, System};

struct Pmu<'a> {
    system: &'a dyn System,
    name: String,
}

/// `pmu` and `terms` are in lower case.
pub fn counter(machine: &Machine, pmu: &str, terms: &str) -> Result<Counter, String> {
    let system = machine.system;
    let found = entry(system, PMUS, pmu).and_then(|name| Some((pmu_type(system, &name)?, Pmu { system, name })));
    let (kind, pmu) = found.ok_or_else(|| format!("this machine has no such PMU; {PMUS} lists those it has"))?;
    if pmu.is_shared() {
        return Err("its PMU counts for a whole socket, not for a thread; use `perf stat -a`".into());
    }
    let mut config = [0; 3];
    for term in terms.split(',').map(str::trim) {
        match pmu.read("events", term) {
            Some(event) => event.trim().split(',').try_for_each(|term| pmu.apply(term, &mut config))?,
            None => pmu.apply(term, &mut config)?,
        }
    }
    let request = match kind {
        _ if machine.core_pmus.contains(&kind) => machine.on_core(kind, config),
        kind::SOFTWARE => Request::software(config[0]),
        _ => Request { kind, config, in_kernel: true, ..Request::default() },
    };
    Ok(Counter::Perf([request].into()))
}

/// The events that PMUs name themselves, such as `msr/tsc/`.
pub fn names(system: &dyn System) -> Vec<String> {
    let pmus = system.list(PMUS).into_iter().map(|name| Pmu { system, name }).filter(|pmu| !pmu.is_shared());
    let events = |pmu: Pmu| {
        // Files such as `energy.unit` describe the event that they are named after.
        let events = system.list(&pmu.path("events")).into_iter().filter(|event| !event.contains('.'));
        events.map(move |event| format!("{}/{event}/", pmu.name))
    };
    pmus.flat_map(events).collect()
}

fn entry(system: &dyn System, folder: &str, name: &str) -> Option<String> {
    system.list(folder).into_iter().find(|entry| entry.eq_ignore_ascii_case(name))
}

impl Pmu<'_> {
    fn path(&self, file: &str) -> String {
        format!("{PMUS}/{}/{file}", self.name)
    }

    fn is_shared(&self) -> bool {
        self.system.read(&self.path("cpumask")).is_some()
    }

    fn read(&self, folder: &str, name: &str) -> Option<String> {
        let folder = self.path(folder);
        self.system.read(&format!("{folder}/{}", entry(self.system, &folder, name)?))
    }

    /// Deals the bits of a term's value out to the ranges of a format such as `config:0-7,32-35`.
    fn apply(&self, term: &str, config: &mut [u64; 3]) -> Result<(), String> {
        let (name, value) = term.split_once('=').unwrap_or((term, "1"));
        let unknown = || format!("its PMU has no term or event `{name}`; see {}", self.path("format"));
        let format = self.read("format", name).unwrap_or_else(|| format!("{name}:0-63"));
        let (word, ranges) = format.trim().split_once(':').ok_or_else(unknown)?;
        let word = ["config", "config1", "config2"].iter().position(|&known| known == word).ok_or_else(unknown)?;
        let mut rest = number(value).ok_or_else(|| format!("the value of `{name}` is not a number"))?;
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let bit = |text| number(text).filter(|&bit| bit < 64).ok_or_else(unknown);
            for bit in bit(first)?..=bit(last)? {
                config[word] = config[word] & !(1 << bit) | (rest & 1) << bit;
                rest >>= 1;
            }
        }
        if rest == 0 { Ok(()) } else { Err(format!("the value of `{name}` is too large for bits {ranges}")) }
    }
}
