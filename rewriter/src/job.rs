//! A whole rewrite or listing, as a list of phases.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use instr_filters::Matcher;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::destination::{Destination, Staging, is_privileged};
use crate::headers::Headers;
use crate::input::{Binary, Kind};
use crate::libraries::{self, Choice, Closure, Copies, ROOT};
use crate::mapped::MappedFile;
use crate::{Error, Listing, Module, Outcome, Progress, Request, Selection, output, plan};

/// Says what a rewrite of `input` would do with each function.
pub fn list(input: &Path, selection: &Selection, debug_file: Option<&Path>) -> Result<Listing, Error> {
    let file = open(input)?;
    let parsed = Input::parse(ROOT, &file, debug_file)?;
    let matcher = selection.filter.matcher();
    let options = plan::Options {
        module_name: &module_name(&file, &parsed.binary),
        matcher: &matcher,
        min_size: selection.min_size,
        space: parsed.free_space(),
        defined_in_rewritten_libraries: &FxHashSet::default(),
        providers: &FxHashMap::default(),
        former_folder: None,
        replaced_file: None,
        reproducible: false,
    };
    let functions = plan::survey(&parsed.binary, &options).map_err(|cause| Error::unrewritable(input, cause))?;
    Ok(Listing { functions, unmatched_patterns: matcher.unmatched() })
}

/// Writes the measured copies of a file and of the requested libraries: all of them, or on an error none.
pub fn rewrite(request: &Request, progress: &(dyn Fn(Progress) + Sync)) -> Result<Outcome, Error> {
    let file = open(&request.input)?;
    let destination = Destination::new(&request.output)?;
    destination.check_spares(&[&request.input])?;
    let root = Input::parse(ROOT, &file, request.debug_file.as_deref())?;
    let closure = Closure::resolve(&file, &root.headers, root.is_program());
    let closure = closure.map_err(|cause| Error::unrewritable(&file.path, cause))?;
    let mut choice = Choice::new(&closure, &request.libraries)?;

    let loaded = closure.objects.iter().map(|object| object.path.as_path());
    let read: Vec<&Path> = loaded.chain(request.debug_file.as_deref()).collect();
    destination.check_spares(&read)?;
    let may_replace_libraries = match destination.check_libraries(&read) {
        Err(error) if !request.libraries.is_empty() => return Err(error),
        checked => checked.is_ok(),
    };

    let opened = choice.libraries().into_iter().map(|index| (index, open(&closure.objects[index].path))).collect();
    let files = choice.keep_successes(opened)?;
    let parsed = files.par_iter().map(|(index, file)| (*index, Input::parse(*index, file, None))).collect();
    let mut inputs = vec![root];
    inputs.extend(choice.keep_successes(parsed)?.into_iter().map(|(_, input)| input));

    // The outputs name each other, so one that fails this late makes the others wrong, and they are written again.
    loop {
        let job = Job {
            request,
            matcher: request.selection.filter.matcher(),
            copies: Copies::new(&closure, &choice.libraries(), &destination.folder, &destination.libraries_name),
            providers: libraries::providers(&closure, inputs.iter().map(|input| &input.binary)),
            destination: &destination,
            staging: destination.stage()?,
            inputs: &inputs,
        };
        let written = choice.keep_successes(job.write_all(progress))?;
        if written.len() == inputs.len() {
            let (modules, warnings): (Vec<_>, Vec<_>) = written.into_iter().map(|(_, written)| written).unzip();
            let warnings = [choice.into_warnings(&closure), job.copies.warnings(), warnings.concat()].concat();
            let library_advice = if request.libraries.is_empty() { libraries::advise(&closure) } else { None };
            job.staging.commit(may_replace_libraries)?;
            return Ok(Outcome { modules, unmatched_patterns: job.matcher.unmatched(), library_advice, warnings });
        }
        drop(job);
        inputs.retain(|input| written.iter().any(|(index, _)| *index == input.index));
    }
}

/// A file to rewrite.
struct Input<'a> {
    /// Its index in the closure.
    index: usize,
    file: &'a MappedFile,
    binary: Binary<'a>,
    headers: Headers<'a>,
}

impl<'a> Input<'a> {
    fn parse(index: usize, file: &'a MappedFile, debug_file: Option<&Path>) -> Result<Self, Error> {
        let binary = parse(file, debug_file)?;
        let headers = Headers::parse(&file.bytes).map_err(|cause| Error::unrewritable(&file.path, cause))?;
        Ok(Self { index, file, binary, headers })
    }

    fn is_program(&self) -> bool {
        self.binary.kind != Kind::Library
    }

    fn free_space(&self) -> output::FreeSpace {
        output::FreeSpace::of(&self.headers, self.is_program())
    }
}

