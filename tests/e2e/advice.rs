//! Communication advice: each rule finds a planted problem at its line, and says nothing about a look-alike.

use std::fs;

use instr_testkit::{Finding, Mpi, Run, Sandbox, fixture};

tests![
    overlap_is_found,
    overlap_is_not_advised_where_it_would_fail,
    overlap_under_mpich,
    overlap_in_fortran,
    messages_are_aggregated,
    collectives_are_recognised,
    all_three_in_shmem,
    a_plain_trace_proves_nothing,
    without_watchpoints_it_says_so,
    without_debug_information_the_call_has_an_address,
    a_full_trace_is_extended_by_the_counts,
];

const RULES: [&str; 3] = ["overlap", "aggregate-messages", "use-collective"];

/// A program of `fixtures/advice/`, built and rewritten.
struct Cases<'a> {
    sandbox: &'a Sandbox,
    mpi: Mpi,
    file: &'a str,
    ranks: u32,
}

impl<'a> Cases<'a> {
    fn new(sandbox: &'a Sandbox, mpi: Mpi, file: &'a str, ranks: u32) -> Self {
        let compiler = if file.ends_with(".c") { mpi.c } else { mpi.fortran };
        sandbox.compile_with(compiler, format!("advice/{file}"), "app", &["-O2", "-g", "-fopenmp"]);
        sandbox.rewrite("app", "app.inst", &[]);
        Self { sandbox, mpi, file, ranks }
    }

    /// Whatever spins while it waits would starve the other tests.
    fn launch(&self, program: &str, case: &str) -> Run {
        let patience = [("OMPI_MCA_mpi_yield_when_idle", "1"), ("OMP_WAIT_POLICY", "passive")];
        self.mpi.launch(self.sandbox, self.ranks, program).arg(case).envs(&patience).env("INSTR_OUT", case)
    }

    fn advice(&self, case: &str) -> Vec<Finding> {
        self.sandbox.findings(&[case]).into_iter().filter(|finding| RULES.contains(&&*finding.rule)).collect()
    }

    /// The rule and the line that the source marks for the case.
    fn marked(&self, case: &str) -> (&'static str, String) {
        let text = fs::read_to_string(fixture("advice").join(self.file)).unwrap();
        let line_of = |rule| text.lines().position(|line| line.ends_with(&format!(" {rule}: {case}")));
        let (rule, line) = RULES.into_iter().find_map(|rule| Some((rule, line_of(rule)?))).expect("the case is marked");
        (rule, format!("{}:{}", self.file, line + 1))
    }

    /// The one finding of the marked rule in the case's last run.
    #[track_caller]
    fn expected(&self, case: &str) -> Finding {
        let ((rule, location), all) = (self.marked(case), self.advice(case));
        let places: Vec<_> = all.iter().filter(|it| it.rule == rule).map(|it| it.location.as_deref()).collect();
        assert_eq!(places, [Some(&*location)], "{case}: {all:#?}");
        all.into_iter().find(|finding| finding.rule == rule).unwrap()
    }

    #[track_caller]
    fn found(&self, case: &str, advice: &str) -> Finding {
        self.launch("app.inst", case).env("INSTR_TRACE", "deps").succeeds();
        let finding = self.expected(case);
        assert!(finding.proven && finding.advice.contains(advice), "{case}: {finding:#?}");
        finding
    }

    #[track_caller]
    fn not_found(&self, rule: &str, cases: &[&str]) {
        for case in cases {
            self.launch("app.inst", case).env("INSTR_TRACE", "deps").succeeds();
            let advice = self.advice(case);
            assert!(advice.iter().all(|finding| finding.rule != rule), "{case}: {advice:#?}");
        }
    }

    #[track_caller]
    fn assert_same_results(&self, case: &str) {
        let original = self.launch("app", case).succeeds();
        self.launch("app.inst", case).env("INSTR_TRACE", "deps").succeeds().expect_same_as(&original);
    }
}

fn first_use() -> String {
    format!("just before {}", instr_testkit::marked_line("advice/cases.h", "the first use"))
}

fn overlap_is_found(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    let blocking = cases.found("blocking", &first_use());
    // In each of 16 steps one rank waits for 10 ms, and with the advice half of that is left.
    assert!(blocking.function == "blocking" && blocking.saving_ns > 40_000_000, "{blocking:#?}");
    assert_eq!(cases.found("early_wait", "Move the MPI_Waitall").function, "exchange_and_wait");
    cases.found("two_columns", "MPI_Irecv and MPI_Isend");
    cases.found("on_the_stack", "local variable");
    cases.found("half_is_used", &first_use());
    cases.found("reduction", "MPI_Iallreduce");
    cases.found("ready_early", "just after cases.h:");
    cases.assert_same_results("two_columns");
}

