//! What a name means on a machine.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::{Counter, Machine, builtin, sysfs, table};

const PRESET_PREFIX: &str = "papi_";
/// The presets that the table has for no processor. They are no misspellings of those that it has.
const UNMAPPED_PRESETS: &str = "\
    l3_dcm l3_icm ca_snp ca_shr ca_cln ca_inv ca_itv l3_stm bru_idl fxu_idl fpu_idl lsu_idl btac_m prf_dm l3_dch \
    tlb_sd csr_fal csr_suc csr_tot mem_scy mem_rcy mem_wcy ful_icy stl_ccy ful_ccy hw_int tot_iis int_ins fp_stal \
    syc_ins l1_dch l2_dch l3_dca l3_dcr l3_dcw l3_ich l3_ica l1_icr l2_icr l3_icr l1_icw l2_icw l3_icw l1_tch \
    l2_tch l3_tch l1_tca l1_tcr l2_tcr l3_tcr l1_tcw l2_tcw l3_tcw fml_ins fad_ins fdv_ins fsq_ins fnv_ins";

/// A name that can be asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Known {
    /// The name.
    pub name: String,
    /// `software`, `preset`, `generic`, `vendor`, `pmu` or `group`.
    pub family: &'static str,
    /// What the table of presets says it is made of on this machine.
    pub definition: Option<&'static str>,
}

impl Machine<'_> {
    /// The names in a comma-separated list, with groups replaced by their members, each once.
    pub fn expand<'a>(&self, list: &'a str) -> Vec<&'a str> {
        let mut names = Vec::new();
        for name in split(list) {
            let group = table::find(self.model, name).filter(table::Entry::is_group);
            for name in split(group.map_or(name, |group| group.definition)) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names
    }

    /// The weighted counters that add up to an event, or why there are none.
    pub(crate) fn terms(&self, name: &str) -> Result<Vec<(i64, Counter)>, String> {
        if let Some(entry) = table::find(self.model, name) {
            let mut terms = Vec::new();
            for (factor, part) in entry.terms() {
                terms.extend(self.terms(part)?.into_iter().map(|(weight, counter)| (factor * weight, counter)));
            }
            return Ok(terms);
        }
        let name = name.to_ascii_lowercase();
        let counter = if let Some(place) = name.strip_prefix("mem:") {
            builtin::watchpoint(place).ok_or("a watchpoint is written mem:ADDRESS[/BYTES][:r|w|rw|x]")?
        } else if let Some((plain, modifier)) = name.rsplit_once(':') {
            return self.modified(plain, modifier);
        } else if let Some((pmu, terms)) = name.split_once('/') {
            sysfs::counter(self, pmu, terms.strip_suffix('/').ok_or("a PMU's event is written pmu/term=value,.../")?)?
        } else {
            builtin::counter(self, &name).ok_or_else(|| self.explain_unknown(&name))?
        };
        Ok([(1, counter)].into())
    }

    /// Of perf's modifiers, `u` asks for what the processor's events count anyway.
    fn modified(&self, name: &str, modifier: &str) -> Result<Vec<(i64, Counter)>, String> {
        let terms = self.terms(name)?;
        let is_in_user_mode = |(_, counter): &(i64, Counter)| match counter {
            Counter::Perf(requests) => requests.iter().all(|request| !request.in_kernel),
            _ => false,
        };
        if modifier == "u" && terms.iter().all(is_in_user_mode) {
            return Ok(terms);
        }
        Err(format!("it cannot take the modifier :{modifier}; ask for plain {name}"))
    }

    fn explain_unknown(&self, name: &str) -> String {
        let is_unmapped = UNMAPPED_PRESETS.split(' ').any(|preset| name.strip_prefix(PRESET_PREFIX) == Some(preset));
        let elsewhere = is_unmapped || table::entries().any(|entry| entry.name.eq_ignore_ascii_case(name));
        let nearest = self.known().into_iter().map(|known| known.name).min_by_key(|known| {
            let known = known.to_ascii_lowercase();
            distance(name, &known).min(distance(name, known.trim_start_matches(PRESET_PREFIX)))
        });
        match self.model {
            _ if !elsewhere => format!("unknown name; the nearest known one is {}", nearest.unwrap_or_default()),
            _ if self.core_pmus.is_empty() => crate::refusal::NO_PMU.into(),
            Some(model) => {
                format!("it has no faithful mapping on this processor ({model}); `instr events` lists what has")
            }
            None => "this processor is not in the table of presets; use a generic event or a raw code".into(),
        }
    }

    /// The names that mean something on this machine, and the presets of all others.
    pub fn known(&self) -> Vec<Known> {
        let is_preset = |entry: &table::Entry| entry.name.to_ascii_lowercase().starts_with(PRESET_PREFIX);
        let own = || table::entries_of(self.model);
        let mut known: Vec<Known> = Vec::new();
        let mut add = |family, names: &mut dyn Iterator<Item = String>| {
            for name in names {
                if known.iter().all(|known| known.name != name) {
                    let definition = table::find(self.model, &name).map(|entry| entry.definition.trim_end_matches(','));
                    known.push(Known { name, family, definition });
                }
            }
        };
        let name = |entry: table::Entry| String::from(entry.name);
        add("group", &mut own().filter(table::Entry::is_group).map(name));
        add("software", &mut builtin::software_names());
        add("preset", &mut table::entries().filter(is_preset).map(name));
        add("generic", &mut builtin::hardware_names());
        add("vendor", &mut own().map(name));
        add("pmu", &mut sysfs::names(self.system).into_iter());
        known
    }
}

/// Splits at the commas that are not between the slashes of `pmu/a=1,b=2/`.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let (mut in_terms, mut in_watchpoint) = (false, false);
    let ends_name = move |character| {
        in_watchpoint = character == ':' || (in_watchpoint && character != ',');
        in_terms ^= character == '/' && !in_watchpoint;
        character == ',' && !in_terms
    };
    list.split(ends_name).map(str::trim).filter(|name| !name.is_empty())
}

/// Levenshtein's.
fn distance(from: &str, to: &str) -> usize {
    const LONGEST_COMPARED: usize = 64;
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for old in from.bytes().take(LONGEST_COMPARED) {
        let mut diagonal = row[0];
        row[0] += 1;
        for (at, new) in to.bytes().enumerate() {
            let cheapest = (diagonal + usize::from(old != new)).min(row[at].min(row[at + 1]) + 1);
            diagonal = core::mem::replace(&mut row[at + 1], cheapest);
        }
    }
    row[to.len()]
}
