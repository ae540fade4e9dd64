//! Process files and catalogs, through to every report and export that needs no trace.

#![no_main]

use std::io::{self, sink};

use instr_analysis::Score;
use instr_profile::Totals;
use instr_report::export::{Measure, callgrind, cube, folded, tau};
use instr_report::{Options, Report, View};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    instr_fuzz::mutate_fields(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = instr_fuzz::scratch();
    let Some(profile) = instr_fuzz::read_run(data, &folder) else { return };
    let totals = &Totals::of(&profile);
    report(totals).unwrap();
    Score::new(totals, 0.02);
    // An export may refuse a run.
    let _ = callgrind::write(&mut sink(), totals);
    let _ = cube::write(&mut sink(), totals);
    let _ = folded::write(&mut sink(), totals, Measure::TIME);
    let _ = tau::write(&folder, totals);
});

fn report(totals: &Totals) -> io::Result<()> {
    let out = &mut sink();
    let [flat, tree] = [false, true].map(|tree| Report { totals, options: Options { tree, ..Options::default() } });
    for report in [&flat, &tree] {
        report.write_table(out, Some(100))?;
        report.write_csv(out)?;
    }
    for view in [View::Ranks, View::Threads, View::Balance, View::Messages, View::Steps] {
        flat.write_view_table(view, out, None)?;
        flat.write_view_csv(view, out)?;
    }
    tree.write_json(out)
}
