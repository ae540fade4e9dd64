//! Adds what only the whole run can tell: messages between ranks, bytes on each path, traces, regions and phases.

mod quantities;
mod regions;
mod reshape;
mod trace;

use std::path::Path;
use std::sync::Arc;

use instr_runtime::layout::module::Traits;
use instr_runtime::layout::parallel::{self as layout, Tally, missed, watching};
use instr_runtime::layout::process::Header;
use rayon::prelude::*;

use self::trace::Traced;
use super::cells::{MemberCell, ProcessFile, ThreadCells};
use crate::trace::Sum;
use crate::{Category, Memory, Process, Profile, SizeClass, Traffic};

/// What is kept of a process's file until all have been read.
pub struct Extras {
    pub header: Box<Header>,
    path: Arc<Path>,
    traffic: Vec<layout::Traffic>,
    members: Vec<MemberCell>,
    /// One for each of the process's threads.
    threads: Vec<ThreadExtras>,
}

pub struct ThreadExtras {
    /// Each with its path.
    tallies: Vec<(usize, Tally)>,
    /// The paths of the functions that `INSTR_UNDER` names.
    phases: Vec<usize>,
    trace: Option<Box<Traced>>,
}

impl ThreadExtras {
    /// The thread's open calls last until `end`.
    pub fn new(cells: &ThreadCells, path_of_node: &[Option<usize>], metrics: Vec<Sum>, end: u64) -> Self {
        let calls = cells.nodes.iter().zip(path_of_node);
        let calls = calls.filter_map(|(node, &path)| Some((&cells.functions[node.function?].cell, path?)));
        let phases = calls.clone().filter(|(function, _)| function.review.traits.has(Traits::PHASE));
        Self {
            tallies: cells.tallies.iter().filter_map(|&(node, tally)| Some((path_of_node[node]?, tally))).collect(),
            phases: phases.map(|(_, path)| path).collect(),
            trace: (!cells.trace.is_empty()).then(|| Box::new(Traced::new(cells, calls, metrics, end))),
        }
    }
}

impl Extras {
    pub fn new(file: &ProcessFile, threads: Vec<ThreadExtras>) -> Self {
        let (path, traffic, members) = (file.path.clone(), file.traffic.clone(), file.members.clone());
        Self { header: Box::new(file.header), path, traffic, members, threads }
    }

    fn watches(&self, any_of: u32) -> bool {
        self.header.usage.watching & any_of != 0
    }
}

pub fn memory(usage: &layout::Usage) -> Memory {
    Memory {
        peak_rss_bytes: Some(usage.peak_rss).filter(|&bytes| bytes != 0),
        heap_high_water_bytes: (usage.watching & watching::HEAP != 0).then_some(usage.heap_peak),
        symmetric_high_water_bytes: (usage.watching & watching::SHMEM != 0).then_some(usage.symmetric_peak),
    }
}

/// `extras` is in the order of the profile's processes.
pub fn finish(profile: &mut Profile, extras: &[Extras]) {
    let any_watches = |bits| extras.iter().any(|extras| extras.watches(bits));
    profile.has_dependences = any_watches(watching::DEPENDENCES);
    profile.messages = messages(extras);
    quantities::add(profile, extras);
    add_gaps(profile, extras);
    trace::add_steps(profile, extras);
    if any_watches(watching::TRACE) {
        trace::add_timelines(profile, extras);
    }
    let phases: Vec<_> = (profile.processes.iter().zip(extras))
        .flat_map(|(process, extras)| process.threads.iter().zip(&extras.threads))
        .flat_map(|(thread, extras)| extras.phases.iter().filter_map(|&path| thread.paths[path].function))
        .collect();
    regions::join_threads(profile);
    if any_watches(watching::UNDER) {
        reshape::keep_under(profile, &phases.into_iter().collect());
    }
    let unmet = [
        (watching::UNDER, "INSTR_UNDER", profile.processes.iter().all(|process| process.threads.is_empty())),
        (watching::STEPS, "INSTR_STEP", profile.steps.is_empty()),
    ];
    for (_, variable, _) in unmet.into_iter().filter(|&(bit, _, is_empty)| is_empty && any_watches(bit)) {
        profile.gaps.push(format!("no function that {variable} names was called; `instr list` shows the names"));
    }
    let phases =
        [(watching::UNDER, "under the functions that INSTR_UNDER names"), (watching::WINDOW, "during INSTR_WINDOW")];
    for (_, when) in phases.into_iter().filter(|&(bit, _)| any_watches(bit)) {
        profile.gaps.push(format!("as asked, only what ran {when} is here"));
    }
}

