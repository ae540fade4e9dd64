//! Facts about an ELF file, read without `instr`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolKind};

use crate::Sandbox;

/// The address of each function in the symbol table of `binary`, by symbol.
pub fn function_addresses(binary: &Path) -> HashMap<String, u64> {
    function_symbols(binary).into_iter().collect()
}

/// The same as a list, since several may have one name.
pub(crate) fn function_symbols(binary: &Path) -> Vec<(String, u64)> {
    let bytes = std::fs::read(binary).expect("the binary is readable");
    let file = ElfFile64::<Endianness>::parse(&*bytes).expect("the binary is 64-bit ELF");
    file.symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
        .map(|symbol| (symbol.name().expect("symbols are UTF-8").to_owned(), symbol.address()))
        .collect()
}

/// The `.text` section of an ELF file.
pub struct Code {
    address: u64,
    file_offset: u64,
    is_movable: bool,
    bytes: Vec<u8>,
}

impl Code {
    /// Reads the code of `binary`.
    pub fn read(binary: &Path) -> Self {
        let bytes = std::fs::read(binary).expect("the binary is readable");
        let file = ElfFile64::<Endianness>::parse(&*bytes).expect("the binary is 64-bit ELF");
        let text = file.section_by_name(".text").expect("the binary has a .text section");
        let (file_offset, _) = text.file_range().expect(".text is in the file");
        let is_movable = file.kind() == ObjectKind::Dynamic;
        Self {
            address: text.address(),
            file_offset,
            is_movable,
            bytes: text.data().expect(".text is readable").to_vec(),
        }
    }

    /// Whether the file can be loaded at any address.
    pub fn is_movable(&self) -> bool {
        self.is_movable
    }

    /// The code from `address` on, if that lies in the section.
    pub fn at(&self, address: u64) -> Option<&[u8]> {
        self.bytes.get(address.checked_sub(self.address)? as usize..).filter(|rest| !rest.is_empty())
    }

    /// The address of the byte at `file_offset`, which must be in the same segment as the section.
    pub fn address_of(&self, file_offset: u64) -> u64 {
        file_offset.wrapping_sub(self.file_offset).wrapping_add(self.address)
    }
}

/// What `eu-elflint` objects to in a file, without the indices and addresses that a rewrite changes.
pub fn elflint_complaints(sandbox: &Sandbox, file: &str) -> BTreeSet<String> {
    let lint =
        sandbox.tool("eu-elflint").args(["--gnu-ld", "--quiet", file]).time_limit(Duration::from_secs(1800)).run();
    let without_numbers = |word: &str| match word.starts_with("0x") {
        true => String::new(),
        false => word.replace(|letter: char| letter.is_ascii_digit(), ""),
    };
    // A stripped file's output repeats its dynamic symbols, faults and all.
    lint.stdout
        .replace(".symtab", ".dynsym")
        .lines()
        .map(|line| line.split(' ').map(without_numbers).collect())
        .collect()
}
