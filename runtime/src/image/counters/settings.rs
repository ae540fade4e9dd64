//! Resolves `INSTR_EVENTS`, once, as the process starts.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use instr_events::{Attributes, Counter, Machine, Plan, System};

use crate::image::arch::{O_DIRECTORY, page_bytes};
use crate::image::perf;
use crate::image::store::Store;
use crate::image::sys::{self, File};
use crate::layout::counters::EventLine;
use crate::layout::process::{CELL_BYTES, Kind, Link};

#[derive(Default)]
pub struct Settings {
    /// Those that can be opened.
    pub counters: &'static [Counter],
    /// The line about the events that cannot.
    pub complaint: Option<&'static str>,
    /// The kernel's page size, by which perf events are mapped.
    pub page_bytes: usize,
    /// An [`EventLine`] for each event.
    description: &'static [u8],
}

impl Settings {
    #[inline(never)]
    pub fn resolve(list: &[u8]) -> Self {
        let plan = Plan::new(&String::from_utf8_lossy(list), &Machine::new(&Kernel));
        let lines = plan.events.iter().map(|event| EventLine {
            name: &event.name,
            is_time: event.is_time,
            is_repeatable: event.is_repeatable,
            note: event.note.unwrap_or_default(),
            refusal: event.terms.as_ref().err().map_or("", |refusal| refusal),
            terms: event.terms.clone().unwrap_or_default(),
        });
        Self {
            description: lines.map(|line| line.to_string()).collect::<String>().leak().as_bytes(),
            complaint: plan.complaint().map(|line| &*line.leak()),
            counters: plan.counters.leak(),
            page_bytes: page_bytes(),
        }
    }

    /// Describes the events in a new file.
    pub fn announce(&self, store: &mut Store) {
        let bytes = self.description.len();
        if bytes != 0
            && let Some(cell) = store.take(CELL_BYTES as usize + bytes, CELL_BYTES as usize)
        {
            // The length comes first, or a reader might take the text for cells.
            *store.cells.at(cell) = Link { key: Kind::Events.key(bytes as u32), owner: Link::PROCESS, next: 0 };
            (cell + CELL_BYTES..).zip(self.description).for_each(|(offset, &byte)| *store.cells.at(offset) = byte);
        }
    }
}

struct Kernel;

impl System for Kernel {
    fn read(&self, path: &str) -> Option<String> {
        String::from_utf8(sys::read_file(path.as_bytes()).ok()?).ok()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = File::open(folder.as_bytes(), O_DIRECTORY).and_then(|folder| folder.entries());
        let names = entries.unwrap_or_default().into_iter().filter_map(|name| String::from_utf8(name).ok());
        names.filter(|name| !name.starts_with('.')).collect()
    }

    fn try_open(&self, attributes: &Attributes) -> Result<(), u32> {
        perf::open(attributes, None).map(drop).map_err(|error| error.0)
    }
}
