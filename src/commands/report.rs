//! `instr report`

use std::process::ExitCode;

use instr_profile::Totals;

use crate::output;
use crate::reporting::{ProfileArg, ScopeArgs, ViewArgs};

/// Show where the time of a run went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArg,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

const EXAMPLES: &str = "\
Examples:
  instr report                           the newest run in this folder
  instr report --tree --rank 0           one rank's call tree
  instr report --sort calls --top 10     the ten most called functions
  instr report runs/ --format json       everything, for a script";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let profile = args.profile.read()?;
    let totals = Totals::within(&profile, args.scope.scope())?;
    output::print(|out| args.view.write(out, &totals, output::width()))?;
    Ok(ExitCode::SUCCESS)
}
