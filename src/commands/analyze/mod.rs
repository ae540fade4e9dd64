//! `instr analyze`

mod text;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use instr_analysis::{Analysis, Finding, Script};
use instr_profile::Totals;
use instr_report::{csv, json};

use crate::output::{self, Format, FormatArg};
use crate::reporting::read_profile;
use crate::sources::Originals;

/// Say what to change, ranked by the time that it could save
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A run's folder, or a folder of runs to take the newest from
    #[arg(default_value = ".", value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
    /// Also apply the rules in this Rhai script
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// The original of a rewritten file, if it has moved; or a build of it with debug information
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Print the facts that rules see, as JSON, instead of findings
    #[arg(long, conflicts_with = "format")]
    facts: bool,
    #[command(flatten)]
    format: FormatArg,
}

const EXAMPLES: &str = "\
Examples:
  instr analyze                        the newest run in this folder
  instr analyze --rules site.rhai      with rules of your own";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let script = |path: &PathBuf| Ok(Script { name: path.display().to_string(), text: read_text(path)? });
    let scripts = args.rules.iter().map(script).collect::<anyhow::Result<Vec<_>>>()?;
    for path in &args.binary {
        fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let profile = read_profile(&args.profile)?;
    instr_report::caveats(&Totals::of(&profile)).iter().for_each(output::warn);
    let analysis = Analysis::new(&profile, &scripts, Originals::new(&args.binary, &profile.folder))?;
    output::print(|out| match args.format.format {
        _ if args.facts => json::write(out, &analysis.facts),
        Format::Table => text::write(out, &analysis),
        Format::Json => json::write(out, &analysis),
        Format::Csv => write_csv(out, &analysis.findings),
    })?;
    if args.format.format == Format::Csv {
        text::remarks(&analysis).iter().for_each(output::note);
    }
    Ok(ExitCode::SUCCESS)
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn write_csv(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    let rows = findings.iter().map(|it| {
        let [rule, function, evidence, advice, module] =
            [&it.rule, &it.function, &it.evidence, &it.advice, &it.module].map(|text| csv::text(text));
        let location = it.location.as_deref().map(csv::text);
        (rule, function, location, it.saving_ns, evidence, advice, it.proven, module, it.address)
    });
    let header = ["rule", "function", "location", "saving_ns", "evidence", "advice", "proven", "module", "address"];
    csv::write(out, &header, rows)
}
