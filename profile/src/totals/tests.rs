use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::sketch::Line;

fn two_ranks() -> Profile {
    Profile::default()
        .with_rank(&[&[("main", 1, 10), ("main;a", 2, 20)], &[("worker", 1, 5), ("worker;a", 3, 30)]])
        .with_rank(&[&[("main", 1, 100), ("main;b", 1, 7), ("main;a", 4, 40)]])
}

#[test]
fn equal_functions_and_equal_paths_are_summed() {
    let profile = two_ranks();
    let totals = Totals::of(&profile);
    let a = totals.functions[1].cost;
    assert_eq!((a.calls, a.self_ns, totals.time_ns), (9, 90, 212));
    let tree: Vec<_> = totals.call_tree().iter().map(|path| (path.parent, path.cost.inclusive_ns)).collect();
    assert_eq!(tree, [(None, 177), (Some(0), 60), (None, 35), (Some(2), 30), (Some(0), 7)]);
}

#[test]
fn a_scope_selects_by_rank_process_and_thread() {
    let profile = two_ranks();
    let time_ns = |rank, pid, thread| Totals::within(&profile, Scope { pid, rank, thread }).unwrap().time_ns;
    assert_eq!(time_ns(Some(1), None, None), 147);
    assert_eq!(time_ns(None, Some(100), None), 65);
    assert_eq!(time_ns(None, None, Some(0)), 177);
    assert_eq!(time_ns(Some(0), None, Some(1)), 35);
    assert_eq!(time_ns(None, None, Some(1001)), 35);
}

#[test]
fn an_empty_scope_says_what_there_is() {
    let profile = two_ranks();
    let error = |rank, pid, thread| Totals::within(&profile, Scope { pid, rank, thread }).unwrap_err().to_string();
    assert_eq!(error(Some(2), None, None), "this run has no rank 2; it has 0-1");
    assert_eq!(error(None, Some(7), None), "this run has no process 7; it has 100-101");
    assert_eq!(error(None, None, Some(2)), "this run has no thread 2; it has 0-1");
}

#[test]
fn long_lists_of_numbers_are_cut_short() {
    assert_eq!(list_numbers(&[]), "none");
    assert_eq!(list_numbers(&[0, 1, 2, 7]), "0-2, 7");
    assert_eq!(list_numbers(&(0..20).step_by(2).collect::<Vec<_>>()), "0, 2, 4, 6, 8, 10, 12, 14 and 2 more");
}

#[test]
fn a_waiting_thread_does_not_dilute_the_slowdown() {
    let worker: &[Line] = &[("work", 5, 1000)];
    for threads in [&[worker][..], &[worker, worker], &[&[("wait", 0, 1100)], worker]] {
        let profile = Profile::default().with_rank(threads);
        let totals = Totals::of(&profile);
        assert!((0.09..=0.1).contains(&totals.slowdown()), "{}", totals.slowdown());
        assert_eq!(totals.slowdown_without(|_| true), 0.0);
    }
}

#[test]
fn sampling_costs_until_a_filter_makes_it_needless() {
    let lines = [("main", 1, 800_000_000), ("main;hot", 9_000_000, 100_000_000), ("main;warm", 900_000, 100_000_000)];
    let mut profile = Profile::sketch(&lines);
    profile.processes[0].threads[0].placement = crate::Placement::Sampled;
    let [hot, warm] = ["hot", "warm"].map(|name| profile.sketch_function(name));
    let totals = Totals::of(&profile);
    assert!((0.035..0.045).contains(&totals.slowdown_without(|id| id == hot)));
    assert!(totals.slowdown_without(|id| id == hot || id == warm) < 0.0001);
}

#[test]
fn a_trace_has_dearer_calls_and_half_the_budget() {
    let lines = [("main", 1, 800_000_000), ("main;hot", 9_000_000, 100_000_000), ("main;warm", 90_000, 100_000_000)];
    let mut plain = Profile::sketch(&lines);
    plain.processes[0].threads[0].placement = crate::Placement::Sampled;
    let (hot, traced) = (plain.sketch_function("hot"), plain.clone().with_timeline(0, 0, &[]));
    let predicted = [plain, traced].map(|profile| Totals::of(&profile).slowdown_without(|id| id == hot));
    // Without a trace every call is timed. With one: 0.18% as recorded, 0.25% for the throttle, and 1.5% for samples.
    assert_eq!(predicted.map(|slowdown| format!("{:.2}%", slowdown * 100.0)), ["0.18%", "1.93%"]);
}

#[test]
fn a_tree_of_any_depth_merges() {
    const DEPTH: usize = 500_000;
    let mut profile = Profile::sketch(&[("main", 1, 1)]);
    let path = profile.processes[0].threads[0].paths[0].clone();
    profile.processes[0].threads[0].paths.extend((0..DEPTH).map(|at| CallPath { parent: Some(at), ..path.clone() }));
    profile.processes.push(profile.processes[0].clone());
    let tree = Totals::of(&profile).call_tree();
    assert_eq!((tree.len(), tree[DEPTH].cost.calls), (DEPTH + 1, 2));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn threads_sum_to_what_one_thread_doing_it_all_would_record(
        threads in prop::collection::vec(prop::collection::vec(("[ab](;[cd](;[ef])?)?", 0..9u64, 0..99u64), 0..8), 1..5)
    ) {
        let threads = threads.iter().map(|lines| lines.iter().map(|(path, calls, ns)| (&path[..], *calls, *ns)));
        let threads: Vec<Vec<Line>> = threads.map(Iterator::collect).collect();
        let apart = threads.iter().fold(Profile::default(), |profile, lines| profile.with_rank(&[lines]));
        let together = Profile::sketch(&threads.concat());
        let (totals, expected) = (Totals::of(&apart), &together.processes[0].threads[0]);
        prop_assert_eq!(format!("{:?}", totals.call_tree()), format!("{:?}", expected.paths));
        prop_assert_eq!(format!("{:?}", totals.functions), format!("{:?}", expected.functions));
        prop_assert_eq!(totals.time_ns, expected.time_ns);
    }
}
