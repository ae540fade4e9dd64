//! Makes the gates for the libraries that have none yet, as a rewritten module is loaded.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering;

use super::loader::{self, Symbol, Symbols};
use super::patch::AddressSpace;
use super::{Gate, Gates, Handlers, code, gzip};
use crate::image::arch::page_bytes;
use crate::image::modules::Tables;
use crate::image::parallel::{self, Action, Family};
use crate::image::process::Process;
use crate::image::procfs::Maps;
use crate::image::{attach, launch, sys};
use crate::layout::catalog::{self, Entry};
use crate::layout::module::{Descriptor, Region, Table, Traits};
use crate::layout::parallel::missed;

/// The gates that one module made. They use its copy of the runtime, and are never freed.
pub struct Set {
    handlers: Handlers,
    code: Range<usize>,
    /// Its module is the program, which stays to the end.
    is_permanent: bool,
    older: Option<&'static Set>,
}

/// A function that is to get a gate.
struct Wanted {
    library: Symbols,
    symbol: &'static Symbol,
    name: &'static str,
    target: usize,
    action: Action,
}

impl Gates {
    fn open_sets(&self) -> impl Iterator<Item = &'static Set> {
        // SAFETY: Modules are loaded and unloaded one at a time.
        let all = core::iter::successors(unsafe { *self.newest.get() }, |set| set.older);
        all.filter(|set| !set.code.contains(&set.handlers.routes[0].load(Ordering::Relaxed)))
    }

    fn has_gate_at(&self, address: usize) -> bool {
        self.open_sets().any(|set| set.code.contains(&address))
    }
}

/// Redirects what is worth watching, and keeps the running module's call sites from measuring the same calls.
pub fn install(process: &Process) {
    let program = process.launch.program_dynamic;
    let objects = loader::objects(program).filter_map(loader::Object::symbols);
    let families = parallel::families(&process.launch.settings);
    let mut libraries: Vec<(Symbols, Family)> = Vec::new();
    for (family, name) in families.flat_map(|family| family.telltales().iter().map(move |name| (family, name))) {
        let definitions = objects.clone().filter_map(|library| Some((library, library.find(name)?)));
        for (library, address) in definitions.take(family.most_libraries()) {
            let is_listed =
                |known: &(Symbols, Family)| core::ptr::eq(known.0.object, library.object) && known.1 == family;
            // What the program itself defines, it calls directly.
            let is_program = library.object.dynamic as usize == program;
            if !is_program && !process.gates.has_gate_at(address) && !libraries.iter().any(is_listed) {
                libraries.push((library, family));
            }
        }
    }
    if !libraries.is_empty() && redirect(process, &libraries).is_none() {
        process.header().usage.missed |= missed::NOT_REDIRECTED;
    }
    if process.gates.open_sets().next().is_some() {
        let has_gate = |line| {
            let import = Entry::parse(line).filter(|entry| entry.address.is_none())?;
            objects.clone().find_map(|object| object.find(import.names.first()?.0))
        };
        let tables = attach::tables();
        let lines = catalog::split(core::str::from_utf8(tables.catalog()).unwrap_or_default()).1;
        let gated =
            |line| str::starts_with(line, '\t') && has_gate(line).is_some_and(|at| process.gates.has_gate_at(at));
        process.modules.mark(tables, Traits::FILTERED, lines.map(gated));
    }
    process.parallel.warn_of_unwatched(process);
}

/// Lets calls bypass the gates that use this module's runtime, which may be about to be unmapped.
pub fn close_own(process: &Process) {
    let is_own = |set: &&Set| !set.is_permanent && set.handlers.run == code::handlers().run;
    for set in process.gates.open_sets().filter(is_own) {
        set.handlers.routes.iter().for_each(|route| route.store(set.code.start + code::BYPASS, Ordering::Relaxed));
    }
}

#[cold]
#[inline(never)]
fn redirect(process: &Process, libraries: &[(Symbols, Family)]) -> Option<()> {
    let program = process.launch.program_dynamic;
    let objects = loader::objects(program).filter_map(loader::Object::symbols);
    let maps = Maps::of("self");
    let space = AddressSpace::new(&maps);
    let mut wanted = Vec::new();
    let mut watching = 0;
    for &(library, family) in libraries {
        watching |= process.parallel.prepare(family, library, objects.clone());
        if family.communicates() {
            process.gates.add_library(space.file_around(library.object.dynamic as usize));
        }
        wanted.extend(library.all().filter(|symbol| symbol.is_defined_function()).filter_map(|symbol| {
            let name = core::str::from_utf8(library.name(symbol)).ok()?;
            Some(Wanted { library, symbol, name, target: library.address(symbol), action: family.action(name)? })
        }));
    }
    let is_permanent = space.file_around(program).contains(&code::handlers().run);
    let set = build(process, &wanted, is_permanent)?;

    let gate_code = |index: usize| set.code.start + index * code::CODE_BYTES;
    let symbol_value = |(index, wanted): (usize, &Wanted)| {
        (&raw const wanted.symbol.value as usize, gate_code(index).wrapping_sub(wanted.library.object.bias))
    };
    let mut words: Vec<(usize, usize)> = wanted.iter().enumerate().map(symbol_value).collect();
    let mut by_target: Vec<(usize, usize)> = wanted.iter().map(|wanted| wanted.target).zip(0..).collect();
    by_target.sort_unstable();
    for object in objects {
        for relocation in object.object.relocations() {
            let slot = object.object.bias.wrapping_add(relocation.offset);
            if !slot.is_multiple_of(size_of::<usize>()) {
                continue;
            }
            // SAFETY: The loader writes there, so it is mapped.
            let bound = unsafe { *(slot as *const usize) };
            let from_bound = &by_target[by_target.partition_point(|&(target, _)| target < bound)..];
            let mut aliases = from_bound.iter().take_while(|&&(target, _)| target == bound).map(|&(_, index)| index);
            let named =
                aliases.find(|&index| wanted[index].name.as_bytes() == object.name(object.at(relocation.symbol)));
            words.extend(named.map(|index| (slot, gate_code(index))));
        }
    }
    // SAFETY: A gate does what its target does.
    unsafe { space.write(&words, page_bytes()) }.ok()?;
    process.parallel.watch(process, watching);
    Some(())
}

