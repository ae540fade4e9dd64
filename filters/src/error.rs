//! Why a filter file was refused.

use alloc::string::String;
use core::fmt;

use crate::dialects::MAX_PATTERNS;
use crate::text::MAX_FILE_MIB;

/// A filter file that cannot be used. Its `Display` gives the file, the line, the cause and the way out.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) file: String,
    pub(crate) line: Option<usize>,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    TooLarge,
    TooManyPatterns,
    NotText,
    UnknownRule(String),
    MissingPattern,
    SeveralPatterns,
    TrailingBackslash,
    UnclosedQuote,
    TextAfterQuote(String),
    OutsideBlock(String),
    BeforeRule(String),
    ManglingInFileBlock,
    UnknownSection(String),
    StillOpen { found: String, expected: String },
    NothingOpen(String),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}:{line}: {}", self.file, self.cause),
            None => write!(out, "{}: {}", self.file, self.cause),
        }
    }
}

impl core::error::Error for Error {}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge => {
                write!(out, "a filter file may hold at most {MAX_FILE_MIB} MiB; use wildcards to shorten it")
            }
            Self::TooManyPatterns => {
                write!(out, "a list may hold at most {MAX_PATTERNS} patterns; use wildcards to shorten it")
            }
            Self::NotText => out.write_str("this is not a text file; give a plain, Score-P or TAU filter file"),
            Self::UnknownRule(word) => write!(
                out,
                "`{word:.80}` is not a rule; write `include PATTERN` or `exclude PATTERN`, or open a Score-P block \
                 (SCOREP_REGION_NAMES_BEGIN) or a TAU list (BEGIN_EXCLUDE_LIST)"
            ),
            Self::MissingPattern => out.write_str(
                "the rule has no pattern; write one on the same line \
                 (Score-P rules need SCOREP_REGION_NAMES_BEGIN first)",
            ),
            Self::SeveralPatterns => out
                .write_str("a line holds one pattern; give each its own line, or write a blank inside a name as `\\ `"),
            Self::TrailingBackslash => {
                out.write_str("the line ends in a backslash, but lines cannot be continued; remove it")
            }
            Self::UnclosedQuote => out.write_str("the quote is not closed; add `\"` after the pattern"),
            Self::TextAfterQuote(text) => {
                write!(out, "`{text:.80}` follows the closing quote; give each pattern its own line")
            }
            Self::OutsideBlock(word) => write!(
                out,
                "`{word:.80}` is outside any block; put it after SCOREP_REGION_NAMES_BEGIN or SCOREP_FILE_NAMES_BEGIN, \
                 or start a comment with `#`"
            ),
            Self::BeforeRule(word) => write!(out, "`{word:.80}` belongs to no rule; put INCLUDE or EXCLUDE before it"),
            Self::ManglingInFileBlock => {
                out.write_str("MANGLED and DEMANGLED do not apply to files; move the rule to SCOREP_REGION_NAMES_BEGIN")
            }
            Self::UnknownSection(word) => write!(
                out,
                "`{word:.80}` is not a TAU keyword; after BEGIN_ or END_ write EXCLUDE_LIST, INCLUDE_LIST, \
                 FILE_EXCLUDE_LIST, FILE_INCLUDE_LIST or INSTRUMENT_SECTION, alone on the line"
            ),
            Self::StillOpen { found, expected } => {
                write!(out, "found {found} while another block is open; close that one with {expected}")
            }
            Self::NothingOpen(word) => write!(out, "{word} closes nothing; remove it, or add its BEGIN line above"),
        }
    }
}
