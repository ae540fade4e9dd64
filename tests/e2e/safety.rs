//! What a file or a folder from someone else cannot make `instr` or a measured program do.

use std::os::unix::fs::symlink;
use std::time::Duration;

use instr_testkit::{Sandbox, as_root};

tests![
    rewrite_and_list_run_nothing,
    a_privileged_process_ignores_its_environment,
    planted_links_are_not_followed,
    planted_pipes_and_locks_do_not_stop_the_program,
    a_profile_holds_no_environment_or_arguments,
    control_characters_do_not_reach_the_terminal,
    an_interrupted_rewrite_leaves_nothing,
];

const PROGRAM: &str = "run_folders/stages.c";

fn rewrite_and_list_run_nothing(sandbox: &Sandbox) {
    sandbox.compile("safety/tattler.c", "libtattler.so", &["-shared", "-fPIC"]);
    sandbox.compile("safety/tattler.c", "loader", &["-static-pie"]);
    let linking = ["-Wl,--no-as-needed,-rpath,$ORIGIN,--dynamic-linker=./loader", "-L.", "-ltattler"];
    sandbox.compile("safety/tattler.c", "app", &linking);
    for arguments in [&["rewrite", "app", "-o", "out", "--lib", "libtattler*"][..], &["list", "app"]] {
        let watcher = ["strace", "--follow-forks", "--output=log", "--trace=execve,execveat"];
        sandbox.launched_instr(&watcher).args(arguments).succeeds();
        let log = String::from_utf8_lossy(&sandbox.read("log")).into_owned();
        assert!(log.matches("execve").count() == 1 && !sandbox.path("ran").exists(), "{log}");
    }
}

fn a_privileged_process_ignores_its_environment(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PROGRAM, &[]);
    let script = "chmod 777 . && chgrp 65534 $0 && chmod g+s $0 && \
        INSTR_OUT=chosen INSTR_RUN=chosen INSTR_FILTER=absent INSTR_EVENTS=absent $0";
    let outcome = sandbox
        .launched(&[if sandbox.is_machine { &[] } else { as_root() }, &["sh", "-c", script]].concat(), "app.inst")
        .succeeds();
    assert_eq!(outcome.stderr, "");
    assert!(!sandbox.entries(".").iter().any(|name| name.contains("chosen")));
    assert_eq!(sandbox.report(".").calls("step"), 200);
}

fn planted_links_are_not_followed(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PROGRAM, &[]);
    let original = sandbox.program("app").succeeds();
    let record = |out: &str| sandbox.program("app.inst").env("INSTR_OUT", out).env("INSTR_RUN", "known").run();
    record("model").expect_same_as(&original);
    let run = sandbox.runs("model").remove(0);
    let first_in = |folder: &str| format!("{run}/{folder}/{}", sandbox.entries(format!("model/{run}/{folder}"))[0]);
    let names = [run.clone(), first_in("hosts"), first_in("modules")];
    let names = names.into_iter().chain(["run", "hosts", "modules"].map(|name| format!("{run}/{name}")));
    sandbox.make_folder("victim");
    for (index, name) in names.enumerate() {
        for (kind, target) in [("folder", "victim"), ("file", "victim/file")] {
            let link = sandbox.path(format!("{kind}{index}/{name}"));
            std::fs::create_dir_all(link.parent().expect("it is in a folder")).expect("a new folder");
            symlink(sandbox.path(target), link).expect("a new link");
            let outcome = record(&format!("{kind}{index}"));
            assert_eq!((outcome.status, &outcome.stdout), (0, &original.stdout));
            assert_eq!(sandbox.entries("victim"), [""; 0], "through {name}");
        }
    }
}

fn planted_pipes_and_locks_do_not_stop_the_program(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PROGRAM, &[]);
    sandbox.make_folder("instr-other-known");
    sandbox.tool("mkfifo").arg("instr-other-known/run").succeeds();
    let run = sandbox.launched(&["flock", "--close", "."], "app.inst").env("INSTR_RUN", "known");
    run.time_limit(Duration::from_secs(60)).succeeds();
    assert_eq!(sandbox.report("instr-app.inst-known").calls("step"), 200);
}

fn a_profile_holds_no_environment_or_arguments(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(PROGRAM, &[]);
    let secrets =
        ["TOKEN", "HOME", "PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"].map(|name| (name, "hunter2"));
    let run = sandbox.program("app.inst").args(["shell", "./app.inst # hunter2"]).envs(&secrets);
    run.envs(&[("PMIX_RANK", "0"), ("INSTR_OUT", "out"), ("INSTR_TRACE", "1"), ("INSTR_EVENTS", "page-faults")])
        .succeeds();
    let contents = "find out && find out -type f -exec zcat --force {} +";
    assert!(!sandbox.tool("sh").args(["-c", contents]).succeeds().stdout.contains("hunter2"));
}

fn control_characters_do_not_reach_the_terminal(sandbox: &Sandbox) {
    const CONTROLS: &str = "\x1b[2J\x07\r\u{9b}1m\x7f";
    sandbox.compile("safety/escapes.c", "plain", &["-O2", "-g"]);
    let mut bytes = sandbox.read("plain");
    for marker in [&b"PLACEHOLDER"[..], b"y/escapes.c"] {
        while let Some(at) = bytes.windows(marker.len()).position(|window| window == marker) {
            bytes[at..][..CONTROLS.len()].copy_from_slice(CONTROLS.as_bytes());
        }
    }
    let (app, out) = (&format!("./app{CONTROLS}"), &format!("./out{CONTROLS}"));
    sandbox.write_executable(app, bytes);
    let check = |arguments: &[&str]| {
        let outcome = sandbox.instr(arguments).run();
        let is_raw = |letter: char| letter.is_control() && letter != '\n';
        let printed = outcome.stdout.replace("\r\n", "\n") + &outcome.stderr;
        assert!(!printed.contains(is_raw), "{arguments:?} printed {printed:?}");
        outcome
    };
    check(&["rewrite", &format!("missing{CONTROLS}"), "-o", out]).expect_status(1);
    let emulator = sandbox.emulator().join(" ");
    let launcher = if emulator.is_empty() { &[][..] } else { &["--launcher", &emulator] };
    check(&[&["run"], launcher, &["--", app]].concat()).expect_status(0);
    for format in ["table", "csv", "json"] {
        let commands: [&[&str]; 6] = [
            &["rewrite", app, "-o", out],
            &["list", app],
            &["report"],
            &["report", "--tree"],
            &["score", "."],
            &["diff", ".", "."],
        ];
        for command in commands {
            check(&[command, &["--format", format]].concat()).expect_status(0);
        }
    }
    for format in ["folded", "callgrind"] {
        check(&["export", "--to", format, "-o", "-"]).expect_status(0);
    }
}

fn an_interrupted_rewrite_leaves_nothing(sandbox: &Sandbox) {
    sandbox.make_folder("out");
    // A shell starts a job in the background with SIGINT ignored, so the watcher goes there instead.
    let script = "(until [ -n \"$(ls -A out)\" ]; do sleep 0.01; done; kill -INT $$) & exec \"$0\" \"$@\"";
    let rewrite = sandbox.launched_instr(&["env", "--default-signal=INT", "sh", "-c", script]);
    rewrite.args(["rewrite", "/usr/bin/lmp", "-o", "out/lmp", "--lib", "liblammps*"]).run().expect_status(-2);
    assert_eq!(sandbox.entries("out"), [""; 0]);
}
