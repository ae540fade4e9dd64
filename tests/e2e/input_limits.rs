//! Each limit in docs/limits.md, reached and passed under a cap on memory and CPU time.

use instr_testkit::{Arch, Listed, Report, Run, Sandbox};

tests![
    the_size_of_a_filter,
    the_patterns_in_a_filter,
    nesting_and_backtracking_in_a_pattern,
    a_filter_that_the_program_has_no_room_for,
    the_length_and_nesting_of_symbols,
    names_that_overlap_are_not_spelled_out,
    the_number_of_functions,
    a_long_chain_of_pointers_in_stripped_code,
    the_depth_of_a_call_path,
    the_number_of_call_paths,
    the_size_nesting_and_run_time_of_rules,
    rules_as_editors_save_them,
];

const PIPELINE: &str = "filters/pipeline.cpp";

/// An `instr` command that may have 4 GiB of address space and a minute of CPU time.
pub fn capped(sandbox: &Sandbox, arguments: &[&str]) -> Run {
    let caps = ["prlimit", "--as=4294967296", "--cpu=60"];
    sandbox.launched_instr(&caps).env("RAYON_NUM_THREADS", "2").args(arguments)
}

#[track_caller]
pub fn assert_refused(run: Run, clue: &str) {
    let outcome = run.run().expect_status(1);
    assert!(outcome.stderr.contains(clue), "the error lacks `{clue}`: {outcome}");
}

fn list_with(sandbox: &Sandbox, filter: &str) -> Run {
    sandbox.write("rules", filter);
    capped(sandbox, &["list", "app", "--filter", "rules"])
}

fn listed(run: Run) -> Vec<Listed> {
    #[derive(serde::Deserialize)]
    struct Listing {
        functions: Vec<Listed>,
    }
    run.json::<Listing>().functions
}

fn left_out(run: Run) -> Vec<String> {
    listed(run).into_iter().filter(|it| !it.measured && !it.name.starts_with('_')).map(|it| it.name).collect()
}

fn the_size_of_a_filter(sandbox: &Sandbox) {
    sandbox.compile(PIPELINE, "app", &["-O2"]);
    let rule = "exclude leaf\n";
    let full = format!("{rule}{}", "#".repeat((16 << 20) - rule.len()));
    assert!(left_out(list_with(sandbox, &full)).contains(&"leaf".into()));
    assert_refused(list_with(sandbox, &format!("{full}#")), "16 MiB");
    assert_refused(capped(sandbox, &["list", "app", "--filter", "/dev/zero"]), "16 MiB");
}

fn score_p(words: &str) -> String {
    format!("SCOREP_REGION_NAMES_BEGIN EXCLUDE {words}\n")
}

fn the_patterns_in_a_filter(sandbox: &Sandbox) {
    sandbox.compile(PIPELINE, "app", &["-O2"]);
    assert!(left_out(list_with(sandbox, &score_p(&("a\n".repeat(499_999) + "leaf")))).contains(&"leaf".into()));
    assert_refused(list_with(sandbox, &score_p(&"a\n".repeat(8_000_000))), "rules:500001: a list may hold at most");
}

fn nesting_and_backtracking_in_a_pattern(sandbox: &Sandbox) {
    build(sandbox, [("main".into(), ""), ("a".repeat(4000), "")]);
    let times = 100_000;
    let nested = |open: &str, close: &str| format!("f({}int{})", open.repeat(times), close.repeat(times));
    for pattern in [nested("A<", ">"), nested("(", ")"), nested("[", ""), "*a".repeat(1000) + "b"] {
        let tau = format!("BEGIN_EXCLUDE_LIST\n\"{}\"\n", pattern.replace('*', "#"));
        for filter in [format!("exclude {pattern}\n"), score_p(&pattern), tau] {
            assert!(!left_out(list_with(sandbox, &filter)).iter().any(|name| name.starts_with("aaa")));
        }
    }
}

