//! Score-P filter files: a stream of words in a block for source files and a block for regions.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Line, Parsed};
use crate::error::{Cause, Error};
use crate::filter::ListKind;
use crate::glob::Glob;
use crate::pattern::{Action, Pattern, Test};
use crate::signature::{Declaration, Groups, is_built_in};
use crate::spellings::Kinds;
use crate::text::{unescaped, without_comment, without_quotes};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Files,
    Regions,
}

impl Block {
    fn begin_keyword(self) -> &'static str {
        match self {
            Self::Files => "SCOREP_FILE_NAMES_BEGIN",
            Self::Regions => "SCOREP_REGION_NAMES_BEGIN",
        }
    }

    fn end_keyword(self) -> &'static str {
        match self {
            Self::Files => "SCOREP_FILE_NAMES_END",
            Self::Regions => "SCOREP_REGION_NAMES_END",
        }
    }
}

#[derive(Clone, Copy)]
enum Keyword {
    Begin(Block),
    End(Block),
    Rule(Action),
    Mangled(bool),
}

impl Keyword {
    fn parse(word: &str) -> Option<Self> {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword);
        let blocks = [Block::Files, Block::Regions];
        (blocks.into_iter().find(|block| is(block.begin_keyword())).map(Self::Begin))
            .or_else(|| blocks.into_iter().find(|block| is(block.end_keyword())).map(Self::End))
            .or_else(|| Action::from_keyword(word).map(Self::Rule))
            .or_else(|| (is("MANGLED") || is("DEMANGLED")).then(|| Self::Mangled(is("MANGLED"))))
    }
}

pub(super) fn is_block_keyword(word: &str) -> bool {
    matches!(Keyword::parse(word), Some(Keyword::Begin(_) | Keyword::End(_)))
}

#[derive(Default)]
struct Parser {
    block: Option<Block>,
    action: Option<Action>,
    mangled: bool,
    files: Vec<Pattern>,
    regions: Vec<Pattern>,
    notes: Vec<String>,
    has_noted_openmp: bool,
}

pub(super) fn parse<'a>(lines: impl Iterator<Item = Line<'a>>) -> Result<Parsed, Error> {
    let mut parser = Parser::default();
    let mut file = "";
    for line in lines {
        file = line.file;
        parser.read_line(line).map_err(|cause| line.error(cause))?;
    }
    let Parser { files, regions, mut notes, .. } = parser;
    let patterns = || files.iter().chain(&regions);
    if patterns().next().is_some() && patterns().all(|pattern| pattern.action == Action::Include) {
        notes.push(format!("{file}: INCLUDE alone filters nothing in a Score-P file; put `EXCLUDE *` before it"));
    }
    Ok(Parsed { lists: Vec::from([(ListKind::Removing, files), (ListKind::Removing, regions)]), notes })
}

