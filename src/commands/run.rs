//! `instr run`

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context;
use instr_profile::{Profile, Totals};
use instr_report::units;
use instr_rewriter::{Outcome, Verdict};

use crate::destination::is_standard_output;
use crate::launch::{Launcher, Mirror, Run, Signals, ending, find_program};
use crate::output::{self, quoted};
use crate::reporting::ViewArgs;
use crate::rewriting::{self, RewriteArgs};

/// Rewrite, run and report in one step
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program, by path or by its name in PATH, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["BINARY", "ARGS"], num_args = 1..)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Start the program with this command, such as 'mpirun -n 4'
    #[arg(long, value_name = "CMD", value_parser = Launcher::parse)]
    launcher: Option<Launcher>,
    /// Also count these events, such as cpu or PAPI_TOT_INS,page-faults; `instr events` lists them
    #[arg(long, value_name = "LIST")]
    events: Vec<String>,
    /// Write the report here, apart from the program's own output
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Keep the measured copy in this folder while it runs; every host must see it
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<PathBuf>,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    rewrite: RewriteArgs,
}

const EXAMPLES: &str = "\
Examples:
  instr run -- ./app input.dat
  instr run --tree --lib 'libsqlite3*' -- sqlite3 test.db 'select count(*) from t'
  instr run --launcher 'mpirun -n 4' --lib 'liblammps*' -- lmp -in in.melt
  instr run --events cpu,PAPI_L1_DCM -- ./app
  instr run --format json --report times.json -- ./app

The profile is kept, in INSTR_OUT or the current folder. The exit status is the program's.";

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (name, arguments) = args.command.split_first().context("name the program to run")?;
    let original = find_program(name)?;
    let run = Run::from_environment()?;
    let mut settings = run.environment();
    settings.extend((!args.events.is_empty()).then(|| ("INSTR_EVENTS".into(), args.events.join(",").into())));
    let launcher = args.launcher.as_ref().map(|launcher| launcher.command(&settings)).transpose()?;
    let places = args.work_dir.clone().map_or_else(|| run.places_for_copy(launcher.is_some()), |place| vec![place]);

    let signals = Signals::catch().context("cannot catch signals")?;
    let mirror = Mirror::new(&original, &places)?;
    describe(&args.rewrite.rewrite(&original, &mirror.copy)?);
    if let Some(status) = signals.interruption() {
        return Ok(exit_code(status));
    }
    // Created now, so that a wrong path does not cost a whole run.
    let create = |path: &PathBuf| File::create(path).with_context(|| format!("cannot write {}", path.display()));
    let report_file = args.report.as_ref().filter(|path| !is_standard_output(path)).map(create).transpose()?;

    let has_launcher = launcher.is_some();
    let mut command = launcher.unwrap_or_else(|| Command::new(&mirror.command));
    if has_launcher {
        command.arg(&mirror.command)
    } else {
        command.arg0(name)
    };
    let status = signals.run(command.args(arguments).envs(settings));
    let status = status.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    drop(mirror);
    drop(signals);

    if !status.success() {
        output::warn(format_args!("{} ended with {}", name.display(), ending(status)));
    }
    if let Err(error) = report(args, &run, report_file) {
        output::error(&error);
    }
    Ok(exit_code(status))
}

fn describe(outcome: &Outcome) {
    let count = |kind| outcome.modules.iter().map(|module| rewriting::count(module, kind)).sum::<usize>();
    let skipped = match count(|verdict| matches!(verdict, Verdict::Skipped(_))) {
        0 => String::new(),
        skipped => format!("; {} skipped (`instr list` says why)", units::count(skipped as u64)),
    };
    let (measured, all) =
        (units::count(count(rewriting::is_measured) as u64), units::counted(count(|_| true), "function"));
    output::note(format_args!("measuring {measured} of {all}{skipped}"));
    rewriting::warn_about(outcome);
}

fn report(args: &Args, run: &Run, file: Option<File>) -> anyhow::Result<()> {
    let folder = run.folder()?;
    let shown = std::env::current_dir().ok().and_then(|here| folder.strip_prefix(here).ok()).unwrap_or(&folder);
    output::note(format_args!("the profile is kept; `instr report {}` reads it again", quoted(shown)));
    let profile = Profile::read(&folder)?;
    let totals = Totals::of(&profile);
    match file.map(BufWriter::new) {
        Some(mut file) => {
            args.view.write(&mut file, &totals, None).and_then(|()| file.flush()).context("cannot write the report")
        }
        None => output::print(|out| args.view.write(out, &totals, output::width())),
    }
}

/// As a shell reports it: the program's status, or 128 plus the signal that ended it.
fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
