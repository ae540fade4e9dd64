//! Sums threads and processes into one cost for each function and one call tree.

use rustc_hash::FxHashMap;

use crate::{CallPath, FunctionCost, Process, Profile, Thread};

/// The part of a run to sum. The default is all of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Scope {
    /// Only processes with this id.
    pub pid: Option<u32>,
    /// Only processes of this rank.
    pub rank: Option<u32>,
    /// Only this thread of each process, counted from 0; past the last thread, a kernel thread id.
    pub thread: Option<u32>,
}

/// A scope that names something the run does not have.
#[derive(Debug, thiserror::Error)]
#[error("this run has no {kind} {wanted}; it has {}", list_numbers(.present))]
pub struct ScopeError {
    kind: &'static str,
    wanted: u32,
    present: Vec<u32>,
}

/// One process, and those of its threads that are in scope.
#[derive(Debug, Clone, Copy)]
pub struct Part<'a> {
    /// The process.
    pub process: &'a Process,
    /// Its threads in scope.
    pub threads: &'a [Thread],
}

/// The sums over a part of a run.
#[derive(Debug)]
pub struct Totals<'a> {
    /// The whole run.
    pub profile: &'a Profile,
    /// What was summed.
    pub scope: Scope,
    /// The processes in scope.
    pub parts: Vec<Part<'a>>,
    /// Each function that ran, ordered by id.
    pub functions: Vec<FunctionCost>,
    /// Time in measured functions, over all threads.
    pub time_ns: u64,
    /// An estimate of the time that measuring added, over all threads.
    pub overhead_ns: u64,
    /// From the first start of a process to the last end, on the host where that is longest.
    pub wall_ns: u64,
}

/// Hosts' clocks may disagree, so each has a span of its own.
fn wall_ns<'a>(processes: impl Iterator<Item = &'a Process>) -> u64 {
    let mut spans: FxHashMap<&str, (u64, u64)> = FxHashMap::default();
    for process in processes {
        let (first, last) = spans.entry(&process.host).or_insert((u64::MAX, 0));
        *first = process.started_ns.min(*first);
        *last = process.started_ns.saturating_add(process.wall_ns).max(*last);
    }
    spans.into_values().map(|(first, last)| last - first).max().unwrap_or(0)
}

impl<'a> Totals<'a> {
    /// Sums the whole run.
    pub fn of(profile: &'a Profile) -> Self {
        Self::sum(profile, Scope::default(), whole(profile))
    }

    /// Sums the processes and threads that `scope` selects.
    pub fn within(profile: &'a Profile, scope: Scope) -> Result<Self, ScopeError> {
        let mut parts = whole(profile);
        if let Some(rank) = scope.rank {
            keep_processes(&mut parts, "rank", rank, |process| process.rank)?;
        }
        if let Some(pid) = scope.pid {
            keep_processes(&mut parts, "process", pid, |process| Some(process.pid))?;
        }
        if let Some(thread) = scope.thread {
            parts = keep_thread(&parts, thread)?;
        }
        Ok(Self::sum(profile, scope, parts))
    }

    fn sum(profile: &'a Profile, scope: Scope, parts: Vec<Part<'a>>) -> Self {
        let threads = || parts.iter().flat_map(|part| part.threads);
        let mut by_id: Vec<Option<FunctionCost>> = vec![None; profile.functions.len()];
        for entry in threads().flat_map(|thread| &thread.functions) {
            match &mut by_id[entry.function.0] {
                Some(total) => {
                    total.cost += entry.cost;
                    total.amounts += &entry.amounts;
                    total.timed_calls = total.timed_calls.saturating_add(entry.timed_calls);
                    total.overhead_ns = total.overhead_ns.saturating_add(entry.overhead_ns);
                }
                first => *first = Some(entry.clone()),
            }
        }
        Self {
            profile,
            scope,
            functions: by_id.into_iter().flatten().collect(),
            time_ns: threads().map(|thread| thread.time_ns).fold(0, u64::saturating_add),
            overhead_ns: threads().map(|thread| thread.overhead_ns).fold(0, u64::saturating_add),
            wall_ns: wall_ns(parts.iter().map(|part| part.process)),
            parts,
        }
    }

    /// The threads in scope.
    pub fn threads(&self) -> impl Iterator<Item = &'a Thread> {
        self.parts.iter().flat_map(|part| part.threads)
    }

    /// The threads' call trees, with equal paths merged. A parent comes before its children.
    pub fn call_tree(&self) -> Vec<CallPath> {
        let mut tree: Vec<CallPath> = Vec::new();
        let mut known = FxHashMap::default();
        let mut place_in_tree: Vec<usize> = Vec::new();
        for thread in self.threads() {
            place_in_tree.clear();
            for path in &thread.paths {
                let parent = path.parent.map(|parent| place_in_tree[parent]);
                let place = *known.entry((parent, path.function)).or_insert_with(|| {
                    tree.push(CallPath { parent, function: path.function, ..CallPath::default() });
                    tree.len() - 1
                });
                tree[place].cost += path.cost;
                tree[place].amounts += &path.amounts;
                place_in_tree.push(place);
            }
        }
        tree
    }
}

fn whole(profile: &Profile) -> Vec<Part<'_>> {
    profile.processes.iter().map(|process| Part { process, threads: &process.threads }).collect()
}

fn keep_processes(
    parts: &mut Vec<Part>,
    kind: &'static str,
    wanted: u32,
    number: impl Fn(&Process) -> Option<u32>,
) -> Result<(), ScopeError> {
    let mut present: Vec<_> = parts.iter().filter_map(|part| number(part.process)).collect();
    parts.retain(|part| number(part.process) == Some(wanted));
    if parts.is_empty() {
        present.sort_unstable();
        present.dedup();
        return Err(ScopeError { kind, wanted, present });
    }
    Ok(())
}

fn keep_thread<'a>(parts: &[Part<'a>], wanted: u32) -> Result<Vec<Part<'a>>, ScopeError> {
    let most_threads = parts.iter().map(|part| part.threads.len() as u32).max().unwrap_or(0);
    let narrow = |part: &Part<'a>| {
        let thread = if wanted < most_threads {
            part.threads.get(wanted as usize)
        } else {
            part.threads.iter().find(|thread| thread.tid == wanted)
        };
        Some(Part { process: part.process, threads: std::slice::from_ref(thread?) })
    };
    let kept: Vec<_> = parts.iter().filter_map(narrow).collect();
    if kept.is_empty() {
        return Err(ScopeError { kind: "thread", wanted, present: (0..most_threads).collect() });
    }
    Ok(kept)
}

/// Spells ascending numbers briefly, such as `0-3, 7`.
pub fn list_numbers(ascending: &[u32]) -> String {
    const MOST_RANGES: usize = 8;
    let mut ranges = ascending.chunk_by(|&left, &right| right - left <= 1);
    let spell = |range: &[u32]| match (range[0], range[range.len() - 1]) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    let listed = ranges.by_ref().take(MOST_RANGES).map(spell).collect::<Vec<_>>().join(", ");
    match ranges.map(<[u32]>::len).sum::<usize>() {
        _ if listed.is_empty() => "none".into(),
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

#[cfg(test)]
mod tests;
