//! Holds the call counts of a rewritten program against callgrind's for the original.

use std::collections::HashMap;

use crate::callgrind::{self, Execution};
use crate::elf::function_symbols;
use crate::{Code, Installed, Listed, Module, Report, Size, Variant};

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

    /// Has callgrind watch the rewritten program itself, so that the tools cannot differ for having seen different
    /// runs. Each of the program's copies must be entered as often as the report says, and in its libraries too
    /// control must never stray into an original.
    pub fn compare_counts_in_one_run(&self) -> CountComparison {
        /// Room for a landing mark and the jump to the copy.
        const PATCH_BYTES: u64 = 5;
        let job = self.job(Variant::Measured, Size::Small);
        job.command(callgrind::LAUNCHER).succeeds();
        let (output, report) = (job.read(callgrind::OUTPUT), job.report());
        let mut comparison = CountComparison { same_results: true, ..CountComparison::default() };
        let program = self.sandbox.path(&self.modules[0].output);
        let (copies, originals) = (Execution::outside_sections(&output), Code::read(&program));
        let base = if originals.is_movable() { callgrind::BASE_OF_A_PIE } else { 0 };
        let mut entries: HashMap<String, Vec<u64>> = HashMap::new();
        for (name, address) in function_symbols(&program).into_iter().filter(|&(_, at)| originals.at(at).is_none()) {
            entries.entry(name).or_default().push(copies.runs(base + address));
        }
        for function in report.functions.iter().filter(|function| self.modules[0].defines(function)) {
            let seen = &entries[function.symbol.as_ref().unwrap_or(&function.name)];
            comparison.compared += 1;
            if !seen.contains(&function.calls) {
                comparison.differences.push(format!("{} has {} calls, not {seen:?}", function.name, function.calls));
            }
        }
        for module in &self.modules {
            let execution = Execution::parse(&output, &self.sandbox.path(&module.output));
            let listed = self.sandbox.list(&module.input, &[]);
            let body_ran = |function: &&Listed| {
                (function.address + PATCH_BYTES..function.address + function.size).any(|at| execution.runs(at) > 0)
            };
            let strays = listed.iter().filter(|function| function.measured).filter(body_ran);
            comparison.differences.extend(strays.map(|function| format!("the original of {} ran", function.name)));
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
