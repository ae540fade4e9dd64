//! Applies a filter to functions, and remembers which patterns were of use.

use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::Filter;
use crate::index::Index;
use crate::pattern::Test;
use crate::spellings::Spellings;

/// A function to decide on.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// One name for each alias at the function's address. A pattern matches if it matches any of them.
    pub names: &'a [Name<'a>],
    /// The source file, where debug information gives it.
    pub file: Option<&'a str>,
}

/// One name of a function.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    /// As in the symbol table; empty for an unnamed function.
    pub symbol: &'a str,
    /// Demangled: `ns::f(int const&) const`, `module::proc`, else the symbol, or `libx.so+0x1234` if there is none.
    pub readable: &'a str,
}

/// A [`Filter`] indexed for speed. Threads may share it.
#[derive(Debug)]
pub struct Matcher<'a> {
    filter: &'a Filter,
    /// Every test, with the position of its pattern.
    tests: Vec<(usize, &'a Test)>,
    names: Index<'a>,
    /// `None` when no pattern is about files.
    files: Option<Index<'a>>,
    has_matched: Vec<AtomicBool>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(filter: &'a Filter) -> Self {
        let patterns = filter.patterns.iter().enumerate();
        let tests: Vec<_> =
            patterns.flat_map(|(position, pattern)| pattern.tests.iter().map(move |test| (position, test))).collect();
        let index = |about_files: bool| {
            let chosen = tests.iter().enumerate().filter(|(_, (_, test))| test.is_about_files() == about_files);
            Index::new(&chosen.map(|(number, (_, test))| (number, &test.glob)).collect::<Vec<_>>())
        };
        Self {
            filter,
            names: index(false),
            files: filter.needs_source_files().then(|| index(true)),
            tests,
            has_matched: filter.patterns.iter().map(|_| AtomicBool::new(false)).collect(),
        }
    }

    /// Whether there are no patterns, so that every function is measured.
    pub fn measures_all(&self) -> bool {
        self.filter.is_empty()
    }

    /// Whether the function is measured.
    pub fn measures(&self, candidate: &Candidate<'_>) -> bool {
        if self.measures_all() {
            return true;
        }
        let mut matched = Vec::new();
        for name in candidate.names {
            self.find_matches(&self.names, &Spellings::of_name(name), &mut matched);
        }
        if let (Some(index), Some(file)) = (&self.files, candidate.file) {
            self.find_matches(index, &Spellings::of_file(file), &mut matched);
        }
        matched.sort_unstable();
        for &position in &matched {
            // Reading first keeps the cache line shared between threads.
            if !self.has_matched[position].load(Ordering::Relaxed) {
                self.has_matched[position].store(true, Ordering::Relaxed);
            }
        }
        self.filter.verdict(&matched, candidate.file.is_some())
    }

    fn find_matches(&self, index: &Index<'_>, spellings: &Spellings<'_>, matched: &mut Vec<usize>) {
        let mut possible = index.without_literal().to_vec();
        for spelling in &spellings.list {
            possible.extend_from_slice(index.equal_to(&spelling.text));
            if !spelling.is_excerpt {
                index.find_inside(&spelling.text, &mut possible);
            }
        }
        possible.sort_unstable();
        possible.dedup();
        let tests = possible.into_iter().map(|number| self.tests[number]);
        matched.extend(tests.filter(|(_, test)| test.passes(spellings)).map(|(position, _)| position));
    }

    /// The patterns that no candidate has matched so far, as `--exclude 'f*'` or `app.filt:3: exclude 'f*'`.
    pub fn unmatched(&self) -> Vec<String> {
        let patterns = self.filter.patterns.iter().zip(&self.has_matched);
        patterns
            .filter(|(_, seen)| !seen.load(Ordering::Relaxed))
            .map(|(pattern, _)| pattern.description.clone())
            .collect()
    }
}
