//! Makes other people's text safe to print, and fits it to a width.

use std::borrow::Cow;
use std::io::{self, Write};

use textwrap::Options;
use textwrap::WordSplitter::NoHyphenation;
use unicode_width::UnicodeWidthStr;

/// Whether a terminal would obey the character instead of showing it: a control, or a change of writing direction.
pub(crate) fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters spelled as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers_terminal) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if steers_terminal(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// `text` as the content of an XML element or attribute.
pub fn xml(text: &str) -> String {
    // These two are not characters to XML, even as references.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// `name` in at most `width` columns. Template arguments go first, then parameters, then the outer scopes.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let mut name = Cow::from(name.strip_prefix("void ").unwrap_or(name));
    for brackets in [('<', '>'), ('(', ')')] {
        if name.width() > width {
            name = collapse(&name, brackets).into();
        }
    }
    if name.width() <= width {
        return name;
    }
    let Some(room) = width.checked_sub(1) else { return "".into() };
    let head_width = if name.contains("::") { 0 } else { room / 2 };
    let cuts = || name.char_indices().map(|(at, _)| at);
    let head = cuts().map(|at| &name[..at]).take_while(|head| head.width() <= head_width).last().unwrap_or("");
    let tail_width = room - head.width();
    let tail = cuts().rev().map(|at| &name[at..]).take_while(|tail| tail.width() <= tail_width).last().unwrap_or("");
    format!("{head}…{}", tail.trim_start()).into()
}

/// Empties each pair of brackets that follows a name. `operator<`, `(anonymous namespace)` and `<T as Trait>` stay.
fn collapse(name: &str, (open, close): (char, char)) -> String {
    let mut collapsed = String::new();
    let mut rest = name;
    while let Some((before, inside)) = rest.split_once(open) {
        collapsed.push_str(before);
        let follows_name = collapsed.ends_with(|last: char| last.is_alphanumeric() || "_>])".contains(last))
            && !collapsed.ends_with("operator");
        collapsed.push(open);
        let mut depth = 1;
        let end = inside.find(|character| {
            depth += i32::from(character == open) - i32::from(character == close);
            depth == 0
        });
        rest = match end {
            Some(end) if follows_name && end > 1 => {
                collapsed.push('…');
                &inside[end..]
            }
            _ => inside,
        };
    }
    collapsed + rest
}

/// Writes a paragraph, broken between words to fit `width` if there is one.
pub fn write_wrapped(out: &mut dyn Write, paragraph: &str, width: Option<usize>) -> io::Result<()> {
    let paragraph = printable(paragraph);
    match width {
        Some(width) => {
            writeln!(out, "{}", textwrap::fill(&paragraph, Options::new(width).word_splitter(NoHyphenation)))
        }
        None => writeln!(out, "{paragraph}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn long_names_lose_their_least_telling_parts_first() {
        let name = "ns::Pair<std::vector<int>, 3>::compute(int, double) const";
        assert_eq!(shorten(name, 80), name);
        assert_eq!(shorten(name, 40), "ns::Pair<…>::compute(int, double) const");
        assert_eq!(shorten(name, 30), "ns::Pair<…>::compute(…) const");
        assert_eq!(shorten(name, 19), "…::compute(…) const");
        assert_eq!(shorten("sqlite3BtreeIndexMoveto", 13), "sqlite…Moveto");
    }

    #[test]
    fn brackets_that_are_part_of_the_name_stay() {
        assert_eq!(shorten("A<long>::operator<(B<long> const&)", 28), "A<…>::operator<(B<…> const&)");
        assert_eq!(shorten("(anonymous namespace)::f(double)", 28), "(anonymous namespace)::f(…)");
        assert_eq!(shorten("<Vec<String> as Drop>::drop", 24), "<Vec<…> as Drop>::drop");
        assert_eq!(shorten("F::operator()(long, long)", 20), "F::operator()(…)");
    }

    #[test]
    fn paragraphs_break_between_words() {
        let mut out = Vec::new();
        write_wrapped(&mut out, "one two\u{1b} three four", Some(16)).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "one two\\u{1b}\nthree four\n");
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn any_name_fits_any_width(name in "[a-c<>():, 漢\u{301}\u{1b}]{0,60}", width in 0..40usize) {
            let name = printable(&name);
            let short = shorten(&name, width);
            prop_assert!(short.width() <= width && !short.contains(char::is_control));
        }
    }
}
