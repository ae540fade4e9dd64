//! TAU's profiles: a text file for each thread, in a folder for each metric.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use instr_profile::{Amount, Category, FunctionId, Process, Thread, Totals, Traffic, Unit};

use super::forest::Forest;
use super::locations::numbered;
use super::names::Names;
use super::{Measure, write_file};
use crate::text::xml;

const ROOT: &str = ".TAU application";
const SEPARATOR: &str = " => ";
const IO_EVENTS: [(&str, &str); 2] = [("bytes-read", "Bytes Read"), ("bytes-written", "Bytes Written")];

/// A name, how often it occurred, and the sum of its sizes.
type UserEvent = (String, u64, u64);

/// Fills an empty folder. With time alone the files lie in the folder itself, as TAU's do.
pub fn write(folder: &Path, totals: &Totals) -> io::Result<()> {
    // The format has no escapes, and readers give these a meaning wherever they stand.
    let escape = |name: &str| name.replace('"', "'").replace("=>", "=\\>").replace("[{", "[ {").replace("[@]", "[ @]");
    let names = Names::new(&totals.profile.functions, escape);
    // TAU has the bytes of I/O as user events, not as metrics.
    let event_name =
        |measure: &Measure| IO_EVENTS.iter().find(|(metric, _)| *metric == measure.name).map(|(_, name)| *name);
    let (mut measures, processes) = (Measure::all(totals), numbered(totals));
    let moved: Vec<_> = measures.iter().filter_map(|measure| Some((event_name(measure)?, *measure))).collect();
    measures.retain(|measure| event_name(measure).is_none());
    for &measure in &measures {
        let metric = if measure.is_time() { "TIME".into() } else { measure.name.replace(is_unsafe, "_") };
        let folder = if measures.len() == 1 { folder.into() } else { folder.join(format!("MULTI__{metric}")) };
        fs::create_dir_all(&folder)?;
        for &(node, part) in &processes {
            for (number, thread) in part.threads.iter().enumerate() {
                let file = ThreadFile { totals, names: &names, measure, thread };
                write_file(&folder.join(format!("profile.{node}.0.{number}")), |out| {
                    file.write_header(out, &metric, part.process)?;
                    file.write_timers(out)?;
                    writeln!(out, "0 aggregates")?;
                    let leads_rank = number == 0 && part.process.rank == Some(node);
                    let messages = if leads_rank { &totals.profile.messages[..] } else { &[] };
                    write_user_events(out, sent_by(messages, node).chain(file.io_events(&moved)).collect())
                })?;
            }
        }
    }
    Ok(())
}

fn is_unsafe(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"-_.".contains(character)
}

struct ThreadFile<'a> {
    totals: &'a Totals<'a>,
    names: &'a Names,
    measure: Measure<'a>,
    thread: &'a Thread,
}

