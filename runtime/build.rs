//! Compiles this crate a second time, as the freestanding image, and describes the result to `embedded.rs`.
//!
//! It calls `rustc` and the linker that ships with it, so a stock toolchain is all that a build needs. An architecture
//! for which no compiler has Rust's library gets no image.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, panic, thread};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const HOOKS: [&str; 9] =
    ["enter", "leave", "resume", "jump_away", "enter_keeping_flags", "leave_keeping_flags", "start", "load", "unload"];

/// The crates without dependencies that the image links, by their names after `instr_`.
const LIBRARIES: [&str; 2] = ["events", "filters"];

struct Target {
    arch: &'static str,
    largest_page: u32,
    flags: &'static [&'static str],
}

const TARGETS: [Target; 2] = [
    Target { arch: "x86_64", largest_page: 1 << 12, flags: &[] },
    // The image has no C library to ask whether the processor has atomic instructions; it checks by itself.
    Target { arch: "aarch64", largest_page: 1 << 16, flags: &["-Ctarget-feature=+lse"] },
];

/// Names a second `rustc`, for an architecture whose library cargo's own lacks.
const SECOND_COMPILER: &str = "INSTR_RUNTIME_RUSTC";

/// `cargo clippy` sets it.
const UNDER_CLIPPY: &str = "CLIPPY_ARGS";

/// A `rustc` that has a target's library.
struct Compiler<'t> {
    path: PathBuf,
    target: &'t Target,
    is_cargos: bool,
}

