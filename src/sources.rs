//! Finds the files that a run's modules were rewritten from, for their calls and source lines.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use instr_analysis::{Call, Callee, Line, Sources};
use instr_profile::{Function, Origin, Profile};
use instr_rewriter::Original;

use crate::output;

/// Opens each original when it is first needed.
pub struct Originals {
    /// Files that the user named. They come first, because they may have the debug information that a rewrite lacked.
    named: Vec<PathBuf>,
    /// Where to look for an original that has moved.
    folders: Vec<PathBuf>,
    opened: RefCell<HashMap<Arc<Origin>, Option<Rc<Original>>>>,
}

impl Originals {
    pub fn new(named: &[PathBuf], runs: &[Profile]) -> Rc<Self> {
        let folders = runs.iter().map(|run| run.folder.join("..")).chain([".".into()]).collect();
        Rc::new(Self { named: named.to_vec(), folders, opened: RefCell::default() })
    }

    fn of(&self, function: &Function) -> Option<Rc<Original>> {
        let origin = function.origin.as_ref()?;
        self.opened.borrow_mut().entry(origin.clone()).or_insert_with(|| self.find(origin).map(Rc::new)).clone()
    }

    fn find(&self, origin: &Origin) -> Option<Original> {
        let name = origin.path.file_name()?;
        let moved = self.folders.iter().map(|folder| folder.join(name));
        let mut paths = self.named.iter().cloned().chain([origin.path.clone()]).chain(moved);
        let found = paths.find_map(|path| Original::open(&path, origin.debug_file.as_deref(), origin.code_hash));
        if found.is_none() {
            output::warn(format_args!(
                "{} is gone or has changed, so findings give the lines of functions, not of calls; \
                 `instr analyze --binary FILE` takes a copy of it",
                origin.path.display()
            ));
        }
        found
    }
}

impl Sources for Originals {
    fn line(&self, function: &Function, address: u64) -> Option<Line> {
        self.of(function)?.line(address).map(|source| Line { file: source.file, line: source.line })
    }

    fn inlined_at(&self, function: &Function, address: u64) -> Option<Line> {
        self.of(function)?.inlined_at(address).map(|source| Line { file: source.file, line: source.line })
    }

    fn calls(&self, function: &Function) -> Vec<Call> {
        let Some((original, start)) = self.of(function).zip(function.address) else { return Vec::new() };
        let call = |call: &instr_rewriter::Call| {
            let callee = call.target.map(Callee::Address).or_else(|| call.symbol.clone().map(Callee::Symbol));
            Call {
                address: call.address,
                end: call.end,
                is_jump: call.is_jump,
                callee: callee.unwrap_or(Callee::Unknown),
            }
        };
        original.calls(start).iter().map(call).collect()
    }
}
