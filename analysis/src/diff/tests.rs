use instr_profile::Profile;
use instr_profile::sketch::Line;

use super::*;

/// Names that start with `0x` become those of stripped functions.
fn sketch(lines: &[Line]) -> Profile {
    let mut profile = Profile::sketch(lines);
    for function in &mut profile.functions {
        if let Some(address) = function.name.strip_prefix("0x") {
            (function.symbol, function.address) = (None, u64::from_str_radix(address, 16).ok());
        }
    }
    profile
}

fn with_diff(before: &[Line], after: &[Line], check: impl FnOnce(Diff)) {
    check(Diff::new([&Totals::of(&sketch(before)), &Totals::of(&sketch(after))]));
}

fn self_growths<'a>(diff: &Diff<'a>) -> Vec<(&'a str, Option<&'a str>, i128)> {
    diff.functions.iter().map(|entry| (entry.name, entry.was, entry.change.growth(|cost| cost.self_ns))).collect()
}

#[test]
fn names_match_whatever_their_addresses_and_clone_suffixes() {
    let before = [("main;gone", 1, 5), ("main;f.isra.0", 2, 10)];
    let after = [("main;f", 2, 1), ("main;f;f.part.0", 1, 29), ("main;new", 1, 7)];
    with_diff(&before, &after, |diff| {
        assert_eq!(self_growths(&diff), [("main", None, 0), ("gone", None, -5), ("f", None, 20), ("new", None, 7)]);
        let expected = Some(Cost { calls: 2, inclusive_ns: 30, self_ns: 30, estimated: false });
        assert_eq!((diff.functions[2].change.after, diff.paths[2].change.after), (expected, expected));
        assert_eq!((diff.paths.len(), diff.paths[1].change.after, diff.paths[3].change.before), (4, None, None));
    });
}

#[test]
fn stripped_functions_of_another_build_match_by_their_place_not_their_address() {
    let before = [("main;0x10", 3, 10), ("main;0x20", 7, 20), ("main;0x20;0x30", 9, 30)];
    let after = [("main;0x20", 3, 11), ("main;0x38", 7, 22), ("main;0x38;0x48", 10, 33)];
    with_diff(&before, &after, |diff| {
        let expected = [("0x20", Some("0x10"), 1), ("0x38", Some("0x20"), 2), ("0x48", Some("0x30"), 3)];
        assert_eq!(self_growths(&diff)[1..], expected);
    });
}

#[test]
fn look_alikes_match_only_within_one_build() {
    let before = [("main;0x10", 1, 10), ("main;0x20", 1, 20)];
    with_diff(&before, &[("main;0x20", 1, 22), ("main;0x10", 1, 11)], |diff| {
        assert_eq!(self_growths(&diff)[1..], [("0x10", None, 1), ("0x20", None, 2)]);
    });
    with_diff(&before, &[("main;0x20", 1, 11), ("main;0x30", 1, 22)], |diff| assert_eq!(diff.functions.len(), 5));
}

#[test]
fn a_regression_passes_both_the_threshold_and_the_floor() {
    let before = [("main;big", 1, 1000), ("main;small", 1, 100), ("main;tiny", 1, 1), ("main;big;inlined", 1, 500)];
    let after = [("main;big", 1, 1500), ("main;small", 1, 150), ("main;tiny", 1, 9)];
    with_diff(&before, &after, |diff| {
        let names = |threshold| diff.regressions(threshold, 0.01).iter().map(|it| it.function).collect::<Vec<_>>();
        assert_eq!(names(0.5), []);
        assert_eq!(names(0.1), [Some("small")]);
        assert_eq!(names(0.02), [None, Some("small"), Some("main")]);
    });
}