fn overlap_is_not_advised_where_it_would_fail(sandbox: &Sandbox) {
    let reads = ["read_at_once", "last_word_at_once", "middle_word_at_once", "only_an_odd_word", "copied_at_once"];
    let others = ["read_by_another_thread", "passed_on_at_once", "always_the_same_is_late", "freed_at_once"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2).not_found("overlap", &[&reads[..], &others].concat());
}

fn overlap_under_mpich(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::MPICH, "overlap.c", 2);
    cases.found("early_wait", &first_use());
    cases.not_found("overlap", &["last_word_at_once"]);
}

fn overlap_in_fortran(sandbox: &Sandbox) {
    for mpi in [Mpi::OPEN_MPI, Mpi::MPICH] {
        let cases = Cases::new(sandbox, mpi, "overlap.f90", 2);
        cases.found("blocking", "MPI_Irecv");
        cases.not_found("overlap", &["read_at_once"]);
    }
}

fn messages_are_aggregated(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "aggregate.c", 2);
    assert!(cases.found("one_way", "next to each other").evidence.contains("Nothing else arrives"));
    cases.found("nonblocking", "next to each other");
    cases.found("replies_are_read_later", "Pack each run");
    cases.found("requests_are_ready", "Collect the replies");
    let dependent = ["each_needs_the_last_reply", "each_item_needs_the_last_reply", "each_reply_is_passed_on"];
    cases.not_found("aggregate-messages", &[&dependent[..], &["a_server_looks_up_each_answer"]].concat());
    cases.assert_same_results("requests_are_ready");
}

fn collectives_are_recognised(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "collective.c", 4);
    cases.found("broadcast", "by MPI_Bcast.");
    cases.found("scatter", "by MPI_Scatter.");
    cases.found("gather", "by MPI_Gather");
    cases.found("reduction", "by MPI_Reduce");
    cases.found("all_to_all", "by MPI_Alltoall.");
    cases.found("relay", "by MPI_Bcast.");
    cases.not_found("use-collective", &["pipeline", "halo", "all_but_one", "each_needs_the_last_reply"]);
}

fn all_three_in_shmem(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_SHMEM, "shmem.c", 3);
    cases.found("single_puts", "shmem_putmem");
    cases.not_found("aggregate-messages", &["following_links"]);
    cases.found("get_then_work", "shmem_double_get_nbi");
    cases.not_found("overlap", &["get_then_read"]);
    cases.found("put_to_all", "shmem_broadcast");
}

fn a_plain_trace_proves_nothing(sandbox: &Sandbox) {
    for (file, ranks, case) in
        [("overlap.c", 2, "blocking"), ("aggregate.c", 2, "one_way"), ("collective.c", 4, "broadcast")]
    {
        let cases = Cases::new(sandbox, Mpi::OPEN_MPI, file, ranks);
        cases.launch("app.inst", case).env("INSTR_TRACE", "1").succeeds();
        let finding = cases.expected(case);
        assert!(!finding.proven && finding.evidence.contains("Unproven"), "{finding:#?}");
    }
}

fn without_watchpoints_it_says_so(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    let denier = sandbox.perf_denier();
    let launcher = [Mpi::OPEN_MPI.launcher, &["-n", "2", &denier]].concat();
    let run = sandbox.launched(&launcher, "app.inst").envs(instr_testkit::LOCAL_MPI).arg("blocking");
    let run = run.envs(&[("INSTR_TRACE", "deps"), ("INSTR_OUT", "blocking")]).succeeds();
    assert_eq!(run.stderr.matches("hardware watchpoints are unavailable").count(), 2, "{run}");
    assert!(sandbox.report("blocking").gaps.iter().any(|gap| gap.contains("watchpoints")));
    assert!(!cases.expected("blocking").proven);
}

fn without_debug_information_the_call_has_an_address(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    sandbox.tool("objcopy").args(["--strip-debug", "app", "bare"]).succeeds();
    sandbox.rewrite("bare", "bare.inst", &[]);
    cases.launch("bare.inst", "blocking").env("INSTR_TRACE", "deps").succeeds();
    let [finding] = &cases.advice("blocking")[..] else { panic!("{:#?}", cases.advice("blocking")) };
    assert_eq!((&*finding.function, &finding.location), ("blocking", &None));
    let start = format!("--start-address={:#x}", finding.address.unwrap());
    let code = sandbox.tool("objdump").args(["-d", "--no-show-raw-insn", &start, "bare"]).succeeds();
    let first = code.stdout.lines().find(|line| line.starts_with(' ')).unwrap();
    assert!(first.contains("<MPI_Sendrecv@plt>"), "{first}");
}

fn a_full_trace_is_extended_by_the_counts(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_SHMEM, "shmem.c", 2);
    cases.launch("app.inst", "single_puts").envs(&[("INSTR_TRACE", "deps"), ("INSTR_TRACE_MB", "1")]).succeeds();
    cases.expected("single_puts");
    let shown = sandbox.instr(&["analyze", "single_puts"]).succeeds();
    assert!(format!("{shown}").contains("The trace was full before the last"), "{shown}");
}
