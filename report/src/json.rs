//! JSON that is written as it is produced and is safe to print.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use crate::text::steers_terminal;

/// Writes `value` on one line.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Printable))?;
    writeln!(out)
}

/// An array whose items are made one at a time, by the iterator that the closure returns.
pub struct Stream<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Stream<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((self.0)())
    }
}

/// Also escapes the control characters that JSON allows in a string.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.bytes().fold(true, |plain, byte| plain & (byte < 0x7f)) {
            return out.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|character| {
            if steers_terminal(character) {
                write!(out, "\\u{:04x}", u32::from(character))
            } else {
                write!(out, "{character}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_survive_parsing() {
        let name = "é\u{1b}[2J\u{7f}\u{9b}\u{202e}";
        let mut out = Vec::new();
        write(&mut out, &Stream(|| [name].into_iter())).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "[\"é\\u001b[2J\\u007f\\u009b\\u202e\"]\n");
        assert_eq!(serde_json::from_slice::<[String; 1]>(&out).unwrap(), [name]);
    }
}
