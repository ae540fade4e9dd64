//! The objects that the dynamic loader has loaded, read from its list for debuggers.

use alloc::boxed::Box;
use core::ffi::{CStr, c_char};

use crate::image::procfs::Auxiliary;

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_DEBUG: usize = 21;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// The public start of the loader's `link_map`.
#[repr(C)]
pub struct Object {
    pub bias: usize,
    path: *const c_char,
    pub dynamic: *const [usize; 2],
    next: Option<&'static Object>,
}

#[repr(C)]
pub struct Symbol {
    name: u32,
    info: u8,
    visibility: u8,
    section: u16,
    value: usize,
    pub size: usize,
}

#[repr(C)]
pub struct Relocation {
    pub offset: usize,
    kind: u32,
    pub symbol: u32,
    addend: usize,
}

#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    rest: [usize; 4],
}

/// The program headers of the file that the kernel started.
pub struct Headers(&'static [ProgramHeader]);

impl Headers {
    const PT_LOAD: u32 = 1;
    const PT_DYNAMIC: u32 = 2;
    const PT_PHDR: u32 = 6;

    pub fn new(auxiliary: &Auxiliary) -> Self {
        let start = auxiliary.get(Auxiliary::PROGRAM_HEADERS).filter(|&start| start != 0);
        let table = start.zip(auxiliary.get(Auxiliary::PROGRAM_HEADER_COUNT));
        // SAFETY: The kernel says that they are there.
        Self(table.map_or(&[], |(start, count)| unsafe { core::slice::from_raw_parts(start as _, count) }))
    }

    fn address(&self, kind: u32) -> Option<usize> {
        self.0.iter().find(|header| header.kind == kind).map(|header| header.address)
    }

    /// The address of the program's dynamic section, or 0.
    pub fn program_dynamic(&self) -> usize {
        self.program_of_loader().or_else(|| self.dynamic_section()).unwrap_or(0)
    }

    /// The address of the dynamic section, if the file says where its headers load, as a dynamic program does.
    fn dynamic_section(&self) -> Option<usize> {
        let bias = (self.0.as_ptr() as usize).wrapping_sub(self.address(Self::PT_PHDR)?);
        Some(bias.wrapping_add(self.address(Self::PT_DYNAMIC)?))
    }

    /// If the file is the loader, as in `ld.so PROGRAM`, the address of the dynamic section of that program.
    pub fn program_of_loader(&self) -> Option<usize> {
        const AFTER_ELF_HEADER: usize = 64;
        const SMALLEST_PAGE: usize = 4096;
        let bias = (self.0.as_ptr() as usize).wrapping_sub(AFTER_ELF_HEADER);
        let follows_elf_header = self.address(Self::PT_PHDR).is_none_or(|own| own == AFTER_ELF_HEADER);
        (follows_elf_header && bias.is_multiple_of(SMALLEST_PAGE) && self.address(Self::PT_LOAD)? == 0).then_some(())?;
        let dynamic = (bias + self.address(Self::PT_DYNAMIC)?) as _;
        entry(dynamic, DT_DEBUG).is_none().then_some(())?;
        let loader: &Object = Box::leak(Box::new(Object { bias, path: c"".as_ptr(), dynamic, next: None }));
        // SAFETY: This is the loader's name for the structure.
        let debug = unsafe { &*(loader.symbols()?.find("_r_debug")? as *const Debug) };
        Some(debug.first?.dynamic as usize)
    }
}

/// Each is a tag and a value.
fn entries(dynamic: *const [usize; 2]) -> impl Iterator<Item = &'static [usize; 2]> {
    // SAFETY: A dynamic section ends with the tag 0.
    let entries = (0..).map_while(move |index| unsafe { dynamic.as_ref().map(|_| &*dynamic.add(index)) });
    entries.take_while(|entry| entry[0] != 0)
}

fn entry(dynamic: *const [usize; 2], tag: usize) -> Option<usize> {
    entries(dynamic).find(|entry| entry[0] == tag).map(|entry| entry[1])
}

