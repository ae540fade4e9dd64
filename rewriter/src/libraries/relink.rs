//! Edits what each output tells the loader, so that the copies load and everything else loads as before.
//!
//! A search path cannot promise that, so a copy is needed by its path, just before the original's name. That name
//! has to stay, since version requirements refer to it, and the loader answers it with the copy that has it as its
//! `DT_SONAME`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::closure::{Closure, Object, ROOT};
use super::tokens::{self, ORIGIN};
use crate::headers::Linking;

/// The rewritten libraries of one job, and where they go.
pub struct Copies<'a> {
    closure: &'a Closure,
    /// The index and the file name of each copy, in the order of loading.
    copies: Vec<(usize, OsString)>,
    /// The folder of the root's output, without links.
    output_folder: &'a Path,
    /// The name of the folder in it that holds the copies.
    folder_name: &'a OsStr,
}

impl<'a> Copies<'a> {
    pub fn new(closure: &'a Closure, libraries: &[usize], output_folder: &'a Path, folder_name: &'a OsStr) -> Self {
        let mut copies: Vec<(usize, OsString)> = Vec::new();
        for &index in libraries {
            let mut name = closure.objects[index].file_name().to_owned();
            // Libraries that are needed by path can share a file name.
            while copies.iter().any(|(_, taken)| *taken == name) {
                name.push(format!(".{index}"));
            }
            copies.push((index, name));
        }
        Self { closure, copies, output_folder, folder_name }
    }

    /// The file name of an object's copy, if it is a rewritten library.
    pub fn file_name(&self, index: usize) -> Option<&OsStr> {
        self.copies.iter().find(|(copied, _)| *copied == index).map(|(_, name)| name.as_os_str())
    }

    /// The absolute path of an object, if it is a rewritten library.
    pub fn original(&self, index: usize) -> Option<PathBuf> {
        let object = &self.closure.objects[index];
        self.file_name(index).map(|_| object.origin.join(object.file_name()))
    }

    fn folder_of_output(&self, index: usize) -> PathBuf {
        if index == ROOT { self.output_folder.to_owned() } else { self.output_folder.join(self.folder_name) }
    }

    /// The folder of the object at `index`, unless its output goes there too.
    pub fn former_folder(&self, index: usize) -> Option<&'a Path> {
        Some(&*self.closure.objects[index].origin).filter(|&origin| origin != self.folder_of_output(index))
    }

    /// The dynamic strings for the output of the object at `index`.
    pub fn linking(&self, index: usize) -> Linking {
        let object = &self.closure.objects[index];
        let folder = self.folder_of_output(index);
        let mut needed = Vec::new();
        for (name, dependency) in object.linking.needed.iter().zip(&object.dependencies) {
            let copy = dependency.and_then(|dependency| self.path_of_copy(index, dependency));
            match copy {
                // The loader expands such a name before it compares names, so it would load the original too.
                Some(copy) if tokens::contains_any(name) => needed.push(copy),
                Some(copy) => needed.extend([copy, name.clone()]),
                None if folder == object.origin => needed.push(name.clone()),
                None => needed.push(with_origin(name, &object.origin)),
            }
        }
        if index == ROOT {
            needed.extend(self.hoisted());
        }
        let keep_origin = |path: &OsString| search_path_keeping_origin(path, &object.origin, &folder);
        Linking {
            needed,
            soname: if index == ROOT { object.linking.soname.as_ref() } else { soname_of_copy(object) }.cloned(),
            rpath: object.linking.rpath.as_ref().map(keep_origin),
            runpath: object.linking.runpath.as_ref().map(keep_origin),
        }
    }

    /// A sentence for each name by which an original will still load beside its copy.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (index, asker) in self.closure.objects.iter().enumerate() {
            let is_rewritten = index == ROOT || self.file_name(index).is_some();
            for (name, dependency) in asker.linking.needed.iter().zip(&asker.dependencies) {
                let Some(copied) = dependency.filter(|&dependency| self.file_name(dependency).is_some()) else {
                    continue;
                };
                let library = &self.closure.objects[copied];
                let reaches_copy =
                    if tokens::contains_any(name) { is_rewritten } else { soname_of_copy(library) == Some(name) };
                if !reaches_copy {
                    warnings.push(format!(
                        "{} needs {} by another name, {}, so the original will load beside its copy",
                        asker.path.display(),
                        library.file_name().display(),
                        name.display()
                    ));
                }
            }
        }
        warnings
    }

    fn path_of_copy(&self, asker: usize, library: usize) -> Option<OsString> {
        let origin = Path::new("$ORIGIN");
        let folder = if asker == ROOT { origin.join(self.folder_name) } else { origin.to_owned() };
        Some(folder.join(self.file_name(library)?).into())
    }

    /// What the root must need besides its own libraries.
    ///
    /// An unchanged parent would load the original of a copy, so the root has to load the copy first. The loader
    /// works breadth first, so the order of symbol lookup holds if the root also names all that loaded earlier.
    fn hoisted(&self) -> Vec<OsString> {
        let indirect = self.closure.libraries().filter(|(_, library)| library.parent != Some(ROOT));
        let is_copy = |index: usize| self.file_name(index).is_some();
        let orphans =
            indirect.clone().filter(|&(index, library)| is_copy(index) && !library.parent.is_some_and(is_copy));
        let Some(last_orphan) = orphans.map(|(index, _)| index).max() else { return Vec::new() };

        // A hoisted library no longer inherits its ancestors' `DT_RPATH`, so name what was found that way too.
        let inherited = |library: &Object| ![None, Some(ROOT), library.parent].contains(&library.rpath_owner);
        let heirs = indirect.clone().filter(|(_, library)| inherited(library));
        let last = heirs.map(|(index, _)| index).fold(last_orphan, usize::max);

        let entry = |(index, library): (usize, &Object)| {
            let by_name = || library.names.iter().find(|name| self.root_finds_anywhere(name, index)).cloned();
            let by_path = || library.origin.join(library.file_name()).into();
            self.path_of_copy(ROOT, index).or_else(by_name).unwrap_or_else(by_path)
        };
        indirect.take_while(|&(index, _)| index <= last).map(entry).collect()
    }

    fn root_finds_anywhere(&self, name: &OsStr, index: usize) -> bool {
        !tokens::contains(name, ORIGIN) && self.closure.root_finds(name, index)
    }
}