fn a_filter_that_the_program_has_no_room_for(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PIPELINE, &[]);
    sandbox.write("rules", score_p(&"a\n".repeat(400_000)));
    let original = sandbox.program("app").succeeds();
    for filter in ["rules", "/dev/zero"] {
        let measured = sandbox.launched(&["prlimit", "--as=67108864"], "app.inst").env("INSTR_FILTER", filter);
        measured.run().expect_one_complaint_more_than(&original);
    }
}

/// Makes `app` of functions with these symbols, each of which calls its partner unless that is empty.
fn build(sandbox: &Sandbox, functions: impl IntoIterator<Item = (String, impl AsRef<str>)>) {
    let define = |(symbol, callee): (String, &str)| {
        let code = match (sandbox.arch, callee) {
            (Arch::X86_64, "") => "xor %eax, %eax; nop; nop; nop".to_owned(),
            (Arch::X86_64, _) => format!("push %rbx; call {callee}; pop %rbx; nop"),
            (Arch::Aarch64, "") => "mov w0, 0".to_owned(),
            (Arch::Aarch64, _) => format!("str x30, [sp, -16]!; bl {callee}; ldr x30, [sp], 16"),
        };
        format!(".type {symbol}, %function; {symbol}: {code}; ret; .size {symbol}, . - {symbol}\n")
    };
    let source: String = functions.into_iter().map(|(symbol, callee)| define((symbol, callee.as_ref()))).collect();
    sandbox.write("app.s", source + ".globl main; .section .note.GNU-stack, \"\"\n");
    sandbox.tool(sandbox.arch.tool("gcc")).args(["app.s", "-o", "app"]).succeeds();
}

fn the_length_and_nesting_of_symbols(sandbox: &Sandbox) {
    let nested = |open: &str, close: &str, levels| format!("_Z1f{}i{}", open.repeat(levels), close.repeat(levels));
    let readable = nested("1AI", "E", 100);
    let too_deep =
        [nested("1AI", "E", 3000), nested("P", "", 9000), nested("PFv", "E", 3000), nested("N1AI", "EE", 2000)];
    let (longest, too_long) = ("a".repeat((256 << 10) - 1), "b".repeat(256 << 10));
    build(
        sandbox,
        too_deep.iter().chain([&"main".into(), &readable, &longest, &too_long]).map(|symbol| (symbol.clone(), "")),
    );
    let names: Vec<_> = listed(capped(sandbox, &["list", "app"])).into_iter().map(|it| it.name).collect();
    assert!(names.iter().any(|name| name.starts_with("f(A<A<") && name.matches("A<").count() == 100));
    assert!(too_deep.iter().chain([&longest]).all(|symbol| names.contains(symbol)));
    assert!(!names.contains(&too_long));
}

/// The linker stores a name that ends another only once.
fn names_that_overlap_are_not_spelled_out(sandbox: &Sandbox) {
    let variable = |length| format!(".globl {0}; {0}: .byte 0\n", "a".repeat(length));
    sandbox.write("names.s", format!(".data\n{}", (1..4000).map(variable).collect::<String>()));
    sandbox.compile(PIPELINE, "app", &["-shared", "-fPIC", "-s", "-znoexecstack", "names.s"]);
    sandbox.rewrite("app", "copy", &[]);
    assert!(sandbox.read("copy").len() < 4 << 20);
}

fn the_number_of_functions(sandbox: &Sandbox) {
    let function = ".type f\\@, %function; f\\@: nop; nop; nop; nop; ret; .size f\\@, . - f\\@";
    sandbox.write("app.s", format!(".macro function\n{function}\n.endm\n.rept (1 << 20) + 1\nfunction\n.endr\n"));
    sandbox.tool(sandbox.arch.tool("gcc")).args(["-shared", "-nostdlib", "app.s", "-o", "app"]).succeeds();
    let rewrite = || sandbox.launched_instr(&["prlimit", "--as=1073741824"]).args(["rewrite", "app", "-o", "copy"]);
    assert_refused(rewrite().env("RAYON_NUM_THREADS", "2"), "more than 1048576 functions");
    assert_refused(rewrite().env("RAYON_NUM_THREADS", "2").args(["--min-size", "1"]), "out of memory");
    assert_eq!(sandbox.entries("."), ["app", "app.s"]);
}

