//! Finds the libraries that a file loads, as glibc's loader would, without running anything.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf;

use super::system::System;
use super::tokens;
use crate::headers::{Headers, Linking, Malformed};
use crate::mapped::{FileId, MappedFile};

/// The index of the file that the closure starts from.
pub const ROOT: usize = 0;

/// A program or library in a closure.
pub struct Object {
    /// Where the loader finds it. Links are not followed.
    pub path: PathBuf,
    pub id: FileId,
    /// What `$ORIGIN` means in it.
    pub origin: PathBuf,
    pub linking: Linking,
    pub code_bytes: u64,
    /// The names that it is needed by, as they are written, the first to load it first.
    pub names: Vec<OsString>,
    /// The object behind each of `linking.needed`, if it was found.
    pub dependencies: Vec<Option<usize>>,
    /// The first object that needs it.
    pub parent: Option<usize>,
    /// The object whose `DT_RPATH` led to it.
    pub rpath_owner: Option<usize>,
    ignores_default_folders: bool,
}

impl Object {
    fn new(path: PathBuf, id: FileId, headers: &Headers) -> Result<Self, Malformed> {
        let absolute = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        let folder = absolute.parent().unwrap_or(&absolute);
        Ok(Self {
            origin: folder.canonicalize().unwrap_or_else(|_| folder.to_owned()),
            path,
            id,
            linking: Linking::read(headers)?,
            code_bytes: headers.code_bytes(),
            names: Vec::new(),
            dependencies: Vec::new(),
            parent: None,
            rpath_owner: None,
            ignores_default_folders: headers.dynamic_value(elf::DT_FLAGS_1).unwrap_or(0)
                & u64::from(elf::DF_1_NODEFLIB)
                != 0,
        })
    }

    pub fn file_name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The loader answers a request for one of these names with this object, and does not search.
    fn answers_to(&self, name: &OsStr) -> bool {
        !tokens::contains(name, tokens::ORIGIN) && self.names.iter().chain(&self.linking.soname).any(|own| own == name)
    }
}

/// A file and all that it needs, directly or not.
pub struct Closure {
    /// In the order of loading, which is also that of symbol lookup.
    pub objects: Vec<Object>,
    /// The needed names that lead to no library.
    pub missing: Vec<OsString>,
    system: System,
    machine: u16,
    interpreter: Option<PathBuf>,
}

impl Closure {
    pub fn resolve(file: &MappedFile, headers: &Headers, is_program: bool) -> Result<Self, Malformed> {
        let mut root = Object::new(file.path.clone(), file.id, headers)?;
        // A program's `$ORIGIN` comes from `/proc/self/exe`, which follows links. A library's does not.
        if is_program && let Some(folder) = file.path.canonicalize().ok().as_deref().and_then(Path::parent) {
            root.origin = folder.to_owned();
        }
        let (machine, interpreter) = (headers.file.machine, headers.interpreter());
        let system = System::detect(machine, interpreter);
        let interpreter = interpreter.map(Path::to_owned);
        let mut closure = Self { objects: vec![root], missing: Vec::new(), system, machine, interpreter };
        let mut next = ROOT;
        while let Some(object) = closure.objects.get(next) {
            let needed = object.linking.needed.clone();
            closure.objects[next].dependencies = needed.into_iter().map(|name| closure.load(name, next)).collect();
            next += 1;
        }
        Ok(closure)
    }

    /// The objects other than the root, with their indices.
    pub fn libraries(&self) -> impl Iterator<Item = (usize, &Object)> + Clone {
        self.objects.iter().enumerate().skip(1)
    }

    /// Whether the root, if it needed `name` itself, would get the object at `index`.
    pub fn root_finds(&self, name: &OsStr, index: usize) -> bool {
        self.search(name, ROOT).is_some_and(|found| found.id == self.objects[index].id)
    }

    fn load(&mut self, name: OsString, parent: usize) -> Option<usize> {
        let mut index = self.objects.iter().position(|object| object.answers_to(&name));
        if index.is_none()
            && let Some(found) = self.search(&name, parent)
        {
            index = self.objects.iter().position(|object| object.id == found.id).or(Some(self.objects.len()));
            if index == Some(self.objects.len()) {
                self.objects.push(Object { parent: Some(parent), ..found });
            }
        }
        let names = index.map_or(&mut self.missing, |index| &mut self.objects[index].names);
        if !names.contains(&name) {
            names.push(name);
        }
        index
    }

    fn search(&self, name: &OsStr, parent: usize) -> Option<Object> {
        let asker = &self.objects[parent];
        let name = self.system.expand(name, &asker.origin).into_os_string();
        if name.as_bytes().contains(&b'/') {
            return self.open(Path::new(&name));
        }
        let as_interpreter = || self.open(self.interpreter.as_deref().filter(|path| path.ends_with(&name))?);
        as_interpreter()
            .or_else(|| self.search_rpaths(&name, parent))
            .or_else(|| self.search_path(&name, &self.system.library_path, b":;", &self.objects[ROOT]))
            .or_else(|| self.search_path(&name, asker.linking.runpath.as_ref()?, b":", asker))
            .or_else(|| self.search_system(&name, asker))
    }

    /// `DT_RPATH` is inherited along the chain of parents, but an object with `DT_RUNPATH` neither gives nor takes.
    fn search_rpaths(&self, name: &OsStr, parent: usize) -> Option<Object> {
        if self.objects[parent].linking.runpath.is_some() {
            return None;
        }
        std::iter::successors(Some(parent), |&index| self.objects[index].parent).find_map(|index| {
            let owner = &self.objects[index];
            let rpath = owner.linking.rpath.as_ref().filter(|_| owner.linking.runpath.is_none())?;
            Some(Object { rpath_owner: Some(index), ..self.search_path(name, rpath, b":", owner)? })
        })
    }

    fn search_path(&self, name: &OsStr, path: &OsStr, separators: &[u8], owner: &Object) -> Option<Object> {
        let mut folders = tokens::folders(path, separators).map(|folder| self.system.expand(folder, &owner.origin));
        folders.find_map(|folder| self.search_folder(name, &folder))
    }

    fn search_system(&self, name: &OsStr, asker: &Object) -> Option<Object> {
        let defaults = &self.system.default_folders;
        let mut cached = self.system.cached(name);
        if asker.ignores_default_folders {
            cached.retain(|path| !defaults.iter().any(|folder| path.starts_with(folder)));
        }
        cached.into_iter().find_map(|path| self.open(path)).or_else(|| {
            let mut folders = defaults.iter().filter(|_| !asker.ignores_default_folders);
            folders.find_map(|folder| self.search_folder(name, folder))
        })
    }

    fn search_folder(&self, name: &OsStr, folder: &Path) -> Option<Object> {
        self.system.candidates(folder, name).iter().find_map(|path| self.open(path))
    }

    /// Like the loader, passes over a file of another class or architecture.
    fn open(&self, path: &Path) -> Option<Object> {
        let file = MappedFile::open(path).ok()?;
        let headers = Headers::parse(&file.bytes).ok().filter(|headers| headers.file.machine == self.machine)?;
        Object::new(path.to_owned(), file.id, &headers).ok()
    }
}
