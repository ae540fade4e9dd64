//! Decides what happens to each function, and builds everything that a rewrite adds.
//!
//! Each step reads only what earlier ones made: [`pieces`] of code, grouped into [`functions`], of which
//! [`selection`] picks some; then [`routes`] between the copies, [`patches`] of the originals, and the [`layout`].

mod anchors;
mod behaviour;
mod block_sections;
mod bodies;
mod calls;
mod catalog;
mod discovery;
mod drafts;
mod functions;
mod imports;
mod jump_tables;
mod layout;
mod patches;
mod pieces;
mod placement;
mod routes;
mod selection;
mod switches;
mod tables;
mod traits;

use std::path::Path;

use instr_filters::Matcher;
use instr_runtime::layout::module::MAX_FUNCTIONS;
use instr_trampolines::{Isa, OutOfReach};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::calls::calls;
use self::functions::Functions;
use self::imports::{Import, Imports};
use self::patches::Patches;
use self::pieces::Pieces;
use self::selection::{Choice, Selection};
use crate::input::{Binary, Machine, names};
use crate::output::{Additions, FreeSpace};
use crate::unwind::{Unwind, UnwindError};
use crate::{FunctionStatus, Verdict};

/// What the user and the rest of the job say about one module.
pub struct Options<'a> {
    /// What reports call the module.
    pub module_name: &'a str,
    pub matcher: &'a Matcher<'a>,
    pub min_size: u64,
    pub space: FreeSpace,
    /// These are measured where they are defined, so they are not measured as imports too.
    pub defined_in_rewritten_libraries: &'a FxHashSet<String>,
    /// The modules that define the imports which have no symbol version.
    pub providers: &'a FxHashMap<String, String>,
    /// What `$ORIGIN` meant in the input, if the output goes in another folder.
    pub former_folder: Option<&'a Path>,
    /// The input's absolute path, if the output is to load in the place of that library.
    pub replaced_file: Option<&'a Path>,
    /// See [`Request`](crate::Request).
    pub reproducible: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Unwind(#[from] UnwindError),
    #[error(
        "this build of instr has no runtime for {arch} programs; run `rustup target add {arch}-unknown-linux-gnu` \
         (or scripts/add-architecture in its source), then build or install instr again",
        arch = .0.name()
    )]
    NoRuntime(Machine),
    #[error(
        "its code, and the data that this refers to directly, leave no place within a jump's reach (2 GiB) for the \
         probes; rewrite the libraries that it uses instead"
    )]
    OutOfReach,
    #[error(
        "its static data fills the 2 GiB above its code, and the probes need {} KiB where {} KiB are free below it; \
         measure fewer functions (--include, --filter), or link it dynamically with -pie",
        needed / 1024,
        free / 1024
    )]
    NoRoom { needed: u64, free: u64 },
    #[error("it has more than {MAX_FUNCTIONS} functions to measure; exclude some with a filter or --min-size")]
    TooManyFunctions,
}

impl From<OutOfReach> for PlanError {
    fn from(_: OutOfReach) -> Self {
        Self::OutOfReach
    }
}

/// What is known about a module once its functions are found.
struct Module<'a> {
    binary: &'a Binary<'a>,
    isa: Box<dyn Isa>,
    unwind: Unwind<'a>,
    pieces: Pieces<'a>,
    functions: Functions,
    space: FreeSpace,
}

/// What will be done to it.
struct Plan<'a> {
    module: Module<'a>,
    selection: Selection,
    imports: Imports<'a>,
    patches: Patches,
}

/// Says what [`instrument`] would do with each function.
pub fn survey(binary: &Binary, options: &Options) -> Result<Vec<FunctionStatus>, PlanError> {
    Ok(Plan::new(binary, options)?.into_statuses())
}

/// Builds the additions.
pub fn instrument(binary: &Binary, options: &Options) -> Result<(Additions, Vec<FunctionStatus>), PlanError> {
    // Planning for that many would take gigabytes.
    let named = binary.symbols.iter().filter(|symbol| symbol.size > 0 && !names::is_part(&symbol.names[0]));
    if options.matcher.measures_all() && options.min_size == 0 && named.count() > MAX_FUNCTIONS as usize {
        return Err(PlanError::TooManyFunctions);
    }
    let plan = Plan::new(binary, options)?;
    if plan.selection.measured.len() + plan.imports.list.len() > MAX_FUNCTIONS as usize {
        return Err(PlanError::TooManyFunctions);
    }
    let additions = layout::build(&plan, options)?;
    Ok((additions, plan.into_statuses()))
}

impl<'a> Module<'a> {
    fn new(binary: &'a Binary<'a>) -> Result<Self, PlanError> {
        let isa = instr_trampolines::isa(binary.machine, binary.guarded_branches)
            .ok_or(PlanError::NoRuntime(binary.machine))?;
        let unwind = Unwind::parse(binary)?;
        let pieces = discovery::find_pieces(binary, &unwind, &*isa);
        let functions = Functions::group(binary, &unwind, &pieces, &*isa);
        Ok(Self { binary, isa, unwind, pieces, functions, space: FreeSpace::default() })
    }
}

impl<'a> Plan<'a> {
    fn new(binary: &'a Binary<'a>, options: &Options) -> Result<Self, PlanError> {
        let module = Module { space: options.space, ..Module::new(binary)? };
        let selection = Selection::new(&module, options);
        let (imports, patches) =
            rayon::join(|| Imports::find(&module, &selection, options), || Patches::place(&module, &selection));
        Ok(Self { module, selection, imports, patches })
    }

    /// What happens to the function that a piece belongs to.
    fn choice(&self, piece: usize) -> Option<Choice> {
        self.module.functions.of_piece[piece].map(|function| self.selection.choices[function])
    }

    /// The import with this number in the module.
    fn import(&self, number: u32) -> &Import {
        &self.imports.list[number as usize - self.selection.measured.len()]
    }

    fn is_copied(&self, piece: usize) -> bool {
        self.choice(piece).is_some_and(Choice::is_copied)
    }

    fn is_measured(&self, piece: usize) -> bool {
        matches!(self.choice(piece), Some(Choice::Measured(_)))
    }

    fn into_statuses(self) -> Vec<FunctionStatus> {
        let Self { module, selection, patches, .. } = self;
        let chosen = module.functions.list.iter().zip(selection.labels).zip(selection.choices).enumerate();
        let status =
            |(index, ((function, mut label), choice)): (usize, ((&functions::Function, selection::Label), _))| {
                let (symbol, name) = label.names.swap_remove(0);
                let verdict = match choice {
                    Choice::Measured(_) if patches.misses_calls[index] => Verdict::MeasuredFromDirectCalls,
                    Choice::Measured(_) => Verdict::Measured,
                    Choice::Filtered | Choice::ExitsOnly => Verdict::Filtered,
                    Choice::Skipped(reason) => Verdict::Skipped(reason),
                };
                let (address, size) = (module.pieces.list[function.head].start(), function.size(&module.pieces));
                FunctionStatus {
                    name,
                    symbol: Some(symbol).filter(|symbol| !symbol.is_empty()),
                    address,
                    size,
                    verdict,
                }
            };
        let statuses = chosen.map(status).collect();
        module.pieces.free_in_background();
        statuses
    }
}
