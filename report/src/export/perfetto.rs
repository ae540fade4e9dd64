//! Perfetto's trace: protocol buffers with a track for each thread, a slice for each call, a flow for each message,
//! and a track under each thread for each of its counters.

use std::collections::HashSet;
use std::io::{self, Write};

use instr_profile::{Collective, Event, EventKind, Message, MetricId, Profile, Totals, Unit};

use super::locations::{Traced, numbered, process_name, traced};
use crate::text::printable;

/// Field numbers of `perfetto/protos/perfetto/trace/`, by message.
mod field {
    pub const TRACE_PACKET: u32 = 1;

    pub const PACKET_TIMESTAMP: u32 = 8;
    pub const PACKET_SEQUENCE_ID: u32 = 10;
    pub const PACKET_TRACK_EVENT: u32 = 11;
    pub const PACKET_INTERNED_DATA: u32 = 12;
    pub const PACKET_SEQUENCE_FLAGS: u32 = 13;
    pub const PACKET_TRACK_DESCRIPTOR: u32 = 60;

    pub const INTERNED_EVENT_NAMES: u32 = 2;
    pub const NAME_ID: u32 = 1;
    pub const NAME_TEXT: u32 = 2;

    pub const TRACK_UUID: u32 = 1;
    pub const TRACK_NAME: u32 = 2;
    pub const TRACK_PROCESS: u32 = 3;
    pub const TRACK_THREAD: u32 = 4;
    pub const TRACK_PARENT: u32 = 5;
    pub const TRACK_COUNTER: u32 = 8;
    pub const COUNTER_UNIT: u32 = 3;
    pub const PROCESS_PID: u32 = 1;
    pub const PROCESS_NAME: u32 = 6;
    pub const THREAD_PID: u32 = 1;
    pub const THREAD_TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;

    pub const EVENT_ANNOTATIONS: u32 = 4;
    pub const EVENT_TYPE: u32 = 9;
    pub const EVENT_NAME_ID: u32 = 10;
    pub const EVENT_TRACK_UUID: u32 = 11;
    pub const EVENT_NAME: u32 = 23;
    pub const EVENT_COUNTER_VALUE: u32 = 30;
    pub const EVENT_FLOW_IDS: u32 = 47;
    pub const EVENT_TERMINATING_FLOW_IDS: u32 = 48;
    pub const ANNOTATION_UINT: u32 = 3;
    pub const ANNOTATION_NAME: u32 = 10;
}

const SLICE_BEGIN: u64 = 1;
const SLICE_END: u64 = 2;
const INSTANT: u64 = 3;
const COUNTER: u64 = 4;
const UNIT_NANOSECONDS: u64 = 1;
const UNIT_COUNT: u64 = 2;
const STATE_CLEARED: u64 = 1;
const NEEDS_STATE: u64 = 2;
const SEQUENCE: u64 = 1;
const FLUSH_BYTES: usize = 1 << 16;
/// Above any id that Linux gives.
const FIRST_SPARE_ID: u64 = 1 << 23;

/// Writes the timelines of the threads in scope.
pub fn write(out: &mut dyn Write, totals: &Totals) -> io::Result<()> {
    let threads = traced(totals.profile, &numbered(totals));
    let mut buffer = Buffer::default();
    buffer.packet(STATE_CLEARED, |packet| {
        packet.nested(field::PACKET_INTERNED_DATA, |data| {
            for (id, function) in (1..).zip(&totals.profile.functions) {
                data.nested(field::INTERNED_EVENT_NAMES, |name| {
                    name.number(field::NAME_ID, id).text(field::NAME_TEXT, &printable(&function.name));
                });
            }
        });
    });
    describe_tracks(&mut buffer, &threads);
    let mut tracks = vec![None; totals.profile.timelines.len()];
    for (track, thread) in (1..).zip(&threads) {
        tracks[thread.index] = Some(track);
        describe_counters(&mut buffer, totals.profile, track, &thread.timeline.metrics);
    }
    for (timeline, event) in totals.profile.replay() {
        let Some(track) = tracks[timeline] else { continue };
        add_event(&mut buffer, track, event);
        if buffer.0.len() >= FLUSH_BYTES {
            out.write_all(&buffer.0)?;
            buffer.0.clear();
        }
    }
    out.write_all(&buffer.0)
}

/// Threads get the tracks from 1 on, and their processes those after.
fn describe_tracks(buffer: &mut Buffer, threads: &[Traced]) {
    // Perfetto knows processes and threads by their ids, which recur on other hosts and after `exec`.
    let (mut taken, mut spare) = (HashSet::new(), FIRST_SPARE_ID);
    let mut distinct = |is_thread: bool, id: u32| {
        spare += 1;
        if taken.insert((is_thread, id)) { u64::from(id) } else { spare }
    };
    let mut thread_tracks = 1..;
    for (track, threads) in (threads.len() as u64 + 1..).zip(threads.chunk_by(|a, b| a.number == b.number)) {
        let Traced { number, process, .. } = threads[0];
        let pid = distinct(false, process.pid);
        buffer.track(track, field::TRACK_PROCESS, |about| {
            about.number(field::PROCESS_PID, pid).text(field::PROCESS_NAME, &printable(&process_name(number, process)));
        });
        for (thread, track) in threads.iter().zip(&mut thread_tracks) {
            let index = thread.timeline.thread;
            let tid = distinct(true, process.threads[index].tid);
            buffer.track(track, field::TRACK_THREAD, |about| {
                about.number(field::THREAD_PID, pid).number(field::THREAD_TID, tid);
                about.text(field::THREAD_NAME, &format!("thread {index}"));
            });
        }
    }
}

