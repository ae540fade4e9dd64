//! TAU selective-instrumentation files: include and exclude lists of routines and files, one entry to a line.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::{Line, Parsed};
use crate::error::{Cause, Error};
use crate::filter::ListKind;
use crate::glob::Glob;
use crate::pattern::{Action, Pattern, Test};
use crate::signature::{ANY_CHARACTER, ANY_RUN};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Routines(Action),
    Files(Action),
    Instrument,
}

const SECTIONS: [(&str, Section); 5] = [
    ("INCLUDE_LIST", Section::Routines(Action::Include)),
    ("EXCLUDE_LIST", Section::Routines(Action::Exclude)),
    ("FILE_INCLUDE_LIST", Section::Files(Action::Include)),
    ("FILE_EXCLUDE_LIST", Section::Files(Action::Exclude)),
    ("INSTRUMENT_SECTION", Section::Instrument),
];

struct Keyword {
    begins: bool,
    name: &'static str,
    section: Section,
}

impl Keyword {
    fn parse(word: &str) -> Option<Self> {
        let (edge, rest) = word.split_once('_')?;
        let begins = edge.eq_ignore_ascii_case("BEGIN");
        let (name, section) = SECTIONS.into_iter().find(|(name, _)| rest.eq_ignore_ascii_case(name))?;
        (begins || edge.eq_ignore_ascii_case("END")).then_some(Self { begins, name, section })
    }
}

pub(super) fn is_keyword(word: &str) -> bool {
    Keyword::parse(word).is_some()
}

#[derive(Default)]
struct Parser<'a> {
    open: Option<Keyword>,
    included_routines: Vec<Pattern>,
    included_files: Vec<Pattern>,
    excluded: Vec<Pattern>,
    /// The first line of each kind that has no effect, though its author may expect one.
    wildcard_comment: Option<Line<'a>>,
    include_list_comment: Option<Line<'a>>,
    instrument_command: Option<Line<'a>>,
    stray_text: Option<Line<'a>>,
}

pub(super) fn parse<'a>(lines: impl Iterator<Item = Line<'a>>) -> Result<Parsed, Error> {
    let mut parser = Parser::default();
    for line in lines {
        parser.read_line(line).map_err(|cause| line.error(cause))?;
    }
    let notes = parser.notes();
    let lists = Vec::from([
        (ListKind::OnlyFunctions, parser.included_routines),
        (ListKind::OnlyFiles, parser.included_files),
        (ListKind::Removing, parser.excluded),
    ]);
    Ok(Parsed { lists, notes })
}

impl<'a> Parser<'a> {
    fn read_line(&mut self, line: Line<'a>) -> Result<(), Cause> {
        let entry = line.text.trim();
        if let Some(keyword) = entry.split('#').next().and_then(|word| Keyword::parse(word.trim_end())) {
            return self.apply(keyword);
        }
        match self.open.as_ref().map(|keyword| keyword.section) {
            _ if entry.is_empty() => {}
            Some(Section::Routines(action)) if entry.starts_with('#') => {
                if action == Action::Include {
                    self.include_list_comment.get_or_insert(line);
                }
                if entry.ends_with('#') && !entry.contains(' ') && entry.contains(char::is_alphanumeric) {
                    self.wildcard_comment.get_or_insert(line);
                }
            }
            _ if entry.starts_with('#') => {}
            section if is_misspelt_keyword(entry, section.is_some()) => {
                return Err(Cause::UnknownSection(entry.into()));
            }
            None => _ = self.stray_text.get_or_insert(line),
            Some(Section::Instrument) => _ = self.instrument_command.get_or_insert(line),
            Some(Section::Routines(action)) => {
                let pattern = unquote(entry)?;
                let list = if action == Action::Include { &mut self.included_routines } else { &mut self.excluded };
                line.add_pattern(list, action, pattern, routine_tests(pattern))?;
            }
            Some(Section::Files(action)) => {
                let pattern = unquote(entry)?;
                let tests = Test::of_source_file(pattern, |text| Glob::simple(text, '*', '?'));
                let list = if action == Action::Include { &mut self.included_files } else { &mut self.excluded };
                line.add_pattern(list, action, pattern, tests)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, keyword: Keyword) -> Result<(), Cause> {
        let found = format!("{}_{}", if keyword.begins { "BEGIN" } else { "END" }, keyword.name);
        match self.open.take() {
            None if keyword.begins => self.open = Some(keyword),
            None => return Err(Cause::NothingOpen(found)),
            Some(open) if !keyword.begins && open.section == keyword.section => {}
            Some(open) => return Err(Cause::StillOpen { found, expected: format!("END_{}", open.name) }),
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let all_comments = self.include_list_comment.filter(|_| self.included_routines.is_empty());
        let notes = [
            (all_comments, "every entry of the include list is a comment, so it admits all functions"),
            (
                self.wildcard_comment,
                "a leading `#` makes a comment; to use it as a wildcard, put the line in double quotes",
            ),
            (self.instrument_command, "the instrument section is ignored: only whole functions are measured"),
            (
                self.stray_text,
                "text outside BEGIN_ and END_ lines is ignored; move it into a list or start it with `#`",
            ),
        ];
        notes.into_iter().filter_map(|(line, message)| Some(format!("{}: {message}", line?))).collect()
    }
}

/// Inside a list, `END_STEP` may well be a Fortran routine.
fn is_misspelt_keyword(entry: &str, is_inside_section: bool) -> bool {
    (entry.starts_with("BEGIN_") || entry.starts_with("END_")) && (!is_inside_section || entry.contains("CLUDE"))
}

fn unquote(entry: &str) -> Result<&str, Cause> {
    let Some(quoted) = entry.strip_prefix('"') else { return Ok(entry) };
    let (pattern, rest) = quoted.split_once('"').ok_or(Cause::UnclosedQuote)?;
    match rest.trim() {
        text if text.is_empty() || text.starts_with('#') => Ok(pattern.trim_end()),
        text => Err(Cause::TextAfterQuote(text.into())),
    }
}

fn routine_tests(pattern: &str) -> Vec<Test> {
    // Names copied from a TAU profile end in a position, `[{a.c} {1,1}-{9,1}]`, and C routines in ` C`.
    let name = pattern.split(" [{").next().unwrap_or_default().trim_end();
    let name = name.strip_suffix(" C").unwrap_or(name).trim_end();
    let with_stand_ins = name.chars().map(|character| match character {
        '#' => ANY_RUN,
        '?' => ANY_CHARACTER,
        other => other,
    });
    let mut tests = Vec::from([Test::of_names(Glob::simple(name, '#', '?'), false)]);
    tests.extend(Test::of_declaration(&with_stand_ins.collect::<String>()));
    tests
}
