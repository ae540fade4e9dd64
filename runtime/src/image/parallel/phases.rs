//! Follows the calls that a trace, the time steps or a phase need to see begin and end.
//!
//! The hooks' fast path tells only the trace, so the others take the slow one. Call paths are always recorded, and
//! the reader picks the phase's. At an edge of the time window a thread starts afresh, with the calls that it has open.

use super::trace::Writer;
use crate::image::frames::Frames;
use crate::image::launch::filter;
use crate::image::modules::{Loaded, Tables};
use crate::image::process::Process;
use crate::image::thread::Thread;
use crate::layout::module::Traits;
use crate::layout::parallel::OUTSIDE_WINDOW;
use crate::layout::process::{Function, Kind};
use crate::layout::trace::Record;

#[derive(Default)]
pub struct Phase {
    is_outside_window: bool,
    /// The window has an edge still to come.
    awaits_edge: bool,
    /// `INSTR_UNDER` is set, and this many of its functions' calls are open.
    depth: Option<u32>,
}

impl Phase {
    pub fn is_recorded(&self) -> bool {
        !self.is_outside_window && self.depth != Some(0)
    }
}

/// Gives the functions of a new module that the environment names their traits. They are never throttled.
pub fn mark(process: &Process, tables: Tables) {
    let settings = &process.launch.settings;
    let variables = [("INSTR_STEP", settings.step, Traits::STEP), ("INSTR_UNDER", settings.under, Traits::PHASE)];
    for (variable, pattern, mark) in variables {
        match pattern.map(|pattern| filter::all_but(variable, pattern, tables.catalog())) {
            Some(Ok(others)) => process.modules.mark(tables, mark, others.iter().map(|other| !other)),
            Some(Err(cause)) => process.warn(&cause),
            None => {}
        }
    }
}

impl Thread {
    /// The ticks at which the time window opens and closes.
    fn window(&self) -> Option<[u64; 2]> {
        let (process, window) = (self.process, self.process.launch.settings.window.as_ref()?);
        let ticks = |ns| {
            if ns == u64::MAX { ns } else { process.header().started.saturating_add(process.calibration.ticks_in(ns)) }
        };
        Some([window.start, window.end].map(ticks))
    }

    /// Sets up a thread whose cell is new, as of `now`.
    pub fn begin_phase(&mut self, now: u64) {
        let window = self.window();
        let is_outside_window = window.is_some_and(|[from, to]| !(from..to).contains(&now));
        let awaits_edge = window.is_some_and(|edges| edges.iter().any(|&edge| now < edge && edge != u64::MAX));
        self.parallel.phase =
            Phase { is_outside_window, awaits_edge, depth: self.process.launch.settings.under.map(|_| 0) };
        self.parallel.trace = Writer::default();
        self.parallel.calls.forget_sites();
        self.parallel.buffers.forget_watches();
        self.cell().link.key = Kind::Thread.key(if is_outside_window { OUTSIDE_WINDOW } else { 0 });
    }

    /// Whether the slow path must see the calls of a function with these traits begin and end.
    pub fn follows(&self, traits: Traits) -> bool {
        traits.has(Traits::STEP | Traits::PHASE) || self.parallel.phase.awaits_edge
    }

    fn is_traced(&self, function: &Function) -> bool {
        self.process.launch.settings.trace || function.review.traits.has(Traits::STEP)
    }

    /// A frame has been opened.
    pub fn follow_entry(&mut self, function: &Function) {
        if function.review.traits.has(Traits::PHASE) {
            self.parallel.phase.depth = self.parallel.phase.depth.map(|depth| depth + 1);
            if self.parallel.phase.depth == Some(1) {
                self.end_all_skips();
            }
        }
        if self.is_traced(function) {
            self.trace_probe(Record::Enter, &[function.link.number().into()]);
        }
    }

    /// A frame is being closed.
    pub fn follow_exit(&mut self, function: &Function) {
        if self.is_traced(function) {
            self.trace_probe(Record::Leave, &[]);
        }
        if function.review.traits.has(Traits::PHASE) {
            self.parallel.phase.depth = self.parallel.phase.depth.map(|depth| depth.saturating_sub(1));
            if self.parallel.phase.depth == Some(0) {
                self.end_all_skips();
            }
        }
    }

    /// Brings the thread up to a probe that arrived at `now`, across any edges of the window.
    pub fn arrive(&mut self, modules: &Loaded, now: u64) -> Option<()> {
        while self.parallel.phase.awaits_edge {
            let [from, to] = self.window()?;
            let edge = if self.parallel.phase.is_outside_window { from } else { to };
            if now < edge {
                break;
            }
            self.count_across(edge, now, |thread| thread.start_afresh(modules, edge))?;
        }
        self.parallel.now = now;
        self.process.parallel.residence.refresh(self.process, now);
        Some(())
    }

    #[cold]
    fn start_afresh(&mut self, modules: &Loaded, edge: u64) -> Option<()> {
        // An exit's fast path has given the top frame its time before it gave up.
        let past_edge = self.last_probe().saturating_sub(edge) as i64;
        self.tree.node(self.frames.top().node).ticks -= past_edge;
        self.cell().clock -= past_edge;
        self.stop_clock(edge);
        self.set_last_probe(edge);
        let (tid, library_id, top) = (self.cell().tid, self.library_id, self.frames.place());
        self.sampler.stop();
        self.disown();
        self.begin(tid)?;
        (self.library_id, self.parallel.now) = (library_id, edge);
        self.set_last_probe(edge);
        self.cell().started = self.last_probe();
        self.begin_phase(edge);
        for place in Frames::places_up_to(top).skip(1) {
            let frame = *self.frames.at(place);
            let number = frame.function_cell().map(|cell| self.tree.function(cell).link.number());
            if let Some(cell) = number.and_then(|number| self.tree.function_cell(number, modules)) {
                self.open(cell, frame.stack_pointer);
            }
        }
        Some(())
    }
}
