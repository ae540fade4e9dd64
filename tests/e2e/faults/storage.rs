//! The disk is full, the folder goes away, or the file cannot be mapped.

use instr_testkit::{Run, Sandbox};

use super::{assert_says, assert_whole, build_trials};

tests![
    a_disk_that_is_full_at_the_start_costs_one_line,
    a_disk_that_fills_keeps_what_came_before,
    a_disk_that_has_room_again_gets_everything,
    a_read_only_folder_costs_one_line,
    no_umask_shuts_the_runtime_out,
    a_deleted_starting_folder_costs_one_line,
    a_folder_deleted_in_mid_run_costs_one_line,
    no_complaint_goes_into_a_data_file,
    a_folder_renamed_in_mid_run_is_followed,
    without_shared_mappings_nothing_is_lost,
    nfs_and_lustre_get_snapshots,
    snapshots_follow_children,
    a_killed_process_leaves_its_last_snapshot,
];

/// Runs a script, in which `$@` is the program, with a file system of its own at `disk`. Copies that to `kept`.
fn with_disk(sandbox: &Sandbox, options: &str, script: &str) -> Run {
    sandbox.make_folder("disk");
    let script = format!("mount -t tmpfs -o {options} none disk && {script} && cp -r disk kept");
    let launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"];
    sandbox.launched(&launcher, "app.inst").env("INSTR_OUT", "disk")
}

const FILL: &str = "! cat /dev/zero > disk/filler 2> /dev/null";

fn a_disk_that_is_full_at_the_start_costs_one_line(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    // From no room at all, through room for each of the small files, to too little for the process's.
    for kibibytes in [0, 4, 8, 32, 64] {
        let script = format!("{FILL} && truncate --size=-{kibibytes}K disk/filler && $@");
        let outcome = with_disk(sandbox, "size=1m", &script).run().expect_one_complaint_more_than(&original);
        assert!(outcome.stderr.contains("no space left"), "{outcome}");
    }
}

fn a_disk_that_fills_keeps_what_came_before(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    for snapshots in ["off", "on"] {
        let run = with_disk(sandbox, "size=2m", &format!("rm -rf kept && $@ '{FILL}'"));
        let run = run.env("INSTR_SNAPSHOTS", snapshots).env("INSTR_THROTTLE", "off");
        run.run().expect_one_complaint_more_than(&original);
        let report = sandbox.report("kept");
        assert_eq!(report.calls("early"), 1);
        assert_says(&report, "No space left");
    }
}

fn a_disk_that_has_room_again_gets_everything(sandbox: &Sandbox) {
    build_trials(sandbox);
    with_disk(sandbox, "size=4m", &format!("$@ '{FILL}' thread 'rm disk/filler'")).succeeds();
    assert_whole(&sandbox.report("kept"), 2);
}

fn a_read_only_folder_costs_one_line(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    let outcome = with_disk(sandbox, "ro", "$@").run().expect_one_complaint_more_than(&original);
    assert!(outcome.stderr.contains("read-only") && outcome.stderr.contains("INSTR_OUT"), "{outcome}");
}

fn no_umask_shuts_the_runtime_out(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    // The user namespace takes away root's right to ignore permissions.
    let launcher = ["unshare", "--user", "sh", "-c", "umask 777 && exec $@", "sh"];
    sandbox.launched(&launcher, "app.inst").env("INSTR_OUT", "new/out").run().expect_same_as(&original);
    assert_whole(&sandbox.report("new/out"), 1);
    let open_to_others = sandbox.tool("find").args(["new", "-perm", "/077"]).succeeds();
    assert_eq!(open_to_others.stdout, "");
}

fn a_deleted_starting_folder_costs_one_line(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    let launcher = ["sh", "-c", "mkdir gone && cd gone && rmdir ../gone && exec $@", "sh"];
    sandbox.launched(&launcher, "app.inst").run().expect_one_complaint_more_than(&original);
}

fn a_folder_deleted_in_mid_run_costs_one_line(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    for snapshots in ["off", "on"] {
        let run = sandbox.program("app.inst").arg("rm -r instr-*").env("INSTR_SNAPSHOTS", snapshots);
        let outcome = run.run().expect_one_complaint_more_than(&original);
        assert!(outcome.stderr.contains("deleted"), "{outcome}");
    }
}

fn no_complaint_goes_into_a_data_file(sandbox: &Sandbox) {
    build_trials(sandbox);
    sandbox.program("app.inst").args(["data", "rm -r instr-*", "fork"]).succeeds();
    assert_eq!(sandbox.read("data"), b"");
}

fn a_folder_renamed_in_mid_run_is_followed(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    for snapshots in ["off", "on"] {
        let run = sandbox.program("app.inst").arg(format!("mv instr-* {snapshots}")).env("INSTR_SNAPSHOTS", snapshots);
        run.run().expect_same_as(&original);
        assert_whole(&sandbox.report(snapshots), 1);
    }
}

fn without_shared_mappings_nothing_is_lost(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox
        .launched(&[&sandbox.launcher("faults/deny_shared.c")], "app.inst")
        .arg("thread")
        .run()
        .expect_same_as(&original);
    assert_whole(&sandbox.report("."), 2);
}

fn nfs_and_lustre_get_snapshots(sandbox: &Sandbox) {
    build_trials(sandbox);
    // strace makes `fstatfs` give the file system's magic number.
    for (magic, is_mapped) in [("69690000", false), ("d00bd00b", false), ("53ef0000", true)] {
        let disguise = format!("--inject=fstatfs:poke_exit=@arg2={magic}");
        let launcher =
            ["strace", "--output=/dev/null", "--follow-forks", "--seccomp-bpf", "--trace=fstatfs", &disguise];
        let run = sandbox.launched(&launcher, "app.inst").arg("grep process$ /proc/$PPID/maps").env("INSTR_OUT", magic);
        assert_eq!(run.succeeds().stdout.contains(" rw-s "), is_mapped, "for {magic}");
        assert_whole(&sandbox.report(magic), 1);
    }
}

fn snapshots_follow_children(sandbox: &Sandbox) {
    build_trials(sandbox);
    sandbox.program("app.inst").args(["fork", "./app.inst"]).env("INSTR_SNAPSHOTS", "on").succeeds();
    let report = sandbox.report(".");
    assert_eq!((report.calls("early"), report.calls("hot"), report.processes.len()), (4, 6_000_000, 4));
    assert_eq!(report.gaps, [""; 0]);
}

fn a_killed_process_leaves_its_last_snapshot(sandbox: &Sandbox) {
    build_trials(sandbox);
    sandbox.program("app.inst").arg("die").env("INSTR_SNAPSHOTS", "on").run().expect_status(-9);
    let report = sandbox.report(".");
    // On a busy machine a snapshot is slow, and the next one waits the longer for it.
    assert!(report.calls("main") == 1 && report.calls("nap") <= 130 && !report.processes[0].finished);
    assert_says(&report, "snapshot");
}
