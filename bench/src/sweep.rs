//! Rewrites every program and library under some folders, and has `eu-elflint` compare each output with its input.
//! Nothing that is found is run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::time::Duration;

use instr_testkit::{Sandbox, elflint_complaints};

use crate::programs::{Summary, fetched, is_chosen};
use crate::table::Row;

const LEAST_SHARE: f64 = 0.999;

pub fn host(sandbox: &Sandbox) -> Vec<Row> {
    sweep(sandbox, "`/usr/bin` and `/usr/lib`", &["/usr/bin", "/usr/lib"])
}

pub fn arm64(sandbox: &Sandbox) -> Vec<Row> {
    sweep(sandbox, "Debian's arm64 packages", &[&fetched(sandbox, "fetch-arm64", &["sample"])])
}

pub fn conda(sandbox: &Sandbox) -> Vec<Row> {
    sweep(sandbox, "conda-forge's packages", &[&fetched(sandbox, "fetch-conda-programs", &[])])
}

#[derive(Default)]
struct Tally {
    rewritten: usize,
    failed: usize,
    functions: usize,
    measured: usize,
    /// Files, and functions, by reason.
    refused: BTreeMap<String, usize>,
    skipped: BTreeMap<String, usize>,
}

fn sweep(sandbox: &Sandbox, title: &str, folders: &[&str]) -> Vec<Row> {
    let listing = sandbox.tool("find").args(folders).args(["-type", "f"]).succeeds().stdout;
    let mut files: Vec<&str> = listing.lines().filter(|path| is_chosen(path.as_ref()) && is_linked_elf(path)).collect();
    files.sort_unstable();
    let mut tally = Tally::default();
    for file in files {
        if let Err(problem) = tally.add(sandbox, file) {
            eprintln!("failed: {file}: {problem}");
            tally.failed += 1;
        }
    }
    let Tally { rewritten, failed, functions, measured, refused, skipped } = tally;
    let share = measured as f64 / functions as f64;
    let totals = [
        Row::new(format!("{title}: files rewritten"), format!("{rewritten}, and {failed} failed"))
            .target("none fails", failed == 0),
        Row::new(format!("{title}: functions measured"), format!("{:.3}% of {functions}", 100.0 * share))
            .target("99.9%", share >= LEAST_SHARE),
    ];
    let refused = refused.into_iter().map(|(why, files)| Row::new(format!("refused: {why}"), format!("{files} files")));
    let skipped = skipped.into_iter().map(|(why, count)| Row::new(format!("skipped: {why}"), count.to_string()));
    totals.into_iter().chain(refused).chain(skipped).collect()
}

/// Whether the file's type is that of a program or a shared library, in little-endian order.
fn is_linked_elf(path: &str) -> bool {
    let mut header = [0; 18];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    is_read && matches!(header, [0x7f, b'E', b'L', b'F', .., 2 | 3, 0])
}

impl Tally {
    fn add(&mut self, sandbox: &Sandbox, file: &str) -> Result<(), String> {
        let rewrite = sandbox.instr(&["rewrite", file, "-o", "out", "--format", "json"]).env("RAYON_NUM_THREADS", "1");
        let outcome = rewrite.time_limit(Duration::from_secs(1800)).run();
        // `list` refuses the same kinds of input, but writes nothing that could go wrong.
        if outcome.status == 1 && sandbox.instr(&["list", file]).run().status == 1 {
            let message = outcome.stderr.rsplit(&format!("{file}: ")).next().unwrap_or_default();
            *self.refused.entry(message.split([';', ',']).next().unwrap_or_default().to_owned()).or_default() += 1;
            return Ok(());
        }
        if outcome.status != 0 {
            return Err(outcome.to_string());
        }
        let module = outcome.json::<Summary>().modules.swap_remove(0);
        if (module.measured as f64) < LEAST_SHARE * module.functions as f64 {
            eprintln!("{file}: {} of {} functions are skipped", module.skipped.len(), module.functions);
        }
        self.rewritten += 1;
        self.functions += module.functions;
        self.measured += module.measured;
        module.skipped.into_iter().for_each(|function| *self.skipped.entry(function.reason).or_default() += 1);
        let mut complaints = elflint_complaints(sandbox, "out");
        if !complaints.is_empty() {
            complaints = &complaints - &elflint_complaints(sandbox, file);
        }
        if complaints.is_empty() { Ok(()) } else { Err(format!("{complaints:?}")) }
    }
}