/// The name that the copy must answer to, which a library with no `DT_SONAME` or another one would not.
fn soname_of_copy(library: &Object) -> Option<&OsString> {
    let own = library.linking.soname.as_ref();
    let needed_by = || library.names.iter().find(|name| !tokens::contains_any(name));
    own.filter(|own| library.names.contains(own)).or_else(needed_by).or(own)
}

fn with_origin(text: &OsStr, origin: &Path) -> OsString {
    tokens::expand(text, &[(ORIGIN, origin.as_os_str())])
}

/// The search path of a file from the folder `origin`, for an output in `folder`.
///
/// Each `$ORIGIN` leads to the original's folder in two ways: relatively, in case the whole tree moves, and
/// absolutely, in case only the output does. Last, it leads to wherever the output ends up.
fn search_path_keeping_origin(path: &OsStr, origin: &Path, folder: &Path) -> OsString {
    let relative = relative_path(folder, origin);
    let meanings = if folder == origin { [&relative, origin] } else { [origin, &relative] };
    let mut folders = Vec::new();
    let mut last_resorts = Vec::new();
    for entry in tokens::folders(path, b":") {
        if !tokens::contains(entry, ORIGIN) {
            folders.push(entry.to_owned());
            continue;
        }
        // A search path has no way to quote its separator.
        let expressible = meanings.iter().filter(|meaning| !meaning.as_os_str().as_bytes().contains(&b':'));
        folders.extend(expressible.map(|meaning| with_origin(entry, meaning)));
        if folder != origin {
            last_resorts.push(entry.to_owned());
        }
    }
    [folders, last_resorts].concat().join(OsStr::new(":"))
}

/// The way from one folder to another, starting with `$ORIGIN`. Neither has links or dots.
fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(from, to)| from == to).count();
    let up = from.iter().skip(shared).map(|_| OsStr::new(".."));
    [OsStr::new("$ORIGIN")].into_iter().chain(up).chain(to.iter().skip(shared)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search_path(path: &str, origin: &str, folder: &str) -> OsString {
        search_path_keeping_origin(path.as_ref(), origin.as_ref(), folder.as_ref())
    }

    #[test]
    fn a_path_without_origin_is_unchanged() {
        assert_eq!(search_path("/opt/$LIB::/usr/x", "/app", "/out"), "/opt/$LIB::/usr/x");
    }

    #[test]
    fn origin_keeps_its_meaning_and_its_rank() {
        assert_eq!(
            search_path("${ORIGIN}/lib:/opt", "/a/bin", "/a/out"),
            "/a/bin/lib:$ORIGIN/../bin/lib:/opt:${ORIGIN}/lib"
        );
        assert_eq!(search_path("$ORIGIN/lib:/opt", "/a/bin", "/a/bin"), "$ORIGIN/lib:/a/bin/lib:/opt");
    }

    #[test]
    fn a_folder_with_a_colon_is_reached_relatively() {
        assert_eq!(search_path("$ORIGIN", "/a:b/bin", "/a:b/out"), "$ORIGIN/../bin:$ORIGIN");
    }
}
