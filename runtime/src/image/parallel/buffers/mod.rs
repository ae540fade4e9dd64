//! `INSTR_TRACE=deps`: which memory each message uses, and when the program itself reads and writes it.
//!
//! A processor can watch four words. So the buffers of one call site, a *stream*, are watched in *rounds*: now and
//! then, from the moment that the library is done with one, and each time at other words. In a few rounds a
//! [`scout`] finds out which word matters.

mod extent;
mod scout;
mod scouting;
mod watches;
mod watchpoint;

pub use self::extent::{Buffer, Run, Shape};
pub use self::scout::OpenMp;
use self::watches::Watches;
use super::map::Map;
use crate::image::arch;
use crate::image::sys::{self, SignalsBlocked};
use crate::image::thread::Thread;
use crate::layout::trace::{Record, Watched, buffer};

/// Whether scouts are to see what the program does between writing a stream's data and sending it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Lookout {
    #[default]
    Needless,
    Due,
    Sent,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    /// Those that ran their course.
    rounds: u32,
    /// The place in the order of [`Buffer::word`] at which the next round starts.
    next_word: u32,
    /// How many buffers are to pass before that.
    pause: u32,
    last_address: usize,
    stride: usize,
    digests: u64,
    /// How long the program has communicated before it had its buffers back.
    blocked_ticks: u64,
    is_used_at_once: bool,
    next_scouted_round: u32,
    /// Its last scout saw all that it was to look at, so more of them would be of use.
    is_in_full_sight: bool,
    /// The offset that a scout last saw used first.
    first_used: Option<usize>,
    lookout: Lookout,
}

/// One thread's state.
#[derive(Default)]
pub struct Buffers {
    streams: Map<Stream>,
    /// Made at the first call of a run that asks for it.
    watches: Option<&'static mut Watches>,
    /// Only a scout has one.
    own_mission: Option<&'static mut scout::Mission>,
}

impl Buffer {
    fn stream(&self) -> (usize, u32) {
        (self.site as usize, self.is_incoming.into())
    }

    /// Tells equal payloads from different ones. `None` for a device's memory.
    fn digest(&self) -> Option<u64> {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let is_readable = |address: usize| sys::is_readable(address & !7);
        if self.has_holes() || !is_readable(self.address) {
            return None;
        }
        // SAFETY: The library has just accepted the buffer, and the program may not change it during the call.
        let bytes = unsafe { core::slice::from_raw_parts(self.address as *const u8, self.span) };
        let mix = |state: u64, word: u64| (state ^ word).wrapping_mul(MIXER).rotate_left(29);
        let ((blocks, rest), mut lanes) = (bytes.as_chunks::<32>(), [MIXER; 4]);
        for block in blocks {
            for (lane, word) in lanes.iter_mut().zip(block.as_chunks().0) {
                *lane = mix(*lane, u64::from_le_bytes(*word));
            }
        }
        let whole = lanes.into_iter().chain(rest.iter().map(|&byte| byte.into())).fold(0, mix);
        Some((whole.wrapping_mul(MIXER) >> 32).max(1))
    }
}

impl Buffers {
    fn with_stream<R>(&self, key: (usize, u32), work: impl FnOnce(&mut Stream) -> R) -> Option<R> {
        self.streams.with(|streams| streams.get_or_insert(key, Stream::default()).map(work))
    }

    /// For a thread that starts afresh.
    pub fn forget_watches(&mut self) {
        self.watches.take().into_iter().for_each(Watches::close);
    }
}

impl Thread {
    pub fn records_buffers(&self) -> bool {
        self.process.launch.settings.dependences && self.is_tracing()
    }

    fn undisturbed(&mut self, work: impl FnOnce(&mut Self)) {
        let _signals = SignalsBlocked::new();
        work(self);
    }

