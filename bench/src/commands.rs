//! How long `instr`'s own commands take on the largest program.

use instr_testkit::{Installed, Sandbox, Variant, Workload};

use crate::statistics::median_seconds;
use crate::table::Row;

const REPEATS: usize = 3;
const PATTERNS: usize = 10_000;

pub fn measure(sandbox: &Sandbox) -> Vec<Row> {
    let installed = Installed::new(sandbox, Workload::named("cc1plus"));
    let program = installed.program(Variant::Original);
    let job = installed.profiled(&[]);
    sandbox.write("patterns", patterns(sandbox, &program));

    let rewrite = || sandbox.instr(&["rewrite", &program, "-o", "again"]);
    let objdump = || sandbox.tool("sh").args(["-c", "objdump -d \"$0\" >/dev/null", &program]);
    let [ours, theirs] = median_seconds(REPEATS, [&rewrite, &objdump]);
    let mut rows = vec![
        Row::new("Rewriting `cc1plus`", format!("{ours:.2} s, {:.2} × objdump", ours / theirs))
            .peer(format!("`objdump -d` {theirs:.2} s"))
            .target("at most 0.2 ×", ours <= 0.2 * theirs),
    ];
    let filtered = format!("`instr list` with {PATTERNS} patterns");
    for (what, arguments) in [
        ("`instr list`", &["list", &program][..]),
        (&filtered, &["list", &program, "--filter", "patterns"]),
        ("`instr report`", &["report", &job.folder]),
        ("`instr report --tree`", &["report", &job.folder, "--tree"]),
        ("`instr score`", &["score", &job.folder, "--budget", "2%", "-o", "advice"]),
    ] {
        let [seconds] = median_seconds(REPEATS, [&|| sandbox.instr(arguments)]);
        rows.push(Row::new(format!("{what} on `cc1plus`"), format!("{seconds:.2} s")));
    }
    rows
}

/// A filter made from the program's own symbols: whole names, prefixes and infixes in equal parts.
fn patterns(sandbox: &Sandbox, program: &str) -> String {
    let symbols: Vec<_> = sandbox.list(program, &[]).into_iter().filter_map(|function| function.symbol).collect();
    assert!(symbols.len() >= PATTERNS, "{program} has only {} symbols", symbols.len());
    let pattern = |(index, symbol): (usize, &String)| {
        let (start, end) = (symbol.len() / 5, symbol.len() * 4 / 5 + 1);
        match index % 3 {
            0 => format!("exclude {symbol}\n"),
            1 => format!("exclude {}*\n", &symbol[..end]),
            _ => format!("exclude *{}*\n", &symbol[start..end]),
        }
    };
    symbols.iter().step_by(symbols.len() / PATTERNS).take(PATTERNS).enumerate().map(pattern).collect()
}
