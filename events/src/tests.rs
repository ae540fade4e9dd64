//! Names on simulated machines.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use proptest::prelude::*;

use super::*;

/// Paths that do not start with a slash are under the folder of PMUs.
#[derive(Default)]
struct Simulated {
    files: Vec<(String, String)>,
    refusal: Option<u32>,
}

impl Simulated {
    fn with(mut self, path: &str, text: &str) -> Self {
        let path = if path.starts_with('/') { path.into() } else { format!("{}/{path}", machine::PMUS) };
        self.files.push((path, format!("{text}\n")));
        self
    }

    fn x86(identity: &str) -> Self {
        let alias = format!("cpu:type:x86,{identity}:feature:,0000");
        Self::default().with("/sys/devices/system/cpu/modalias", &alias).with("cpu/type", "4")
    }

    fn arm(identity: &str) -> Self {
        let machine = Self::default().with("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", identity);
        machine.with("armv8_pmuv3_0/type", "8").with("armv8_pmuv3_0/cpus", "0-3")
    }

    fn plan(&self, list: &str) -> Plan {
        Plan::new(list, &Machine::new(self))
    }

    /// The weight, type and `config` of each perf event behind a name.
    fn codes(&self, name: &str) -> Vec<(i64, u32, u64)> {
        let plan = self.plan(name);
        let requests = |&(weight, index): &(i64, usize)| match plan.counters[index].clone() {
            Counter::Perf(requests) => {
                requests.into_iter().map(move |request| (weight, request.kind, request.config[0]))
            }
            other => panic!("{name} is {other:?}"),
        };
        plan.events[0].terms.as_ref().unwrap().iter().flat_map(requests).collect()
    }

    #[track_caller]
    fn assert_refuses(&self, name: &str, words: &str) {
        let complaint = self.plan(name).complaint().unwrap();
        assert!(complaint.contains(words), "{complaint}");
    }
}

impl System for Simulated {
    fn read(&self, path: &str) -> Option<String> {
        self.files.iter().find(|(known, _)| known == path).map(|(_, text)| text.clone())
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let name = |(path, _): &(String, _)| Some(path.strip_prefix(folder)?.split('/').nth(1)?.into());
        let mut names: Vec<String> = self.files.iter().filter_map(name).collect();
        names.dedup();
        names
    }

    fn try_open(&self, _: &Attributes) -> Result<(), u32> {
        self.refusal.map_or(Ok(()), Err)
    }
}

const SKYLAKE: &str = "ven0000fam0006mod0055";
const ZEN3: &str = "ven0002fam0019mod0001";
const A64FX: &str = "0x00000000461f0010";

#[test]
fn every_entry_of_every_model_resolves() {
    let intel = ["009E", "0055", "006A", "008F"].map(|model| format!("ven0000fam0006mod{model}"));
    let amd = ["17mod0031", "19mod0001", "19mod0011", "1Amod0002"].map(|model| format!("ven0002fam00{model}"));
    let arm = ["0x413fd0c1", "0x411fd401", "0x410fd4f0", A64FX].map(Simulated::arm);
    let mut models = Vec::new();
    for system in intel.iter().chain(&amd).map(|identity| Simulated::x86(identity)).chain(arm) {
        let model = Machine::new(&system).model.unwrap();
        assert!(!models.contains(&model));
        models.push(model);
        // The N1 has no event that counts floating-point operations.
        for entry in table::entries_of(Some(model)).filter(|entry| (model, entry.name) != ("neoverse-n1", "flops")) {
            let plan = system.plan(entry.name);
            assert_eq!(plan.complaint(), None, "{model}");
            assert!(plan.events.iter().flat_map(|event| event.terms.iter().flatten()).all(|&(weight, _)| weight != 0));
        }
    }
}

#[test]
fn presets_are_weighted_sums_in_any_letter_case() {
    let doubles = [(1, 4, 0x01c7), (2, 4, 0x04c7), (4, 4, 0x10c7), (8, 4, 0x40c7)];
    assert_eq!(Simulated::x86(SKYLAKE).codes("papi_dp_ops"), doubles);
    assert_eq!(Simulated::x86(SKYLAKE).codes("PAPI_BR_PRC"), [(1, 4, 0x01c4), (-1, 4, 0x01c5)]);
    assert_eq!(Simulated::arm(A64FX).codes("PAPI_FP_OPS"), [(4, 4, 0x80c0), (1, 4, 0x80c1)]);
    assert_eq!(Simulated::x86(ZEN3).codes("Papi_Tot_Ins"), [(1, 0, 1)]);
}

#[test]
fn generic_events_and_raw_codes_need_no_table() {
    let unlisted = Simulated::x86("ven0000fam0006mod003F");
    assert_eq!(unlisted.codes("L1-dcache-load-misses"), [(1, 3, 0x1_00_00)]);
    assert_eq!(unlisted.codes("dTLB-stores"), [(1, 3, 0x0_01_03)]);
    assert_eq!(unlisted.codes("ref-cycles"), [(1, 0, 9)]);
    assert_eq!(unlisted.codes("R01C7"), [(1, 4, 0x1c7)]);
    unlisted.assert_refuses("PAPI_L1_DCM", "not in the table of presets");
}

