//! Joins this module to the process's state.

use alloc::format;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use super::code_cache::CodeCache;
use super::launch::{self, Launch, create, filter, folder};
use super::modules::Tables;
use super::parallel::phases;
use super::process::Process;
use super::sys::{self, Errno};
use super::thread::{ATTACHED, COUNTDOWNS};
use super::{arch, gates};
use crate::layout::module::{Descriptor, Traits};
use crate::layout::process::gap;
use crate::layout::run::{MODULES_FOLDER, catalog_file};

/// What probes know of their module. It fills a page that `fork` wipes, which sends a child to the slow path.
#[repr(C)]
pub struct Attachment {
    /// Added to the thread's word, it gives the module's countdowns, and a carry if both are set up.
    pub countdown_base: AtomicUsize,
    /// What takes its place in the probes of imports that are [watched](crate::layout::module::Watch).
    watched_bases: [AtomicUsize; 2],
    /// The process-wide number of the module's first function.
    pub first_function: AtomicU32,
    /// Minus what a timed probe costs. A hook that needs both learns from one load that the module is set up too.
    pub less_probe_ticks: AtomicU64,
}

/// The rewriter fills it in.
#[unsafe(export_name = "instr_descriptor")]
#[unsafe(link_section = ".data.descriptor")]
#[used]
// SAFETY: A descriptor is all integers.
static mut DESCRIPTOR: Descriptor = unsafe { core::mem::zeroed() };

const ROOM_TO_SET_UP: usize = 8 << 20;
const ROOM_TO_READ_MAPS: usize = 512 << 10;

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(core::ptr::null_mut());
static FIRST_FUNCTION: AtomicU32 = AtomicU32::new(0);
pub static DISABLED: AtomicBool = AtomicBool::new(false);
/// The loader will call the module's finaliser before it unmaps it.
static WILL_BE_FINALISED: AtomicBool = AtomicBool::new(false);

pub fn is_disabled() -> bool {
    DISABLED.load(Ordering::Relaxed)
}

pub fn first_function() -> u32 {
    FIRST_FUNCTION.load(Ordering::Relaxed)
}

pub fn tables() -> Tables {
    let descriptor = arch::address_of!("instr_descriptor");
    // SAFETY: This module is loaded while its code runs.
    unsafe { Tables::at(descriptor) }
}

fn attachment_page() -> usize {
    arch::address_of!("instr_attachment")
}

/// The process's state, if this module has been registered.
pub fn known_process() -> Option<&'static Process> {
    // SAFETY: The state is never freed.
    unsafe { PROCESS.load(Ordering::Acquire).as_ref() }
}

/// The process's state. The first call, which comes while the module is being loaded, registers the module.
pub fn process() -> Option<&'static Process> {
    known_process().or_else(|| {
        let process = register();
        DISABLED.store(process.is_none(), Ordering::Relaxed);
        process
    })
}

/// The loader has called the module's initialiser.
#[inline(never)]
pub fn note_initialiser() {
    let registered = known_process().filter(|_| may_vanish());
    WILL_BE_FINALISED.store(true, Ordering::Relaxed);
    if let Some(process) = registered.filter(|process| process.notice_fork(true).is_some()) {
        process.modules.load_again(tables());
        settle(process);
    }
}

/// A library's resolvers of indirect functions run while `dlopen` can still fail, which unmaps it with no notice.
/// Until its initialiser runs it records, but nothing outside it may point into it.
fn may_vanish() -> bool {
    tables().descriptor().is_library != 0 && !WILL_BE_FINALISED.load(Ordering::Relaxed)
}

/// The module stays until its finaliser has run.
fn settle(process: &Process) {
    process.header().ended = 0;
    gates::install(process);
}

/// Opens the fast path to this module's probes.
pub fn publish(process: &Process) {
    // SAFETY: The linker script reserves the page, and zeros are a valid `Attachment`.
    let attachment = unsafe { &*(attachment_page() as *const Attachment) };
    if attachment.countdown_base.load(Ordering::Relaxed) == 0 {
        let first = first_function();
        attachment.first_function.store(first, Ordering::Relaxed);
        attachment.less_probe_ticks.store(process.costs.probe.wrapping_neg(), Ordering::Relaxed);
        attachment.countdown_base.store(ATTACHED + COUNTDOWNS + 4 * first as usize, Ordering::Release);
    }
    let [for_locks, _] = &attachment.watched_bases;
    let base = if process.is_threaded() { 0 } else { attachment.countdown_base.load(Ordering::Relaxed) };
    // Every thread's probes read this cache line.
    if for_locks.load(Ordering::Relaxed) != base {
        for_locks.store(base, Ordering::Release);
    }
}

