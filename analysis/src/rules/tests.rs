//! The engine, and the rules whose causes this machine cannot produce at will.

use instr_profile::Unit;

use super::*;

const MS: u64 = 1_000_000;

fn analyse(profiles: &[Profile], script: &str) -> Result<Analysis, AnalysisError> {
    let scripts = &[Script { name: "mine.rhai".into(), text: script.into() }];
    Analysis::new(Request { profiles, scripts, power_model: &PowerModel::default(), sources: Rc::new(NoSources) })
}

fn found(profile: Profile) -> Vec<String> {
    analyse(&[profile], "").unwrap().findings.iter().map(|it| format!("{} in {}", it.rule, it.function)).collect()
}

/// Two functions of half a second, with these counts.
fn counted(events: &[(&str, [u64; 2])]) -> Profile {
    let profile = Profile::sketch(&[("main;bad", 1, 500 * MS), ("main;good", 1, 500 * MS)]);
    events
        .iter()
        .fold(profile, |profile, (name, [bad, good])| profile.with_metric(name, Unit::Count, &[0, bad * MS, good * MS]))
}

fn ranks(ranks: &[&[instr_profile::sketch::Line]]) -> Profile {
    ranks.iter().fold(Profile::default(), |profile, lines| profile.with_rank(&[lines]))
}

#[test]
fn each_counter_rule_blames_the_bad_function_only() {
    let (cycles, instructions) = (("cycles", [1500, 1500]), ("papi_tot_ins", [450, 3000]));
    assert_eq!(found(counted(&[cycles, instructions])), ["low-ipc in bad"]);
    assert_eq!(found(counted(&[cycles, instructions, ("PAPI_RES_STL", [1200, 400])])), ["stalls in bad"]);
    assert_eq!(found(counted(&[cycles, instructions, ("PAPI_L3_TCM", [15, 1])])), ["cache-misses in bad"]);
    assert_eq!(found(counted(&[("branches", [200, 900]), ("branch-misses", [60, 20])])), ["branch-misses in bad"]);
}

#[test]
fn a_rule_names_the_counter_that_it_lacks() {
    let analysis =
        analyse(&[counted(&[("cycles", [1, 1])]).with_missing_metric("instructions", "no PMU")], "").unwrap();
    assert!(analysis.skipped.contains(&Skipped { rule: "low-ipc".into(), needs: vec!["PAPI_TOT_INS".into()] }));
    assert!(analysis.energy.modelled.is_empty());
}

#[test]
fn energy_is_steady_power_plus_a_cost_for_each_event() {
    let energy = analyse(&[counted(&[("instructions", [1000, 5000])])], "").unwrap().energy;
    let figures: Vec<_> =
        energy.modelled.iter().map(|it| format!("{} {:.2} {:.2}", it.function, it.joules, it.watts)).collect();
    assert_eq!(figures, ["good 2.50 5.00", "bad 1.30 2.60"]);
}

#[test]
fn pop_efficiencies_follow_their_definitions() {
    let profile = ranks(&[
        &[("main;MPI_Init", 1, 900), ("main;solve", 1, 80), ("main;MPI_Barrier", 1, 20)],
        &[("main;MPI_Init", 1, 700), ("main;solve", 1, 40), ("main;MPI_Barrier", 1, 60)],
    ]);
    let Efficiency { load_balance, communication, parallel, .. } = analyse(&[profile], "").unwrap().efficiency.unwrap();
    assert_eq!(format!("{load_balance:.3} {communication:.3} {parallel:.3}"), "0.750 0.800 0.600");
}

#[test]
fn a_rank_that_shares_its_core_is_no_imbalance() {
    let mut profile = ranks(&[
        &[("main;solve", 1, 1000 * MS), ("main;MPI_Barrier", 1, 1)],
        &[("main;solve", 1, 500 * MS), ("main;MPI_Barrier", 1, 500 * MS)],
    ]);
    assert_eq!(found(profile.clone()), ["load-imbalance in solve"]);
    profile.processes[0].conditions.queued_ns = 500 * MS;
    assert_eq!(found(profile), [""; 0]);
}

#[test]
fn a_rank_with_a_slow_core_is_no_imbalance() {
    let on_cores = |yardsticks_ns: [f64; 2]| {
        let mut profile = ranks(&[
            &[("main;solve", 1, 460 * MS), ("main;MPI_Barrier", 1, 1)],
            &[("main;solve", 1, 350 * MS), ("main;MPI_Barrier", 1, 110 * MS)],
        ]);
        for (process, yardstick_ns) in profile.processes.iter_mut().zip(yardsticks_ns) {
            (process.conditions.yardstick_ns, process.conditions.least_yardstick_ns) = (yardstick_ns, 500.0);
        }
        let analysis = analyse(&[profile], "").unwrap();
        (analysis.findings.len(), analysis.notes.iter().any(|note| note.contains("took 30.0% longer")))
    };
    assert_eq!(on_cores([650.0, 500.0]), (0, true));
    assert_eq!(on_cores([520.0, 500.0]), (1, false));
    assert_eq!(on_cores([500.0, 650.0]), (1, true));
    assert_eq!(on_cores([650.0, 650.0]), (1, true));
}

