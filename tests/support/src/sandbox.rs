//! A scratch folder, and the steps that users take in one.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;

use crate::{Arch, Listed, Module, Report, Run, cross};

const ON_A_MACHINE: Duration = Duration::from_secs(600);

/// The path of a file or folder under `fixtures/`.
pub fn fixture(name: impl AsRef<Path>) -> PathBuf {
    repository().join("fixtures").join(name)
}

/// The top of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in tests/support")
}

/// An empty folder in which commands start. It is removed afterwards, unless `KEEP_SANDBOX` is set.
pub struct Sandbox {
    folder: TempDir,
    instr: PathBuf,
    /// What [`Self::compile`] builds for and [`Self::program`] runs.
    pub arch: Arch,
    /// Programs run on a whole emulated machine, which starts afresh for each command.
    pub is_machine: bool,
}

impl Sandbox {
    /// Makes a sandbox in which to try the `instr` executable at this absolute path.
    pub fn new(instr: impl Into<PathBuf>, arch: Arch) -> Self {
        let mut folder = TempDir::with_prefix("sandbox-").expect("a temporary folder");
        if std::env::var_os("KEEP_SANDBOX").is_some() {
            folder.disable_cleanup(true);
            eprintln!("keeping {}", folder.path().display());
        }
        Self { folder, instr: instr.into(), arch, is_machine: false }
    }

    /// A new sandbox in which to try the same `instr` on another architecture's programs.
    pub fn for_arch(&self, arch: Arch) -> Self {
        Self::new(&self.instr, arch)
    }

