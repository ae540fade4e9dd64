//! Builds the programs that tests read.

use std::path::PathBuf;
use std::process::Command;

use super::{Binary, InputError};

/// A temporary folder in which a shell command has built the file `out`.
pub struct Sample {
    folder: tempfile::TempDir,
    /// The contents of `out`.
    pub bytes: Vec<u8>,
}

impl Sample {
    /// Saves `source` under `name`, then runs `script` beside it.
    pub fn build(name: &str, source: &str, script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), source).unwrap();
        let output = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Self { bytes: std::fs::read(folder.path().join("out")).unwrap(), folder }
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Reads `out`.
    pub fn parse(&self) -> Result<Binary<'_>, InputError> {
        Binary::parse(&self.bytes, &self.path("out"), None)
    }

    /// Makes the ELF header forget the section headers, as `sstrip` does.
    pub fn without_sections(mut self) -> Self {
        let (header, _) =
            object::from_bytes_mut::<object::elf::FileHeader64<object::LittleEndian>>(&mut self.bytes).unwrap();
        (header.e_shoff, header.e_shnum, header.e_shstrndx) = Default::default();
        self
    }
}

/// The address of the function that has a name.
pub fn address_of(binary: &Binary, name: &str) -> u64 {
    let symbol = binary.symbols.iter().find(|symbol| symbol.names.iter().any(|alias| alias == name));
    symbol.unwrap_or_else(|| panic!("no symbol {name}")).address
}
