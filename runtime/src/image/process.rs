//! The state that all modules and threads of a process share.

use alloc::format;
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use super::arch::{self, LARGEST_PAGE};
use super::clock::Calibration;
use super::coarse_clock::ClockPage;
use super::counters::Pool;
use super::forbidden::Forbidden;
use super::gates::Gates;
use super::launch::{self, Launch};
use super::lodgers;
use super::modules::Modules;
use super::own_stack::OwnStack;
use super::parallel;
use super::procfs::{Maps, Status};
use super::sandbox::Sandbox;
use super::store::{Cells, Store};
use super::succession::Succession;
use super::sys::{self, Clock, File};
use super::thread::Threads;
use crate::layout::process::{Header, MAGIC, VERSION, gap};

/// The name of an empty mapping that lies just before the state, so that later modules can find it.
const MARKER: &str = "instr-state-";

const SOMEONE: u32 = u32::MAX;

/// It sits in a page that `fork` wipes.
#[repr(C)]
struct Volatile {
    /// Who has the lock: 0, [`SOMEONE`], or once there may be lodgers, a thread's id.
    holder: AtomicU32,
    /// The process that the state describes.
    pid: AtomicU32,
}

pub struct Process {
    pub launch: Launch,
    pub calibration: Calibration,
    pub costs: arch::Costs,
    pub modules: Modules,
    pub clock_page: ClockPage,
    pub sandbox: Sandbox,
    pub forbidden: Forbidden,
    pub succession: Option<Succession>,
    /// For a thread that has none yet.
    pub spare_stack: OwnStack,
    /// How many threads have run probes.
    pub threads_seen: AtomicU32,
    /// The time before which a new thread is not to ask for its state.
    pub no_memory_until: AtomicU64,
    /// The program has started a thread.
    pub threaded: AtomicBool,
    /// See [`lodgers`].
    pub has_lodgers: AtomicBool,
    pub cells: Cells,
    pub gates: Gates,
    pub parallel: parallel::Shared,
    warned: AtomicBool,
    pub is_emulated: bool,
    /// Whether the kernel agrees to wipe pages in a child.
    pub wipes_on_fork: bool,
    volatile: &'static Volatile,
    guarded: UnsafeCell<Guarded>,
}

/// What only the holder of the lock may use.
pub struct Guarded {
    pub store: Store,
    pub threads: Threads,
    pub counters: Pool,
}

impl Process {
    /// The state that an earlier module made, or a new one. Modules are loaded one at a time.
    pub fn find_or_create(runtime_id: u64) -> Result<&'static Self, &'static str> {
        const INCOMPATIBLE: &str = "cannot record a module that another version of instr rewrote; rewrite them all";
        let marker = format!("{MARKER}{runtime_id:016x}");
        let maps = Maps::own();
        let mut markers = maps.named().filter_map(|(start, name)| Some((start, name.strip_prefix(b"/memfd:")?)));
        match markers.find(|(_, name)| name.starts_with(MARKER.as_bytes())) {
            // SAFETY: `create`, in the same build of the runtime, put the state there for good.
            Some((start, name)) if name.starts_with(marker.as_bytes()) => Ok(unsafe { &*Self::place(start) }),
            Some(_) => Err(INCOMPATIBLE),
            None if runs_on_musl(&maps) => Err("cannot record: it needs glibc, not musl"),
            None if arch::thread_word() != 0 => Err("cannot record a module: it needs glibc, /proc and memfd_create"),
            None => {
                let forbidden = Forbidden::find()?;
                let clock_page = maps.named().find(|&(_, name)| name == b"[vvar]").map_or(0, |(start, _)| start);
                Self::create(&marker, forbidden, ClockPage::at(clock_page)).map_err(|_| "cannot record: out of memory")
            }
        }
    }

    fn place(marker: usize) -> *mut Self {
        (marker + 2 * LARGEST_PAGE) as *mut Self
    }

