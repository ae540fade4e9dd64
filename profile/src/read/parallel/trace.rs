//! Gathers what it takes to decode each thread's trace later, and reads the time steps from it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use instr_runtime::layout::module::Traits;
use instr_runtime::layout::process::Function;
use instr_runtime::layout::trace::{Record, Run};
use rustc_hash::FxHashMap;

use super::Extras;
use crate::read::cells::{MOST_RANKS, MemberCell, ThreadCells};
use crate::timeline::Source;
use crate::trace::{Blocks, Callee, Clock, Peers, Recording, Sum};
use crate::{Category, Group, Profile, Steps, Timeline};

/// What one thread's cells say of its trace. Times are in ticks.
pub struct Traced {
    pub blocks: Blocks,
    /// For each function's number: one of its paths, and whether its calls are the time steps.
    functions: FxHashMap<u64, (usize, bool)>,
    metrics: Vec<Sum>,
    started: u64,
    end: u64,
}

impl Traced {
    pub fn new<'a>(
        cells: &ThreadCells,
        calls: impl Iterator<Item = (&'a Function, usize)>,
        metrics: Vec<Sum>,
        end: u64,
    ) -> Self {
        let known =
            |(cell, path): (&Function, _)| (cell.link.number().into(), (path, cell.review.traits.has(Traits::STEP)));
        let (blocks, functions) = (cells.trace.clone(), calls.map(known).collect());
        Self { blocks, functions, metrics, started: cells.cell.started, end }
    }

    /// The duration of each outermost call of the step function that ended, and one of that function's paths.
    fn steps(&self, extras: &Extras) -> Option<(usize, Vec<u64>)> {
        let (mut open, mut began, mut path, mut durations) = (0usize, None, None, Vec::new());
        for (now, record, [function, ..]) in self.blocks.records(&extras.path, self.started) {
            match (record, began) {
                (Record::Enter, None) => {
                    if let Some(&(step_path, true)) = self.functions.get(&function) {
                        (open, began, path) = (0, Some(now), Some(step_path));
                    }
                }
                (Record::Enter, Some(_)) => open += 1,
                (Record::Leave, Some(start)) if open == 0 => {
                    durations.push(Clock::of(&extras.header).duration_ns(now - start));
                    began = None;
                }
                (Record::Leave, Some(_)) => open -= 1,
                _ => {}
            }
        }
        Some((path?, durations))
    }
}

/// Each thread's trace, if it has one, after the indices of its process and of itself.
fn traces(extras: &[Extras]) -> impl Iterator<Item = (usize, usize, Option<&Traced>)> {
    extras.iter().enumerate().flat_map(|(process, extras)| {
        extras.threads.iter().enumerate().map(move |(thread, extras)| (process, thread, extras.trace.as_deref()))
    })
}

pub fn add_steps(profile: &mut Profile, extras: &[Extras]) {
    let steps = |(process, thread, traced): (usize, usize, Option<&Traced>)| {
        let traced = traced.filter(|traced| traced.functions.values().any(|&(_, is_step)| is_step))?;
        let (path, durations_ns) = traced.steps(&extras[process])?;
        let function = profile.processes[process].threads[thread].paths[path].function?;
        Some(Steps { process, function, durations_ns })
    };
    profile.steps = traces(extras).filter_map(steps).collect();
}

