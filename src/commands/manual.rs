//! `instr manual`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

/// Write the man pages, instr(1) and one for each command
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where the pages go; made if need be
    folder: PathBuf,
}

const EXAMPLES: &str = "\
Examples:
  instr manual ~/.local/share/man/man1
  man instr-rewrite";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let command = crate::Cli::command().after_help(format!("{}\n\n{ENVIRONMENT}", crate::EXAMPLES));
    std::fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(command, &args.folder))
        .with_context(|| format!("cannot write the man pages in {}", args.folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

const ENVIRONMENT: &str = "\
Environment of a measured program:
  INSTR_OUT       where each run's folder is made; by default the starting folder
  INSTR_RUN       the run's name; processes that share it share a profile
  INSTR_LABELS    what sets the run apart in a study, such as cells=400
  INSTR_EVENTS    counters, such as PAPI_TOT_INS,page-faults
  INSTR_THROTTLE  off times every call
  INSTR_FILTER    a filter file to apply at start
  INSTR_TRACE     1 records a timeline with messages; deps adds when their buffers are used";
