//! What the runtime is told about each measured function and import, in the order of their numbers.

use std::io::Read;
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzEncoder;
use instr_runtime::layout::catalog::{Entry, Heading};
use instr_runtime::layout::module::Traits;
use instr_trampolines::{Kind, Site};
use rayon::prelude::*;

use super::pieces::{EdgeKind, Piece};
use super::selection::Label;
use super::traits::{Knowledge, is_known_to_clone};
use super::{Options, Plan};
use crate::input::Kind as FileKind;
use crate::unwind::{Cfa, Saved};

pub struct Catalog {
    pub names: String,
    pub packed_names: Vec<u8>,
    pub traits: Vec<Traits>,
}

impl Catalog {
    pub fn new(plan: &Plan, options: &Options) -> Self {
        let (names, mut packed_names) = (names(plan, options), Vec::new());
        let mut packer = GzEncoder::new(names.as_bytes(), Compression::fast());
        packer.read_to_end(&mut packed_names).expect("memory can be read and written");
        Self { traits: traits(plan), names, packed_names }
    }
}

fn names(plan: &Plan, options: &Options) -> String {
    fn entry(label: &Label) -> Entry<'_> {
        let (file, line) = label.source.as_ref().map_or(("", 0), |source| (&*source.file, source.line));
        let names = label.names.iter().map(|(symbol, readable)| (&**symbol, &**readable)).collect();
        Entry { address: None, direct_calls_only: false, file, line, names }
    }
    let functions = plan.selection.measured.par_iter().map(|&index| Entry {
        address: Some(plan.module.pieces.list[plan.module.functions.list[index].head].start()),
        direct_calls_only: plan.patches.misses_calls[index],
        ..entry(&plan.selection.labels[index])
    });
    let imports = plan.imports.list.par_iter();
    let imports = imports.map(|import| Entry { file: &import.provider, ..entry(&import.label) });
    let binary = plan.module.binary;
    let spell = |path: &Path| {
        let path = path.canonicalize().unwrap_or_default();
        path.file_name().filter(|_| options.reproducible).unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
    };
    let heading = Heading {
        module: options.module_name,
        original: &spell(&binary.path),
        debug_file: &binary.named_debug_file.as_deref().map(spell).unwrap_or_default(),
        code_hash: binary.code_hash(),
    };
    heading.to_line() + &functions.chain(imports).map(|entry| entry.to_line()).collect::<String>()
}

fn traits(plan: &Plan) -> Vec<Traits> {
    let knowledge = Knowledge::new();
    let by_name =
        |label: &Label| label.names.iter().fold(Traits::default(), |all, (symbol, _)| all | knowledge.traits(symbol));
    let functions =
        plan.selection.measured.par_iter().map(|&index| by_name(&plan.selection.labels[index]) | by_code(plan, index));
    functions.chain(plan.imports.list.par_iter().map(|import| import.traits)).collect()
}

fn by_code(plan: &Plan, index: usize) -> Traits {
    let module = &plan.module;
    let (function, pieces) = (&module.functions.list[index], &module.pieces);
    let jumps_out = function.parts(pieces).any(|piece| {
        let leaves = |site: &Site| match site.kind {
            Kind::Jump | Kind::Branch => !piece.range().contains(&site.target) && pieces.place(site.target).is_none(),
            kind => matches!(kind, Kind::JumpSlot | Kind::JumpIndirect),
        };
        let mut jumps = piece.edges.iter().filter(|edge| edge.is_jump());
        jumps.any(|edge| module.functions.of_piece[edge.to.piece] != Some(index)) || piece.scan.sites.iter().any(leaves)
    });
    let calls = function.any_scan(pieces, |scan| scan.sites.iter().any(Site::calls));
    let is_entry_point =
        module.binary.kind != FileKind::Library && pieces.list[function.head].start() == module.binary.entry;
    // glibc's aarch64 `clone` branches to it on the new stack, with the parent's return address still in its register.
    let head = &pieces.list[function.head];
    let starts_thread = module.isa.call_push() == 0
        && head.rows.first().is_some_and(|row| row.return_address == Saved::Undefined)
        && head.symbol.is_none_or(|symbol| module.binary.symbols[symbol].names[0] == "thread_start");
    let unwindable = |piece: &Piece| !piece.rows.is_empty() && piece.rows.iter().all(|row| row.cfa != Cfa::Other);
    let calls_unmeasured = function.parts(pieces).any(|piece| {
        let unmeasured = |site: &Site| match site.via().and_then(|via| plan.imports.bindings.get(&via)) {
            Some(binding) => binding.number.is_none() && !binding.definition.is_some_and(|head| plan.is_measured(head)),
            None => site.kind != Kind::Call,
        };
        let mut callees = piece.edges.iter().filter(|edge| edge.kind == EdgeKind::Call);
        callees.any(|edge| !plan.is_measured(edge.to.piece))
            || piece.scan.sites.iter().any(|site| site.calls() && unmeasured(site))
    });
    // glibc ends the unwind entry, and so the piece, between the number of the call and the call.
    let leads_to_system_call = |piece: &Piece| {
        let next = piece.edges.iter().filter(|edge| edge.is_jump()).map(|edge| &pieces.list[edge.to.piece]);
        next.chain([piece]).any(|piece| piece.scan.facts.system_call)
    };
    let clones = function.any_scan(pieces, |scan| scan.facts.selects_clone)
        && function.parts(pieces).any(leads_to_system_call)
        && !is_known_to_clone(module.binary.soname, &plan.selection.labels[index].names[0].0);
    let observed = [
        (clones, Traits::BARE_CLONE),
        (calls && !function.parts(pieces).all(|piece| piece.host.is_some() || unwindable(piece)), Traits::OPAQUE),
        (calls_unmeasured, Traits::CALLS_UNMEASURED),
        (jumps_out, Traits::TAIL_CALLS),
        (is_entry_point || starts_thread, Traits::FRAMELESS),
        (function.any_scan(pieces, |scan| scan.facts.system_call), Traits::WAITS),
        // With calls, it is more likely to be freeing an `alloca`.
        (!calls && function.any_scan(pieces, |scan| scan.facts.loads_stack_pointer), Traits::SWITCHES_STACK),
    ];
    observed.into_iter().filter(|&(holds, _)| holds).fold(Traits::default(), |all, (_, traits)| all | traits)
}