#[test]
fn a_preset_with_no_faithful_event_is_refused() {
    Simulated::x86(ZEN3).assert_refuses("PAPI_DP_OPS", "no faithful mapping on this processor (zen3)");
    Simulated::x86(ZEN3).assert_refuses("PAPI_L3_DCM", "no faithful mapping");
}

#[test]
fn groups_expand_and_events_share_counters() {
    let plan = Simulated::x86(SKYLAKE).plan(" flops,PAPI_FP_OPS,,PAPI_DP_OPS, r01c7");
    let names: Vec<_> = plan.events.iter().map(|event| &event.name[..]).collect();
    assert_eq!((&names[..], plan.counters.len()), (&["PAPI_DP_OPS", "PAPI_SP_OPS", "PAPI_FP_OPS", "r01c7"][..], 8));
}

#[test]
fn a_hybrid_processor_counts_on_each_kind_of_core() {
    let pmus = [("cpu_core/type", "4"), ("cpu_core/cpus", "0-7"), ("cpu_atom/type", "10"), ("cpu_atom/cpus", "8-15")];
    let hybrid = pmus.iter().fold(Simulated::default(), |system, (path, text)| system.with(path, text));
    assert_eq!(hybrid.codes("Instructions:U"), hybrid.codes("instructions"));
    hybrid.assert_refuses("cycles:k", "ask for plain cycles");
    assert_eq!(hybrid.codes("PAPI_TOT_INS"), [(1, 0, 4 << 32 | 1), (1, 0, 10 << 32 | 1)]);
}

#[test]
fn sysfs_terms_are_placed_by_their_format() {
    let system = Simulated::x86(ZEN3)
        .with("cpu/format/event", "config:0-7,32-35")
        .with("cpu/format/umask", "config:8-15")
        .with("cpu/format/inv", "config:23")
        .with("cpu/events/Fills", "event=0x44,umask=0xff")
        .with("amd_l3/type", "11")
        .with("amd_l3/cpumask", "0");
    assert_eq!(system.codes("CPU/event=0x1C2,umask=3,inv/"), [(1, 4, 0x1_0080_03c2)]);
    assert_eq!(system.codes("cpu/fills,umask=1/"), [(1, 4, 0x0144)]);
    assert_eq!(system.plan("mem:0x1000/8:w,cpu/event=1,inv/,mem:16/4,cs").counters.len(), 4);
    system.assert_refuses("cpu/umask=256/", "too large");
    system.assert_refuses("cpu/mask=1/", "no term or event `mask`");
    system.assert_refuses("amd_l3/config=1/", "whole socket");
}

#[test]
fn a_refusal_names_its_cause_and_the_way_out() {
    let refusing = |errno| Simulated { refusal: Some(errno), ..Simulated::x86(SKYLAKE) };
    let paranoid = |level| refusing(13).with("/proc/sys/kernel/perf_event_paranoid", level);
    paranoid("4").assert_refuses("cycles", "paranoid is 4; ask for `sysctl kernel.perf_event_paranoid=2`");
    paranoid("2").assert_refuses("cpu-migrations", "paranoid is 2; ask for `sysctl kernel.perf_event_paranoid=1`");
    refusing(1).with("/proc/self/status", "Seccomp:\t2").assert_refuses("cycles", "seccomp");
    Simulated { refusal: Some(2), files: Vec::new() }
        .assert_refuses("cycles,PAPI_L1_DCM", "cycles, PAPI_L1_DCM: the kernel sees no PMU");
    refusing(2).assert_refuses("PAPI_TOT_INST", "the nearest known one is PAPI_TOT_INS");
    refusing(2).assert_refuses("l1_dcm", "the nearest known one is PAPI_L1_DCM");
    assert_eq!(refusing(1).plan("page-faults,context-switches,task-clock").complaint(), None);
}

#[test]
fn only_what_a_probe_leaves_alone_is_repeatable() {
    let plan = Simulated::x86(SKYLAKE).plan("page-faults,mem:8,PAPI_DP_OPS,task-clock,PAPI_TOT_INS,PAPI_L1_DCM");
    let repeatable: Vec<_> = plan.events.iter().map(|event| event.is_repeatable).collect();
    assert_eq!(repeatable, [true, true, true, false, false, false]);
}

#[test]
fn counters_past_the_limit_are_refused() {
    let list: String = (0..=MOST_COUNTERS).map(|code| format!("r{code:x},")).collect();
    Simulated::x86(SKYLAKE).assert_refuses(&list, "cannot count r20: a run can have 32 counters");
}

proptest! {
    #[test]
    fn any_list_gives_a_plan_and_at_most_one_line(list in "(cpu|mem|r|0x|config|[/:,=*\n\té1 ]){0,12}") {
        let plan = Simulated::x86(SKYLAKE).plan(&list);
        prop_assert!(!plan.complaint().unwrap_or_default().contains(char::is_control));
    }
}
