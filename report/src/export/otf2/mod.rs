//! An OTF2 3.0 archive: an anchor file, the global definitions, and a file of events for each thread.

mod chunks;
mod definitions;

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use instr_profile::{Event, EventKind, Message, Totals};

use super::locations::{Traced, numbered, traced};
use super::write_file;
use chunks::{Chunks, END_OF_FILE, HEADER, Record};

const EVENT_CHUNK_BYTES: usize = 1 << 20;
const DEFINITION_CHUNK_BYTES: usize = 4 << 20;

const MEASUREMENT_ON_OFF: u8 = 11;
const ENTER: u8 = 12;
const LEAVE: u8 = 13;
const MPI_SEND: u8 = 14;
const MPI_RECV: u8 = 18;
const MEASUREMENT_ON: u8 = 1;
const MEASUREMENT_OFF: u8 = 2;
/// Peers are world ranks, so all messages are put on this communicator.
const WORLD: u64 = 0;

/// A thread, or a stand-in for a rank that has no timeline but may be the peer of a message.
struct Location<'a> {
    /// The number of its process.
    number: u32,
    thread: Option<&'a Traced<'a>>,
    events: u64,
}

/// Fills an empty folder. Viewers open `traces.otf2` in it.
pub fn write(folder: &Path, totals: &Totals) -> io::Result<()> {
    let threads = traced(totals.profile, &numbered(totals));
    let peers = totals.profile.messages.iter().map(|traffic| traffic.from.max(traffic.to));
    let ranks = totals.profile.processes.iter().filter_map(|process| process.rank).chain(peers);
    let ranks = ranks.max().map_or(0, |last| last.saturating_add(1));
    let present: HashSet<_> = threads.iter().map(|thread| thread.number).collect();
    let absent = (0..ranks).filter(|rank| !present.contains(rank)).map(|rank| (rank, None));
    let all = threads.iter().map(|thread| (thread.number, Some(thread))).chain(absent);
    let mut locations: Vec<_> = all.map(|(number, thread)| Location { number, thread, events: 0 }).collect();
    locations.sort_by_key(|location| location.number);

    fs::create_dir(folder.join("traces"))?;
    for (id, location) in locations.iter_mut().enumerate() {
        write_file(&folder.join(format!("traces/{id}.def")), |out| Chunks::new(out, DEFINITION_CHUNK_BYTES).finish())?;
        write_file(&folder.join(format!("traces/{id}.evt")), |out| {
            let mut file = Chunks::new(out, EVENT_CHUNK_BYTES);
            location.thread.iter().flat_map(|it| &it.timeline.events).try_for_each(|it| add_event(&mut file, it))?;
            location.events = file.events;
            file.finish()
        })?;
    }
    let mut definitions = 0;
    write_file(&folder.join("traces.def"), |out| {
        definitions = definitions::write(Chunks::new(out, DEFINITION_CHUNK_BYTES), totals.profile, &locations, ranks)?;
        Ok(())
    })?;
    write_file(&folder.join("traces.otf2"), |out| write_anchor(out, totals, locations.len() as u64, definitions))
}

fn add_event(file: &mut Chunks, &Event { time_ns, kind }: &Event) -> io::Result<()> {
    fn message(record: &mut Record, kind: u8, Message { peer, tag, bytes, .. }: Message) -> &mut Record {
        record.sized(kind, |it| it.number(peer.into()).number(WORLD).number(tag.into()).number(bytes))
    }
    match kind {
        EventKind::Enter(function) => file.event(time_ns, |record| record.byte(ENTER).number(function.0 as u64)),
        EventKind::Leave(function) => file.event(time_ns, |record| record.byte(LEAVE).number(function.0 as u64)),
        EventKind::Send(sent) => file.event(time_ns, |record| message(record, MPI_SEND, sent)),
        EventKind::Receive(received) => file.event(time_ns, |record| message(record, MPI_RECV, received)),
        EventKind::Gap { until_ns } => [(time_ns, MEASUREMENT_OFF), (until_ns, MEASUREMENT_ON)]
            .into_iter()
            .try_for_each(|(at, mode)| file.event(at, |record| record.sized(MEASUREMENT_ON_OFF, |it| it.byte(mode)))),
    }
}

fn write_anchor(out: &mut dyn Write, totals: &Totals, locations: u64, definitions: u64) -> io::Result<()> {
    const VERSIONS_OF_ANCHOR_AND_TRACE: [u8; 2] = [3, 2];
    const VERSION_OF_OTF2: [u8; 3] = [3, 0, 0];
    const PLAIN_FILES_UNCOMPRESSED: [u8; 2] = [1, 1];
    const NONE: [u8; 4] = [0; 4];
    let machine_creator_description = concat!("\0instr ", env!("CARGO_PKG_VERSION"), "\0\0");
    let (properties, snapshots, thumbnails) = (NONE, NONE, NONE);
    // It need only differ between traces, and the same run should give the same bytes.
    let trace_id = totals.wall_ns.rotate_left(32) ^ totals.time_ns;
    let fields: &[&[u8]] = &[
        &HEADER,
        b"OTF2\0",
        &VERSIONS_OF_ANCHOR_AND_TRACE,
        &VERSION_OF_OTF2,
        &(EVENT_CHUNK_BYTES as u64).to_le_bytes(),
        &(DEFINITION_CHUNK_BYTES as u64).to_le_bytes(),
        &PLAIN_FILES_UNCOMPRESSED,
        &locations.to_le_bytes(),
        &definitions.to_le_bytes(),
        machine_creator_description.as_bytes(),
        &properties,
        &trace_id.to_le_bytes(),
        &snapshots,
        &thumbnails,
        &END_OF_FILE,
        &[0],
    ];
    out.write_all(&fields.concat())
}
