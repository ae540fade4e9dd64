//! Lays the additions out: the runtime's data and code, the stubs and copies, then the read-only tables.
//!
//! They go above the file. If its static data puts that out of the code's reach, they go below it.

use std::path::Path;

use instr_runtime::MARK;
use instr_runtime::layout::module::{Descriptor, Table};
use instr_trampolines::OutOfReach;
use object::elf::PT_DYNAMIC;
use twox_hash::XxHash3_64;
use zerocopy::{Immutable, IntoBytes};

use super::catalog::Catalog;
use super::drafts::Drafts;
use super::placement::Placed;
use super::routes::Router;
use super::selection::Choice;
use super::tables::Regions;
use super::{Options, Plan, PlanError};
use crate::input::Kind as FileKind;
use crate::output::{Access, Additions, Section, Symbol};
use crate::unwind::{self, Extra, Move, UnwindError};

pub fn build(plan: &Plan, options: &Options) -> Result<Additions, PlanError> {
    let space = plan.module.space;
    let (router, catalog) = rayon::join(|| Router::new(plan), || Catalog::new(plan, options));
    let build = |at, tables_at| build_at(plan, &router, &catalog, options, at, tables_at);
    if !plan.module.belongs_below() {
        match build(space.above, None) {
            Err(PlanError::OutOfReach | PlanError::Unwind(UnwindError::OutOfReach(_))) => {}
            above => return above,
        }
    }
    // No instruction refers to the runtime's tables, so they can stay above. The size of the rest is the same
    // wherever it goes, and a trial on top of the original tells it.
    let trial = build(space.below, Some(space.above))?;
    let ends = trial.sections.iter().filter(|section| section.address < space.above);
    let end = ends.map(|section| section.address + section.bytes.len() as u64).fold(space.below, u64::max);
    // A byte to spare, so that no end wraps to address zero.
    let needed = (end + 1 - space.below).next_multiple_of(plan.module.isa.image().page_bytes);
    drop(trial);
    if needed > space.bytes_below {
        return Err(PlanError::NoRoom { needed, free: space.bytes_below });
    }
    build(space.below.wrapping_sub(needed), Some(space.above))
}

/// The additions from `at` on. With `tables_at`, the runtime's tables go there, and the rest is below the original.
fn build_at(
    plan: &Plan,
    router: &Router,
    catalog: &Catalog,
    options: &Options,
    at: u64,
    tables_at: Option<u64>,
) -> Result<Additions, PlanError> {
    let image = plan.module.isa.image();
    let (runtime_code, descriptor) = (at + image.data.len() as u64, at + image.descriptor);
    let mut drafts = Drafts::generate(plan, router, at, (runtime_code + image.code.len() as u64).next_multiple_of(64));

    let address = drafts.end.next_multiple_of(image.page_bytes);
    let translations = drafts.translation_tables(plan, address)?;
    let after_translations = address + translations.len().next_multiple_of(8) as u64;
    let mut tables = Tables { bytes: Vec::new(), address: tables_at.unwrap_or(after_translations), descriptor };
    let is_below = tables_at.is_some();
    let (text, regions) =
        rayon::join(|| drafts.link(plan), || regions(plan, router, &drafts, runtime_code, descriptor, is_below));
    let regions = regions?;
    let description = Descriptor {
        mark: MARK,
        id: XxHash3_64::oneshot(catalog.names.as_bytes()),
        runtime_id: XxHash3_64::oneshot(image.code),
        traits: tables.add(&catalog.traits),
        regions: tables.add(&regions.regions),
        rows: tables.add(&regions.rows),
        shifts: tables.add(&regions.shifts),
        address: descriptor,
        catalog: tables.add(catalog.names.as_bytes()),
        packed_catalog: tables.add(&catalog.packed_names),
        former_folder: tables.add_path(options.former_folder),
        original_dynamic: plan
            .module
            .binary
            .segment_address(PT_DYNAMIC)
            .map_or(0, |at| at.wrapping_sub(descriptor) as i64),
        is_library: (plan.module.binary.kind == FileKind::Library).into(),
        replaced_file: tables.add_path(options.replaced_file),
    };
    let mut data = image.data.to_vec();
    data[image.descriptor as usize..][..size_of::<Descriptor>()].copy_from_slice(description.as_bytes());
    let after_tables = after_translations + if is_below { 0 } else { tables.bytes.len() as u64 };
    let (unwinding, symbols) = rayon::join(
        || unwind_tables(plan, &drafts, at, after_tables),
        || {
            let runtime =
                Symbol { name: "instr_runtime".to_owned(), address: runtime_code, size: image.code.len() as u64 };
            [runtime].into_iter().chain(symbols(plan, router, &drafts)).collect()
        },
    );
    let unwinding = unwinding?;

    let mut sections = [
        (".instr.data", Access::ReadWrite, (at, data)),
        (".instr.runtime", Access::Execute, (runtime_code, image.code.to_vec())),
        (".instr.text", Access::Execute, (drafts.start, text?)),
        (".instr.jumps", Access::Read, (address, translations)),
        (".instr.tables", Access::Read, (tables.address, tables.bytes)),
        (".eh_frame_hdr", Access::Read, unwinding.eh_frame_hdr),
        (".eh_frame", Access::Read, unwinding.eh_frame),
        (".gcc_except_table", Access::Read, unwinding.except_table),
    ];
    sections.sort_by_key(|(_, _, (address, _))| *address as i64);
    let sections =
        sections.into_iter().map(|(name, access, (address, bytes))| Section { name, address, access, bytes });
    let is_static = plan.module.binary.kind == FileKind::StaticProgram;
    let (start, finaliser) = drafts.wrappers();
    let patches = plan.patches.encode(&plan.module, |piece| drafts.copy(piece).entry())?;
    // Writing the output leaves the other processors idle.
    rayon::spawn(move || drop(drafts));
    Ok(Additions {
        sections: sections.filter(|section| !section.bytes.is_empty()).collect(),
        patches,
        symbols,
        entry: is_static.then_some(start),
        init: (!is_static).then_some(start),
        fini: (!is_static).then_some(finaliser),
    })
}

