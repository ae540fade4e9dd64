//! Whether a rewritten `python3.11` passes the tests of its own suite that the original passes.

use std::collections::BTreeSet;
use std::time::Duration;

use instr_testkit::{Installed, Sandbox, Variant, Workload};

use crate::table::Row;

/// Threads, signals, processes and foreign calls, then a broad sample. None of them needs a network.
const MODULES: &str = "threading thread threading_local threadsignals signal faulthandler subprocess fork1 wait4 \
                       ctypes array ast bytes class cmath collections contextlib coroutines csv dataclasses datetime \
                       decimal descr dict enum exceptions float functools gc generators io itertools json list long \
                       math memoryview mmap pickle re set struct sys sys_settrace traceback unicode weakref zlib";

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let installed = Installed::new(sandbox, Workload::named("python3.11"));
    let (mut expected, mut lost) = (0, 0);
    // A module at a time, so that a crash loses only that module's results.
    for module in MODULES.split_whitespace() {
        let [original, measured] = passed_tests(&installed, module);
        assert!(!original.is_empty(), "the original passes nothing in test_{module}");
        expected += original.len();
        for test in original.difference(&measured) {
            eprintln!("passes only in the original: {test}");
            lost += 1;
        }
    }
    let row = Row::new("Tests of its own suite that `python3.11` passes", (expected - lost).to_string());
    vec![row.peer(format!("the original passes {expected}")).target("the same tests", lost == 0)]
}

fn passed_tests(installed: &Installed, module: &str) -> [BTreeSet<String>; 2] {
    let sandbox = installed.sandbox;
    let running = Variant::BOTH.map(|variant| {
        let program = installed.program(variant);
        let results = sandbox.path(format!("{program}-{module}.xml"));
        let run = sandbox.program(&program).args(["-m", "test", "--timeout=600", &format!("test_{module}")]);
        let run = run.arg("--junit-xml").arg(&results).env("INSTR_OUT", sandbox.path("profiles"));
        (run.env("PYTHONDONTWRITEBYTECODE", "1").time_limit(Duration::from_secs(900)).spawn(), results)
    });
    let passed = running.map(|(run, results)| {
        run.wait();
        // An interpreter that crashed leaves no file, and has passed nothing.
        passed_in(&std::fs::read_to_string(results).unwrap_or_default())
    });
    // Some modules start hundreds of interpreters, each with a profile.
    sandbox.tool("rm").args(["-rf", "profiles"]).succeeds();
    passed
}

fn passed_in(junit: &str) -> BTreeSet<String> {
    let cases = junit.split("<testcase name=\"").skip(1);
    let passed = cases.filter(|case| !["<failure", "<error", "<skipped"].iter().any(|tag| case.contains(tag)));
    passed.filter_map(|case| Some(case.split_once('"')?.0.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cases_with_no_verdict_against_them_pass() {
        let junit = r#"<testsuite errors="0"><testcase name="a" status="run"><system-out /></testcase>
            <testcase name="b"><failure type="X" /></testcase><testcase name="c"><skipped>why</skipped></testcase>"#;
        assert_eq!(passed_in(junit), BTreeSet::from(["a".to_owned()]));
    }
}
