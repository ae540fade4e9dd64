//! Decides whether a type as written in source can be the type that a demangler printed.
//!
//! Source leaves out namespaces and default template arguments, and uses typedefs, which no symbol records.

use alloc::string::String;
use alloc::vec::Vec;

use super::declaration::{split_outside_brackets, template_lists, without_template_arguments};

/// Template arguments nested deeper than this are taken to agree, which bounds the recursion.
const MAX_DEPTH: usize = 4;

pub(crate) fn is_built_in(word: &str) -> bool {
    ["void", "bool", "char", "wchar_t", "short", "int", "long", "signed", "unsigned", "float", "double"].contains(&word)
}

/// A type reduced to what both notations agree on.
struct Outline<'a> {
    /// The unqualified name, or the sorted words of a built-in type.
    name: String,
    is_built_in: bool,
    /// Its `*`, `&` and `(`, in order.
    declarators: String,
    is_const: bool,
    arguments: Option<&'a str>,
}

impl<'a> Outline<'a> {
    fn new(text: &'a str) -> Self {
        let bare = without_template_arguments(text).replace("(anonymous namespace)", "");
        // A function type counts as its result and a mark; its own parameters are not compared.
        let head = bare.split_inclusive('(').next().unwrap_or_default();
        let mut words: Vec<&str> = head.split([' ', '*', '&', '(']).filter(|word| !word.is_empty()).collect();
        let is_const = words.contains(&"const");
        words.retain(|word| !["const", "volatile", "struct", "class", "enum", "typename"].contains(word));
        let is_built_in = words.first().is_some_and(|word| is_built_in(word));
        let name = if is_built_in {
            words.retain(|&word| self::is_built_in(word) && word != "int");
            words.sort_unstable();
            words.join(" ")
        } else {
            let name = words.first().and_then(|word| word.rsplit("::").next()).unwrap_or_default();
            // Demanglers give a number its type's suffix: `3ul`.
            let is_number = name.starts_with(|first: char| first.is_ascii_digit() || first == '-');
            if is_number { name.trim_end_matches(['u', 'l']) } else { name }.into()
        };
        let arguments =
            template_lists(text).last().filter(|_| !text.rsplit('>').next().is_some_and(|end| end.contains("::")));
        Self { name, is_built_in, declarators: head.matches(['*', '&', '(']).collect(), is_const, arguments }
    }

    /// Whether the name is of a kind that by custom stands for some other type.
    fn is_surely_an_alias(&self) -> bool {
        let lower_case = self.name.to_ascii_lowercase();
        self.name.starts_with("MPI_")
            || (self.name != lower_case && self.name == self.name.to_ascii_uppercase())
            || ["_t", "type", "real", "float", "scalar", "index"].iter().any(|end| lower_case.ends_with(end))
    }
}

pub(super) fn can_be(written: &str, actual: &str) -> bool {
    can_be_at_depth(written, actual, 0)
}

fn can_be_at_depth(written: &str, actual: &str, depth: usize) -> bool {
    if depth == MAX_DEPTH {
        return true;
    }
    let (written, actual) = (Outline::new(written), Outline::new(actual));
    // `const` on a parameter passed by value is not part of the symbol.
    let same_shape = written.declarators == actual.declarators
        && (written.is_const == actual.is_const || written.declarators.is_empty());
    if written.name == actual.name {
        let [ours, theirs] = [&written, &actual].map(|side| split_outside_brackets(side.arguments.unwrap_or(""), ','));
        return same_shape && ours.iter().zip(theirs).all(|(ours, theirs)| can_be_at_depth(ours, theirs, depth + 1));
    }
    if written.is_built_in || written.arguments.is_some() || written.name.parse::<i128>().is_ok() {
        return false;
    }
    if written.is_surely_an_alias() {
        return actual.declarators.ends_with(written.declarators.as_str());
    }
    // Any other name may abbreviate a template, as `string` does, or a number or handle that is passed by value.
    (same_shape && actual.arguments.is_some())
        || (written.declarators.is_empty()
            && (actual.is_built_in || actual.declarators.ends_with(['*', '(']))
            && !actual.declarators.ends_with('&'))
}