/// The loader's `r_debug`.
#[repr(C)]
struct Debug {
    version: i32,
    first: Option<&'static Object>,
    breakpoint: usize,
    state: i32,
    own_bias: usize,
}

fn debug(program_dynamic: usize) -> Option<&'static Debug> {
    // SAFETY: The loader has put the structure's address there, or has left it null.
    entry(program_dynamic as _, DT_DEBUG).and_then(|debug| unsafe { (debug as *const Debug).as_ref() })
}

/// In the order of symbol lookup, the program first. Only the thread that is loading a module may ask.
pub fn objects(program_dynamic: usize) -> impl Iterator<Item = &'static Object> + Clone {
    core::iter::successors(debug(program_dynamic).and_then(|debug| debug.first), |object| object.next)
}

/// Those before the loader itself: the program, and at least what it links directly. They are never unloaded.
pub fn permanent_objects(program_dynamic: usize) -> impl Iterator<Item = &'static Object> {
    let loader = debug(program_dynamic).map(|debug| debug.own_bias);
    let count = objects(program_dynamic).skip(1).position(|object| Some(object.bias) == loader);
    objects(program_dynamic).take(1 + count.unwrap_or(0))
}

impl Symbol {
    pub const FUNCTION: u8 = 2;
    pub const INDIRECT_FUNCTION: u8 = 10;

    pub fn is_defined_function(&self) -> bool {
        self.section != 0 && self.info & 0xf == Self::FUNCTION
    }

    /// The address and the value of the word to write for the symbol to be of another kind.
    pub fn word_for_kind(&self, kind: u8) -> (usize, usize) {
        let ([a, b, c, d], [g, h]) = (self.name.to_ne_bytes(), self.section.to_ne_bytes());
        let word = usize::from_ne_bytes([a, b, c, d, self.info & 0xf0 | kind, self.visibility, g, h]);
        (core::ptr::from_ref(self) as usize, word)
    }
}

/// An object's dynamic symbols.
#[derive(Clone, Copy)]
pub struct Symbols {
    pub object: &'static Object,
    table: *const Symbol,
    names: *const c_char,
    hashes: Option<Hashes>,
}

impl Object {
    pub fn path(&self) -> &'static [u8] {
        // SAFETY: The loader gives every object a path, if only an empty one.
        unsafe { CStr::from_ptr(self.path) }.to_bytes()
    }

    pub fn file_name(&self) -> &'static [u8] {
        self.path().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The words to write so that the dynamic section at `original` says what the loader's does, if that is another.
    /// Garbage collectors and unwinders look there for the list of objects.
    pub fn updates_of(&self, original: usize) -> impl Iterator<Item = (usize, usize)> {
        let stale = if original == self.dynamic as usize { core::ptr::null() } else { original as _ };
        entries(stale).filter(|&&[tag, _]| tag != DT_NEEDED).filter_map(|[tag, old]| {
            Some((core::ptr::from_ref(old) as usize, entry(self.dynamic, *tag).filter(|new| new != old)?))
        })
    }

    /// The loader adds the bias to these entries, unless the section is read-only. The comparison is signed because
    /// gVisor and Linux before 3.14, as in RHEL 7, link the vDSO just below address zero.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let address = entry(self.dynamic, tag)?;
        let lacks_bias = (address as isize) < self.bias as isize;
        Some(if lacks_bias { address.wrapping_add(self.bias) } else { address } as _)
    }

    pub fn symbols(&'static self) -> Option<Symbols> {
        Some(Symbols {
            object: self,
            table: self.table(DT_SYMTAB)?,
            names: self.table(DT_STRTAB)?,
            hashes: Hashes::of(self),
        })
    }

    /// Those that name a symbol.
    pub fn relocations(&self) -> impl Iterator<Item = &'static Relocation> {
        let list = |start, size| -> Option<&'static [Relocation]> {
            let length = entry(self.dynamic, size)? / size_of::<Relocation>();
            // SAFETY: The loader has applied the same table.
            Some(unsafe { core::slice::from_raw_parts(self.table(start)?, length) })
        };
        let relative = entry(self.dynamic, DT_RELACOUNT).unwrap_or(0);
        let data = list(DT_RELA, DT_RELASZ).unwrap_or_default().iter().skip(relative);
        data.chain(list(DT_JMPREL, DT_PLTRELSZ).unwrap_or_default()).filter(|relocation| relocation.symbol != 0)
    }
}

