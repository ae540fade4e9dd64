//! The `instr` command.

mod commands;
mod destination;
mod interruption;
mod launch;
mod memory;
mod output;
mod reporting;
mod rewriting;
mod select;
mod sources;

use std::process::ExitCode;

use clap::Parser;

/// Measure every function of a program that you cannot recompile
#[derive(Parser)]
#[command(name = "instr", version, max_term_width = 120, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  instr run -- ./app input.dat       rewrite, run and report in one step

  instr rewrite ./app -o app.inst    or step by step: write the measured program,
  mpirun -n 4 ./app.inst input.dat   run it as you ran the original,
  instr report --tree                and see where the time went";

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn arguments_are_consistent_and_every_command_has_examples() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(examples.contains(&format!("instr {}", command.get_name())), "{}", command.get_name());
        }
    }
}
