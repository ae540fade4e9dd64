//! One pattern of any dialect, compiled to the tests that it stands for.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::glob::Glob;
use crate::signature::{ANY_CHARACTER, ANY_RUN, Signature};
use crate::spellings::{Kinds, Spellings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Include,
    Exclude,
}

impl Action {
    pub(crate) fn from_keyword(word: &str) -> Option<Self> {
        [Self::Include, Self::Exclude].into_iter().find(|action| word.eq_ignore_ascii_case(action.keyword()))
    }

    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Include => "include",
            Self::Exclude => "exclude",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub(crate) action: Action,
    /// Where it was written and what it says, for messages.
    pub(crate) description: String,
    /// The pattern matches when any of these passes.
    pub(crate) tests: Vec<Test>,
}

#[derive(Clone, Debug)]
pub(crate) struct Test {
    pub(crate) glob: Glob,
    kinds: Kinds,
    signature: Option<Box<Signature>>,
}

impl Test {
    pub(crate) fn new(glob: Glob, kinds: Kinds) -> Self {
        Self { glob, kinds, signature: None }
    }

    /// A test on the readable spellings, and on the symbol where that is wanted or evidently meant.
    pub(crate) fn of_names(glob: Glob, always_on_symbol: bool) -> Self {
        let mut kinds = Kinds::READABLE;
        // `std::*` means a namespace, not every template that returns a `std::vector`.
        if glob.prefix().is_none_or(|prefix| prefix.contains(' ')) {
            kinds = kinds.and(Kinds::WITH_RETURN_TYPE);
        }
        let looks_mangled = |literal: &str| literal.starts_with("_Z") || literal.contains("_MOD_");
        if always_on_symbol || glob.exact_text().is_some() || glob.longest_literal().is_some_and(looks_mangled) {
            kinds = kinds.and(Kinds::SYMBOL);
        }
        Self::new(glob, kinds)
    }

    /// The test for `text` read as a declaration whose wildcards are [`ANY_RUN`] and [`ANY_CHARACTER`].
    pub(crate) fn of_declaration(text: &str) -> Option<Self> {
        let (glob, signature) = Signature::parse(text)?;
        Some(Self { glob, kinds: Kinds::STEM, signature: Some(Box::new(signature)) })
    }

    /// The test for a shell pattern read as a declaration, in which a `*` that follows a type is a pointer.
    pub(crate) fn of_shell_declaration(pattern: &str) -> Option<Self> {
        let mut text = String::with_capacity(pattern.len());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            text.push(match character {
                '\\' => characters.next()?,
                '*' if !is_pointer(&text, characters.as_str()) => ANY_RUN,
                '?' => ANY_CHARACTER,
                other => other,
            });
        }
        Self::of_declaration(&text)
    }

    /// The tests for a source file pattern. Without a `/` it sees the file's name; a relative one starts at any folder.
    pub(crate) fn of_source_file(pattern: &str, compile: fn(&str) -> Glob) -> Vec<Self> {
        let kinds = if pattern.contains('/') { Kinds::PATH } else { Kinds::FILE_NAME };
        let mut tests = Vec::from([Self::new(compile(pattern), kinds)]);
        if kinds == Kinds::PATH && !pattern.starts_with(['/', '*']) {
            tests.push(Self::new(compile(&format!("*/{}", pattern.trim_start_matches("./"))), kinds));
        }
        tests
    }

    pub(crate) fn is_about_files(&self) -> bool {
        self.kinds.overlaps(Kinds::PATH.and(Kinds::FILE_NAME))
    }

    pub(crate) fn passes(&self, spellings: &Spellings<'_>) -> bool {
        spellings.list.iter().any(|spelling| self.kinds.overlaps(spelling.kinds) && self.glob.matches(&spelling.text))
            && self.signature.as_ref().is_none_or(|signature| signature.accepts(&spellings.declaration))
    }
}

/// Whether a `*` between these two texts is C's and not a wildcard.
fn is_pointer(before: &str, after: &str) -> bool {
    let follows_type = before.trim_end().ends_with(|last: char| last.is_alphanumeric() || "_>*".contains(last));
    let ends_type = after.starts_with([',', ')', '>', ';', ']', '*', '&', ' ', '\\']);
    let clings_to_name = before.ends_with(' ') && after.starts_with(|next: char| next.is_alphabetic() || next == '_');
    (follows_type && (ends_type || clings_to_name))
        || (before.ends_with("operator") && after.starts_with(['(', '=']))
        || (before.ends_with('(') && after.starts_with(")("))
}
