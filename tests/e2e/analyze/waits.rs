//! Who waits for whom, and where the call to change is.

use std::fs;

use instr_testkit::{Finding, Mpi, Sandbox, assert_undisturbed, marked_line};

use super::{build_ranks, exactly, expect, line, persistently, run_ranks};

tests![
    a_late_send_is_found_and_an_early_one_is_not,
    a_late_receive_holds_up_a_large_send,
    a_wait_is_as_long_as_the_program_saw_it,
    a_trace_shows_an_imbalance_that_moves,
    waits_with_no_one_cause_point_at_the_collective_call,
    a_stripped_program_gets_an_address,
    an_original_that_moved_can_be_named,
];

fn a_late_send_is_found_and_an_early_one_is_not(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for traced in [true, false] {
        expect(sandbox, ("late-sender", 2, traced), |[finding]| {
            finding.assert_is("late-sender", "produce", &line("late send"), 720);
            assert!(finding.proven == traced && finding.evidence.contains(&line("receive")), "{finding:#?}");
            assert!(finding.advice.contains("before assemble") && !finding.advice.contains("alone"), "{finding:#?}");
        });
        expect(sandbox, ("early-sender", 2, traced), |[]| {});
    }
    expect(sandbox, ("busy-sender", 2, true), |[late, uneven]| {
        assert_eq!([&late.rule, &uneven.rule], ["late-sender", "load-imbalance"]);
        assert!(late.advice.contains("make assemble faster"), "{late:#?}");
    });
}

fn a_late_receive_holds_up_a_large_send(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for traced in [true, false] {
        expect(sandbox, ("late-receiver", 2, traced), |[finding]| {
            finding.assert_is("late-receiver", "consume", &line("receive"), 720);
        });
        expect(sandbox, ("early-receiver", 2, traced), |[]| {});
    }
    expect(sandbox, ("late-post", 2, true), |[finding]| {
        finding.assert_is("late-receiver", "post_late", &line("late post"), 720);
        assert!(finding.evidence.contains(&line("early send")), "{finding:#?}");
    });
}

fn a_wait_is_as_long_as_the_program_saw_it(sandbox: &Sandbox) {
    const SOURCE: &str = "analyze/waits.c";
    sandbox.compile_with(Mpi::OPEN_MPI.c, SOURCE, "app", &["-O1", "-g"]);
    sandbox.rewrite("app", "app.inst", &[]);
    let run = |mode: &str| {
        let launch = Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").arg(mode).env("OMPI_MCA_mpi_yield_when_idle", "1");
        let waited_ns: f64 =
            launch.env("INSTR_OUT", mode).env("INSTR_TRACE", "1").succeeds().stdout.trim().parse().unwrap();
        (waited_ns, sandbox.findings(&[mode]).into_iter().find(|finding| finding.rule == "late-sender"))
    };
    let probes = ["probe", "matched", "status"].map(|mode| (mode, mode));
    for (mode, mark) in probes.into_iter().chain(["burst", "spread", "two-paths"].map(|mode| (mode, "receive"))) {
        let judge = |(waited_ns, finding): (f64, Option<Finding>)| {
            let is_close = |it: &Finding| (0.85..1.05).contains(&(it.saving_ns as f64 / waited_ns));
            assert_undisturbed(finding.as_ref().is_some_and(is_close), (mode, waited_ns, &finding));
            let finding = finding.unwrap();
            assert_eq!(finding.location, Some(marked_line(SOURCE, "send")), "{mode}");
            assert!(finding.evidence.contains(&marked_line(SOURCE, mark)), "{mode}: {finding:#?}");
        };
        persistently(|| run(mode), judge);
    }
    let (looped_ns, finding) = run("working");
    assert!(finding.as_ref().is_none_or(|it| (it.saving_ns as f64) < looped_ns / 2.0), "{finding:#?}");
}

fn a_trace_shows_an_imbalance_that_moves(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    expect(sandbox, ("rotating", 2, true), |[finding]| {
        finding.assert_is("load-imbalance", "assemble", &line("assemble"), 480);
        assert!(finding.proven && finding.evidence.contains(&line("allreduce")), "{finding:#?}");
    });
}

fn waits_with_no_one_cause_point_at_the_collective_call(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    expect(sandbox, ("all-rotating", 2, false), |[finding]| {
        finding.assert_is("wait-at-collective", "converge", &line("allreduce"), 480);
    });
    expect(sandbox, ("all-varying", 2, false), |[]| {});
}

fn a_stripped_program_gets_an_address(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-rdynamic", "-s"]);
    let [finding] =
        persistently(|| run_ranks(sandbox, "late-receiver", 2, true), |run| exactly(sandbox.findings(&[&run])));
    assert!(finding.function == "consume" && finding.location.is_none(), "{finding:#?}");
    let code = sandbox.tool(sandbox.arch.tool("objdump")).args(["--disassemble=consume", "app"]).succeeds().stdout;
    let mut lines =
        code.lines().filter_map(|line| Some((u64::from_str_radix(line.split_once(':')?.0.trim(), 16).ok()?, line)));
    let (_, instruction) = lines.rfind(|&(address, _)| Some(address) <= finding.address).unwrap();
    assert!(instruction.contains("MPI_Recv"), "{finding:#?}\n{code}");
}

fn an_original_that_moved_can_be_named(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let is_clear = |run: String| (exactly::<1>(sandbox.findings(&[&run])), run).1;
    let run = persistently(|| run_ranks(sandbox, "late-sender", 2, true), is_clear);
    fs::rename(sandbox.path("app"), sandbox.path("kept")).unwrap();
    sandbox.compile("analyze/serial.c", "app", &["-g"]);
    let outcome = sandbox.instr(&["analyze", &run]).succeeds();
    assert!(outcome.stdout.contains(&line("produce")) && outcome.stderr.contains("--binary"), "{outcome}");
    assert_eq!(exactly::<1>(sandbox.findings(&[&run, "--binary", "kept"]))[0].location, Some(line("late send")));
}
