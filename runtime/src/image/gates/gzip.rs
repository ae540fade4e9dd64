//! A profile's catalogs are gzip files. That of the gates is small, and is stored in one without compression.

use alloc::vec::Vec;

/// RFC 1952 around the stored blocks of RFC 1951.
pub fn stored(contents: &[u8]) -> Vec<u8> {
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
