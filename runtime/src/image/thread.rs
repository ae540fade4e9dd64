//! A thread's private state, and how a probe finds it.

#![expect(clippy::mut_from_ref, reason = "a `Thread` is found through the process, but is its owner's alone")]

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use super::arch;
use super::code_cache::CodeCache;
use super::counters::Counting;
use super::exchange::ExchangeInThread;
use super::frames::{Frame, Frames};
use super::lodgers::Lodging;
use super::own_stack::OwnStack;
use super::parallel;
use super::process::Process;
use super::sampler::Sampler;
use super::sys::{self, Limit};
use super::throttle::Throttle;
use super::tree::Tree;
use super::unwind::LiveStack;
use crate::layout::module::{MAX_FUNCTIONS, Traits};
use crate::layout::process::{self as cells, Countdown, Kind, Link, Reading, gap};

/// Set in the thread's word and in a module's base, so that their sum carries.
pub const ATTACHED: usize = 1 << 63;
/// How far after the [`Thread`] its countdowns start: one for each function number.
pub const COUNTDOWNS: usize = 1 << 16;
const COUNTDOWN_BYTES: usize = size_of::<Countdown>() * MAX_FUNCTIONS as usize;
/// Before them lie the room for a path, and before that the [`OwnStack`].
const SPARE_ROOM: usize = COUNTDOWNS - size_of::<Path>();
const _: () = assert!(size_of::<FirstPage>() + OwnStack::BYTES <= SPARE_ROOM);
/// No thread id is this large.
const NO_OWNER: u32 = u32::MAX;

type Path = [u8; 4096];

/// It belongs to the address of a thread control block: whichever thread has that address next takes it over.
/// So the word that a dead thread leaves in a cached stack stays valid.
#[repr(C)]
pub struct Thread {
    /// Only [`arch`] and the probes use them.
    pub probe_words: arch::ProbeWords,
    pub frames: Frames,
    /// What the hooks compare with the running thread's id: `library_id`, unless timed calls need the slow path.
    pub fast_path_id: u32,
    /// If that differs and this does not, they take the fast path all the same, and then tell the trace.
    pub traced_path_id: u32,
    pub library_id: u32,
    /// Null while no thread owns this.
    pub cell: *mut cells::Thread,
    pub probe_ticks: u64,
    pub tree: Tree,
    pub sampler: Sampler,
    pub counting: Counting,
    pub throttle: Throttle,
    pub code_cache: CodeCache,
    pub process: &'static Process,
    pub parallel: parallel::Private,
    /// The countdown of the untimed call that the hook has seen begin, until it sees an exit; else 0.
    pub entered: usize,
    pub has_arranged_succession: bool,
    pub lodging: Lodging,
    pub own_stack: OwnStack,
    /// Where the main thread's stack and this thread's own can be.
    stacks: [core::ops::Range<usize>; 2],
    control_block: usize,
    /// The kernel's id of the last thread to take it over.
    owner: u32,
    next: *mut Thread,
}

/// Everything that a thread which runs few functions touches, in one page.
#[repr(C)]
struct FirstPage {
    thread: Thread,
    buckets: [u32; 256],
    frames: [Frame; 128],
}

/// All the process's [`Thread`]s, chained by a hash of their control block's address.
pub struct Threads {
    buckets: &'static mut [*mut Thread; Threads::BUCKETS],
    count: usize,
    /// The bucket in which to look for an abandoned one next.
    search: usize,
}

impl Threads {
    const BUCKETS: usize = 509;

    pub fn new() -> sys::Result<Self> {
        // SAFETY: Fresh memory is null pointers, and is never freed.
        let buckets = unsafe { &mut *(sys::allocate(Self::BUCKETS * size_of::<usize>())? as *mut _) };
        Ok(Self { buckets, count: 0, search: 0 })
    }

    fn chain(first: *mut Thread) -> impl Iterator<Item = &'static mut Thread> {
        // SAFETY: Threads are never freed. Callers hold the lock, and touch only what a running owner does not.
        core::iter::successors(unsafe { first.as_mut() }, |thread| unsafe { thread.next.as_mut() })
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static mut Thread> {
        self.buckets.iter().flat_map(|&first| Self::chain(first))
    }