fn main() -> Result<()> {
    println!("cargo::rustc-check-cfg=cfg(image)");
    println!("cargo::rerun-if-env-changed={UNDER_CLIPPY}");
    for watched in [Path::new("src"), Path::new("image.ld")] {
        println!("cargo::rerun-if-changed={}", watched.display());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Most other crates wait for this one.
    thread::scope(|scope| {
        let builds = TARGETS.each_ref().map(|target| scope.spawn(|| build(target, &out)));
        builds.into_iter().try_for_each(|build| build.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

fn build(target: &Target, out: &Path) -> Result<()> {
    let description = match Compiler::find(target)? {
        // Clippy needs no image, and optimising one takes far longer than checking its code.
        Some(compiler) if env::var_os(UNDER_CLIPPY).is_some() => {
            compile(&compiler, out, "metadata")?;
            "None".to_owned()
        }
        Some(compiler) => describe(target, &compile(&compiler, out, "link")?)?,
        None => "None".to_owned(),
    };
    Ok(fs::write(out.join(format!("{}.rs", target.arch)), description)?)
}

impl<'t> Compiler<'t> {
    /// Tries cargo's compiler, then the one that the user names or else that of `scripts/add-architecture`.
    fn find(target: &'t Target) -> Result<Option<Self>> {
        println!("cargo::rerun-if-env-changed={SECOND_COMPILER}");
        let cargos = Self { path: env::var("RUSTC")?.into(), target, is_cargos: true };
        if cargos.has_library() {
            return Ok(Some(cargos));
        }
        if let Some(named) = env::var_os(SECOND_COMPILER) {
            let named = Self { path: named.into(), target, is_cargos: false };
            let complaint = format!("{SECOND_COMPILER} is no rustc with the library for {}", target.arch);
            return if named.has_library() { Ok(Some(named)) } else { Err(complaint.into()) };
        }
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let Some(home) = cargo_home else { return Ok(None) };
        let installed = Self { path: home.join("instr-toolchain/bin/rustc"), target, is_cargos: false };
        Ok(installed.has_library().then_some(installed))
    }

    fn has_library(&self) -> bool {
        let printed = |what| {
            let output = self.command(None).args(["--print", what]).output().ok()?;
            Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end()))
        };
        // Adding a target changes this file. Cargo would take one that is missing for changed in every build.
        if let Some(list) =
            printed("sysroot").map(|root| root.join("lib/rustlib/components")).filter(|list| list.exists())
        {
            println!("cargo::rerun-if-changed={}", list.display());
        }
        printed("target-libdir").is_some_and(|folder| folder.is_dir())
    }

    fn command(&self, wrapper: Option<String>) -> Command {
        let mut command = Command::new(wrapper.as_ref().map_or(&*self.path, Path::new));
        command.args(wrapper.map(|_| &self.path));
        command.arg(format!("--target={}-unknown-linux-gnu", self.target.arch)).args(self.target.flags);
        command.args(["--edition=2024", "-Cpanic=abort", "-Ccodegen-units=1", "-Cforce-unwind-tables=yes"]);
        command
    }

    /// Under `cargo clippy` the wrapper is clippy, which so gets to see the image's code too. It reads only the
    /// libraries of its own toolchain.
    fn wrapper(&self) -> Option<String> {
        let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty())?;
        if self.is_cargos {
            return Some(wrapper);
        }
        let sibling = self.path.with_file_name(Path::new(&wrapper).file_name()?);
        sibling.exists().then(|| sibling.display().to_string())
    }
}

fn compile(compiler: &Compiler, out: &Path, emit: &str) -> Result<PathBuf> {
    let target = compiler.target;
    let image = out.join(format!("{}.elf", target.arch));
    let libraries = LIBRARIES.map(|name| compile_library(compiler, name, out));
    run(compiler
        .command(compiler.wrapper())
        .args(["--crate-name=instr_runtime", "--crate-type=bin", "--cfg=image", "-Copt-level=3", "-Clto=fat"])
        .args(["-Wclippy::undocumented_unsafe_blocks", "-Clinker=rust-lld", "-Clinker-flavor=ld.lld"])
        .arg(format!("-Clink-args=-Timage.ld --no-dynamic-linker -znorelro -zmax-page-size={}", target.largest_page))
        .arg("-Clink-args=--no-eh-frame-hdr --entry=instr_start")
        .args(libraries.into_iter().collect::<Result<Vec<_>>>()?)
        .args([&format!("--emit={emit}"), "src/lib.rs", "-o"])
        .arg(&image))?;
    Ok(image)
}

/// Returns the flag that links it.
fn compile_library(compiler: &Compiler, name: &str, out: &Path) -> Result<String> {
    let root = PathBuf::from(env::var(format!("DEP_INSTR_{}_SOURCE", name.to_uppercase()))?);
    let sources = root.parent().ok_or("a library has no sources")?;
    println!("cargo::rerun-if-changed={}", sources.display());
    let library = out.join(format!("libinstr_{name}-{}.rlib", compiler.target.arch));
    run(compiler
        .command(None)
        .args([&format!("--crate-name=instr_{name}"), "--crate-type=rlib", "-Copt-level=s", "--cap-lints=allow"])
        .arg(format!("--remap-path-prefix={}={name}", sources.display()))
        .arg(&root)
        .arg("-o")
        .arg(&library))?;
    Ok(format!("--extern=instr_{name}={}", library.display()))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        eprintln!("{messages}");
        return Err("the runtime image did not compile".into());
    }
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
    Ok(())
}

/// Splits the linked image into files, and returns the Rust expression that describes it.
fn describe(target: &Target, linked: &Path) -> Result<String> {
    let bytes = fs::read(linked)?;
    let elf = ElfFile64::<Endianness>::parse(&*bytes)?;
    let symbol = |name: &str| {
        let found = elf.symbol_by_name(&format!("instr_{name}"));
        found.map(|symbol| symbol.address()).ok_or(format!("the image has no symbol instr_{name}"))
    };
    let section = |name: &str| elf.section_by_name(name).ok_or(format!("the image has no section {name}"));
    let part = |extension: &str, names: &[&str]| -> Result<String> {
        let start = section(names[0])?.address();
        let mut contents = Vec::new();
        for name in names {
            contents.resize((section(name)?.address() - start) as usize, 0);
            contents.extend(section(name)?.data()?);
        }
        let path = linked.with_extension(extension);
        fs::write(&path, contents)?;
        Ok(format!("include_bytes!({path:?})"))
    };
    let mut hooks = String::new();
    for hook in HOOKS {
        hooks += &format!("{hook}: {}, ", symbol(hook)?);
    }
    Ok(format!(
        "Some(&Image {{ page_bytes: {}, data: {}, code: {}, eh_frame: ({}, {}), \
         descriptor: {}, countdown_base: {}, hooks: Hooks {{ {hooks} }} }})",
        target.largest_page,
        part("data", &[".data"])?,
        part("code", &[".text", ".rodata", ".rela.dyn"])?,
        section(".eh_frame")?.address(),
        part("eh_frame", &[".eh_frame"])?,
        symbol("descriptor")?,
        symbol("attachment")?,
    ))
}
