//! The cells that hold the counts of `INSTR_EVENTS`.
//!
//! Counts are kept for each *counter*. An *event*, which the user names, is a weighted sum of counters.

use alloc::vec::Vec;
use core::fmt;

use super::process::Link;

shared! {
    /// What one counter, the key's number, counted for the owner.
    ///
    /// A node's cell has what was counted while it was the innermost timed call, and a thread's the sum of those.
    /// A function's has only a count: the thread's at the end of each outermost timed call, less that at its start.
    /// A cell that would hold zeros may be absent, but a thread that lacks one did not count.
    pub struct Count {
        /// The cell's identity.
        pub link: Link,
        /// In a thread's cell: 0, the error that kept it from opening the counter, or [`Count::INTERRUPTED`].
        /// In a node's: 0 or [`Count::DIVIDED`].
        pub error: u32,
        /// Occurrences, net of the probes' own.
        pub count: i64,
        /// The part of those from before any call went untimed.
        pub settled: i64,
        /// What the timed calls of a throttled function counted, each times the calls then left untimed.
        pub represented: i64,
        /// Nanoseconds for which a hardware event had a counter.
        pub running: i64,
        /// Nanoseconds for which it had to wait for one.
        pub waiting: i64,
    }
}

impl Count {
    /// The program closed the counter's descriptor, and what it had counted since the probe before was lost.
    pub const INTERRUPTED: u32 = u32::MAX;
    /// It has an estimated share of what was counted across an edge of `INSTR_WINDOW`.
    pub const DIVIDED: u32 = 1;
}

/// A line of the text that follows a [`Kind::Events`](super::process::Kind::Events) cell. No field holds a tab.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventLine<'a> {
    /// As the user spelled it.
    pub name: &'a str,
    /// Its values are nanoseconds.
    pub is_time: bool,
    /// A timed call has as many as an untimed one.
    pub is_repeatable: bool,
    /// How it departs from its preset's definition, or nothing.
    pub note: &'a str,
    /// Why it has no terms, or nothing.
    pub refusal: &'a str,
    /// The weight and number of each counter in its sum.
    pub terms: Vec<(i64, usize)>,
}

impl fmt::Display for EventLine<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\t{}\t{}\t{}\t{}", self.name, self.is_time, self.is_repeatable, self.note, self.refusal)?;
        self.terms.iter().try_for_each(|(weight, counter)| write!(out, "\t{weight}*{counter}"))?;
        writeln!(out)
    }
}

#[cfg(not(image))]
impl<'a> EventLine<'a> {
    /// The reverse of `Display`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let term = |text: &str| {
            let (weight, counter) = text.split_once('*')?;
            Some((weight.parse().ok()?, counter.parse().ok()?))
        };
        let mut fields = line.split('\t');
        Some(Self {
            name: fields.next()?,
            is_time: fields.next()?.parse().ok()?,
            is_repeatable: fields.next()?.parse().ok()?,
            note: fields.next()?,
            refusal: fields.next()?,
            terms: fields.map(term).collect::<Option<_>>()?,
        })
    }
}
