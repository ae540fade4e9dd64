//! Decompresses sections, without letting a few forged bytes exhaust memory.

use std::io::Read;

/// Deflate cannot expand further, and real debug information stays far below this in any format.
const LARGEST_EXPANSION: u64 = 1032;

pub(super) fn from_zlib(compressed: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    append(flate2::bufread::ZlibDecoder::new(compressed), compressed, &mut bytes)?;
    Some(bytes)
}

pub(super) fn from_zstd(compressed: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, mut frames) = (Vec::new(), compressed);
    // Linkers that compress in parallel write a frame for each piece.
    while !frames.is_empty() {
        append(ruzstd::decoding::StreamingDecoder::new(&mut frames).ok()?, compressed, &mut bytes)?;
    }
    Some(bytes)
}

pub(super) fn from_xz(compressed: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    append(lzma_rust2::XzReader::new(compressed, false), compressed, &mut bytes)?;
    Some(bytes)
}

fn append(decoder: impl Read, compressed: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    let mut bounded = decoder.take(compressed.len() as u64 * LARGEST_EXPANSION - bytes.len() as u64);
    bounded.read_to_end(bytes).ok()?;
    (bounded.limit() > 0).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_ends_at_the_limit() {
        let mut bytes = Vec::new();
        assert_eq!(append(std::io::repeat(0), &[0; 100], &mut bytes), None);
        assert_eq!(bytes.len() as u64, 100 * LARGEST_EXPANSION);
    }
}
