//! One thread's open counters, and the cheapest way to read each.
//!
//! A perf event lives for as long as it is mapped, so most need no descriptor: a hardware counter is read in user
//! space, and an event that the kernel logs is as many as its ring buffer has had records. The rest are read with a
//! system call, a group at a time.

use instr_events::{Counter, MOST_COUNTERS, MOST_PMUS, Reading, Request, Usage};

use super::accounting::{Accounting, Figures};
use super::arch::ThisProcessor;
use super::descriptor::{GROUP_SIZE, Group};
use crate::image::perf;
use crate::image::process::Process;
use crate::image::sys::{self, File};

/// All zeros are a valid, empty set.
pub struct Set {
    slots: [Slot; MOST_COUNTERS],
    used_slots: usize,
    groups: [Group; MOST_COUNTERS],
    used_groups: usize,
    pub accounting: Accounting,
    /// It is between `start` and `stop`.
    pub is_running: bool,
    /// Some counter is read from the processor or through a descriptor.
    is_private: bool,
    /// A cost has been measured.
    knows_costs: bool,
}

struct Slot {
    sources: [Source; MOST_PMUS],
    /// At the end of the last probe and at the start of this one, unless the program closed the descriptor.
    readings: [Reading; 2],
    is_interrupted: bool,
    /// What it counts between two probes that follow each other at once.
    cost: i64,
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Source {
    None = 0,
    Usage(Usage),
    CpuTime,
    Processor(Mapping),
    Log(Mapping),
    Member { mapping: Mapping, group: u8, place: u8 },
}

/// What a counter counted between two probes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Change {
    pub count: i64,
    pub running: i64,
    pub waiting: i64,
}

#[derive(Clone, Copy)]
struct Mapping {
    start: usize,
    bytes: usize,
}

impl Mapping {
    /// Mapped read-only, a ring buffer overwrites its oldest records and so never fills up.
    fn of(event: &File, request: &Request, page_bytes: usize) -> sys::Result<Self> {
        const READ_ONLY: usize = 1;
        let bytes = page_bytes * if request.logged { 2 } else { 1 };
        // SAFETY: The kernel picks the place.
        let start =
            unsafe { sys::syscall(crate::image::arch::call::MMAP, [0, bytes, READ_ONLY, sys::SHARED, event.0]) }?;
        // SAFETY: It was just mapped. The first touch is a page fault, which had better be now.
        unsafe { (start as *const u8).read_volatile() };
        Ok(Self { start, bytes })
    }

    fn page(self) -> &'static instr_events::Page {
        // SAFETY: Every perf mapping starts with such a page, and a set uses it only until it is closed.
        unsafe { &*(self.start as *const instr_events::Page) }
    }

    fn logged_bytes(self) -> u64 {
        // SAFETY: As for `page`.
        unsafe { ((self.start + perf::HEAD) as *const u64).read_volatile() }
    }

    fn close(self) {
        // SAFETY: The mapping is the runtime's own, and its one source is being dropped.
        unsafe { sys::unmap(self.start, self.bytes) };
    }
}

impl Slot {
    fn close(&mut self) {
        for source in core::mem::replace(&mut self.sources, [Source::None; MOST_PMUS]) {
            if let Source::Processor(mapping) | Source::Log(mapping) | Source::Member { mapping, .. } = source {
                mapping.close();
            }
        }
    }

    fn gross_change(&self) -> Change {
        let [before, now] = self.readings;
        let running = now.running.wrapping_sub(before.running) as i64;
        let waiting = now.enabled.wrapping_sub(before.enabled) as i64 - running;
        Change { count: now.count.wrapping_sub(before.count) as i64, running, waiting }
    }
}

impl Set {
    /// Opens the next counter. One that fails keeps its place, and counts nothing.
    pub fn add(&mut self, counter: &Counter, process: &Process) -> sys::Result<()> {
        let index = self.used_slots;
        self.used_slots += 1;
        (self.slots[index].cost, self.slots[index].is_interrupted) = (0, false);
        let opened = match counter {
            Counter::Usage(figure) => self.account(index, Source::Usage(*figure)),
            Counter::CpuTime => self.account(index, Source::CpuTime),
            Counter::Perf(requests) => (requests.iter().enumerate()).try_for_each(|(pmu, request)| {
                self.open(request, process).map(|new| self.slots[index].sources[pmu] = new)
            }),
        };
        opened.inspect_err(|_| self.slots[index].close())
    }

    fn account(&mut self, slot: usize, source: Source) -> sys::Result<()> {
        Figures::now()?;
        self.accounting.needs_figures = true;
        self.accounting.needs_cpu_time |= matches!(source, Source::CpuTime);
        self.slots[slot].sources[0] = source;
        Ok(())
    }

