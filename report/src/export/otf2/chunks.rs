//! OTF2's container: records of compressed numbers, in chunks of a fixed size that no record crosses.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// Opens a file or a chunk, and says that numbers are little-endian.
pub(super) const HEADER: [u8; 2] = [3, 0x42];
pub(super) const END_OF_FILE: [u8; 2] = [2, 1];
/// Stands for a missing reference or time.
pub(super) const UNDEFINED: u64 = u64::MAX;

const TIMESTAMP: u8 = 5;
/// The header, and the numbers of the chunk's first and last event.
const CHUNK_HEADER_BYTES: usize = 18;
/// A timestamp and the end of the file always fit after the longest record that is let in.
const SPARE_BYTES: usize = 32;
/// Every thread of a job holds up to this much.
const FLUSH_BYTES: usize = 64 << 10;

/// The bytes of one record.
#[derive(Default)]
pub(super) struct Record(Vec<u8>);

impl Record {
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    /// How many bytes follow, and then those.
    pub fn number(&mut self, number: u64) -> &mut Self {
        if number == UNDEFINED {
            return self.byte(0xff);
        }
        let bytes = (u64::BITS - number.leading_zeros()).div_ceil(8) as usize;
        let end = self.0.len() + 1 + bytes;
        self.byte(bytes as u8).0.extend(number.to_le_bytes());
        self.0.truncate(end);
        self
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> &mut Self {
        numbers.into_iter().fold(self, Self::number)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend(text.as_bytes());
        self.byte(0)
    }

    /// Starts a record that states its length, as all do but those with a single number.
    pub fn sized(&mut self, kind: u8, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        fill(self.byte(kind).byte(0));
        match self.0.len() - 2 {
            short @ ..0xff => self.0[1] = short as u8,
            long => drop(self.0.splice(1..2, [0xff].into_iter().chain((long as u64).to_le_bytes()))),
        }
        self
    }
}

/// Writes one file. That is open only for each write, since a job may have more threads than one may have open files.
pub(super) struct Chunks {
    path: PathBuf,
    size: usize,
    /// Where the chunk starts in the file, and how much of it is not in the buffer.
    start: u64,
    written: usize,
    buffer: Vec<u8>,
    record: Record,
    first_event: u64,
    /// The time of the chunk's latest event.
    time_ns: Option<u64>,
    pub events: u64,
    pub definitions: u64,
}

impl Chunks {
    pub fn new(path: PathBuf, size: usize) -> Self {
        let (start, buffer, record, time_ns, events, definitions) = Default::default();
        Self {
            path,
            size,
            start,
            written: CHUNK_HEADER_BYTES,
            buffer,
            record,
            first_event: 1,
            time_ns,
            events,
            definitions,
        }
    }

    pub fn definition(&mut self, kind: u8, fill: impl FnOnce(&mut Record) -> &mut Record) -> io::Result<()> {
        self.prepare(|record| record.sized(kind, fill))?;
        self.buffer.extend(&self.record.0);
        self.definitions += 1;
        Ok(())
    }

    pub fn event(&mut self, time_ns: u64, fill: impl FnOnce(&mut Record) -> &mut Record) -> io::Result<()> {
        self.prepare(fill)?;
        if self.time_ns.replace(time_ns) != Some(time_ns) {
            self.buffer.push(TIMESTAMP);
            self.buffer.extend(time_ns.to_le_bytes());
        }
        self.buffer.extend(&self.record.0);
        self.events += 1;
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.buffer.extend(END_OF_FILE);
        self.flush()
    }

    /// Encodes the next record, and makes room for it.
    fn prepare(&mut self, fill: impl FnOnce(&mut Record) -> &mut Record) -> io::Result<()> {
        self.record.0.clear();
        let needed = fill(&mut self.record).0.len() + SPARE_BYTES;
        if self.written + self.buffer.len() + needed <= self.size {
            return if self.buffer.len() + needed > FLUSH_BYTES { self.flush() } else { Ok(()) };
        }
        if CHUNK_HEADER_BYTES + needed > self.size {
            return Err(io::Error::other(format!("a name or list of {needed} bytes is too long for OTF2")));
        }
        // The rest of the chunk is never written, and a zero ends it.
        self.flush()?;
        (self.start, self.written) = (self.start + self.size as u64, CHUNK_HEADER_BYTES);
        (self.first_event, self.time_ns) = (self.events + 1, None);
        Ok(())
    }

    #[cold]
    fn flush(&mut self) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        let header = [&HEADER[..], &self.first_event.to_le_bytes(), &self.events.to_le_bytes()].concat();
        file.write_all_at(&header, self.start)?;
        file.write_all_at(&self.buffer, self.start + self.written as u64)?;
        self.written += self.buffer.len();
        self.buffer.clear();
        Ok(())
    }
}
