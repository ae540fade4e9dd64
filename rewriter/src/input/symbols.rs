//! Merges a file's symbol tables into one list of functions.

use std::borrow::Cow;
use std::ops::Range;

use instr_runtime::Machine;
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::Sym;
use rayon::slice::ParallelSliceMut;

use super::elf::SymbolTable;
use super::image::range_holding;
use super::names;

/// All that the symbol tables say about one address in code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionSymbol<'a> {
    /// Where the function starts.
    pub address: u64,
    /// The largest size stated, or 0.
    pub size: u64,
    /// At least one name, without versions. The one that users know comes first.
    pub names: Vec<Cow<'a, str>>,
    /// Whether other files can bind to it.
    pub exported: bool,
}

struct Alias<'a> {
    address: u64,
    size: u64,
    name: Cow<'a, str>,
    local: bool,
    weak: bool,
    exported: bool,
    /// An untyped label, which may as well mark a place inside a function.
    label: bool,
    /// The name of an indirect function, whose address is that of its resolver.
    indirect: bool,
}

impl Alias<'_> {
    /// Lower is better known: `malloc` before `__libc_malloc`, `f` before `f.localalias`.
    fn obscurity(&self) -> impl Ord {
        let name = &*self.name;
        let underscores = if names::is_mangled(name) { 0 } else { name.bytes().take_while(|&b| b == b'_').count() };
        // The MPI standard makes `MPI_Send` a weak alias of `PMPI_Send`, so length counts before weakness.
        (self.label, self.indirect, self.local, !self.exported, underscores, name.len(), self.weak, name)
    }
}

/// Gathers the symbols in code, table by table.
pub(super) struct Collector<'a, 'c> {
    machine: Machine,
    code: &'c [Range<u64>],
    aliases: Vec<Alias<'a>>,
    data: Vec<Range<u64>>,
    /// Arm's mapping symbols: an address, and whether code (not data) starts there.
    mappings: Vec<(u64, bool)>,
    resolvers: Vec<u64>,
}

pub(super) struct Symbols<'a> {
    pub functions: Vec<FunctionSymbol<'a>>,
    pub data_in_code: Vec<Range<u64>>,
    pub resolvers: Vec<u64>,
}

impl<'a, 'c> Collector<'a, 'c> {
    pub fn new(machine: Machine, code: &'c [Range<u64>]) -> Self {
        Self { machine, code, aliases: Vec::new(), data: Vec::new(), mappings: Vec::new(), resolvers: Vec::new() }
    }

    /// Adds a table, whose names `keep` makes live as long as the binary.
    pub fn add<'t>(&mut self, table: SymbolTable<'t>, dynamic: bool, keep: fn(&'t str) -> Cow<'a, str>) {
        for (symbol, name) in table.defined() {
            let address = symbol.st_value(LE);
            let Some(code) = range_holding(self.code, address).filter(|_| !symbol.is_absolute(LE)) else { continue };
            let size = symbol.st_size(LE).min(code.end - address);
            let name = name.split('@').next().unwrap_or(name);
            let (kind, local) = (symbol.st_type(), symbol.is_local());
            // Clang gives no type to the parts of a function that it puts in sections of their own.
            let kind = if kind == elf::STT_NOTYPE && super::names::is_part(name) { elf::STT_FUNC } else { kind };
            match kind {
                elf::STT_OBJECT if size != 0 => self.data.push(address..address + size),
                elf::STT_NOTYPE if local && self.machine == Machine::Aarch64 => match name.split('.').next() {
                    Some("$d") => self.mappings.push((address, false)),
                    Some("$x") => self.mappings.push((address, true)),
                    _ => {}
                },
                elf::STT_NOTYPE if local || is_linker_boundary(name) => {}
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE if !name.is_empty() => {
                    let (label, indirect) = (kind == elf::STT_NOTYPE, kind == elf::STT_GNU_IFUNC);
                    if indirect {
                        self.resolvers.push(address);
                    }
                    let (weak, exported) = (symbol.is_weak(), dynamic && !local);
                    self.aliases.push(Alias {
                        address,
                        size,
                        name: keep(name),
                        local,
                        weak,
                        exported,
                        label,
                        indirect,
                    });
                }
                _ => {}
            }
        }
    }

    pub fn finish(mut self) -> Symbols<'a> {
        let data_in_code = self.data_in_code();
        self.aliases.par_sort_unstable_by(|left, right| {
            left.address.cmp(&right.address).then_with(|| left.obscurity().cmp(&right.obscurity()))
        });
        let mut functions: Vec<FunctionSymbol> = Vec::new();
        let mut covered_to = 0;
        for Alias { address, size, name, exported, label, .. } in self.aliases {
            match functions.last_mut() {
                Some(function) if function.address == address => {
                    function.size = function.size.max(size);
                    function.exported |= exported;
                    function.names.push(name);
                }
                _ if label && (address < covered_to || range_holding(&data_in_code, address).is_some()) => continue,
                _ => functions.push(FunctionSymbol { address, size, names: vec![name], exported }),
            }
            covered_to = covered_to.max(address + size);
        }
        for function in functions.iter_mut().filter(|function| function.names.len() > 1) {
            remove_repeats(&mut function.names);
        }
        Symbols { functions, data_in_code, resolvers: self.resolvers }
    }

    fn data_in_code(&mut self) -> Vec<Range<u64>> {
        self.mappings.sort_unstable();
        for (index, &(start, is_code)) in self.mappings.iter().enumerate() {
            if !is_code && let Some(code) = range_holding(self.code, start) {
                let end = self.mappings.get(index + 1).map_or(code.end, |&(next, _)| next.min(code.end));
                self.data.push(start..end);
            }
        }
        self.data.sort_unstable_by_key(|range| range.start);
        let mut merged: Vec<Range<u64>> = Vec::new();
        for range in self.data.drain(..).filter(|range| !range.is_empty()) {
            match merged.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        merged
    }
}

/// Keeps the first of each name. Folding identical code gives one address thousands, so this must not be quadratic.
fn remove_repeats(names: &mut Vec<Cow<'_, str>>) {
    names.dedup();
    if names.len() > 1 {
        let mut seen = rustc_hash::FxHashSet::default();
        names.retain(|name| seen.insert(name.clone()));
    }
}

/// Whether a linker defines this label to mark the edge of a section.
fn is_linker_boundary(name: &str) -> bool {
    name.starts_with("__start_") || name.starts_with("__stop_") || matches!(name, "etext" | "_etext" | "__etext")
}
