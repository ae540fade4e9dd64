//! Reads a thread's records from its process's file, a few blocks at a time.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use instr_runtime::layout::trace::{Record, TraceBlock};
use zerocopy::FromBytes;

const BLOCK_BYTES: u64 = size_of::<TraceBlock>() as u64;
/// A replay holds this much for each thread. The file is opened for each read, since a job may have more processes
/// than one may have open files.
const MOST_BYTES_AT_ONCE: u64 = 16 * BLOCK_BYTES;

/// Where a thread's trace lies.
#[derive(Debug, Clone, Default)]
pub struct Blocks {
    /// Each is read at once.
    stretches: Vec<Range<u64>>,
    /// A running process goes on filling its last block, and every pass must see the same.
    last_used: usize,
    /// When the size limit ended the trace.
    pub cut_at: Option<u64>,
}

impl Blocks {
    pub fn add(&mut self, offset: u32, block: &TraceBlock) {
        let (start, end) = (offset.into(), u64::from(offset) + BLOCK_BYTES);
        match self.stretches.last_mut() {
            Some(last) if last.end == start && end - last.start <= MOST_BYTES_AT_ONCE => last.end = end,
            _ => self.stretches.push(start..end),
        }
        (self.last_used, self.cut_at) = (block.used as usize, Some(block.cut_at).filter(|&at| at != 0));
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// `started` is when the thread did.
    pub fn records<'a>(&'a self, path: &'a Path, started: u64) -> Records<'a> {
        Records { blocks: self, path, next_stretch: 0, bytes: Arc::default(), place: 0, now: started }
    }
}

/// The numbers of a record, followed by zeros.
pub type Numbers = [u64; Record::MOST_NUMBERS];

/// Each record with its time in ticks. A copy is cheap, and reads on by itself.
#[derive(Clone)]
pub struct Records<'a> {
    blocks: &'a Blocks,
    path: &'a Path,
    next_stretch: usize,
    /// The records of the stretch before it.
    bytes: Arc<Vec<u8>>,
    place: usize,
    now: u64,
}

impl Records<'_> {
    /// Whether it has not stopped at damage.
    pub fn is_at_end(&self) -> bool {
        self.next_stretch == self.blocks.stretches.len() && self.place == self.bytes.len()
    }

    #[cold]
    fn load(&mut self) -> Option<()> {
        let stretch = self.blocks.stretches.get(self.next_stretch)?;
        let mut raw = vec![0; (stretch.end - stretch.start) as usize];
        File::open(self.path).and_then(|file| file.read_exact_at(&mut raw, stretch.start)).ok()?;
        let (mut bytes, mut rest) = (Vec::with_capacity(raw.len()), &raw[..]);
        while let Ok((block, after)) = TraceBlock::read_from_prefix(rest) {
            let is_last = after.is_empty() && self.next_stretch + 1 == self.blocks.stretches.len();
            bytes.extend(block.records.get(..if is_last { self.blocks.last_used } else { block.used as usize })?);
            rest = after;
        }
        (self.bytes, self.place, self.next_stretch) = (Arc::new(bytes), 0, self.next_stretch + 1);
        Some(())
    }
}

impl Iterator for Records<'_> {
    type Item = (u64, Record, Numbers);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.place == self.bytes.len() {
            self.load()?;
        }
        let (bytes, mut place) = (&self.bytes[..], self.place);
        let first = number(bytes, &mut place)?;
        let kind = if first & 3 == Record::LONG { number(bytes, &mut place)? } else { first & 3 };
        let (record, mut numbers) = (*Record::ALL.get(kind as usize)?, Numbers::default());
        for slot in &mut numbers[..record.numbers()] {
            *slot = number(bytes, &mut place)?;
        }
        (self.place, self.now) = (place, self.now.saturating_add(first >> 2));
        Some((self.now, record, numbers))
    }
}

#[inline]
fn number(bytes: &[u8], place: &mut usize) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.get(*place)?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        (*place, shift) = (*place + 1, shift + 7);
        if byte < 0x80 {
            return Some(number);
        }
    }
}
