//! The names of a module's functions. The rewriter embeds the catalog, and the runtime copies it,
//! compressed, to the profile.
//!
//! It is UTF-8 text: the module's name, then a line for each function in the order of their numbers. A line's
//! tab-separated fields are those of [`Entry`], in order, with two for each name.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;

/// One function or import.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The address in the original file, in hexadecimal; empty for an import.
    pub address: Option<u64>,
    /// Calls through pointers are not counted: `1` or `0`.
    pub direct_calls_only: bool,
    /// The source file; for an import, the library that provides it. Empty if unknown.
    pub file: &'a str,
    /// The source line, or 0.
    pub line: u32,
    /// The symbol and its readable form for each alias, the best known first. A stripped function's symbol is empty.
    pub names: Vec<(&'a str, &'a str)>,
}

/// The first line of a catalog.
pub fn heading(module: &str) -> String {
    let mut text = String::new();
    push_field(&mut text, module);
    text + "\n"
}

/// The module's name and its functions' lines. A line that was cut short is left out.
pub fn split(catalog: &str) -> (&str, impl Iterator<Item = &str>) {
    let mut lines = catalog.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    (lines.next().unwrap_or_default(), lines)
}

impl<'a> Entry<'a> {
    /// The entry as a line of the catalog.
    pub fn to_line(&self) -> String {
        let mut line = String::new();
        // Writing to a string cannot fail.
        let _ = self.address.map(|address| write!(line, "{address:x}"));
        let _ = write!(line, "\t{}\t", u8::from(self.direct_calls_only));
        push_field(&mut line, self.file);
        let _ = write!(line, "\t{}", self.line);
        for name in self.names.iter().flat_map(|&(symbol, readable)| [symbol, readable]) {
            line.push('\t');
            push_field(&mut line, name);
        }
        line + "\n"
    }

    /// Reads a line from [`split`].
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split('\t');
        Some(Self {
            address: u64::from_str_radix(fields.next()?, 16).ok(),
            direct_calls_only: fields.next()? == "1",
            file: fields.next()?,
            line: fields.next()?.parse().ok()?,
            names: core::iter::from_fn(|| fields.next().zip(fields.next())).collect(),
        })
    }
}

fn push_field(line: &mut String, text: &str) {
    for (index, piece) in text.split(['\t', '\n']).enumerate() {
        line.extend((index > 0).then_some(char::REPLACEMENT_CHARACTER));
        line.push_str(piece);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_in_names_do_not_shift_fields() {
        let names = alloc::vec![("a\tb", "c\nd"), ("", "e")];
        let entry = Entry { address: Some(0x1f0), direct_calls_only: true, file: "x.c", line: 7, names };
        let text = heading("lib\n.so") + &entry.to_line() + "cut sho";
        let (module, lines) = split(&text);
        let names = alloc::vec![("a\u{fffd}b", "c\u{fffd}d"), ("", "e")];
        assert_eq!(module, "lib\u{fffd}.so");
        assert_eq!(lines.map(Entry::parse).collect::<Vec<_>>(), [Some(Entry { names, ..entry })]);
    }
}
