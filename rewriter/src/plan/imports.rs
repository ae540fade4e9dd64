//! The functions of other modules that measured code calls.

use instr_trampolines::{Code, Via};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::selection::{Label, Selection};
use super::{Module, Options};
use crate::input::{Slot, names};

pub struct Import<'a> {
    pub label: Label,
    pub provider: Option<&'a str>,
}

/// A symbol that the loader binds, as code refers to it.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub slot: &'a Slot<'a>,
    /// The quickest way there that still lets the loader bind lazily.
    pub via: Via,
    /// Its number in the module, if it is measured as an import.
    pub number: Option<u32>,
}

pub struct Imports<'a> {
    /// Their numbers follow the measured functions'.
    pub list: Vec<Import<'a>>,
    /// By what the calls and jumps of the module name.
    pub bindings: FxHashMap<Via, Binding<'a>>,
}

impl<'a> Imports<'a> {
    pub fn find(module: &Module<'a>, selection: &Selection, options: &Options) -> Self {
        let binary = module.binary;
        let leaves_module = |via: &Via| match via {
            Via::Address(address) => binary.plt.iter().any(|plt| plt.contains(address)),
            Via::Slot(_) => true,
        };
        let used_by = |&function: &usize| {
            let sites = module.functions.list[function].parts(&module.pieces).flat_map(|piece| &piece.scan.sites);
            sites.filter_map(|site| site.via()).filter(leaves_module)
        };
        let used: FxHashSet<Via> = selection.measured.par_iter().flat_map_iter(used_by).collect();
        let mut used = Vec::from_iter(used);
        used.sort_unstable();

        let mut imports = Self { list: Vec::new(), bindings: FxHashMap::default() };
        let mut numbers: FxHashMap<&str, Option<u32>> = FxHashMap::default();
        for named in used {
            let Some((slot, via)) = follow(module, named) else { continue };
            let number = *numbers.entry(slot.symbol).or_insert_with(|| {
                let measured_elsewhere =
                    slot.defined_here || options.defined_in_rewritten_libraries.contains(slot.symbol);
                let label = Label { names: vec![(slot.symbol.to_owned(), names::readable(slot.symbol))], source: None };
                (!measured_elsewhere && label.is_measured_by(options)).then(|| {
                    imports.list.push(Import { label, provider: slot.provider });
                    (selection.measured.len() + imports.list.len() - 1) as u32
                })
            });
            imports.bindings.insert(named, Binding { slot, via, number });
        }
        imports
    }
}

fn follow<'a>(module: &Module<'a>, named: Via) -> Option<(&'a Slot<'a>, Via)> {
    let (slot, direct) = match named {
        Via::Slot(slot) => (slot, true),
        Via::Address(address) => module.isa.plt_slot(Code { address, bytes: module.binary.bytes_from(address)? })?,
    };
    Some((module.binary.slots.get(&slot)?, if direct { Via::Slot(slot) } else { named }))
}
