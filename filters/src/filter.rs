//! The flags and files of one selection, and how their verdicts combine.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use crate::dialects::{self, plain};
use crate::pattern::{Action, Pattern, Test};
use crate::{Error, Matcher};

/// Which functions to measure. With nothing added, all of them.
///
/// Flags and files apply in the order in which they are added. A plain rule that matches sets the verdict, and a
/// Score-P or TAU file removes what its own tool would. If a plain include comes first, functions start unmeasured.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub(crate) patterns: Vec<Pattern>,
    lists: Vec<(ListKind, Range<usize>)>,
    notes: Vec<String>,
}

/// How a run of patterns acts on the verdict so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListKind {
    /// Plain rules: the last match replaces the verdict.
    Overriding,
    /// A Score-P block or a TAU exclude list: removes a function whose last match is an exclusion.
    Removing,
    /// A TAU include list: removes a function that matches nothing.
    OnlyFunctions,
    /// A TAU file include list: removes a function whose file is known and matches nothing.
    OnlyFiles,
}

impl Filter {
    /// Adds a plain, Score-P or TAU file, told apart by content. `name` is for messages. An error adds nothing.
    pub fn add_file(&mut self, name: &str, contents: &[u8]) -> Result<(), Error> {
        let parsed = dialects::parse(name, contents)?;
        for (kind, patterns) in parsed.lists {
            self.add_list(kind, patterns);
        }
        self.notes.extend(parsed.notes);
        Ok(())
    }

    /// Adds an `--include` flag.
    pub fn include(&mut self, pattern: &str) {
        self.add_flag(Action::Include, pattern);
    }

    /// Adds an `--exclude` flag.
    pub fn exclude(&mut self, pattern: &str) {
        self.add_flag(Action::Exclude, pattern);
    }

    fn add_flag(&mut self, action: Action, pattern: &str) {
        let description = format!("--{} '{pattern}'", action.keyword());
        self.add_list(ListKind::Overriding, Vec::from([Pattern { action, description, tests: plain::tests(pattern) }]));
    }

    fn add_list(&mut self, kind: ListKind, patterns: Vec<Pattern>) {
        let start = self.patterns.len();
        self.patterns.extend(patterns);
        let end = self.patterns.len();
        match self.lists.last_mut() {
            Some((ListKind::Overriding, range)) if kind == ListKind::Overriding => range.end = end,
            _ if start < end => self.lists.push((kind, start..end)),
            _ => {}
        }
    }

    /// Whether there are no patterns, so that everything is measured.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether any pattern looks at [`Candidate::file`](crate::Candidate::file).
    pub fn needs_source_files(&self) -> bool {
        self.patterns.iter().flat_map(|pattern| &pattern.tests).any(Test::is_about_files)
    }

    /// Warnings about parts of the files that have no effect, or not the one that their own tool gives them.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Indexes the patterns. Build one matcher for a program and all its libraries.
    pub fn matcher(&self) -> Matcher<'_> {
        Matcher::new(self)
    }

    /// The verdict on a function, given the positions of the patterns that match it, in rising order.
    pub(crate) fn verdict(&self, matched: &[usize], file_is_known: bool) -> bool {
        let starts_with_include = matches!(self.lists.first(), Some((ListKind::Overriding, range))
            if self.patterns[range.start].action == Action::Include);
        self.lists.iter().fold(!starts_with_include, |measured, (kind, range)| {
            let last_match = matched.iter().rfind(|position| range.contains(position));
            let action = last_match.map(|&position| self.patterns[position].action);
            match kind {
                ListKind::Overriding => action.map_or(measured, |action| action == Action::Include),
                ListKind::Removing => measured && action != Some(Action::Exclude),
                ListKind::OnlyFunctions => measured && action.is_some(),
                ListKind::OnlyFiles => measured && (action.is_some() || !file_is_known),
            }
        })
    }
}
