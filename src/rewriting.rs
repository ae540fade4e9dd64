//! The part of rewriting that `rewrite` and `run` share: options, progress and warnings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use instr_report::text::printable;
use instr_report::units;
use instr_rewriter::{LibraryAdvice, Module, Outcome, Progress, Request, Verdict};

use crate::output::{self, quoted};
use crate::select::{self, Select};

#[derive(clap::Args)]
pub struct RewriteArgs {
    /// Also measure the libraries whose file names match this glob (repeatable)
    #[arg(long = "lib", value_name = "GLOB")]
    libraries: Vec<String>,
    /// The program's separate debug file, if it is not in a standard place
    #[arg(long, value_name = "FILE")]
    debug_file: Option<PathBuf>,
    #[command(flatten)]
    select: Select,
}

impl RewriteArgs {
    pub fn rewrite(&self, input: &Path, output: &Path) -> anyhow::Result<Outcome> {
        let request = Request {
            input: input.into(),
            output: output.into(),
            selection: self.select.load()?,
            libraries: self.libraries.clone(),
            debug_file: self.debug_file.clone(),
            // Packagers set it for every tool of a build that must be repeatable elsewhere.
            reproducible: std::env::var_os("SOURCE_DATE_EPOCH").is_some(),
        };
        let bar = output::progress_bar("{elapsed} rewriting {wide_msg}", Duration::from_millis(100))?;
        let show = |progress: Progress| {
            bar.set_length(progress.total_bytes);
            bar.set_position(progress.done_bytes);
            bar.set_message(printable(progress.module).into_owned());
        };
        Ok(instr_rewriter::rewrite(&request, &show)?)
    }
}

/// How many of the module's functions have a verdict of this kind.
pub fn count(module: &Module, kind: fn(Verdict) -> bool) -> usize {
    module.functions.iter().filter(|function| kind(function.verdict)).count()
}

pub fn is_measured(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Measured | Verdict::MeasuredFromDirectCalls)
}

pub fn warn_about(outcome: &Outcome) {
    outcome.warnings.iter().for_each(output::warn);
    select::warn_of_unmatched(&outcome.unmatched_patterns);
    let has = |kind| outcome.modules.iter().any(|module| count(module, kind) > 0);
    if !has(is_measured) && has(|verdict| verdict == Verdict::Filtered) {
        output::warn("the selection leaves no function to measure; `instr list` previews a selection");
    }
    if let Some(advice) = &outcome.library_advice {
        output::warn(library_advice(advice, std::env::args_os().map(quoted).collect()));
    }
}

/// Ends in the user's own `command`, with the options that it lacks.
fn library_advice(advice: &LibraryAdvice, mut command: Vec<String>) -> String {
    const AFTER_SUBCOMMAND: usize = 2;
    let options = advice.libraries.iter().flat_map(|(glob, _)| ["--lib".into(), quoted(glob)]);
    command.splice(AFTER_SUBCOMMAND..AFTER_SUBCOMMAND, options);
    format!(
        "nearly all the code is in libraries: {} there, {} in the program. To measure them too:\n    {}",
        units::bytes(advice.libraries.iter().map(|(_, bytes)| bytes).sum()),
        units::bytes(advice.own_code_bytes),
        command.join(" ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_command_can_be_pasted_into_a_shell() {
        let advice = LibraryAdvice { own_code_bytes: 505, libraries: vec![("liblammps*".into(), 1 << 24)] };
        let text = library_advice(&advice, ["instr", "rewrite", "my lmp", "-o", "out"].map(quoted).into());
        assert_eq!(text.lines().last(), Some("    instr rewrite --lib 'liblammps*' 'my lmp' -o out"));
    }
}
