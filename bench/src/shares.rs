//! Each hot function's share of self time, against `perf record` on the original.

use instr_report::units::percent;
use instr_testkit::{Code, Installed, Listed, Module, Report};

use crate::perf::{self, Sample};
use crate::table::Row;

const HOTTEST: usize = 10;
const LIMIT: f64 = 0.05;

/// A place where perf found the program, and its share of all samples.
struct HotSpot<'a> {
    /// `None` is everything outside the rewritten files, which `instr` sees as time in imports.
    function: Option<(&'a Module, Listed)>,
    share: f64,
}

impl HotSpot<'_> {
    fn name(&self) -> &str {
        // The parameters of a C++ function can fill a line.
        let full = self.function.as_ref().map_or("other libraries", |(_, listed)| &listed.name);
        full.split_once('(').map_or(full, |(name, _)| name)
    }

    fn share_in(&self, report: &Report) -> f64 {
        let here = report.functions.iter().filter(|function| match &self.function {
            Some((module, listed)) => module.defines(function) && function.address == Some(listed.address),
            None => function.address.is_none(),
        });
        here.map(|function| function.self_ns).sum::<u64>() as f64 / report.total_ns() as f64
    }
}

pub fn measure(installed: &Installed) -> Vec<Row> {
    let hottest = hottest(installed, &perf::record(installed));
    let denier = installed.sandbox.perf_denier();
    let row = |condition: &str, launcher: &[&str]| {
        let report = installed.profiled(launcher).report();
        let error = |spot: &HotSpot| (spot.share_in(&report) - spot.share).abs();
        let worst = hottest.iter().max_by(|left, right| error(left).total_cmp(&error(right))).expect("a hot spot");
        let what =
            format!("Worst share of the {HOTTEST} hottest functions of `{}`{condition}", installed.workload.name);
        Row::new(what, format!("{} in `{}`", percent(worst.share_in(&report)), worst.name()))
            .peer(format!("perf {}", percent(worst.share)))
            .target(format!("within {:.0} points", LIMIT * 100.0), error(worst) <= LIMIT)
    };
    vec![row("", &[]), row(", perf events denied", &[&denier])]
}

fn hottest<'a>(installed: &'a Installed, samples: &[Sample]) -> Vec<HotSpot<'a>> {
    let mut spots = Vec::new();
    for module in &installed.modules {
        let file = installed.sandbox.path(&module.input).canonicalize().expect("the original exists");
        let code = Code::read(&file);
        let in_file = samples.iter().filter(|sample| sample.file == file);
        let mut addresses: Vec<_> = in_file.map(|sample| code.address_of(sample.file_offset)).collect();
        addresses.sort_unstable();
        let below = |limit: u64| addresses.partition_point(|&address| address < limit);
        spots.extend(installed.sandbox.list(&module.input, &[]).into_iter().map(|listed| {
            let hits = below(listed.address + listed.size) - below(listed.address);
            HotSpot { function: Some((module, listed)), share: hits as f64 / samples.len() as f64 }
        }));
    }
    let inside: f64 = spots.iter().map(|spot| spot.share).sum();
    assert!(inside > 0.0, "none of perf's samples is in a listed function");
    spots.sort_by(|left, right| right.share.total_cmp(&left.share));
    spots.truncate(HOTTEST);
    spots.push(HotSpot { function: None, share: 1.0 - inside });
    spots
}
