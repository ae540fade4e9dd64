//! Patterns that are pasted declarations: `void f(const T &) [with T = int]`.
//!
//! Compilers, Score-P and TAU print a declaration differently from a demangler, so these are compared part by part.

mod declaration;
mod types;

use alloc::string::String;
use alloc::vec::Vec;

pub(crate) use declaration::{Declaration, Groups};
use declaration::{is_word_byte, split_outside_brackets, template_lists};
pub(crate) use types::is_built_in;

use crate::glob::Glob;

/// Stand-ins for a dialect's wildcards, since `*` has its C meaning here.
pub(crate) const ANY_RUN: char = '\u{1}';
pub(crate) const ANY_CHARACTER: char = '\u{2}';
const WILDCARDS: [char; 2] = [ANY_RUN, ANY_CHARACTER];

/// Longer patterns are only globs, which bounds the cost of comparing their types pair by pair.
const MAX_LENGTH: usize = 8192;

/// What a declaration demands of a function beyond its name.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    template_arguments: Option<List>,
    /// The values after `[with`.
    bound_types: Vec<String>,
    parameters: Option<List>,
    is_const: Option<bool>,
    accepts_unknown_parameters: bool,
}

#[derive(Clone, Debug)]
enum List {
    /// Compared as text, ignoring blanks.
    Text(Glob),
    /// Compared as text, ignoring blanks and `const`, whose place depends on the notation.
    TextWithoutConst(Glob),
    Types(Vec<String>),
}

impl Signature {
    /// Reads `text` as a declaration, if it is one. Gives also the glob for the function's stem.
    pub(crate) fn parse(text: &str) -> Option<(Glob, Self)> {
        if text.len() > MAX_LENGTH || !text.contains([' ', '(']) {
            return None;
        }
        let (text, bindings) = split_bindings(text);
        let declaration = Declaration::parse(text);
        if !is_pasted(&declaration) {
            return None;
        }
        let is_source_style = !bindings.is_empty() || is_source_style(&declaration);
        let stem = declaration.stem();
        let template_arguments = join_template_lists(declaration.name);
        // The length of a parameter pack's expansion is unknown.
        let has_pack = bindings.iter().any(|(_, value)| value.starts_with('{'));
        let signature = Self {
            template_arguments: (bindings.is_empty() && !template_arguments.is_empty())
                .then(|| List::new(&template_arguments, is_source_style)),
            bound_types: bindings
                .iter()
                // GCC lists the typedefs that the declaration uses too.
                .filter(|(name, value)| !name.contains("::") && !name.ends_with("_t") && !value.starts_with('{'))
                .map(|&(_, value)| value.into())
                .collect(),
            parameters: (declaration.parameters.filter(|_| !has_pack))
                .map(|list| List::new(&substitute(if list == "void" { "" } else { list }, &bindings), is_source_style)),
            is_const: (declaration.parameters.is_some() && !declaration.qualifiers.contains(WILDCARDS))
                .then(|| declaration.qualifiers.contains("const")),
            accepts_unknown_parameters: declaration.parameters.is_none() || !stem.contains(WILDCARDS),
        };
        Some((wildcard_glob(&stem), signature))
    }

    /// Whether a function whose stem matched is the one declared.
    pub(crate) fn accepts(&self, function: &Declaration<'_>) -> bool {
        let template_arguments = join_template_lists(function.name);
        let parameters_agree = match function.parameters {
            // The symbols of C and Fortran say nothing about parameters.
            None => self.accepts_unknown_parameters,
            Some(actual) => {
                self.parameters.as_ref().is_none_or(|list| list.matches(actual, |written, actual| written == actual))
                    && self.is_const.is_none_or(|is_const| is_const == function.qualifiers.contains("const"))
            }
        };
        parameters_agree
            && (self.template_arguments.as_ref())
                .is_none_or(|list| list.matches(&template_arguments, |written, actual| written <= actual))
            && self.bindings_agree(&template_arguments)
    }

