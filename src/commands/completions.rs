//! `instr completions`

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use crate::output;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to complete in
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(instr completions bash)
  instr completions zsh > ~/.zfunc/_instr
  instr completions fish > ~/.config/fish/completions/instr.fish";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut command = crate::Cli::command().bin_name("instr");
    command.build();
    output::print(|out| args.shell.try_generate(&command, out))?;
    Ok(ExitCode::SUCCESS)
}
