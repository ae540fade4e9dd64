//! Numbers processes as the formats of parallel tools need: each has its own number, and a rank's is its rank.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ptr;

use instr_profile::{Part, Process, Profile, Thread, Timeline, Totals};

/// The processes in scope, in the order of their numbers. Of the processes that share a rank, such as a wrapper and
/// the program that it starts, the busiest gets the number. The others follow the last rank.
pub(crate) fn numbered<'a>(totals: &Totals<'a>) -> Vec<(u32, Part<'a>)> {
    let mut parts = totals.parts.clone();
    let calls = |process: &Process| {
        process.threads.iter().flat_map(|thread| &thread.functions).map(|it| u128::from(it.cost.calls)).sum::<u128>()
    };
    parts.sort_by_cached_key(|part| part.process.rank.map(|rank| (rank, Reverse(calls(part.process)))));
    let mut spare = parts.iter().filter_map(|part| part.process.rank).max().map_or(0, |last| last.wrapping_add(1))..;
    let mut taken = HashSet::new();
    let mut number = |part: &Part| part.process.rank.filter(|&rank| taken.insert(rank)).or_else(|| spare.next());
    let mut numbered: Vec<_> = parts.into_iter().filter_map(|part| Some((number(&part)?, part))).collect();
    numbered.sort_by_key(|&(number, _)| number);
    numbered
}

/// What to call the process that [`numbered`] gave `number`.
pub(crate) fn process_name(number: u32, process: &Process) -> String {
    if process.rank == Some(number) { format!("rank {number}") } else { format!("{} {}", process.program, process.pid) }
}

/// The process's name, and the thread's number if it has several.
pub(crate) fn thread_name(number: u32, process: &Process, thread: &Thread) -> String {
    let name = process_name(number, process);
    match process.threads.iter().position(|it| ptr::eq(it, thread)) {
        Some(index) if process.threads.len() > 1 => format!("{name}, thread {index}"),
        _ => name,
    }
}

/// A thread that has a timeline.
pub(crate) struct Traced<'a> {
    /// What [`numbered`] gave its process.
    pub number: u32,
    pub process: &'a Process,
    pub timeline: &'a Timeline,
    /// Its place in the profile's timelines.
    pub index: usize,
}

impl Traced<'_> {
    pub fn name(&self) -> String {
        thread_name(self.number, self.process, &self.process.threads[self.timeline.thread])
    }
}

/// The timelines of the threads in scope, in the order of `processes`.
pub(crate) fn traced<'a>(profile: &'a Profile, processes: &[(u32, Part<'a>)]) -> Vec<Traced<'a>> {
    let thread_of = |timeline: &Timeline| ptr::from_ref(&profile.processes[timeline.process].threads[timeline.thread]);
    let timelines: HashMap<_, _> = profile.timelines.iter().map(thread_of).zip(0..).collect();
    let of_process = |&(number, Part { process, threads }): &(u32, Part<'a>)| {
        let timelines = threads.iter().filter_map(|thread| timelines.get(&ptr::from_ref(thread)));
        timelines.map(move |&index| Traced { number, process, timeline: &profile.timelines[index], index })
    };
    processes.iter().flat_map(of_process).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_process_of_a_rank_gets_its_number() {
        let rank = |profile: Profile, calls| profile.with_rank(&[&[("main", calls, 1)]]);
        let mut profile = [1, 9, 1, 1].into_iter().fold(Profile::default(), rank);
        for (process, rank) in profile.processes.iter_mut().zip([Some(0), Some(0), Some(2), None]) {
            process.rank = rank;
        }
        let numbered = numbered(&Totals::of(&profile));
        let names: Vec<_> =
            numbered.iter().map(|(number, part)| (*number, process_name(*number, part.process))).collect();
        assert_eq!(names, [(0, "rank 0"), (2, "rank 2"), (3, "app 103"), (4, "app 100")].map(|(n, it)| (n, it.into())));
    }
}
