//! Communication advice: each rule finds a planted problem at its line, and says nothing about a look-alike.

use std::fs;

use instr_testkit::{Finding, Mpi, Run, Sandbox, assert_undisturbed, fixture, marked_line, persistently};

tests![
    a_scout_sees_every_word,
    overlap_is_found,
    a_busy_page_leaves_overlap_unproven,
    the_wait_goes_next_to_the_work,
    overlap_is_not_advised_where_it_would_fail,
    any_word_that_is_used_at_once_is_seen,
    a_system_call_uses_a_buffer,
    work_that_needs_the_status_cannot_overlap,
    a_send_that_the_work_decides_cannot_start_earlier,
    a_message_may_announce_other_data,
    other_threads_use_buffers_too,
    scouts_leave_no_mark,
    polls_do_not_fill_the_trace,
    overlap_under_mpich,
    overlap_in_fortran,
    messages_are_aggregated,
    collectives_are_recognised,
    all_three_in_shmem,
    sound_solvers_get_no_finding,
    faulty_solvers_get_theirs,
    a_plain_trace_proves_nothing,
    without_watchpoints_it_says_so,
    without_debug_information_the_call_has_an_address,
    a_full_trace_is_extended_by_the_counts,
];

const RULES: [&str; 5] = ["overlap", "aggregate-messages", "use-collective", "load-imbalance", "late-sender"];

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
        sandbox.compile_with(compiler, format!("advice/{file}"), "app", &["-O2", "-g", "-fopenmp", "-lm"]);
        sandbox.rewrite("app", "app.inst", &[]);
        Self { sandbox, mpi, file, ranks }
    }

    /// Whatever spins while it waits would starve the other tests.
    fn launch(&self, program: &str, case: &str) -> Run {
        let patience =
            [("OMPI_MCA_mpi_yield_when_idle", "1"), ("OMP_WAIT_POLICY", "passive"), ("OMP_NUM_THREADS", "1")];
        self.mpi.launch(self.sandbox, self.ranks, program).arg(case).envs(&patience).env("INSTR_OUT", case)
    }

    fn findings(&self, case: &str, rule: &str) -> Vec<Finding> {
        self.sandbox.findings(&[case]).into_iter().filter(|finding| finding.rule == rule).collect()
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
        let (rule, location) = self.marked(case);
        let mut found = self.findings(case, rule);
        assert_undisturbed(!found.is_empty(), (case, self.sandbox.instr(&["analyze", case]).succeeds().stdout));
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.location.as_deref())), [Some(&*location)], "{found:#?}");
        found.remove(0)
    }

    fn trace(&self, case: &str, kind: &str) {
        self.launch("app.inst", case).env("INSTR_TRACE", kind).succeeds();
    }

    fn check(&self, case: &str, kind: &str, holds: impl Fn(&Finding) -> bool) {
        let judge = |()| {
            let finding = self.expected(case);
            assert!(holds(&finding), "{case}: {finding:#?}");
        };
        persistently(|| self.trace(case, kind), judge);
    }

    fn found(&self, case: &str, advice: &str) {
        self.check(case, "deps", |finding| finding.proven && finding.advice.contains(advice));
    }

    fn next_to(&self, case: &str) -> String {
        marked_line(&format!("advice/{}", self.file), &format!("next to: {case}"))
    }

    #[track_caller]
    fn not_found(&self, rule: &str, cases: &[&str]) {
        for case in cases {
            self.trace(case, "deps");
            let found = self.findings(case, rule);
            assert!(found.is_empty(), "{case}: {found:#?}");
        }
    }

    #[track_caller]
    fn assert_same_results(&self, case: &str) {
        let original = self.launch("app", case).succeeds();
        self.launch("app.inst", case).env("INSTR_TRACE", "deps").succeeds().expect_same_as(&original);
    }
}

fn a_scout_sees_every_word(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    cases.found("only_an_odd_word_later", "MPI_Irecv");
    cases.not_found("overlap", &["odd_word_at_once"]);
}

fn overlap_is_found(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    // In each of 16 steps one rank waits for 10 ms, and with the advice half of that is left.
    cases.check("blocking", "deps", |it| {
        assert_undisturbed(it.saving_ns > 40_000_000, it);
        it.proven && it.function == "blocking"
    });
    cases.check("early_wait", "deps", |it| {
        it.advice.contains("Move the MPI_Waitall") && it.function == "exchange_and_wait"
    });
    cases.found("two_columns", "MPI_Irecv and MPI_Isend");
    cases.found("on_the_stack", "local variable");
    cases.found("status_is_unread", "Any status is filled in only then");
    cases.found("reduction", "MPI_Iallreduce");
    cases.assert_same_results("two_columns");
}

