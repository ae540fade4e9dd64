use instr_filters::Filter;

use crate::{check, load, refusal};

fn section(name: &str, entries: &str) -> String {
    format!("BEGIN_{name}\n{entries}\nEND_{name}\n")
}

fn excluding(entries: &str) -> Filter {
    load(&section("EXCLUDE_LIST", entries))
}

#[test]
fn exclusion_wins_in_any_order() {
    check(&load(&(section("EXCLUDE_LIST", "ab") + &section("INCLUDE_LIST", "a#"))), &["a", "abc"], &["ab", "z"]);
}

#[test]
fn hash_is_the_wildcard_and_star_a_pointer() {
    check(
        &excluding("f(int*)\n\"#SWEEP#\"\ng?\n# h"),
        &["_Z=>f(int, int)", "h", "g"],
        &["_Z=>f(int*)", "x_sweep_", "g1"],
    );
    check(&excluding("V::#"), &[], &["_Z=>V::operator/(int)"]);
}

#[test]
fn names_from_source_instrumentation_match() {
    let filter =
        excluding("int step(int *, char **) C\nMPI_Send()\ndouble &M::get#\nvoid #\nvoid io(#) C [{a.c} {1,1}-{2,1}]");
    check(&filter, &["other", "_Z=>M::set(int)"], &["step", "MPI_Send", "_Z=>M::get(int)", "io"]);
}

#[test]
fn file_lists_see_the_file_name_and_pass_unknown_files() {
    let filter = load(&(section("FILE_INCLUDE_LIST", "m*.c\nlib/a.c") + &section("FILE_EXCLUDE_LIST", "m2.c")));
    check(&filter, &["f", "f in /x/m1.c", "f in /x/lib/a.c"], &["f in /x/m2.c", "f in /m/a.c"]);
}

#[test]
fn parts_without_effect_are_noted() {
    let filter = load(&(section("INCLUDE_LIST", "#a#") + &section("INSTRUMENT_SECTION", "loops routine=\"#\"") + "b"));
    assert!(filter.is_empty());
    let places: Vec<_> = filter.notes().iter().map(|note| &note[..4]).collect();
    assert_eq!(places, ["f:2:", "f:2:", "f:5:", "f:7:"]);
}

#[test]
fn mistakes_name_their_line() {
    assert!(refusal("BEGIN_EXCLUDE_LIST\na\nEND_INCLUDE_LIST").starts_with("f:3: found END_INCLUDE_LIST"));
    assert!(refusal("BEGIN_EXCLUDE\na\nEND_EXCLUDE_LIST").starts_with("f:1: `BEGIN_EXCLUDE` is not a TAU keyword"));
    assert!(refusal(&section("EXCLUDE_LIST", "\"#a")).starts_with("f:2: the quote is not closed"));
}
