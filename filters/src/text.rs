//! A filter file's bytes as text, however an editor saved them.

use alloc::string::String;

use crate::error::Cause;

pub(crate) const MAX_FILE_MIB: usize = 16;

/// Decodes UTF-8 or UTF-16, and gives every line a `\n` ending. `None` if the bytes are not text.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(bytes, u16::from_be_bytes),
        // Lossy, because bytes of other encodings turn up in comments and not in symbols.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let tidy = |character| match character {
        // A byte order mark can be mid-file after `cat`; 0x1a is DOS's end mark.
        '\u{feff}' | '\u{200b}' | '\u{1a}' => None,
        '\r' => Some('\n'),
        other => Some(other),
    };
    (!text.contains('\0'))
        .then(|| text.replace("\r\r\n", "\n").replace("\r\n", "\n").chars().filter_map(tidy).collect())
}

/// A filter file's text, with every blank and quote in its ASCII form.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Cause> {
    if bytes.len() > MAX_FILE_MIB << 20 {
        return Err(Cause::TooLarge);
    }
    let plain = |character| match character {
        '\n' => '\n',
        '\u{201c}' | '\u{201d}' => '"',
        '\u{2018}' | '\u{2019}' => '\'',
        blank if blank.is_whitespace() => ' ',
        other => other,
    };
    Ok(decode_text(bytes).ok_or(Cause::NotText)?.chars().map(plain).collect())
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.as_chunks().0.iter().map(|&pair| unit(pair));
    char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// The characters of `text` that no backslash protects, with their offsets. A final lone backslash is one of them.
pub(crate) fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut characters = text.char_indices();
    core::iter::from_fn(move || {
        loop {
            let (offset, character) = characters.next()?;
            if character != '\\' || characters.next().is_none() {
                return Some((offset, character));
            }
        }
    })
}

/// A plain or Score-P line without its comment and outer blanks.
pub(crate) fn without_comment(line: &str) -> Result<&str, Cause> {
    // Demanglers number lambdas: `{lambda()#1}`.
    let numbers_a_lambda = |rest: &str| {
        let after_digits = rest.trim_start_matches(|character: char| character.is_ascii_digit());
        after_digits.len() < rest.len() && after_digits.starts_with('}')
    };
    let comment =
        unescaped(line).find(|&(offset, character)| character == '#' && !numbers_a_lambda(&line[offset + 1..]));
    let code = &line[..comment.map_or(line.len(), |(offset, _)| offset)];
    let trimmed = code.trim_end();
    let ends_in_backslash = unescaped(trimmed).last().is_some_and(|(_, character)| character == '\\');
    match ends_in_backslash {
        false => Ok(trimmed.trim_start()),
        true => code.get(..=trimmed.len()).map(str::trim_start).ok_or(Cause::TrailingBackslash),
    }
}

/// `text` without one pair of enclosing quotes, which people add out of shell habit.
pub(crate) fn without_quotes(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}
