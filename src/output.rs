//! Where words go: results to standard output, everything else to standard error.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use instr_report::text::printable;

/// The `--format` option of every command that prints results.
#[derive(clap::Args)]
pub struct FormatArg {
    /// How to print the results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

/// Writes results to standard output. A reader that has seen enough (`| head`) is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// The columns that results must fit, or `None` when they go to a pipe or a file.
pub fn width() -> Option<usize> {
    let stdout = io::stdout();
    let (columns, _) = stdout.is_terminal().then(|| terminal_size::terminal_size_of(&stdout))??;
    Some(columns.0.into())
}

/// A bar, then the template `details`. It draws only when standard error is a terminal, and clears itself when dropped.
pub fn progress_bar(details: &str, redraw_after: Duration) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{{spinner}} [{{bar:24}}] {details}"))?;
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(redraw_after);
    }
    Ok(bar)
}

pub fn note(message: impl Display) {
    tell("", message);
}

pub fn warn(message: impl Display) {
    tell("warning: ", message);
}

/// On a terminal, a flood of warnings is cut short so that it does not bury the results.
pub fn warn_of_each(warnings: &[String], what: &str) {
    let most = if io::stderr().is_terminal() { 10 } else { usize::MAX };
    warnings.iter().take(most).for_each(warn);
    if warnings.len() > most {
        warn(format_args!("{} more {what}; add 2>FILE to get them all", warnings.len() - most));
    }
}

/// `word` as a shell must be given it.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    // Only a NUL cannot be quoted, and no path or argument holds one.
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}

pub fn error(error: &anyhow::Error) {
    tell("error: ", format_args!("{error:#}"));
}

fn tell(label: &str, message: impl Display) {
    let lines: Vec<_> = message.to_string().split('\n').map(|line| printable(line).into_owned()).collect();
    // One write, so that other processes' output cannot split it. If that fails there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("instr: {label}{}\n", lines.join("\n")).as_bytes());
}
