//! What `--format json` prints. Declared apart from the product's own types, so that a renamed field fails here.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::mpi::Messages;

/// One file written by `instr rewrite`.
#[derive(Debug, Deserialize)]
pub struct Module {
    /// The original's path.
    pub input: String,
    /// The copy's path.
    pub output: String,
    /// How many functions were found.
    pub functions: usize,
    /// How many are measured.
    pub measured: usize,
    /// How many a filter left out.
    pub filtered: usize,
    /// Those that could not be measured.
    pub skipped: Vec<Skipped>,
}

impl Module {
    /// Whether `function` is defined in this file. A report may call the file by either of its names.
    pub fn defines(&self, function: &Function) -> bool {
        let is_named = |path: &String| path.rsplit('/').next() == function.module.as_deref();
        function.address.is_some() && (is_named(&self.input) || is_named(&self.output))
    }
}

/// A function that `instr rewrite` could not measure.
#[derive(Debug, Deserialize)]
pub struct Skipped {
    /// Its demangled name.
    pub name: String,
    /// Why it was skipped.
    pub reason: String,
}

/// A row of `instr list`.
#[derive(Debug, Deserialize)]
pub struct Listed {
    /// The demangled name.
    pub name: String,
    /// The ELF symbol, unless stripped.
    pub symbol: Option<String>,
    /// The address in the file.
    pub address: u64,
    /// The size in bytes.
    pub size: u64,
    /// Whether a rewrite would measure it.
    pub measured: bool,
}

/// The result of `instr report`.
#[derive(Debug, Deserialize)]
pub struct Report {
    /// The report's own estimate of the time that measuring added, as a fraction of the original's.
    pub slowdown: f64,
    /// From the first start of a process to the last end.
    pub wall_ns: u64,
    /// Sums over all threads and processes.
    pub functions: Vec<Function>,
    /// The call tree; empty without `--tree`.
    #[serde(default)]
    pub paths: Vec<CallPath>,
    /// The processes of the run.
    pub processes: Vec<Process>,
    /// The communication matrix.
    pub messages: Vec<Messages>,
    /// What is missing.
    pub gaps: Vec<String>,
}

/// A function's totals.
#[derive(Debug, Deserialize)]
pub struct Function {
    /// The demangled name.
    pub name: String,
    /// The ELF symbol, unless stripped.
    pub symbol: Option<String>,
    /// The file name of the program or library.
    pub module: Option<String>,
    /// The address in the original file; `None` for an import.
    pub address: Option<u64>,
    /// How often it was entered.
    pub calls: u64,
    /// How many of them were timed.
    pub timed_calls: u64,
    /// Time in it and its callees.
    pub inclusive_ns: u64,
    /// Time in it alone.
    pub self_ns: u64,
    /// Whether some calls were counted but not timed.
    pub estimated: bool,
    /// By name; `None` for one that could not be counted.
    pub events: BTreeMap<String, Option<Amount>>,
}

/// How much of an event a function or a path has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Amount {
    /// In it and its callees.
    pub inclusive: u64,
    /// In it alone.
    #[serde(rename = "self")]
    pub own: u64,
    /// Whether the values are not exact.
    pub estimated: bool,
}

/// A call path's totals.
#[derive(Debug, Deserialize)]
pub struct CallPath {
    /// Function names from the root down.
    pub path: Vec<String>,
    /// How often the last function was entered by this path.
    pub calls: u64,
    /// Time in that function and its callees.
    pub inclusive_ns: u64,
    /// Time in that function alone.
    pub self_ns: u64,
    /// Whether some calls were counted but not timed.
    pub estimated: bool,
    /// As for a function.
    pub events: BTreeMap<String, Option<Amount>>,
}

/// A process of a run.
#[derive(Debug, Deserialize)]
pub struct Process {
    /// Its process id.
    pub pid: u32,
    /// Its MPI world rank.
    pub rank: Option<u32>,
    /// The machine it ran on.
    pub host: String,
    /// How many of its threads ran measured code.
    pub threads: u32,
    /// Whether its end was recorded.
    pub finished: bool,
    /// The most memory that was resident.
    pub peak_rss_bytes: Option<u64>,
    /// The most that it had from `malloc`.
    pub heap_high_water_bytes: Option<u64>,
    /// The most that it had of the symmetric heap.
    pub symmetric_high_water_bytes: Option<u64>,
}

impl Report {
    /// The one function with this name or symbol. Panics if there is none, or several.
    #[track_caller]
    pub fn function(&self, name: &str) -> &Function {
        let found: Vec<_> = self.named(name).collect();
        assert!(found.len() == 1, "expected one function {name}, found {found:#?}");
        found[0]
    }

    /// Calls to the functions with this name or symbol; 0 if there is none.
    pub fn calls(&self, name: &str) -> u64 {
        self.named(name).map(|function| function.calls).sum()
    }

    /// The one path that ends in these names. Panics if there is none, or several.
    #[track_caller]
    pub fn path(&self, suffix: &[&str]) -> &CallPath {
        let ends_so = |path: &&CallPath| path.path.iter().rev().take(suffix.len()).eq(suffix.iter().rev());
        let found: Vec<_> = self.paths.iter().filter(ends_so).collect();
        assert!(found.len() == 1, "expected one path that ends in {suffix:?}:\n{}", self.outline());
        found[0]
    }

    /// The sum of all self times.
    pub fn total_ns(&self) -> u64 {
        self.functions.iter().map(|function| function.self_ns).sum()
    }

    /// Each path and its calls, a line each, for failure messages.
    pub fn outline(&self) -> String {
        let lines = self.paths.iter().map(|path| format!("  {}={}", path.path.join(">"), path.calls));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter(move |function| function.name == name || function.symbol.as_deref() == Some(name))
    }
}
