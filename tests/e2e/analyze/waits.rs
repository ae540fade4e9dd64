//! Who waits for whom, and where the call to change is.

use std::fs;

use instr_testkit::Sandbox;

use super::{build_ranks, exactly, line, run_ranks};

tests![
    a_late_send_is_found_and_an_early_one_is_not,
    a_late_receive_holds_up_a_large_send,
    a_trace_shows_an_imbalance_that_moves,
    a_stripped_program_gets_an_address,
    an_original_that_moved_can_be_named,
];

fn a_late_send_is_found_and_an_early_one_is_not(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for traced in [true, false] {
        let [finding] = exactly(sandbox.findings(&[&run_ranks(sandbox, "late-sender", 2, traced)]));
        finding.assert_is("late-sender", "produce", &line("late send"), 720);
        assert!(finding.proven == traced && finding.evidence.contains(&line("receive")), "{finding:#?}");
        assert!(finding.advice.contains("before assemble"), "{finding:#?}");
        exactly::<0>(sandbox.findings(&[&run_ranks(sandbox, "early-sender", 2, traced)]));
    }
}

fn a_late_receive_holds_up_a_large_send(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    for traced in [true, false] {
        let [finding] = exactly(sandbox.findings(&[&run_ranks(sandbox, "late-receiver", 2, traced)]));
        finding.assert_is("late-receiver", "consume", &line("receive"), 720);
    }
}

fn a_trace_shows_an_imbalance_that_moves(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let [finding] = exactly(sandbox.findings(&[&run_ranks(sandbox, "rotating", 2, true)]));
    finding.assert_is("load-imbalance", "assemble", &line("assemble"), 480);
    assert!(finding.proven && finding.evidence.contains(&line("allreduce")), "{finding:#?}");
}

fn a_stripped_program_gets_an_address(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-rdynamic", "-s"]);
    let [finding] = exactly(sandbox.findings(&[&run_ranks(sandbox, "late-receiver", 2, true)]));
    assert!(finding.function == "consume" && finding.location.is_none(), "{finding:#?}");
    let code = sandbox.tool(sandbox.arch.tool("objdump")).args(["--disassemble=consume", "app"]).succeeds().stdout;
    let mut lines =
        code.lines().filter_map(|line| Some((u64::from_str_radix(line.split_once(':')?.0.trim(), 16).ok()?, line)));
    let (_, instruction) = lines.rfind(|&(address, _)| Some(address) <= finding.address).unwrap();
    assert!(instruction.contains("MPI_Recv"), "{finding:#?}\n{code}");
}

fn an_original_that_moved_can_be_named(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let run = run_ranks(sandbox, "late-sender", 2, true);
    fs::rename(sandbox.path("app"), sandbox.path("kept")).unwrap();
    sandbox.compile("analyze/serial.c", "app", &["-g"]);
    let outcome = sandbox.instr(&["analyze", &run]).succeeds();
    assert!(outcome.stdout.contains(&line("produce")) && outcome.stderr.contains("--binary"), "{outcome}");
    assert_eq!(sandbox.findings(&[&run, "--binary", "kept"])[0].location, Some(line("late send")));
}
