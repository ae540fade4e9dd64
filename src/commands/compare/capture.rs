//! Keeps what the runs print, each distinct output once, in files that vanish with this process.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// One stream of one run.
#[derive(Clone)]
pub struct Output {
    /// Shared by all outputs, and nameless.
    store: Rc<File>,
    start: u64,
    length: u64,
}

impl PartialEq for Output {
    fn eq(&self, other: &Self) -> bool {
        (self.start, self.length) == (other.start, other.length)
    }
}

impl Output {
    /// The output as text. Bytes that are not UTF-8 are escaped, so that they still tell outputs apart.
    pub fn text(&self) -> io::Result<String> {
        let mut text = String::new();
        for chunk in self.last_bytes(self.length)?.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        Ok(text)
    }

    /// The end of the output, indented for a message; `None` if there is nothing to show.
    pub fn last_lines(&self) -> Option<String> {
        const BYTES: u64 = 1000;
        const LINES: usize = 8;
        let bytes = self.last_bytes(BYTES.min(self.length)).ok()?;
        let lines: Vec<_> = String::from_utf8_lossy(&bytes).trim().lines().map(|line| format!("  {line}")).collect();
        (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(LINES)..].join("\n"))
    }

    fn last_bytes(&self, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count as usize];
        self.store.read_exact_at(&mut bytes, self.start + self.length - count)?;
        Ok(bytes)
    }
}

/// Outputs wait on disk because a child's peak memory would include what this process held when it forked.
pub struct Captures {
    store: Rc<File>,
    by_hash: HashMap<u64, Output>,
}

impl Captures {
    pub fn new() -> io::Result<Self> {
        Ok(Self { store: Rc::new(tempfile::tempfile()?), by_hash: HashMap::new() })
    }

    /// Takes in the file that a finished run wrote to.
    pub fn keep(&mut self, mut written: File) -> io::Result<Output> {
        // A descendant that outlives the run may go on writing.
        let length = written.metadata()?.len();
        written.rewind()?;
        let hash = hash_of((&written).take(length))?;
        if let Some(known) = self.by_hash.get(&hash) {
            return Ok(known.clone());
        }
        written.rewind()?;
        let mut store = &*self.store;
        let start = store.seek(SeekFrom::End(0))?;
        let length = io::copy(&mut written.take(length), &mut store)?;
        let output = Output { store: Rc::clone(&self.store), start, length };
        self.by_hash.insert(hash, output.clone());
        Ok(output)
    }
}

fn hash_of(contents: impl Read) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(1 << 16, contents);
    let mut hasher = DefaultHasher::new();
    while !reader.fill_buf()?.is_empty() {
        hasher.write(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(hasher.finish())
}
