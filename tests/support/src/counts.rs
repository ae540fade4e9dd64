//! Holds the call counts of a rewritten program against callgrind's for the original.

use std::collections::HashMap;

use crate::callgrind::{self, Execution};
use crate::{Code, Installed, Module, Report, Size, Variant};

/// How the counts of a workload's small run compare.
#[derive(Debug, Default)]
pub struct CountComparison {
    /// Whether the rewritten program computed what the original does.
    pub same_results: bool,
    /// Functions that either tool saw called, and whose count is steady.
    pub compared: usize,
    /// Functions left out because two runs of the original disagree: their calls depend on addresses, the
    /// environment or the time.
    pub unsteady: usize,
    /// A line for each compared function on which the tools differ.
    pub differences: Vec<String>,
}

impl Installed<'_> {
    /// Runs the rewritten program once, and the original once plainly and twice under callgrind.
    pub fn compare_counts(&self) -> CountComparison {
        let [original, measured] = Variant::BOTH.map(|variant| self.job(variant, Size::Small));
        let [expected, found] = [&original, &measured].map(|job| job.results(&job.command(&[]).succeeds()));
        let report = measured.report();
        let outputs = [false, true].map(|disturbed| self.run_callgrind(disturbed));

        let mut comparison = CountComparison { same_results: expected == found, ..CountComparison::default() };
        for module in &self.modules {
            self.compare_module(module, &report, &outputs, &mut comparison);
        }
        comparison
    }

    /// A disturbed run has other addresses and a larger environment, as any run outside valgrind has too.
    fn run_callgrind(&self, disturbed: bool) -> String {
        let job = self.job(Variant::Original, Size::Small);
        let run = if disturbed {
            let moved = job.command(&[callgrind::LAUNCHER, &["--aspace-minaddr=0x12345000"]].concat());
            (0..300).fold(moved, |run, index| run.env(format!("PADDING_{index}"), "x"))
        } else {
            job.command(callgrind::LAUNCHER)
        };
        run.succeeds();
        job.read(callgrind::OUTPUT)
    }

    fn compare_module(&self, module: &Module, report: &Report, outputs: &[String; 2], into: &mut CountComparison) {
        let binary = self.sandbox.path(&module.input);
        let code = Code::read(&binary);
        let executions = outputs.each_ref().map(|output| Execution::parse(output, &binary));
        let own = report.functions.iter().filter(|function| module.defines(function));
        let counted: HashMap<_, _> = own.map(|function| (function.address, function.calls)).collect();

        // Callgrind does not know which file `.init` and `.fini` belong to.
        let mut listed = self.sandbox.list(&module.input, &[]);
        // A function with no symbol is taken to belong with the next one that has.
        let mut formats_timings = false;
        listed.reverse();
        listed.retain(|function| {
            if !function.name.contains("+0x") {
                formats_timings = self.workload.formats_timings.is_some_and(|part| function.name.contains(part));
            }
            !formats_timings
        });
        for function in listed.iter().filter(|function| function.measured && code.at(function.address).is_some()) {
            let [expected, again] = executions.each_ref().map(|execution| execution.entries(function, &code));
            let found = counted.get(&Some(function.address)).copied().unwrap_or(0);
            if expected != again {
                into.unsteady += 1;
            } else if expected > 0 || found > 0 {
                into.compared += 1;
                if found != expected {
                    let (name, address) = (&function.name, function.address);
                    into.differences.push(format!("{name} at {address:#x} has {found} calls, not {expected}"));
                }
            }
        }
    }
}
