//! Turns `--lib` globs into the libraries to rewrite.

use std::ffi::OsStr;
use std::path::Path;

use instr_filters::glob_matches;

use super::closure::{Closure, Object, ROOT};
use super::processor::HWCAPS_FOLDER;
use crate::Error;

/// The libraries that each glob still stands for, by their indices in a closure.
pub struct Choice {
    globs: Vec<Vec<usize>>,
    left_out: Vec<String>,
}

impl Choice {
    pub fn new(closure: &Closure, globs: &[String]) -> Result<Self, Error> {
        let matches_of = |glob: &String| {
            let matched = closure.libraries().filter(|(_, library)| matches(glob, library));
            let indices: Vec<usize> = matched.map(|(index, _)| index).collect();
            if indices.is_empty() { Err(no_match(closure, glob)) } else { Ok(indices) }
        };
        Ok(Self { globs: globs.iter().map(matches_of).collect::<Result<_, _>>()?, left_out: Vec::new() })
    }

    /// In the order of loading.
    pub fn libraries(&self) -> Vec<usize> {
        let mut indices = self.globs.concat();
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// The results of one phase for each object, less those of libraries that failed it and can be left out.
    pub fn keep_successes<T>(&mut self, results: Vec<(usize, Result<T, Error>)>) -> Result<Vec<(usize, T)>, Error> {
        let mut successes = Vec::new();
        for (index, result) in results {
            match result {
                Ok(value) => successes.push((index, value)),
                Err(cause @ Error::Unrewritable { .. }) if index != ROOT => self.leave_out(index, cause)?,
                Err(error) => return Err(error),
            }
        }
        Ok(successes)
    }

    /// Goes on without a library that cannot be rewritten, unless a glob would then stand for nothing.
    fn leave_out(&mut self, index: usize, cause: Error) -> Result<(), Error> {
        if self.globs.iter().any(|indices| indices == &[index]) {
            return Err(cause);
        }
        self.globs.iter_mut().for_each(|indices| indices.retain(|&other| other != index));
        self.left_out.push(format!("left out a library: {cause}"));
        Ok(())
    }

    pub fn into_warnings(self, closure: &Closure) -> Vec<String> {
        let paths = self.libraries().into_iter().map(|index| &closure.objects[index].path);
        let tuned = paths.filter(|path| path.iter().any(|part| part == HWCAPS_FOLDER));
        let mut warnings = self.left_out;
        warnings.extend(tuned.map(|path| {
            format!("{} is built for this processor; to run on an older one, rewrite there", path.display())
        }));
        if !self.globs.is_empty() && !closure.missing.is_empty() {
            warnings.push(missing_note(closure));
        }
        warnings
    }
}

/// Whether `glob` matches a name that the library is needed by, or that of the file behind its links.
pub fn matches(glob: &str, library: &Object) -> bool {
    let real = library.path.canonicalize().unwrap_or_default();
    let paths = library.names.iter().map(Path::new).chain([real.as_path()]);
    paths.filter_map(Path::file_name).any(|name| glob_matches(glob, &name.to_string_lossy()))
}

fn no_match(closure: &Closure, glob: &str) -> Error {
    let mut loaded: Vec<&OsStr> = closure.libraries().map(|(_, library)| library.file_name()).collect();
    loaded.sort_unstable();
    let mut help = if loaded.is_empty() {
        "it loads none at start".to_owned()
    } else {
        format!("it loads {}", loaded.join(OsStr::new(", ")).display())
    };
    if !closure.missing.is_empty() {
        help = format!("{help}; {}", missing_note(closure));
    } else if glob.contains('/') {
        help += "; give a file name without its folder";
    } else {
        help += "; rewrite a library that it opens with dlopen on its own";
    }
    Error::NoSuchLibrary { glob: glob.to_owned(), help }
}

fn missing_note(closure: &Closure) -> String {
    let names = closure.missing.join(OsStr::new(", "));
    format!("cannot find {}: set LD_LIBRARY_PATH as you do to run the program", names.display())
}
