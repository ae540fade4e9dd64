//! The options that choose which functions are measured.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{ArgMatches, Command, FromArgMatches};
use instr_filters::Filter;
use instr_rewriter::Selection;

use crate::output;

#[derive(clap::Args)]
struct Flags {
    /// A Score-P, TAU or plain filter file
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    filter: Vec<PathBuf>,
    /// Measure functions that match this glob; as the first rule, measure nothing else
    #[arg(long, value_name = "PATTERN", help_heading = HEADING)]
    include: Vec<String>,
    /// Do not measure functions that match this glob
    #[arg(long, value_name = "PATTERN", help_heading = HEADING)]
    exclude: Vec<String>,
    /// Do not measure functions smaller than this
    #[arg(long, value_name = "BYTES", help_heading = HEADING)]
    min_size: Option<u64>,
}

const HEADING: &str = "Choosing functions (repeatable; the last match wins)";

#[derive(Debug, PartialEq)]
enum Rule {
    File(PathBuf),
    Include(String),
    Exclude(String),
}

/// [`Flags`] in command-line order, which a derived parser forgets across options.
pub struct Select {
    rules: Vec<Rule>,
    min_size: Option<u64>,
}

impl Select {
    /// Reads the filter files, and warns of anything odd in them.
    pub fn load(&self) -> anyhow::Result<Selection> {
        let mut filter = Filter::default();
        for rule in &self.rules {
            match rule {
                Rule::Include(pattern) => filter.include(pattern),
                Rule::Exclude(pattern) => filter.exclude(pattern),
                Rule::File(path) => {
                    let name = path.display().to_string();
                    let contents = read_start(path).with_context(|| format!("cannot read the filter file {name}"))?;
                    filter.add_file(&name, &contents)?;
                }
            }
        }
        output::warn_of_each(filter.notes(), "notes on the filter");
        Ok(Selection { filter, min_size: self.min_size.unwrap_or(0) })
    }
}

/// Reads more than any file of patterns or rules may hold, but not for ever from a device that was named by mistake.
pub fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    File::open(path)?.take(1 << 25).read_to_end(&mut contents)?;
    Ok(contents)
}

pub fn warn_of_unmatched(patterns: &[String]) {
    let warnings: Vec<_> = patterns.iter().map(|pattern| format!("{pattern} matches no function")).collect();
    output::warn_of_each(&warnings, "patterns that match no function");
}

impl FromArgMatches for Select {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = Flags::from_arg_matches(matches)?;
        let positions = |option| matches.indices_of(option).into_iter().flatten();
        let mut rules: Vec<_> = (positions("filter").zip(flags.filter.into_iter().map(Rule::File)))
            .chain(positions("include").zip(flags.include.into_iter().map(Rule::Include)))
            .chain(positions("exclude").zip(flags.exclude.into_iter().map(Rule::Exclude)))
            .collect();
        rules.sort_by_key(|&(position, _)| position);
        Ok(Self { rules: rules.into_iter().map(|(_, rule)| rule).collect(), min_size: flags.min_size })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for Select {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn rules_keep_their_command_line_order() {
        let words = ["instr", "--exclude", "a", "--filter", "f", "--include=b", "--exclude", "c"];
        let matches = Select::augment_args(Command::new("instr")).get_matches_from(words);
        let expected =
            [Rule::Exclude("a".into()), Rule::File("f".into()), Rule::Include("b".into()), Rule::Exclude("c".into())];
        assert_eq!(Select::from_arg_matches(&matches).unwrap().rules, expected);
    }
}
