//! `instr compare`: what measuring costs, and whether it changes what the program does.

mod agreement;
mod capture;
mod input;
mod invocation;
mod results;
mod runner;
mod statistics;
mod supervisor;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use self::invocation::Invocation;
use self::results::Results;
use self::runner::{Run, Runner};
use crate::launch::{Launcher, ending};
use crate::output::{self, FormatArg};

/// Time a program against its rewritten copy, and check that both give the same output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program as it was
    original: PathBuf,
    /// The rewritten program
    #[arg(value_name = "OUT")]
    instrumented: PathBuf,
    /// Timed runs of each program, after one run of each to warm up
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The command that starts each run, such as 'mpirun -n 2'
    #[arg(long, value_name = "CMD", value_parser = Launcher::parse)]
    launcher: Option<Launcher>,
    #[command(flatten)]
    format: FormatArg,
    /// Arguments for both programs
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

const EXAMPLES: &str = "\
Examples:
  instr compare ./app app.inst -- input.dat
  instr compare ./app app.inst --runs 30 < input.txt
  instr compare ./app app.inst --launcher 'mpirun -n 2' -- -in melt.in

The exit status is 1 if the rewritten program's output or exit status differs.";

/// Something that each of the two programs has.
#[derive(Default)]
struct Both<T> {
    original: T,
    instrumented: T,
}

impl<T> Both<T> {
    fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Both<U> {
        Both { original: convert(&self.original), instrumented: convert(&self.instrumented) }
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let prepare = |program| Invocation::new(program, args.launcher.as_ref(), &args.arguments);
    let programs = Both { original: prepare(&args.original)?, instrumented: prepare(&args.instrumented)? };
    let mut runner = Runner::new()?;
    let runs = run_interleaved(&mut runner, &programs, args.runs)?;
    // The profiles go now, and Ctrl-C acts at once again while large outputs are compared.
    drop(runner);

    let names = [programs.original.names(), programs.instrumented.names()].concat();
    let results = Results::new(&runs, &agreement::Context::new(names, args.launcher.is_some()))?;
    output::print(|out| results.write(out, args.format.format))?;
    Ok(if results.behaves_the_same() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Each program's runs, the warm-up first.
fn run_interleaved(runner: &mut Runner, programs: &Both<Invocation>, rounds: u32) -> anyhow::Result<Both<Vec<Run>>> {
    // Redrawn seldom, so that drawing takes nothing measurable from the programs.
    let bar = output::progress_bar("{pos}/{len} {elapsed} {wide_msg}", Duration::from_millis(500))?;
    bar.set_length(2 * (u64::from(rounds) + 1));
    let mut runs = Both::<Vec<Run>>::default();
    for round in 0..=rounds {
        let mut turns = [(&programs.original, &mut runs.original), (&programs.instrumented, &mut runs.instrumented)];
        // Taking turns to go first cancels a steady drift, and any advantage of going second.
        turns.rotate_left(round as usize % 2);
        for (program, finished) in turns {
            bar.set_message(format!("{} {program}", if round == 0 { "warming up" } else { "timing" }));
            finished.push(runner.run(program)?);
            bar.inc(1);
        }
        if round == 0 {
            bar.suspend(|| warn_of_surprises(programs, &runs.map(|runs| &runs[0])));
        }
    }
    Ok(runs)
}

/// Speaks up after the warm-up, before a long comparison is wasted on the wrong thing.
fn warn_of_surprises(programs: &Both<Invocation>, warm_up: &Both<&Run>) {
    for (program, run) in [(&programs.original, warm_up.original), (&programs.instrumented, warm_up.instrumented)] {
        if !run.status.success() {
            let last_words = run.stderr.last_lines().or_else(|| run.stdout.last_lines());
            let last_words = last_words.map(|lines| format!("; its last output was:\n{lines}")).unwrap_or_default();
            output::warn(format_args!("{program} ended with {}{last_words}", ending(run.status)));
        }
    }
    let Both { original, instrumented } = programs;
    match (warm_up.original.wrote_profile, warm_up.instrumented.wrote_profile) {
        (true, false) => output::warn(format_args!("only {original} wrote a profile; give the original first")),
        (false, false) => output::warn(format_args!(
            "{instrumented} wrote no profile under INSTR_OUT: it is not rewritten, or its launcher drops that variable"
        )),
        (_, true) => {}
    }
}
