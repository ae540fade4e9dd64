//! An output file as a list of parts, most of them borrowed, so that no buffer ever holds the whole.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The contents of an output file. What no part covers is zero.
#[derive(Default)]
pub struct Image<'a> {
    parts: Vec<(u64, Cow<'a, [u8]>)>,
    end: u64,
    /// False if the program headers had to leave the start of the file, which GNU `strip` cannot handle.
    pub survives_strip: bool,
}

impl<'a> Image<'a> {
    pub fn write_to(&self, file: &File) -> io::Result<()> {
        self.parts.iter().try_for_each(|(offset, bytes)| file.write_all_at(bytes, *offset))
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// Where parts overlap, the one that was put later wins.
    pub(super) fn put(&mut self, offset: u64, bytes: impl Into<Cow<'a, [u8]>>) {
        let bytes = bytes.into();
        self.end = self.end.max(offset + bytes.len() as u64);
        self.parts.push((offset, bytes));
    }

    /// Puts `bytes` at the end and returns their offset.
    pub(super) fn push(&mut self, alignment: u64, bytes: impl Into<Cow<'a, [u8]>>) -> u64 {
        let offset = self.end.next_multiple_of(alignment);
        self.put(offset, bytes);
        offset
    }
}
