//! A mutator for binary formats. libFuzzer's own mostly move bytes, which ruins every offset after them.

/// The values at which sums, products, casts and allocations go wrong.
const EDGES: [u64; 12] =
    [0, 1, 0xffff, 0xff_ffff, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 40, 1 << 56, (1 << 63) - 1, 1 << 63, !0];

/// Overwrites a few aligned numbers in place or, one time in four, leaves the choice to libFuzzer.
pub fn mutate_fields(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    if size < 8 || random.u8(..4) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let words = data[..size].as_chunks_mut::<8>().0;
    for _ in 0..random.u8(1..4) {
        // Most zeros are padding.
        let mut in_use = || (0..16).map(|_| random.usize(..words.len())).find(|&at| words[at] != [0; 8]).unwrap_or(0);
        let (place, other) = (in_use(), in_use());
        let width = [1, 2, 4, 4, 8, 8][random.usize(..6)];
        let start = random.usize(..8 / width) * width;
        let from_start = |word: [u8; 8]| u64::from_le_bytes(word) >> (8 * start);
        let step = 1 << random.u8(..13);
        let value = match random.u8(..6) {
            0 => from_start(words[other]),
            1 => from_start(words[place]).wrapping_add(step),
            2 => from_start(words[place]).wrapping_sub(step),
            3 => random.u64(..),
            _ => EDGES[random.usize(..EDGES.len())],
        };
        words[place][start..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    size
}