    /// GCC's order and names for the bindings need not be those in the declaration, so any pairing will do.
    fn bindings_agree(&self, template_arguments: &str) -> bool {
        let mut unpaired = split_outside_brackets(template_arguments, ',');
        self.bound_types.iter().all(|bound| {
            let partner = unpaired.iter().position(|actual| types::can_be(bound, actual));
            partner.map(|position| unpaired.remove(position)).is_some()
        })
    }
}

impl List {
    fn new(text: &str, is_source_style: bool) -> Self {
        match (is_source_style, text.contains(WILDCARDS)) {
            (false, _) => Self::Text(wildcard_glob(&text.replace(' ', ""))),
            (true, true) => Self::TextWithoutConst(wildcard_glob(&text.replace("const", "").replace(' ', ""))),
            (true, false) => Self::Types(split_outside_brackets(text, ',').into_iter().map(String::from).collect()),
        }
    }

    fn matches(&self, actual: &str, lengths_agree: fn(usize, usize) -> bool) -> bool {
        match self {
            Self::Text(glob) => glob.matches(&actual.replace(' ', "")),
            Self::TextWithoutConst(glob) => glob.matches(&actual.replace("const", "").replace(' ', "")),
            Self::Types(written) => {
                let actual = split_outside_brackets(actual, ',');
                lengths_agree(written.len(), actual.len())
                    && written.iter().zip(actual).all(|(written, actual)| types::can_be(written, actual))
            }
        }
    }
}

fn wildcard_glob(text: &str) -> Glob {
    Glob::simple(text, ANY_RUN, ANY_CHARACTER)
}

fn join_template_lists(name: &str) -> String {
    template_lists(name).collect::<Vec<_>>().join(",")
}

/// Tells a declaration from a glob that merely holds a blank, such as `*unsigned int*`.
fn is_pasted(declaration: &Declaration<'_>) -> bool {
    let Declaration { return_type, name, parameters, qualifiers } = declaration;
    let first_word = return_type.split([' ', '*', '&']).next().unwrap_or_default();
    let has_return_type = !return_type.contains(WILDCARDS)
        && (is_built_in(first_word) || (!first_word.is_empty() && name.contains("::")));
    let only_qualifiers_follow = qualifiers
        .split([' ', '&', ANY_RUN])
        .all(|word| ["", "const", "volatile", "noexcept", "override", ";", "const;", "C"].contains(&word));
    name.bytes().any(is_word_byte) && only_qualifiers_follow && (parameters.is_some() || has_return_type)
}

/// A name copied from a demangler is exact, and guessing at typedefs would only catch its overloads.
fn is_source_style(declaration: &Declaration<'_>) -> bool {
    let parameters = declaration.parameters.unwrap_or_default();
    // Demanglers print a return type for function templates only.
    (!declaration.return_type.is_empty() && !declaration.name.ends_with('>'))
        || parameters.starts_with("const ")
        || [" &", " *", ", const "].iter().any(|mark| parameters.contains(mark))
}

/// Splits off GCC's `[with T = int; int N = 3]` as pairs of name and value.
fn split_bindings(text: &str) -> (&str, Vec<(&str, &str)>) {
    let Some((declaration, list)) = text.split_once(" [with ") else { return (text, Vec::new()) };
    let bindings =
        split_outside_brackets(list.strip_suffix(']').unwrap_or(list), ';').into_iter().filter_map(|binding| {
            let (name, value) = binding.split_once(" = ")?;
            Some((name.rsplit(' ').next()?, value))
        });
    (declaration, bindings.collect())
}

fn substitute(text: &str, bindings: &[(&str, &str)]) -> String {
    let is_separator = |character: char| !u8::try_from(character).is_ok_and(is_word_byte);
    let mut result = String::new();
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        result.push_str(bindings.iter().find(|&&(name, _)| name == word).map_or(word, |&(_, value)| value));
        result.push_str(&piece[word.len()..]);
    }
    result
}
