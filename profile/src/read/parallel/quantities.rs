//! Turns the messages and bytes of each call path into metrics.

use instr_runtime::layout::parallel::{Certainty, Quantity, Tally, watching};
use rayon::prelude::*;

use super::Extras;
use crate::{Function, Metric, MetricId, Profile, Thread, Unit};

const COMMUNICATION: u32 = watching::MPI | watching::SHMEM;

/// Each metric's name, and the bits of [`watching`] of which one makes a process count it.
const METRICS: [(&str, Quantity, u32); 10] = [
    ("messages-sent", Quantity::MessagesSent, COMMUNICATION),
    ("bytes-sent", Quantity::BytesSent, COMMUNICATION),
    ("messages-received", Quantity::MessagesReceived, COMMUNICATION),
    ("bytes-received", Quantity::BytesReceived, COMMUNICATION),
    ("collective-bytes", Quantity::CollectiveBytes, COMMUNICATION),
    ("symmetric-bytes", Quantity::SymmetricBytes, watching::SHMEM),
    ("bytes-allocated", Quantity::BytesAllocated, watching::HEAP),
    ("bytes-freed", Quantity::BytesFreed, watching::HEAP),
    ("bytes-read", Quantity::BytesRead, watching::IO),
    ("bytes-written", Quantity::BytesWritten, watching::IO),
];

/// Parts of the names of imports whose bytes nothing sees, and what to say if one was called.
const UNSEEN: [(Quantity, &[&str], &str); 2] = [
    (
        Quantity::BytesRead,
        &["fscanf", "_scanf", "__uflow", "fgetw"],
        "without what scanf and the inline forms of getc read",
    ),
    (
        Quantity::BytesWritten,
        &["fwprintf", "__overflow", "fputw", "_ZNSo3put", "_ZSt4endl"],
        "without wide characters, and those that std::cout or an inline putc wrote one by one",
    ),
];

fn import_name(function: &Function) -> Option<&str> {
    function.symbol.as_deref().filter(|_| function.address.is_none())
}

/// These move a byte a call, and are too short to be watched.
fn moves_one_byte(function: &Function) -> Option<Quantity> {
    match import_name(function)?.trim_start_matches("_IO_").trim_end_matches("_unlocked") {
        "getc" | "fgetc" | "getchar" => Some(Quantity::BytesRead),
        "putc" | "fputc" | "putchar" => Some(Quantity::BytesWritten),
        _ => None,
    }
}

fn note(quantity: Quantity, functions: &[Function]) -> Option<String> {
    let (_, parts, note) = UNSEEN.iter().find(|unseen| unseen.0 == quantity)?;
    let mut imports = functions.iter().filter_map(import_name);
    imports.any(|name| parts.iter().any(|part| name.contains(part))).then(|| (*note).to_owned())
}

pub fn add(profile: &mut Profile, extras: &[Extras]) {
    let mut counted = Vec::new();
    for (name, quantity, bits) in METRICS.into_iter().filter(|&(.., bits)| extras.iter().any(|one| one.watches(bits))) {
        counted.push((MetricId(profile.metrics.len()), quantity, bits));
        let unit = if name.contains("bytes") { Unit::Bytes } else { Unit::Count };
        let note = note(quantity, &profile.functions);
        profile.metrics.push(Metric { name: name.to_owned(), unit, missing: None, note });
    }
    let by_calls: Vec<_> = profile.functions.iter().map(moves_one_byte).collect();
    profile.processes.par_iter_mut().zip(extras).for_each(|(process, extras)| {
        for (thread, own) in process.threads.iter_mut().zip(&extras.threads) {
            // From the last, so that each path's list of amounts is allocated once.
            for &(metric, quantity, _) in counted.iter().rev().filter(|&&(.., bits)| extras.watches(bits)) {
                thread.set_metric(metric, amounts(thread, &own.tallies, quantity, &by_calls));
            }
        }
    });
}

/// Each path's self value, and whether that is an estimate.
fn amounts(
    thread: &Thread,
    tallies: &[(usize, Tally)],
    quantity: Quantity,
    by_calls: &[Option<Quantity>],
) -> Vec<(u64, bool)> {
    let (group, index) = quantity.place();
    let (mut own, mut has_guesses) = (vec![(0u64, false); thread.paths.len()], false);
    for (path, tally) in tallies.iter().filter(|(_, tally)| tally.values[index] != 0) {
        if let Some(certainty) = Certainty::ALL.into_iter().find(|one| one.group(group) == tally.link.number()) {
            own[*path].0 = own[*path].0.saturating_add(tally.values[index]);
            has_guesses |= certainty != Certainty::Known;
        }
    }
    for (own, path) in own.iter_mut().zip(&thread.paths) {
        own.1 = has_guesses && path.cost.estimated;
        if path.function.is_some_and(|function| by_calls[function.0] == Some(quantity)) {
            // A call that met the end of its file read nothing.
            *own = (path.cost.calls, path.cost.estimated || quantity == Quantity::BytesRead);
        }
    }
    own
}
