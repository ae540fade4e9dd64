//! Finds the few globs that could match a text, without trying them all.
//!
//! A glob with wildcards is filed under one window of its longest literal. Looking up each window of a text then
//! costs the same for ten globs as for ten thousand.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use crate::glob::Glob;

/// Window widths in bytes. A literal uses the widest that fits, as the most selective.
const WIDTHS: [usize; 5] = [16, 8, 4, 2, 1];
/// Most windows of a text should land on an empty slot.
const SLOTS_PER_GLOB: usize = 32;
const MAX_SLOTS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Index<'a> {
    exact: BTreeMap<&'a str, Vec<usize>>,
    without_literal: Vec<usize>,
    /// For each slot, 0 or one more than the position of its newest entry.
    slots: Vec<u32>,
    entries: Vec<Entry<'a>>,
    widths_in_use: Vec<usize>,
}

#[derive(Debug)]
struct Entry<'a> {
    glob: usize,
    literal: &'a [u8],
    window_offset: usize,
    /// The entry before this one in its slot, encoded like `Index::slots`.
    previous: u32,
    entries_in_slot: u32,
}

impl<'a> Index<'a> {
    /// Files each glob under the number that comes with it.
    pub(crate) fn new(globs: &[(usize, &'a Glob)]) -> Self {
        let with_wildcards = globs.iter().filter(|(_, glob)| glob.exact_text().is_none()).count();
        let mut index = Self {
            exact: BTreeMap::new(),
            without_literal: Vec::new(),
            slots: vec![0; (with_wildcards * SLOTS_PER_GLOB).next_power_of_two().min(MAX_SLOTS)],
            entries: Vec::with_capacity(with_wildcards),
            widths_in_use: Vec::new(),
        };
        for &(number, glob) in globs {
            match (glob.exact_text(), glob.longest_literal()) {
                (Some(text), _) => index.exact.entry(text).or_default().push(number),
                (None, Some(literal)) => index.file_literal(number, literal.as_bytes()),
                (None, None) => index.without_literal.push(number),
            }
        }
        index
    }

    /// Picks the least crowded window, since generated patterns share most of their text.
    fn file_literal(&mut self, glob: usize, literal: &'a [u8]) {
        let width = WIDTHS.into_iter().find(|&width| width <= literal.len()).unwrap_or(1);
        let choices = literal.windows(width).enumerate().rev().map(|(offset, window)| {
            let slot = self.slot_of(window);
            (self.entry(self.slots[slot]).map_or(0, |entry| entry.entries_in_slot), slot, offset)
        });
        let Some((crowd, slot, window_offset)) = choices.min_by_key(|&(crowd, ..)| crowd) else { return };
        self.entries.push(Entry {
            glob,
            literal,
            window_offset,
            previous: self.slots[slot],
            entries_in_slot: crowd + 1,
        });
        self.slots[slot] = self.entries.len() as u32;
        if !self.widths_in_use.contains(&width) {
            self.widths_in_use.push(width);
        }
    }

    fn entry(&self, link: u32) -> Option<&Entry<'a>> {
        self.entries.get((link as usize).checked_sub(1)?)
    }

    #[inline(always)]
    fn slot_of(&self, window: &[u8]) -> usize {
        const ODD_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut bytes = [0; 16];
        bytes[..window.len()].copy_from_slice(window);
        let value = u128::from_le_bytes(bytes);
        let mixed = (value as u64).wrapping_mul(ODD_MULTIPLIER).rotate_left(29) ^ (value >> 64) as u64;
        (mixed.wrapping_mul(ODD_MULTIPLIER) >> (u64::BITS - MAX_SLOTS.ilog2())) as usize & (self.slots.len() - 1)
    }

    /// The globs that cannot be looked up, such as `*`.
    pub(crate) fn without_literal(&self) -> &[usize] {
        &self.without_literal
    }

    /// The globs that are `text` and nothing else.
    pub(crate) fn equal_to(&self, text: &str) -> &[usize] {
        self.exact.get(text).map_or(&[], Vec::as_slice)
    }

    /// Adds the globs with wildcards whose longest literal occurs in `text`, perhaps more than once.
    pub(crate) fn find_inside(&self, text: &str, found: &mut Vec<usize>) {
        for width in &self.widths_in_use {
            // A constant width turns each window into one load.
            match width {
                16 => self.scan::<16>(text.as_bytes(), found),
                8 => self.scan::<8>(text.as_bytes(), found),
                4 => self.scan::<4>(text.as_bytes(), found),
                2 => self.scan::<2>(text.as_bytes(), found),
                _ => self.scan::<1>(text.as_bytes(), found),
            }
        }
    }

    fn scan<const WIDTH: usize>(&self, text: &[u8], found: &mut Vec<usize>) {
        for (position, window) in text.windows(WIDTH).enumerate() {
            let mut link = self.slots[self.slot_of(window)];
            while let Some(entry) = self.entry(link) {
                let start = position.checked_sub(entry.window_offset);
                if start.is_some_and(|start| text[start..].starts_with(entry.literal)) {
                    found.push(entry.glob);
                }
                link = entry.previous;
            }
        }
    }
}
