//! Reads the directives of a program in `fixtures/programs/`. The top of `main.rs` describes them.

use std::path::Path;

/// What a program declares about itself.
#[derive(Default)]
pub struct Directives {
    pub flags: Vec<String>,
    pub gcc_flags: Vec<String>,
    pub clang_flags: Vec<String>,
    pub arch: Option<String>,
    pub gcc_only: bool,
    pub dynamic_only: bool,
    pub every_link: bool,
    pub exit: i32,
    pub calls: Vec<(String, u64)>,
    pub imports: Vec<(String, u64)>,
    pub paths: Vec<(String, u64)>,
    pub never: Vec<String>,
}

impl Directives {
    /// Panics on a directive that it does not know, since a misspelt one would check nothing.
    pub fn read(source: &Path) -> Self {
        let text = std::fs::read_to_string(source).expect("a readable fixture");
        let header = text.lines().skip(1).map_while(|line| line.strip_prefix("// ").or(line.strip_prefix("! ")));
        let mut directives = Self::default();
        for line in header {
            let understood = line
                .split_once(':')
                .is_some_and(|(key, words)| words.split_whitespace().all(|word| directives.add(key, word).is_some()));
            assert!(understood, "{}: bad directive `{line}`", source.display());
        }
        assert!(!directives.calls.is_empty(), "{} declares no calls", source.display());
        directives
    }

    fn add(&mut self, key: &str, word: &str) -> Option<()> {
        let counted = || word.split_once('=').and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
        match (key, word) {
            ("flags", _) => self.flags.push(word.to_owned()),
            ("gcc-flags", _) => self.gcc_flags.push(word.to_owned()),
            ("clang-flags", _) => self.clang_flags.push(word.to_owned()),
            ("arch", "x86_64" | "aarch64") => self.arch = Some(word.to_owned()),
            ("cc", "gcc") => self.gcc_only = true,
            ("link", "dynamic") => self.dynamic_only = true,
            ("link", "all") => self.every_link = true,
            ("exit", _) => self.exit = word.parse().ok()?,
            ("calls", _) => self.calls.push(counted()?),
            ("imports", _) => self.imports.push(counted()?),
            ("paths", _) => self.paths.push(counted()?),
            ("never", _) => self.never.push(word.to_owned()),
            _ => return None,
        }
        Some(())
    }
}
