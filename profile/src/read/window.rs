//! Reads a process's file a part at a time, since a trace may make it gigabytes long.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

const WINDOW_BYTES: usize = 1 << 19;
const PAGE_BYTES: u64 = 4096;

pub struct Window {
    file: File,
    /// As it was at first. A running process's file grows.
    pub length: u64,
    start: u64,
    bytes: Vec<u8>,
    /// What has been asked for aside, by page.
    pages: FxHashMap<u64, Vec<u8>>,
    /// The first failure of a read, after which the file seems to end.
    pub error: Option<io::Error>,
}

impl Window {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self { file, length, start: 0, bytes: Vec::new(), pages: FxHashMap::default(), error: None })
    }

    /// Moves the window there if need be.
    pub fn bytes(&mut self, offset: u64, count: usize) -> Option<&[u8]> {
        if self.held(offset, count).is_none() && offset + count as u64 <= self.length {
            let buffer = std::mem::take(&mut self.bytes);
            (self.start, self.bytes) = (offset, self.read(buffer, offset, count.max(WINDOW_BYTES)));
        }
        self.held(offset, count)
    }

    pub fn at<T: FromBytes>(&mut self, offset: u32) -> Option<T> {
        T::read_from_bytes(self.bytes(offset.into(), size_of::<T>())?).ok()
    }

    /// A number from anywhere in the file. The window stays where it is.
    pub fn aside<T: FromBytes>(&mut self, offset: u32) -> Option<T> {
        let (offset, count) = (u64::from(offset), size_of::<T>());
        if let Some(bytes) = self.held(offset, count) {
            return T::read_from_bytes(bytes).ok();
        }
        let page = offset - offset % PAGE_BYTES;
        if !self.pages.contains_key(&page) {
            let bytes = self.read(Vec::new(), page, PAGE_BYTES as usize);
            self.pages.insert(page, bytes);
        }
        T::read_from_bytes(self.pages[&page].get((offset - page) as usize..)?.get(..count)?).ok()
    }

    fn held(&self, offset: u64, count: usize) -> Option<&[u8]> {
        self.bytes.get(offset.checked_sub(self.start)? as usize..)?.get(..count)
    }

    fn read(&mut self, mut buffer: Vec<u8>, offset: u64, most: usize) -> Vec<u8> {
        buffer.resize(most.min(self.length.saturating_sub(offset) as usize), 0);
        if let Err(error) = self.file.read_exact_at(&mut buffer, offset) {
            self.error.get_or_insert(error);
            buffer.clear();
        }
        buffer
    }
}