    pub fn find(&self, control_block: usize) -> Option<&'static mut Thread> {
        Self::chain(self.buckets[control_block % Self::BUCKETS]).find(|thread| thread.control_block == control_block)
    }

    fn claim(&mut self, process: &'static Process, control_block: usize, tid: u32) -> Option<&'static mut Thread> {
        const FEW_STATES: usize = 64;
        const LOOKS: usize = 8;
        let bucket = control_block % Self::BUCKETS;
        let thread = self.find(control_block).or_else(|| {
            let soon_found = self.remove_abandoned(if self.count > FEW_STATES { LOOKS } else { 0 });
            let thread = soon_found.or_else(|| self.make(process)).or_else(|| self.remove_abandoned(self.count))?;
            (thread.control_block, thread.next) = (control_block, self.buckets[bucket]);
            // Lodgers search with no lock, and can be killed here.
            fence(Release);
            self.buckets[bucket] = thread;
            Some(thread)
        })?;
        thread.owner = tid;
        Some(thread)
    }

    /// Where stacks come and go at ever new addresses, their states would pile up. This looks at about so many.
    fn remove_abandoned(&mut self, most_looks: usize) -> Option<&'static mut Thread> {
        let mut looks = 0;
        for _ in 0..Self::BUCKETS {
            if looks >= most_looks {
                break;
            }
            self.search = (self.search + 1) % Self::BUCKETS;
            let mut link = &mut self.buckets[self.search];
            while let Some(thread) = Self::chain(*link).next() {
                if thread.is_abandoned() {
                    *link = thread.next;
                    return Some(thread);
                }
                (link, looks) = (&mut thread.next, looks + 1);
            }
        }
        None
    }

    pub fn make(&mut self, process: &'static Process) -> Option<&'static mut Thread> {
        const BYTES: usize = COUNTDOWNS + COUNTDOWN_BYTES;
        // Under `ulimit -v`, what these take is lost to the program.
        if self.count > 0 && ((self.count + 1) * BYTES) as u64 > sys::limit(Limit::AddressSpace) / 4 {
            return None;
        }
        let page = sys::allocate(BYTES).ok()? as *mut FirstPage;
        // SAFETY: The memory is fresh and never freed, and zeros are valid buckets and frames.
        unsafe {
            (&raw mut (*page).thread).write(Thread {
                probe_words: Default::default(),
                library_id: NO_OWNER,
                fast_path_id: NO_OWNER,
                traced_path_id: NO_OWNER,
                cell: core::ptr::null_mut(),
                probe_ticks: process.costs.probe,
                frames: Frames::new(&mut (*page).frames),
                tree: Tree::new(process, &mut (*page).buckets),
                sampler: Sampler::OFF,
                counting: Counting::default(),
                throttle: Throttle::default(),
                code_cache: CodeCache::default(),
                process,
                parallel: parallel::Private::default(),
                entered: 0,
                has_arranged_succession: false,
                lodging: Lodging::default(),
                own_stack: OwnStack::below(page as usize + SPARE_ROOM),
                stacks: [0..0, 0..0],
                control_block: 0,
                owner: NO_OWNER,
                next: core::ptr::null_mut(),
            });
            self.count += 1;
            Some(&mut (*page).thread)
        }
    }
}

fn reading(ticks: u64) -> Reading {
    Reading(ticks >> arch::COUNT_SHIFT)
}

