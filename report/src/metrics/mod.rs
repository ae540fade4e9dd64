//! Events and other metrics in a report: which of them a run has, and what is missing from them.

mod derived;
pub(crate) mod records;
pub(crate) mod tables;

use std::collections::BTreeMap;

use instr_profile::{Amount, Amounts, Metric, MetricId, Totals};

fn counted<'a>(totals: &Totals<'a>) -> Vec<(MetricId, &'a Metric)> {
    let metrics = totals.profile.metrics.iter().enumerate().map(|(index, metric)| (MetricId(index), metric));
    metrics.filter(|&(id, _)| totals.functions.iter().any(|entry| entry.amounts.get(id).is_some())).collect()
}

/// How to get the bytes of the heap and of I/O, where a run lacks them.
pub(crate) fn how_to_record(totals: &Totals) -> Option<String> {
    let lacks = |name: &str| totals.profile.metric(name).is_none();
    let sentence = match (lacks("bytes-allocated"), lacks("bytes-read")) {
        (false, false) => return None,
        (true, false) => "Heap use was not recorded; INSTR_MEMORY=1 adds it.",
        (false, true) => "The bytes of I/O were not recorded; INSTR_IO=1 adds them.",
        (true, true) => {
            "Heap use and the bytes of I/O were not recorded; INSTR_MEMORY=1 and INSTR_IO=1 add them, \
             unless the program is linked statically."
        }
    };
    Some(sentence.to_owned())
}

/// A sum that lacks some threads is no exact figure.
fn amount(amounts: &Amounts, id: MetricId, metric: &Metric) -> Option<Amount> {
    amounts.get(id).map(|amount| Amount { estimated: amount.estimated || metric.missing.is_some(), ..amount })
}

/// Each reason once, with the metrics that it holds for.
pub(crate) fn gaps(totals: &Totals) -> Vec<String> {
    let counted = counted(totals);
    let mut affected: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
    for (index, metric) in totals.profile.metrics.iter().enumerate() {
        let extent = if counted.iter().any(|(id, _)| id.0 == index) { "counted in part" } else { "not counted" };
        metric.missing.iter().for_each(|reason| affected.entry((extent, reason)).or_default().push(&metric.name));
    }
    affected.iter().map(|((extent, reason), names)| format!("{} {extent}: {reason}", names.join(", "))).collect()
}

#[cfg(test)]
mod tests {
    use std::io;

    use instr_profile::{Profile, Unit};

    use super::*;
    use crate::{Options, Report};

    fn render(tree: bool, write: impl Fn(&Report, &mut Vec<u8>) -> io::Result<()>) -> String {
        let mut profile = Profile::sketch(&[("main", 1, 1000), ("main;solve", 1, 2000)])
            .with_metric("papi_tot_ins", Unit::Count, &[100, 6000])
            .with_metric("cycles", Unit::Count, &[200, 2000])
            .with_metric("PAPI_FP_OPS", Unit::Count, &[0, 5000])
            .with_missing_metric("=r1", "no PMU");
        profile.metrics[2].note = Some("speculative".into());
        let mut out = Vec::new();
        write(&Report { totals: &Totals::of(&profile), options: Options { tree, ..Options::default() } }, &mut out)
            .unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_table_has_counts_ratios_notes_and_the_reason_for_what_is_missing() {
        let table = render(false, |report, out| report.write_table(out, None));
        let expected = "Self counts:\n\
            papi_tot_ins  incl.  cycles  incl.  PAPI_FP_OPS  incl.   IPC  FLOP/s  function\n       \
            6,000  6,000   2,000  2,000        5,000  5,000  3.00  2.50 G  solve\n         \
            100  6,100     200  2,200            0  5,000  0.50    0.00  main\n\
            PAPI_FP_OPS: speculative.\n";
        assert!(table.contains(expected) && table.contains("=r1 not counted: no PMU"), "{table}");
        let tree = render(true, |report, out| report.write_table(out, None));
        assert!(tree.contains("2.77  1.67 G  main\n"), "{tree}");
    }

    #[test]
    fn a_ratio_of_a_count_that_some_threads_lack_is_an_estimate() {
        let mut profile = Profile::sketch(&[("main", 1, 2000)]).with_metric("PAPI_FP_OPS", Unit::Count, &[5000]);
        profile.metrics[0].missing = Some("a thread could not open it".into());
        let mut out = Vec::new();
        Report { totals: &Totals::of(&profile), options: Options::default() }.write_table(&mut out, None).unwrap();
        assert!(str::from_utf8(&out).unwrap().contains("~5,000  ~2.50 G  main"));
    }

    #[test]
    fn what_was_not_counted_is_null_or_empty() {
        let json = render(true, |report, out| report.write_json(out));
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        for record in [&json["functions"][1], &json["paths"][0]] {
            assert_eq!(
                record["events"]["cycles"],
                serde_json::json!({"inclusive": 2200, "self": 200, "estimated": false})
            );
            assert_eq!(record["events"].get("=r1"), Some(&serde_json::Value::Null));
        }
        for tree in [false, true] {
            let csv = render(tree, |report, out| report.write_csv(out));
            assert!(csv.contains(",'=r1_estimated\n") && csv.contains(",5000,0,false,,,\n"), "{csv}");
        }
    }
}
