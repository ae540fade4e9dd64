//! The subcommands, a file each.

mod completions;

use std::process::ExitCode;

/// Each command's summary is the doc comment of its `Args`.
#[derive(clap::Subcommand)]
pub enum Command {
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Completions(args) => completions::run(&args),
        }
    }
}