fn counter_track(thread_track: u64, metric: MetricId) -> u64 {
    (metric.0 as u64 + 1) << 32 | thread_track
}

fn describe_counters(buffer: &mut Buffer, profile: &Profile, thread_track: u64, metrics: &[MetricId]) {
    for &id in metrics {
        let metric = &profile.metrics[id.0];
        let unit = if metric.unit == Unit::Nanoseconds { UNIT_NANOSECONDS } else { UNIT_COUNT };
        buffer.packet(0, |packet| {
            packet.nested(field::PACKET_TRACK_DESCRIPTOR, |track| {
                track
                    .number(field::TRACK_UUID, counter_track(thread_track, id))
                    .number(field::TRACK_PARENT, thread_track);
                track.text(field::TRACK_NAME, &printable(&metric.name));
                track.nested(field::TRACK_COUNTER, |counter| _ = counter.number(field::COUNTER_UNIT, unit));
            });
        });
    }
}

fn add_event(buffer: &mut Buffer, track: u64, Event { time_ns, kind }: Event) {
    match kind {
        EventKind::Enter(function) => buffer.event(time_ns, track, SLICE_BEGIN, |event| {
            event.number(field::EVENT_NAME_ID, function.0 as u64 + 1);
        }),
        EventKind::Leave(_) => buffer.event(time_ns, track, SLICE_END, |_| {}),
        EventKind::Send(message) => {
            buffer.event(time_ns, track, INSTANT, |event| describe(event, "send", field::EVENT_FLOW_IDS, message));
        }
        EventKind::Receive(message) => buffer.event(time_ns, track, INSTANT, |event| {
            describe(event, "receive", field::EVENT_TERMINATING_FLOW_IDS, message);
        }),
        EventKind::Collective(Collective { operation, number, root, bytes, .. }) => {
            buffer.event(time_ns, track, INSTANT, |event| {
                event.text(field::EVENT_NAME, operation.name()).annotate("number", number).annotate("bytes", bytes);
                root.into_iter().for_each(|root| _ = event.annotate("root", root.into()));
            });
        }
        EventKind::Count { metric, total } => buffer.event(time_ns, counter_track(track, metric), COUNTER, |event| {
            event.number(field::EVENT_COUNTER_VALUE, total);
        }),
        EventKind::Gap { until_ns } => {
            buffer.event(time_ns, track, SLICE_BEGIN, |event| {
                event.text(field::EVENT_NAME, "(not recorded)");
            });
            buffer.event(until_ns, track, SLICE_END, |_| {});
        }
        _ => {}
    }
}

fn describe(event: &mut Buffer, name: &str, flow_field: u32, message: Message) {
    let Message { peer, tag, bytes, .. } = message;
    event
        .text(field::EVENT_NAME, name)
        .annotate("peer", peer.into())
        .annotate("tag", tag.into())
        .annotate("bytes", bytes);
    if let Some(id) = message.id {
        event.fixed(flow_field, id.wrapping_add(1));
    }
}

/// Encodes in place. Generated message types would allocate for each of millions of events.
#[derive(Default)]
struct Buffer(Vec<u8>);

impl Buffer {
    const VARIABLE: u32 = 0;
    const FIXED_64: u32 = 1;
    const DELIMITED: u32 = 2;

    fn packet(&mut self, flags: u64, fill: impl FnOnce(&mut Self)) {
        self.nested(field::TRACE_PACKET, |packet| {
            fill(packet.number(field::PACKET_SEQUENCE_ID, SEQUENCE).number(field::PACKET_SEQUENCE_FLAGS, flags));
        });
    }

    fn track(&mut self, uuid: u64, kind: u32, fill: impl FnOnce(&mut Self)) {
        self.packet(0, |packet| {
            packet.nested(field::PACKET_TRACK_DESCRIPTOR, |it| it.number(field::TRACK_UUID, uuid).nested(kind, fill));
        });
    }

    fn event(&mut self, time_ns: u64, track: u64, kind: u64, fill: impl FnOnce(&mut Self)) {
        self.packet(NEEDS_STATE, |packet| {
            packet.number(field::PACKET_TIMESTAMP, time_ns).nested(field::PACKET_TRACK_EVENT, |event| {
                fill(event.number(field::EVENT_TYPE, kind).number(field::EVENT_TRACK_UUID, track));
            });
        });
    }

    fn annotate(&mut self, name: &str, value: u64) -> &mut Self {
        self.nested(field::EVENT_ANNOTATIONS, |annotation| {
            annotation.text(field::ANNOTATION_NAME, name).number(field::ANNOTATION_UINT, value);
        });
        self
    }

    #[inline]
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    #[inline]
    fn key(&mut self, field: u32, wire_type: u32) -> &mut Self {
        self.varint((field << 3 | wire_type).into())
    }

    #[inline]
    fn number(&mut self, field: u32, value: u64) -> &mut Self {
        self.key(field, Self::VARIABLE).varint(value)
    }

    fn fixed(&mut self, field: u32, value: u64) {
        self.key(field, Self::FIXED_64).0.extend(value.to_le_bytes());
    }

    fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.key(field, Self::DELIMITED).varint(text.len() as u64).0.extend(text.as_bytes());
        self
    }

    /// One byte is kept for the length, which is enough for an event.
    fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.key(field, Self::DELIMITED).0.push(0);
        let start = self.0.len();
        fill(self);
        match self.0.len() - start {
            short @ ..0x80 => self.0[start - 1] = short as u8,
            long => {
                let mut length = Self::default();
                length.varint(long as u64);
                self.0.splice(start - 1..start, length.0);
            }
        }
    }
}
