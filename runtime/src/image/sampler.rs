//! Finds out where the time of untimed calls goes, by sampling the stack under the innermost timed call.
//!
//! A perf event does the sampling where the system allows one. Elsewhere every probe looks at the kernel's coarse
//! clock, which is one word in memory, and the first to see it tick takes the sample.

use core::sync::atomic::{AtomicU64, Ordering};

use super::arch::{self, CALL_PUSH};
use super::events::{Event, Hook};
use super::modules::Loaded;
use super::perf::{Record, Ring, Snapshot};
use super::sys::{self, Clock};
use super::thread::Thread;
use super::unwind::{Activation, Position, Stack, Walk};
use crate::layout::module::Traits;
use crate::layout::process::{Kind, SAMPLE_UNIT_NS, sampling};

/// The period of perf samples, in [`SAMPLE_UNIT_NS`].
const PERIOD: u32 = 4;
const STACK_BYTES: u32 = 768;
/// Rings are read at timed probes only. A second, slower one covers long stretches without any.
const SLOWER: u32 = 32;
const SLOWER_STACK_BYTES: u32 = 128;
const DEEPEST_SAMPLE: usize = 24;

enum Source {
    None,
    Perf { fast: Ring, slow: Ring },
    Tick { last_ns: u64 },
}

pub struct Sampler {
    /// A word that differs from `seen` when there is a sample to take.
    pub news: *const AtomicU64,
    pub seen: u64,
    source: Source,
    serial: u32,
}

impl Sampler {
    pub const OFF: Self = Self { news: core::ptr::null(), seen: 0, source: Source::None, serial: 0 };

    pub fn stop(&mut self) {
        if let Source::Perf { fast, slow } = core::mem::replace(&mut self.source, Source::None) {
            fast.close();
            slow.close();
        }
    }

    pub fn needs_every_probe(&self) -> bool {
        matches!(self.source, Source::Tick { .. })
    }

    fn latest(&self) -> u64 {
        // SAFETY: A source's word stays mapped for as long as the source is in use.
        unsafe { &*self.news }.load(Ordering::Acquire)
    }

    /// A tick that falls in the runtime belongs to no function.
    pub fn skip_own_ticks(&mut self) {
        match self.source {
            // The hooks read the word in any case; this one never differs.
            Source::None => self.news = (&raw const self.seen).cast(),
            Source::Tick { .. } if self.latest() != self.seen => _ = self.take_ticks(),
            _ => {}
        }
    }

    /// The time that the coarse clock has advanced since the last look, in [`SAMPLE_UNIT_NS`].
    fn take_ticks(&mut self) -> u32 {
        self.seen = self.latest();
        let now = sys::nanoseconds(Clock::Coarse);
        match core::mem::replace(&mut self.source, Source::Tick { last_ns: now }) {
            Source::Tick { last_ns } => (now / SAMPLE_UNIT_NS - last_ns / SAMPLE_UNIT_NS) as u32,
            _ => 0,
        }
    }
}

/// The layout of the kernel's clock page is not an interface, so the word is found by its value.
fn find_coarse_clock(page: usize) -> Option<*const AtomicU64> {
    const ATTEMPTS: usize = 3;
    // SAFETY: The kernel maps the page for the life of the process.
    let words: &[AtomicU64; 512] = sys::is_readable(page).then(|| unsafe { &*(page as *const _) })?;
    (0..ATTEMPTS).find_map(|_| {
        let now = sys::time(Clock::Coarse);
        let holds_now = |pair: &&[AtomicU64]| [0, 1].map(|half| pair[half].load(Ordering::Relaxed)) == now;
        words.windows(2).find(holds_now).map(|pair| &raw const pair[1])
    })
}

impl Thread {
    /// Returns whether there is a way to sample.
    #[cold]
    pub fn start_sampling(&mut self) -> bool {
        let open = |period, stack, switches| Ring::open(u64::from(period) * SAMPLE_UNIT_NS, stack, switches);
        let rings = open(PERIOD, STACK_BYTES, true).and_then(|fast| {
            open(PERIOD * SLOWER, SLOWER_STACK_BYTES, false).map(|slow| (fast, slow)).inspect_err(|_| fast.close())
        });
        if let Ok((fast, slow)) = rings {
            (self.sampler.news, self.sampler.source) = (fast.head(), Source::Perf { fast, slow });
            self.cell().sampling = sampling::PERF;
        } else if let Some(word) = find_coarse_clock(self.process.kernel_clock_page) {
            self.sampler.news = word;
            self.sampler.take_ticks();
            self.cell().sampling = sampling::TICK;
        } else {
            return false;
        }
        self.tree.settle();
        true
    }

    /// Records the samples of the `elapsed` ticks that the top frame has just been given.
    pub fn collect_samples(&mut self, modules: &Loaded, event: &Event, entering: Option<u32>, elapsed: i64) {
        match self.sampler.source {
            Source::None => {}
            _ if self.sampler.latest() == self.sampler.seen => {}
            Source::Perf { fast, slow } => self.read_rings(modules, fast, slow, elapsed),
            Source::Tick { .. } => {
                let weight = self.sampler.take_ticks();
                let mut stack = self.live_stack(event.here.stack_pointer);
                // The tick fell in whatever ran since the probe before this one.
                let walk = match event.hook {
                    Hook::Enter => Walk::new(modules, &mut stack, event.caller).above(entering),
                    Hook::Resume => {
                        let pc = arch::call_before_resume_probe(event.here.pc);
                        Walk::new(modules, &mut stack, Position { pc, ..event.here }).above(None)
                    }
                    _ => Walk::new(modules, &mut stack, event.here),
                };
                self.record_sample(walk, weight);
            }
        }
    }

