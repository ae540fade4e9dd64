//! Makes the gates for the libraries that have none yet, as a module is loaded.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use super::loader::{self, Symbol, Symbols};
use super::patch::{self, AddressSpace, Redirection};
use super::{Gate, Gates, Handlers, arrivals, code, crash_reports, file_id, names, own};
use crate::image::arch::page_bytes;
use crate::image::modules::Tables;
use crate::image::parallel::{Action, Family};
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
    older: Option<&'static Set>,
}

/// This module stays to the end.
static IS_PERMANENT: AtomicBool = AtomicBool::new(false);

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

fn objects(process: &Process) -> impl Iterator<Item = Symbols> + Clone + use<> {
    loader::objects(process.launch.program_dynamic).filter_map(loader::Object::symbols)
}

/// Redirects what is worth watching, as this module is loaded.
pub fn install(process: &Process) {
    if objects(process).next().is_some() {
        redirect(process, &libraries_without_gates(process), true);
        keep_call_sites_from_counting(process);
    }
    process.parallel.warn_of_unwatched(process);
}

/// Redirects the calls of the libraries that `dlopen` is loading.
pub(super) fn install_for_arrivals(process: &Process) {
    let libraries = libraries_without_gates(process);
    if !libraries.is_empty() {
        process.notice_fork(true);
        redirect(process, &libraries, false);
        keep_call_sites_from_counting(process);
    }
}

fn libraries_without_gates(process: &Process) -> Vec<(Symbols, Family)> {
    // What the program itself defines, it calls directly. A tool's wrappers call the next library's functions.
    let pairs = objects(process).skip(1).flat_map(|library| Family::ALL.map(|family| (library, family)));
    let lacks_gates = |&(library, family): &(Symbols, Family)| {
        family.telltales().iter().filter_map(|name| library.find(name)).any(|at| !process.gates.has_gate_at(at))
    };
    pairs.filter(lacks_gates).collect()
}

/// A gate counts and times the calls that this module's imports would.
fn keep_call_sites_from_counting(process: &Process) {
    if process.gates.open_sets().next().is_some() {
        let objects: Vec<Symbols> = objects(process).collect();
        let has_gate = |line| {
            let import = Entry::parse(line).filter(|entry| entry.address.is_none())?;
            let name = import.names.first()?.0;
            Family::ALL.iter().find_map(|family| family.action(name))?;
            objects.iter().find_map(|object| object.find(name))
        };
        let tables = attach::tables();
        let lines = catalog::split(core::str::from_utf8(tables.catalog()).unwrap_or_default()).1;
        let gated =
            |line| str::starts_with(line, '\t') && has_gate(line).is_some_and(|at| process.gates.has_gate_at(at));
        process.modules.mark(tables, Traits::FILTERED, lines.map(gated));
    }
}

/// Lets calls bypass what uses this module's runtime, which may be about to be unmapped.
pub fn close_own(process: &Process) {
    if IS_PERMANENT.load(Ordering::Relaxed) {
        return;
    }
    for set in process.gates.open_sets().filter(|set| set.handlers.run == code::handlers().run) {
        set.handlers.routes.iter().for_each(|route| route.store(set.code.start + code::BYPASS, Ordering::Relaxed));
    }
    let words = arrivals::stop_watching(objects(process));
    if !words.is_empty() {
        // SAFETY: The words are as they were at first.
        let _ = unsafe { AddressSpace::new(&Maps::own()).write(&words, page_bytes()) };
    }
}

#[cold]
#[inline(never)]
fn redirect(process: &Process, libraries: &[(Symbols, Family)], is_new_module: bool) {
    let (objects, maps): (Vec<Symbols>, _) = (objects(process).collect(), Maps::own());
    let (objects, space) = (objects.iter().copied(), AddressSpace::new(&maps));
    let new_module = is_new_module.then(|| own::find(process.launch.program_dynamic, &space)).flatten();
    if let Some(module) = &new_module {
        module.update_dynamic_section(&space);
    }
    let permanent = new_module.filter(|module| module.is_permanent).map(|module| module.object);
    if permanent.is_some() {
        IS_PERMANENT.store(true, Ordering::Relaxed);
    }

    // Meters come first, since they look up the functions that gates would hide.
    let meters = permanent.map(|own| {
        process.parallel.prepare_meters(process, objects.clone(), |library| core::ptr::eq(library.object, own))
    });
    let (mut redirections, mut watching) = meters.unwrap_or_default();
    let mut wanted = Vec::new();
    for &(library, family) in libraries {
        watching |= process.parallel.prepare(family, library, objects.clone());
        process.gates.add_library(space.file_around(library.object.dynamic as usize));
        wanted.extend(library.all().filter(|symbol| symbol.is_defined_function()).filter_map(|symbol| {
            let name = core::str::from_utf8(library.name(symbol)).ok()?;
            Some(Wanted { library, symbol, name, target: library.address(symbol), action: family.action(name)? })
        }));
    }
    let first_gate = if wanted.is_empty() { Some(0) } else { build(process, &wanted).map(|set| set.code.start) };
    let written = first_gate.and_then(|first| {
        let gates = wanted.iter().zip((first..).step_by(code::CODE_BYTES));
        redirections.extend(gates.map(|(&Wanted { library, symbol, .. }, replacement)| Redirection {
            library,
            symbol,
            replacement,
        }));
        let mut words = patch::words(redirections, objects.clone());
        words.extend(permanent.and_then(|own| file_id::words(own, attach::tables().replaced_file())).iter().flatten());
        words.extend(permanent.and_then(|_| crash_reports::word(objects.clone())));
        words.extend(arrivals::watch(objects));
        // SAFETY: Each replacement does what its function does.
        unsafe { space.write(&words, page_bytes()) }.ok()
    });
    match written {
        Some(()) => process.parallel.watch(process, watching),
        None if wanted.is_empty() => {}
        None => process.header().usage.missed |= missed::NOT_REDIRECTED,
    }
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

/// Builds the gates, and registers them as a module.
fn build(process: &Process, wanted: &[Wanted]) -> Option<&'static Set> {
    let names = names::catalog(wanted.iter().map(|wanted| (wanted.name, wanted.library.object.file_name())));
    let (packed, count) = (names::packed(names.as_bytes()), wanted.len());
    let code_bytes = (count * code::CODE_BYTES).next_multiple_of(page_bytes());
    let each = size_of::<Gate>() + size_of::<Region>() + size_of::<Traits>();
    let start = sys::allocate(code_bytes + count * each + names.len() + packed.len() + page_bytes()).ok()?;
    let place = |index: usize| start + index * code::CODE_BYTES;
    let gate = |(index, wanted): (usize, &Wanted)| Gate {
        target: wanted.target,
        function: 0,
        site: 0.into(),
        code: place(index),
        action: wanted.action,
        is_inner_name: wanted.name.starts_with("PMPI"),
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
        let set = Set { handlers: code::handlers(), code: start..start + code_bytes, older };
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
