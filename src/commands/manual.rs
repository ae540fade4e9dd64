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
  INSTR_OUT        where each run's folder is made; by default the starting folder
  INSTR_RUN        the run's name; processes that share it share a profile
  INSTR_LABELS     what sets the run apart in a study, such as cells=400
  INSTR_EVENTS     counters, such as PAPI_TOT_INS,page-faults
  INSTR_THROTTLE   off times every call
  INSTR_FILTER     a filter file to apply at start
  INSTR_MEMORY     1 or off: the bytes allocated and freed; on by default in a parallel program
  INSTR_IO         1 or off: the bytes read and written; on by default
  INSTR_TRACE      1 records a timeline with messages; deps adds when their buffers are used
  INSTR_TRACE_MB   the most mebibytes of trace for each process; 16 by default
  INSTR_STEP       a pattern: keeps the time of each call of that function
  INSTR_UNDER      a pattern: keeps only what runs under those functions
  INSTR_WINDOW     keeps only these seconds of each process, such as 2-3.5
  INSTR_SNAPSHOTS  on or off: records in memory and copies that to the file; on by default over a network
  INSTR_POWERCAP   the folder of the energy counters, in place of /sys/class/powercap";
