//! Reads a program or shared library, and refuses what cannot be rewritten.
//!
//! All addresses are as stated in the file. Nothing in the file is trusted.

mod compression;
mod debug_file;
mod dynamic;
mod elf;
mod error;
mod exports;
mod identify;
mod image;
mod lines;
pub mod names;
mod refusals;
mod relocations;
#[cfg(test)]
pub mod samples;
mod sources;
mod symbols;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use instr_runtime::Machine;
use memmap2::Mmap;
use object::LittleEndian as LE;
use object::elf as abi;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

use self::dynamic::Dynamic;
use self::elf::{Elf, is_executable, section_range};
pub use self::error::InputError;
pub use self::exports::exported_names;
pub use self::image::Image;
use self::image::range_holding;
pub use self::lines::Lines;
pub use self::relocations::Slot;
use self::relocations::{Relocations, Words};
pub use self::sources::Source;
pub use self::symbols::FunctionSymbol;
use self::symbols::{Collector, Symbols};

const PLT_SECTIONS: [&str; 5] = [".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"];
/// The bit of `GNU_PROPERTY_AARCH64_FEATURE_1_AND` for the guarded control stack.
const AARCH64_FEATURE_GCS: u32 = 1 << 2;

/// How a file comes to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A program that the dynamic loader starts.
    DynamicProgram,
    /// A program that the kernel starts directly, position-independent or not.
    StaticProgram,
    /// A shared library, even one that can also be run, as `libc.so.6` can.
    Library,
}

/// A block of generated code in a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Builtins {
    /// Symbols give its addresses.
    At(Range<u64>),
    /// The file has the functions' names as strings, but no symbols for them.
    Unnamed,
}

/// A file that can be rewritten.
pub struct Binary<'a> {
    /// Where it was read from.
    pub path: PathBuf,
    /// The debug file that the user named.
    pub named_debug_file: Option<PathBuf>,
    /// Its architecture.
    pub machine: Machine,
    /// How it comes to run.
    pub kind: Kind,
    /// Whether it may be loaded at any address.
    pub position_independent: bool,
    /// `e_entry`.
    pub entry: u64,
    /// `DT_INIT`.
    pub init: Option<u64>,
    /// `DT_FINI`.
    pub fini: Option<u64>,
    /// `DT_SONAME`.
    pub soname: Option<&'a str>,
    /// Whether it declares that it can run with a shadow stack.
    pub shadow_stack: bool,
    /// Whether it has the processor check that its indirect branches land on marks, with Arm's BTI.
    pub guarded_branches: bool,
    /// Executable sections other than PLTs, or else executable segments; sorted and disjoint.
    pub code: Vec<Range<u64>>,
    /// The sections of procedure linkage tables, sorted.
    pub plt: Vec<Range<u64>>,
    /// The functions of all symbol tables: sorted, one for each address.
    pub symbols: Vec<FunctionSymbol<'a>>,
    /// What symbols declare to be data within `code`; sorted and disjoint.
    pub data_in_code: Vec<Range<u64>>,
    /// The section `.got`, or nothing.
    pub offset_table: Range<u64>,
    /// The symbols' slots in the global offset table, by address.
    pub slots: FxHashMap<u64, Slot<'a>>,
    /// The addresses in `code` that relocations put in data; sorted.
    pub code_pointers: Vec<u64>,
    /// The addresses in `code` that the kernel, the loader or the start-up code enters; sorted.
    pub entry_points: Vec<u64>,
    /// The loaded segments.
    pub image: Image<'a>,
    file: Elf<'a>,
    relative: Words,
    debug_file: Option<Mmap>,
}