    fn open(&mut self, request: &Request, process: &Process) -> sys::Result<Source> {
        let (attributes, page_bytes) = (request.attributes(), process.launch.events.page_bytes);
        let event = perf::open(&attributes, None)?;
        let mapping = Mapping::of(&event, request, page_bytes)?;
        if request.logged {
            return Ok(Source::Log(mapping));
        }
        self.is_private = true;
        // On x86-64 the page's capability is valid only for the cores' own PMU.
        if request.on_core && mapping.page().is_readable() {
            return Ok(Source::Processor(mapping));
        }
        // The kernel refuses a member that would not fit on the PMU with the others.
        let groups = self.groups[..self.used_groups].iter_mut().zip(0..);
        for (group, index) in groups.filter(|(group, _)| group.members < GROUP_SIZE && group.on_core == request.on_core)
        {
            let member = group.leader().and_then(|leader| perf::open(&attributes, Some(leader)).ok());
            if let Some(joined) = member.and_then(|member| Mapping::of(&member, request, page_bytes).ok()) {
                mapping.close();
                group.members += 1;
                return Ok(Source::Member { mapping: joined, group: index, place: group.members - 1 });
            }
        }
        let room = self.groups.get_mut(self.used_groups).ok_or(sys::Errno::NO_MEMORY);
        let led = room.and_then(|room| Group::led_by(&event, request.on_core, process).map(|group| *room = group));
        led.inspect_err(|_| mapping.close())?;
        self.used_groups += 1;
        Ok(Source::Member { mapping, group: self.used_groups as u8 - 1, place: 0 })
    }

    pub fn close(&mut self) {
        self.slots[..self.used_slots].iter_mut().for_each(Slot::close);
        self.groups[..self.used_groups].iter().for_each(Group::close);
        (self.used_slots, self.used_groups, self.is_private, self.knows_costs) = (0, 0, false, false);
        self.accounting.reset();
    }

    pub fn forget_mappings(&mut self) {
        self.slots[..self.used_slots].iter_mut().for_each(|slot| slot.sources = [Source::None; MOST_PMUS]);
    }

    pub fn start(&mut self, tick_scale: u64) {
        self.is_running = true;
        self.accounting.depart(tick_scale);
        self.read(0);
    }

    /// Does nothing, and returns false, in a child of `vfork`. Asking costs a system call, which can wait until the
    /// kernel's figures have changed, unless there are counters that only their own thread may read.
    pub fn stop(&mut self, tick_scale: u64, is_own_thread: impl Fn() -> bool) -> bool {
        let is_own = (!self.is_private || is_own_thread()) && self.accounting.arrive(tick_scale, is_own_thread);
        if is_own {
            self.read(1);
            self.is_running = false;
        }
        is_own
    }

    #[inline(never)]
    fn read(&mut self, end: usize) {
        self.groups[..self.used_groups].iter_mut().for_each(Group::read);
        let plain = |count| Reading { count, ..Reading::default() };
        for slot in &mut self.slots[..self.used_slots] {
            slot.readings[end] = Reading::default();
            for source in &slot.sources {
                let reading = match *source {
                    Source::None => break,
                    Source::Usage(figure) => plain(self.accounting.figure(figure)),
                    Source::CpuTime => plain(self.accounting.cpu_ns),
                    Source::Processor(mapping) => mapping.page().read(&ThisProcessor),
                    Source::Log(mapping) => plain(mapping.logged_bytes() / Request::RECORD_BYTES),
                    Source::Member { group, place, .. } => {
                        let reading = self.groups[usize::from(group)].reading(place);
                        slot.is_interrupted |= reading.is_none();
                        reading.unwrap_or_default()
                    }
                };
                slot.readings[end] = slot.readings[end].join(reading);
            }
        }
    }

    /// What each counter counted between `start` and `stop`, less the probes' own part.
    pub fn changes(&self) -> impl Iterator<Item = (usize, Change)> {
        let slots = self.slots[..self.used_slots].iter().enumerate().filter(|(_, slot)| !slot.is_interrupted);
        slots.map(|(counter, slot)| {
            let gross = slot.gross_change();
            // A counter that was waiting for its turn saw nothing of the probes.
            (counter, Change { count: (gross.count - slot.cost).max(0), ..gross })
        })
    }

    /// Takes the last interval for an empty one. Disturbances only add, so the least is the cost.
    pub fn learn_cost(&mut self) {
        for slot in &mut self.slots[..self.used_slots] {
            let count = slot.gross_change().count.max(0);
            slot.cost = if self.knows_costs { slot.cost.min(count) } else { count };
        }
        self.knows_costs = true;
    }

    /// The counters that are perf events.
    pub fn perf_counters(&self) -> impl Iterator<Item = usize> {
        let is_perf = |source| matches!(source, Source::Processor(_) | Source::Log(_) | Source::Member { .. });
        (0..self.used_slots).filter(move |&counter| is_perf(self.slots[counter].sources[0]))
    }

    /// The counters whose descriptor the program has closed.
    pub fn interrupted(&self) -> impl Iterator<Item = usize> {
        (0..self.used_slots).filter(|&counter| self.slots[counter].is_interrupted)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted().next().is_some()
    }
}