    /// Records the buffer of the operation that the trace has just been told of.
    pub fn lend(&mut self, buffer: &Buffer, wants_digest: bool) {
        /// Large payloads are read for the first messages of a stream only.
        const DIGESTED_BYTES: u64 = 64 << 20;
        const LEAST_DIGESTS: u64 = 16;
        self.undisturbed(|thread| {
            thread.with_watches(|watches, thread| watches.end_inside(buffer, thread));
            let is_affordable = |stream: &mut Stream| {
                stream.digests += 1;
                stream.digests <= LEAST_DIGESTS.max(DIGESTED_BYTES / buffer.span as u64)
            };
            let digests =
                wants_digest && thread.parallel.buffers.with_stream(buffer.stream(), is_affordable) == Some(true);
            let digest = digests.then(|| buffer.digest()).flatten().unwrap_or(0);
            let is_on_stack = thread.stack_top(buffer.address).is_some();
            let flags = [
                (buffer.is_incoming, buffer::INCOMING),
                (buffer.has_holes(), buffer::HOLES),
                (is_on_stack, buffer::STACK),
            ];
            let flags = flags.iter().map(|&(holds, flag)| if holds { flag } else { 0 }).sum();
            thread.trace(Record::Buffer, arch::ticks(), &[flags, buffer.address as u64, buffer.span as u64, digest]);
        });
    }

    /// The library is done with the buffer of a request, or of this blocking call. It is watched if its turn has come.
    pub fn take_back(&mut self, buffer: &Buffer, request: u64) {
        let blocked_ticks = self.parallel.buffers.watches.as_ref().map_or(0, |watches| watches.ticks_since_work());
        let turn = self.parallel.buffers.with_stream(buffer.stream(), |stream| {
            stream.blocked_ticks += blocked_ticks;
            let stride = buffer.address.wrapping_sub(core::mem::replace(&mut stream.last_address, buffer.address));
            let is_steady = core::mem::replace(&mut stream.stride, stride) == stride && stride != 0;
            let is_due = stream.pause == 0;
            stream.pause = stream.pause.saturating_sub(1);
            is_due.then_some((*stream, is_steady))
        });
        let Some(Some((stream, is_steady))) = turn else { return };
        // To see a buffer written before it is sent, it must be foreseen: as the same again, or one stride further.
        let (buffer, watched) = match buffer.is_incoming {
            true => (*buffer, Watched::Received),
            false if is_steady && stream.rounds.is_multiple_of(2) => {
                (Buffer { address: buffer.address.wrapping_add(stream.stride), ..*buffer }, Watched::Upcoming)
            }
            false => (*buffer, Watched::Sent),
        };
        self.with_watches(|watches, thread| {
            if watches.have_room_for(&buffer, &stream) {
                thread.undisturbed(|thread| watches.start_round(&buffer, &stream, watched, request, thread));
            }
        });
    }

    /// Records the accesses since the last call. Returns whether any watch goes on.
    pub fn review_watches(&mut self, now: u64) -> bool {
        if let Some(mission) = &mut self.parallel.buffers.own_mission {
            mission.arrive();
        }
        if self.parallel.buffers.watches.is_none() && self.records_buffers() {
            self.undisturbed(|thread| thread.parallel.buffers.watches = Watches::new(thread));
        }
        self.with_watches(|watches, thread| watches.review(now, thread)).unwrap_or(false)
    }

    /// No transfer could have been left unfinished in a block that the program frees.
    #[inline]
    pub fn note_freed(&mut self, block: core::ops::Range<usize>) {
        if self.parallel.buffers.watches.is_some() {
            self.with_watches(|watches, thread| watches.end_freed(&block, thread));
        }
    }

    /// A call is about to return to the program.
    pub fn note_return(&mut self, now: u64) {
        self.with_watches(|watches, _| watches.note_return(now));
    }

    fn with_watches<R>(&mut self, work: impl FnOnce(&mut Watches, &mut Self) -> R) -> Option<R> {
        let watches = self.parallel.buffers.watches.take()?;
        let result = work(watches, self);
        self.parallel.buffers.watches = Some(watches);
        Some(result)
    }
}
