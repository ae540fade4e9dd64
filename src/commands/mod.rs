//! The subcommands, a file each.

mod analyze;
mod compare;
mod completions;
mod diff;
mod events;
mod export;
mod list;
mod manual;
mod report;
mod rewrite;
mod run;
mod score;

use std::process::ExitCode;

/// Each command's summary is the doc comment of its `Args`.
#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Args),
    Rewrite(rewrite::Args),
    List(list::Args),
    Report(report::Args),
    Analyze(analyze::Args),
    Export(export::Args),
    Diff(diff::Args),
    Score(score::Args),
    Events(events::Args),
    Compare(compare::Args),
    Completions(completions::Args),
    Manual(manual::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(&args),
            Self::Rewrite(args) => rewrite::run(&args),
            Self::List(args) => list::run(&args),
            Self::Report(args) => report::run(&args),
            Self::Analyze(args) => analyze::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Diff(args) => diff::run(&args),
            Self::Score(args) => score::run(&args),
            Self::Events(args) => events::run(&args),
            Self::Compare(args) => compare::run(&args),
            Self::Completions(args) => completions::run(&args),
            Self::Manual(args) => manual::run(&args),
        }
    }
}
