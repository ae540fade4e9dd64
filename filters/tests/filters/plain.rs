use instr_filters::{Candidate, Filter, Name};

use crate::{check, excluding, load, measures, refusal};

#[test]
fn last_match_wins_and_a_leading_include_measures_nothing_else() {
    check(&load("exclude a*\ninclude ab # but this\n"), &["ab", "z"], &["a", "abc"]);
    check(&load("# first\nINCLUDE 'a*'\nexclude \"ab\"\n"), &["a", "abc"], &["ab", "z"]);
}

#[test]
fn flags_and_files_apply_in_order() {
    let mut filter = load("BEGIN_EXCLUDE_LIST\na#\nEND_EXCLUDE_LIST\n");
    filter.include("ab");
    check(&filter, &["ab", "z"], &["a"]);

    let mut filter = Filter::default();
    filter.include("a*");
    filter.add_file("f", b"SCOREP_REGION_NAMES_BEGIN EXCLUDE ab INCLUDE z").unwrap();
    check(&filter, &["a"], &["ab", "z"]);
}

#[test]
fn every_spelling_of_a_name_matches() {
    let cases: [(&str, &[&str]); 10] = [
        ("_ZNK2ns1fEi=>ns::f(int) const", &["_ZNK2ns1fEi", "ns::f", "ns::f(int) const", "*::f(*", "ns::?"]),
        ("_Z=>void V<int>::put<2>(int)", &["V::put", "V<int>::put<2>", "V<int>::put<2>(int)", "V<*", "void V*"]),
        ("_Z1fv.isra.0=>f[abi:cxx11]() [clone .isra.0]", &["f", "f()", "_Z1fv", "f[abi:cxx11]()", "*.isra.*"]),
        ("_Z=>bool operator< <int>(A<int>, A<int>)", &["operator<"]),
        ("_Z=>f(int)::{lambda()#1}::operator()() const", &["f(int)::{lambda()#1}::operator()"]),
        ("_Z=>(anonymous namespace)::A::operator new(unsigned long)", &["*::A::operator new"]),
        ("__grid_MOD_fill=>grid::fill", &["grid::fill", "GRID::FILL", "grid.fill_", "__grid_MOD_*"]),
        ("grid_mp_fill_", &["grid::fill", "grid.fill_"]),
        ("add_.constprop.0.cold", &["add", "ADD", "add_"]),
        ("=>libx.so+0x1234", &["libx.so+0x1234", "libx.so+*"]),
    ];
    for (function, patterns) in cases {
        for pattern in patterns {
            assert!(!measures(&load(&format!("exclude {pattern}")), function), "{pattern} on {function}");
        }
    }
}

#[test]
fn near_misses_do_not_match() {
    check(&excluding("std::*"), &["_Z=>std::vector<int> mine<int>(int)"], &["_Z=>void std::sort<int*>(int*, int*)"]);
    check(&excluding("*unsigned int*"), &["integrate"], &["_Z=>f(unsigned int)"]);
    check(&excluding("*(int)"), &["plain_c"], &["_Z=>f(int)"]);
    check(&excluding("f"), &["F", "ff", "_Z=>ns::f()"], &["f"]);
    check(&excluding("f(Color)"), &["_Z=>f(int)", "_Z=>f(Color) const"], &["_Z=>f(Color)"]);
}

#[test]
fn only_patterns_that_look_like_files_see_files() {
    let function = "f in /home/test/build/../src//util.c";
    for pattern in ["util.c", "*.[ch]", "src/*", "./src/util.c", "/home/test/src/util.c", "file:ut*"] {
        assert!(excluding(pattern).needs_source_files(), "{pattern}");
        check(&excluding(pattern), &["f", "f in /other/myutil.cpp"], &[function]);
    }
    for pattern in ["*test*", "file::open", "V::operator/", "f.*"] {
        assert!(!excluding(pattern).needs_source_files(), "{pattern}");
        assert!(measures(&excluding(pattern), function), "{pattern}");
    }
}

#[test]
fn any_alias_matches_and_unused_patterns_are_listed() {
    let mut filter = load("exclude _ZN1AC2Ev\n\nexclude typo\n");
    filter.include("other");
    let names = ["_ZN1AC1Ev", "_ZN1AC2Ev"].map(|symbol| Name { symbol, readable: "A::A()" });
    let matcher = filter.matcher();
    assert!(!matcher.measures(&Candidate { names: &names, file: None }));
    assert_eq!(matcher.unmatched(), ["f:3: exclude 'typo'", "--include 'other'"]);
}

#[test]
fn every_dialect_survives_other_encodings_and_line_ends() {
    let dialects =
        ["exclude a\n", "SCOREP_REGION_NAMES_BEGIN\nEXCLUDE a\n", "BEGIN_EXCLUDE_LIST\na\nEND_EXCLUDE_LIST\n"];
    for text in dialects {
        let marked = format!("\u{feff}{text}");
        let variants = [
            text.replace('\n', " \t\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace(' ', "\u{a0}").to_lowercase().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            [b"# J\xfclich\n", text.as_bytes()].concat(),
            marked.into_bytes(),
        ];
        for bytes in variants {
            let mut filter = Filter::default();
            filter.add_file("f", &bytes).unwrap();
            check(&filter, &["b"], &["a"]);
        }
    }
}

#[test]
fn mistakes_name_their_line() {
    assert!(refusal("exclude a\r\nexlude b\r\n").starts_with("f:2: `exlude` is not a rule"));
    assert!(refusal("exclude # later").starts_with("f:1: the rule has no pattern"));
    assert!(refusal("exclude a* b*").starts_with("f:1: a line holds one pattern"));
    assert!(refusal("exclude a \\\n b").starts_with("f:1: the line ends in a backslash"));
    assert!(refusal("\x7fELF\x02\0\0").starts_with("f: this is not a text file"));
    assert!(refusal(&"#".repeat((16 << 20) + 1)).contains("at most 16 MiB"));
    assert_eq!(load("# nothing\n").notes(), ["f: the file holds no patterns, so it filters nothing"]);
}