    /// The absolute path of `name`.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The contents of a file.
    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Writes a file that will not be executed.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
    }

    /// Writes an executable file.
    pub fn write_executable(&self, name: &str, contents: impl AsRef<[u8]>) {
        let draft = format!("{name}.draft");
        self.write(&draft, contents);
        // Written by another process: a fork on another thread could inherit our descriptor ("Text file busy").
        self.tool("install").args([&draft, name]).succeeds();
        fs::remove_file(self.path(draft)).expect("the draft is removable");
    }

    /// Makes a folder and its parents.
    pub fn make_folder(&self, name: &str) {
        fs::create_dir_all(self.path(name)).unwrap_or_else(|error| panic!("cannot make {name}: {error}"));
    }

    /// The sorted names of what `folder` holds.
    #[track_caller]
    pub fn entries(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let folder = self.path(folder);
        let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("cannot list {folder:?}: {error}"));
        let mut names: Vec<_> =
            entries.map(|entry| entry.expect("a readable entry").file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    /// The sorted names of the run folders in `folder`.
    #[track_caller]
    pub fn runs(&self, folder: &str) -> Vec<String> {
        self.entries(folder).into_iter().filter(|name| name.starts_with("instr-")).collect()
    }

    /// A command that runs on the host: a name to look up in `PATH`, or an absolute path.
    pub fn tool(&self, name: impl AsRef<OsStr>) -> Run {
        Run::new(name, self.folder.path())
    }

    /// A script in `tests/readers/`, which reads an export with another project's library.
    pub fn reader(&self, script: &str) -> Run {
        let script = repository().join("tests/readers").join(script);
        self.tool(repository().join("scripts/with-tools")).arg("python3").arg(script)
    }

    /// An `instr` command.
    pub fn instr(&self, arguments: &[&str]) -> Run {
        self.tool(&self.instr).args(arguments)
    }

    /// `instr`, started by a host command such as `["time"]`.
    pub fn launched_instr(&self, launcher: &[&str]) -> Run {
        self.tool(launcher[0]).args(&launcher[1..]).arg(&self.instr)
    }

    /// A command that runs a program built for [`Self::arch`].
    pub fn program(&self, name: &str) -> Run {
        self.launched(&[], name)
    }

    /// Like [`Self::program`], but started by a command such as `["taskset", "-c", "0"]`. That is the host's, or else
    /// the machine's, and `scripts/fetch-arm64` must then have it.
    pub fn launched(&self, launcher: &[&str], name: &str) -> Run {
        let (emulator, launcher) = (self.emulator(), Vec::from_iter(launcher.iter().map(|&word| word.to_owned())));
        let mut words = if self.is_machine { [emulator, launcher] } else { [launcher, emulator] }.concat().into_iter();
        match words.next() {
            Some(first) if self.is_machine => {
                self.tool(first).args(words).arg(self.path(name)).time_limit(ON_A_MACHINE)
            }
            Some(first) => self.tool(first).args(words).arg(self.path(name)),
            None => self.tool(self.path(name)),
        }
    }

    /// How often a test is to repeat something: less often under emulation.
    pub fn affordable(&self, times: u64) -> u64 {
        if self.arch == Arch::HOST { times } else { times / 10 }
    }

    /// The words with which the host starts one of the sandbox's programs.
    pub fn emulator(&self) -> Vec<String> {
        if self.is_machine { cross::machine() } else { self.arch.launcher() }
    }

    /// An `instr` command that starts programs, such as `run`, with the emulator after any other launcher.
    pub fn instr_launching(&self, command: &str, launcher: &str) -> Run {
        let launcher = [launcher, &self.emulator().join(" ")].join(" ");
        let option = Some(launcher.trim()).filter(|it| !it.is_empty()).into_iter().flat_map(|it| ["--launcher", it]);
        self.instr(&[command]).args(option)
    }

    /// Builds a C, C++ or Fortran file under `fixtures/` with GCC. The flags follow the source, so `-l` works.
    #[track_caller]
    pub fn compile(&self, source: impl AsRef<Path>, output: &str, flags: &[&str]) {
        let compiler = match source.as_ref().extension().and_then(OsStr::to_str) {
            Some("cpp") => "g++",
            Some("f90") => "gfortran",
            _ => "gcc",
        };
        self.compile_with(compiler, source, output, flags);
    }

    /// lld and mold link for any target, but a cross GCC finds them only in a folder that it is given.
    fn linker_folder(&self, compiler: &str, flags: &[&str]) -> &'static [&'static str] {
        let chosen = flags.iter().find_map(|flag| flag.strip_prefix("-fuse-ld="));
        let Some(linker @ ("lld" | "mold")) = chosen.filter(|_| compiler.starts_with(&self.arch.triple())) else {
            return &[];
        };
        self.make_folder("linkers");
        self.tool("ln").args(["-sf", &format!("/usr/bin/ld.{linker}"), "linkers"]).succeeds();
        &["-Blinkers"]
    }

    /// Builds a file under `fixtures/` with a compiler of the caller's choice, or its like for [`Self::arch`].
    #[track_caller]
    pub fn compile_with(&self, compiler: &str, source: impl AsRef<Path>, output: &str, flags: &[&str]) {
        let (compiler, last_flags) = self.arch.compiler(compiler);
        let command = self.tool(&compiler).arg(fixture(source)).args(flags).args(self.linker_folder(&compiler, flags));
        command.args(last_flags).args(["-o", output]).succeeds();
    }

    /// Builds a C file under `fixtures/` as a launcher for [`Self::launched`], and gives its path.
    pub fn launcher(&self, source: &str) -> String {
        let compiler = if self.is_machine { self.arch } else { Arch::HOST }.tool("gcc");
        let path = self.path(Path::new(source).file_stem().expect("a file"));
        self.tool(compiler).arg(fixture(source)).arg("-o").arg(&path).succeeds();
        path.to_string_lossy().into_owned()
    }

    /// A launcher under which `perf_event_open` fails, as it does in many containers.
    pub fn perf_denier(&self) -> String {
        self.launcher("accuracy/deny_perf.c")
    }

    /// A command of `instr` that looks for the libraries of one of the sandbox's programs.
    pub fn finding_libraries(&self, command: Run) -> Run {
        self.arch.library_path().into_iter().fold(command, |command, path| command.env("LD_LIBRARY_PATH", path))
    }

    /// Runs `instr rewrite`, which must succeed. Returns the program's summary, then those of its libraries.
    #[track_caller]
    pub fn rewrite(&self, input: &str, output: &str, options: &[&str]) -> Vec<Module> {
        #[derive(Deserialize)]
        struct Summary {
            modules: Vec<Module>,
        }
        let command = self.instr(&["rewrite", input, "-o", output]).args(options);
        self.finding_libraries(command).json::<Summary>().modules
    }

    /// Builds a fixture as `app`, with `-O2 -pthread` and then `flags`, and rewrites all of it as `app.inst`.
    #[track_caller]
    pub fn compile_and_rewrite(&self, source: &str, flags: &[&str]) {
        self.compile(source, "app", &[&["-O2", "-pthread"], flags].concat());
        self.rewrite("app", "app.inst", &[]);
    }

    /// Runs `instr list`, which must succeed.
    #[track_caller]
    pub fn list(&self, binary: &str, options: &[&str]) -> Vec<Listed> {
        #[derive(Deserialize)]
        struct Listing {
            functions: Vec<Listed>,
        }
        self.instr(&["list", binary]).args(options).json::<Listing>().functions
    }

    /// Runs `instr report --tree`, which must succeed, on a run's folder or on the newest run in a folder.
    #[track_caller]
    pub fn report(&self, profile: &str) -> Report {
        self.instr(&["report", profile, "--tree"]).json()
    }
}
