//! The ways in which each program is compiled and linked.

use std::path::Path;

use instr_testkit::{Arch, Sandbox};

use super::directives::Directives;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Build {
    Pie,
    Unoptimised,
    Static,
    Hardened,
    Clang,
    Stripped,
    Gold,
    Lld,
    Mold,
    StaticPie,
    PackedRelocations,
    HugeData,
    HugeDataFixed,
    Rare(&'static Rare),
}

/// A stripped build that only `--ignored` runs.
#[derive(PartialEq, Eq)]
pub struct Rare {
    name: &'static str,
    is_clang: bool,
    is_x86_only: bool,
    flags: &'static [&'static str],
    /// The programs that the compiler cannot build so.
    rejects: &'static [&'static str],
}

const RARE: &[Rare] = &[
    Rare {
        name: "lto",
        is_x86_only: false,
        is_clang: false,
        flags: &["-O2", "-flto"],
        rejects: &["conditional_tail_calls.c", "odd_jump_tables.c", "relative_forms.c"],
    },
    Rare { name: "small", is_x86_only: false, is_clang: false, flags: &["-Os"], rejects: &[] },
    Rare {
        name: "retpolines",
        is_x86_only: true,
        is_clang: false,
        flags: &["-O2", "-mindirect-branch=thunk", "-mfunction-return=thunk"],
        rejects: &[],
    },
    Rare {
        name: "clang_small",
        is_x86_only: false,
        is_clang: true,
        flags: &["-Oz", "-flto=thin", "-fuse-ld=lld"],
        rejects: &["ifunc.c"],
    },
    Rare {
        name: "block_sections",
        is_x86_only: true,
        is_clang: true,
        flags: &["-O2", "-fbasic-block-sections=all"],
        rejects: &["jump_tables.c", "relative_labels.c"],
    },
];

impl Build {
    const USUAL: [Self; 6] = [Self::Pie, Self::Unoptimised, Self::Static, Self::Hardened, Self::Clang, Self::Stripped];
    const OTHER_LINKS: [Self; 7] = [
        Self::Gold,
        Self::Lld,
        Self::Mold,
        Self::StaticPie,
        Self::PackedRelocations,
        Self::HugeData,
        Self::HugeDataFixed,
    ];

    /// The builds that `source` has for `arch`.
    pub fn all_of(source: &Path, directives: &Directives, arch: Arch) -> Vec<Self> {
        if directives.arch.as_ref().is_some_and(|only| only != arch.name()) {
            return Vec::new();
        }
        let applies = |build: &Self| match (build, extension(source)) {
            (_, "rs") => build.rustc_flags().is_some(),
            (Self::Rare(rare), _) if rare.is_x86_only && arch != Arch::X86_64 => false,
            (Self::Rare(rare), _) if rare.rejects.iter().any(|name| source.ends_with(name)) => false,
            (_, language) if build.is_clang() => language != "f90" && !directives.gcc_only,
            _ => !(build.is_static() && directives.dynamic_only),
        };
        let other_links = Self::OTHER_LINKS.into_iter().filter(|_| directives.every_link);
        Self::USUAL.into_iter().chain(other_links).chain(RARE.iter().map(Self::Rare)).filter(applies).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pie => "pie",
            Self::Unoptimised => "O0",
            Self::Static => "static",
            Self::Hardened => "hardened",
            Self::Clang => "clang",
            Self::Stripped => "stripped",
            Self::Gold => "gold",
            Self::Lld => "lld",
            Self::Mold => "mold",
            Self::StaticPie => "static_pie",
            Self::PackedRelocations => "packed_relocations",
            Self::HugeData => "huge_data",
            Self::HugeDataFixed => "huge_data_fixed",
            Self::Rare(rare) => rare.name,
        }
    }

    fn is_clang(self) -> bool {
        matches!(self, Self::Clang | Self::Rare(Rare { is_clang: true, .. }))
    }

    pub fn is_rare(self) -> bool {
        matches!(self, Self::Rare(_))
    }

    pub fn is_static(self) -> bool {
        matches!(self, Self::Static | Self::StaticPie)
    }

    /// Leaves the symbols in, even for [`Self::Stripped`]: the test needs their addresses first.
    pub fn compile(self, sandbox: &Sandbox, source: &Path, directives: &Directives, output: &str) {
        let language = extension(source);
        if language == "rs" {
            let flags = [self.rustc_flags().expect("a build that Rust has"), &["--edition=2024"]].concat();
            return sandbox.compile_with("rustc", source, output, &flags);
        }
        let compiler_flags = if self.is_clang() { &directives.clang_flags } else { &directives.gcc_flags };
        let declared = directives.flags.iter().chain(compiler_flags).map(String::as_str);
        let mut flags: Vec<_> =
            self.flags(sandbox.arch).iter().copied().chain(declared).chain(["-pthread", "-lm"]).collect();
        if matches!(self, Self::HugeData | Self::HugeDataFixed) {
            sandbox.compile("elf_output/ballast.c", "ballast.o", &["-c", sandbox.arch.huge_data_flag()]);
            flags.push("ballast.o");
        }
        if self.is_clang() {
            let compiler = if language == "cpp" { "clang++-19" } else { "clang-19" };
            sandbox.compile_with(compiler, source, output, &flags);
        } else {
            sandbox.compile(source, output, &flags);
        }
    }

    fn flags(self, arch: Arch) -> &'static [&'static str] {
        match (self, arch) {
            (Self::Pie | Self::Stripped | Self::HugeData, _) => &["-O2", "-fPIE", "-pie"],
            (Self::Rare(rare), _) => rare.flags,
            (Self::HugeDataFixed, _) => &["-O2", "-fno-PIE", "-no-pie"],
            (Self::Unoptimised, _) => &["-O0", "-fno-PIE", "-no-pie"],
            (Self::Static, _) => &["-O2", "-static"],
            (Self::Hardened, Arch::X86_64) => &["-O2", "-fPIE", "-pie", "-fcf-protection=full"],
            (Self::Hardened, Arch::Aarch64) => &["-O2", "-fPIE", "-pie", "-mbranch-protection=standard"],
            (Self::Clang, _) => &["-O3", "-fuse-ld=lld"],
            (Self::Gold, _) => &["-O2", "-fuse-ld=gold"],
            (Self::Lld, _) => &["-O2", "-fuse-ld=lld", "-fno-PIE", "-no-pie"],
            (Self::Mold, _) => &["-O2", "-fuse-ld=mold"],
            (Self::StaticPie, _) => &["-O2", "-fPIE", "-static-pie"],
            (Self::PackedRelocations, Arch::X86_64) => &["-O2", "-fPIE", "-pie", "-Wl,-z,pack-relative-relocs"],
            // GNU ld 2.40 packs relocations for x86 only.
            (Self::PackedRelocations, _) => &["-O2", "-fPIE", "-pie", "-fuse-ld=lld", "-Wl,-z,pack-relative-relocs"],
        }
    }

    fn rustc_flags(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Pie | Self::Stripped => Some(&["-O"]),
            Self::Unoptimised => Some(&["-Crelocation-model=static"]),
            Self::Static => Some(&["-O", "-Ctarget-feature=+crt-static"]),
            _ => None,
        }
    }
}

fn extension(source: &Path) -> &str {
    source.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}
