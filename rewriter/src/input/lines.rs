//! Finds the source line of any instruction, from DWARF.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use gimli::{EndianRcSlice, LittleEndian};

use super::Source;
use super::elf::Elf;
use super::sources::SECTIONS_READ;

/// Where the system's and the compilers' headers are. Their inline functions are not the user's to change.
const FOREIGN_FOLDERS: [&str; 4] = ["/usr/include", "/usr/lib", "/usr/local/include", "/rustc"];

/// A file's line tables.
pub struct Lines(addr2line::Context<EndianRcSlice<LittleEndian>>);

impl Lines {
    pub(super) fn read(file: &Elf) -> Option<Self> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| {
            let bytes = SECTIONS_READ.contains(&id).then(|| file.debug_section(id.name())).flatten();
            Ok::<_, Infallible>(EndianRcSlice::new(bytes.unwrap_or_default().into(), LittleEndian))
        });
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// Of the inlined calls that lead to an address, the innermost line that is the program's own.
    pub fn at(&self, address: u64) -> Option<Source> {
        let is_foreign = |source: &Source| FOREIGN_FOLDERS.iter().any(|it| Path::new(&source.file).starts_with(it));
        self.leading_to(address).min_by_key(is_foreign)
    }

    /// The outermost of them.
    pub fn outermost_at(&self, address: u64) -> Option<Source> {
        self.leading_to(address).last()
    }

    fn leading_to(&self, address: u64) -> impl Iterator<Item = Source> {
        let mut frames = self.0.find_frames(address).skip_all_loads().ok();
        std::iter::from_fn(move || frames.as_mut()?.next().ok()?).filter_map(|frame| {
            let place = frame.location?;
            let file = Path::new(place.file?).components().collect::<PathBuf>().to_string_lossy().into_owned();
            Some(Source { file, line: place.line.filter(|&line| line > 0)? })
        })
    }
}