    fn create(marker: &str, forbidden: Forbidden, clock_page: ClockPage) -> sys::Result<&'static Self> {
        let calibration = Calibration::start();
        let start = sys::allocate(2 * LARGEST_PAGE + size_of::<Self>())?;
        let store = Store::place()?;
        let (modules, threads, spare_stack) = (Modules::new()?, Threads::new()?, OwnStack::new()?);
        // SAFETY: All three parts are fresh pages that are never unmapped, and zeros are a valid `Volatile`.
        let process = unsafe {
            let _ =
                File::in_memory(marker).and_then(|file| file.map(start, LARGEST_PAGE, sys::PRIVATE | sys::FIXED, 0));
            sys::wipe_on_fork(start + LARGEST_PAGE, LARGEST_PAGE);
            let launch = Launch::read();
            Self::place(start).write(Self {
                succession: Succession::find(launch.program_dynamic),
                spare_stack,
                launch,
                calibration,
                costs: arch::Costs::time(),
                modules,
                clock_page,
                sandbox: Sandbox::default(),
                forbidden,
                threads_seen: AtomicU32::new(0),
                no_memory_until: AtomicU64::new(0),
                threaded: AtomicBool::new(false),
                has_lodgers: AtomicBool::new(false),
                cells: store.cells,
                gates: Gates::new(),
                parallel: parallel::Shared::default(),
                warned: AtomicBool::new(false),
                is_emulated: sys::ignores_advice(),
                wipes_on_fork: sys::can_wipe_on_fork(),
                volatile: &*((start + LARGEST_PAGE) as *const Volatile),
                guarded: UnsafeCell::new(Guarded { store, threads, counters: Pool::EMPTY }),
            });
            &*Self::place(start)
        };
        if let Some(message) = process.launch.folder.err().or(process.launch.settings.complaint) {
            process.warn(message);
        }
        process.begin(&mut process.lock());
        process.launch.events.complaint.into_iter().for_each(|complaint| process.warn(complaint));
        Ok(process)
    }

    fn begin(&self, guarded: &mut Guarded) {
        let launch = &self.launch;
        if let (Err(error), Ok(folder)) = (guarded.store.begin(launch), launch.folder) {
            self.warn(&launch::cannot_record(folder, error));
        }
        launch.events.announce(&mut guarded.store);
        let header = self.header();
        header.version = VERSION;
        header.pid = sys::pid();
        header.rank_plus_one = launch.rank.map_or(0, |rank| rank.saturating_add(1));
        header.kernel_start_time = Status::of("self").unwrap_or_default().start_time;
        header.started_ns = sys::nanoseconds(Clock::Real);
        header.started = arch::ticks();
        header.tick_scale = self.calibration.refine(header.started);
        (header.probe_ticks, header.count_shift) = (self.costs.probe, arch::COUNT_SHIFT.into());
        header.host.iter_mut().zip(launch.host).for_each(|(to, from)| *to = *from);
        header.program.iter_mut().zip(launch.program).for_each(|(to, from)| *to = *from);
        self.parallel.begin(self);
        core::sync::atomic::fence(Ordering::Release);
        header.magic = MAGIC;
        self.volatile.pid.store(header.pid, Ordering::Release);
    }

    /// Gives a forked child a file of its own. With `new_thread_id`, it also asks the kernel, in case that ignored
    /// the advice to wipe. The child of `vfork`, which keeps its parent's thread id and memory, is left alone,
    /// except under an emulator, which makes it a `fork`. Fails in a child that must not record.
    pub fn notice_fork(&self, new_thread_id: bool) -> Option<()> {
        let may_be_child = self.is_emulated || (new_thread_id && arch::library_thread_id() == sys::pid());
        if may_be_child && !self.is_current() {
            self.volatile.holder.store(0, Ordering::Relaxed);
            self.volatile.pid.store(0, Ordering::Relaxed);
        }
        if self.volatile.pid.load(Ordering::Acquire) != 0 {
            return Some(());
        }
        if self.sandbox.is_on() {
            self.header().gaps |= gap::CHILD_MISSING;
            return None;
        }
        let mut guarded = self.lock();
        if self.volatile.pid.load(Ordering::Relaxed) == 0 {
            guarded.threads.iter().for_each(|thread| thread.disown());
            guarded.counters.forget_parent();
            self.threads_seen.store(0, Ordering::Relaxed);
            self.no_memory_until.store(0, Ordering::Relaxed);
            self.threaded.store(false, Ordering::Relaxed);
            self.begin(&mut guarded);
            self.modules.announce_again(&mut guarded.store);
        }
        Some(())
    }

    /// Whether this is a forked child that still has its parent's file.
    #[inline]
    pub fn is_unnoticed_child(&self) -> bool {
        self.volatile.pid.load(Ordering::Relaxed) == 0
    }

    /// For a child that has put a copy in the place of its parent's file, and is to go on with that.
    pub fn pose_as_parent(&self) {
        self.volatile.pid.store(sys::pid(), Ordering::Relaxed);
    }

    pub fn is_current(&self) -> bool {
        self.volatile.pid.load(Ordering::Relaxed) == sys::pid()
    }

    pub fn is_threaded(&self) -> bool {
        self.threaded.load(Ordering::Relaxed) || self.threads_seen.load(Ordering::Relaxed) > 1
    }

    pub fn header(&self) -> &'static mut Header {
        self.cells.at(0)
    }

    /// Records that the process ends now, and which threads run until then.
    pub fn mark_end(&self) {
        if self.is_current() {
            let pid = sys::pid();
            self.lock().threads.iter().for_each(|thread| thread.note_whether_alive(pid));
            parallel::note_peak_rss(&mut self.header().usage);
            self.launch.meters.finish(&mut self.header().conditions);
            self.header().ended = arch::ticks();
            self.lock().store.finish(self);
        }
    }

    /// Prints the process's one line, unless it has.
    pub fn warn(&self, message: &str) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            self.launch.error_stream.warn(message);
        }
    }

    /// For a search that may miss a thread which is being added or moved.
    pub fn threads_unlocked(&self) -> &Threads {
        // SAFETY: The table and the threads in it are never freed, and links change one word at a time.
        unsafe { &(*self.guarded.get()).threads }
    }

    /// Holders have their signals blocked and make only a few system calls, so waiters can spin.
    pub fn lock(&self) -> Lock<'_> {
        let own = if self.has_lodgers.load(Ordering::Relaxed) { sys::tid() } else { SOMEONE };
        let mut free = 0;
        while let Err(holder) = self.volatile.holder.compare_exchange(free, own, Ordering::Acquire, Ordering::Relaxed) {
            // Unlike a thread, a lodger can be killed alone.
            free = if ![0, SOMEONE].contains(&holder) && lodgers::has_died(holder) { holder } else { 0 };
            sys::yield_processor();
        }
        Lock(self)
    }
}

/// It can load a library that needs no C library, and may keep thread-local data where glibc leaves the thread's word.
fn runs_on_musl(maps: &Maps) -> bool {
    let names = || maps.named().filter_map(|(_, path)| path.rsplit(|&byte| byte == b'/').next());
    names().any(|name| name == b"libc.so" || name.starts_with(b"ld-musl-"))
        && !names().any(|name| name.starts_with(b"ld-linux") || name.starts_with(b"ld-2."))
}

pub struct Lock<'a>(&'a Process);

impl Deref for Lock<'_> {
    type Target = Guarded;

    fn deref(&self) -> &Guarded {
        // SAFETY: The lock is held.
        unsafe { &*self.0.guarded.get() }
    }
}

impl DerefMut for Lock<'_> {
    fn deref_mut(&mut self) -> &mut Guarded {
        // SAFETY: The lock is held.
        unsafe { &mut *self.0.guarded.get() }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.0.volatile.holder.store(0, Ordering::Release);
    }
}
