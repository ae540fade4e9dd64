//! A parallel run: its ranks and threads side by side, its messages and its time steps.

mod csv;
mod overview;
pub(crate) mod records;
mod tables;

use std::io::{self, Write};

use instr_profile::{Process, Thread, Totals};

pub(crate) use self::overview::overview;
use crate::Report;
use crate::text::write_wrapped;

/// A table other than that of functions or paths. The JSON holds them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// Time, network load and memory for each process.
    Ranks,
    /// The same for each thread.
    Threads,
    /// Each function's self time over ranks, and over threads.
    Balance,
    /// The messages between each pair of ranks.
    Messages,
    /// The time of each step on each rank.
    Steps,
}

impl Report<'_> {
    /// Writes a view for people, within `width` columns if there is a limit.
    pub fn write_view_table(&self, view: View, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        self.write_heading(out, width)?;
        let write = match view {
            View::Ranks => tables::ranks,
            View::Threads => tables::threads,
            View::Balance => tables::balance,
            View::Messages => tables::messages,
            View::Steps => tables::steps,
        };
        write(out, self, width)?.iter().try_for_each(|line| write_wrapped(out, line, width))
    }

    /// Writes a view's rows.
    pub fn write_view_csv(&self, view: View, out: &mut dyn Write) -> io::Result<()> {
        let write = match view {
            View::Ranks => csv::ranks,
            View::Threads => csv::threads,
            View::Balance => csv::balance,
            View::Messages => csv::messages,
            View::Steps => csv::steps,
        };
        write(out, self)
    }
}

/// Each thread in scope with its process, and its number there.
fn numbered_threads<'a>(totals: &Totals<'a>) -> impl Iterator<Item = (&'a Process, usize, &'a Thread)> {
    totals.parts.iter().flat_map(|part| {
        let first = part
            .threads
            .first()
            .and_then(|first| part.process.threads.iter().position(|other| std::ptr::eq(other, first)));
        part.threads.iter().zip(first.unwrap_or(0)..).map(|(thread, number)| (part.process, number, thread))
    })
}
