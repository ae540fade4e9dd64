//! The rewritten modules of the process: their function numbers, and their tables while they are loaded.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use super::code_cache::CodeCache;
use super::search::partition_point;
use super::store::Store;
use super::{arch, sys};
use crate::MARK;
use crate::layout::module::{Descriptor, MAX_FUNCTIONS, Region, Row, Shift, Table, Traits};
use crate::layout::process::{self as cells, CELL_BYTES, Kind, Link};

const MAX_MODULES: usize = 4096;

/// The address of a loaded module's descriptor.
#[derive(Clone, Copy)]
pub struct Tables(usize);

impl Tables {
    /// # Safety
    /// The module must stay loaded for as long as the result, or anything from it, is used.
    pub unsafe fn at(descriptor: usize) -> Self {
        Self(descriptor)
    }

    pub fn descriptor(self) -> &'static Descriptor {
        // SAFETY: See `at`.
        unsafe { &*(self.0 as *const Descriptor) }
    }

    fn slice<T>(self, table: Table) -> &'static [T] {
        // SAFETY: See `at`; the rewriter wrote an aligned array there.
        unsafe { core::slice::from_raw_parts(self.0.wrapping_add(table.start as usize) as _, table.length as usize) }
    }

    pub fn catalog(self) -> &'static [u8] {
        self.slice(self.descriptor().catalog)
    }

    pub fn packed_catalog(self) -> &'static [u8] {
        self.slice(self.descriptor().packed_catalog)
    }

    pub fn former_folder(self) -> &'static [u8] {
        self.slice(self.descriptor().former_folder)
    }

    /// What the loader has added to the file's addresses.
    pub fn bias(self) -> usize {
        self.0.wrapping_sub(self.descriptor().address as usize)
    }

    pub fn replaced_file(self) -> &'static [u8] {
        self.slice(self.descriptor().replaced_file)
    }

    pub fn original_dynamic(self) -> Option<usize> {
        let offset = self.descriptor().original_dynamic;
        (offset != 0).then(|| self.0.wrapping_add(offset as usize))
    }

    /// The address after the last copy.
    pub fn end_of_code(self) -> usize {
        let last = self.slice::<Region>(self.descriptor().regions).last();
        last.map_or(0, |last| self.0.wrapping_add_signed(last.start as isize) + last.size as usize)
    }

    fn traits(self) -> &'static [Traits] {
        self.slice(self.descriptor().traits)
    }

    /// The region that holds `address`, its rows, and the address's offset in it.
    fn region(self, address: usize) -> Option<(&'static Region, &'static [Row], u32)> {
        let regions: &[Region] = self.slice(self.descriptor().regions);
        let place = i32::try_from(address.wrapping_sub(self.0) as isize).ok()?;
        let index = partition_point(regions, |region| region.start <= place).checked_sub(1)?;
        let offset = place.abs_diff(regions[index].start);
        let rows: &[Row] = self.slice(self.descriptor().rows);
        let end = regions.get(index + 1).map_or(rows.len(), |next| next.first_row as usize);
        (offset < regions[index].size).then(|| (&regions[index], &rows[regions[index].first_row as usize..end], offset))
    }

    /// The place of the original of what is at `address`, and that of the next stretch, which a probe may overshoot.
    fn original_place(self, address: usize) -> Option<(i32, i32)> {
        let shifts: &[Shift] = self.slice(self.descriptor().shifts);
        let (place, (region, ..)) = (address.wrapping_sub(self.0) as i32, self.region(address)?);
        let after = shifts.partition_point(|shift| shift.start <= place);
        match shifts[..after].last() {
            Some(shift) if shift.start >= region.start => {
                let next = shifts.get(after).map(|next| next.original).filter(|&next| next > shift.original);
                Some((shift.original + (place - shift.start), next.unwrap_or(i32::MAX)))
            }
            _ => (region.function == Region::UNMEASURED).then_some((place, i32::MAX)),
        }
    }

    /// Where the original file has the code at `address`. A probe stands for the instruction before it.
    fn original_address(self, address: usize) -> Option<u64> {
        let (place, next) = self.original_place(address)?;
        Some(self.descriptor().address.wrapping_add_signed(place.min(next - 1).into()))
    }

    /// Where in memory the original would go on, when a copy does so at `address`.
    pub fn original_continuation(self, address: usize) -> Option<usize> {
        self.region(address)?;
        // The copy may lack padding that follows a call, and a return address lies before that.
        // SAFETY: The address is in a region.
        let back =
            usize::from(unsafe { arch::direct_callee(address).is_some() || arch::follows_indirect_call(address) });
        let (place, next) = self.original_place(address - back)?;
        Some(self.0.wrapping_add_signed((place + back as i32).min(next) as isize))
    }
}

