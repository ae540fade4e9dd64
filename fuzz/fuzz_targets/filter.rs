//! A filter file of any dialect, applied to usual names and to its own last lines.

#![no_main]

use instr_filters::{Candidate, Filter, Name};

const NAMES: [(&str, &str); 4] = [
    ("main", "main"),
    ("__solver_MOD_step", "solver::step"),
    ("_ZNK1A3getEv.isra.0", "A::get() const [clone .isra.0]"),
    ("_ZN2ns3maxIiEET_PKS1_m", "int ns::max<int>(int const*, unsigned long)"),
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut filter = Filter::default();
    if let Err(error) = filter.add_file("rules", data) {
        assert!(error.to_string().starts_with("rules:") && filter.is_empty());
        return;
    }
    let text = String::from_utf8_lossy(data);
    let own_lines = text.lines().rev().take(3).map(|line| (line, line));
    let matcher = filter.matcher();
    for (symbol, readable) in NAMES.into_iter().chain(own_lines) {
        matcher.measures(&Candidate { names: &[Name { symbol, readable }], file: Some(symbol) });
    }
    matcher.unmatched();
});
