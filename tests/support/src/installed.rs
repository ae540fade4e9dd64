//! A workload's program, copied and rewritten in a sandbox, and single runs of it.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use crate::{Module, Outcome, Report, Run, Sandbox, Size, Workload, repository};

/// Allows for callgrind, and for sharing a core.
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Which of the two programs to run.
#[derive(Clone, Copy)]
pub enum Variant {
    /// A plain copy.
    Original,
    /// Rewritten, at first with no filter.
    Measured,
}

impl Variant {
    /// The original, then the measured one.
    pub const BOTH: [Self; 2] = [Self::Original, Self::Measured];
}

/// A workload that is ready to run.
pub struct Installed<'a> {
    /// Where it is installed.
    pub sandbox: &'a Sandbox,
    /// What it runs.
    pub workload: &'a Workload,
    /// What `instr rewrite` said of the program, then of its libraries.
    pub modules: Vec<Module>,
    program_name: &'a str,
    jobs: Cell<u32>,
}

impl<'a> Installed<'a> {
    /// Copies the workload's program into the sandbox, and rewrites it and its libraries.
    pub fn new(sandbox: &'a Sandbox, workload: &'a Workload) -> Self {
        let (program_name, source) = match workload.program.rsplit_once('/') {
            Some((_, name)) => (name, sandbox.arch.installed(workload.program)),
            None => {
                let query = format!("-print-prog-name={}", workload.program);
                (workload.program, sandbox.tool("gcc").arg(query).succeeds().stdout.trim().to_owned())
            }
        };
        let mut installed = Self { sandbox, workload, modules: Vec::new(), program_name, jobs: Cell::new(0) };
        sandbox.tool("install").args(["-D", &source, &installed.program(Variant::Original)]).succeeds();
        sandbox.make_folder("measured");
        installed.modules = installed.rewrite(&[]);
        installed
    }

    /// Replaces the measured variant by one rewritten with these options.
    pub fn rewrite(&self, options: &[&str]) -> Vec<Module> {
        let libraries = self.workload.libraries.into_iter().flat_map(|pattern| ["--lib", pattern]);
        let options: Vec<_> = libraries.chain(options.iter().copied()).collect();
        self.sandbox.rewrite(&self.program(Variant::Original), &self.program(Variant::Measured), &options)
    }

    /// A variant's path in the sandbox. The two are equally long, so a program that parses its own does the same work.
    pub fn program(&self, variant: Variant) -> String {
        match variant {
            Variant::Original => format!("original/{}", self.program_name),
            Variant::Measured => format!("measured/{}", self.program_name),
        }
    }

    /// The share of all functions, in the program and its libraries, that are measured.
    pub fn measured_share(&self) -> f64 {
        let sum = |count: fn(&Module) -> usize| self.modules.iter().map(count).sum::<usize>() as f64;
        sum(|module| module.measured) / sum(|module| module.functions)
    }

    /// Runs the measured variant once at full size, with nothing beside it, and gives the finished job.
    pub fn profiled(&self, launcher: &[&str]) -> Job<'_> {
        let job = self.job(Variant::Measured, Size::Full);
        job.command(launcher).succeeds();
        job
    }

    /// Makes a fresh folder of inputs for one run.
    pub fn job(&self, variant: Variant, size: Size) -> Job<'_> {
        let folder = format!("job-{:03}", self.jobs.replace(self.jobs.get() + 1));
        let job = Job { installed: self, variant, size, folder };
        self.sandbox.tool("cp").arg("-r").arg(repository().join("bench/workloads")).arg(&job.folder).succeeds();
        if let Some(preparation) = self.workload.preparation {
            self.sandbox.tool("sh").arg("-c").arg(job.sized(preparation)).folder(&job.folder).succeeds();
        }
        job
    }
}

/// One run of a workload, in a folder of its own.
pub struct Job<'a> {
    installed: &'a Installed<'a>,
    variant: Variant,
    size: Size,
    /// Where it runs, and where its profile goes.
    pub folder: String,
}

impl Job<'_> {
    /// The command, started by `launcher` unless that is empty.
    pub fn command(&self, launcher: &[&str]) -> Run {
        let Installed { sandbox, workload, .. } = self.installed;
        let arguments = workload.arguments.iter().flat_map(|&argument| match argument {
            "{size}" => self.sized(argument).split(' ').map(str::to_owned).collect(),
            _ => vec![self.sized(argument)],
        });
        let run = sandbox.launched(launcher, &self.installed.program(self.variant)).args(arguments);
        run.envs(workload.environment).folder(&self.folder).time_limit(TIME_LIMIT)
    }

    /// What the finished run computed, without its timings.
    pub fn results(&self, outcome: &Outcome) -> Vec<String> {
        let workload = self.installed.workload;
        let text = workload.results_file.map_or_else(|| outcome.stdout.clone(), |name| self.read(name));
        let results: Vec<_> = text.lines().filter(|line| (workload.is_result)(line)).map(str::to_owned).collect();
        assert!(!results.is_empty(), "no results: {outcome}");
        results
    }

    /// A text file that the run wrote.
    pub fn read(&self, name: &str) -> String {
        let path = Path::new(&self.folder).join(name);
        String::from_utf8_lossy(&self.installed.sandbox.read(&path.to_string_lossy())).into_owned()
    }

    /// The run's flat profile. The call tree of a large program would come to gigabytes of JSON.
    pub fn report(&self) -> Report {
        self.installed.sandbox.instr(&["report", &self.folder]).json()
    }

    fn sized(&self, text: &str) -> String {
        text.replace("{size}", self.installed.workload.sizes[self.size as usize])
    }
}
