//! Turns a process's function numbers into the profile's functions, through the modules' catalogs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use flate2::read::GzDecoder;
use instr_runtime::layout::catalog::{self, Entry};
use instr_runtime::layout::module::MAX_FUNCTIONS;
use instr_runtime::layout::process::Module;
use instr_runtime::layout::run::{MODULES_FOLDER, catalog_file};
use rustc_hash::FxHashMap;

use crate::{Function, FunctionId, Origin, Process};

const UNKNOWN_PROVIDER: &str = "(import)";
const LARGEST_CATALOG: u64 = 1 << 30;

/// Shared by the threads that read processes.
pub struct Names {
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By module id: the module's name, its origin and each function's line.
    catalogs: FxHashMap<u64, (String, Arc<Origin>, Vec<String>)>,
    by_number: FxHashMap<(u64, u32), FunctionId>,
    /// A function's module and address, or an import's symbol.
    by_identity: FxHashMap<(String, Option<u64>), FunctionId>,
    functions: Vec<Function>,
    unnamed: usize,
    /// The ids of the catalogs that fail their checksums.
    damaged: BTreeSet<u64>,
}

impl Names {
    pub fn new(run: &Path) -> Self {
        Self { folder: run.join(MODULES_FOLDER), state: Mutex::default() }
    }

    /// The function that has each of these numbers in a process with these modules.
    pub fn identify(&self, modules: &[Module], numbers: impl Iterator<Item = u32>) -> Vec<FunctionId> {
        let state = &mut *self.state.lock().expect("no reader panics");
        let identify = |number: u32| {
            let module = modules[..modules.partition_point(|module| module.link.number() <= number)].last();
            let key = module.map_or((0, number), |module| (module.id, number.wrapping_sub(module.link.number())));
            state.by_number.get(&key).copied().unwrap_or_else(|| {
                let id = state.add(&self.folder, key);
                state.by_number.insert(key, id);
                id
            })
        };
        numbers.map(identify).collect()
    }

    /// Whether the first function is an import that the second, in a module that was rewritten apart, defines.
    pub fn is_import_of(&self, import: FunctionId, definition: FunctionId) -> bool {
        let functions = &self.state.lock().expect("no reader panics").functions;
        let (import, definition) = (&functions[import.0], &functions[definition.0]);
        import.address.is_none() && definition.address.is_some() && import.symbol == definition.symbol
    }

    /// The functions that the processes use, renumbered in an order that does not depend on who read what first.
    pub fn finish(self, processes: &mut [Process], gaps: &mut Vec<String>) -> Vec<Function> {
        let mut state = self.state.into_inner().expect("no reader panics");
        if state.unnamed > 0 {
            gaps.push(format!(
                "{} functions have no name: a file in `{MODULES_FOLDER}` is missing or cut short",
                state.unnamed
            ));
        }
        gaps.extend(state.damaged.iter().map(|&id| {
            format!("`{MODULES_FOLDER}/{}` is damaged, so its functions' names may be wrong", catalog_file(id))
        }));
        let (mut functions, mut renumbered) = (Vec::new(), vec![None; state.functions.len()]);
        let mut renumber = |id: &mut FunctionId| {
            *id = *renumbered[id.0].get_or_insert_with(|| {
                functions.push(std::mem::take(&mut state.functions[id.0]));
                FunctionId(functions.len() - 1)
            });
        };
        for thread in processes.iter_mut().flat_map(|process| &mut process.threads) {
            thread.functions.iter_mut().for_each(|cost| renumber(&mut cost.function));
            thread.paths.iter_mut().filter_map(|path| path.function.as_mut()).for_each(&mut renumber);
        }
        functions
    }
}

impl State {
    fn add(&mut self, folder: &Path, (module_id, number): (u64, u32)) -> FunctionId {
        let (module, origin, lines) = self.catalogs.entry(module_id).or_insert_with(|| {
            let mut bytes = Vec::new();
            // What comes before any damage is still good; the functions after it are counted as unnamed.
            let outcome = read_catalog(&folder.join(catalog_file(module_id)), &mut bytes);
            if outcome.is_err_and(|error| matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::InvalidData)) {
                self.damaged.insert(module_id);
            }
            let text = String::from_utf8_lossy(&bytes);
            let (heading, lines) = catalog::split(&text);
            let debug_file = (!heading.debug_file.is_empty()).then(|| heading.debug_file.into());
            let origin = Origin { path: heading.original.into(), debug_file, code_hash: heading.code_hash };
            (heading.module.to_owned(), Arc::new(origin), lines.map(str::to_owned).collect())
        });
        let entry = lines.get(number as usize).and_then(|line| Entry::parse(line));
        let function = entry.and_then(|entry| function(module, origin, &entry)).unwrap_or_else(|| {
            self.unnamed += 1;
            Function { name: format!("function {number} of module {module_id:016x}"), ..Function::default() }
        });
        let owner = if function.address.is_some() {
            &function.module
        } else {
            function.symbol.as_ref().unwrap_or(&function.name)
        };
        // Programs of one name may differ, so a definition is also known by its own name.
        let identity = (format!("{owner}\n{}", function.name), function.address);
        let id = *self.by_identity.entry(identity).or_insert(FunctionId(self.functions.len()));
        match self.functions.get_mut(id.0) {
            None => self.functions.push(function),
            Some(known) if known.module == UNKNOWN_PROVIDER => *known = function,
            Some(_) => {}
        }
        id
    }
}

/// Stops where any real catalog has ended, since a small file can unpack to gigabytes.
fn read_catalog(path: &Path, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut text = BufReader::new(GzDecoder::new(File::open(path)?).take(LARGEST_CATALOG));
    // The heading, the functions, and the end.
    for _ in 0..MAX_FUNCTIONS + 2 {
        if text.read_until(b'\n', bytes)? == 0 {
            return Ok(());
        }
    }
    Err(ErrorKind::InvalidData.into())
}

fn function(module: &str, origin: &Arc<Origin>, entry: &Entry) -> Option<Function> {
    let &(symbol, name) = entry.names.first()?;
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let is_import = entry.address.is_none();
    Some(Function {
        name: name.to_owned(),
        symbol: unless_empty(symbol),
        module: if is_import {
            unless_empty(entry.file).unwrap_or_else(|| UNKNOWN_PROVIDER.to_owned())
        } else {
            module.to_owned()
        },
        address: entry.address,
        file: unless_empty(entry.file).filter(|_| !is_import),
        line: Some(entry.line).filter(|&line| line != 0),
        calls_are_lower_bound: entry.direct_calls_only,
        origin: (!is_import).then(|| origin.clone()),
    })
}