    #[inline(never)]
    fn read_rings(&mut self, modules: &Loaded, fast: Ring, slow: Ring, elapsed: i64) {
        let (mut samples, mut blocked_ns, mut blocked_at) = (0, 0, None);
        self.sampler.seen = self.sampler.latest();
        let overflowed = fast.drain(self.sampler.seen, |record| match record {
            Record::Sample(position, snapshot) => {
                self.record_snapshot(modules, position, snapshot, PERIOD);
                samples += 1;
            }
            Record::Blocked(time) => blocked_at = Some(time),
            Record::Resumed(time) => blocked_ns += blocked_at.take().map_or(0, |since| time.saturating_sub(since)),
            Record::Other => {}
        });
        let mut covered = samples / SLOWER;
        slow.drain(slow.head().load(Ordering::Acquire), |record| match record {
            Record::Sample(..) if covered > 0 => covered -= 1,
            Record::Sample(at, snapshot) if overflowed => self.record_snapshot(modules, at, snapshot, PERIOD * SLOWER),
            _ => {}
        });
        if overflowed {
            // Some untimed call may have become long.
            self.time_again(|_| true);
        }
        // Calls that can block are timed, so this is the top frame's own time.
        let blocked = (self.process.calibration.ticks_in(blocked_ns) as i64).min(elapsed.max(0));
        let node = self.tree.node(self.frames.top().node);
        (node.ticks, node.settled_ticks) = (node.ticks - blocked, node.settled_ticks + blocked);
    }

    fn record_snapshot(&mut self, modules: &Loaded, at: Position, mut snapshot: Snapshot, weight: u32) {
        match modules.code_at(at.pc - 1) {
            Some(code) if code.in_runtime => {}
            Some(_) => self.record_sample(Walk::new(modules, &mut snapshot, at), weight),
            None if self.top_traits().has(Traits::IMPORT) => self.record_sample(core::iter::empty(), weight),
            None => match self.call_into_other_code(modules, at, &mut snapshot) {
                Some(call) => self.record_sample(Walk::new(modules, &mut snapshot, call).above(None), weight),
                None => self.record_sample(core::iter::empty(), weight),
            },
        }
    }

    /// Code outside the rewritten modules has no unwind rows here, so the call into it is found by looking through
    /// the stack for a return address. Stale ones from earlier calls lie deeper than a call that is still out.
    fn call_into_other_code(&self, modules: &Loaded, at: Position, snapshot: &mut Snapshot) -> Option<Position> {
        let top = self.frames.top().stack_pointer;
        let end = snapshot.addresses.end.min(top);
        let mut innermost = None;
        for slot in (at.stack_pointer..end).step_by(size_of::<usize>()).rev() {
            let call = Position { pc: snapshot.word(slot)?, stack_pointer: slot + CALL_PUSH, link: 0, ..at };
            let mut walk = Walk::new(modules, snapshot, call).above(None).peekable();
            let is_import = walk.peek().is_some_and(|callee| callee.traits.has(Traits::IMPORT));
            let outermost = walk.take_while(|activation| activation.stack_pointer <= top).last();
            // A live return address leads to the top frame, or out of the snapshot.
            if outermost.is_some_and(|activation| activation.stack_pointer >= end) {
                innermost = Some(call);
                if is_import {
                    break;
                }
            }
        }
        innermost
    }

    /// Adds a sample's weight to the node, under the top frame's, for the untimed calls among its activations.
    fn record_sample(&mut self, activations: impl Iterator<Item = Activation>, weight: u32) {
        let top = *self.frames.top();
        let (mut untimed, mut depth) = ([0; DEEPEST_SAMPLE], 0);
        self.sampler.serial += 1;
        for activation in activations.take_while(|activation| activation.stack_pointer <= top.stack_pointer) {
            let Some(cell) = activation.function.and_then(|number| self.tree.find_function(number)) else { continue };
            let function = self.tree.function(cell);
            // A function that was never throttled is here only in the few instructions outside its timed part.
            let is_timed =
                function.countdown == 0 || (function.opener != 0 && activation.stack_pointer == top.stack_pointer);
            if is_timed {
                continue;
            }
            if function.opener == 0
                && core::mem::replace(&mut function.review.sample, self.sampler.serial) != self.sampler.serial
            {
                function.samples = function.samples.saturating_add(weight);
            }
            let deepest = if self.tree.is_full() { 1 } else { DEEPEST_SAMPLE };
            if depth < deepest && untimed[..depth].last() != Some(&cell) {
                untimed[depth] = cell;
                depth += 1;
            }
        }
        let mut node = top.node;
        for &cell in untimed[..depth].iter().rev() {
            node = self.tree.child(node, Kind::Sample, cell).map_or(node, |child| self.tree.node(child).target);
        }
        let node = self.tree.node(node);
        node.samples = node.samples.saturating_add(weight);
    }
}
