//! `instr export`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::error::ErrorKind;
use instr_profile::Totals;
use instr_report::export::{Measure, callgrind, cube, folded, html, otf2, perfetto, tau};

use crate::reporting::{ProfileArg, ScopeArgs, warn_of_caveats};
use crate::{destination, output};

/// Write a run as a web page, or for another tool's viewer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArg,
    /// The format
    #[arg(long, value_enum, value_name = "FORMAT")]
    to: Target,
    /// The file or folder to write; - is standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Weigh folded stacks by this counter instead of time
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// One web page that opens offline
    Html,
    /// A .cubex file, for Cube, Scalasca and Extra-P
    Cube,
    /// A folder, for ParaProf and PerfExplorer
    Tau,
    /// A folder with a traced run's timeline, for Vampir
    Otf2,
    /// A file with a traced run's timeline, for Perfetto
    Perfetto,
    /// A file for KCachegrind
    Callgrind,
    /// Folded stacks, for flame graph tools and speedscope
    Folded,
}

const EXAMPLES: &str = "\
Examples:
  instr export --to html -o app.html              the newest run in this folder, as a web page
  instr export runs/ --to cube -o app.cubex       the newest run in runs/, for Cube
  instr export --to folded --rank 0 -o -          one rank's stacks, for a pipe";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if args.metric.is_some() && args.to != Target::Folded {
        let complaint = "--metric is for --to folded; html, cube, tau and callgrind hold every counter\n";
        clap::Error::raw(ErrorKind::ArgumentConflict, complaint).print()?;
        return Ok(ExitCode::from(2));
    }
    crate::interruption::remove_drafts_on_signal(&args.output)?;
    let profile = args.profile.read()?;
    let totals = &Totals::within(&profile, args.scope.scope())?;
    warn_of_caveats("", totals);
    let path = &args.output;
    match args.to {
        Target::Html => {
            let findings = super::analyze::usual_findings(&profile)?;
            destination::file(path, |out| html::write(out, totals, &findings))
        }
        Target::Cube | Target::Perfetto if destination::is_standard_output(path) && io::stdout().is_terminal() => {
            bail!("this format is binary, and would garble the terminal; give -o a file's name")
        }
        Target::Cube => destination::file(path, |out| cube::write(out, totals)),
        Target::Tau => destination::folder(path, |folder| tau::write(folder, totals)),
        Target::Otf2 | Target::Perfetto if profile.timelines.is_empty() => {
            bail!("this format needs a trace, and the run has none; run the program again with INSTR_TRACE=1")
        }
        Target::Otf2 => destination::folder(path, |folder| otf2::write(folder, totals)),
        Target::Perfetto => destination::file(path, |out| perfetto::write(out, totals)),
        Target::Callgrind => destination::file(path, |out| callgrind::write(out, totals)),
        Target::Folded => {
            let measure = args.metric.as_deref().map_or(Ok(Measure::TIME), |name| measure_named(totals, name))?;
            destination::file(path, |out| folded::write(out, totals, measure))
        }
    }?;
    if !destination::is_standard_output(path) {
        output::note(format_args!("wrote {}", path.display()));
    }
    Ok(ExitCode::SUCCESS)
}

fn measure_named<'a>(totals: &Totals<'a>, name: &str) -> anyhow::Result<Measure<'a>> {
    let measures = Measure::all(totals);
    measures.iter().copied().find(|measure| measure.name.eq_ignore_ascii_case(name)).with_context(|| {
        let names: Vec<_> = measures.iter().map(|measure| measure.name).collect();
        format!("this run did not count {name}; it has {}. INSTR_EVENTS adds counters to a run", names.join(", "))
    })
}
