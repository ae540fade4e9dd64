//! What a plan asks the writer to add to a file and to change in it.

/// Everything that makes a file a measured one. Addresses are as stated in the file.
#[derive(Debug, Default)]
pub struct Additions {
    /// By ascending address, in the `FreeSpace`; an address below zero wraps. A change of access starts a new page.
    /// A section takes over the name of the original's, and `.eh_frame_hdr` also its segment.
    pub sections: Vec<Section>,
    /// Bytes that replace the original's code at an address.
    pub patches: Vec<(u64, Vec<u8>)>,
    /// Names for debuggers and profilers. One is dropped if the file already names a function at its address.
    pub symbols: Vec<Symbol>,
    /// The new `e_entry`.
    pub entry: Option<u64>,
    /// The new `DT_INIT`.
    pub init: Option<u64>,
    /// The new `DT_FINI`.
    pub fini: Option<u64>,
}

impl Additions {
    /// Follows the file to addresses that are this much higher.
    pub(super) fn raise(&mut self, rise: u64) {
        let sections = self.sections.iter_mut().map(|section| &mut section.address);
        let patches = self.patches.iter_mut().map(|(address, _)| address);
        let symbols = self.symbols.iter_mut().map(|symbol| &mut symbol.address);
        let entries = [&mut self.entry, &mut self.init, &mut self.fini].into_iter().flatten();
        for address in sections.chain(patches).chain(symbols).chain(entries) {
            *address = address.wrapping_add(rise);
        }
    }
}

/// New bytes to load.
#[derive(Debug)]
pub struct Section {
    pub name: &'static str,
    pub address: u64,
    pub access: Access,
    pub bytes: Vec<u8>,
}

/// What a program may do with a section. It can always read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadWrite,
    Execute,
    Read,
}

/// A local function symbol.
#[derive(Debug)]
pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
}
