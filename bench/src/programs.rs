//! Whether real programs give the same results when they are measured. Each script in `bench/programs/` runs twice.

use std::path::{Path, PathBuf};
use std::time::Duration;

use instr_testkit::{LOCAL_MPI, Module, Outcome, Report, Sandbox, repository};
use serde::Deserialize;

use crate::table::Row;

/// What `instr rewrite` prints.
#[derive(Deserialize)]
pub struct Summary {
    pub modules: Vec<Module>,
}

/// The folder that a script in `scripts/` fills on its first run, and prints.
pub fn fetched(sandbox: &Sandbox, script: &str, arguments: &[&str]) -> String {
    let run =
        sandbox.tool(repository().join("scripts").join(script)).args(arguments).time_limit(Duration::from_secs(3600));
    run.succeeds().stdout.trim_end().to_owned()
}

/// Whether `ONLY`, a list of names or paths between colons, lets this one run.
pub fn is_chosen(path: &Path) -> bool {
    let is_it = |chosen: PathBuf| path.starts_with(&chosen) || path.file_stem() == Some(chosen.as_os_str());
    std::env::var_os("ONLY").is_none_or(|list| std::env::split_paths(&list).any(is_it))
}

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let (folder, conda) = (repository().join("bench/programs"), fetched(sandbox, "fetch-conda-programs", &[]));
    let scripts = sandbox.entries(&folder).into_iter().map(|name| folder.join(name));
    let scripts = scripts.filter(|path| path.extension().is_some_and(|it| it == "sh") && is_chosen(path));
    let rows = |script: PathBuf| {
        let name = script.file_stem().unwrap_or_default().to_string_lossy();
        crate::attempt(&format!("`{name}`"), |sandbox| vec![compare(sandbox, &name, &script, &conda)])
    };
    scripts.flat_map(rows).collect()
}

fn compare(sandbox: &Sandbox, name: &str, script: &Path, conda: &str) -> Row {
    let bench = repository().join("bench");
    let run = |instr: &Path| -> Outcome {
        // Both use one folder, since its path is in some outputs.
        sandbox.tool("rm").args(["-rf", "work"]).succeeds();
        ["work/bin", "work/summaries"].iter().for_each(|folder| sandbox.make_folder(folder));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path =
            [sandbox.path("work/bin"), bench.join("programs")].into_iter().chain(std::env::split_paths(&inherited));
        let run = sandbox.tool("/bin/bash").args(["-euo", "pipefail"]).arg(script).folder("work").envs(LOCAL_MPI);
        let run = run.env("PATH", std::env::join_paths(path).expect("no colon in the paths")).env("BENCH", &bench);
        let run = run.env("CONDA", conda).env("INSTR", instr).env("INSTR_OUT", sandbox.path("runs"));
        run.env("INSTR_RUN", "all").time_limit(Duration::from_secs(1800)).succeeds()
    };
    let (original, measured) = (run(Path::new("")), run(&crate::instr()));
    let difference = original.stdout.lines().zip(measured.stdout.lines()).find(|(one, other)| one != other);
    difference.iter().for_each(|(one, other)| eprintln!("{name} printed\n  {other}\ninstead of\n  {one}"));

    let summary = |file: String| sandbox.tool("cat").arg(format!("work/summaries/{file}")).succeeds().json::<Summary>();
    let modules: Vec<Module> =
        sandbox.entries("work/summaries").into_iter().flat_map(|it| summary(it).modules).collect();
    let sum = |count: fn(&Module) -> usize| modules.iter().map(count).sum::<usize>();
    let report: Report = sandbox.instr(&["report", "runs"]).json();
    report.gaps.iter().for_each(|gap| eprintln!("{name}: {gap}"));
    let calls: u64 = report.functions.iter().map(|function| function.calls).sum();
    let is_same = !original.stdout.is_empty() && original.stdout == measured.stdout;
    let value = format!("{} of {} functions, {calls} calls", sum(|it| it.measured), sum(|it| it.functions));
    Row::new(format!("`{name}`"), value).target("same results", is_same && !measured.stderr.contains("instr: "))
}
