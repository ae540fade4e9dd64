//! How a process ended, and so how long its open calls lasted.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use instr_runtime::layout::module::MAX_FUNCTIONS;
use instr_runtime::layout::parallel::OUTSIDE_WINDOW;
use instr_runtime::layout::process::{Header, gap};
use rustc_hash::FxHashSet;

use super::cells::{ProcessFile, ThreadCells};
use super::events::Registry;
use super::names::Names;
use super::parallel::{self, Extras};
use super::thread;
use crate::{Conditions, Ending, Process};

pub fn read(file: &ProcessFile, names: &Names, events: &Registry) -> (Extras, Process) {
    let header = &file.header;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
    let ending = match header.ended {
        0 if is_running(header, &text(&header.host)) => Ending::Running,
        0 => Ending::Unfinished,
        _ => Ending::Finished,
    };
    let tick_ns = header.tick_scale.max(1) as f64 / (1u64 << 32) as f64;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let now = header.started.saturating_add((now.saturating_sub(header.started_ns) as f64 / tick_ns) as u64);
    let (outside, mut threads): (Vec<_>, Vec<_>) =
        file.threads.iter().partition(|thread| thread.cell.link.number() == OUTSIDE_WINDOW);
    let resumed: FxHashSet<_> = outside.iter().map(|thread| (thread.cell.tid, thread.cell.started)).collect();
    let end_of = |&ThreadCells { cell, last, .. }: &ThreadCells| match ending {
        // Its window has closed.
        _ if resumed.contains(&(cell.tid, last)) => last,
        Ending::Finished if cell.outlived != 0 => last.max(header.ended),
        Ending::Running if header.snapshot_due != 0 => last,
        Ending::Running if fs::exists(format!("/proc/{}/task/{}", header.pid, cell.tid)).unwrap_or(false) => {
            last.max(now)
        }
        _ => last,
    };
    let end = file.threads.iter().map(end_of).fold(header.ended, u64::max);
    threads.sort_by_key(|thread| thread.cell.started);
    let read = |cells: &ThreadCells| {
        let ids = names.identify(&file.modules, cells.functions.iter().map(|function| function.cell.link.number()));
        thread::read(cells, ids, names, events, tick_ns, end_of(cells))
    };
    let (threads, extras) = threads.into_iter().map(read).filter(|(thread, _)| !thread.functions.is_empty()).unzip();
    let wall_ns = (end.saturating_sub(header.started) as f64 * tick_ns) as u64;
    let process = Process {
        pid: header.pid,
        rank: header.rank_plus_one.checked_sub(1),
        host: text(&header.host),
        program: text(&header.program),
        ending,
        started_ns: header.started_ns,
        wall_ns,
        conditions: Conditions::read(&header.conditions, wall_ns, tick_ns),
        memory: parallel::memory(&header.usage),
        threads,
        gaps: gaps(file),
    };
    (Extras::new(file, extras), process)
}

fn is_running(header: &Header, host: &str) -> bool {
    let here = fs::read_to_string("/proc/sys/kernel/hostname").is_ok_and(|name| name.trim_end() == host);
    let status = fs::read(format!("/proc/{}/stat", header.pid)).unwrap_or_default();
    // The fields after the command's name start with the state; the 20th is the start time.
    let status = String::from_utf8_lossy(&status);
    let fields: Vec<&str> = status.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    here && fields.first() != Some(&"Z")
        && fields.get(19).and_then(|time| time.parse().ok()) == Some(header.kernel_start_time)
}

const SANDBOXED: &str = "it installed a seccomp filter; from then on the throttle, counters and snapshots stopped, \
    and a few calls in signal handlers may be missing";

fn gaps(file: &ProcessFile) -> Vec<String> {
    let cause = std::io::Error::from_raw_os_error(file.header.write_error as i32);
    let flagged = [
        (
            gap::FILE_FULL,
            format!("its file could not grow ({cause}), so later threads, functions and paths are missing"),
        ),
        (gap::NO_MEMORY, "it ran out of memory or address space for recording, so calls are missing".to_owned()),
        (gap::TOO_MANY_FUNCTIONS, format!("a module took it past {MAX_FUNCTIONS} functions, and is missing")),
        (gap::FILTER_IGNORED, "INSTR_FILTER could not be read or parsed, so nothing was filtered at start".to_owned()),
        (gap::UNTHROTTLED, "it could not keep untimed calls' counts in its file, so it timed every call".to_owned()),
        (gap::CHILD_MISSING, "it forked children that could not record, and their calls are missing".to_owned()),
        (gap::SANDBOXED, SANDBOXED.to_owned()),
        (
            gap::NO_CLOCK,
            "it entered strict seccomp or forbade the processor's clock; all later calls are missing".to_owned(),
        ),
    ];
    let flagged = flagged.into_iter().filter(|(bit, _)| file.header.gaps & bit != 0).map(|(_, text)| text);
    let is_stale = file.header.snapshot_due != 0 && file.header.ended == 0 && file.header.gaps & gap::FILE_FULL == 0;
    let stale = "its file is a snapshot from before its end, so its last calls are missing (see INSTR_SNAPSHOTS)";
    // Cells can also be out of step while a file is being written, or once it has run out of room.
    let is_damaged = file.has_misfits && file.header.ended != 0 && file.header.gaps == 0 && !file.truncated;
    flagged
        .chain(
            is_damaged.then(|| "its file is damaged, so calls are missing and other numbers may be wrong".to_owned()),
        )
        .chain(is_stale.then(|| stale.to_owned()))
        .chain(file.truncated.then(|| "its file is cut short, so calls are missing".to_owned()))
        .collect()
}