/// Each function is known only by the address that the one before it takes.
fn a_long_chain_of_pointers_in_stripped_code(sandbox: &Sandbox) {
    const LINKS: usize = 50_000;
    let link = match sandbox.arch {
        Arch::X86_64 => "1: lea 1f(%rip), %rax; call main; ret\n",
        Arch::Aarch64 => "1: adr x0, 1f; bl main; ret\n",
    };
    let ending = "1: ret; .section .note.GNU-stack, \"\"\n";
    sandbox.write("app.s", format!(".globl main; main:\n{}{ending}", link.repeat(LINKS)));
    sandbox.tool(sandbox.arch.tool("gcc")).args(["app.s", "-s", "-o", "app"]).succeeds();
    assert!(listed(capped(sandbox, &["list", "app"])).iter().filter(|it| it.measured).count() >= LINKS);
}

fn the_depth_of_a_call_path(sandbox: &Sandbox) {
    const DEPTH: usize = 10_000;
    let name = |depth| if depth == 0 { "main".into() } else { format!("f{depth}") };
    build(sandbox, (0..=DEPTH).map(|depth| (name(depth), if depth < DEPTH { name(depth + 1) } else { String::new() })));
    sandbox.rewrite("app", "app.inst", &[]);
    sandbox.program("app.inst").env("INSTR_TRACE", "1").env("INSTR_THROTTLE", "off").succeeds();
    assert!(capped(sandbox, &["report", "--tree", "--all"]).succeeds().stdout.contains(&name(DEPTH)));
    capped(sandbox, &["analyze"]).succeeds();
    for format in ["html", "cube", "callgrind", "otf2", "perfetto"] {
        capped(sandbox, &["export", "--to", format, "-o", format]).succeeds();
    }
}

fn the_number_of_call_paths(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("call_tree/many_paths.c", &[]);
    sandbox.program("app.inst").env("INSTR_THROTTLE", "off").succeeds();
    let report: Report = capped(sandbox, &["report"]).json();
    for (level, letter) in (0..).zip('a'..='f') {
        assert_eq!([0, 8].map(|last| report.calls(&format!("{letter}{last}"))), [9u64.pow(level); 2]);
    }
    assert!(capped(sandbox, &["report", "--tree"]).succeeds().stdout.contains("(other paths)"));
}

fn record(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PIPELINE, &[]);
    sandbox.program("app.inst").succeeds();
}

fn analyze_with(sandbox: &Sandbox, script: impl AsRef<[u8]>) -> Run {
    sandbox.write("site.rhai", script);
    capped(sandbox, &["analyze", "--rules", "site.rhai"])
}

fn the_size_nesting_and_run_time_of_rules(sandbox: &Sandbox) {
    record(sandbox);
    analyze_with(sandbox, " ".repeat(1 << 20)).succeeds();
    assert_refused(capped(sandbox, &["analyze", "--rules", "/dev/zero"]), "1 MiB");
    for script in ["(".repeat(100_000), "fn f() { f() } f()".into(), "let s = \"a\"; loop { s += s }".into()] {
        assert_refused(analyze_with(sandbox, script), "site.rhai:1: ");
    }
}

fn rules_as_editors_save_them(sandbox: &Sandbox) {
    record(sandbox);
    let script = "// Grüße\nnote(\"seen\");\n";
    let utf_16 = format!("\u{feff}{script}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin_1 = script.chars().map(|character| character as u8).collect();
    for bytes in [utf_16, latin_1, script.replace('\n', "\r").into_bytes()] {
        assert!(analyze_with(sandbox, bytes).succeeds().stdout.contains("seen"));
    }
}
