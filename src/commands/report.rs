//! `instr report`

use std::process::ExitCode;

use instr_profile::{Scope, Totals};

use crate::output;
use crate::reporting::{ProfileArg, ViewArgs};

/// Show where the time of a run went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArg,
    #[command(flatten)]
    view: ViewArgs,
    /// Only this MPI rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Only this process
    #[arg(long, value_name = "PID")]
    process: Option<u32>,
    /// Only this thread of each process: its number, counting from 0, or its kernel id
    #[arg(long, value_name = "N")]
    thread: Option<u32>,
}

const EXAMPLES: &str = "\
Examples:
  instr report                           the newest run in this folder
  instr report --tree --rank 0           one rank's call tree
  instr report --sort calls --top 10     the ten most called functions
  instr report runs/ --format json       everything, for a script";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let profile = args.profile.read()?;
    let totals = Totals::within(&profile, Scope { pid: args.process, rank: args.rank, thread: args.thread })?;
    output::print(|out| args.view.write(out, &totals, output::width()))?;
    Ok(ExitCode::SUCCESS)
}
