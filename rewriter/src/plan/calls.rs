//! Lists what each function calls.

use instr_trampolines::{Site, Via};
use rustc_hash::FxHashMap;

use super::functions::Function;
use super::{Module, PlanError, imports};
use crate::Call;
use crate::input::Binary;

/// The calls and tail calls of each function, by its address.
pub fn calls(binary: &Binary) -> Result<FxHashMap<u64, Vec<Call>>, PlanError> {
    let module = Module::new(binary)?;
    let of_function = |function: &Function| {
        let start = module.pieces.list[function.head].start();
        let sites =
            function.parts(&module.pieces).flat_map(|piece| piece.scan.sites.iter().map(|site| (piece.start(), site)));
        let mut calls: Vec<_> = sites.filter_map(|(base, site)| call(&module, start, base, site)).collect();
        calls.sort_by_key(|call| call.address);
        (start, calls)
    };
    Ok(module.functions.list.iter().map(of_function).collect())
}

/// `site` is in the piece at `base`, of the function at `start`.
fn call(module: &Module, start: u64, base: u64, site: &Site) -> Option<Call> {
    let binary = module.binary;
    let starts_function = |address| module.pieces.place(address).and_then(|at| module.functions.entered_at(at));
    let (target, symbol) = match site.via() {
        Some(Via::Address(address)) if !binary.plt.iter().any(|plt| plt.contains(&address)) => {
            (Some(address).filter(|&address| address != start && starts_function(address).is_some()), None)
        }
        Some(via) => {
            let slot = imports::follow(module, via).and_then(|(slot, _)| binary.slots.get(&slot));
            (None, slot.map(|slot| slot.symbol.to_owned()))
        }
        None => (None, None),
    };
    let (address, end) = (base + u64::from(site.offset), base + u64::from(site.end()));
    let is_jump = !site.calls();
    (!is_jump || target.is_some() || symbol.is_some()).then_some(Call { address, end, is_jump, target, symbol })
}