impl<'a> Binary<'a> {
    /// Reads the contents of the file at `path`, with `debug_file` or else any debug file that belongs to it.
    pub fn parse(bytes: &'a [u8], path: &Path, debug_file: Option<&Path>) -> Result<Self, InputError> {
        let machine = identify::machine(bytes, path)?;
        let file = Elf::parse(bytes)?;
        refusals::check_headers(&file)?;
        let image = Image::parse(&file)?;
        let dynamic = Dynamic::parse(&file, &image)?;
        let kind = kind(&file, &dynamic);
        refusals::check_contents(&file, &image, &dynamic, kind)?;

        let (code, plt) = (executable_ranges(&file, &image, false)?, executable_ranges(&file, &image, true)?);
        let named_debug_file = debug_file.map(Path::to_owned);
        let debug_file = debug_file::find(&file, path, debug_file)?;
        let (relocations, symbols) = rayon::join(
            || Relocations::parse(&file, &image, &dynamic, machine, &code),
            || all_symbols(&file, dynamic.symbols(&image), debug_file.as_deref(), Collector::new(machine, &code)),
        );
        let relocations = relocations?;
        let (entry, init, fini) = (file.header.e_entry(LE), dynamic.value(abi::DT_INIT), dynamic.value(abi::DT_FINI));

        let mut entry_points = constructors_and_destructors(&file, &image, &dynamic, &relocations);
        entry_points.extend([init, fini, (kind != Kind::Library).then_some(entry)].into_iter().flatten());
        entry_points.extend(relocations.resolvers.iter().chain(&symbols.resolvers));
        entry_points.retain(|&address| range_holding(&code, address).is_some());
        entry_points.sort_unstable();
        entry_points.dedup();

        Ok(Self {
            path: path.to_owned(),
            named_debug_file,
            machine,
            kind,
            position_independent: file.header.e_type(LE) == abi::ET_DYN,
            entry,
            init,
            fini,
            soname: dynamic.soname(),
            shadow_stack: allows_shadow_stack(&file, machine),
            guarded_branches: machine == Machine::Aarch64
                && (file.property(abi::GNU_PROPERTY_AARCH64_FEATURE_1_AND))
                    .is_some_and(|features| features & abi::GNU_PROPERTY_AARCH64_FEATURE_1_BTI != 0),
            code,
            plt,
            symbols: symbols.functions,
            data_in_code: symbols.data_in_code,
            offset_table: file.section(".got").map(section_range).unwrap_or_default(),
            slots: relocations.slots,
            code_pointers: relocations.code_pointers,
            entry_points,
            file,
            image,
            relative: relocations.relative,
            debug_file,
        })
    }

    /// The bytes from an address to the end of what the file holds of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.image.bytes_from(address)
    }

    /// The eight bytes at an address, after relative relocation.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.relative.at(address).or_else(|| self.image.stored_word(address))
    }

    /// The address that a relative relocation puts in a word.
    pub fn constant_word_at(&self, address: u64) -> Option<u64> {
        self.relative.at(address)
    }

    /// The addresses of the loaded section of a name.
    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        self.file
            .section(name)
            .filter(|section| section.sh_flags(LE) & u64::from(abi::SHF_ALLOC) != 0)
            .map(section_range)
    }

    /// Whether it names `dlopen` or `dlmopen`.
    pub fn may_load_libraries(&self) -> bool {
        let defined = self.symbols.iter().flat_map(|symbol| &symbol.names).map(AsRef::as_ref);
        self.slots.values().map(|slot| slot.symbol).chain(defined).any(|name| matches!(name, "dlopen" | "dlmopen"))
    }

    /// The address of the first segment of a type.
    pub fn segment_address(&self, kind: u32) -> Option<u64> {
        self.file.segment(kind).map(|segment| segment.p_vaddr(LE))
    }

    /// Where the function that starts at each address is defined, as far as debug information tells.
    pub fn sources(&self, addresses: &[u64]) -> Vec<Option<Source>> {
        self.with_dwarf(|file| sources::look_up(file, addresses)).unwrap_or_else(|| vec![None; addresses.len()])
    }

    /// Its line tables, if it has debug information.
    pub fn lines(&self) -> Option<Lines> {
        self.with_dwarf(Lines::read)?
    }

    fn with_dwarf<T>(&self, read: impl FnOnce(&Elf) -> T) -> Option<T> {
        let separate = self.debug_file.as_deref().and_then(|bytes| Elf::parse(bytes).ok());
        separate.iter().chain([&self.file]).find(|file| sources::has_dwarf(file)).map(read)
    }

    /// Tells this build from any with other code, stripped or not.
    pub fn code_hash(&self) -> u64 {
        self.code.iter().fold(0, |hash, range| {
            let bytes = self.bytes_from(range.start).and_then(|bytes| bytes.get(..(range.end - range.start) as usize));
            XxHash3_64::oneshot_with_seed(hash ^ range.start, bytes.unwrap_or_default())
        })
    }

    /// Where V8's built-in functions are, if it has any.
    pub fn v8_builtins(&self) -> Option<Builtins> {
        let named = refusals::v8_builtins(&self.symbols, &self.code).map(Builtins::At);
        named.or_else(|| refusals::has_v8(&self.image).then_some(Builtins::Unnamed))
    }
}

