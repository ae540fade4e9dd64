//! The sentences above a table: what ran, and what is missing.

use std::collections::BTreeMap;

use instr_profile::{Ending, Process, Totals, list_numbers};

use crate::units::{counted, duration, percent};

const MOST_PROGRAMS: usize = 3;
const MOST_GAPS: usize = 10;
/// From here on the overhead distorts enough for a filter to be worth the trouble.
const NOTABLE_SLOWDOWN: f64 = 0.05;

pub(crate) fn header(totals: &Totals) -> [String; 2] {
    let chosen = [("rank", totals.scope.rank), ("process", totals.scope.pid), ("thread", totals.scope.thread)];
    let scope: String = chosen.iter().filter_map(|&(kind, number)| Some(format!(", {kind} {}", number?))).collect();
    let (processes, threads) = (counted(totals.parts.len(), "process"), counted(totals.threads().count(), "thread"));
    let (wall, measured) = (duration(totals.wall_ns), duration(totals.time_ns));
    let slowdown = totals.slowdown();
    let advice = if slowdown >= NOTABLE_SLOWDOWN { "; see `instr score`" } else { "" };
    [
        format!("{}{scope}: {processes}, {threads}, {wall} wall time, {measured} in functions", programs(totals)),
        format!("Estimated overhead: {}, taken out of the times below{advice}", percent(slowdown)),
    ]
}

pub(crate) fn programs(totals: &Totals) -> String {
    let mut programs: Vec<_> = totals.parts.iter().map(|part| &part.process.program[..]).collect();
    programs.sort_unstable();
    programs.dedup();
    match programs.len() {
        1..=MOST_PROGRAMS => programs.join(", "),
        many => counted(many, "program"),
    }
}

/// What is missing or unfinished, a sentence each. A report's table includes these.
pub fn caveats(totals: &Totals) -> Vec<String> {
    let processes = || totals.parts.iter().map(|part| part.process);
    let endings = [
        (Ending::Running, "Still running", "These are the numbers so far."),
        (Ending::Unfinished, "Unfinished (killed, or running elsewhere)", "Times end at each thread's last probe."),
    ];
    let mut caveats = Vec::new();
    for (ending, label, consequence) in endings {
        let affected: Vec<_> = processes().filter(|process| process.ending == ending).collect();
        if !affected.is_empty() {
            caveats.push(format!("{label}: {}. {consequence}", identify(&affected)));
        }
    }
    let gaps = gaps(totals);
    caveats.extend(gaps.iter().take(MOST_GAPS).map(|gap| format!("Incomplete: {gap}")));
    if gaps.len() > MOST_GAPS {
        caveats.push(format!("Incomplete: {}, listed in the JSON.", counted(gaps.len() - MOST_GAPS, "more gap")));
    }
    caveats
}

/// Each gap once, with the processes that have it.
pub(crate) fn gaps(totals: &Totals) -> Vec<String> {
    let mut affected: BTreeMap<&str, Vec<&Process>> = BTreeMap::new();
    for part in &totals.parts {
        part.process.gaps.iter().for_each(|gap| affected.entry(gap).or_default().push(part.process));
    }
    let of_processes = affected.iter().map(|(gap, processes)| format!("{}: {gap}", identify(processes)));
    totals.profile.gaps.iter().cloned().chain(crate::metrics::gaps(totals)).chain(of_processes).collect()
}

/// By rank if all of them have one, otherwise by process id.
fn identify(processes: &[&Process]) -> String {
    let (one, several, mut numbers) = match processes.iter().map(|process| process.rank).collect::<Option<Vec<_>>>() {
        Some(ranks) => ("rank", "ranks", ranks),
        None => ("process", "processes", processes.iter().map(|process| process.pid).collect()),
    };
    numbers.sort_unstable();
    numbers.dedup();
    format!("{} {}", if numbers.len() == 1 { one } else { several }, list_numbers(&numbers))
}
