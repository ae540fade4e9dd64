//! What takes a processor of the test's own choice, on a whole emulated aarch64 machine.

use instr_testkit::Sandbox;

tests![short_calls_add_up_on_a_slow_counter];

fn short_calls_add_up_on_a_slow_counter(sandbox: &Sandbox) {
    const CALLS: u64 = 100_000;
    const MOST_ERROR_NS: u64 = 4;
    sandbox.compile_and_rewrite("aarch64/short_calls.c", &[]);
    let settings = [("ARM64_PROCESSOR", "neoverse-n1,cntfrq=25000000"), ("INSTR_THROTTLE", "off")];
    let printed = sandbox.program("app.inst").envs(&settings).succeeds().stdout;
    let numbers: Vec<u64> = printed.lines().last().unwrap().split_whitespace().map(|n| n.parse().unwrap()).collect();
    assert_eq!(numbers[0], 25_000_000);
    let report = sandbox.report(".");
    for (name, instructions) in [("brief", numbers[1]), ("longer", numbers[2])] {
        let function = report.function(name);
        println!("{name}: {} ns for {instructions} instructions", function.self_ns);
        assert_eq!(function.calls, CALLS);
        assert!(function.self_ns.abs_diff(instructions) <= MOST_ERROR_NS * CALLS, "{function:?}, not {instructions}");
    }
}