#[test]
fn processor_times_show_an_imbalance_that_a_crowded_machine_blurs() {
    let crowded = |running_ms: [u64; 2]| {
        let mut profile = ranks(&[
            &[("main;solve", 1, 400 * MS), ("main;MPI_Barrier", 1, 400 * MS)],
            &[("main;solve", 1, 800 * MS), ("main;MPI_Barrier", 1, 1)],
        ]);
        for ((process, work_ms), running_ms) in profile.processes.iter_mut().zip([400, 800]).zip(running_ms) {
            let conditions = &mut process.conditions;
            (conditions.running_ns, conditions.queued_ns) = (160 * MS, 700 * MS);
            (conditions.work_ns, conditions.running_work_ns) = (work_ms * MS, running_ms * MS);
        }
        found(profile)
    };
    assert_eq!(crowded([30, 150]), ["load-imbalance in solve"]);
    assert_eq!(crowded([140, 150]), [""; 0]);
}

#[test]
fn a_small_imbalance_beside_a_large_even_phase_is_found_where_its_loop_is() {
    let rank = |cells: u64| {
        [
            ("main;solve", 1, 900 * MS),
            ("main;mesh;cell", cells, cells * MS),
            ("main;MPI_Barrier", 1, (130 - cells) * MS),
        ]
    };
    assert_eq!(found(ranks(&[&rank(10), &rank(130)])), ["load-imbalance in mesh"]);
}

#[test]
fn the_main_part_of_an_imbalance_is_reported_with_its_own_times() {
    let rank = |pair: u64, list: u64| {
        let wait = 1400 - pair - list;
        [("main;pair", 1, pair * MS), ("main;list", 1, list * MS), ("main;MPI_Barrier", 1, wait * MS)]
    };
    let mut profile = ranks(&[&rank(1300, 80), &rank(1140, 0)]);
    profile.processes.iter_mut().for_each(|process| process.conditions.queued_ns = 100 * MS);
    let findings = analyse(&[profile], "").unwrap().findings;
    assert!(
        matches!(&findings[..], [it] if it.saving_ns == 80 * MS && it.evidence.starts_with("pair takes 1.30 s")),
        "{findings:?}"
    );
}

#[test]
fn many_small_imbalances_are_put_down_to_the_loop_that_has_them() {
    let rank = |pair: u64, small: u64, other: u64, wait: u64| {
        [
            ("main;command", 1, other * MS),
            ("main;command;run;pair", 1, pair * MS),
            ("main;command;run;pack", 1, small * MS),
            ("main;command;run;list", 1, small * MS),
            ("main;command;run;MPI_Barrier", 1, wait * MS),
        ]
    };
    let profile = ranks(&[&rank(900, 45, 10, 0), &rank(300, 7, 0, 686)]);
    assert_eq!(found(profile), ["load-imbalance in pair", "load-imbalance in run"]);
}

#[test]
fn waits_that_even_totals_do_not_explain_are_unproven_without_a_trace() {
    let rank = [("main;push", 9, 300 * MS), ("main;sort", 9, 300 * MS), ("main;MPI_Barrier", 9, 400 * MS)];
    let findings = analyse(&[ranks(&[&rank, &rank])], "").unwrap().findings;
    assert!(matches!(&findings[..], [it] if it.rule == "wait-at-collective" && !it.proven), "{findings:?}");
}

#[test]
fn a_script_builds_on_an_earlier_finding() {
    let script = "for it in findings { report(it + #{ rule: `mine-${it.rule}`, saving_ns: it.saving_ns + 1 }); }";
    let analysis = analyse(&[counted(&[("cycles", [1500, 1500]), ("instructions", [450, 3000])])], script).unwrap();
    assert_eq!(Vec::from_iter(analysis.findings.iter().map(|it| &*it.rule)), ["mine-low-ipc", "low-ipc"]);
}

#[test]
fn errors_give_the_file_and_line_and_scripts_cannot_get_out_or_run_away() {
    let cases = [
        ("let x = ;", "Unexpected"),
        ("run.no_such_fact", "no_such_fact"),
        ("fn f() { throw \"inner\" }\nf()", "inner"),
        ("report(#{ rule: \"r\", function: 0 })", "saving_ns"),
        ("report(#{ rule: \"r\", function: 99, saving_ns: 1, evidence: \"\", advice: \"\" })", "99 is not"),
        ("import \"other\" as other;", "import"),
        ("eval(\"1\")", "eval"),
        ("sleep(1000)", "cannot sleep"),
        ("loop {}", "steps"),
        ("fn f() { f() } f()", "overflow"),
        ("let text = \"x\"; loop { text += text; }", "too large"),
    ];
    for (script, cause) in cases {
        let error = analyse(&[counted(&[])], &format!("// a comment\n{script}")).unwrap_err().to_string();
        assert!(error.starts_with("mine.rhai:2: ") && error.contains(cause), "{script}: {error}");
    }
}
