//! An order of symbols that keeps a module's hot code together.

use instr_profile::Totals;

/// The symbols of the functions of a module that ran, by falling self time and then calls.
/// Without a name, it is the module that has the most time. Gives the module's name too.
pub fn hot_first<'a>(totals: &Totals<'a>, module: Option<&'a str>) -> (&'a str, Vec<&'a str>) {
    let functions = totals.functions.iter().map(|entry| (&totals.profile.functions[entry.function.0], entry.cost));
    let mut defined: Vec<_> = functions.filter(|(function, _)| function.address.is_some()).collect();
    let mut times = std::collections::BTreeMap::<&str, u128>::new();
    defined.iter().for_each(|(function, cost)| *times.entry(&function.module).or_default() += u128::from(cost.self_ns));
    let module = module.or(times.iter().max_by_key(|(_, time)| **time).map(|(&name, _)| name)).unwrap_or_default();
    defined.retain(|(function, _)| function.module == module);
    defined.sort_by_key(|(_, cost)| std::cmp::Reverse((cost.self_ns, cost.calls)));
    // Static functions of different files may share a name, and lld warns of a repeat.
    let mut seen = rustc_hash::FxHashSet::default();
    let symbols = defined.iter().filter_map(|(function, _)| function.symbol.as_deref());
    (module, symbols.filter(|symbol| seen.insert(*symbol)).collect())
}
