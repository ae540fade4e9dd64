//! Splits a C++ declaration, as a demangler or a compiler prints it, into its parts.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Declaration<'a> {
    /// Everything before the name, blanks included.
    pub(crate) return_type: &'a str,
    /// The qualified name with its template arguments.
    pub(crate) name: &'a str,
    /// The text between the parentheses.
    pub(crate) parameters: Option<&'a str>,
    /// What follows the parameters, such as ` const`.
    pub(crate) qualifiers: &'a str,
}

impl<'a> Declaration<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let is_parameter_list = |group: &Range<usize>| {
            text[group.start..].starts_with('(') && !text[group.end..].contains([':', '(', '<', '[', '{'])
        };
        let (mut name_start, mut gap_start) = (0, 0);
        let mut parameter_list = None;
        for group in Groups::new(text).chain(core::iter::once(text.len()..text.len())) {
            name_start = name_start_within(text, gap_start..group.start).unwrap_or(name_start);
            gap_start = group.end;
            if is_parameter_list(&group) {
                parameter_list = Some(group);
                break;
            }
        }
        let name_end = parameter_list.as_ref().map_or(text.len(), |list| list.start);
        Self {
            return_type: &text[..name_start],
            name: text[name_start..name_end].trim_end(),
            parameters: parameter_list.as_ref().map(|list| &text[list.start + 1..list.end - 1]),
            qualifiers: parameter_list.map_or("", |list| &text[list.end..]),
        }
    }

    /// The name without template arguments and ABI tags.
    pub(crate) fn stem(&self) -> Cow<'a, str> {
        without_template_arguments(self.name)
    }
}

/// Where a name starts if a return type ends in `gap`, a stretch of `text` outside all brackets.
fn name_start_within(text: &str, gap: Range<usize>) -> Option<usize> {
    // Blanks after the keyword belong to the name: `operator new`, `operator unsigned int`.
    let end =
        text[gap.clone()].match_indices('o').map(|(offset, _)| gap.start + offset).find(|&at| is_operator_at(text, at));
    let blank = gap.start + text[gap.start..end.unwrap_or(gap.end)].rfind(' ')?;
    // In source style, `*` and `&` cling to the name: `char *f()`.
    let name = text[blank + 1..].trim_start_matches(['*', '&']);
    let continues_a_name = name.starts_with("const::") || (name.starts_with('(') && !name.starts_with("(anonymous"));
    (!continues_a_name).then_some(text.len() - name.len())
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_operator_at(text: &str, offset: usize) -> bool {
    let (before, from) = text.as_bytes().split_at(offset);
    let is_boundary = |byte: Option<&u8>| !byte.is_some_and(|&byte| is_word_byte(byte));
    from.strip_prefix(b"operator").is_some_and(|after| is_boundary(before.last()) && is_boundary(after.first()))
}

/// The outermost bracketed stretches of a text, brackets included. Those that name an operator do not count.
pub(crate) struct Groups<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Groups<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }
}

impl Iterator for Groups<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        const BRACKET_OPERATORS: [&str; 13] =
            ["()", "[]", " new[]", " delete[]", "<=>", "<<", ">>", "->", "<", ">", " ()", " []", " <<"];
        let bytes = self.text.as_bytes();
        let (mut start, mut depth) = (0, 0_usize);
        while let Some(&byte) = bytes.get(self.position) {
            let offset = self.position;
            self.position += 1;
            match byte {
                b'(' | b'<' | b'[' | b'{' => {
                    if depth == 0 {
                        start = offset;
                    }
                    depth += 1;
                }
                b'>' if bytes[..offset].ends_with(b"-") => {}
                b')' | b'>' | b']' | b'}' if depth > 0 => {
                    depth -= 1;
                    if depth == 0 {
                        return Some(start..self.position);
                    }
                }
                b'o' if bytes.get(offset + 1) == Some(&b'p') && is_operator_at(self.text, offset) => {
                    self.position = offset + "operator".len();
                    let sign = BRACKET_OPERATORS.iter().find(|sign| self.text[self.position..].starts_with(**sign));
                    self.position += sign.map_or(0, |sign| sign.len());
                }
                _ => {}
            }
        }
        None
    }
}

/// The template argument lists and ABI tags of a name. A leading `<T as Trait>` in Rust is neither.
fn decorations(name: &str) -> impl Iterator<Item = Range<usize>> {
    Groups::new(name).filter(|group| {
        let text = &name[group.clone()];
        group.start > 0 && (text.starts_with('<') || text.starts_with("[abi:"))
    })
}

pub(super) fn without_template_arguments(name: &str) -> Cow<'_, str> {
    let mut kept = String::new();
    let mut copied = 0;
    for group in decorations(name) {
        kept.push_str(name[copied..group.start].trim_end());
        copied = group.end;
    }
    if copied == 0 { name.into() } else { (kept + &name[copied..]).into() }
}

/// The text inside each template argument list of a name.
pub(super) fn template_lists(name: &str) -> impl Iterator<Item = &str> {
    decorations(name).filter_map(|group| name[group].strip_prefix('<')?.strip_suffix('>'))
}

/// Splits `text` at each `separator` outside brackets, and drops blanks and empty items.
pub(super) fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut items = Vec::new();
    let (mut item_start, mut gap_start) = (0, 0);
    for group in Groups::new(text).chain(core::iter::once(text.len()..text.len())) {
        for (offset, _) in text[gap_start..group.start].match_indices(separator) {
            items.push(text[item_start..gap_start + offset].trim());
            item_start = gap_start + offset + 1;
        }
        gap_start = group.end;
    }
    items.push(text[item_start..].trim());
    items.retain(|item| !item.is_empty());
    items
}