/// One attempt at writing a fixed set of inputs.
struct Job<'a> {
    request: &'a Request,
    matcher: Matcher<'a>,
    copies: Copies<'a>,
    providers: FxHashMap<String, String>,
    destination: &'a Destination,
    staging: Staging<'a>,
    inputs: &'a [Input<'a>],
}

/// A staged output, and the warnings about it.
type Written = (Module, Vec<String>);

impl Job<'_> {
    fn write_all(&self, progress: &(dyn Fn(Progress) + Sync)) -> Vec<(usize, Result<Written, Error>)> {
        let size = |input: &Input| input.file.bytes.len() as u64;
        let total_bytes = self.inputs.iter().map(size).sum();
        let done_bytes = AtomicU64::new(0);
        let write = |input: &Input| {
            let module = &module_name(input.file, &input.binary);
            progress(Progress { module, done_bytes: done_bytes.load(Ordering::Relaxed), total_bytes });
            let written = self.write(input, module);
            let done_bytes = done_bytes.fetch_add(size(input), Ordering::Relaxed) + size(input);
            progress(Progress { module, done_bytes, total_bytes });
            (input.index, written)
        };
        self.inputs.par_iter().map(write).collect()
    }

    fn write(&self, input: &Input, module_name: &str) -> Result<Written, Error> {
        let path = &input.file.path;
        let replaced_file = self.copies.original(input.index).filter(|_| !self.request.reproducible);
        let options = plan::Options {
            module_name,
            matcher: &self.matcher,
            min_size: self.request.selection.min_size,
            space: input.free_space(),
            defined_in_rewritten_libraries: &self.exports_of_others(input),
            providers: &self.providers,
            former_folder: self.copies.former_folder(input.index).filter(|_| input.binary.may_load_libraries()),
            replaced_file: replaced_file.as_deref(),
            reproducible: self.request.reproducible,
        };
        let planned = plan::instrument(&input.binary, &options);
        let (mut additions, functions) = planned.map_err(|cause| Error::unrewritable(path, cause))?;
        let rebased =
            output::rebase(&input.headers, &mut additions).map_err(|cause| Error::unrewritable(path, cause))?;
        let rebased = rebased.as_deref().map(Headers::parse).transpose();
        let rebased = rebased.map_err(|cause| Error::unrewritable(path, cause))?;
        let headers = rebased.as_ref().unwrap_or(&input.headers);
        let image = output::assemble(headers, input.is_program(), &additions, &self.copies.linking(input.index));
        let image = image.map_err(|cause| Error::unrewritable(path, cause))?;

        let output = self.output_path(input);
        let staged = self.staging.create(&output, input.file.mode, |file| image.write_to(file));
        let staged = staged.and_then(|staged| MappedFile::open(&staged));
        let staged = staged.map_err(|cause| Error::Write { path: output.clone(), cause })?;
        output::verify(headers.bytes, &staged.bytes).map_err(|cause| Error::unrewritable(path, cause))?;

        let mut warnings = Vec::new();
        if !image.survives_strip {
            warnings.push(format!("do not strip {}: its program headers fit only at its end", output.display()));
        }
        if is_privileged(input.file.mode) {
            warnings.push(format!("{} is setuid or setgid, and its copy is not", path.display()));
        }
        Ok((Module { input: path.clone(), output, functions }, warnings))
    }

    /// Only the names that `input` binds to can matter to its plan, and a large job has far more than those.
    fn exports_of_others(&self, input: &Input) -> FxHashSet<String> {
        let bound: FxHashSet<&str> = input.binary.slots.values().map(|slot| slot.symbol).collect();
        let others = self.inputs.iter().filter(|other| other.index != input.index);
        let exports = others.flat_map(|other| &other.binary.symbols).filter(|symbol| symbol.exported);
        let names = exports.flat_map(|symbol| &symbol.names).filter(|name| bound.contains(name.as_ref()));
        names.map(|name| name.to_string()).collect()
    }

    fn output_path(&self, input: &Input) -> PathBuf {
        let library_name = self.copies.file_name(input.index);
        library_name.map_or_else(|| self.destination.file.clone(), |name| self.destination.libraries.join(name))
    }
}

fn open(path: &Path) -> Result<MappedFile, Error> {
    MappedFile::open(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })
}

fn parse<'a>(file: &'a MappedFile, debug_file: Option<&Path>) -> Result<Binary<'a>, Error> {
    Binary::parse(&file.bytes, &file.path, debug_file).map_err(|cause| Error::unrewritable(&file.path, cause))
}

/// A library goes by the name that programs load it by, whichever of its links was given.
fn module_name(file: &MappedFile, binary: &Binary) -> String {
    let soname = binary.soname.filter(|_| binary.kind == Kind::Library).map(Path::new).and_then(Path::file_name);
    soname.or(file.path.file_name()).unwrap_or_default().to_string_lossy().into_owned()
}
