//! TAU's profiles: a text file for each thread, in a folder for each metric.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use instr_profile::{Amount, Category, FunctionId, Process, Thread, Totals, Traffic, Unit};

use super::forest::Forest;
use super::locations::numbered;
use super::names::{Names, xml};
use super::{Measure, write_file};

const ROOT: &str = ".TAU application";
const SEPARATOR: &str = " => ";

/// Fills an empty folder. With time alone the files lie in the folder itself, as TAU's do.
pub fn write(folder: &Path, totals: &Totals) -> io::Result<()> {
    // The format has no escapes, and readers give these a meaning wherever they stand.
    let escape = |name: &str| name.replace('"', "'").replace("=>", "=\\>").replace("[{", "[ {").replace("[@]", "[ @]");
    let names = Names::new(&totals.profile.functions, escape);
    let (measures, processes) = (Measure::all(totals), numbered(totals));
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
                    if leads_rank { write_messages(out, &totals.profile.messages, node) } else { Ok(()) }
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

        let mut subroutines = std::collections::HashMap::new();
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

/// The events from which ParaProf draws its communication matrix. The count and the mean are exact. Single sizes are
/// not recorded, so the least, the greatest and the squares are those of equal messages.
fn write_messages(out: &mut dyn Write, messages: &[Traffic], rank: u32) -> io::Result<()> {
    let sent = &messages[messages.partition_point(|it| it.from < rank)..messages.partition_point(|it| it.from <= rank)];
    if sent.is_empty() {
        return Ok(());
    }
    writeln!(out, "{} userevents\n# eventname numevents max min mean sumsqr", sent.len())?;
    sent.iter().try_for_each(|&Traffic { to, count, bytes, .. }| {
        let mean = bytes as f64 / count.max(1) as f64;
        writeln!(out, r#""Message size sent to node {to}" {count} {mean} {mean} {mean} {}"#, mean * bytes as f64)
    })
}
