//! The only descriptors that the runtime keeps: those of groups of events that cannot be read in user space.
//!
//! The program may close one, and open something else with its number, so each use starts by checking it.

use instr_events::Reading;

use crate::image::arch::call;
use crate::image::process::Process;
use crate::image::sys::{self, Errno, File, Limit};

/// A group runs whole or not at all, and every PMU has this many counters to spare.
pub const GROUP_SIZE: u8 = 4;
/// The kernel's table of descriptors has an entry for every number up to the highest in use.
const HIGHEST_START: u64 = 1 << 16;
/// A program with a limit this low may well need every descriptor.
const TIGHT_LIMIT: u64 = 256;

pub struct Group {
    descriptor: usize,
    /// The kernel's id of the leader, which no other event shares.
    id: u64,
    pub on_core: bool,
    pub members: u8,
    /// The number of members, the times enabled and running, and the counts. All zeros if the last read failed.
    words: [u64; 3 + GROUP_SIZE as usize],
}

impl Group {
    pub fn led_by(event: &File, on_core: bool, process: &Process) -> sys::Result<Self> {
        let id = event_id(event.0)?;
        // One thread at a time may change the limit.
        let _lock = process.lock();
        Ok(Self { descriptor: copy_out_of_the_way(event)?, id, on_core, members: 1, words: Default::default() })
    }

    /// The descriptor, if it is still the leader's.
    pub fn leader(&self) -> Option<usize> {
        (event_id(self.descriptor) == Ok(self.id)).then_some(self.descriptor)
    }

    pub fn read(&mut self) {
        self.words = Default::default();
        if let Some(leader) = self.leader() {
            // SAFETY: The kernel fills at most the array.
            let _ =
                unsafe { sys::syscall(call::READ, [leader, &raw mut self.words as usize, size_of_val(&self.words)]) };
        }
    }

    pub fn reading(&self, place: u8) -> Option<Reading> {
        let [members, enabled, running, counts @ ..] = self.words;
        (u64::from(place) < members).then(|| Reading { count: counts[usize::from(place)], enabled, running })
    }

    pub fn close(&self) {
        drop(self.leader().map(File));
    }
}

fn event_id(descriptor: usize) -> sys::Result<u64> {
    const PERF_EVENT_IOC_ID: usize = 0x8008_2407;
    let mut id = 0u64;
    // SAFETY: The request says that it writes one word; files of other kinds reject it.
    unsafe { sys::syscall(call::IOCTL, [descriptor, PERF_EVENT_IOC_ID, &raw mut id as usize]) }.map(|_| id)
}

/// Above the program's own limit if the hard limit leaves room, where it takes nothing from the program.
fn copy_out_of_the_way(event: &File) -> sys::Result<usize> {
    const DUPLICATE_CLOSE_ON_EXEC: usize = 1030;
    // SAFETY: It takes no pointers.
    let copy = |least: u64| unsafe { sys::syscall(call::FCNTL, [event.0, DUPLICATE_CLOSE_ON_EXEC, least as usize]) };
    let swap_limits = |new| sys::swap_limits(Limit::Descriptors, new);
    let [soft, hard] = swap_limits(None)?;
    if soft < hard.min(HIGHEST_START)
        && let Ok(before) = swap_limits(Some([hard, hard]))
    {
        let copied = copy(soft);
        // If the program set a limit of its own in between, that one stays.
        let between = swap_limits(Some(before))?;
        if between != [hard, hard] {
            swap_limits(Some(between))?;
        }
        return copied;
    }
    if soft <= TIGHT_LIMIT { Err(Errno::TOO_MANY_FILES) } else { copy((soft - soft / 4).min(HIGHEST_START)) }
}
