//! The names of a module's functions. The rewriter embeds the catalog, and the runtime copies it,
//! compressed, to the profile.
//!
//! It is UTF-8 text: a [`Heading`], then a line for each function in the order of their numbers. A line's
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

/// The first line of a catalog: these fields, in order, between tabs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Heading<'a> {
    /// The module's name.
    pub module: &'a str,
    /// The absolute path of the file that was rewritten, or only its name; empty for code that the runtime generates.
    pub original: &'a str,
    /// That of the debug file which the user named, or empty.
    pub debug_file: &'a str,
    /// A hash of the original's code, in hexadecimal.
    pub code_hash: u64,
}

impl Heading<'_> {
    /// The heading as a line of the catalog.
    pub fn to_line(&self) -> String {
        let mut line = String::new();
        for field in [self.module, self.original, self.debug_file] {
            push_field(&mut line, field);
            line.push('\t');
        }
        line + &alloc::format!("{:x}\n", self.code_hash)
    }
}

/// The heading and the functions' lines. A line that was cut short is left out.
pub fn split(catalog: &str) -> (Heading<'_>, impl Iterator<Item = &str>) {
    let mut lines = catalog.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let mut fields = lines.next().unwrap_or_default().split('\t');
    let [module, original, debug_file, hash] = core::array::from_fn(|_| fields.next().unwrap_or_default());
    (Heading { module, original, debug_file, code_hash: u64::from_str_radix(hash, 16).unwrap_or(0) }, lines)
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
        let heading = Heading { module: "lib\n.so", original: "/lib", debug_file: "", code_hash: 0xab };
        let text = heading.to_line() + &entry.to_line() + "cut sho";
        let (read, lines) = split(&text);
        let names = alloc::vec![("a\u{fffd}b", "c\u{fffd}d"), ("", "e")];
        assert_eq!(read, Heading { module: "lib\u{fffd}.so", ..heading });
        assert_eq!(lines.map(Entry::parse).collect::<Vec<_>>(), [Some(Entry { names, ..entry })]);
    }
}
