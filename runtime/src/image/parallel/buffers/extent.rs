//! Which bytes a buffer has.

use core::ops::Range;

/// Offsets in a buffer: where a stretch of its own bytes starts, and where it ends.
pub type Run = [u32; 2];

/// The memory that an operation reads or fills.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: usize,
    /// From its first byte to its last.
    pub span: usize,
    pub shape: Shape,
    /// The library fills it.
    pub is_incoming: bool,
    /// That of the call which began the operation.
    pub site: u32,
}

/// Which of the bytes in a buffer's span are its own.
#[derive(Clone, Copy)]
pub enum Shape {
    Solid,
    /// In ascending order.
    Runs(&'static [Run]),
    /// Only the first and the last are sure to be.
    Unknown,
}

impl Buffer {
    pub fn has_holes(&self) -> bool {
        !matches!(self.shape, Shape::Solid)
    }

    pub fn bounds(&self) -> Range<usize> {
        self.address..self.address + self.span
    }

    /// The part that a message of this size has filled. With holes, it is taken to be the whole.
    pub fn filled_with(self, bytes: u64) -> Option<Self> {
        (bytes > 0).then_some(Self { span: if self.has_holes() { self.span } else { bytes as usize }, ..self })
    }

    fn run_count(&self) -> usize {
        match self.shape {
            Shape::Solid => 1,
            Shape::Runs(runs) => runs.len(),
            Shape::Unknown => 2,
        }
    }

    fn run(&self, index: usize) -> Range<usize> {
        let [start, end] = match self.shape {
            Shape::Solid => [0, self.span],
            Shape::Runs(runs) => runs[index].map(|offset| offset as usize),
            Shape::Unknown if index == 0 => [0, 1],
            Shape::Unknown => [self.span - 1, self.span],
        };
        self.address + start..self.address + end
    }

    /// The first byte in a range that is sure to be its own.
    pub fn first_in(&self, bytes: &Range<usize>) -> Option<usize> {
        let passed = match self.shape {
            Shape::Runs(runs) => runs.partition_point(|&[_, end]| self.address + end as usize <= bytes.start),
            _ => 0,
        };
        let run = (passed..self.run_count()).map(|index| self.run(index)).find(|run| run.end > bytes.start)?;
        Some(run.start.max(bytes.start)).filter(|&first| first < bytes.end)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.first_in(&(address..address + 1)).is_some()
    }

    /// Whether they are sure to share a byte.
    pub fn meets(&self, other: &Self) -> bool {
        self.first_in(&other.bounds()).is_some()
            && (0..other.run_count()).any(|index| self.first_in(&other.run(index)).is_some())
    }

    fn word_bytes(&self) -> usize {
        if self.has_holes() { 1 } else { 1 << (self.address | self.span | size_of::<u64>()).trailing_zeros() }
    }

    /// The address and size of the word that holds an offset, or of the last.
    pub fn word_at(&self, offset: usize) -> (usize, usize) {
        (self.address + (offset.min(self.span - 1) & !(self.word_bytes() - 1)), self.word_bytes())
    }

    /// The address and size of the `nth` word to watch. The ends come first, and then ever finer divisions.
    pub fn word(&self, nth: u32) -> (usize, usize) {
        let count = if self.has_holes() { self.run_count() } else { self.span / self.word_bytes() };
        let landmarks = [0, count - 1, count / 2, 1, count.saturating_sub(2), count / 3, 2 * count / 3];
        let division = || ((u128::from((nth - 5).reverse_bits()) * count as u128) >> 32) as usize;
        let index = landmarks.get(nth as usize).copied().unwrap_or_else(division).min(count - 1);
        match self.shape {
            Shape::Solid => self.word_at(index * self.word_bytes()),
            _ if nth.is_multiple_of(2) => (self.run(index).start, 1),
            _ => (self.run(index).end - 1, 1),
        }
    }
}
