//! Turns each build of each program in `fixtures/programs/` into a test.

mod builds;
mod directives;
mod expectations;

use std::path::{Path, PathBuf};

use instr_testkit::{Arch, Sandbox, fixture, function_addresses};
use libtest_mimic::Trial;

use builds::Build;
use directives::Directives;
use expectations::Expectations;

pub fn trials(arch: Arch) -> Vec<Trial> {
    let entries = std::fs::read_dir(fixture("programs")).expect("fixtures/programs exists");
    let mut sources: Vec<PathBuf> = entries.map(|entry| entry.expect("a readable entry").path()).collect();
    sources.sort();
    let mut trials = Vec::new();
    for source in sources {
        let stem = source.file_stem().expect("a file name").to_string_lossy();
        for build in Build::all_of(&source, &Directives::read(&source), arch) {
            let (name, source) = (format!("programs::{stem}::{}", build.name()), source.clone());
            let trial = crate::trial(arch, &name, move |sandbox| verify(sandbox, &source, build));
            trials.extend(trial.map(|trial| trial.with_ignored_flag(build.is_rare())));
        }
    }
    trials
}

fn verify(sandbox: &Sandbox, source: &Path, build: Build) {
    let directives = Directives::read(source);
    build.compile(sandbox, source, &directives, "app");
    let addresses = function_addresses(&sandbox.path("app"));
    if build == Build::Stripped || build.is_rare() {
        sandbox.tool(sandbox.arch.tool("strip")).arg("app").succeeds();
    }
    let original = sandbox.program("app").run().expect_status(directives.exit);
    sandbox.rewrite("app", "app.inst", &[]);

    for (profile, throttled) in [("every-call-timed", false), ("throttled", true)] {
        let run = sandbox.program("app.inst").env("INSTR_OUT", sandbox.path(profile));
        let run = if throttled { run } else { run.env("INSTR_THROTTLE", "off") };
        let measured = run.run().expect_same_as(&original);
        let report = sandbox.report(profile);
        report.assert_consistent(measured.wall);
        if build.is_rare() {
            // These inline, rename and pack functions, so the declared counts do not hold.
            continue;
        }

        let expectations = Expectations { directives: &directives, addresses: &addresses, report: &report };
        let mut wrong = expectations.wrong_calls();
        if !build.is_static() {
            wrong.extend(expectations.wrong_imports());
        }
        if !throttled {
            wrong.extend(expectations.wrong_paths());
        }
        // A static program's paths run to hundreds of lines in the C library, and would bury the complaint.
        let outline = if build.is_static() { String::new() } else { report.outline() };
        assert!(wrong.is_empty(), "{profile}: {}\n{outline}", wrong.join("; "));
    }
}