/// A `DT_GNU_HASH` table.
#[derive(Clone, Copy)]
struct Hashes {
    buckets: &'static [u32],
    first_symbol: u32,
    chains: *const u32,
}

impl Hashes {
    fn of(object: &Object) -> Option<Self> {
        let table = object.table::<u32>(DT_GNU_HASH)?;
        // SAFETY: This is the table's layout: four words, a Bloom filter of 64-bit words, buckets and chains.
        unsafe {
            let [buckets, first_symbol, filter_words] = *table.cast::<[u32; 3]>();
            let buckets = core::slice::from_raw_parts(table.add(4 + 2 * filter_words as usize), buckets as usize);
            Some(Self { buckets, first_symbol, chains: buckets.as_ptr_range().end })
        }
    }

    /// A symbol's hash, but for the lowest bit, which ends a chain.
    fn word(&self, index: u32) -> u32 {
        // SAFETY: Indices come from the buckets, and every chain ends.
        unsafe { *self.chains.add((index - self.first_symbol) as usize) }
    }

    /// The symbols in the chain that starts with `first`.
    fn chain(&self, first: u32) -> core::ops::Range<u32> {
        let is_last = |&index: &u32| self.word(index) & 1 != 0;
        if first == 0 { 0..0 } else { first..(first..).find(is_last).unwrap_or(first) + 1 }
    }
}

impl Symbols {
    pub fn at(&self, index: u32) -> &'static Symbol {
        // SAFETY: Indices come from the object's own hash table and relocations.
        unsafe { &*self.table.add(index as usize) }
    }

    pub fn name(&self, symbol: &Symbol) -> &'static [u8] {
        // SAFETY: The symbol is this object's, and its name is terminated.
        unsafe { CStr::from_ptr(self.names.add(symbol.name as usize)) }.to_bytes()
    }

    pub fn address(&self, symbol: &Symbol) -> usize {
        self.object.bias.wrapping_add(symbol.value)
    }

    /// The address and the value of the word to write for the symbol to name another address.
    pub fn word_for_address(&self, symbol: &Symbol, address: usize) -> (usize, usize) {
        (&raw const symbol.value as usize, address.wrapping_sub(self.object.bias))
    }

    /// Every symbol that the object may export.
    pub fn all(self) -> impl Iterator<Item = &'static Symbol> {
        let indices = match self.hashes {
            Some(hashes) => hashes.first_symbol..hashes.chain(hashes.buckets.iter().copied().max().unwrap_or(0)).end,
            // SAFETY: The second word of the older kind of table is the number of symbols.
            None => 0..self.object.table::<u32>(DT_HASH).map_or(0, |table| unsafe { *table.add(1) }),
        };
        indices.map(move |index| self.at(index))
    }

    /// What the object exports under `name`.
    pub fn symbol(self, name: &str) -> Option<&'static Symbol> {
        let defines = |symbol: &&Symbol| symbol.section != 0 && self.name(symbol) == name.as_bytes();
        let Some(hashes) = self.hashes else { return self.all().find(defines) };
        let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let first = hashes.buckets[(hash as usize).checked_rem(hashes.buckets.len())?];
        hashes
            .chain(first)
            .filter(|&index| hashes.word(index) | 1 == hash | 1)
            .map(|index| self.at(index))
            .find(defines)
    }

    /// Its address.
    pub fn find(self, name: &str) -> Option<usize> {
        self.symbol(name).map(|symbol| self.address(symbol))
    }
}
