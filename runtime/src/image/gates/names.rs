//! The catalog of a set of gates. The rewriter makes every other, but gates are known only as the program runs.

use alloc::string::String;
use alloc::vec::Vec;

use crate::layout::catalog::{Entry, Heading};

/// From the name of each function and the file name of its library.
pub fn catalog<'a>(functions: impl Iterator<Item = (&'a str, &'a [u8])>) -> String {
    let line = |(name, library)| {
        let file = &String::from_utf8_lossy(library);
        Entry { file, names: alloc::vec![(name, name)], ..Entry::default() }.to_line()
    };
    Heading { module: "(gates)", ..Default::default() }.to_line() + &functions.map(line).collect::<String>()
}

/// A profile's catalogs are gzip files. This one is small, so it goes in the stored blocks of RFC 1951 and RFC 1952,
/// which spares every program a compressor.
pub fn packed(contents: &[u8]) -> Vec<u8> {
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    let mut file = Vec::from(HEADER);
    for block in contents.chunks(u16::MAX.into()).chain([&[][..]]) {
        let length = block.len() as u16;
        file.extend(
            [&[u8::from(block.is_empty())][..], &length.to_le_bytes(), &(!length).to_le_bytes(), block].concat(),
        );
    }
    let divide = |remainder: u32, _| remainder >> 1 ^ if remainder & 1 != 0 { 0xedb8_8320 } else { 0 };
    let crc = !contents.iter().fold(!0, |remainder, &byte| (0..8).fold(remainder ^ u32::from(byte), divide));
    file.extend([crc, contents.len() as u32].iter().flat_map(|word| word.to_le_bytes()));
    file
}