impl ThreadFile<'_> {
    fn write_header(&self, out: &mut dyn Write, metric: &str, process: &Process) -> io::Result<()> {
        let timers = 1 + self.thread.functions.len() + self.thread.paths.len();
        writeln!(out, "{timers} templated_functions_MULTI_{metric}")?;
        write!(out, "# Name Calls Subrs Excl Incl ProfileCalls # <metadata>")?;
        let (pid, tid) = (process.pid.to_string(), self.thread.tid.to_string());
        let facts = [("Hostname", &process.host), ("Executable", &process.program), ("pid", &pid), ("tid", &tid)];
        // Readers expect the metric first.
        for (name, value) in [("Metric Name", metric)].into_iter().chain(facts.map(|(name, it)| (name, &it[..]))) {
            write!(out, "<attribute><name>{name}</name><value>{}</value></attribute>", xml(value))?;
        }
        writeln!(out, "</metadata>")
    }

    fn write_timers(&self, out: &mut dyn Write) -> io::Result<()> {
        let paths = &self.thread.paths;
        let forest = Forest::new(paths);
        let calls_from =
            |parent| forest.children(parent).iter().map(|&child| paths[child].cost.calls).fold(0, u64::saturating_add);
        // Hatchet takes only whole numbers in the root's row.
        let total = self.measure.total(paths).div_ceil(if self.measure.unit == Unit::Nanoseconds { 1000 } else { 1 });
        writeln!(out, r#""{ROOT}" 1 {} 0 {total} 0 GROUP="TAU_DEFAULT" "#, calls_from(None))?;

        let mut subroutines = HashMap::new();
        for (index, path) in paths.iter().enumerate() {
            let calls: &mut u64 = subroutines.entry(path.function).or_default();
            *calls = calls.saturating_add(calls_from(Some(index)));
        }
        for entry in &self.thread.functions {
            let function = Some(entry.function);
            write!(out, "\"{}", self.names.get(function))?;
            let calls = [entry.cost.calls, subroutines.get(&function).copied().unwrap_or(0)];
            self.finish_row(out, calls, self.measure.of_function(entry), "", function)?;
        }
        forest.each_spelled(
            |function| self.names.get(function),
            SEPARATOR,
            |index, spelled| {
                write!(out, "\"{ROOT}{SEPARATOR}{spelled}")?;
                let (path, subroutines) = (&paths[index], calls_from(Some(index)));
                let amount = self.measure.of_path(path);
                self.finish_row(out, [path.cost.calls, subroutines], amount, "TAU_CALLPATH|", path.function)
            },
        )
    }

    /// They are for functions and not for paths, since Hatchet takes any line with a separator for a timer.
    fn io_events(&self, moved: &[(&str, Measure)]) -> Vec<UserEvent> {
        let pairs = self.thread.functions.iter().flat_map(|entry| moved.iter().map(move |moved| (entry, moved)));
        let events = pairs.filter_map(|(entry, (name, measure))| {
            let bytes = Some(measure.of_function(entry).own).filter(|&bytes| bytes > 0)?;
            Some((format!("{name} : {}", self.names.get(Some(entry.function))), entry.cost.calls.max(1), bytes))
        });
        events.collect()
    }

    fn finish_row(
        &self,
        out: &mut dyn Write,
        [calls, subroutines]: [u64; 2],
        amount: Amount,
        groups: &str,
        function: Option<FunctionId>,
    ) -> io::Result<()> {
        write!(out, "\" {calls} {subroutines}")?;
        for value in [amount.own, amount.inclusive] {
            match self.measure.unit {
                Unit::Nanoseconds => write!(out, " {}.{:03}", value / 1000, value % 1000)?,
                Unit::Count | Unit::Bytes => write!(out, " {value}")?,
            }
        }
        let group = match function.map_or(Category::Compute, |id| self.totals.profile.functions[id.0].category()) {
            Category::Compute => "TAU_DEFAULT",
            Category::Mpi => "MPI",
            Category::Shmem => "SHMEM",
            Category::OpenMp => "OpenMP",
            Category::Io => "TAU_IO",
        };
        writeln!(out, r#" 0 GROUP="{groups}{group}" "#)
    }
}

/// The count and the mean are exact. Single sizes are not recorded, so the least, the greatest and the squares are
/// those of equal ones.
fn write_user_events(out: &mut dyn Write, events: Vec<UserEvent>) -> io::Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    writeln!(out, "{} userevents\n# eventname numevents max min mean sumsqr", events.len())?;
    events.iter().try_for_each(|&(ref name, count, bytes)| {
        let mean = bytes as f64 / count.max(1) as f64;
        writeln!(out, r#""{name}" {count} {mean} {mean} {mean} {}"#, mean * bytes as f64)
    })
}

/// The events from which ParaProf draws its communication matrix.
fn sent_by(messages: &[Traffic], rank: u32) -> impl Iterator<Item = UserEvent> {
    let sent = &messages[messages.partition_point(|it| it.from < rank)..messages.partition_point(|it| it.from <= rank)];
    sent.iter().map(|pair| (format!("Message size sent to node {}", pair.to), pair.count, pair.bytes))
}