#[cold]
#[inline(never)]
fn register() -> Option<&'static Process> {
    arch::allow_indirect_branches().map_err(sys::warn).ok()?;
    let process = join_process();
    if process.is_none() && has_room(ROOM_TO_READ_MAPS) {
        gates::update_dynamic_section_alone();
    }
    process
}

fn join_process() -> Option<&'static Process> {
    arch::check_processor().map_err(sys::warn).ok()?;
    let tables = tables();
    if !has_room(ROOM_TO_SET_UP + tables.catalog().len()) {
        sys::warn("cannot record: out of address space; raise `ulimit -v`");
        return None;
    }
    let process = Process::find_or_create(tables.descriptor().runtime_id).map_err(sys::warn).ok()?;
    process.forbidden.obey();
    process.notice_fork(true)?;
    let first = process.modules.load_again(tables).or_else(|| {
        let excluded = filter::excluded(&process.launch, tables.catalog()).unwrap_or_else(|cause| {
            process.header().gaps |= gap::FILTER_IGNORED;
            process.warn(&format!("INSTR_FILTER is ignored: {cause}"));
            alloc::vec::Vec::new()
        });
        add_module(process, tables, &excluded)
    });
    let Some(first) = first else {
        process.header().gaps |= gap::TOO_MANY_FUNCTIONS;
        process.warn("cannot record a module: the process has too many measured functions; filter some out");
        return None;
    };
    // SAFETY: Probes find the page all zeros both before and after.
    unsafe { sys::wipe_on_fork(attachment_page(), arch::LARGEST_PAGE) };
    FIRST_FUNCTION.store(first, Ordering::Relaxed);
    PROCESS.store(core::ptr::from_ref(process).cast_mut(), Ordering::Release);
    if may_vanish() && !gates::is_permanent(process) {
        process.modules.unload(tables);
    } else {
        WILL_BE_FINALISED.store(true, Ordering::Relaxed);
        settle(process);
    }
    Some(process)
}

/// Setting up allocates in many places, and a failure in any of them would end the program.
fn has_room(bytes: usize) -> bool {
    // SAFETY: It was only made to see that it can be.
    sys::allocate(bytes).map(|start| unsafe { sys::unmap(start, bytes) }).is_ok()
}

/// Puts a module's names in the profile, and returns the number of its first function.
pub fn add_module(process: &Process, tables: Tables, excluded: &[bool]) -> Option<u32> {
    if let (Err(error), Ok(folder)) = (write_catalog(&process.launch, tables), process.launch.folder) {
        process.warn(&launch::cannot_record(folder, error));
    }
    let first = process.modules.load(tables, &mut process.lock().store)?;
    process.modules.mark(tables, Traits::FILTERED, excluded.iter().copied());
    phases::mark(process, tables);
    Some(first)
}

/// The first process of the run to load the module writes its names.
fn write_catalog(launch: &Launch, tables: Tables) -> sys::Result<()> {
    let Ok(run) = launch.folder else { return Ok(()) };
    let folder = launch::join(&[run, MODULES_FOLDER.as_bytes()]);
    folder::make_or_keep(&folder)?;
    match create::file(&launch::join(&[&folder, catalog_file(tables.descriptor().id).as_bytes()])) {
        Err(Errno::EXISTS) => Ok(()),
        opened => opened?.write_at(0, tables.packed_catalog()),
    }
}

/// Where the original has what a copy has at `address`. The loader and debug information know only the originals.
#[inline(never)]
pub fn in_original(address: usize) -> usize {
    let Some(process) = known_process() else { return address };
    let modules = process.modules.read((tables(), first_function()), &mut CodeCache::default());
    modules.tables_at(address).and_then(|tables| tables.original_continuation(address)).unwrap_or(address)
}
