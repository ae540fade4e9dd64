use instr_filters::Filter;

use crate::{check, load, refusal};

fn regions(rules: &str) -> Filter {
    load(&format!("SCOREP_REGION_NAMES_BEGIN\n{rules}\nSCOREP_REGION_NAMES_END"))
}

#[test]
fn rules_own_the_words_after_them() {
    check(&regions("EXCLUDE * INCLUDE a\n b#c\n d\\#e \\ f include"), &["a", "b", "d#e", "include"], &["c", "d", "f"]);
    check(&regions("EXCLUDE a b(int) c*"), &["z"], &["a", "_Z=>b(int)", "cc"]);
}

#[test]
fn include_alone_filters_nothing_and_says_so() {
    let filter = regions("INCLUDE a");
    check(&filter, &["a", "b"], &[]);
    assert!(filter.notes()[0].contains("EXCLUDE *"));
}

#[test]
fn mangled_lasts_until_the_next_rule() {
    let filter = regions("EXCLUDE MANGLED _Z1fi g main\nEXCLUDE h _*");
    check(&filter, &["_Z1gi=>g(int)"], &["_Z1fi=>f(int)", "_Z1hi=>h(int)", "main", "_init"]);
}

#[test]
fn an_excluded_file_cannot_be_rescued_and_an_unknown_one_passes() {
    let filter = load(
        "SCOREP_REGION_NAMES_BEGIN INCLUDE f SCOREP_REGION_NAMES_END
         SCOREP_FILE_NAMES_BEGIN EXCLUDE * INCLUDE */keep/* main.c SCOREP_FILE_NAMES_END",
    );
    check(&filter, &["f", "f in /a/keep/b.c", "f in keep/b.c", "f in /a/main.c"], &["f in /a/keep/../b.c"]);
}

#[test]
fn pasted_declarations_stay_whole() {
    let filter = regions(
        "EXCLUDE
         void fill(double*, int*)
         long unsigned int n::size()
         Node* n::next(const Node&, int) const
         T n::Box<T>::get(int*) const [with T = long int]
         *helper*",
    );
    let others = ["_Z=>main(int, char**)", "T", "int", "const", "Nodes", "_Z=>fill(double, int, int)"];
    check(&filter, &others, &["_Z=>fill(double*, int*)", "fill", "_Z=>n::size()", "a_helper"]);
    check(&filter, &["_Z=>n::Box<int>::get(int*) const"], &["_Z=>n::Box<long>::get(int*) const"]);
    check(&filter, &[], &["_Z=>n::next(n::Node const&, int) const"]);
    assert_eq!(filter.matcher().unmatched().len(), 5);
}

#[test]
fn openmp_regions_are_skipped_with_one_note() {
    let filter = regions("EXCLUDE\n!$omp parallel @a.f:2\n!$omp do @a.f:3 add");
    check(&filter, &["parallel"], &["add_"]);
    assert_eq!(filter.notes().len(), 1);
}

#[test]
fn mistakes_name_their_line() {
    assert!(refusal("EXCLUDE a\nSCOREP_REGION_NAMES_END").starts_with("f:1: `EXCLUDE` is outside any block"));
    assert!(refusal("SCOREP_REGION_NAMES_BEGIN\nEXLUDE a").starts_with("f:2: `EXLUDE` belongs to no rule"));
    assert!(refusal("SCOREP_FILE_NAMES_BEGIN\nSCOREP_REGION_NAMES_END").ends_with("with SCOREP_FILE_NAMES_END"));
    assert!(refusal("SCOREP_FILE_NAMES_BEGIN\nEXCLUDE MANGLED a").starts_with("f:2: MANGLED"));
}
