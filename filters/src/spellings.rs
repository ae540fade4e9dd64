//! The spellings of a function's name and of its source file that patterns are tried on.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::Name;
use crate::signature::Declaration;

/// A set of kinds of spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kinds(u8);

impl Kinds {
    /// The symbol, or the display name of a function that has none.
    pub(crate) const SYMBOL: Self = Self(1);
    /// A readable name that starts with its return type.
    pub(crate) const WITH_RETURN_TYPE: Self = Self(1 << 1);
    /// Any other readable name.
    pub(crate) const READABLE: Self = Self(1 << 2);
    /// The qualified name with no template arguments or parameters, by which a signature is looked up.
    pub(crate) const STEM: Self = Self(1 << 3);
    pub(crate) const PATH: Self = Self(1 << 4);
    pub(crate) const FILE_NAME: Self = Self(1 << 5);

    pub(crate) const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) const fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

pub(crate) struct Spelling<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) kinds: Kinds,
    /// Set when an earlier spelling contains this one, so that searching inside it would find nothing new.
    pub(crate) is_excerpt: bool,
}

/// All distinct spellings of one alias, or of one source file.
#[derive(Default)]
pub(crate) struct Spellings<'a> {
    pub(crate) list: Vec<Spelling<'a>>,
    pub(crate) declaration: Declaration<'a>,
}

impl<'a> Spellings<'a> {
    pub(crate) fn of_name(name: &Name<'a>) -> Self {
        let symbol = if name.symbol.is_empty() { name.readable } else { name.symbol };
        let original_symbol = without_symbol_suffix(symbol);
        let original = without_symbol_suffix(name.readable.split(" [clone ").next().unwrap_or_default());
        let declaration = Declaration::parse(original);
        let whole = if declaration.return_type.is_empty() { Kinds::READABLE } else { Kinds::WITH_RETURN_TYPE };

        let mut spellings = Self { list: Vec::with_capacity(6), declaration };
        spellings.add(symbol.into(), Kinds::SYMBOL, false);
        spellings.add(original_symbol.into(), Kinds::SYMBOL, true);
        spellings.add(name.readable.into(), whole, false);
        spellings.add(original.into(), whole, true);
        spellings.add(original[declaration.return_type.len()..].into(), Kinds::READABLE, true);
        spellings.add(declaration.name.into(), Kinds::READABLE, true);
        spellings.add(declaration.stem(), Kinds::READABLE.and(Kinds::STEM), false);
        if declaration.parameters.is_none() {
            spellings.add_fortran(original_symbol);
        }
        spellings
    }

    pub(crate) fn of_file(path: &str) -> Self {
        let path = fold_path(path);
        let file_name = String::from(path.rsplit('/').next().unwrap_or_default());
        let mut spellings = Self::default();
        if !path.starts_with('/') {
            // Debug information may hold a relative path, which the customary `*/name.c` should still match.
            spellings.add(format!("./{path}").into(), Kinds::PATH, false);
        }
        spellings.add(path.into(), Kinds::PATH, false);
        spellings.add(file_name.into(), Kinds::FILE_NAME, true);
        spellings
    }

    fn add(&mut self, text: Cow<'a, str>, kinds: Kinds, is_excerpt: bool) {
        match self.list.iter_mut().find(|spelling| spelling.text == text) {
            Some(spelling) => spelling.kinds = spelling.kinds.and(kinds),
            None => self.list.push(Spelling { text, kinds, is_excerpt }),
        }
    }

    fn add_fortran(&mut self, symbol: &str) {
        let source_name = if let Some((module, procedure)) = module_procedure(symbol) {
            self.add(format!("{module}.{procedure}_").into(), Kinds::READABLE, false);
            format!("{module}::{procedure}")
        } else if let Some(procedure) = external_procedure(symbol) {
            procedure.into()
        } else {
            return;
        };
        let kinds = Kinds::READABLE.and(Kinds::STEM);
        self.add(source_name.to_ascii_uppercase().into(), kinds, false);
        self.add(source_name.into(), kinds, false);
    }
}

/// Splits the symbol of a module procedure from gfortran, Intel Fortran or flang.
fn module_procedure(symbol: &str) -> Option<(&str, &str)> {
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    gfortran().or_else(intel).or_else(flang)
}

/// Fortran compilers put a procedure's name in lower case and append an underscore.
fn external_procedure(symbol: &str) -> Option<&str> {
    let name = symbol.strip_suffix('_')?;
    let is_lower_case = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    (is_lower_case && name.starts_with(|first: char| first.is_ascii_lowercase())).then_some(name)
}

/// Drops a symbol version, and what compilers append to the copies and pieces that they make of a function.
fn without_symbol_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 11] = [
        "constprop",
        "isra",
        "part",
        "cold",
        "clone",
        "lto_priv",
        "localalias",
        "_omp_fn",
        "omp_outlined",
        "llvm",
        "__uniq",
    ];
    let unversioned = symbol.split('@').next().unwrap_or_default();
    let suffix = unversioned.match_indices('.').find(|&(dot, _)| {
        let word = unversioned[dot + 1..].split('.').next().unwrap_or_default();
        // A bare number marks a nested function: `inner.0`.
        let is_final_number = dot + 1 + word.len() == unversioned.len() && word.parse::<u32>().is_ok();
        dot > 0 && (SUFFIXES.contains(&word) || is_final_number)
    });
    suffix.map_or(unversioned, |(dot, _)| &unversioned[..dot])
}

/// Resolves `.`, `..` and doubled slashes without looking at the file system.
fn fold_path(path: &str) -> String {
    let mut components = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." if components.last().is_some_and(|&last| last != "..") => components.truncate(components.len() - 1),
            _ => components.push(component),
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, components.join("/"))
}
