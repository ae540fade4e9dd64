//! Wildcard patterns, matched in time proportional to the product of the two lengths at worst.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

/// Whether the shell pattern matches all of `text`, as `fnmatch` with no flags decides.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    Glob::shell(pattern).matches(text)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Glob {
    tokens: Vec<Token>,
}

#[derive(Clone, Debug)]
enum Token {
    Literal(String),
    AnyRun,
    AnyCharacter,
    Set { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Glob {
    /// Reads `*`, `?`, `[set]`, `[!set]` and backslash escapes.
    pub(crate) fn shell(pattern: &str) -> Self {
        let mut glob = Self::default();
        let mut characters = pattern.chars();
        // Once one `[` lacks its `]`, so do the later ones; not looking again keeps parsing linear.
        let mut sets_can_close = true;
        while let Some(character) = characters.next() {
            match character {
                '*' => glob.push_run(),
                '?' => glob.tokens.push(Token::AnyCharacter),
                '\\' => match characters.next() {
                    Some(escaped) => glob.push_literal(escaped),
                    // As in fnmatch, such a pattern matches nothing.
                    None => glob.tokens.push(Token::Set { negated: false, ranges: Vec::new() }),
                },
                '[' if sets_can_close => match parse_set(characters.as_str()) {
                    Some((set, rest)) => {
                        glob.tokens.push(set);
                        characters = rest.chars();
                    }
                    None => {
                        sets_can_close = false;
                        glob.push_literal('[');
                    }
                },
                other => glob.push_literal(other),
            }
        }
        glob
    }

    /// Reads a pattern with no sets or escapes, in which `any_run` and `any_character` are the only wildcards.
    pub(crate) fn simple(pattern: &str, any_run: char, any_character: char) -> Self {
        let mut glob = Self::default();
        for character in pattern.chars() {
            if character == any_run {
                glob.push_run();
            } else if character == any_character {
                glob.tokens.push(Token::AnyCharacter);
            } else {
                glob.push_literal(character);
            }
        }
        glob
    }

    fn push_run(&mut self) {
        if !matches!(self.tokens.last(), Some(Token::AnyRun)) {
            self.tokens.push(Token::AnyRun);
        }
    }

    fn push_literal(&mut self, character: char) {
        match self.tokens.last_mut() {
            Some(Token::Literal(literal)) => literal.push(character),
            _ => self.tokens.push(Token::Literal(character.into())),
        }
    }

    /// The one text that matches, if there are no wildcards.
    pub(crate) fn exact_text(&self) -> Option<&str> {
        match self.tokens.as_slice() {
            [Token::Literal(literal)] => Some(literal),
            _ => None,
        }
    }

    /// The text before the wildcard, if the pattern is `prefix*`.
    pub(crate) fn prefix(&self) -> Option<&str> {
        match self.tokens.as_slice() {
            [Token::Literal(literal), Token::AnyRun] => Some(literal),
            _ => None,
        }
    }

    /// The longest piece that every matching text contains.
    pub(crate) fn longest_literal(&self) -> Option<&str> {
        let literals = self.tokens.iter().filter_map(|token| match token {
            Token::Literal(literal) => Some(literal.as_str()),
            _ => None,
        });
        literals.max_by_key(|literal| literal.len())
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        let (mut tokens, mut rest) = (self.tokens.as_slice(), text);
        // Only the latest `*` is ever retried: whatever an earlier one could absorb, it can too.
        let mut retry: Option<(&[Token], &str)> = None;
        loop {
            match tokens {
                [] if rest.is_empty() => return true,
                [] => {}
                [Token::AnyRun] => return true,
                [Token::AnyRun, Token::Literal(suffix)] => return rest.ends_with(suffix.as_str()),
                [Token::AnyRun, after @ ..] => {
                    if let [Token::Literal(literal), ..] = after {
                        let Some(offset) = rest.find(literal.as_str()) else { return false };
                        rest = &rest[offset..];
                    }
                    retry = Some((tokens, rest));
                    tokens = after;
                    continue;
                }
                [token, after @ ..] => {
                    if let Some(remainder) = token.consume(rest) {
                        (tokens, rest) = (after, remainder);
                        continue;
                    }
                }
            }
            let Some((from_run, run_end)) = retry else { return false };
            let Some(later) = run_end.strip_prefix(|_: char| true) else { return false };
            (tokens, rest) = (from_run, later);
        }
    }
}

impl Token {
    /// What is left of `text` after the shortest start that this token matches.
    fn consume<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Literal(literal) => text.strip_prefix(literal.as_str()),
            Self::AnyRun => Some(text),
            Self::AnyCharacter => text.strip_prefix(|_: char| true),
            Self::Set { negated, ranges } => {
                text.strip_prefix(|character: char| ranges.iter().any(|range| range.contains(&character)) != *negated)
            }
        }
    }
}

const CLASSES: [(&str, &[RangeInclusive<char>]); 12] = [
    ("[:alnum:]", &['0'..='9', 'A'..='Z', 'a'..='z']),
    ("[:alpha:]", &['A'..='Z', 'a'..='z']),
    ("[:blank:]", &[' '..=' ', '\t'..='\t']),
    ("[:cntrl:]", &['\0'..='\x1f', '\x7f'..='\x7f']),
    ("[:digit:]", &['0'..='9']),
    ("[:graph:]", &['!'..='~']),
    ("[:lower:]", &['a'..='z']),
    ("[:print:]", &[' '..='~']),
    ("[:punct:]", &['!'..='/', ':'..='@', '['..='`', '{'..='~']),
    ("[:space:]", &[' '..=' ', '\t'..='\r']),
    ("[:upper:]", &['A'..='Z']),
    ("[:xdigit:]", &['0'..='9', 'A'..='F', 'a'..='f']),
];

/// Parses what follows a `[`; gives the set and the text after its `]`.
fn parse_set(text: &str) -> Option<(Token, &str)> {
    let negated = text.starts_with(['!', '^']);
    let mut rest = &text[usize::from(negated)..];
    let mut ranges = Vec::new();
    loop {
        if let Some(after) = rest.strip_prefix(']').filter(|_| !ranges.is_empty()) {
            return Some((Token::Set { negated, ranges }, after));
        }
        if let Some((name, members)) = CLASSES.iter().find(|(name, _)| rest.starts_with(name)) {
            ranges.extend_from_slice(members);
            rest = &rest[name.len()..];
            continue;
        }
        let first = take_member(&mut rest)?;
        let mut last = first;
        if let Some(after) = rest.strip_prefix('-').filter(|after| !after.starts_with(']')) {
            rest = after;
            last = take_member(&mut rest)?;
        }
        ranges.push(first..=last);
    }
}

fn take_member(text: &mut &str) -> Option<char> {
    let mut characters = text.strip_prefix('\\').unwrap_or(text).chars();
    let member = characters.next()?;
    *text = characters.as_str();
    Some(member)
}
