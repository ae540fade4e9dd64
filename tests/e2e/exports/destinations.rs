//! Where an export goes, and what it must not replace.

use instr_testkit::Sandbox;

use super::export;

tests![only_an_untouched_export_is_replaced, wrong_requests_say_what_to_do, a_terminal_gets_no_binary];

fn record(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("exports/versions.c", &[]);
    sandbox.program("app.inst").succeeds();
}

fn only_an_untouched_export_is_replaced(sandbox: &Sandbox) {
    record(sandbox);
    sandbox.make_folder("out");
    for _ in 0..2 {
        export(sandbox, "tau", "out").succeeds();
        assert_eq!(sandbox.entries("out"), [".instr-export", "profile.0.0.0"]);
    }
    sandbox.write("out/notes", "mine");
    sandbox.make_folder("real-tau");
    sandbox.write("real-tau/profile.0.0.0", "mine");
    for (folder, file) in [("out", "notes"), ("real-tau", "profile.0.0.0")] {
        let refusal = export(sandbox, "tau", folder).run().expect_status(1);
        assert!(refusal.stderr.contains(&format!("holds {file}, which no export wrote")), "{refusal}");
        assert_eq!(sandbox.read(&format!("{folder}/{file}")), b"mine");
    }
    assert!(!sandbox.entries(".").iter().any(|name| name.contains("draft")));
}

fn wrong_requests_say_what_to_do(sandbox: &Sandbox) {
    record(sandbox);
    for (request, status, advice) in [
        (export(sandbox, "cube", "."), 1, "give a file's name"),
        (export(sandbox, "otf2", "out"), 1, "INSTR_TRACE=1"),
        (export(sandbox, "perfetto", "out"), 1, "INSTR_TRACE=1"),
        (export(sandbox, "tau", "app"), 1, "give -o a new folder's name"),
        (export(sandbox, "folded", "absent/out"), 1, "cannot write absent/out"),
        (export(sandbox, "folded", "out").args(["--metric", "cycles"]), 1, "INSTR_EVENTS"),
        (export(sandbox, "cube", "out").args(["--metric", "time"]), 2, "--to folded"),
        (export(sandbox, "folded", "out").args(["--rank", "3"]), 1, "no rank 3"),
    ] {
        let refusal = request.run().expect_status(status);
        assert!(refusal.stderr.contains(advice), "{refusal}");
    }
    assert!(!sandbox.path("out").exists());
}

fn a_terminal_gets_no_binary(sandbox: &Sandbox) {
    record(sandbox);
    let terminal = sandbox.tool("script").args(["-qec", "\"$INSTR\" export --to cube -o -", "/dev/null"]);
    let refusal = terminal.env("INSTR", env!("CARGO_BIN_EXE_instr")).run().expect_status(1);
    assert!(refusal.stdout.contains("give -o a file's name"), "{refusal}");
}
