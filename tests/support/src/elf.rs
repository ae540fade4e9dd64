//! Facts about an ELF file, read without `instr`.

use std::collections::HashMap;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

/// The address of each function in the symbol table of `binary`, by symbol.
pub fn function_addresses(binary: &Path) -> HashMap<String, u64> {
    let bytes = std::fs::read(binary).expect("the binary is readable");
    let file = ElfFile64::<Endianness>::parse(&*bytes).expect("the binary is 64-bit ELF");
    file.symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
        .map(|symbol| (symbol.name().expect("symbols are UTF-8").to_owned(), symbol.address()))
        .collect()
}
