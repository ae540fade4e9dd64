use instr_profile::Profile;
use instr_profile::sketch::Line;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MS: u64 = 1_000_000;

/// 100 ms, in which each 50,000 calls cost 1%.
fn profile(lines: &[Line]) -> Profile {
    let main = ("main", 1, 100 * MS - lines.iter().map(|line| line.2).sum::<u64>());
    Profile::sketch(&[&[main], lines].concat())
}

fn rules(profile: &Profile, budget: f64) -> Vec<String> {
    Score::new(&Totals::of(profile), budget).rules
}

#[test]
fn the_costliest_go_first_and_no_more_than_the_budget_needs() {
    let profile = profile(&[("main;b", 150_000, MS), ("main;a", 500_000, MS), ("main;c", 50_000, MS)]);
    let score = Score::new(&Totals::of(&profile), 0.02);
    assert_eq!(score.rules, ["exclude a", "exclude b"]);
    assert!((score.slowdown - 0.14).abs() < 1e-4 && (score.filtered_slowdown - 0.01).abs() < 1e-4, "{score:?}");
    assert_eq!((score.functions[0].function.name.as_str(), score.excluded()), ("a", 2));
    assert_eq!(rules(&profile, 0.2), [""; 0]);
}

#[test]
fn a_short_function_goes_before_a_long_one_of_like_cost() {
    let profile = profile(&[("main;long", 12_000, 90 * MS), ("main;short", 10_000, MS), ("main;rare", 5, 5)]);
    assert_eq!(rules(&profile, 0.003), ["exclude short"]);
    assert_eq!(rules(&profile, 0.001), ["exclude short", "exclude long"]);
}

#[test]
fn paths_to_communication_stay_even_over_budget() {
    let mut profile = profile(&[
        ("main;step;halo", 500_000, MS),
        ("main;step;halo;mpi_send_", 100_000, MS),
        ("main;step;mpi_helper", 500_000, MS),
        ("main;rare", 10, 10),
    ]);
    let send = profile.sketch_function("mpi_send_");
    profile.functions[send.0].address = None;
    let score = Score::new(&Totals::of(&profile), 0.02);
    assert_eq!(score.rules, ["exclude mpi_helper"]);
    assert!(!score.meets_budget());
    let essential = score.functions.iter().filter(|scored| scored.advice == Advice::Essential);
    let names: Vec<_> = essential.map(|scored| &scored.function.name[..]).collect();
    assert_eq!(names, ["halo", "mpi_send_", "main", "step"]);
}

#[test]
fn a_namesake_of_an_essential_function_stays() {
    let mut profile = profile(&[("main;pack;MPI_Send", 1, MS), ("main;other", 500_000, MS)]);
    let other = profile.sketch_function("other");
    profile.functions[other.0].symbol = Some("pack".into());
    assert_eq!(rules(&profile, 0.02), [""; 0]);
}

#[test]
fn a_function_that_a_pattern_catches_by_accident_is_included_again() {
    let profile = profile(&[("main;f", 500_000, MS), ("main;f._omp_fn.0", 1, 50 * MS)]);
    assert_eq!(rules(&profile, 0.02), ["exclude f", "include f._omp_fn.0"]);
}

#[test]
fn patterns_are_escaped_symbols_or_else_names() {
    let mut profile = profile(&[("main;f(int)", 900_000, MS), ("main;lib[1].so+0x40", 500_000, MS)]);
    profile.functions[1].symbol = Some("_Z1fi".into());
    profile.functions[2].symbol = None;
    assert_eq!(rules(&profile, 0.02), ["exclude _Z1fi", "exclude lib\\[1].so+0x40"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_file_selects_what_the_score_says_and_meets_the_budget(
        calls in prop::collection::vec(("main;[a-c][a-c*#\\[ \"]{0,3}", 1..500_000u64), 1..12),
        budget in 0.001..0.2f64,
    ) {
        let profile = profile(&calls.iter().map(|(path, calls)| (&path[..], *calls, MS)).collect::<Vec<_>>());
        let score = Score::new(&Totals::of(&profile), budget);
        prop_assert!(score.meets_budget());
        let mut from_file = Rules::default();
        from_file.filter.add_file("score.filter", score.rules.join("\n").as_bytes()).unwrap();
        for scored in &score.functions {
            let measured = from_file.verdicts(std::slice::from_ref(scored.function));
            prop_assert_eq!(measured, [scored.advice != Advice::Exclude], "{}", scored.function.name);
        }
    }
}