struct Tables {
    bytes: Vec<u8>,
    address: u64,
    descriptor: u64,
}

impl Tables {
    fn add<T: IntoBytes + Immutable>(&mut self, elements: &[T]) -> Table {
        self.bytes.resize(self.bytes.len().next_multiple_of(align_of::<T>()), 0);
        let start = (self.address + self.bytes.len() as u64).wrapping_sub(self.descriptor) as i64;
        self.bytes.extend_from_slice(elements.as_bytes());
        Table { start, length: elements.len() as u64 }
    }

    fn add_path(&mut self, path: Option<&Path>) -> Table {
        self.add(path.map_or(&[][..], |path| path.as_os_str().as_encoded_bytes()))
    }
}

fn copies(drafts: &Drafts) -> impl Iterator<Item = (usize, &Placed)> {
    drafts.copies.iter().enumerate().filter_map(|(piece, copy)| Some((piece, copy.as_ref()?)))
}

fn regions(
    plan: &Plan,
    router: &Router,
    drafts: &Drafts,
    runtime_code: u64,
    descriptor: u64,
    is_below: bool,
) -> Result<Regions, OutOfReach> {
    let module = &plan.module;
    let number = |piece: usize| match plan.selection.choices[module.functions.of_piece[piece]?] {
        Choice::Measured(number) => Some(number),
        _ => None,
    };
    let mut regions = Regions::new(descriptor, module.isa.call_push());
    regions
        .rows
        .reserve(module.pieces.list.iter().map(|piece| piece.rows.len() + 1).sum::<usize>() + 3 * drafts.stubs.len());
    regions.shifts.reserve(copies(drafts).map(|(_, copy)| copy.draft.shifts.len()).sum());
    let add_originals = |regions: &mut Regions| {
        let pieces = module.pieces.disjoint().iter().enumerate();
        let mut unmeasured = pieces.filter(|(index, piece)| number(*index).is_none() && !piece.unexplained);
        unmeasured.try_for_each(|(_, piece)| regions.add_original(piece))
    };
    if !is_below {
        add_originals(&mut regions)?;
    }
    regions.add_runtime(runtime_code, module.isa.image().code.len())?;
    for (stub, placed) in router.stubs.iter().zip(&drafts.stubs) {
        regions.add_stub(&placed.draft, placed.address, stub.import.map(|(number, _)| number))?;
    }
    for (piece, copy) in copies(drafts) {
        regions.add_copy(&module.pieces.list[piece], &copy.draft, copy.address, number(piece))?;
    }
    if is_below {
        add_originals(&mut regions)?;
    }
    Ok(regions)
}

fn unwind_tables(plan: &Plan, drafts: &Drafts, runtime: u64, at: u64) -> Result<unwind::Tables, PlanError> {
    let module = &plan.module;
    let moves = copies(drafts).filter_map(|(piece, copy)| {
        let (piece, entry) = (&module.pieces.list[piece], module.pieces.list[piece].unwind_entry?);
        let original = piece.start()..piece.range().end.min(module.unwind.entries[entry].range.end);
        Some(Move { entry, original, copy: copy.address..copy.end(), shifts: &copy.draft.shifts })
    });
    let stub =
        |stub: &Placed| unwind::Stub { range: stub.address..stub.end(), stack_growth: stub.draft.stack_growth.clone() };
    let (offset, frames) = module.isa.image().eh_frame;
    let extra = Extra { stubs: drafts.stubs.iter().map(stub).collect(), foreign: Some((frames, runtime + offset)) };
    Ok(module.unwind.encode(&moves.collect::<Vec<_>>(), &|pad| drafts.landing(plan, pad), &extra, at)?)
}

/// Copies go by their originals' names, and an import's stub by the name that its PLT entry has.
fn symbols<'s>(plan: &'s Plan, router: &'s Router, drafts: &'s Drafts) -> impl Iterator<Item = Symbol> + 's {
    let module = &plan.module;
    let stubs = router.stubs.iter().zip(&drafts.stubs).map(|(stub, placed)| {
        let import = stub.import.map(|(number, _)| plan.import(number));
        (import.map_or("instr_jump".to_owned(), |import| format!("{}@plt", import.label.linker_name())), placed)
    });
    let copies = copies(drafts).filter_map(move |(piece, placed)| {
        let function = module.functions.of_piece[piece]?;
        let own = module.pieces.list[piece].symbol.map(|symbol| &*module.binary.symbols[symbol].names[0]);
        Some((own.unwrap_or(plan.selection.labels[function].linker_name()).to_owned(), placed))
    });
    stubs.chain(copies).flat_map(|(name, placed)| {
        let (first, entry) = (placed.first_entry(), placed.entry());
        let shortcut =
            (first < entry).then(|| Symbol { name: format!("{name}@plt"), address: first, size: entry - first });
        shortcut.into_iter().chain([Symbol { name, address: entry, size: placed.end() - entry }])
    })
}
