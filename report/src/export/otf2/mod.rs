//! An OTF2 3.0 archive: an anchor file, the global definitions, and a file of events for each thread.

mod chunks;
mod definitions;
mod events;

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use instr_profile::{Communicator, Totals};

use super::locations::{Traced, numbered, traced};
use super::write_file;
use chunks::{Chunks, END_OF_FILE, HEADER};
use events::{Stream, Translator, members};

const EVENT_CHUNK_BYTES: usize = 1 << 20;
const DEFINITION_CHUNK_BYTES: usize = 4 << 20;
/// Each takes two files, and one damaged number can ask for millions.
const MOST_MISSING_RANKS: usize = 1 << 14;

/// A thread, or a stand-in for a rank that has no timeline but may be the peer of a message.
struct Location<'a> {
    /// The number of its process.
    number: u32,
    thread: Option<&'a Traced<'a>>,
    stream: Stream,
}

/// Fills an empty folder. Viewers open `traces.otf2` in it.
pub fn write(folder: &Path, totals: &Totals) -> io::Result<()> {
    let (profile, threads) = (totals.profile, traced(totals.profile, &numbered(totals)));
    let peers = profile.messages.iter().map(|traffic| traffic.from.max(traffic.to));
    let ranks = profile.processes.iter().filter_map(|process| process.rank).chain(peers);
    let has_ranks = ranks.clone().next().is_some();
    let ranks = ranks.chain(profile.groups.iter().flat_map(members)).max().map_or(0, |last| last.saturating_add(1));
    if ranks as usize > profile.processes.len() + MOST_MISSING_RANKS {
        return Err(io::Error::other(format!(
            "the run names {ranks} ranks and lacks more than {MOST_MISSING_RANKS} of them; \
             copy every host's folder into it, or use --to perfetto"
        )));
    }
    let present: HashSet<_> = threads.iter().map(|thread| thread.number).collect();
    let absent = (0..ranks).filter(|rank| !present.contains(rank)).map(|rank| (rank, None));
    let mut all: Vec<_> = threads.iter().map(|thread| (thread.number, Some(thread))).chain(absent).collect();
    all.sort_by_key(|&(number, _)| number);

    fs::create_dir(folder.join("traces"))?;
    let (mut translator, mut locations) = (Translator::new(profile), Vec::new());
    let mut location_of = vec![None; profile.timelines.len()];
    for (id, (number, thread)) in all.into_iter().enumerate() {
        Chunks::new(folder.join(format!("traces/{id}.def")), DEFINITION_CHUNK_BYTES).finish()?;
        let file = Chunks::new(folder.join(format!("traces/{id}.evt")), EVENT_CHUNK_BYTES);
        let (process, metrics) = thread.map_or((0, &[][..]), |it| (it.timeline.process, &it.timeline.metrics));
        locations.push(Location { number, thread, stream: translator.stream(file, process, metrics) });
        thread.into_iter().for_each(|thread| location_of[thread.index] = Some(id));
    }
    if has_ranks {
        translator.communicator(Communicator::WORLD);
    }
    for (timeline, event) in profile.replay() {
        location_of[timeline].map_or(Ok(()), |id| translator.add(&mut locations[id].stream, event))?;
    }
    locations.iter_mut().try_for_each(|location| location.stream.file.finish())?;
    let file = Chunks::new(folder.join("traces.def"), DEFINITION_CHUNK_BYTES);
    let definitions = definitions::write(file, profile, &locations, &translator, ranks)?;
    write_file(&folder.join("traces.otf2"), |out| write_anchor(out, totals, locations.len() as u64, definitions))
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
