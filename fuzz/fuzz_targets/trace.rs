//! Traced runs, through the replay, the exports of timelines and the analysis.

#![no_main]

use std::io::sink;
use std::rc::Rc;

use instr_analysis::{Analysis, NoSources, PowerModel, Request};
use instr_profile::Totals;
use instr_report::export::{html, otf2, perfetto};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    instr_fuzz::mutate_fields(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = instr_fuzz::scratch();
    let Some(profile) = instr_fuzz::read_run(data, &folder) else { return };
    let mut latest_ns = vec![0; profile.timelines.len()];
    for (timeline, event) in profile.replay() {
        assert!(std::mem::replace(&mut latest_ns[timeline], event.time_ns) <= event.time_ns);
    }
    // Each of these may refuse a run.
    let totals = &Totals::of(&profile);
    if !profile.timelines.is_empty() {
        let _ = perfetto::write(&mut sink(), totals);
        let _ = otf2::write(&folder, totals);
    }
    // The page's scripts and compiling the rules cost far more than the rest, so only an eighth of the inputs go on.
    if data.iter().fold(0, |parity, byte| parity ^ byte) % 8 == 0 {
        let _ = html::write(&mut sink(), totals, &[(); 0]);
        let (profiles, power_model) = (&[profile], &PowerModel::default());
        let _ = Analysis::new(Request { profiles, scripts: &[], power_model, sources: Rc::new(NoSources) });
    }
});
