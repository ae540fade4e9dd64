//! Holds a report against what a program declares.

use std::collections::HashMap;

use instr_testkit::{Function, Report};

use super::directives::Directives;

/// In a path pattern, stands for any run of frames, even none.
const ANY_FRAMES: &str = "..";

/// Finds declared symbols in a report by their address, which works for aliases and in stripped programs too.
pub struct Expectations<'a> {
    pub directives: &'a Directives,
    pub addresses: &'a HashMap<String, u64>,
    pub report: &'a Report,
}

impl Expectations<'_> {
    pub fn wrong_calls(&self) -> Vec<String> {
        wrong_counts(&self.directives.calls, |symbol| {
            assert!(self.addresses.contains_key(symbol), "the build has no function {symbol}");
            self.defined(symbol).map(|function| function.calls).sum()
        })
    }

    pub fn wrong_imports(&self) -> Vec<String> {
        wrong_counts(&self.directives.imports, |symbol| {
            let imports = self.report.functions.iter().filter(|function| function.address.is_none());
            imports.filter(|import| import.symbol.as_deref() == Some(symbol)).map(|import| import.calls).sum()
        })
    }

    pub fn wrong_paths(&self) -> Vec<String> {
        let mut wrong = wrong_counts(&self.directives.paths, |pattern| {
            let suffix = self.frames(pattern);
            self.report.paths.iter().filter(|path| matches(&suffix, &path.path)).map(|path| path.calls).sum()
        });
        for pattern in &self.directives.never {
            let infix = [self.frames(pattern), vec![ANY_FRAMES]].concat();
            if let Some(found) = self.report.paths.iter().find(|path| matches(&infix, &path.path)) {
                wrong.push(format!("{pattern} must not occur, but does in {}", found.path.join(">")));
            }
        }
        wrong
    }

    fn defined(&self, symbol: &str) -> impl Iterator<Item = &Function> {
        let address = self.addresses.get(symbol).copied();
        self.report.functions.iter().filter(move |function| address.is_some() && function.address == address)
    }

    /// The pattern in the report's own names, with any frames allowed before it.
    fn frames<'a>(&'a self, pattern: &'a str) -> Vec<&'a str> {
        let name = |symbol| self.defined(symbol).next().map_or(symbol, |function| &function.name);
        [ANY_FRAMES].into_iter().chain(pattern.split('>').map(name)).collect()
    }
}

fn wrong_counts<'a>(declared: &'a [(String, u64)], count: impl Fn(&'a str) -> u64) -> Vec<String> {
    let complaint = |(name, expected): &'a (String, u64)| {
        let found = count(name);
        (found != *expected).then(|| format!("{name} has {found} calls, not {expected}"))
    };
    declared.iter().filter_map(complaint).collect()
}

fn matches(pattern: &[&str], path: &[String]) -> bool {
    match pattern {
        [] => path.is_empty(),
        [ANY_FRAMES, rest @ ..] => (0..=path.len()).any(|skipped| matches(rest, &path[skipped..])),
        [name, rest @ ..] => path.first().is_some_and(|first| first == name) && matches(rest, &path[1..]),
    }
}