struct Module {
    /// 0 while it is not loaded.
    descriptor: AtomicUsize,
    id: u64,
    first_function: u32,
    functions: u32,
    /// The traits that the runtime has added to each function; empty if it has added none.
    marks: Cell<&'static [Cell<Traits>]>,
}

impl Module {
    fn announce(&self, store: &mut Store) {
        if let Some(cell) = store.take(CELL_BYTES as usize, CELL_BYTES as usize) {
            let link = Link { key: Kind::Module.key(self.first_function), owner: Link::PROCESS, next: 0 };
            *store.cells.at(cell) = cells::Module { link, functions: self.functions, id: self.id };
        }
    }
}

/// The list only grows, and only while the loader is loading a module.
pub struct Modules {
    list: *mut Module,
    count: AtomicUsize,
    /// Threads that may be reading a module's tables.
    readers: AtomicU32,
    /// How many of them have been given up on.
    lost_readers: AtomicU32,
    unloads: AtomicU32,
}

impl Modules {
    pub fn new() -> sys::Result<Self> {
        let list = sys::allocate(MAX_MODULES * size_of::<Module>())? as *mut Module;
        Ok(Self {
            list,
            count: AtomicUsize::new(0),
            readers: AtomicU32::new(0),
            lost_readers: AtomicU32::new(0),
            unloads: AtomicU32::new(0),
        })
    }

    fn all(&self) -> &[Module] {
        // SAFETY: `load` wrote that many.
        unsafe { core::slice::from_raw_parts(self.list, self.count.load(Ordering::Acquire)) }
    }

    /// How many function numbers are taken.
    pub fn functions(&self) -> u32 {
        self.all().last().map_or(0, |last| last.first_function + last.functions)
    }

    /// Numbers the functions of a new module, and returns the first number.
    pub fn load(&self, tables: Tables, store: &mut Store) -> Option<u32> {
        let first_function = self.functions();
        let (count, functions) = (self.all().len(), tables.traits().len() as u32);
        if count == MAX_MODULES || first_function + functions > MAX_FUNCTIONS {
            return None;
        }
        let id = tables.descriptor().id;
        let module =
            Module { descriptor: AtomicUsize::new(tables.0), id, first_function, functions, marks: Cell::new(&[]) };
        module.announce(store);
        // SAFETY: The slot is inside the list, and nobody reads it until the count includes it.
        unsafe { self.list.add(count).write(module) };
        self.count.store(count + 1, Ordering::Release);
        Some(first_function)
    }

    /// Adds traits to the chosen functions of a module that is still being loaded.
    pub fn mark(&self, tables: Tables, traits: Traits, chosen: impl Iterator<Item = bool>) {
        let is_it = |module: &&Module| module.descriptor.load(Ordering::Relaxed) == tables.0;
        let Some(module) = self.all().iter().find(is_it) else { return };
        for (function, _) in (0..module.functions as usize).zip(chosen).filter(|&(_, is_chosen)| is_chosen) {
            if module.marks.get().is_empty() {
                module.marks.set(alloc::vec![Cell::default(); module.functions as usize].leak());
            }
            module.marks.get()[function].update(|marks| marks | traits);
        }
    }

    /// Gives a module that was unloaded its old numbers back.
    pub fn load_again(&self, tables: Tables) -> Option<u32> {
        let unloaded = |module: &&Module| module.descriptor.load(Ordering::Relaxed) == 0;
        let module = self.all().iter().filter(unloaded).find(|module| module.id == tables.descriptor().id)?;
        module.descriptor.store(tables.0, Ordering::Release);
        Some(module.first_function)
    }

    /// Waits until no thread can be reading the module's tables. Returns whether it was the last one loaded.
    pub fn unload(&self, tables: Tables) -> bool {
        for module in self.all() {
            let _ = module.descriptor.compare_exchange(tables.0, 0, Ordering::SeqCst, Ordering::Relaxed);
        }
        self.unloads.fetch_add(1, Ordering::SeqCst);
        self.await_readers();
        // SAFETY: Modules are unloaded one at a time. Gates, which have no mark, never are.
        let is_rewritten = |descriptor| descriptor != 0 && unsafe { Tables::at(descriptor) }.descriptor().mark == MARK;
        !self.all().iter().any(|module| is_rewritten(module.descriptor.load(Ordering::Relaxed)))
    }

