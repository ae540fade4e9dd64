//! Notices a program that is a thin shell around its libraries.

use std::cmp::Reverse;

use instr_filters::glob_matches;

use super::choice;
use super::closure::{Closure, Object, ROOT};
use crate::LibraryAdvice;

/// The program is a shell if its libraries have this many times its code.
const SHELL_RATIO: u64 = 9;

/// A library is worth naming if it has at least one part in this many of that code.
const WORTHWHILE_SHARE: u64 = 10;

/// The runtimes of languages, OpenMP and MPI, whose code is not what a user means by the program's.
#[rustfmt::skip]
const RUNTIMES: &[&str] = &[
    "ld-linux*", "libc", "libm", "libmvec", "libdl", "libpthread", "librt", "libutil", "libresolv", "libnsl", "libanl",
    "libcrypt", "libgcc_s", "libatomic", "libunwind*", "libstdc++", "libc++*", "libstd-*", "lib*san", "libclang_rt*",
    "libgfortran*", "libquadmath*", "libflang*", "libifcore*", "libifport", "libimf", "libsvml", "libintlc", "libirng",
    "libnvf", "libnvc*", "libgomp*", "libomp", "libiomp5", "libnvomp",
    "libmpi", "libmpi_*", "libmpich*", "libmpicxx", "libmpifort*", "libopen-*", "liboshmem", "libpmi*",
];

/// Only direct dependencies count: a large library's own dependencies are mostly for features that go unused.
pub fn advise(closure: &Closure) -> Option<LibraryAdvice> {
    let direct = closure.libraries().map(|(_, library)| library).filter(|library| library.parent == Some(ROOT));
    let mut libraries: Vec<&Object> = direct.filter(|library| !is_runtime(library)).collect();
    let total: u64 = libraries.iter().map(|library| library.code_bytes).sum();
    let own_code_bytes = closure.objects[ROOT].code_bytes;
    if total / SHELL_RATIO <= own_code_bytes {
        return None;
    }
    libraries.sort_by_key(|library| Reverse(library.code_bytes));
    let worthwhile = libraries.partition_point(|library| library.code_bytes >= total / WORTHWHILE_SHARE);
    let named = if worthwhile == 0 { &libraries[..] } else { &libraries[..worthwhile] };
    let libraries = named.iter().map(|library| (glob_for(closure, library), library.code_bytes)).collect();
    Some(LibraryAdvice { own_code_bytes, libraries })
}

/// `libz` for `libz.so.1`.
fn stem(library: &Object) -> String {
    let name = library.file_name().to_string_lossy();
    name.split_once(".so").map_or(&*name, |(stem, _)| stem).to_owned()
}

fn is_runtime(library: &Object) -> bool {
    let stem = stem(library);
    RUNTIMES.iter().any(|glob| glob_matches(glob, &stem))
}

/// The shortest glob that takes no other library along.
fn glob_for(closure: &Closure, library: &Object) -> String {
    let short = format!("{}*", stem(library));
    let is_unique = closure.libraries().filter(|(_, other)| choice::matches(&short, other)).count() == 1;
    if is_unique { short } else { library.file_name().to_string_lossy().into_owned() }
}
