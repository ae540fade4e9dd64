//! The architectures that programs are built for, and how this machine builds and runs each.

/// A target architecture. Any but the host's is cross-compiled and run by qemu-user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

impl Arch {
    /// This machine's architecture.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// The name that `uname -m` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// The GNU target triple.
    pub fn triple(self) -> String {
        format!("{}-linux-gnu", self.name())
    }

    /// The command for a GCC or binutils tool, such as `gcc` or `strip`, that handles this architecture.
    pub fn tool(self, name: &str) -> String {
        if self == Self::HOST { name.to_owned() } else { format!("{}-{name}", self.triple()) }
    }

    /// The compiler's flag for static data of over 2 GiB. On aarch64, the usual model has room for 4 GiB.
    pub fn huge_data_flag(self) -> &'static str {
        match self {
            Self::X86_64 => "-mcmodel=medium",
            Self::Aarch64 => "-mcmodel=small",
        }
    }

    /// The words that precede a program's path in order to run it; none on the host.
    pub fn launcher(self) -> Vec<String> {
        if self == Self::HOST {
            return Vec::new();
        }
        // The architecture's own way of signing pointers is slow to emulate.
        let (emulator, processor) = (format!("qemu-{}", self.name()), "max,pauth-impdef=on");
        [&emulator, "-cpu", processor, "-L", &self.installed("/")].map(str::to_owned).into()
    }
}
