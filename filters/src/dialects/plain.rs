//! Plain files, with one `include PATTERN` or `exclude PATTERN` to a line, and the flags of the same names.

use alloc::string::String;
use alloc::vec::Vec;

use super::{Line, Parsed};
use crate::error::{Cause, Error};
use crate::filter::ListKind;
use crate::glob::Glob;
use crate::pattern::{Action, Test};
use crate::signature::is_built_in;
use crate::text::{unescaped, without_comment, without_quotes};

const SOURCE_EXTENSIONS: [&str; 23] = [
    "c", "cc", "cpp", "cxx", "c++", "cu", "h", "hh", "hpp", "hxx", "inl", "tcc", "f", "for", "ftn", "f77", "f90",
    "f95", "f03", "f08", "fpp", "rs", "s",
];

/// A pattern for a plain file or a flag in which every character of `text` stands for itself.
pub fn escape(text: &str) -> String {
    // Blanks can stay readable where they cannot be taken for the gap between two patterns.
    let keeps_blanks = text.contains('(') && text.trim() == text;
    let mut pattern = String::with_capacity(text.len());
    for character in text.chars() {
        if "\\*?[#\"'".contains(character) || (character == ' ' && !keeps_blanks) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    if explicit_source_file(&pattern).is_some() {
        pattern.insert(0, '\\');
    }
    pattern
}

pub(super) fn parse<'a>(lines: impl Iterator<Item = Line<'a>>) -> Result<Parsed, Error> {
    let mut patterns = Vec::new();
    for line in lines {
        if let Some((action, pattern)) = parse_rule(line.text).map_err(|cause| line.error(cause))? {
            line.add_pattern(&mut patterns, action, pattern, tests(pattern)).map_err(|cause| line.error(cause))?;
        }
    }
    Ok(Parsed { lists: Vec::from([(ListKind::Overriding, patterns)]), notes: Vec::new() })
}

fn parse_rule(line: &str) -> Result<Option<(Action, &str)>, Cause> {
    let rule = without_comment(line)?;
    if rule.is_empty() {
        return Ok(None);
    }
    let (keyword, rest) = rule.split_once(' ').unwrap_or((rule, ""));
    let action = Action::from_keyword(keyword).ok_or_else(|| Cause::UnknownRule(keyword.into()))?;
    let rest = rest.trim_start();
    match without_quotes(rest) {
        Some("") => Err(Cause::MissingPattern),
        Some(quoted) => Ok(Some((action, quoted))),
        None if rest.is_empty() => Err(Cause::MissingPattern),
        None if rest.starts_with('"') => Err(Cause::UnclosedQuote),
        None if is_several_patterns(rest) => Err(Cause::SeveralPatterns),
        None => Ok(Some((action, rest))),
    }
}

/// Blanks are at home in C++ and Rust names; anywhere else the author was listing patterns.
fn is_several_patterns(text: &str) -> bool {
    let is_a_type = |word: &str| is_built_in(word.trim_matches(['*', '&']));
    unescaped(text).any(|(_, character)| character == ' ')
        && !text.contains(['(', '<', '{'])
        && !["operator ", "anonymous namespace"].iter().any(|phrase| text.contains(phrase))
        && !text.split(' ').any(is_a_type)
}

pub(crate) fn tests(pattern: &str) -> Vec<Test> {
    if let Some(file_pattern) = explicit_source_file(pattern) {
        return Test::of_source_file(file_pattern, Glob::shell);
    }
    let mut tests = Vec::from([Test::of_names(Glob::shell(pattern), true)]);
    tests.extend(Test::of_shell_declaration(pattern));
    // Trying every pattern on files would let `*test*` remove a whole program built under /home/test.
    if looks_like_a_file(pattern) {
        tests.extend(Test::of_source_file(pattern, Glob::shell));
    }
    tests
}

fn explicit_source_file(pattern: &str) -> Option<&str> {
    pattern.strip_prefix("file:").filter(|rest| !rest.starts_with(':'))
}

fn looks_like_a_file(pattern: &str) -> bool {
    let is_source_extension = |extension: &str| {
        let glob = Glob::shell(&extension.to_ascii_lowercase());
        extension != "*" && SOURCE_EXTENSIONS.iter().any(|known| glob.matches(known))
    };
    (pattern.contains('/') && !pattern.contains("operator/"))
        || pattern.rsplit_once('.').is_some_and(|(_, extension)| is_source_extension(extension))
}
