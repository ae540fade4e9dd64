//! Sums up the runs and prints the verdicts.

use std::io::{self, Write};
use std::process::ExitStatus;

use anyhow::Context as _;
use instr_report::table::{Column, Table};
use instr_report::text::printable;
use instr_report::{csv, json, units};
use serde::Serialize;

use super::Both;
use super::agreement::{self, Agreement, Context, Difference};
use super::capture::Output;
use super::runner::Run;
use super::statistics::Comparison;
use super::supervisor::Usage;
use crate::launch::ending;
use crate::output::{self, Format};

pub struct Results {
    runs: usize,
    wall_s: Comparison,
    cpu_s: Comparison,
    peak_memory_bytes: Comparison,
    stdout: Agreement,
    stderr: Agreement,
    original_status: ExitStatus,
    /// An ending of the rewritten program that no run of the original had.
    new_status: Option<ExitStatus>,
}

impl Results {
    /// Takes each program's runs. The first, the warm-up, counts for behaviour and not for time.
    pub fn new(runs: &Both<Vec<Run>>, context: &Context) -> anyhow::Result<Self> {
        let compare = |measure: fn(Usage) -> f64| {
            // A very short run can be charged no CPU time at all, and zero has no logarithm.
            let positive = |run: &Run| measure(run.usage).max(1e-6);
            let pairs = runs.original.iter().map(positive).zip(runs.instrumented.iter().map(positive));
            Comparison::new(&pairs.skip(1).collect::<Vec<_>>())
        };
        let judge = |stream: fn(&Run) -> &Output| {
            agreement::judge(&runs.map(|runs| runs.iter().map(stream).collect()), Output::text, context)
                .context("cannot read back the programs' output")
        };
        let is_new = |status: &ExitStatus| runs.original.iter().all(|run| ending(run.status) != ending(*status));
        Ok(Self {
            runs: runs.original.len() - 1,
            wall_s: compare(|usage| usage.wall.as_secs_f64()),
            cpu_s: compare(|usage| usage.cpu.as_secs_f64()),
            peak_memory_bytes: compare(|usage| usage.peak_memory_bytes as f64),
            stdout: judge(|run| &run.stdout)?,
            stderr: judge(|run| &run.stderr)?,
            original_status: runs.original[0].status,
            new_status: runs.instrumented.iter().map(|run| run.status).find(is_new),
        })
    }

    pub fn behaves_the_same(&self) -> bool {
        self.new_status.is_none() && !matches!(self.worse_stream(), Agreement::Changed(_))
    }

    fn worse_stream(&self) -> &Agreement {
        (&self.stdout).max(&self.stderr)
    }

    pub fn write(&self, out: &mut dyn Write, format: Format) -> io::Result<()> {
        if format != Format::Table && !self.behaves_the_same() {
            output::warn(format_args!("the rewritten program behaves differently\n{}", self.behaviour()));
        }
        match format {
            Format::Table => self.write_table(out),
            Format::Json => json::write(out, &self.record()),
            Format::Csv => csv::write_one(out, &self.record()),
        }
    }

    fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let titles = ["original", "instrumented", "ratio", "95% interval"];
        let [original, instrumented, ratio, interval] = titles.map(Column::number);
        let mut table = Table::new([Column::text(""), original, instrumented, ratio, interval]);
        let time: fn(f64) -> String = |seconds| units::duration((seconds * 1e9) as u64);
        let size: fn(f64) -> String = |bytes| units::bytes(bytes.round() as u64);
        let rows = [
            ("wall time", self.wall_s, time),
            ("CPU time", self.cpu_s, time),
            ("peak memory", self.peak_memory_bytes, size),
        ];
        for (title, row, spell) in rows {
            let interval = row.interval.map_or_else(|| "-".into(), |(low, high)| format!("{low:.3} to {high:.3}"));
            table.push([
                title.into(),
                spell(row.original),
                spell(row.instrumented),
                format!("{:.3}", row.ratio()),
                interval,
            ]);
        }
        table.write(out, output::width())?;
        writeln!(out, "\n{}\n{}", self.cost(), self.behaviour())
    }

    fn cost(&self) -> String {
        let Some((low, high)) = self.wall_s.interval else {
            return "One run cannot tell a difference from noise; use --runs 2 or more.".into();
        };
        let (runs, ratio) = (self.runs, self.wall_s.ratio());
        let (low, high) = (slowdown(low), slowdown(high));
        if self.wall_s.is_within_noise() {
            format!(
                "The difference is within noise: between {low} and {high} over {runs} runs each. \
                 More --runs narrow that."
            )
        } else {
            format!("The rewritten program is {} (between {low} and {high}, over {runs} runs each).", slowdown(ratio))
        }
    }

    fn behaviour(&self) -> String {
        let mut lines = vec![describe("Standard output", &self.stdout)];
        lines.extend((self.stderr != Agreement::Identical).then(|| describe("Standard error", &self.stderr)));
        let original = ending(self.original_status);
        lines.push(match self.new_status.map(ending) {
            None => format!("Both ended with {original}."),
            Some(new) => {
                format!("Exit status CHANGED: the original ended with {original}, the rewritten program with {new}.")
            }
        });
        lines.join("\n")
    }

    fn record(&self) -> Record {
        Record {
            original_s: self.wall_s.original,
            instrumented_s: self.wall_s.instrumented,
            ratio: self.wall_s.ratio(),
            ratio_low: self.wall_s.interval.map(|(low, _)| low),
            ratio_high: self.wall_s.interval.map(|(_, high)| high),
            within_noise: self.wall_s.is_within_noise(),
            runs: self.runs,
            original_cpu_s: self.cpu_s.original,
            instrumented_cpu_s: self.cpu_s.instrumented,
            original_peak_bytes: self.peak_memory_bytes.original.round() as u64,
            instrumented_peak_bytes: self.peak_memory_bytes.instrumented.round() as u64,
            same_output: self.behaves_the_same(),
            same_status: self.new_status.is_none(),
            output: match self.worse_stream() {
                Agreement::Identical | Agreement::OwnName => "same",
                Agreement::Varies | Agreement::Timing(_) | Agreement::Reordered => "varies",
                Agreement::Changed(_) => "changed",
            },
        }
    }
}

#[derive(Serialize)]
struct Record {
    original_s: f64,
    instrumented_s: f64,
    ratio: f64,
    ratio_low: Option<f64>,
    ratio_high: Option<f64>,
    within_noise: bool,
    runs: usize,
    original_cpu_s: f64,
    instrumented_cpu_s: f64,
    original_peak_bytes: u64,
    instrumented_peak_bytes: u64,
    same_output: bool,
    same_status: bool,
    output: &'static str,
}

fn slowdown(ratio: f64) -> String {
    format!("{} {}", units::percent((ratio - 1.0).abs()), if ratio < 1.0 { "faster" } else { "slower" })
}

fn describe(stream: &str, agreement: &Agreement) -> String {
    match agreement {
        Agreement::Identical => format!("{stream} is identical."),
        Agreement::OwnName => format!("{stream} is the same, apart from the program's own name."),
        Agreement::Varies => {
            format!("{stream} varies between runs of the original too; what is steady there is unchanged.")
        }
        Agreement::Timing(line) => {
            format!("{stream} differs only in what looks like timings, as in: {}", excerpt(line, 0))
        }
        Agreement::Reordered => format!("{stream} has the same lines, in an order that varies."),
        Agreement::Changed(Difference { original, instrumented }) => {
            let pair = original.as_ref().zip(instrumented.as_ref());
            let common =
                pair.map_or(0, |(ours, theirs)| ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count());
            let show = |line: &Option<String>| {
                line.as_ref().map_or_else(|| "(no such line)".into(), |line| excerpt(line, common))
            };
            format!("{stream} CHANGED:\n  original:     {}\n  instrumented: {}", show(original), show(instrumented))
        }
    }
}

/// As much of `line` as fits a screen, around the character at `focus`.
fn excerpt(line: &str, focus: usize) -> String {
    const WIDTH: usize = 100;
    let start = if focus < WIDTH { 0 } else { focus - WIDTH / 2 };
    let shown: String = line.chars().skip(start).take(WIDTH).collect();
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(start > 0), printable(&shown), dots(line.chars().nth(start + WIDTH).is_some()))
}