impl Thread {
    fn in_word() -> Option<&'static mut Self> {
        // SAFETY: Only `publish` writes the word, with the address of a `Thread` that is this control block's.
        unsafe { ((arch::thread_word() & !ATTACHED) as *mut Self).as_mut() }
    }

    /// The state that the running thread has or will take over, if there is one yet.
    #[inline]
    pub fn of_control_block() -> Option<&'static mut Self> {
        let found = Self::in_word()?;
        if found.lodging.is_shared() { found.find_own_state() } else { Some(found) }
    }

    /// The running thread's state, if it has run a probe in this process.
    pub fn known() -> Option<&'static mut Self> {
        Self::of_control_block().filter(|thread| thread.library_id == arch::library_thread_id())
    }

    /// The running thread's state, set up if the thread or the process is new.
    pub fn current(process: &'static Process) -> Option<&'static mut Self> {
        let known = Self::of_control_block();
        let library_id = arch::library_thread_id();
        process.notice_fork(known.as_ref().is_none_or(|thread| thread.library_id != library_id))?;
        match known {
            Some(thread) if thread.library_id == library_id => Some(thread),
            _ => Self::adopt(process, known).or_else(|| {
                const PAUSE_NS: u64 = 100_000_000;
                process.header().gaps |= gap::NO_MEMORY;
                process.no_memory_until.store(arch::ticks() + process.calibration.ticks_in(PAUSE_NS), Relaxed);
                None
            }),
        }
    }

    /// Whether the running thread has no state, and memory for one has just been refused. To ask again at every probe
    /// would slow it a hundred times.
    pub fn is_turned_away(process: &Process, now: u64) -> bool {
        now < process.no_memory_until.load(Relaxed) && Self::in_word().is_none()
    }

    #[cold]
    #[inline(never)]
    fn adopt(process: &'static Process, known: Option<&'static mut Self>) -> Option<&'static mut Self> {
        let tid = sys::tid();
        let lodging = Lodging::inherited_from(Self::in_word().as_deref());
        let control_block = lodging.control_block(tid);
        let thread = known.or_else(|| process.lock().threads.claim(process, control_block, tid))?;
        (thread.owner, thread.lodging) = (tid, lodging);
        if thread.cell.is_null() || thread.cell().tid != tid {
            thread.sampler.stop();
            thread.disown();
            thread.begin(tid).or_else(|| {
                arch::set_thread_word(0);
                None
            })?;
        }
        thread.library_id = arch::library_thread_id();
        Some(thread)
    }

    /// Whether its thread has ended, and no control block leads here any more. The old one may be unmapped at any
    /// moment, so only the kernel can look.
    fn is_abandoned(&self) -> bool {
        let word = self.control_block + (arch::thread_word_place() as usize - arch::thread_pointer());
        // A lodger may be a process of its own.
        let exists = |pid| sys::thread_exists(pid, self.owner);
        let is_alive = || exists(self.process.header().pid) || (self.lodging.is_lodger() && exists(self.owner));
        self.control_block != 0 && !is_alive() && !sys::may_hold(word, &raw const *self as usize as u32)
    }

    /// Cuts all ties to the file, for a new thread or a forked child.
    pub fn disown(&mut self) {
        if self.throttle.has_countdowns() {
            // SAFETY: These are the thread's own countdowns, and the thread that used them is gone.
            let _ = unsafe { sys::replace_with_zeros(&raw mut *self.countdown(0) as usize, COUNTDOWN_BYTES) };
        }
        (self.library_id, self.cell) = (NO_OWNER, core::ptr::null_mut());
        (self.fast_path_id, self.traced_path_id, self.counting) = (NO_OWNER, NO_OWNER, Counting::default());
        (self.sampler, self.throttle) = (Sampler::OFF, Throttle::default());
        self.has_arranged_succession = false;
        // A hook looks for news before it finds that the state has no owner.
        self.sampler.skip_own_ticks();
    }

    pub fn begin(&mut self, tid: u32) -> Option<()> {
        self.tree.clear();
        self.tree.thread = self.tree.allocate::<cells::Thread>()?;
        let cell: &mut cells::Thread = self.tree.cells.at(self.tree.thread);
        let now = arch::ticks();
        (cell.tid, cell.started, cell.last) = (tid, now, reading(now));
        cell.link = Link { key: Kind::Thread.key(0), owner: Link::PROCESS, next: 0 };
        let root = self.tree.add_root(Kind::Root)?;
        self.frames.signal_stack = None;
        self.set_top_frame(0, usize::MAX, root, Frame::SPECIAL);
        self.cell = cell;
        self.throttle = Throttle::new(self.process);
        self.begin_phase(now);

        const USUAL_THREAD_STACK: u64 = 8 << 20;
        let below = |top: usize, size: u64| top.saturating_sub(size as usize)..top;
        let limit = sys::limit(Limit::Stack).min(1 << 40);
        // glibc puts the control block at the top of a thread's stack.
        let own = below(self.control_block, limit.min(USUAL_THREAD_STACK));
        self.stacks = [below(self.process.launch.stack_start, limit), own];
        Some(())
    }

    pub fn cell(&self) -> &'static mut cells::Thread {
        // SAFETY: Callers have checked that the thread has an owner, and cells are never unmapped.
        unsafe { &mut *self.cell }
    }

    pub fn note_whether_alive(&self, pid: u32) {
        if !self.cell.is_null() {
            // A main thread that has called `pthread_exit` still exists, as a zombie.
            let has_left = self.top_traits().has(Traits::THROWS);
            self.cell().outlived = (!has_left && sys::thread_exists(pid, self.cell().tid)).into();
        }
    }

    pub fn countdown(&self, function: u32) -> &'static mut Countdown {
        assert!(function < MAX_FUNCTIONS);
        // SAFETY: The countdowns were mapped with the thread, and are its own.
        unsafe { &mut *((&raw const *self as usize + COUNTDOWNS) as *mut Countdown).add(function as usize) }
    }

    pub fn spare_room(&self) -> &'static mut Path {
        // SAFETY: It was mapped with the thread, and is its own.
        unsafe { &mut *((&raw const *self as usize + SPARE_ROOM) as *mut Path) }
    }

    /// The end of the ordinary stack that holds the address, if one does.
    pub fn stack_top(&self, address: usize) -> Option<usize> {
        self.stacks.iter().find(|stack| stack.contains(&address)).map(|stack| stack.end)
    }

    pub fn live_stack(&self, stack_pointer: usize) -> LiveStack {
        LiveStack::new(stack_pointer, self.stack_top(stack_pointer))
    }

    pub fn top_traits(&self) -> Traits {
        self.frames.top().function_cell().map_or(Traits::default(), |cell| self.tree.function(cell).review.traits)
    }

    /// Gives the time up to `now` to the top frame, and returns it. The thread's clock stands until `restart_clock`.
    pub fn stop_clock(&mut self, now: u64) -> i64 {
        let ticks = now.saturating_sub(self.last_probe()) as i64 - self.probe_ticks as i64;
        self.tree.node(self.frames.top().node).ticks += ticks;
        self.cell().clock += ticks;
        ticks
    }

    /// Lets signals in again, and leaves the cost of that out of the program's time too.
    pub fn restart_clock(&mut self, signals: sys::SignalsBlocked) {
        let before = arch::ticks();
        self.set_last_probe(before);
        drop(signals);
        self.skip_time_since(before);
    }

    /// Leaves the time since the probe at `last` out of the program's, unless a handler has run probes since.
    pub fn skip_time_since(&self, last: u64) {
        self.move_last_probe(last, arch::ticks());
    }

    pub fn move_last_probe(&self, from: u64, to: u64) {
        self.last_reading().exchange_in_thread(reading(from).0, reading(to).0);
    }

    /// When the thread last ran a timed probe.
    pub fn last_probe(&self) -> u64 {
        Reading(self.last_reading().load(Relaxed)).ticks(arch::COUNT_SHIFT)
    }

    pub fn set_last_probe(&self, ticks: u64) {
        self.last_reading().store(reading(ticks).0, Relaxed);
    }

    fn last_reading(&self) -> &AtomicU64 {
        // SAFETY: The field is aligned, and a signal handler's probes are its only other writers.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.cell).last.0) }
    }

    /// Tells the probes and the file where the thread now stands.
    pub fn publish(&mut self) {
        let top = self.frames.top();
        self.cell().current = top.node;
        // After a switch of stacks, the next exit may come from anywhere.
        self.frames.exit_limit = if self.top_traits().has(Traits::SWITCHES_STACK) { 0 } else { top.stack_pointer };
        let is_traced = self.process.launch.settings.trace && self.is_tracing();
        let id_if = |is_open| if is_open && !self.counts_events() { self.library_id } else { NO_OWNER };
        (self.fast_path_id, self.traced_path_id) = (id_if(!is_traced), id_if(is_traced));
        self.note_frames_traced();
        if self.process.sandbox.has_no_clock() {
            return arch::set_thread_word(0);
        }
        let decoy = self.decoy_to_publish();
        let inline = decoy.is_none() && !self.sampler.needs_every_probe();
        let shown = decoy.unwrap_or(self);
        arch::inform_probes(shown, inline);
        arch::set_thread_word(&raw mut *shown as usize | if inline { ATTACHED } else { 0 });
    }

    /// Starts a timed call under the top frame, and returns its node.
    pub fn open(&mut self, function: u32, stack_pointer: usize) -> Option<u32> {
        let (parent, cell) = (*self.frames.top(), self.tree.function(function));
        let node = self.tree.child(parent.node, Kind::Call, function)?;
        let target = self.tree.node(node).target;
        let is_followed = self.follows(cell.review.traits);
        if !is_followed {
            let (node, distance) = (self.tree.node(node), parent.stack_pointer.wrapping_sub(stack_pointer));
            node.accept_distance(distance, arch::needs_checks(self, node, distance));
        }
        let place = Frames::above(self.frames.place(), 1);
        if parent.stack_pointer == stack_pointer && cell.opener != 0 {
            // A cycle of tail calls takes no more frames than it has functions.
            self.set_top_frame(self.frames.place(), stack_pointer, target, parent.function);
        } else if !cell.review.traits.has(Traits::FRAMELESS) && self.frames.make_room_at(place).is_some() {
            let on_separator = self.frames.signal_stack.as_ref().is_some_and(|&(_, at)| at == self.frames.place());
            let special =
                on_separator || is_followed || cell.review.traits.has(Traits::SWITCHES_STACK | Traits::ENDS_PROCESS);
            let function = function | if special { Frame::SPECIAL } else { 0 };
            self.set_top_frame(place, stack_pointer, target, function);
            self.follow_entry(cell);
            if cell.opener == 0 {
                (cell.opened_at, cell.opener) = (self.cell().clock, place);
                self.shift_inclusive_counts(-1);
            }
        }
        Some(node)
    }

    /// Ends the top frame's call.
    pub fn close(&mut self) {
        let place = self.frames.place();
        if let Some(function) = self.frames.top().function_cell().map(|cell| self.tree.function(cell)) {
            self.follow_exit(function);
            if function.opener == place {
                function.opener = 0;
                function.inclusive += self.cell().clock - function.opened_at;
                self.shift_inclusive_counts(1);
            }
            if function.review.traits.has(Traits::ENDS_PROCESS) {
                self.process.header().ended = 0;
            }
        }
        self.frames.signal_stack.take_if(|(_, separator)| *separator == place);
        self.frames.drop_top();
    }
}