    /// Readers take microseconds. The bound is for one that was killed, or that a debugger stopped.
    fn await_readers(&self) {
        const PATIENCE_NS: u64 = 1_000_000_000;
        let (readers, now) = (|| self.readers.load(Ordering::SeqCst), || sys::nanoseconds(sys::Clock::Monotonic));
        let mut deadline = None;
        while readers() > self.lost_readers.load(Ordering::Relaxed) {
            if now() > *deadline.get_or_insert_with(|| now() + PATIENCE_NS) {
                return self.lost_readers.store(readers(), Ordering::Relaxed);
            }
            sys::yield_processor();
        }
    }

    /// Describes the modules in a forked child's new file.
    pub fn announce_again(&self, store: &mut Store) {
        self.readers.store(0, Ordering::Relaxed);
        self.lost_readers.store(0, Ordering::Relaxed);
        self.all().iter().for_each(|module| module.announce(store));
    }

    /// Keeps the loaded modules' tables readable, for a thread that is running in the module `own`.
    pub fn read(&self, own: (Tables, u32), cache: &mut CodeCache) -> Loaded<'_> {
        self.readers.fetch_add(1, Ordering::SeqCst);
        cache.follow_unloads(self.unloads.load(Ordering::SeqCst));
        Loaded { modules: self, own, cache: *cache }
    }
}

pub struct Loaded<'a> {
    modules: &'a Modules,
    /// The running module and its first function. Its code can run after its finaliser, as the process exits.
    own: (Tables, u32),
    cache: CodeCache,
}

/// What the tables say about an address in code.
#[derive(Clone, Copy)]
pub struct Code {
    /// The process-wide number of the function, if it is measured.
    pub function: Option<u32>,
    pub traits: Traits,
    pub in_runtime: bool,
    /// The instruction before it belongs to an entry probe. A sample names the one after that which took the time.
    pub follows_probe: bool,
    pub row: Option<Row>,
}

impl Loaded<'_> {
    fn tables(&self) -> impl Iterator<Item = (Tables, &Module)> {
        self.modules.all().iter().filter_map(|module| match module.descriptor.load(Ordering::SeqCst) {
            0 => (module.first_function == self.own.1).then_some((self.own.0, module)),
            descriptor => Some((Tables(descriptor), module)),
        })
    }

    /// Those of the module whose code is at the address.
    pub fn tables_at(&self, address: usize) -> Option<Tables> {
        self.tables().map(|(tables, _)| tables).find(|tables| tables.region(address).is_some())
    }

    pub fn code_at(&self, address: usize) -> Option<Code> {
        self.cache.get_or_find(address, || self.search(address))
    }

    fn search(&self, address: usize) -> Option<Code> {
        self.tables().find_map(|(tables, module)| {
            let (region, rows, offset) = tables.region(address)?;
            let traits = traits_of(tables, module, region.function);
            Some(Code {
                function: traits
                    .filter(|traits| !traits.has(Traits::FILTERED | Traits::FRAMELESS))
                    .map(|_| module.first_function + region.function),
                traits: traits.unwrap_or_default(),
                in_runtime: region.function == Region::RUNTIME,
                follows_probe: u32::from(region.probe[0]) < offset && offset <= region.probe[1].into(),
                row: rows[..partition_point(rows, |row| row.offset <= offset)].last().copied(),
            })
        })
    }

    /// `None` unless the address lies in the same module as the function.
    pub fn original_address(&self, address: usize, function: u32) -> Option<u64> {
        let has_function = |(_, module): &(_, &Module)| function.wrapping_sub(module.first_function) < module.functions;
        self.tables().find(has_function)?.0.original_address(address)
    }

    pub fn traits(&self, function: u32) -> Traits {
        let traits =
            |(tables, module): (_, &Module)| traits_of(tables, module, function.wrapping_sub(module.first_function));
        self.tables().find_map(traits).unwrap_or_default()
    }
}

fn traits_of(tables: Tables, module: &Module, function: u32) -> Option<Traits> {
    let traits = *tables.traits().get(function as usize)?;
    let marks = module.marks.get().get(function as usize).map(Cell::get).unwrap_or_default();
    Some(if marks.has(Traits::FILTERED) { Traits::FILTERED } else { traits | marks })
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        self.modules.readers.fetch_sub(1, Ordering::Release);
    }
}