fn a_busy_page_leaves_overlap_unproven(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    cases.check("beside_a_busy_variable", "deps", |it| !it.proven && it.evidence.contains("busy data"));
    cases.not_found("overlap", &["at_once_beside_a_busy_variable"]);
}

fn the_wait_goes_next_to_the_work(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    for case in ["blocking", "half_is_used", "callee_works_first"] {
        cases.found(case, &format!("just before {}.", cases.next_to(case)));
    }
    cases.found("inlined_use", &format!("(inlined at {})", cases.next_to("inlined_use")));
    cases.found("ready_early", &format!("just after {},", cases.next_to("ready_early")));
}

fn any_word_that_is_used_at_once_is_seen(sandbox: &Sandbox) {
    let reads = ["word_near_the_start_at_once", "stride_at_once", "another_word_each_time"];
    let others = ["local_word_at_once", "part_passed_on_at_once", "sent_word_changed_at_once", "by_one_rank_at_once"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2).not_found("overlap", &[&reads[..], &others].concat());
    let hidden =
        ["middle_of_a_column", "root_reads_its_own_part", "refilled_by_a_matched_receive", "odd_word_in_late_steps"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "hidden.c", 2).not_found("overlap", &hidden);
}

fn a_system_call_uses_a_buffer(sandbox: &Sandbox) {
    let writes = ["part_written_to_a_file", "local_written_to_a_file", "local_gathered_to_a_file", "after_a_stat"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2).not_found("overlap", &writes);
}

fn work_that_needs_the_status_cannot_overlap(sandbox: &Sandbox) {
    let needs = ["needs_the_count", "needs_the_source", "needs_the_tag", "needs_the_index"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2).not_found("overlap", &needs);
}

fn a_send_that_the_work_decides_cannot_start_earlier(sandbox: &Sandbox) {
    let arguments = ["work_decides_the_count", "work_decides_the_tag", "work_decides_whether_to_send"];
    let others = ["work_writes_an_odd_word", "send_announces_a_file"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "hidden.c", 2).not_found("overlap", &[&arguments[..], &others].concat());
}

fn a_message_may_announce_other_data(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "hidden.c", 2);
    cases.not_found("overlap", &["data_in_a_file", "data_in_a_shared_window", "turn_to_write"]);
    cases.found("beside_a_shared_window", "MPI_Irecv");
    cases.assert_same_results("data_in_a_mapped_file");
    assert!(cases.findings("data_in_a_mapped_file", "overlap").is_empty());
}

fn other_threads_use_buffers_too(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "hidden.c", 2);
    cases.found("a_team_works", &format!("just before {}. That is parallel region 2,", cases.next_to("a_team_works")));
    cases.not_found("overlap", &["odd_word_by_a_team", "odd_word_by_a_helper"]);
    let shown = sandbox.instr(&["analyze", "odd_word_by_a_helper"]).succeeds();
    assert!(format!("{shown}").contains("There is no advice to overlap"), "{shown}");
}

fn polls_do_not_fill_the_trace(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "hidden.c", 2);
    let run =
        || cases.launch("app.inst", "polling").envs(&[("INSTR_TRACE", "deps"), ("INSTR_TRACE_MB", "1")]).succeeds();
    let finding = persistently(run, |_| {
        let finding = cases.expected("polling");
        // Each of five waits lasts 100 ms, and none may be lost.
        assert_undisturbed(finding.saving_ns > 405_000_000, &finding);
        finding
    });
    assert!(finding.proven && finding.evidence.contains("in MPI_Test"), "{finding:#?}");
    assert!(cases.findings("polling", "overlap").is_empty());
    let report = sandbox.report("polling");
    assert!(report.gaps.is_empty() && report.function("MPI_Test").own("messages-received") == 5, "{:?}", report.gaps);
}

fn sound_solvers_get_no_finding(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "solvers.c", 2);
    for case in ["jacobi", "cg", "task_farm", "pipeline"] {
        cases.trace(case, "deps");
        let findings = sandbox.findings(&[case]);
        assert!(findings.is_empty(), "{case}: {findings:#?}");
    }
}

fn faulty_solvers_get_theirs(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "solvers.c", 2);
    cases.found("jacobi_that_waits_first", "Move the MPI_Waitall");
    cases.found("jacobi_cell_by_cell", "next to each other");
    cases.found("cg_with_a_wide_band", "rank 1 gets less");
}

fn scouts_leave_no_mark(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    cases.found("with_effects", "MPI_Irecv");
    cases.assert_same_results("with_effects");
    let report = sandbox.report("with_effects");
    assert_eq!((report.processes.len(), report.function("use").calls), (2, 2 * 16));
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "hidden.c", 2);
    cases.assert_same_results("work_awaits_a_signal");
    cases.found("atomic_beside_the_buffer", "MPI_Irecv");
}

