//! Turns symbols into the names that programmers wrote.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Substitutions let a short symbol stand for an exponentially long name.
const LONGEST_NAME: usize = 4096;
const LONGEST_SYMBOL_PARSED: usize = 16 << 10;
/// A level of templates takes about five. The demangler's own limit stops at 17 levels, which Eigen's types pass.
const DEEPEST_RECURSION: u32 = 640;
const ELLIPSIS: &str = "...";

/// The source-level name of a C++, Rust or Fortran symbol; any other symbol unchanged.
pub fn readable(symbol: &str) -> String {
    if symbol.len() > LONGEST_SYMBOL_PARSED {
        return symbol.to_owned();
    }
    rust(symbol).or_else(|| cpp(symbol)).or_else(|| fortran(symbol)).unwrap_or_else(|| symbol.to_owned())
}

/// Whether the symbol names code that a compiler split off a function: `f.cold`, `f.cold.3`, `f.__part.1` or `f.eh`.
pub fn is_part(symbol: &str) -> bool {
    let unnumbered = symbol.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let numbered = unnumbered.len() < symbol.len();
    let endings: &[&str] = if numbered { &[".cold.", ".__part."] } else { &[".cold", ".eh"] };
    endings.iter().any(|ending| unnumbered.strip_suffix(ending).is_some_and(|function| !function.is_empty()))
}

/// Whether a symbol's leading underscores are a compiler's doing.
pub(super) fn is_mangled(symbol: &str) -> bool {
    ["_Z", "_R", "_Q"].iter().any(|prefix| symbol.starts_with(prefix))
}

/// A name that stops its writer once it is too long.
#[derive(Default)]
struct Capped {
    text: String,
    cut: bool,
}

impl Write for Capped {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = LONGEST_NAME - ELLIPSIS.len() - self.text.len();
        self.cut |= piece.len() > room;
        if self.cut {
            return Err(fmt::Error);
        }
        self.text.write_str(piece)
    }
}

fn capped(write: impl FnOnce(&mut Capped) -> fmt::Result) -> Option<String> {
    let mut name = Capped::default();
    let written = write(&mut name);
    if name.cut { Some(name.text + ELLIPSIS) } else { written.ok().map(|()| name.text) }
}

fn rust(symbol: &str) -> Option<String> {
    // The legacy scheme is valid C++ too, and differs only in its closing hash.
    let is_hash = |rest: &[u8]| rest.get(16) == Some(&b'E') && rest[..16].iter().all(u8::is_ascii_hexdigit);
    let legacy = symbol.starts_with("_ZN")
        && symbol.match_indices("17h").any(|(start, marker)| is_hash(&symbol.as_bytes()[start + marker.len()..]));
    if !legacy && !symbol.starts_with("_R") {
        return None;
    }
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    capped(|name| write!(name, "{demangled:#}"))
}

fn cpp(symbol: &str) -> Option<String> {
    // The demangler also accepts bare types, and would turn a C function `f` into `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(DEEPEST_RECURSION)).ok()?;
    let options = DemangleOptions::new().recursion_limit(DEEPEST_RECURSION);
    capped(|name| parsed.structured_demangle(name, &options)).map(suffix_literals)
}

/// Spells `(unsigned long)3` as `3ul`, as c++filt does, whose output people paste into filters.
fn suffix_literals(name: String) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("unsigned int)", "u"),
        ("long)", "l"),
        ("unsigned long)", "ul"),
        ("long long)", "ll"),
        ("unsigned long long)", "ull"),
    ];
    if !name.contains('<') {
        return name;
    }
    let mut pieces = name.split('(');
    let mut spelled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let literal = SUFFIXES.iter().find_map(|(cast, suffix)| {
            let number = piece.strip_prefix(cast)?;
            let rest = number.trim_start_matches(|letter: char| letter == '-' || letter.is_ascii_digit());
            (rest.len() < number.len()).then(|| [&number[..number.len() - rest.len()], suffix, rest])
        });
        spelled.extend(literal.unwrap_or(["(", piece, ""]));
    }
    spelled
}

fn fortran(symbol: &str) -> Option<String> {
    if let Some(scopes) = symbol.strip_prefix("_Q") {
        return flang(scopes);
    }
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let (module, procedure) = gfortran().or_else(intel)?;
    let is_module = module.starts_with(|first: char| first.is_ascii_lowercase());
    (is_module && !procedure.is_empty()).then(|| format!("{module}::{procedure}"))
}

/// LLVM Flang writes names in lower case, each after a capital: Module, Submodule, host Function, Procedure.
fn flang(scopes: &str) -> Option<String> {
    let tags = || scopes.matches(|letter: char| letter.is_ascii_uppercase());
    if !scopes.starts_with(['M', 'F', 'P'])
        || tags().next_back() != Some("P")
        || !tags().all(|tag| "MSFP".contains(tag))
    {
        return None;
    }
    let names: Vec<_> = scopes.split(['M', 'S', 'F', 'P']).filter(|name| !name.is_empty()).collect();
    (!names.is_empty()).then(|| names.join("::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_reads_as_its_source() {
        for (symbol, name) in [
            ("_ZN2ns1fEi", "ns::f(int)"),
            ("_ZNK1A3getEv.isra.0", "A::get() const [clone .isra.0]"),
            ("_Z3maxIiET_S0_S0_", "int max<int>(int, int)"),
            ("_ZNSt5arrayIdLm3EE2atEm", "std::array<double, 3ul>::at(unsigned long)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN3app4main17h0123456789abcdefE.llvm.123", "app::main"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("__solver_MOD_step", "solver::step"),
            ("solver_mp_step_", "solver::step"),
            ("_QMsolverPstep", "solver::step"),
            ("_QMsolverFstepPinner", "solver::step::inner"),
        ] {
            assert_eq!(readable(symbol), name);
        }
    }

    #[test]
    fn other_symbols_stay() {
        for symbol in ["f", "i", "main", "dgemm_", "_Z", "_Zq", "_QQmain", "_Read", "__gmp_mp_x_", "s_mp_add", ""] {
            assert_eq!(readable(symbol), symbol);
        }
    }

    #[test]
    fn an_exponential_name_is_cut() {
        // Each parameter is a pair of the one before.
        let doublings: String = ('0'..='9').chain('A'..='Y').map(|last| format!("S_IS{last}_S{last}_E")).collect();
        let name = readable(&format!("_Z1f1PIiiE{doublings}"));
        assert!(name.starts_with("f(P<int, int>, ") && name.ends_with(ELLIPSIS), "{name}");
        assert!(name.len() <= LONGEST_NAME);
    }

    #[test]
    fn parts_are_told_from_functions() {
        assert!(["f.cold", "f.part.0.cold.3", "f.__part.12", "f.eh"].into_iter().all(is_part));
        assert!(!["f", ".cold", "f.colder", "f.cold.", "f.cold.x", "f.part.0"].into_iter().any(is_part));
    }
}
