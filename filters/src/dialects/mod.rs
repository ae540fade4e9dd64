//! Recognises a filter file's dialect and reads it into lists of patterns.

pub(crate) mod plain;
mod score_p;
mod tau;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use crate::error::{Cause, Error};
use crate::filter::ListKind;
use crate::pattern::{Action, Pattern, Test};
use crate::text;

/// In one list. A pattern takes some hundred bytes, and the size limit alone would admit eight million.
pub(crate) const MAX_PATTERNS: usize = 500_000;

#[derive(Default)]
pub(crate) struct Parsed {
    pub(crate) lists: Vec<(ListKind, Vec<Pattern>)>,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Copy)]
struct Line<'a> {
    file: &'a str,
    number: usize,
    text: &'a str,
}

impl Line<'_> {
    fn error(&self, cause: Cause) -> Error {
        Error { file: self.file.into(), line: Some(self.number), cause }
    }

    fn add_pattern(
        &self,
        list: &mut Vec<Pattern>,
        action: Action,
        text: &str,
        mut tests: Vec<Test>,
    ) -> Result<(), Cause> {
        if list.len() == MAX_PATTERNS {
            return Err(Cause::TooManyPatterns);
        }
        tests.shrink_to_fit();
        list.push(Pattern { action, description: format!("{self}: {} '{text}'", action.keyword()), tests });
        Ok(())
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.number)
    }
}

pub(crate) fn parse(file: &str, contents: &[u8]) -> Result<Parsed, Error> {
    let text = text::decode(contents).map_err(|cause| Error { file: file.into(), line: None, cause })?;
    let lines = || text.lines().zip(1..).map(|(text, number)| Line { file, number, text });
    let mut first_words = text.lines().filter_map(|line| line.trim_start().split([' ', '#']).next());
    let mut parsed = match first_words.find(|word| score_p::is_block_keyword(word) || tau::is_keyword(word)) {
        Some(word) if tau::is_keyword(word) => tau::parse(lines())?,
        Some(_) => score_p::parse(lines())?,
        None => plain::parse(lines())?,
    };
    if parsed.notes.is_empty() && parsed.lists.iter().all(|(_, patterns)| patterns.is_empty()) {
        parsed.notes.push(format!("{file}: the file holds no patterns, so it filters nothing"));
    }
    Ok(parsed)
}
