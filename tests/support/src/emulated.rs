//! Holds the call counts of a workload under emulation against those of the host's build of the same program.

use std::collections::HashMap;

use crate::{Arch, CountComparison, Function, Installed, Job, Outcome, Report, Size, Variant};

const UNTRACED: &str = "guest_errors";
const NOWHERE: &str = "0+1";

fn hexadecimal(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).expect("an address")
}

impl Installed<'_> {
    /// Compares the functions that both builds keep out of line. Where their compilers inlined different calls of
    /// one, its count must be that of the emulator's trace of the original, and it is counted as `unsteady`.
    pub fn compare_counts_with_host(&self) -> CountComparison {
        let [original, measured] = Variant::BOTH.map(|variant| self.job(variant, Size::Small));
        let [expected, found] = [&original, &measured].map(|job| job.results(&self.run(job, UNTRACED, NOWHERE)));
        let host = self.sandbox.for_arch(Arch::HOST);
        let on_host = Installed::new(&host, self.workload);
        let on_host = on_host.job(Variant::Measured, Size::Small);
        self.run(&on_host, UNTRACED, NOWHERE);

        let [report, hosts_report] = [measured.report(), on_host.report()];
        let hosts = self.by_symbol(&hosts_report);
        let own = self.by_symbol(&report).into_iter();
        let pairs = own.filter_map(|(symbol, function)| Some((function, hosts.get(symbol)?.calls)));
        let (equal, unequal): (Vec<_>, Vec<_>) = pairs.partition(|(function, calls)| function.calls == *calls);

        let traced = self.trace_entries(unequal.iter().filter_map(|(function, _)| function.address));
        let mut comparison =
            CountComparison { same_results: expected == found, compared: equal.len(), ..CountComparison::default() };
        for (Function { name, address, calls, .. }, on_host) in unequal {
            let entries = address.and_then(|address| traced.get(&address)).copied().unwrap_or(0);
            let line = format!("{name} has {calls} calls, {entries} in the original's trace and {on_host} on the host");
            if entries == *calls {
                eprintln!("{line}");
                comparison.unsteady += 1;
            } else {
                comparison.compared += 1;
                comparison.differences.push(line);
            }
        }
        comparison
    }

    /// Every run gets the same variables, since a program may do some work for each. The emulator logs `what` it
    /// does at the `addresses`.
    fn run(&self, job: &Job, what: &str, addresses: &str) -> Outcome {
        let tracing = [("QEMU_LOG", what), ("QEMU_LOG_FILENAME", "trace"), ("QEMU_DFILTER", addresses)];
        // The host's own Python library has other packages, and is already compiled.
        job.command(&[]).envs(&tracing).env("PYTHONHOME", self.sandbox.arch.installed("usr")).succeeds()
    }

    fn by_symbol<'r>(&self, report: &'r Report) -> HashMap<&'r str, &'r Function> {
        let is_steady = |name: &str| self.workload.formats_timings.is_none_or(|part| !name.contains(part));
        let own = report.functions.iter().filter(|function| function.address.is_some() && is_steady(&function.name));
        own.filter_map(|function| Some((function.symbol.as_deref()?, function))).collect()
    }

    /// How often the original reaches each address. This finds only the program's own code, and no library's.
    fn trace_entries(&self, addresses: impl Iterator<Item = u64>) -> HashMap<u64, u64> {
        let (addresses, mut entries) = (Vec::from_iter(addresses), HashMap::new());
        if let Some(&first) = addresses.first() {
            let job = self.job(Variant::Original, Size::Small);
            self.run(&job, "page", NOWHERE);
            let log = job.read("trace");
            let code = log.lines().find_map(|line| line.strip_prefix("start_code")?.trim().strip_prefix("0x"));
            // A position-independent program's code starts at its address 0.
            let base = Some(hexadecimal(code.expect("the emulator's map"))).filter(|&code| code > first).unwrap_or(0);
            let ranges: Vec<_> = addresses.iter().map(|address| format!("{:#x}+4", base + address)).collect();
            self.run(&job, "exec,nochain", &ranges.join(","));
            // A line reads `Trace 0: 0x7f1c [00000000/00000000004a2b10/...]`.
            for address in job.read("trace").lines().filter_map(|line| line.split('/').nth(1)) {
                *entries.entry(hexadecimal(address) - base).or_default() += 1;
            }
        }
        entries
    }
}