/// Hands out the parts of one mapping, so that they are all within reach of each other.
struct Room(usize);

impl Room {
    /// # Safety
    /// The mapping must have room for the elements, after aligning them.
    unsafe fn put<T>(&mut self, elements: impl Iterator<Item = T>) -> &'static mut [T] {
        let start = self.0.next_multiple_of(align_of::<T>()) as *mut T;
        // SAFETY: Passed on to the caller. The mapping is never freed.
        unsafe {
            let length = elements.enumerate().map(|(index, element)| start.add(index).write(element)).count();
            self.0 = start.add(length) as usize;
            core::slice::from_raw_parts_mut(start, length)
        }
    }
}

fn names(wanted: &[Wanted]) -> String {
    let line = |wanted: &Wanted| {
        let file = &String::from_utf8_lossy(wanted.library.object.file_name());
        Entry { file, names: alloc::vec![(wanted.name, wanted.name)], ..Entry::default() }.to_line()
    };
    catalog::Heading { module: "(gates)", ..Default::default() }.to_line()
        + &wanted.iter().map(line).collect::<String>()
}

/// Builds the gates, and registers them as a module.
fn build(process: &Process, wanted: &[Wanted], is_permanent: bool) -> Option<&'static Set> {
    let (names, count) = (names(wanted), wanted.len());
    let packed = gzip::stored(names.as_bytes());
    let code_bytes = (count * code::CODE_BYTES).next_multiple_of(page_bytes());
    let each = size_of::<Gate>() + size_of::<Region>() + size_of::<Traits>();
    let start = sys::allocate(code_bytes + count * each + names.len() + packed.len() + page_bytes()).ok()?;
    let place = |index: usize| start + index * code::CODE_BYTES;
    let gate = |(index, wanted): (usize, &Wanted)| Gate {
        target: wanted.target,
        function: 0,
        code: place(index),
        action: wanted.action,
        is_inner_name: wanted.name.starts_with("PMPI_"),
    };
    let mut room = Room(start + code_bytes);
    // SAFETY: The size above allows for all of these, and zeros are a valid descriptor. Modules are loaded one at a
    // time. The code is written before anything leads to it.
    unsafe {
        let descriptor: &mut Descriptor = &mut room.put([core::mem::zeroed()].into_iter())[0];
        let origin = core::ptr::from_ref(descriptor) as usize;
        let table =
            |start: usize, length: usize| Table { start: start.wrapping_sub(origin) as i64, length: length as u64 };
        let region = |index: usize| Region {
            start: place(index).wrapping_sub(origin) as i32,
            size: code::CODE_BYTES as u32,
            function: index as u32,
            first_row: 0,
            probe: [0; 2],
        };
        let traits = wanted.iter().map(|wanted| wanted.action.traits());
        descriptor.id = launch::hash(&[names.as_bytes()]);
        descriptor.traits = table(room.put(traits).as_ptr() as usize, count);
        descriptor.regions = table(room.put((0..count).map(region)).as_ptr() as usize, count);
        descriptor.catalog = table(room.put(names.bytes()).as_ptr() as usize, names.len());
        descriptor.packed_catalog = table(room.put(packed.iter().copied()).as_ptr() as usize, packed.len());
        let older = *process.gates.newest.get();
        let set = Set { handlers: code::handlers(), code: start..start + code_bytes, is_permanent, older };
        let set = &room.put([set].into_iter())[0];
        let gates = room.put(wanted.iter().enumerate().map(gate));

        let first = attach::add_module(process, Tables::at(origin), &[])?;
        for ((gate, wanted), function) in gates.iter_mut().zip(wanted).zip(first..) {
            gate.function = function;
            let (route, number) = (code::route_for(wanted.name), function - attach::first_function());
            code::write_code(&mut *(gate.code as *mut _), gate, &set.handlers, route, number);
        }
        sys::protect(start, code_bytes, sys::READ_EXECUTE).ok()?;
        *process.gates.newest.get() = Some(set);
        Some(set)
    }
}
