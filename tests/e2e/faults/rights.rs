//! The program gives up its user, its root folder or its system calls.

use instr_testkit::{Sandbox, as_root};

use super::{assert_counted, assert_says, assert_whole, build_trials};

tests![
    recording_goes_on_after_chroot,
    recording_goes_on_after_setuid,
    children_that_cannot_record_cost_one_line_and_are_named,
    a_killing_seccomp_filter_spares_the_program,
    a_sandboxed_program_may_take_signals_and_fork,
    a_filter_that_unmeasured_code_installs,
    the_strict_mode_ends_recording,
    an_inherited_filter_that_kills,
];

fn recording_goes_on_after_chroot(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.make_folder("jail");
    sandbox.launched(&["unshare", "--map-root-user"], "app.inst").arg("chroot").run().expect_same_as(&original);
    assert_whole(&sandbox.report("."), 1);
}

fn recording_goes_on_after_setuid(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.launched(as_root(), "app.inst").args(["setuid", "thread"]).run().expect_same_as(&original);
    assert_whole(&sandbox.report("."), 2);
}

fn children_that_cannot_record_cost_one_line_and_are_named(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.launched(as_root(), "app.inst").args(["setuid", "fork"]).run().expect_one_complaint_more_than(&original);
    let report = sandbox.report(".");
    assert_counted(&report, 1);
    assert_says(&report, "children");
}

fn a_killing_seccomp_filter_spares_the_program(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.compile("faults/trials.c", "static", &["-O2", "-static"]);
    sandbox.rewrite("static", "static.inst", &[]);
    for (program, way) in [("app.inst", "prctl"), ("app.inst", "seccomp"), ("static.inst", "prctl")] {
        sandbox.program(program).arg(way).run().expect_same_as(&original);
        let report = sandbox.report(".");
        assert_counted(&report, 1);
        assert_says(&report, "seccomp");
    }
}

fn a_sandboxed_program_may_take_signals_and_fork(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.program("app.inst").args(["timer", "prctl", "fork"]).run().expect_same_as(&original);
    let report = sandbox.report(".");
    assert_counted(&report, 1);
    assert_eq!(report.calls("early"), 1);
    assert_says(&report, "children");
}

fn a_filter_that_unmeasured_code_installs(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.rewrite("app", "app.inst", &["--exclude", "prctl", "--exclude", "syscall"]);
    for way in ["prctl", "seccomp"] {
        sandbox.program("app.inst").arg(way).run().expect_same_as(&original);
        assert_counted(&sandbox.report("."), 1);
    }
    sandbox.program("app.inst").arg("ask").run().expect_same_as(&original);
    assert_whole(&sandbox.report("."), 1);
}

fn the_strict_mode_ends_recording(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    for link in [&[][..], &["-static"]] {
        sandbox.compile_and_rewrite("faults/trials.c", link);
        sandbox.program("app.inst").arg("strict").run().expect_same_as(&original);
        let report = sandbox.report(".");
        assert_eq!([report.calls("early"), report.calls("hot")], [1, 0]);
        assert_says(&report, "strict");
    }
}

fn an_inherited_filter_that_kills(sandbox: &Sandbox) {
    let original = build_trials(sandbox);
    sandbox.compile("faults/deadly_filter.c", "filter", &[]);
    let without = |calls: &[&str]| sandbox.program("filter").args(calls).args(["--", "./app.inst"]);
    let optional = ["perf_event_open", "memfd_create", "getrusage", "fstatfs", "wait4"];
    without(&optional).arg("thread").run().expect_same_as(&original);
    assert_whole(&sandbox.report("."), 2);
    without(&["madvise"]).run().expect_same_as(&original);
    assert_whole(&sandbox.report("."), 1);
    for needed in ["mkdirat", "getpid", "!getpid", "clock_gettime"] {
        without(&[needed]).run().expect_one_complaint_more_than(&original);
    }

    // Kernels before 4.14 refuse to wipe pages in a child.
    let original = sandbox.program("app").args(["work", "fork"]).succeeds();
    without(&["!madvise"]).args(["work", "fork"]).run().expect_same_as(&original);
    let report = sandbox.report(".");
    assert_eq!([report.calls("hot"), report.calls("early"), report.processes.len() as u64], [6_000_000, 3, 3]);
}