fn kind(file: &Elf, dynamic: &Dynamic) -> Kind {
    let has_interpreter = file.segment(abi::PT_INTERP).is_some();
    // Older linkers do not flag a position-independent program, but give only programs a `DT_DEBUG`.
    let is_program = file.header.e_type(LE) == abi::ET_EXEC
        || dynamic.has_flag(abi::DT_FLAGS_1, abi::DF_1_PIE)
        || dynamic.value(abi::DT_DEBUG).is_some();
    match (is_program, has_interpreter) {
        (true, true) => Kind::DynamicProgram,
        (true, false) => Kind::StaticProgram,
        (false, _) => Kind::Library,
    }
}

fn allows_shadow_stack(file: &Elf, machine: Machine) -> bool {
    let (property, feature) = match machine {
        Machine::X86_64 => (abi::GNU_PROPERTY_X86_FEATURE_1_AND, abi::GNU_PROPERTY_X86_FEATURE_1_SHSTK),
        Machine::Aarch64 => (abi::GNU_PROPERTY_AARCH64_FEATURE_1_AND, AARCH64_FEATURE_GCS),
    };
    file.property(property).is_some_and(|features| features & feature != 0)
}

/// The procedure linkage tables, or all other code.
fn executable_ranges(file: &Elf, image: &Image, plt: bool) -> Result<Vec<Range<u64>>, InputError> {
    if file.sections.len() <= 1 {
        return Ok(image.loads.iter().filter(|load| load.executable && !plt).map(|load| load.stored()).collect());
    }
    let mut ranges: Vec<_> = (file.sections.iter())
        .filter(|section| is_executable(section) && section.sh_type(LE) != abi::SHT_NOBITS)
        .filter(|section| PLT_SECTIONS.contains(&file.section_name(section)) == plt)
        .map(section_range)
        .collect();
    ranges.sort_unstable_by_key(|range| range.start);
    let is_loaded = |range: &Range<u64>| image.load_at(range.start).is_some_and(|load| range.end <= load.stored().end);
    if !ranges.iter().all(is_loaded) || !ranges.is_sorted_by(|lower, upper| lower.end <= upper.start) {
        return Err(InputError::Corrupt("layout of code sections"));
    }
    ranges.retain(|range| image.is_executable(range.start));
    Ok(ranges)
}

fn all_symbols<'a>(
    file: &Elf<'a>,
    dynamic_symbols: elf::SymbolTable<'a>,
    debug_file: Option<&[u8]>,
    mut collector: Collector<'a, '_>,
) -> Symbols<'a> {
    collector.add(dynamic_symbols, true, Cow::Borrowed);
    collector.add(file.symbol_table(abi::SHT_SYMTAB), false, Cow::Borrowed);
    let mini_debug_info = debug_file::mini_debug_info(file);
    for other in [debug_file, mini_debug_info.as_deref()].into_iter().flatten().flat_map(Elf::parse) {
        collector.add(other.symbol_table(abi::SHT_SYMTAB), false, |name| Cow::Owned(name.to_owned()));
    }
    collector.finish()
}

/// The contents of the arrays of functions that run at start and at exit.
fn constructors_and_destructors(file: &Elf, image: &Image, dynamic: &Dynamic, relocations: &Relocations) -> Vec<u64> {
    let arrays = [
        (abi::DT_PREINIT_ARRAY, abi::DT_PREINIT_ARRAYSZ, ".preinit_array"),
        (abi::DT_INIT_ARRAY, abi::DT_INIT_ARRAYSZ, ".init_array"),
        (abi::DT_FINI_ARRAY, abi::DT_FINI_ARRAYSZ, ".fini_array"),
    ];
    let places = arrays.into_iter().filter_map(|(address, size, section)| {
        match dynamic.value(address).zip(dynamic.value(size)) {
            Some((address, size)) => Some(address..address.saturating_add(size)),
            None => file.section(section).map(section_range),
        }
    });
    let value = |place| {
        let stored = image.stored_word(place)?;
        Some(relocations.relative.at(place).or_else(|| relocations.to_own_symbols.at(place)).unwrap_or(stored))
    };
    places.flat_map(|array| array.step_by(8).map_while(value)).collect()
}
