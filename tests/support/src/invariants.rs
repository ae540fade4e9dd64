//! What holds for the report of any run.

use std::collections::HashMap;
use std::time::Duration;

use crate::Report;

/// Totals for one name. Paths hold only names, and several functions may share one.
#[derive(Default)]
struct Totals {
    rows: u64,
    calls: u64,
    self_ns: u64,
    estimated: bool,
}

impl Totals {
    fn add(&mut self, calls: u64, self_ns: u64, estimated: bool) {
        self.rows += 1;
        self.calls += calls;
        self.self_ns += self_ns;
        self.estimated |= estimated;
    }
}

impl Report {
    /// Requires the numbers to agree with each other, and with a run that took `wall`.
    pub fn assert_consistent(&self, wall: Duration) {
        self.assert_self_within_inclusive();
        self.assert_paths_add_up_to_functions();
        self.assert_times_fit(wall);
    }

    fn assert_self_within_inclusive(&self) {
        for function in &self.functions {
            assert!(function.self_ns <= function.inclusive_ns, "self time exceeds inclusive time: {function:?}");
        }
        for path in &self.paths {
            assert!(path.self_ns <= path.inclusive_ns, "self time exceeds inclusive time: {path:?}");
        }
    }

    fn assert_paths_add_up_to_functions(&self) {
        let mut by_name: HashMap<&str, (Totals, Totals)> = HashMap::new();
        for function in &self.functions {
            by_name.entry(&function.name).or_default().0.add(function.calls, function.self_ns, function.estimated);
        }
        for path in &self.paths {
            let name = path.path.last().expect("a path is not empty");
            by_name.entry(name).or_default().1.add(path.calls, path.self_ns, path.estimated);
        }
        for (name, (flat, tree)) in by_name {
            // Estimates are rounded once for each path.
            let rounding = if flat.estimated || tree.estimated { tree.rows } else { 0 };
            let (calls, path_calls) = (flat.calls, tree.calls);
            assert!(calls.abs_diff(path_calls) <= rounding, "{name} has {calls} calls, but its paths {path_calls}");
            let (self_ns, path_ns) = (flat.self_ns, tree.self_ns);
            let rounding_ns = self_ns / 1000 + 1000;
            assert!(self_ns.abs_diff(path_ns) <= rounding_ns, "{name} has {self_ns} ns, but its paths {path_ns}");
        }
    }

    fn assert_times_fit(&self, wall: Duration) {
        let threads: u32 = self.processes.iter().map(|process| process.threads).sum();
        let available = (wall * threads).mul_f64(1.25) + Duration::from_millis(5);
        let total = Duration::from_nanos(self.total_ns());
        assert!(total <= available, "self times add up to {total:?} in a run of {wall:?} on {threads} threads");
        for function in &self.functions {
            let fits = Duration::from_nanos(function.inclusive_ns) <= available;
            assert!(fits, "too long for a run of {wall:?} on {threads} threads: {function:?}");
        }
    }
}
