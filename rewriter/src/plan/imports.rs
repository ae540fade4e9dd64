//! The functions of other modules that measured code calls.

use instr_runtime::layout::module::Traits;
use instr_trampolines::{Code, Via};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::selection::{Label, Selection};
use super::traits::Knowledge;
use super::{Module, Options};
use crate::input::{Slot, names};

pub struct Import {
    pub label: Label,
    /// The module that defines it; empty if that is unknown.
    pub provider: String,
    pub traits: Traits,
}

/// A symbol that the loader binds, as code refers to it.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub slot: &'a Slot<'a>,
    pub slot_address: u64,
    /// The head of this module's own function of that name, which the symbol is usually bound to.
    pub definition: Option<usize>,
    /// The quickest way there that still lets the loader bind lazily.
    pub via: Via,
    /// Its number in the module, if it is measured as an import.
    pub number: Option<u32>,
}

pub struct Imports<'a> {
    /// Their numbers follow the measured functions'.
    pub list: Vec<Import>,
    /// By what the calls and jumps of the module name.
    pub bindings: FxHashMap<Via, Binding<'a>>,
    /// Slots of the global offset table that can only hold one address in this module.
    pub constant_slots: FxHashMap<Via, u64>,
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

        let label = |symbol: &str| Label { names: vec![(symbol.to_owned(), names::readable(symbol))], source: None };
        let is_import =
            |slot: &&Slot| !slot.defined_here && !options.defined_in_rewritten_libraries.contains(slot.symbol);
        // Every import is put to the filter, so that a pattern for one that only filtered code calls has a match.
        let mut wanted: FxHashMap<&str, Option<u32>> = (binary.slots.values().filter(is_import))
            .filter(|slot| label(slot.symbol).is_measured_by(options))
            .map(|slot| (slot.symbol, None))
            .collect();
        let definitions = exported_heads(module);

        let knowledge = Knowledge::new();
        let mut imports =
            Self { list: Vec::new(), bindings: FxHashMap::default(), constant_slots: FxHashMap::default() };
        for named in used {
            let Some((slot_address, via)) = follow(module, named) else { continue };
            let Some(slot) = binary.slots.get(&slot_address) else {
                let is_head = |&address: &u64| {
                    module.pieces.place(address).and_then(|place| module.functions.entered_at(place)).is_some()
                };
                let constant = binary
                    .constant_word_at(slot_address)
                    .filter(|address| binary.offset_table.contains(&slot_address) && is_head(address));
                imports.constant_slots.extend(constant.map(|address| (named, address)));
                continue;
            };
            let number = wanted.get_mut(slot.symbol).map(|number| {
                *number.get_or_insert_with(|| {
                    let provider = slot.provider.or_else(|| options.providers.get(slot.symbol).map(String::as_str));
                    let traits = knowledge.traits(slot.symbol) | Traits::IMPORT | Traits::TAIL_CALLS;
                    let (label, provider) = (label(slot.symbol), provider.unwrap_or_default().into());
                    imports.list.push(Import { label, provider, traits });
                    (selection.measured.len() + imports.list.len() - 1) as u32
                })
            });
            let definition = definitions.get(slot.symbol).copied().filter(|_| slot.defined_here);
            imports.bindings.insert(named, Binding { slot, slot_address, definition, via, number });
        }
        imports
    }
}

fn exported_heads<'a>(module: &Module<'a>) -> FxHashMap<&'a str, usize> {
    let names = |head: usize| {
        let symbol = module.pieces.list[head].symbol.map(|symbol| &module.binary.symbols[symbol]);
        symbol
            .into_iter()
            .filter(|symbol| symbol.exported)
            .flat_map(|symbol| &symbol.names)
            .map(move |name| (&**name, head))
    };
    module.functions.list.iter().flat_map(|function| names(function.head)).collect()
}

/// The slot that a call or jump goes through, and the quickest way to do the same.
pub fn follow(module: &Module, named: Via) -> Option<(u64, Via)> {
    let (slot, direct) = match named {
        Via::Slot(slot) => (slot, true),
        Via::Address(address) => module.isa.plt_slot(Code { address, bytes: module.binary.bytes_from(address)? })?,
    };
    Some((slot, if direct { Via::Slot(slot) } else { named }))
}