impl Parser {
    fn read_line(&mut self, line: Line<'_>) -> Result<(), Cause> {
        let text = without_comment(line.text)?;
        let words = split_words(text);
        let mut next = 0;
        let mut only_keywords_so_far = true;
        while let Some(range) = words.get(next) {
            let word = &text[range.clone()];
            // Amid patterns, a lower-case `include` is more likely a function than a keyword.
            let is_upper_case = !word.bytes().any(|byte| byte.is_ascii_lowercase());
            let keyword =
                Keyword::parse(word).filter(|_| is_upper_case || only_keywords_so_far || is_block_keyword(word));
            if let Some(keyword) = keyword {
                if !is_upper_case && self.action.is_some() && words.len() == 1 && !is_block_keyword(word) {
                    self.notes.push(format!("{line}: `{word}` is read as a keyword; for a function, write `\\{word}`"));
                }
                self.apply(keyword, word)?;
                next += 1;
            } else {
                only_keywords_so_far = false;
                next += self.read_pattern(line, text, &words[next..])?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, keyword: Keyword, word: &str) -> Result<(), Cause> {
        match (keyword, self.block) {
            (Keyword::Begin(block), None) => self.block = Some(block),
            (Keyword::End(block), Some(open)) if block == open => (self.block, self.action) = (None, None),
            (Keyword::Begin(_) | Keyword::End(_), Some(open)) => {
                return Err(Cause::StillOpen { found: word.into(), expected: open.end_keyword().into() });
            }
            (Keyword::End(_), None) => return Err(Cause::NothingOpen(word.into())),
            (_, None) => return Err(Cause::OutsideBlock(word.into())),
            (Keyword::Rule(action), _) => (self.action, self.mangled) = (Some(action), false),
            (Keyword::Mangled(_), Some(Block::Files)) => return Err(Cause::ManglingInFileBlock),
            (Keyword::Mangled(_), _) if self.action.is_none() => return Err(Cause::BeforeRule(word.into())),
            (Keyword::Mangled(mangled), _) => self.mangled = mangled,
        }
        Ok(())
    }

    /// Reads the pattern that starts at the first of `words`, and says how many of them it took.
    fn read_pattern(&mut self, line: Line<'_>, text: &str, words: &[Range<usize>]) -> Result<usize, Cause> {
        let first = &text[words[0].clone()];
        let block = self.block.ok_or_else(|| Cause::OutsideBlock(first.into()))?;
        let action = self.action.ok_or_else(|| Cause::BeforeRule(first.into()))?;
        if block == Block::Files {
            line.add_pattern(&mut self.files, action, first, file_tests(without_quotes(first).unwrap_or(first)))?;
            return Ok(1);
        }
        let nearby: Vec<&str> = words.iter().take(MAX_WORDS_IN_PATTERN).map(|range| &text[range.clone()]).collect();
        if first.starts_with("!$omp") {
            if !core::mem::replace(&mut self.has_noted_openmp, true) {
                self.notes.push(format!("{line}: OpenMP regions (`!$omp ...`) are not functions, and are ignored"));
            }
            return Ok(nearby.iter().position(|word| word.starts_with('@')).map_or(1, |place| place + 1));
        }
        let count = words_in_pattern(&nearby);
        let written = &text[words[0].start..words[count - 1].end];
        let pattern = without_quotes(written).unwrap_or(written);
        let tests = if self.mangled && !pattern.contains('(') {
            Vec::from([Test::new(Glob::shell(pattern), Kinds::SYMBOL)])
        } else {
            region_tests(pattern)
        };
        line.add_pattern(&mut self.regions, action, written, tests)?;
        Ok(count)
    }
}

/// More than any declaration has outside brackets: `static const long long unsigned int f() const [with ...]`.
const MAX_WORDS_IN_PATTERN: usize = 12;

/// Splits at blanks, except those that are escaped, quoted or inside brackets.
fn split_words(text: &str) -> Vec<Range<usize>> {
    let mut groups = Groups::new(text).filter(|group| !spans_patterns(&text[group.clone()])).peekable();
    let quotes_pair_up = unescaped(text).filter(|&(_, character)| character == '"').count() % 2 == 0;
    let mut words = Vec::new();
    let (mut start, mut is_quoted) = (0, false);
    for (offset, character) in unescaped(text).chain([(text.len(), ' ')]) {
        while groups.next_if(|group| group.end <= offset).is_some() {}
        is_quoted ^= character == '"' && quotes_pair_up;
        if character == ' ' && !is_quoted && !groups.peek().is_some_and(|group| group.contains(&offset)) {
            words.extend((start < offset).then_some(start..offset));
            start = offset + 1;
        }
    }
    words
}

/// In `a<* *b>` the brackets pair up by chance: a wildcard stands on each side of the blank.
fn spans_patterns(group: &str) -> bool {
    group.contains("* *")
}

/// How many of `words` form one pasted declaration, which Score-P would tear into useless or harmful patterns.
fn words_in_pattern(words: &[&str]) -> usize {
    let has_parameters = |word: &&str| Declaration::parse(word).parameters.is_some();
    let Some(name) = words.iter().position(has_parameters) else { return 1 };
    let is_suffix =
        |word: &&&str| ["const", "volatile", "noexcept", "&", "&&"].contains(*word) || word.starts_with("[with ");
    let end = name + 1 + words[name + 1..].iter().take_while(is_suffix).count();
    let is_from_gcc = words[end - 1].starts_with("[with ");
    let is_type = |word: &&str| {
        let bare = word.trim_end_matches(['*', '&']);
        is_built_in(bare)
            || ["const", "static", "virtual", "inline", "constexpr"].contains(&bare)
            || word.ends_with(['&', '>'])
            || bare.ends_with("operator")
    };
    // A lone word before a declaration with blanks is its return type, unless it could be a pattern of its own.
    let is_class_result = |word: &&str| {
        !word.starts_with('*')
            && word.contains([':', '*'])
            && words[name..end].concat().contains(' ')
            && !word.ends_with("::*")
    };
    let leading = &words[..name];
    let is_one_declaration = match leading {
        [qualifiers @ .., last] if qualifiers.iter().all(is_type) => {
            let returns_reference = words[name].starts_with('&');
            is_from_gcc || returns_reference || !qualifiers.is_empty() || is_type(last) || is_class_result(last)
        }
        _ => leading.is_empty(),
    };
    if is_one_declaration { end } else { 1 }
}

fn region_tests(pattern: &str) -> Vec<Test> {
    let declaration = Test::of_shell_declaration(pattern);
    // In a pasted declaration `int*` is a pointer, and as a glob it would catch other overloads.
    let is_pasted =
        declaration.is_some() && !pattern.starts_with('*') && unescaped(pattern).any(|(_, blank)| blank == ' ');
    let glob = (!is_pasted).then(|| Test::of_names(Glob::shell(pattern), false));
    glob.into_iter().chain(declaration).collect()
}

fn file_tests(pattern: &str) -> Vec<Test> {
    let glob = Glob::shell(pattern);
    match glob.exact_text() {
        // Score-P compares whole paths, but a bare `solver.c` can only mean that file.
        Some(_) => Test::of_source_file(pattern, Glob::shell),
        None => Vec::from([Test::new(glob, Kinds::PATH)]),
    }
}