fn overlap_is_not_advised_where_it_would_fail(sandbox: &Sandbox) {
    let reads = ["read_at_once", "last_word_at_once", "middle_word_at_once", "only_an_odd_word", "copied_at_once"];
    let others = ["read_by_another_thread", "passed_on_at_once", "always_the_same_is_late", "freed_at_once"];
    Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2).not_found("overlap", &[&reads[..], &others].concat());
}

fn overlap_under_mpich(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::MPICH, "overlap.c", 2);
    cases.found("early_wait", &cases.next_to("early_wait"));
    cases.not_found("overlap", &["odd_word_at_once", "needs_the_source"]);
}

fn overlap_in_fortran(sandbox: &Sandbox) {
    for mpi in [Mpi::OPEN_MPI, Mpi::MPICH] {
        let cases = Cases::new(sandbox, mpi, "overlap.f90", 2);
        cases.found("blocking", "MPI_Irecv");
        cases.found("any_tag_is_ignored", "Move the");
        cases.not_found("overlap", &["read_at_once", "any_tag"]);
    }
}

fn messages_are_aggregated(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "aggregate.c", 2);
    cases.check("one_way", "deps", |it| it.proven && it.evidence.contains("Nothing else arrives"));
    cases
        .check("refilled", "deps", |it| it.evidence.contains("runs of 5 ") && it.advice.contains("next to each other"));
    cases.found("nonblocking", "next to each other");
    cases.found("replies_are_read_later", "Pack each run");
    cases.found("requests_are_ready", "Collect the replies");
    let dependent = ["each_needs_the_last_reply", "each_item_needs_the_last_reply", "each_reply_is_passed_on"];
    cases.not_found(
        "aggregate-messages",
        &[&dependent[..], &["a_server_looks_up_each_answer", "search_stops_at_a_reply", "each_needs_the_last_tag"]]
            .concat(),
    );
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
    cases.not_found("use-collective", &["put_to_one"]);
}

fn a_plain_trace_proves_nothing(sandbox: &Sandbox) {
    for (file, ranks, case) in
        [("overlap.c", 2, "blocking"), ("aggregate.c", 2, "one_way"), ("collective.c", 4, "broadcast")]
    {
        let cases = Cases::new(sandbox, Mpi::OPEN_MPI, file, ranks);
        cases.check(case, "1", |finding| !finding.proven && finding.evidence.contains("Unproven"));
    }
}

fn without_watchpoints_it_says_so(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    let denier = sandbox.perf_denier();
    let launcher = [Mpi::OPEN_MPI.launcher, &["-n", "2", &denier]].concat();
    let run = || {
        let run = sandbox.launched(&launcher, "app.inst").envs(instr_testkit::LOCAL_MPI).arg("blocking");
        run.envs(&[("INSTR_TRACE", "deps"), ("INSTR_OUT", "blocking"), ("OMPI_MCA_mpi_yield_when_idle", "1")])
            .succeeds()
    };
    let (run, finding) = persistently(run, |run| (run, cases.expected("blocking")));
    assert_eq!(run.stderr.matches("hardware watchpoints are unavailable").count(), 2, "{run}");
    assert!(sandbox.report("blocking").gaps.iter().any(|gap| gap.contains("watchpoints")));
    assert!(!finding.proven);
}

fn without_debug_information_the_call_has_an_address(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_MPI, "overlap.c", 2);
    sandbox.tool(sandbox.arch.tool("objcopy")).args(["--strip-debug", "app", "bare"]).succeeds();
    sandbox.rewrite("bare", "bare.inst", &[]);
    let run = || cases.launch("bare.inst", "blocking").env("INSTR_TRACE", "deps").succeeds();
    let [finding] = persistently(run, |_| crate::analyze::all_of(cases.findings("blocking", "overlap")));
    assert_eq!((&*finding.function, &finding.location), ("blocking", &None));
    let start = format!("--start-address={:#x}", finding.address.unwrap());
    let code = sandbox.tool(sandbox.arch.tool("objdump")).args(["-d", "--no-show-raw-insn", &start, "bare"]).succeeds();
    let first = code.stdout.lines().find(|line| line.starts_with(' ')).unwrap();
    assert!(first.contains("<MPI_Sendrecv@plt>"), "{first}");
}

fn a_full_trace_is_extended_by_the_counts(sandbox: &Sandbox) {
    let cases = Cases::new(sandbox, Mpi::OPEN_SHMEM, "shmem.c", 2);
    let settings = [("INSTR_TRACE", "deps"), ("INSTR_TRACE_MB", "1")];
    persistently(
        || cases.launch("app.inst", "single_puts").envs(&settings).succeeds(),
        |_| cases.expected("single_puts"),
    );
    let shown = sandbox.instr(&["analyze", "single_puts"]).succeeds();
    assert!(format!("{shown}").contains("The trace was full before the last"), "{shown}");
}
