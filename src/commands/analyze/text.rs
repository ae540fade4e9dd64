//! An analysis as people read it.

use std::io::{self, Write};

use instr_analysis::{Analysis, Energy, Finding, Growth, Study, StudyKind};
use instr_report::table::{Column, Table};
use instr_report::text::write_wrapped;
use instr_report::units::{counted, duration, percent, share};

use crate::output;

const MOST_ROWS: usize = 10;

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
        for paragraph in [&finding.evidence, &format!("Advice: {}", finding.advice)] {
            write_indented(out, paragraph, width)?;
        }
    }
    analysis.studies.iter().try_for_each(|study| write_study(out, study, width))?;
    write_energy(out, &analysis.energy, width)?;
    for remark in remarks(analysis) {
        writeln!(out)?;
        write_wrapped(out, &remark, width)?;
    }
    Ok(())
}

/// The notes, and what the skipped rules lack.
pub fn remarks(analysis: &Analysis) -> Vec<String> {
    let lacks: Vec<_> = analysis.skipped.iter().map(|it| format!("{} ({})", it.rule, it.needs.join(", "))).collect();
    let skipped = format!("Rules that lack counters in INSTR_EVENTS: {}.", lacks.join(", "));
    analysis.notes.iter().cloned().chain((!lacks.is_empty()).then_some(skipped)).collect()
}

pub fn growth_name(growth: &Growth) -> String {
    growth.mpi_call.as_ref().map_or_else(|| growth.name.clone(), |call| format!("{call} in {}", growth.name))
}

pub fn heading(study: &Study) -> String {
    match study.kind {
        StudyKind::Strong => format!("Strong scaling: one problem on more {}", study.parameter),
        StudyKind::Weak => format!("Weak scaling: the problem grows with the {}", study.parameter),
        StudyKind::Label => format!("Growth with {}", study.parameter),
    }
}

fn write_study(out: &mut dyn Write, study: &Study, width: Option<usize>) -> io::Result<()> {
    writeln!(out)?;
    write_wrapped(out, &heading(study), width)?;
    let ratios = ["speed-up", "efficiency"].into_iter().filter(|_| study.kind != StudyKind::Label);
    let mut runs = Table::new(
        [Column::number(study.parameter.clone()), Column::number("time")].into_iter().chain(ratios.map(Column::number)),
    );
    for point in &study.points {
        let ratios =
            point.speedup.map(|speedup| format!("{speedup:.2}")).into_iter().chain(point.efficiency.map(percent));
        runs.push([point.value.to_string(), duration(point.span_ns)].into_iter().chain(ratios));
    }
    let times = study.points.iter().map(|point| Column::number(format!("at {}", point.value)).optional(0));
    let mut functions = Table::new(times.chain([Column::number("model"), Column::name("function")]));
    for growth in study.functions.iter().take(MOST_ROWS) {
        functions.push(
            growth.times_ns.iter().map(|&time| duration(time)).chain([growth.model.clone(), growth_name(growth)]),
        );
    }
    for table in [runs, functions] {
        writeln!(out)?;
        table.write(out, width)?;
    }
    let (Some(limit), Some(last)) = (study.functions.first(), study.points.last()) else { return Ok(()) };
    let ahead = format!("{} = {}", study.parameter, Study::FORESIGHT * last.value);
    let (name, time) = (growth_name(limit), duration(limit.predicted_ns));
    writeln!(out)?;
    write_wrapped(out, &format!("At {ahead}, {name} is likely to take longest: {time} by its model."), width)
}

fn write_energy(out: &mut dyn Write, energy: &Energy, width: Option<usize>) -> io::Result<()> {
    if let Some(joules) = energy.measured_joules {
        writeln!(out)?;
        write_wrapped(
            out,
            &format!("Measured energy (RAPL, all processors of the run's hosts): {joules:.1} J."),
            width,
        )?;
    }
    let mut table =
        Table::new([Column::number("modelled energy"), Column::number("modelled power"), Column::name("function")]);
    for it in energy.modelled.iter().take(MOST_ROWS) {
        table.push([format!("{:.3} J", it.joules), format!("{:.1} W", it.watts), it.function.clone()]);
    }
    if !energy.modelled.is_empty() {
        writeln!(out)?;
    }
    table.write(out, width)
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