fn messages(extras: &[Extras]) -> Vec<Traffic> {
    let mut cells: Vec<&layout::Traffic> = extras.iter().flat_map(|extras| &extras.traffic).collect();
    cells.retain(|cell| cell.count > 0);
    cells.par_sort_unstable_by_key(|cell| (cell.from, cell.to, cell.size_class));
    let count = |cells: &[&layout::Traffic]| cells.iter().map(|cell| cell.count).fold(0, u64::saturating_add);
    let class = |cells: &[&layout::Traffic]| SizeClass {
        least_bytes: cells[0].size_class.checked_sub(1).map_or(0, |bit| 1 << bit),
        count: count(cells),
    };
    let pair = |cells: &[&layout::Traffic]| Traffic {
        from: cells[0].from,
        to: cells[0].to,
        count: count(cells),
        bytes: cells.iter().map(|cell| cell.bytes).fold(0, u64::saturating_add),
        sizes: cells.chunk_by(|one, other| one.size_class == other.size_class).map(class).collect(),
    };
    cells.chunk_by(|one, other| (one.from, one.to) == (other.from, other.to)).map(pair).collect()
}

fn add_gaps(profile: &mut Profile, extras: &[Extras]) {
    // For each function, the bit that says that its messages are seen.
    let needs = profile.functions.iter().map(|function| {
        let name = function.name.to_ascii_lowercase();
        match function.category() {
            _ if !["send", "_put", "_iput"].iter().any(|verb| name.contains(verb)) => 0,
            Category::Mpi => watching::MPI,
            // OpenSHMEM's Fortran binding does not go through the C one.
            Category::Shmem if name.ends_with('_') => u32::MAX,
            Category::Shmem => watching::SHMEM,
            _ => 0,
        }
    });
    let needs: Vec<u32> = needs.collect();
    let team_context = profile.functions.iter().position(|function| function.name == "shmem_team_create_ctx");
    for (Process { threads, gaps, .. }, extras) in profile.processes.iter_mut().zip(extras) {
        let usage = extras.header.usage;
        let called = threads.iter().flat_map(|thread| &thread.functions);
        let is_cut = |thread: &ThreadExtras| thread.trace.as_ref().is_some_and(|trace| trace.blocks.cut_at.is_some());
        let flagged = [
            (
                called.clone().any(|cost| needs[cost.function.0] & !usage.watching != 0),
                "its messages are missing, because its MPI or OpenSHMEM is linked statically or of an unknown kind",
            ),
            (
                called.clone().any(|cost| Some(cost.function.0) == team_context),
                "the matrix has its transfers on a team's context under the peer's number in that team",
            ),
            (
                usage.missed & missed::OUTSIDE_WORLD != 0,
                "its messages to processes outside MPI_COMM_WORLD are on their call paths, but not in the matrix",
            ),
            (
                usage.missed & missed::EXCHANGE_STATUS != 0,
                "its MPI_Isendrecv calls count as filling their receive buffers, because its MPI gives them no status",
            ),
            (
                usage.missed & missed::NO_WATCHPOINTS != 0,
                "the use of its message buffers is missing, because hardware watchpoints were unavailable",
            ),
            (
                usage.missed & missed::NOT_REDIRECTED != 0,
                "the system refused to redirect a library's calls, so only those of measured functions are here",
            ),
            (extras.threads.iter().any(is_cut), "its trace or its steps end early; raise INSTR_TRACE_MB"),
        ];
        gaps.extend(flagged.into_iter().filter(|&(holds, _)| holds).map(|(_, gap)| gap.to_owned()));
    }
}
