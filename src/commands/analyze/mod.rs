//! `instr analyze`

mod plot;
mod text;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use instr_analysis::{Analysis, Finding, PowerModel, Request, Script};
use instr_profile::{Profile, Totals};
use instr_report::{csv, json};

use crate::destination;
use crate::output::{self, Format, FormatArg};
use crate::reporting::{read_profile, warn_of_caveats};
use crate::select::read_start;
use crate::sources::Originals;

/// Say what to change, ranked by the time that it could save
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A run's folder, or a folder of runs to take the newest from; several make a scaling study
    #[arg(default_value = ".", value_name = "PROFILE", value_hint = clap::ValueHint::DirPath)]
    profiles: Vec<PathBuf>,
    /// Also apply the rules in this Rhai script
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// The original of a rewritten file, if it has moved; or a build of it with debug information
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Draw the study in this SVG file; - prints it instead of the findings
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Coefficients that turn counters into energy, in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    power_model: Option<PathBuf>,
    /// Write the symbols, hottest first, for lld's --symbol-ordering-file; - prints them instead of the findings
    #[arg(long, value_name = "FILE")]
    symbol_order: Option<PathBuf>,
    /// The program or library whose symbols to order [default: the one with the most time]
    #[arg(long, value_name = "NAME", requires = "symbol_order")]
    module: Option<String>,
    /// Print the facts that rules see, as JSON, instead of findings
    #[arg(long, conflicts_with = "format")]
    facts: bool,
    #[command(flatten)]
    format: FormatArg,
}

const EXAMPLES: &str = "\
Examples:
  instr analyze                                the newest run in this folder
  instr analyze n1/ n2/ n4/ --plot scale.svg   a study of one problem on 1, 2 and 4 ranks
  instr analyze --rules site.rhai              with rules of your own
  instr analyze --symbol-order hot.txt         and a hot-first order for the linker";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let scripts = args.rules.iter().map(|path| read_text(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let power_model = match &args.power_model {
        Some(path) => PowerModel::parse(&read_text(path)?)?,
        None => PowerModel::default(),
    };
    for path in &args.binary {
        fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let profiles = &args.profiles.iter().map(|path| read_profile(path)).collect::<anyhow::Result<Vec<_>>>()?;
    for profile in profiles {
        let label = if profiles.len() > 1 { format!("{}: ", profile.folder.display()) } else { String::new() };
        warn_of_caveats(&label, &Totals::of(profile));
    }
    let sources = Originals::new(&args.binary, profiles);
    let analysis = Analysis::new(Request { profiles, scripts: &scripts, power_model: &power_model, sources })?;
    let profile = &profiles[analysis.profile];
    if profiles.len() > 1 {
        output::note(format_args!("the findings are about {}", profile.folder.display()));
    }
    ensure!(
        args.plot.is_none() || !analysis.studies.is_empty(),
        "--plot needs a study: give runs that differ in their ranks, their threads or a number in INSTR_LABELS"
    );
    if let Some(path) = &args.symbol_order {
        write_symbol_order(path, profile, args.module.as_deref())?;
    }
    if let Some(path) = &args.plot {
        destination::file(path, |out| plot::write(out, &analysis.studies))?;
    }
    if args.symbol_order.iter().chain(&args.plot).any(|path| destination::is_standard_output(path)) {
        return Ok(ExitCode::SUCCESS);
    }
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

/// What the built-in rules find in one run.
pub fn usual_findings(profile: &Profile) -> anyhow::Result<Vec<Finding>> {
    let (profiles, power_model) = (std::slice::from_ref(profile), &PowerModel::default());
    Ok(Analysis::new(Request { profiles, scripts: &[], power_model, sources: Originals::new(&[], profiles) })?.findings)
}

/// A script or a power model.
fn read_text(path: &Path) -> anyhow::Result<Script> {
    const MOST_MEBIBYTES: usize = 1;
    let name = path.display().to_string();
    let bytes = read_start(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= MOST_MEBIBYTES << 20,
        "{name}: rules or a power model may hold at most {MOST_MEBIBYTES} MiB"
    );
    let text = instr_filters::decode_text(&bytes);
    Ok(Script {
        text: text.with_context(|| format!("{name}: this is not a text file; give a Rhai script or a power model"))?,
        name,
    })
}

fn write_symbol_order(path: &Path, profile: &Profile, module: Option<&str>) -> anyhow::Result<()> {
    let (module, symbols) = instr_analysis::hot_first(&Totals::of(profile), module);
    ensure!(
        !symbols.is_empty(),
        "no function of `{module}` that has a symbol ran; `instr report` shows the modules, which must not be stripped"
    );
    destination::file(path, |out| symbols.iter().try_for_each(|symbol| writeln!(out, "{symbol}")))?;
    let file = if destination::is_standard_output(path) { "FILE".into() } else { output::quoted(path) };
    output::note(format_args!(
        "wrote the order; build {module} with -ffunction-sections -fuse-ld=lld -Wl,--symbol-ordering-file={file}"
    ));
    Ok(())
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
