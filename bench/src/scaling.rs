//! Whether ten times the input costs about ten times the CPU time and memory.

use std::fmt::Write;

use instr_testkit::Sandbox;

use crate::sizes::{PEAK_MEMORY, kib_printed};
use crate::table::Row;

const REPEATS: usize = 3;
/// Sorting, and outgrowing the processor's caches, add a little to the factor of ten.
const MOST_GROWTH: f64 = 15.0;

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add =
        |what: &str, usual: u64, prepare: &dyn Fn(u64) -> String| rows.push(row(sandbox, what, usual, prepare));
    add("`rewrite` by functions", 20_000, &|functions| {
        build_library(sandbox, functions);
        "rewrite library.so -o copy.so".into()
    });
    add("`list --filter` by patterns and functions", 10_000, &|patterns| {
        build_library(sandbox, patterns);
        let rule =
            |n| format!("exclude {}\n", [format!("f{n}x"), format!("f{n}x*"), format!("*f{n}?")][n as usize % 3]);
        sandbox.write("patterns", (0..patterns).map(rule).collect::<String>());
        "list library.so --filter patterns".into()
    });
    sandbox.compile_and_rewrite("bench/paths.c", &[]);
    let record = |arguments: [u64; 2], trace| {
        let folder = format!("run-{}-{}", arguments[0], arguments[1]);
        let settings = [("INSTR_THROTTLE", "off"), ("INSTR_TRACE", trace), ("INSTR_TRACE_MB", "256")];
        let program = sandbox.program("app.inst").args(arguments.map(|number| number.to_string()));
        program.envs(&settings).env("INSTR_OUT", &folder).succeeds();
        folder
    };
    for command in ["report --tree", "report --tree --format csv", "analyze"] {
        add(&format!("`{command}` by call paths"), 25_000, &|paths| {
            let (verb, options) = command.split_once(' ').unwrap_or((command, ""));
            format!("{verb} {} {options}", record([paths, 1], "0"))
        });
    }
    for format in ["perfetto", "html"] {
        add(&format!("`export --to {format}` by events"), 1_000_000, &|events| {
            format!("export {} --to {format} -o {format}", record([100, events / 200], "1"))
        });
    }
    rows
}

/// `prepare` makes an input of a size, and gives the arguments of the `instr` command that reads it.
fn row(sandbox: &Sandbox, what: &str, usual: u64, prepare: &dyn Fn(u64) -> String) -> Row {
    let [small, large] = [usual, 10 * usual].map(|size| {
        let arguments = prepare(size);
        let cost = |_| {
            let outcome = sandbox.launched_instr(PEAK_MEMORY).args(arguments.split_whitespace()).succeeds();
            (outcome.cpu.as_secs_f64(), kib_printed(&outcome) / 1024.0)
        };
        (0..REPEATS).map(cost).min_by(|one, other| one.0.total_cmp(&other.0)).expect("at least one run")
    });
    let spell = |(seconds, mebibytes): (f64, f64)| format!("{seconds:.3} s, {mebibytes:.0} MiB");
    let (time, memory) = (large.0 / small.0, large.1 / small.1);
    Row::new(format!("{what}: {}", 10 * usual), format!("{}: {time:.1} × and {memory:.1} ×", spell(large)))
        .peer(format!("{} for {usual}", spell(small)))
        .target(format!("at most {MOST_GROWTH} ×"), time.max(memory) <= MOST_GROWTH)
}

/// In assembly, since a compiler would take minutes. Each function has a branch, a call and an unwind entry.
fn build_library(sandbox: &Sandbox, functions: u64) {
    let mut source = String::new();
    for n in 0..functions {
        let callee = n / 2;
        let body = format!("push %rbx; .cfi_def_cfa_offset 16; test %edi, %edi; jz 1f; call f{callee}x; 1: pop %rbx");
        writeln!(source, ".type f{n}x, @function; f{n}x: .cfi_startproc; {body}; .cfi_def_cfa_offset 8; ret")
            .and_then(|()| writeln!(source, ".cfi_endproc; .size f{n}x, . - f{n}x"))
            .expect("a string has room");
    }
    sandbox.write("library.s", source);
    sandbox.tool("gcc").args(["-shared", "library.s", "-o", "library.so"]).succeeds();
}
