//! An analysis as people read it.

use std::io::{self, Write};

use instr_analysis::{Analysis, Finding};
use instr_report::text::write_wrapped;
use instr_report::units::{counted, duration, percent, share};

use crate::output;

pub fn write(out: &mut dyn Write, analysis: &Analysis) -> io::Result<()> {
    let (width, span) = (output::width(), duration(analysis.span_ns));
    let heading = match analysis.findings.len() {
        0 => format!("No findings: no rule sees a way to save 5% of the run's {span}."),
        count => format!("{} for a run of {span}. Savings are estimates, and may overlap.", counted(count, "finding")),
    };
    write_wrapped(out, &heading, width)?;
    if let Some(efficiency) = &analysis.efficiency {
        let [parallel, balance, communication] =
            [efficiency.parallel, efficiency.load_balance, efficiency.communication].map(percent);
        let line = format!("Parallel efficiency {parallel}: load balance {balance}, communication {communication}.");
        write_wrapped(out, &line, width)?;
    }
    for (number, finding) in (1..).zip(&analysis.findings) {
        writeln!(out)?;
        write_wrapped(out, &format!("{number}. {}", title(finding, analysis.span_ns)), width)?;
        for paragraph in [&finding.evidence, &finding.advice] {
            write_indented(out, paragraph, width)?;
        }
    }
    for remark in remarks(analysis) {
        writeln!(out)?;
        write_wrapped(out, &remark, width)?;
    }
    Ok(())
}

/// The notes, and what the skipped rules lack.
pub fn remarks(analysis: &Analysis) -> Vec<String> {
    let lacks: Vec<_> = analysis.skipped.iter().map(|it| format!("{} ({})", it.rule, it.needs.join(", "))).collect();
    let skipped = format!("Not checked, for lack of counters in INSTR_EVENTS: {}.", lacks.join(", "));
    analysis.notes.iter().cloned().chain((!lacks.is_empty()).then_some(skipped)).collect()
}

fn title(finding: &Finding, span_ns: u64) -> String {
    let Finding { rule, function, module, saving_ns, .. } = finding;
    let address = finding.address.map(|address| format!("{module}+{address:#x}"));
    let place = finding.location.as_ref().or(address.as_ref()).unwrap_or(module);
    let doubt = if finding.proven { "" } else { ", unproven" };
    format!(
        "{rule} in {function} ({place}): could save {} ({}){doubt}",
        duration(*saving_ns),
        share(*saving_ns, span_ns)
    )
}

fn write_indented(out: &mut dyn Write, paragraph: &str, width: Option<usize>) -> io::Result<()> {
    const INDENT: &str = "   ";
    let mut lines = Vec::new();
    write_wrapped(&mut lines, paragraph, width.map(|width| width.saturating_sub(INDENT.len())))?;
    String::from_utf8_lossy(&lines).lines().try_for_each(|line| writeln!(out, "{INDENT}{line}"))
}
