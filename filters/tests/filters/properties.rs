use std::ffi::CString;
use std::time::{Duration, Instant};

use instr_filters::{Candidate, Filter, Name, escape, glob_matches};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{check, load};

fn joined(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 1..most).prop_map(|pieces| pieces.concat())
}

fn measures_name(filter: &Filter, readable: &str) -> bool {
    filter.matcher().measures(&Candidate { names: &[Name { symbol: "", readable }], file: Some(readable) })
}

const GLOB_PIECES: &[&str] =
    &["a", "b", "ab", "*", "*", "?", "\\", "\\*", "]", "[ab]", "[!a]", "[^b]", "[]a]", "[a-c]", "[a-]", "[[:digit:]b]"];
const AWKWARD_PIECES: &[&str] = &[
    "a", "é", " ", " ", "*", "?", "#", "\\", "\"", "'", "(", ")", "<", ">", "[", "]", "{", "}", "::", ",", "&", ".",
    "/", "-", "operator", "const", "void", " [with ", " = ", ";", "file:", "@",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn globs_agree_with_fnmatch(pattern in joined(GLOB_PIECES, 6), text in "[ab]{0,4}[abc1*\\]\\[-]?") {
        let [c_pattern, c_text] = [&pattern, &text].map(|text| CString::new(text.as_str()).unwrap());
        // SAFETY: both strings end in NUL and outlive the call.
        let expected = unsafe { libc::fnmatch(c_pattern.as_ptr(), c_text.as_ptr(), 0) } == 0;
        prop_assert_eq!(glob_matches(&pattern, &text), expected);
    }

    #[test]
    fn the_index_finds_what_trying_every_pattern_finds(
        patterns in vec("\\*?(a|b|aaaaaaab){1,4}[*?]?[ab]{0,2}", 1..8),
        name in "(a|b|aaaaaaab){1,6}",
    ) {
        let filter = load(&patterns.iter().map(|pattern| format!("exclude {pattern}\n")).collect::<String>());
        prop_assert_eq!(measures_name(&filter, &name), !patterns.iter().any(|pattern| glob_matches(pattern, &name)));
    }

    #[test]
    fn an_escaped_name_matches_itself_from_a_file(name in joined(AWKWARD_PIECES, 10)) {
        prop_assert!(glob_matches(&escape(&name), &name));
        let filter = load(&format!("exclude {}\n", escape(&name)));
        prop_assert!(!measures_name(&filter, &name));
    }

    #[test]
    fn any_line_is_refused_by_number_or_leaves_later_rules_working(
        line in joined(AWKWARD_PIECES, 14),
        name in joined(AWKWARD_PIECES, 14),
    ) {
        let files = [
            format!("\nexclude {line}\nexclude *"),
            format!("SCOREP_REGION_NAMES_BEGIN EXCLUDE\n{line}\n*"),
            format!("BEGIN_EXCLUDE_LIST\n{line}\n\"#\""),
        ];
        for text in files {
            let mut filter = Filter::default();
            match filter.add_file("f", text.as_bytes()) {
                Ok(()) => prop_assert!(!measures_name(&filter, &name) && !measures_name(&filter, &line)),
                Err(error) => prop_assert!(error.to_string().starts_with("f:2: ")),
            }
        }
    }
}

#[test]
fn many_wildcards_do_not_take_exponential_time() {
    check(&load(&format!("exclude {}b?", "*a".repeat(200))), &[&"a".repeat(5000)], &[]);
}

#[test]
fn ten_thousand_patterns_are_quick_on_fifty_thousand_long_names() {
    let class =
        |n: usize| format!("app::detail::Solver{}<std::vector<double, std::allocator<double> >, {}>", n / 50, n % 3);
    let vector = "std::vector<std::complex<double>, std::allocator<std::complex<double> > >";
    let readable = |n: usize| format!("{}::step{n}({vector} const&, {vector}&) const", class(n));
    let pattern = |n: usize| match n % 3 {
        0 => escape(&readable(n)),
        1 => format!("{}::step{n}(*", class(n)),
        _ => format!("*::step{n}(*"),
    };
    let text: String = (0..50_000).step_by(5).map(|n| format!("exclude {}\n", pattern(n))).collect();
    let symbol = |n| format!("_ZNK3app6detail6SolverISt6vectorIdSaIdEEE9step{n}ERKS2_ISt7complexIdESaIS7_EERS9_");
    let names: Vec<_> = (0..50_000).map(|n| (symbol(n), readable(n))).collect();

    let start = Instant::now();
    let filter = load(&text);
    let matcher = filter.matcher();
    for (n, (symbol, readable)) in names.iter().enumerate() {
        assert_eq!(matcher.measures(&Candidate { names: &[Name { symbol, readable }], file: None }), n % 5 != 0);
    }
    // Room for a debug build on a busy machine; trying every pattern on every name takes minutes.
    assert!(start.elapsed() < Duration::from_secs(30));
}