pub fn add_timelines(profile: &mut Profile, extras: &[Extras]) {
    let clocks = Clock::shared(&profile.processes, extras.iter().map(|extras| Clock::of(&extras.header)));
    let mut groups = Groups::new(profile, extras);
    let peers: Vec<Arc<FxHashMap<_, _>>> =
        extras.iter().map(|extras| Arc::new(extras.members.iter().filter_map(|it| groups.add(it)).collect())).collect();
    let shared: Arc<[Group]> = groups.groups.as_slice().into();
    let is_mpi: Vec<bool> = profile.functions.iter().map(|function| function.category() == Category::Mpi).collect();
    let timeline = |(process, thread, traced): (usize, usize, Option<&Traced>)| {
        let paths = &profile.processes[process].threads[thread].paths;
        let callee = |(&number, &(path, _)): (&u64, &(usize, bool))| {
            paths[path].function.map(|function| (number, Callee { function, is_mpi: is_mpi[function.0] }))
        };
        let recording = traced.map(|traced| Recording {
            path: extras[process].path.clone(),
            blocks: traced.blocks.clone(),
            clock: clocks[process],
            started: traced.started,
            end: traced.end,
            functions: traced.functions.iter().filter_map(callee).collect(),
            rank: profile.processes[process].rank,
            peers: Arc::clone(&peers[process]),
            groups: shared.clone(),
            metrics: traced.metrics.clone(),
        });
        let metrics = traced.iter().flat_map(|traced| &traced.metrics).map(|sum| sum.metric).collect();
        let source = recording.map_or(Source::Listed(Vec::new()), |recording| Source::Recorded(recording.into()));
        Timeline { process, thread, metrics, source }
    };
    profile.timelines = traces(extras).map(timeline).collect();
    profile.groups = groups.groups;
    if peers.iter().zip(extras).any(|(peers, extras)| peers.len() < extras.members.len()) {
        profile
            .gaps
            .push("a communicator's list of ranks is damaged, so its messages are missing from the trace".into());
    }
}

/// The distinct lists of members of all processes.
#[derive(Default)]
struct Groups {
    groups: Vec<Group>,
    /// By their sides.
    known: FxHashMap<[Vec<Run>; 2], usize>,
    /// How many more members the lists may have together. One damaged cell can claim millions.
    room: usize,
}

impl Groups {
    /// The first is the world's, as far as the run shows that.
    fn new(profile: &Profile, extras: &[Extras]) -> Self {
        let runs = extras.iter().flat_map(|extras| &extras.members).flat_map(|cell| &cell.runs);
        let sizes = runs.filter(|run| (run.first, run.step) == (0, 1)).map(|run| run.count);
        let ranks = profile.processes.iter().filter_map(|process| process.rank?.checked_add(1));
        let count = sizes.chain(ranks).filter(|&count| count <= MOST_RANKS).max().unwrap_or(1);
        // Each member has a cell for the list, unless its file is missing.
        let cells: usize = extras.iter().map(|extras| extras.members.len()).sum();
        let mut groups = Self { room: count as usize + MOST_RANKS as usize + cells, ..Self::default() };
        groups.add(&MemberCell { number: 0, runs: vec![Run { first: 0, count, step: 1 }], own_runs: 1 });
        groups
    }

    fn add(&mut self, cell: &MemberCell) -> Option<(u64, Peers)> {
        let size = |runs: &[Run]| runs.iter().map(|run| u64::from(run.count)).sum::<u64>();
        let (own, remote) = cell.runs.split_at_checked(cell.own_runs)?;
        // Both sides of an intercommunicator must list them in one order.
        let is_second = remote.first().zip(own.first()).is_some_and(|(remote, own)| remote.first < own.first);
        let [first, second] = if is_second { [remote, own] } else { [own, remote] };
        let (split, all) = (size(first) as usize, size(&cell.runs) as usize);
        let group = match self.known.entry([first.to_vec(), second.to_vec()]) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.room = self.room.checked_sub(all)?;
                let ranks =
                    |&Run { first, count, step }| (0..count).map(move |nth| first.wrapping_add(step.wrapping_mul(nth)));
                let sound = |rank| (rank < MOST_RANKS || rank == Group::OUTSIDER).then_some(rank);
                let ranks = first.iter().chain(second).flat_map(ranks).map(sound).collect::<Option<_>>()?;
                self.groups.push(Group { ranks, second_side: (split < all).then_some(split) });
                *new.insert(self.groups.len() - 1)
            }
        };
        Some((cell.number, Peers { group, side: if is_second || split == all { 0..split } else { split..all } }))
    }
}
