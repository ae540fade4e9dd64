//! Stands in for the host's compilers and installed programs when a sandbox is for aarch64.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::{Arch, repository};

const LIBRARIES: &str = "usr/lib/aarch64-linux-gnu";

/// Has the emulator translate one instruction at a time. The first name is that up to QEMU 8.0.
pub const EACH_INSTRUCTION: &[(&str, &str)] = &[("QEMU_SINGLESTEP", "1"), ("QEMU_ONE_INSN_PER_TB", "1")];

/// The path that `scripts/fetch-arm64` gives.
fn fetch(what: &str) -> PathBuf {
    let script = repository().join("scripts/fetch-arm64");
    let output = Command::new(script).arg(what).stderr(Stdio::inherit()).output().expect("the script starts");
    assert!(output.status.success(), "scripts/fetch-arm64 {what} failed");
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

/// The words that precede a command in order to run it on a whole emulated machine.
pub(crate) fn machine() -> Vec<String> {
    static FILES: LazyLock<PathBuf> = LazyLock::new(|| fetch("machine"));
    [&repository().join("scripts/on-arm64"), &*FILES].map(|path| path.to_string_lossy().into_owned()).into()
}

impl Arch {
    /// The folder in which this architecture's Debian packages are installed or unpacked.
    pub fn root(self) -> &'static Path {
        static FOREIGN: LazyLock<PathBuf> = LazyLock::new(|| fetch("root"));
        if self == Self::HOST { Path::new("/") } else { &FOREIGN }
    }

    /// Where this architecture has what the host has at an absolute path.
    pub fn installed(self, path: &str) -> String {
        self.root().join(path.trim_start_matches('/')).to_string_lossy().into_owned()
    }

    /// The `LD_LIBRARY_PATH` with which `instr` finds a foreign program's libraries.
    pub(crate) fn library_path(self) -> Option<String> {
        let folders = || [LIBRARIES, "lib/aarch64-linux-gnu"].map(|folder| self.installed(folder)).join(":");
        (self != Self::HOST).then(folders)
    }

    fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// The first of the places in which `scripts/add-architecture` may have put Rust's library.
    fn rustc(self) -> String {
        let home =
            std::env::var("CARGO_HOME").unwrap_or_else(|_| std::env::var("HOME").unwrap_or_default() + "/.cargo");
        let second = std::env::var("INSTR_RUNTIME_RUSTC").unwrap_or(home + "/instr-toolchain/bin/rustc");
        let own = Command::new("rustc").args(["--print=target-libdir", "--target", &self.rust_target()]).output();
        let has_library = own.is_ok_and(|own| Path::new(String::from_utf8_lossy(&own.stdout).trim_end()).is_dir());
        if has_library { "rustc".to_owned() } else { second }
    }

    /// The command that does for this architecture what one of the host's compilers does, and its last flags.
    pub fn compiler(self, name: &str) -> (String, Vec<String>) {
        const OPEN_MPI_FORTRAN: &[&str] = &["mpi_usempif08", "mpi_usempi_ignore_tkr", "mpi_mpifh", "mpi"];
        let with_mpi = |compiler, includes: &[&str], folder, libraries: &[&str]| {
            let top = self.installed(LIBRARIES);
            let includes = includes.iter().map(|include| format!("-I{top}/{include}"));
            // By path, since their folder also has a C library that only a native compiler can link.
            let libraries = libraries.iter().map(|library| format!("{top}/{folder}/lib{library}.so"));
            let search = self.library_path().map(|path| format!("-Wl,-rpath-link,{path}"));
            (self.tool(compiler), includes.chain(libraries).chain(search).collect())
        };
        match name {
            _ if self == Self::HOST => (name.to_owned(), Vec::new()),
            "gcc" | "g++" | "gfortran" => (self.tool(name), Vec::new()),
            "clang-19" | "clang++-19" => {
                let openmp = format!("-L{}", self.installed("usr/lib/llvm-19/lib"));
                (name.to_owned(), vec![format!("--target={}", self.triple()), openmp, "-Qunused-arguments".to_owned()])
            }
            "rustc" => {
                let flags = [format!("--target={}", self.rust_target()), format!("-Clinker={}", self.tool("gcc"))];
                (self.rustc(), flags.into())
            }
            "musl-gcc" => {
                let [headers, libraries] =
                    ["include", "lib"].map(|it| self.installed(&format!("usr/{it}/aarch64-linux-musl")));
                let loader = "-Wl,--dynamic-linker=/lib/ld-musl-aarch64.so.1".to_owned();
                (self.tool("gcc"), vec![format!("-I{headers}"), format!("-B{libraries}"), loader])
            }
            "mpicc.openmpi" => with_mpi("gcc", &["openmpi/include"], "openmpi/lib", &["mpi"]),
            "oshcc" => with_mpi("gcc", &["openmpi/include"], "openmpi/lib", &["oshmem", "mpi"]),
            "mpif90.openmpi" => {
                let includes = ["openmpi/include", "fortran/gfortran-mod-15/openmpi"];
                with_mpi("gfortran", &includes, "openmpi/lib", OPEN_MPI_FORTRAN)
            }
            "mpicc.mpich" => with_mpi("gcc", &["mpich/include"], ".", &["mpich"]),
            "mpif90.mpich" => with_mpi("gfortran", &["mpich/include"], ".", &["mpichfort", "mpich"]),
            _ => (name.to_owned(), Vec::new()),
        }
    }
}
